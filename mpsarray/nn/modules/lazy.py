"""Layers that take their input size from their first call, and then become the plain layer."""

from __future__ import annotations

from typing import Any

from mpsarray import Tensor
from mpsarray.nn.functional._sliding import Sizes
from mpsarray.nn.modules import batchnorm, conv, instancenorm, linear
from mpsarray.nn.modules.module import Module
from mpsarray.nn.parameter import UninitializedBuffer, UninitializedParameter, is_lazy

__all__ = [
    "LazyBatchNorm1d",
    "LazyBatchNorm2d",
    "LazyBatchNorm3d",
    "LazyConv1d",
    "LazyConv2d",
    "LazyConv3d",
    "LazyConvTranspose1d",
    "LazyConvTranspose2d",
    "LazyConvTranspose3d",
    "LazyInstanceNorm1d",
    "LazyInstanceNorm2d",
    "LazyInstanceNorm3d",
    "LazyLinear",
]


class LazyModuleMixin(Module):
    """Calls `initialize_parameters` before the first `forward`, then becomes `cls_to_become`."""

    cls_to_become: type[Any] | None = None

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._load_hook = self._register_load_state_dict_pre_hook(self._lazy_load_hook)
        self._initialize_hook = self.register_forward_pre_hook(
            self._infer_parameters, with_kwargs=True
        )

    def _find_lazy(self) -> dict[str, Any]:
        return {name: t for name, t in (self._parameters | self._buffers).items() if is_lazy(t)}

    def has_uninitialized_params(self) -> bool:
        """Whether a parameter or a buffer still lacks its shape."""
        return bool(self._find_lazy())

    def initialize_parameters(self, *args: Any, **kwargs: Any) -> None:
        """Materialize every tensor, given the arguments of `forward`."""
        raise NotImplementedError(f"{type(self).__name__} does not define initialize_parameters")

    def _lazy_load_hook(self, state: dict[str, Any], prefix: str, *_: Any) -> None:
        for name, tensor in self._find_lazy().items():
            if isinstance(saved := state.get(prefix + name), Tensor) and not is_lazy(saved):
                tensor.materialize(saved.shape)

    def _infer_parameters(self, module: Any, args: Any, kwargs: Any) -> None:
        module.initialize_parameters(*args, **kwargs)
        if module.has_uninitialized_params():
            names = [*module._find_lazy()]
            raise RuntimeError(f"{type(module).__name__}: {names} have no shape")
        for name in "_initialize_hook", "_load_hook":
            vars(module).pop(name).remove()
        module.__class__ = module.cls_to_become or type(module)


class _Lazy(LazyModuleMixin):
    """The plain layer, whose first argument `_size` is 0 until an input's `_dim` gives it."""

    _size, _dim = "num_features", 1

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if cls.__module__ == __name__:
            cls.cls_to_become = plain = cls.__bases__[-1]
            cls.__doc__ = f"`{plain.__name__}` that takes `{cls._size}` from its first input."

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(0, *args, **kwargs)
        kinds = (self._parameters, UninitializedParameter), (self._buffers, UninitializedBuffer)
        for registry, kind in kinds:
            for name, tensor in registry.items():
                if tensor is not None and tensor.ndim:
                    setattr(self, name, kind(device=tensor.device, dtype=tensor.dtype))

    def _shape(self, name: str, size: int) -> tuple[int, ...]:
        return (size,)

    def reset_parameters(self) -> None:
        """Initialize the parameters as the plain layer does, once they have their shapes."""
        if not self.has_uninitialized_params():
            super().reset_parameters()  # type: ignore[misc]

    def initialize_parameters(self, input: Tensor, *args: Any, **kwargs: Any) -> None:
        size, tensors = input.shape[self._dim], self._find_lazy()
        for tensor, shape in [(t, self._shape(name, size)) for name, t in tensors.items()]:
            tensor.materialize(shape)
        setattr(self, self._size, size)
        if tensors:
            self.reset_parameters()


class LazyLinear(_Lazy, linear.Linear):
    _size, _dim = "in_features", -1

    def __init__(
        self, out_features: int, bias: bool = True, device: Any = None, dtype: Any = None
    ) -> None:
        super().__init__(out_features, bias, device, dtype)

    def _shape(self, name: str, size: int) -> tuple[int, ...]:
        return (self.out_features, size) if name == "weight" else (self.out_features,)


class _LazyConvNd(_Lazy):
    _size = "in_channels"
    _dim = property(lambda self: -1 - self._rank)

    def _shape(self, name: str, size: int) -> tuple[int, ...]:
        if size % self.groups:
            raise ValueError(f"{type(self).__name__}: {size} channels make no {self.groups} groups")
        rows, depth = (size, self.out_channels) if self.transposed else (self.out_channels, size)
        weight = rows, depth // self.groups, *self.kernel_size
        return weight if name == "weight" else (self.out_channels,)


class _LazyConv(_LazyConvNd):
    def __init__(
        self,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes | str = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        geometry = kernel_size, stride, padding, dilation
        super().__init__(out_channels, *geometry, groups, bias, padding_mode, device, dtype)


class _LazyConvTranspose(_LazyConvNd):
    def __init__(
        self,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes = 0,
        output_padding: Sizes = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: Sizes = 1,
        padding_mode: str = "zeros",
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        geometry = kernel_size, stride, padding, output_padding
        super().__init__(
            out_channels, *geometry, groups, bias, dilation, padding_mode, device, dtype
        )


class _LazyNorm(_Lazy):
    def __init__(
        self,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        device: Any = None,
        dtype: Any = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__(eps, momentum, affine, track_running_stats, device, dtype, bias=bias)


class _LazyInstanceNorm(_LazyNorm):
    _dim = property(lambda self: 1 - self._ranks[1])


class LazyConv1d(_LazyConv, conv.Conv1d): ...


class LazyConv2d(_LazyConv, conv.Conv2d): ...


class LazyConv3d(_LazyConv, conv.Conv3d): ...


class LazyConvTranspose1d(_LazyConvTranspose, conv.ConvTranspose1d): ...


class LazyConvTranspose2d(_LazyConvTranspose, conv.ConvTranspose2d): ...


class LazyConvTranspose3d(_LazyConvTranspose, conv.ConvTranspose3d): ...


class LazyBatchNorm1d(_LazyNorm, batchnorm.BatchNorm1d): ...


class LazyBatchNorm2d(_LazyNorm, batchnorm.BatchNorm2d): ...


class LazyBatchNorm3d(_LazyNorm, batchnorm.BatchNorm3d): ...


class LazyInstanceNorm1d(_LazyInstanceNorm, instancenorm.InstanceNorm1d): ...


class LazyInstanceNorm2d(_LazyInstanceNorm, instancenorm.InstanceNorm2d): ...


class LazyInstanceNorm3d(_LazyInstanceNorm, instancenorm.InstanceNorm3d): ...
