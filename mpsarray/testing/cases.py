"""One sample of a row: runs an op on it and requires what holds of every op."""

from __future__ import annotations

import itertools
import warnings
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

import mpsarray as mp
from mpsarray.backends.protocol import HostArray
from mpsarray.core import dtypes
from mpsarray.core.dtypes import DType
from mpsarray.core.graph import memory_of
from mpsarray.core.nested import leaves, tensors_of
from mpsarray.core.storage import host, known_bounds
from mpsarray.testing import layouts
from mpsarray.testing.accuracy import compare, largest, on_host, require, upcast
from mpsarray.testing.rows import Call, Function, Raw, Row, find, mapped
from mpsarray.testing.sampler import Mode, Sampler


@contextmanager
def ignore_warnings() -> Iterator[None]:
    """Silence the warnings that references give on special values."""
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        yield


def realised(call: Call, make: Function) -> Call:
    """`call` as an op takes it, with `make(array)` for each array."""

    def convert(leaf: Any) -> Any:
        if isinstance(leaf, Raw):
            return leaf.value
        return make(leaf) if isinstance(leaf, np.ndarray) else leaf

    return call.map(convert)


def shares(first: mp.Tensor, second: mp.Tensor) -> bool:
    """Whether a write to the storage of one tensor would show in that of the other."""
    ours, theirs = memory_of(first), memory_of(second)
    in_numpy = isinstance(ours.array, np.ndarray) and isinstance(theirs.array, np.ndarray)
    return ours is theirs or (in_numpy and np.may_share_memory(ours.array, theirs.array))


def check_storage(tensor: mp.Tensor) -> None:
    """Require a tensor's storage to be what it claims to be."""
    storage = tensor._storage
    backend = storage.place.backend
    in_numpy = isinstance(storage.array, np.ndarray)
    require(in_numpy == (backend.name == "numpy"), f"{type(storage.array)} on {backend.name}")
    array = backend.download(storage.array)
    require(array.dtype == tensor.dtype.host, f"a tensor of {tensor.dtype} holds {array.dtype}")
    require(array.size == np.prod(storage.layout.shape), f"{array.shape} in {storage.layout}")
    require(not in_numpy or array.flags.c_contiguous, "the storage's array is not contiguous")
    if (bounds := known_bounds(tensor)) and array.size:
        actual = int(array.min()), int(array.max())
        require(bounds[0] <= actual[0] <= actual[1] <= bounds[1], f"{actual} is outside {bounds}")


class Operand:
    """A tensor of given values that knows its base, to tell afterwards what was written."""

    def __init__(self, values: HostArray, recipe: layouts.Recipe | None = None) -> None:
        self.recipe = recipe
        self.before = values if recipe is None else recipe.base_for(values)
        self.base = layouts.upload(self.before)
        self.tensor = self.base if recipe is None else recipe.view(self.base)

    def check_unchanged(self) -> None:
        require(host(self.base).tobytes() == self.before.tobytes(), "an input was changed")

    def check_written(self) -> None:
        """Require the base to show the view's new values, and to be as it was elsewhere."""
        if self.recipe is not None and self.tensor.shape == self.recipe.shape:
            wanted = self.recipe.base_for(host(self.tensor)).tobytes()
            require(host(self.base).tobytes() == wanted, "a write missed its view of the base")


class Case:
    """The arguments that a row draws for one dtype and seed."""

    def __init__(self, row: Row, dtype: DType, seed: int, mode: Mode = "plain") -> None:
        self.row, self.dtype, self.seed, self.mode = row, dtype, seed, mode
        entropy = [zlib.crc32(f"{row.name} {dtype.name} {mode}".encode()), seed]
        sampler = Sampler(dtype, entropy, mode, row.special if mode == "special" else None)
        with ignore_warnings():
            self.call = Call.of(row.sample(sampler))
        self.chance = Sampler(dtype, [*entropy, 1])
        """Draws what is not among the arguments, such as their layouts."""
        self._expected: dict[bool, tuple[Any, Any]] = {}

    @property
    def wrt(self) -> list[int]:
        """The positions, among the call's arrays, of those to differentiate by."""
        arrays, wrt = self.call.arrays(), self.row.wrt
        return [i for i, x in enumerate(arrays) if is_inexact(x) and (wrt is None or i in wrt)]

    def run_on(self, op: Function, inputs: Sequence[Any], make: Function = layouts.upload) -> Any:
        """The result of `op` on `inputs` for the arrays in `wrt`, and `make(array)` for others."""
        given, positions = dict(zip(self.wrt, inputs, strict=True)), itertools.count()

        def choose(array: HostArray) -> Any:
            if (position := next(positions)) not in given:
                return make(array)
            return given[0].clone() if self.row.writes and position == 0 else given[position]

        return self.apply(op, realised(self.call, choose))

    @property
    def op(self) -> Function:
        op = find(mp, self.row.name)
        if op is None:
            raise AssertionError(f"mpsarray has no {self.row.name}")
        return op

    def awkward(self, values: HostArray, *, writable: bool = False) -> Operand:
        repeated = () if writable else layouts.repeated_dims(values)
        return Operand(values, layouts.recipe(values.shape, self.chance.integer, repeated))

    def apply(self, op: Function, call: Call) -> Any:
        """The result of `op` as the row defines it: seeded, through `via`, or what it wrote."""
        if self.row.random:
            mp.manual_seed(self.seed)
        result = call.to(op if self.row.via is None else partial(self.row.via, op))
        return call.args[0] if result is None and self.row.writes else result

    def run(self, op: Function, *, awkward: bool = False) -> Any:
        """The result of `op`, on the host, once its effects on the inputs have been checked."""
        row, operands = self.row, list[Operand]()

        def make(values: HostArray) -> mp.Tensor:
            writable = row.writes and not operands
            operands.append(self.awkward(values, writable=writable) if awkward else Operand(values))
            return operands[-1].tensor

        result = self.apply(op, realised(self.call, make))
        if row.writes:
            target = operands.pop(0)
            require(row.via or result is target.tensor, "it did not return its first argument")
            target.check_written()
        for operand in operands:
            operand.check_unchanged()
        for tensor in tensors_of(result):
            check_storage(tensor)
            aliased = any(shares(tensor, operand.base) for operand in operands)
            require(row.view or not aliased, "the result shares its elements with an input")
        return on_host(result)

    def _for_numpy(self, floating: bool) -> Call:
        def make(array: HostArray) -> HostArray:
            if not self.row.widen:
                return array.copy()
            promoted = floating and self.dtype is dtypes.bool and array.dtype == bool
            return array.astype(np.float64) if promoted else upcast(array)

        return realised(self.call, make).map(on_host)

    def expected(self, floating: bool) -> tuple[Any, Any]:
        """The reference's result, and the scale of the error that is allowed."""
        row = self.row

        def reference(call: Call) -> Any:
            result = row.reference and call.to(row.reference)
            return call.args[0] if result is None and row.writes else result

        with ignore_warnings():
            wanted = reference(self._for_numpy(floating))
            if row.scale == "largest":
                return wanted, largest(wanted, [a for a in self.call.arrays() if is_inexact(a)])
            if row.scale == "magnitudes":
                sizes = reference(self._for_numpy(floating).map(_magnitude))
                return wanted, mapped(np.abs, sizes)
            return wanted, self._for_numpy(floating).to(row.scale) if callable(row.scale) else None

    def judge(self, got: Any) -> None:
        """Require a result, on the host, to be what the row says."""
        row = self.row
        floating = any(map(is_inexact, leaves(got)[:1]))
        if row.reference is not None:
            if floating not in self._expected:
                self._expected[floating] = self.expected(floating)
            compare(row, got, *self._expected[floating])
        if row.holds is not None:
            wide = mapped(lambda x: upcast(x) if isinstance(x, np.ndarray) else x, got)
            with ignore_warnings():
                verdict = self._for_numpy(floating).to(partial(row.holds, wide))
            require(np.all(verdict), f"the row's property does not hold of {got}")

    def __str__(self) -> str:
        return describe_call(self.row.name, self.call)


def is_inexact(value: Any) -> bool:
    """Whether `value` is a floating or complex array."""
    return isinstance(value, np.ndarray) and dtypes.FROM_HOST[value.dtype].category > 1


def _magnitude(leaf: Any) -> Any:
    return abs(leaf) if is_inexact(leaf) or isinstance(leaf, float | complex) else leaf


class _Shown(str):
    __repr__ = str.__str__


def describe_call(name: str, call: Call) -> str:
    """A call on one line, with the values of small arrays."""

    def show(array: HostArray) -> str:
        values = f" {upcast(array).tolist()}" if 0 < array.size <= 6 else ""
        return _Shown(f"<{array.dtype}{list(array.shape)}{values}>")

    shown = realised(call, show)
    keywords = [f"{key}={value!r}" for key, value in shown.kwargs.items()]
    return f"{name}({', '.join([*map(repr, shown.args), *keywords])})"
