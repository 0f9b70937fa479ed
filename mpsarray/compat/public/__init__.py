"""PyTorch's modules that have no other job here.

This folder is on the package's `__path__`, so `jit.py` is imported as `mpsarray.jit`, and
`backends/mps.py` as `mpsarray.backends.mps`. Never import them by their own path, which would run
them a second time.
"""
