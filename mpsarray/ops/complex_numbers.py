"""Making complex tensors, and taking them apart."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from mpsarray.backends.strided import Layout
from mpsarray.core import dtypes
from mpsarray.core.elementwise import Elementwise
from mpsarray.core.forms import inplace
from mpsarray.core.graph import tie
from mpsarray.core.modes import mode
from mpsarray.core.nodes import Rule
from mpsarray.core.op import Op, Plan, Result, apply
from mpsarray.core.promotion import Operand, Promotion, check_kind
from mpsarray.core.reinterpret import alias
from mpsarray.core.shapes import broadcast, check_shape
from mpsarray.core.storage import Spec, Tensor, check_fits, expect
from mpsarray.core.writes import deliver
from mpsarray.ops.arithmetic import conj_of
from mpsarray.ops.comparison import where
from mpsarray.ops.rules import COMPLEX, flat

__all__ = [
    "adjoint", "angle", "complex", "conj", "conj_physical", "imag", "polar", "real", "resolve_conj",
    "resolve_neg", "view_as_complex", "view_as_real",
]  # fmt: skip


def _check_parts(name: str, first: Tensor, second: Tensor) -> None:
    check_kind(name, expect(name, first).dtype, "f")
    if expect(name, second).dtype is not first.dtype:
        raise RuntimeError(f"{name}: expected one dtype, got {first.dtype} and {second.dtype}")
    shape = broadcast(name, first._layout.shape, second._layout.shape)
    check_fits(name, shape, first._spec.place)


def complex(real: Tensor, imag: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The complex tensor with these parts."""
    _check_parts("complex", real, imag)
    return apply(COMPLEX, real, imag, out=out)


def polar(abs: Tensor, angle: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The complex tensor with this magnitude and angle."""
    _check_parts("polar", abs, angle)
    angle = angle.to(dtypes.widen(angle.dtype))
    abs = abs.to(angle.dtype)
    return apply(COMPLEX.named("polar"), abs * angle.cos(), abs * angle.sin(), out=out)


class _Recast(Op):
    """A view of complex numbers as their parts, or the reverse. `transform` maps the layout."""

    def __init__(self, name: str, transform: Callable[[Layout], Layout], rule: Rule) -> None:
        super().__init__(name, "input", _infer_recast, vjp=(rule,))
        self.transform = transform

    def bind(self, plan: Plan) -> None:
        plan.detour = partial(self._view, plan)

    def _view(self, plan: Plan, args: Sequence[Any]) -> Tensor:
        [input] = args
        result = alias(input, plan.place.dtype, self.transform(input._layout))
        if mode.enabled and input._storage.tracked:
            plan.differentiate().record((result,), args)
        return tie(result, input)


def _infer_recast(name: str, input: Spec) -> Result:
    if name != "view_as_complex":
        check_kind(name, input.dtype, "c")
        return Result(None, input.dtype.to_real())
    if input.dtype not in (dtypes.float32, dtypes.float64):
        raise RuntimeError(f"{name}: expected float32 or float64, got {input.dtype}")
    return Result(None, input.dtype.to_complex())


def _select_part(index: int, layout: Layout) -> Layout:
    shape, strides, offset = layout
    return Layout(shape, tuple([2 * stride for stride in strides]), 2 * offset + index)


def _split_pairs(layout: Layout) -> Layout:
    shape, strides, offset = _select_part(0, layout)
    return Layout(check_shape("view_as_real", (*shape, 2)), (*strides, 1), offset)


def _join_pairs(layout: Layout) -> Layout:
    shape, strides, offset = layout
    steps = [stride for size, stride in zip(shape[:-1], strides, strict=False) if size > 1]
    if shape[-1:] != (2,) or strides[-1] != 1 or any(count % 2 for count in (*steps, offset)):
        raise RuntimeError(
            "view_as_complex: expected a last dimension of size 2 and stride 1, with the other "
            f"strides and the offset even, got shape {shape}, strides {strides} and offset {offset}"
        )
    return Layout(shape[:-1], tuple([stride // 2 for stride in strides[:-1]]), offset // 2)


REAL = _Recast("real", partial(_select_part, 0), lambda g: complex(g, flat(g)))
IMAG = _Recast("imag", partial(_select_part, 1), lambda g: complex(flat(g), g))
VIEW_AS_REAL = _Recast("view_as_real", _split_pairs, lambda g: complex(g[..., 0], g[..., 1]))
VIEW_AS_COMPLEX = _Recast("view_as_complex", _join_pairs, lambda g: view_as_real(g)._dense_clone())


def view_as_real(input: Tensor) -> Tensor:
    """A view of a complex tensor with a last dimension of 2: the real and imaginary parts."""
    return apply(VIEW_AS_REAL, input)


def view_as_complex(input: Tensor) -> Tensor:
    """A complex view of adjacent pairs of floats, which make up the last dimension."""
    return apply(VIEW_AS_COMPLEX, input)


def real(input: Tensor) -> Tensor:
    """A view of the real part. A real tensor is its own."""
    return apply(REAL, input) if expect("real", input).dtype.is_complex else input


def imag(input: Tensor) -> Tensor:
    """A view of the imaginary part of a complex tensor."""
    return apply(IMAG, input)


def conj(input: Tensor) -> Tensor:
    """The complex conjugate, as a new tensor. A real tensor is its own."""
    return conj_of(expect("conj", input))


def conj_physical(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """`conj`, which also takes `out`."""
    return deliver("conj_physical", conj(input), out)


def resolve_conj(input: Tensor) -> Tensor:
    """The tensor itself: no conjugation is ever left pending."""
    return expect("resolve_conj", input)


resolve_neg = resolve_conj


def adjoint(input: Tensor) -> Tensor:
    """The conjugate, with the last two dimensions swapped."""
    if len(expect("adjoint", input)._layout.shape) == 1:
        raise RuntimeError(
            f"adjoint: expected a matrix or a batch, got shape {input._layout.shape}"
        )
    return conj(input.mT)


def _angle_vjp(g: Tensor, a: Tensor) -> Tensor:
    if not a.dtype.is_complex:
        return flat(g)
    return where(a == 0, 0, g * 1j / conj(where(a == 0, 1, a)))


ANGLE = Elementwise("angle", "a", Promotion(to_float=True, result="real"), vjp=(_angle_vjp,))


def angle(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The angle from the positive real axis, in radians."""
    return apply(ANGLE, input, out=out)


class Methods:
    adjoint, angle, conj, resolve_conj = adjoint, angle, conj, resolve_conj
    resolve_neg = resolve_neg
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
