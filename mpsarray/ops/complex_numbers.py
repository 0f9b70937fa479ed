"""Making complex tensors, and taking them apart."""

from __future__ import annotations

from typing import Any

from mpsarray.backends.strided import Layout
from mpsarray.core import dtypes
from mpsarray.core.devices import place
from mpsarray.core.dispatch import call, device_of
from mpsarray.core.dtypes import DType
from mpsarray.core.forms import inplace
from mpsarray.core.graph import Rule, tie, track
from mpsarray.core.pointwise import unary
from mpsarray.core.promotion import Operand, Promotion, check_kind
from mpsarray.core.reinterpret import alias
from mpsarray.core.shapes import broadcast, check_shape
from mpsarray.core.storage import Tensor, check_fits, expect
from mpsarray.core.writes import deliver
from mpsarray.ops.arithmetic import conj_of
from mpsarray.ops.comparison import where
from mpsarray.ops.rules import flat

__all__ = [
    "adjoint",
    "angle",
    "complex",
    "conj",
    "conj_physical",
    "imag",
    "polar",
    "real",
    "resolve_conj",
    "view_as_complex",
    "view_as_real",
]


_ANGLE = Promotion(to_float=True, result="real")


def _parts(name: str, first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    """Two real tensors of one dtype, checked, in the precision of a complex result."""
    dtype = expect(name, first).dtype
    check_kind(name, dtype, "f")
    if expect(name, second).dtype is not dtype:
        raise RuntimeError(f"{name}: expected one dtype, got {dtype} and {second.dtype}")
    shape = broadcast(name, first._layout.shape, second._layout.shape)
    check_fits(name, shape, place(device_of((first, second)), dtype.to_complex()))
    return first.to(dtypes.widened(dtype)), second.to(dtypes.widened(dtype))


def complex(real: Tensor, imag: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The complex tensor with these parts."""
    real, imag = _parts("complex", real, imag)
    result = call("complex", real, imag, dtype=real.dtype.to_complex())
    track("complex", result, (real, lambda g: g.real), (imag, lambda g: g.imag))
    return deliver("complex", result, out)


def polar(abs: Tensor, angle: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The complex tensor with this magnitude and angle."""
    abs, angle = _parts("polar", abs, angle)
    return complex(abs * angle.cos(), abs * angle.sin(), out=out)


def _aliased(name: str, input: Tensor, dtype: DType, layout: Layout, rule: Rule) -> Tensor:
    return tie(track(name, alias(input, dtype, layout), (input, rule)), input)


def view_as_real(input: Tensor) -> Tensor:
    """A view of a complex tensor with a last dimension of 2: the real and imaginary parts."""
    check_kind("view_as_real", expect("view_as_real", input).dtype, "c")
    shape, strides, offset = input._layout
    shape = check_shape("view_as_real", (*shape, 2))
    layout = Layout(shape, (*[2 * stride for stride in strides], 1), 2 * offset)
    return _aliased(
        "view_as_real",
        input,
        input.dtype.to_real(),
        layout,
        lambda g: complex(g[..., 0], g[..., 1]),
    )


def view_as_complex(input: Tensor) -> Tensor:
    """A complex view of adjacent pairs of floats, which make up the last dimension."""
    shape, strides, offset = expect("view_as_complex", input)._layout
    if input.dtype not in (dtypes.float32, dtypes.float64):
        raise RuntimeError(f"view_as_complex: expected float32 or float64, got {input.dtype}")
    steps = [stride for size, stride in zip(shape[:-1], strides, strict=False) if size > 1]
    if shape[-1:] != (2,) or strides[-1] != 1 or any(count % 2 for count in (*steps, offset)):
        raise RuntimeError(
            "view_as_complex: expected a last dimension of size 2 and stride 1, with the other "
            f"strides and the offset even, got shape {shape}, strides {strides} and offset {offset}"
        )
    layout = Layout(shape[:-1], tuple([stride // 2 for stride in strides[:-1]]), offset // 2)
    return _aliased(
        "view_as_complex",
        input,
        input.dtype.to_complex(),
        layout,
        lambda g: view_as_real(g)._dense_clone(),
    )


def _part(name: str, input: Tensor, index: int, rule: Rule) -> Tensor:
    shape, strides, offset = input._layout
    layout = Layout(shape, tuple([2 * stride for stride in strides]), 2 * offset + index)
    return _aliased(name, input, input.dtype.to_real(), layout, rule)


def real(input: Tensor) -> Tensor:
    """A view of the real part. A real tensor is its own."""
    if not expect("real", input).dtype.is_complex:
        return input
    return _part("real", input, 0, lambda g: complex(g, flat(g)))


def imag(input: Tensor) -> Tensor:
    """A view of the imaginary part of a complex tensor."""
    check_kind("imag", expect("imag", input).dtype, "c")
    return _part("imag", input, 1, lambda g: complex(flat(g), g))


def conj(input: Tensor) -> Tensor:
    """The complex conjugate, as a new tensor. A real tensor is its own."""
    return conj_of(expect("conj", input))


def conj_physical(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """`conj`, which also takes `out`."""
    return deliver("conj_physical", conj(input), out)


def resolve_conj(input: Tensor) -> Tensor:
    """The tensor itself: no conjugation is ever left pending."""
    return expect("resolve_conj", input)


def adjoint(input: Tensor) -> Tensor:
    """The conjugate, with the last two dimensions swapped."""
    if len(expect("adjoint", input)._layout.shape) == 1:
        raise RuntimeError(
            f"adjoint: expected a matrix or a batch, got shape {input._layout.shape}"
        )
    return conj(input.mT)


def _angle_slope(g: Tensor, a: Tensor) -> Tensor:
    if not a.dtype.is_complex:
        return flat(g)
    return where(a == 0, 0, g * 1j / conj(where(a == 0, 1, a)))


def angle(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The angle from the positive real axis, in radians."""
    return unary("angle", _ANGLE, input, out, _angle_slope)


class Methods:
    adjoint, angle, conj, resolve_conj = adjoint, angle, conj, resolve_conj
    conj_physical, conj_physical_ = conj_physical, inplace(conj_physical)

    @property
    def real(self: Any) -> Tensor:
        """A view of the real part. Assigning to it writes there."""
        return real(self)

    @real.setter
    def real(self: Any, value: Operand) -> None:
        real(self).copy_(value)

    @property
    def imag(self: Any) -> Tensor:
        """A view of the imaginary part. Assigning to it writes there."""
        return imag(self)

    @imag.setter
    def imag(self: Any, value: Operand) -> None:
        imag(self).copy_(value)

    @property
    def H(self: Any) -> Tensor:
        """The conjugate transpose of a matrix."""
        if self.ndim not in (0, 2):
            raise RuntimeError(f"H: expected a matrix, got shape {self._layout.shape}. Try mH.")
        return adjoint(self)

    @property
    def mH(self: Any) -> Tensor:
        """The conjugate transpose of each matrix of a batch."""
        return adjoint(self)
