"""Metal without a Mac's GPU: its shaders run on the CPU, and its refusals apply to MLX's graphs."""
