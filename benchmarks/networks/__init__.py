"""The benchmarks' models: once for PyTorch and mpsarray alike, and once by hand for MLX."""
