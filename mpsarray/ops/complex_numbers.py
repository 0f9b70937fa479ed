"""Making complex tensors, and taking them apart."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from mpsarray.backends.strided import Layout
from mpsarray.core import dtypes
from mpsarray.core.dtypes import DType, Scalar
from mpsarray.core.forms import inplace
from mpsarray.core.graph import Rule, needs_grad, track
from mpsarray.core.pointwise import pointwise, unary
from mpsarray.core.promotion import Operand, Promotion, check_kind, common_dtype
from mpsarray.core.reinterpret import alias
from mpsarray.core.shapes import broadcast
from mpsarray.core.storage import Tensor, expect
from mpsarray.core.writes import deliver
from mpsarray.ops.arithmetic import conj_of
from mpsarray.ops.comparison import where
from mpsarray.ops.conversion import as_source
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


class _Pairing(Promotion):
    def resolve(self, name: str, operands: Sequence[Tensor | Scalar]) -> tuple[DType, DType]:
        dtype = dtypes.widened(common_dtype(operands))
        return dtype, dtype.to_complex()


_PAIRING = _Pairing()
_ANGLE = Promotion(to_float=True, result="real")


def _check_parts(name: str, first: Tensor, second: Tensor) -> None:
    check_kind(name, expect(name, first).dtype, "f")
    if expect(name, second).dtype is not first.dtype:
        raise RuntimeError(f"{name}: expected one dtype, got {first.dtype} and {second.dtype}")


def complex(real: Tensor, imag: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The complex tensor with these parts."""
    _check_parts("complex", real, imag)
    return pointwise("complex", _PAIRING, (real, imag), out, lambda g: g.real, lambda g: g.imag)


def polar(abs: Tensor, angle: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The complex tensor with this magnitude and angle."""
    _check_parts("polar", abs, angle)
    broadcast("polar", abs._layout.shape, angle._layout.shape)
    abs, angle = abs.to(dtypes.widened(abs.dtype)), angle.to(dtypes.widened(angle.dtype))
    return complex(abs * angle.cos(), abs * angle.sin(), out=out)


def _aliased(name: str, input: Tensor, dtype: DType, layout: Layout, rule: Rule) -> Tensor:
    result = track(name, alias(name, input, dtype, layout), (input, rule))
    # A write to it would not enter the history of `input`, so with gradients on it is refused.
    result._sealed = input.requires_grad
    return result


def view_as_real(input: Tensor) -> Tensor:
    """A view of a complex tensor with a last dimension of 2: the real and imaginary parts."""
    check_kind("view_as_real", expect("view_as_real", input).dtype, "c")
    shape, strides, offset = input._layout
    layout = Layout((*shape, 2), (*[2 * stride for stride in strides], 1), 2 * offset)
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
        lambda g: view_as_real(g).clone(),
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
    result: Tensor = conj_of(expect("conj", input))
    return result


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


def _set_part(name: str, target: Tensor, value: Operand) -> None:
    part = real(target) if name == "real" else imag(target)
    if part is target or not needs_grad(target, value):
        part.copy_(value)
        return
    new = as_source(name, value, part).to(part.dtype)
    target.copy_(complex(new, imag(target)) if name == "real" else complex(real(target), new))


class Methods:
    adjoint, angle, conj, resolve_conj = adjoint, angle, conj, resolve_conj
    conj_physical, conj_physical_ = conj_physical, inplace(conj_physical)

    @property
    def real(self: Any) -> Tensor:
        """A view of the real part. Assigning to it writes there."""
        return real(self)

    @real.setter
    def real(self: Any, value: Operand) -> None:
        _set_part("real", self, value)

    @property
    def imag(self: Any) -> Tensor:
        """A view of the imaginary part. Assigning to it writes there."""
        return imag(self)

    @imag.setter
    def imag(self: Any, value: Operand) -> None:
        _set_part("imag", self, value)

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
