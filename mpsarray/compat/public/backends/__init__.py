"""PyTorch's flags, which are imported as `mpsarray.backends.cuda` and so on."""
