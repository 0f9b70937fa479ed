"""The MLX adapter: one module of primitives for each family of ops."""
