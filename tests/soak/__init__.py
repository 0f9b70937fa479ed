"""Runs seeded random programs on every path, against PyTorch and NumPy. See docs/testing.md."""
