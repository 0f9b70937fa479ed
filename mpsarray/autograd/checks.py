"""Compares gradients with finite differences."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from mpsarray.autograd.passes import grad
from mpsarray.autograd.tensors import Gradients, as_tensors
from mpsarray.backends.protocol import HostArray
from mpsarray.core.dtypes import complex128, float64
from mpsarray.core.modes import enable_grad
from mpsarray.core.storage import Tensor, from_host, host

_INPUT, _OUTPUT = range(2)


class GradcheckError(RuntimeError):
    """A gradient differs from its finite differences."""


def _as_tuple(value: Any) -> tuple[Any, ...]:
    return tuple(value) if isinstance(value, tuple | list) else (value,)


def _with_grad(values: Sequence[Any]) -> dict[int, Tensor]:
    return {i: v for i, v in enumerate(values) if isinstance(v, Tensor) and v.requires_grad}


def _count(tensor: Tensor) -> int:
    return tensor.numel() * (2 if tensor.is_complex() else 1)


def _to_reals(tensor: Tensor) -> HostArray:
    """A flat copy in double precision, with two numbers for a complex one."""
    wide = np.complex128 if tensor.is_complex() else np.float64
    return host(tensor).astype(wide, order="C").reshape(-1).view(np.float64)


def _from_reals(reals: HostArray, like: Tensor) -> Tensor:
    """The inverse of `_to_reals`."""
    values = reals.view(np.complex128) if like.is_complex() else reals
    return from_host(values.astype(like.dtype.host).reshape(like.shape), like.device)


def _basis(tensor: Tensor, fast: bool, side: int) -> Iterator[HostArray]:
    """The directions to try: every axis, or else one at random.

    Inputs and outputs get different ones, or a transposed Jacobian would pass.
    """
    count = _count(tensor)
    if fast and count:
        direction = np.random.default_rng(side).standard_normal(count)
        yield direction / np.linalg.norm(direction) if side == _INPUT else direction
    else:
        yield from (np.eye(1, count, axis)[0] for axis in range(count))


def _coordinates(tensor: Tensor, fast: bool, side: int) -> HostArray:
    reals = _to_reals(tensor)
    return np.array([reals @ axis for axis in _basis(tensor, fast, side)]) if fast else reals


def _finite_differences(
    evaluate: Callable[[], dict[int, Tensor]], x: Tensor, eps: float, fast: bool
) -> Iterator[dict[int, HostArray]]:
    """The slope of each output along each direction. `x` moves in place: a module may hold it."""
    data, start = x.data, _to_reals(x)
    for direction in _basis(x, fast, _INPUT):
        sides = []
        try:
            for step in (eps, -eps):
                data.copy_(_from_reals(start + step * direction, x))
                sides.append({j: _coordinates(y, fast, _OUTPUT) for j, y in evaluate().items()})
        finally:
            data.copy_(_from_reals(start, x))
        yield {j: (sides[0][j] - sides[1][j]) / (2 * eps) for j in sides[0]}


def _jacobian(y: Tensor, x: Tensor, fast: bool) -> HostArray:
    """The Jacobian by backward passes, with a row for each direction of `y`."""
    rows = []
    for direction in _basis(y, fast, _OUTPUT):
        found = None
        if y.requires_grad:
            (found,) = grad(y, x, _from_reals(direction, y), retain_graph=True, allow_unused=True)
        rows.append(_coordinates(x.new_zeros(x.shape) if found is None else found, fast, _INPUT))
    return np.array(rows)


def _find_mismatches(
    evaluate: Callable[[], dict[int, Tensor]],
    inputs: dict[int, Tensor],
    eps: float,
    tolerances: tuple[float, float, float],
    fast: bool,
) -> Iterator[str]:
    (atol, rtol, nondet_tol), outputs = tolerances, evaluate()
    # An output that needs no gradient is a fault only if all are such, and it is not constant.
    chosen = [j for j, y in outputs.items() if y.requires_grad] or list(outputs)
    for i, x in inputs.items():
        columns = list(_finite_differences(evaluate, x, eps, fast))
        for j in chosen:
            if not columns or not outputs[j].numel():
                continue
            numerical = np.array([column[j] for column in columns]).T
            analytical, again = _jacobian(outputs[j], x, fast), _jacobian(outputs[j], x, fast)
            if not np.allclose(analytical, numerical, rtol, atol):
                yield (
                    f"Jacobian mismatch for output {j} with respect to input {i}.\n"
                    f"Finite differences:\n{numerical}\nBackward:\n{analytical}"
                )
            if not np.allclose(analytical, again, 0, nondet_tol):
                yield f"two backward passes from output {j} to input {i} differ"


def _refuse(name: str, **options: bool | None) -> None:
    for option, given in options.items():
        if given:
            raise NotImplementedError(f"{name}: this value of {option} is not supported")


@enable_grad()
def gradcheck(
    func: Callable[..., Any],
    inputs: Any,
    *,
    eps: float = 1e-6,
    atol: float = 1e-5,
    rtol: float = 1e-3,
    raise_exception: bool = True,
    nondet_tol: float = 0.0,
    check_undefined_grad: bool = True,
    check_grad_dtypes: bool = False,
    check_batched_grad: bool = False,
    check_batched_forward_grad: bool = False,
    check_forward_ad: bool = False,
    check_backward_ad: bool = True,
    fast_mode: bool = False,
    masked: bool | None = None,
) -> bool:
    """Check the gradients of `func` for the inputs that require them. The defaults suit float64.

    Each output is differentiated alone, so the others' gradients are always tried undefined, and
    the engine itself gives every gradient the dtype of its input.

    >>> x = mp.tensor([1.0, 2.0], dtype=mp.float64, requires_grad=True)
    >>> mp.autograd.gradcheck(lambda x: x * x, x)
    True
    """
    _refuse(
        "gradcheck",
        check_batched_grad=check_batched_grad,
        check_batched_forward_grad=check_batched_forward_grad,
        check_forward_ad=check_forward_ad,
        check_backward_ad=not check_backward_ad,
        masked=masked,
    )
    arguments = _as_tuple(inputs)
    varying = _with_grad(arguments)
    if not varying:
        raise ValueError("gradcheck: at least one input must require grad")

    def evaluate() -> dict[int, Tensor]:
        results = enumerate(_as_tuple(func(*arguments)))
        return {j: y for j, y in results if isinstance(y, Tensor) and y.dtype.category >= 2}

    with np.errstate(all="ignore"):
        fault = next(
            _find_mismatches(evaluate, varying, eps, (atol, rtol, nondet_tol), fast_mode), None
        )
    if fault is not None and raise_exception:
        narrow = any(x.dtype not in (float64, complex128) for x in varying.values())
        raise GradcheckError(f"gradcheck: {fault}" + "\nTry inputs in double precision." * narrow)
    return fault is None


@enable_grad()
def gradgradcheck(
    func: Callable[..., Any],
    inputs: Any,
    grad_outputs: Gradients = None,
    *,
    gen_non_contig_grad_outputs: bool = False,
    check_fwd_over_rev: bool = False,
    check_rev_over_rev: bool = True,
    **options: Any,
) -> bool:
    """Check the gradients of the gradients of `func`. It takes the options of `gradcheck`."""
    _refuse(
        "gradgradcheck",
        check_fwd_over_rev=check_fwd_over_rev,
        check_rev_over_rev=not check_rev_over_rev,
    )
    arguments, random = _as_tuple(inputs), np.random.default_rng(0)

    def outputs(values: Sequence[Any]) -> list[Tensor]:
        return list(_with_grad(_as_tuple(func(*values))).values())

    def seed(y: Tensor) -> Tensor:
        values = _from_reals(random.uniform(-1, 1, _count(y)), y)
        if gen_non_contig_grad_outputs:
            values = y.new_zeros((*y.shape, 2))[..., 1].copy_(values)
        return values.requires_grad_()

    def first(*values: Any) -> Any:
        own, seeds = values[: len(arguments)], values[len(arguments) :]
        return grad(outputs(own), [*_with_grad(own).values()], seeds, True, True, allow_unused=True)

    given = map(seed, outputs(arguments)) if grad_outputs is None else grad_outputs
    return gradcheck(first, (*arguments, *as_tensors("gradgradcheck", given)), **options)
