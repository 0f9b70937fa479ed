"""Tests a custom op on one set of arguments."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from mpsarray.autograd.checks import GradcheckError, gradcheck
from mpsarray.backends.choice import load_mlx
from mpsarray.core import dtypes
from mpsarray.core.copies import copy_as
from mpsarray.core.devices import ACCELERATOR, CPU, Device, backend_name, set_backend
from mpsarray.core.dtypes import DType
from mpsarray.core.modes import no_grad
from mpsarray.core.nested import map_tensors, tensors_of
from mpsarray.core.storage import Tensor, host, on
from mpsarray.library.ops import CustomOpDef, lookup
from mpsarray.library.schema import label_tensors

TESTS = ("test_schema", "test_kernels", "test_autograd")
_TOLERANCE = {dtypes.float16: 2e-3, dtypes.bfloat16: 2e-2, dtypes.float32: 1e-5}
_TOLERANCE |= {dtypes.complex64: 1e-5, dtypes.float64: 1e-9, dtypes.complex128: 1e-9}


class OpCheckError(RuntimeError):
    """A custom op has failed `opcheck`."""


def _copy(tensor: Tensor, device: Device, dtype: DType | None = None) -> Tensor:
    """A copy with the same strides and offset, since a kernel can get those wrong."""
    whole = on(tensor._storage, tensor._storage.layout)
    return on(copy_as("opcheck", whole, dtype or tensor.dtype, device)._storage, tensor._layout)


@contextmanager
def _device_of(backend: str) -> Iterator[Device]:
    before = backend_name()
    set_backend("mlx" if backend == "mlx" else before)
    try:
        yield ACCELERATOR if backend == "mlx" else CPU
    finally:
        set_backend(before)


class _Check:
    """Each test raises for a fault, and returns what it could not try, if anything."""

    def __init__(
        self, op: CustomOpDef, arguments: dict[str, Any], atol: float | None, rtol: float | None
    ) -> None:
        self.op, self.arguments, self.atol, self.rtol = op, arguments, atol, rtol

    def _outcome(self, body: str) -> dict[str, Tensor] | None:
        """The outputs and the mutated tensors of one body, or None if it cannot run here."""
        if body == "mlx" and load_mlx() is None:
            return None
        op = self.op
        with _device_of(body) as device, no_grad():
            copies = {
                key: map_tensors(
                    lambda t: _copy(t, t.device if body == "default" else device), value
                )
                for key, value in self.arguments.items()
            }
            if body == "mlx" and any(
                t._storage.place.backend is not load_mlx() for t in tensors_of([*copies.values()])
            ):
                return None
            result = op.run(copies, [body])
        if result is NotImplemented:
            return None
        outputs = {f"output {i}": tensor for i, tensor in enumerate(tensors_of(result))}
        return outputs | {f"argument {k}": t for k, t in label_tensors(copies, op.schema.mutated)}

    def test_schema(self) -> str | None:
        """A call itself refuses an undeclared mutation, and a result that breaks the schema."""
        idle = [body for body in self.op.bodies if self._outcome(body) is None]
        return f"the {idle[0]} body does not run here on these arguments" if idle else None

    def test_kernels(self) -> str | None:
        outcomes = [(body, found) for body in self.op.bodies if (found := self._outcome(body))]
        for body, found in outcomes[1:]:
            first, expected = outcomes[0]
            for label in expected.keys() | found.keys():
                if not self._agree(found.get(label), expected.get(label)):
                    raise OpCheckError(
                        f"{self.op.name}: the {body} and {first} bodies disagree on {label}:\n"
                        f"{found.get(label)}\n{expected.get(label)}"
                    )
        return self.test_schema()

    def _agree(self, got: Tensor | None, want: Tensor | None) -> bool:
        if got is None or want is None or got.shape != want.shape or got.dtype is not want.dtype:
            return False
        if want.dtype not in _TOLERANCE:
            return np.array_equal(host(got), host(want))
        rtol, atol = [_TOLERANCE[want.dtype] if t is None else t for t in (self.rtol, self.atol)]
        values = [host(tensor).astype(np.complex128) for tensor in (got, want)]
        return np.allclose(values[0], values[1], rtol, atol, equal_nan=True)

    def test_autograd(self) -> str | None:
        op, schema = self.op, self.op.schema
        named = dict(label_tensors(self.arguments, schema.tensors))
        varying = [label for label, tensor in named.items() if tensor.requires_grad]
        if op.backward is None and not varying:
            return None
        varying = varying or [label for label, t in named.items() if t.dtype.category >= 2]
        precise = bool(op.bodies.keys() - {"mlx"})

        def start(tensor: Tensor) -> Tensor:
            if not precise or tensor.dtype.category < 2:
                return tensor.detach().clone()
            return tensor.detach().to(
                CPU, dtypes.promote_types(tensor.dtype, dtypes.float64), copy=True
            )

        def function(*tensors: Tensor) -> list[Tensor]:
            copies = (tensor.clone() for tensor in tensors)
            bound = {k: map_tensors(lambda _: next(copies), v) for k, v in self.arguments.items()}
            positional, keywords = schema.split(bound)
            result = op(*positional, **keywords)
            return tensors_of([result, *[bound[key] for key in schema.mutated]])

        eps, tolerance = (1e-6, 1e-4) if precise else (1e-2, 1e-2)
        rtol, atol = [tolerance if t is None else t for t in (self.rtol, self.atol)]
        for label in varying:
            inputs = [start(tensor).requires_grad_(key == label) for key, tensor in named.items()]
            fast = sum(tensor.numel() for tensor in inputs) > 256
            try:
                gradcheck(function, inputs, eps=eps, atol=atol, rtol=rtol, fast_mode=fast)
            except GradcheckError as error:
                raise OpCheckError(
                    f"{op.name}: the gradient of argument {label} is wrong. {error}"
                ) from None
        return None


def opcheck(
    op: CustomOpDef | str,
    args: Sequence[Any],
    kwargs: dict[str, Any] | None = None,
    *,
    test_utils: str | Sequence[str] = TESTS,
    raise_exception: bool = True,
    atol: float | None = None,
    rtol: float | None = None,
) -> dict[str, Any]:
    """Test `op` on copies of these arguments, and return each test's outcome.

    "test_schema" runs every body, to see that it mutates only what is declared. "test_kernels"
    compares the bodies. "test_autograd" compares gradients with finite differences, in double
    precision unless there is only an MLX body: those of the tensors that require grad, or of all
    if none does. An outcome is "SUCCESS", "SKIPPED: " and why, or the error if it is not raised.
    """
    op = lookup("opcheck", op)
    tests = [test_utils] if isinstance(test_utils, str) else test_utils
    if unknown := set(tests) - set(TESTS):
        raise ValueError(f"opcheck: test_utils must be among {TESTS}, got {sorted(unknown)}")
    check = _Check(op, op.schema.bind(args, kwargs or {}), atol, rtol)
    outcomes: dict[str, Any] = {}
    for test in tests:
        try:
            skipped = getattr(check, test)()
            outcomes[test] = f"SKIPPED: {skipped}" if skipped else "SUCCESS"
        except Exception as error:
            if raise_exception:
                raise OpCheckError(f"opcheck: {test} failed. {error}") from error
            outcomes[test] = error
    return outcomes
