"""Dtypes and promotion, layouts, storage, dispatch and the autograd engine."""
