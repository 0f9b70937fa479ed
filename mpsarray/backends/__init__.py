"""The primitive protocol and its NumPy and MLX adapters."""
