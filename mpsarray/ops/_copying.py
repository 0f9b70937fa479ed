"""Tensors under `pickle` and `copy`."""

from __future__ import annotations

import copy
from typing import Any, Self

from mpsarray.backends.protocol import HostArray
from mpsarray.backends.strided import Layout
from mpsarray.core.copies import copy_dense, make_full
from mpsarray.core.devices import META, Device
from mpsarray.core.dtypes import DType
from mpsarray.core.nodes import make_alias
from mpsarray.core.reinterpret import Alias
from mpsarray.core.storage import Storage, Tensor, check_fits, from_host, host, on


def _as_leaf(tensor: Tensor, cls: type, requires_grad: bool) -> Any:
    """A new tensor as a leaf of a subclass, whose own constructor may take anything."""
    tensor.requires_grad_(requires_grad)
    tensor.__class__ = cls
    return tensor


def rebuild(cls: type, values: HostArray, device: Device, requires_grad: bool) -> Any:
    """What a pickle calls. Existing pickles depend on this name and signature."""
    if not issubclass(cls, Tensor):
        raise TypeError("pickle: this was written under the alias. Call alias_torch() to load it.")
    native = values.astype(values.dtype.newbyteorder("="), copy=False)
    return _as_leaf(from_host(native, device), cls, requires_grad)


def rebuild_meta(cls: type, size: int, dtype: DType, layout: Any, requires_grad: bool) -> Any:
    """What the pickle of a meta tensor calls."""
    storage = make_full("pickle", (size,), 0, dtype, META)._storage
    return _as_leaf(on(storage, Layout(*layout)), cls, requires_grad)


def _copy_storage(storage: Storage, memo: dict[int, Any]) -> Storage:
    """One copy for each storage, which its views in other dtypes share."""
    if isinstance(storage, Alias):
        return Alias(_copy_storage(storage.parent, memo), storage.place.dtype)
    if id(storage) not in memo:
        # Holding the original keeps its id from being used again.
        memo[id(storage)] = copy_dense("deepcopy", on(storage, storage.layout))._storage, storage
    twin: Storage = memo[id(storage)][0]
    return twin


class Methods:
    def __getstate__(self: Any) -> dict[str, Any]:
        """The user's own attributes. The private ones of `Tensor` have defaults on the class."""
        plain = type(on(self._storage, self._layout))
        own = vars(self).items()
        return {name: value for name, value in own if name[0] != "_" or not hasattr(plain, name)}

    def __reduce_ex__(self: Any, protocol: Any) -> tuple[Any, ...]:
        if self.is_meta:
            form = self._storage.array.size, self.dtype, tuple(self._layout)
            return (
                rebuild_meta,
                (type(self), *form, self.requires_grad),
                self.__getstate__() or None,
            )
        check_fits("pickle", self._layout.shape, self._storage.place)
        arguments = type(self), host(self).copy(), self.device, self.requires_grad
        return rebuild, arguments, self.__getstate__() or None

    def __copy__(self) -> Self:
        source: Any = self
        result: Self = _as_leaf(make_alias(source), type(self), source.requires_grad)
        vars(result).update(self.__getstate__())
        return result

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """Copies of tensors that share a storage share one too, and each has a copy of `.grad`."""
        source: Any = self
        if not source.is_leaf:
            raise RuntimeError("deepcopy: only a leaf can be copied. Use detach() or clone().")
        twin = on(_copy_storage(source._storage, memo), source._layout)
        result: Self = _as_leaf(twin, type(self), source.requires_grad)
        memo[id(self)] = result
        twin._grad = copy.deepcopy(source._grad, memo)
        vars(result).update(copy.deepcopy(self.__getstate__(), memo))
        return result
