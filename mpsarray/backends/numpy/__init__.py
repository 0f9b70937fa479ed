"""The NumPy adapter: one module of primitives for each family of ops."""
