"""All that exists only for PyTorch's sake: the alias, and the modules in `public/`."""

from mpsarray.compat.alias import alias_options, alias_torch, load_ipython_extension

__all__ = ["alias_options", "alias_torch", "load_ipython_extension"]
