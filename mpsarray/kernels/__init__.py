"""The tuned paths: blocked NumPy loops, and shaders planned and launched through MLX."""
