"""One module or package for each family of ops. Each has `__all__` and a `Methods` mixin."""
