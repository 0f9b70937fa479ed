"""The primitive protocol, its NumPy and MLX adapters, and PyTorch's `backends` flags."""

from mpsarray.backends import cuda, cudnn, mps

__all__ = ["cuda", "cudnn", "mps"]
