"""New tensors, ranges, and what can be asked of a tensor."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

import mpsarray as mp
from mpsarray.backends.choice import MLX
from mpsarray.backends.protocol import HostArray
from mpsarray.testing.rows import Call, Differs, Raw, Reject, Row, ones
from mpsarray.testing.sampler import Sampler


def sized(s: Sampler, *first: Any) -> Call:
    """A shape, spelled in one of its three ways, and the dtype."""
    shape = s.shape()
    if s.flag(0.3):
        return Call(*first, size=shape, dtype=s.dtype)
    return Call(*first, *(shape if shape and s.flag() else [shape]), dtype=s.dtype)


def shape_in(args: tuple[Any, ...], size: Any = None) -> Any:
    """The shape that `sized` spelled."""
    return size if size is not None else args[0] if isinstance(args[0], tuple) else args


def bad_sizes(name: str, *first: Any) -> list[Reject]:
    """Sizes that no factory takes."""
    return [
        Reject((*first, (2, -3)), RuntimeError, rf"{name}: shape \(2, -3\) has a negative"),
        Reject((*first, (2**40, 2**40)), RuntimeError, f"{name}: .* too many"),
        Reject((*first, (2**20, 2**25)), RuntimeError, f"{name}: .* memory"),
        Reject((*first, 2.0), TypeError, f"{name}: expected an int"),
        Reject(Call(*first), TypeError, f"{name}: expected ints"),
        Reject(Call(*first, 2, colour=1), TypeError, f"{name}: .* 'colour'"),
        Reject(Call(*first, 2, dtype="float32"), TypeError, f"{name}: dtype"),
    ]


def _zeroed(op: Any, *args: Any, **kwargs: Any) -> Any:
    return op(*args, **kwargs).zero_()


def _constant(name: str, value: int) -> list[Row]:
    via = _zeroed if name == "empty" else None

    def reference(*args: Any, size: Any = None, dtype: Any) -> HostArray:
        return np.full(shape_in(args, size), value)

    return [
        Row(name, sized, reference, via=via, rejects=bad_sizes(name)),
        Row(
            f"{name}_like",
            lambda s: Call(s.tensor(), **s.some(dtype=s.any_dtype())),
            lambda x, dtype=None: np.full(x.shape, value),
            via=via,
            rejects=[Reject(([1.0],), TypeError, f"{name}_like: expected a Tensor")],
        ),
        Row(
            f"Tensor.new_{name}",
            lambda s: sized(s, s.tensor(dtype=s.any_dtype())),
            lambda x, *args, **kwargs: reference(*args, **kwargs),
            via=via,
            rejects=bad_sizes(f"new_{name}", ones(1)),
        ),
    ]


def _listed(s: Sampler) -> Call:
    values = s.tensor(s.shape(empty=False))
    return Call(values.tolist(), dtype=s.dtype)


def _data(data: Any, dtype: Any = None) -> HostArray:
    return np.array(data)


def _steps(s: Sampler) -> Call:
    start, step = s.scalar(0, 9), s.scalar(1, 3)
    if s.dtype.kind == "f" and s.flag():
        start, step = start / 3, step / 7
    end = start + step * (s.integer(0, 9) + (0.5 if isinstance(step, float) else 0))
    limits = s.choice((end,), (start, end), (start, end, step), (end, start, -step))
    return Call(*limits, dtype=s.dtype)


def _spread(s: Sampler, reach: int, **options: Any) -> Call:
    ends = s.scalar(-reach, reach), s.scalar(-reach, reach)
    return Call(*ends, s.integer(0, 9), dtype=s.dtype, **s.some(**options))


def _whole_steps(s: Sampler) -> Call:
    start, step, count = s.integer(20, 40), s.integer(-2, 2), s.integer(0, 9)
    return Call(start, start + step * count, count + 1, dtype=s.dtype)


def _grid(s: Sampler) -> Call:
    vectors = [s.tensor(s.shape(0, 1)) for _ in range(s.integer(1, 3))]
    return Call(*(vectors if s.flag() else [vectors]), indexing=s.choice("ij", "xy"))


def _triangle(name: str) -> Row:
    return Row(
        name,
        lambda s: (s.size(), s.size(), s.integer(-8, 8)),
        lambda rows, columns, offset: np.array(getattr(np, name)(rows, offset, columns)),
        "i",
        rejects=[
            Reject((-1, 2), RuntimeError, f"{name}: .* negative"),
            Reject(Call(2, 2, dtype=mp.float32), NotImplementedError, name),
        ],
    )


def _single(s: Sampler) -> HostArray:
    return s.tensor((1,) * s.integer(0, 3))


def _number(name: str, convert: Any, kinds: str, error: type[Exception]) -> Row:
    reject = Reject(ones(2, dtype=np.int64), error, r"one element, got shape \(2,\)")
    return Row(
        f"Tensor.{name}",
        _single,
        lambda x: convert(x.item()),
        kinds,
        special=None,
        rejects=[reject],
    )


_BAD_DATA = [
    Reject(([[1], [1, 2]],), ValueError, "ragged: dimension 1 has lengths 1 and 2"),
    Reject(([[1], 2],), TypeError, "ragged: it mixes numbers and sequences"),
    Reject(([1, [2]],), TypeError, "ragged: it mixes numbers and sequences"),
    Reject(([None],), RuntimeError, "NoneType"),
    Reject("12", TypeError, "got str"),
    Reject(2**63, ValueError, "64 bits overflows"),
    Reject(Call([256], dtype=mp.uint8), RuntimeError, "256 .* overflow"),
    Reject(Call([-1.5], dtype=mp.uint8), RuntimeError, "-1.5 .* overflow"),
    Reject(Call([-1], dtype=mp.uint64), OverflowError, "-1 .* overflow"),
    Reject(Call([math.nan], dtype=mp.int32), RuntimeError, "nan .* overflow"),
    Reject(Call([1j], dtype=mp.float32), TypeError, "complex"),
]

_BFLOAT16 = [Differs("accepts", "Arrays of bfloat16 are taken", lambda x: "bfloat16" in repr(x))]

ROWS = [
    Row("tensor", _listed, _data, special="extreme", rejects=_BAD_DATA),
    Row("tensor", lambda s: Raw(s.tensor()), _data, special="extreme", differs=_BFLOAT16),
    Row("as_tensor", _listed, _data, rejects=_BAD_DATA),
    Row("as_tensor", lambda s: s.tensor(), _data, view=True),
    Row(
        "asarray",
        lambda s: Call(s.tensor(), **s.some(copy=s.flag())),
        lambda x, copy=None: x,
        view=True,
        rejects=[Reject(Call(ones(1), dtype=mp.int8, copy=False), ValueError, "without a copy")],
    ),
    Row(
        "from_numpy",
        lambda s: Raw(s.tensor()),
        _data,
        differs=_BFLOAT16,
        rejects=[Reject(([1],), TypeError, "list")],
    ),
    Row("from_dlpack", lambda s: s.tensor(), _data, view=True, wrt=()),
    Row(
        "Tensor.new_tensor",
        lambda s: (s.tensor(), [s.scalar(), s.scalar()]),
        lambda x, v: np.array(v),
    ),
    Row("Tensor.new", lambda s: (s.tensor(), [s.scalar(), s.scalar()]), lambda x, v: np.array(v)),
    *_constant("zeros", 0),
    *_constant("ones", 1),
    *_constant("empty", 0),
    Row(
        "full",
        lambda s: Call(s.shape(), s.scalar(), **s.some(dtype=s.dtype)),
        lambda shape, value, dtype=None: np.full(shape, value),
        rejects=[
            Reject(Call((2,), 300, dtype=mp.uint8), RuntimeError, "full: 300 .* overflow"),
            Reject(((2,), "1"), TypeError, "full: fill_value must be a number"),
        ],
    ),
    Row("full_like", lambda s: (s.tensor(), s.scalar()), lambda x, v: np.full(x.shape, v)),
    Row(
        "Tensor.new_full", lambda s: (s.tensor(), s.shape(), s.scalar()), lambda x, *a: np.full(*a)
    ),
    Row(
        "eye",
        lambda s: Call(*s.shape(1, 2), dtype=s.dtype),
        lambda *shape, dtype: np.eye(*shape),
        rejects=[Reject((2, -1), RuntimeError, "eye: .* negative")],
    ),
    Row(
        "arange",
        lambda s: Call(s.scalar(-4, 0), s.scalar(1, 4), 0.375, dtype=s.dtype),
        lambda *limits, dtype: np.arange(*limits),
        "f",
        1,
    ),
    Row(
        "arange",
        _steps,
        lambda *limits, dtype: np.arange(*limits),
        "uif",
        1,
        rejects=[
            Reject((0, 1, 0), RuntimeError, "arange: the step must be nonzero"),
            Reject((0, 1, math.nan), RuntimeError, "arange: the step must be nonzero"),
            Reject((1, 0), RuntimeError, "arange: a step of 1 leads from 1 away from 0"),
            Reject((0, math.inf), RuntimeError, "arange: .* not finite"),
            Reject((0, 1e30), RuntimeError, "arange: .* too many"),
            Reject(2**45, RuntimeError, "arange: .* memory"),
            Reject(Call(0, 2, 0.5, dtype=mp.int64), ValueError, "arange: a step of 0.5"),
            Reject(Call(2, dtype=mp.bool), NotImplementedError, "arange: "),
        ],
    ),
    Row(
        "linspace",
        lambda s: _spread(s, 9),
        lambda *args, dtype: np.linspace(*args),
        "fc",
        1,
        scale=lambda *args, dtype: 1.0,
        rejects=[
            Reject((0, 1, -1), RuntimeError, "linspace: .* negative"),
            Reject((ones(1), 1, 3), RuntimeError, "linspace: .* 0-d"),
            Reject(Call(0, 1j, 3, dtype=mp.float32), RuntimeError, "linspace: .* 1j"),
        ],
    ),
    Row("linspace", _whole_steps, lambda *args, dtype: np.linspace(*args), "ui"),
    Row(
        "logspace",
        lambda s: _spread(s, 3, base=2.5),
        lambda *args, dtype, base=10: base ** np.linspace(*args),
        "fc",
        16,
    ),
    Row(
        "meshgrid",
        _grid,
        lambda *v, indexing: np.meshgrid(*(v[0] if type(v[0]) is list else v), indexing=indexing),
        view=True,
        rejects=[
            Reject(([],), RuntimeError, "meshgrid: expected vectors"),
            Reject(ones(2, 2), RuntimeError, "meshgrid: expected vectors"),
            Reject((ones(2), ones(2, dtype=np.int8)), RuntimeError, "meshgrid: .* one dtype"),
            Reject(Call(ones(2), indexing="ji"), RuntimeError, "meshgrid: .* 'ji'"),
        ],
    ),
    _triangle("tril_indices"),
    _triangle("triu_indices"),
    Row("numel", lambda s: s.tensor(), np.size),
    Row("is_tensor", lambda s: s.operand(()), lambda x: isinstance(x, np.ndarray)),
    Row("is_complex", lambda s: s.tensor(), np.iscomplexobj),
    Row("is_floating_point", lambda s: s.tensor(), lambda x: x.dtype.kind in "fV", widen=False),
    Row(
        "result_type",
        lambda s: (s.tensor((2,)), s.operand((2,))),
        lambda x, other: x.dtype,
        widen=False,
    ),
    Row("Tensor.type", lambda s: (s.tensor(), mp.complex128), lambda x, dtype: x + 0j, view=True),
    Row(
        "Tensor.data_ptr",
        lambda s: s.tensor(),
        lambda x: True,
        via=lambda op, x: op(x) == op(x[None]),
    ),
    Row("Tensor.tolist", lambda s: s.tensor(), lambda x: x.tolist(), special=None),
    Row("Tensor.numpy", lambda s: s.tensor(), _data, wrt=()),
    Row(
        "Tensor.__contains__",
        lambda s: (s.tensor(), s.scalar()),
        lambda x, value: value in x,
        rejects=[Reject((ones(1), "1"), RuntimeError, "got str")],
    ),
    Row("Tensor.__reversed__", lambda s: s.tensor(), lambda x: x[::-1] if x.ndim else x, view=True),
    _number("item", lambda value: value, "buifc", RuntimeError),
    _number("__bool__", bool, "buifc", RuntimeError),
    _number("__int__", int, "buif", ValueError),
    _number("__float__", float, "buif", ValueError),
    _number("__complex__", complex, "buifc", ValueError),
    _number("__index__", int, "bui", TypeError),
    Row(
        "Tensor.to_device",
        lambda s: s.tensor(),
        _data,
        via=lambda op, x: op(op(x, "cpu"), x.device).clone(),
        differs=[Differs("absent", "the Array API standard's name for `to`")],
    ),
]
if MLX is not None:
    ROWS += [
        Row(
            name,
            lambda s: s.tensor(),
            _data,
            via=via,
            wrt=(),
            without=[mp.complex128],
            differs=[Differs("absent", "PyTorch does not know MLX")],
        )
        for name, via in (
            ("from_mlx", lambda op, x: op(x.to_mlx())),
            ("Tensor.to_mlx", lambda op, x: mp.from_mlx(op(x))),
        )
    ]
