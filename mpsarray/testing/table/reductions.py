"""Sums, extremes, statistics, scans and softmax."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import numpy as np

import mpsarray as mp
from mpsarray.backends.protocol import HostArray
from mpsarray.testing.rows import Call, Differs, Function, Reject, Row, ones
from mpsarray.testing.sampler import Sampler
from mpsarray.testing.table.functions import is_complex


def _over(s: Sampler, empty: bool = True, **options: Any) -> Call:
    x = s.tensor(s.shape(empty=empty))
    if s.flag(0.2):
        return Call(x)
    return Call(x, s.choice(s.dim(x), s.dims(x) or 0), **s.some(keepdim=True, **options))


def along(s: Sampler, empty: bool = True, **options: Any) -> Call:
    """A tensor, one of its dimensions, and some of `options`."""
    x = s.tensor(s.shape(empty=empty))
    return Call(x, s.dim(x), **s.some(**options))


def _reducing(function: Function) -> Function:
    """A NumPy reduction with PyTorch's arguments."""

    def reference(x: HostArray, dim: Any = None, keepdim: bool = False, **options: Any) -> Any:
        return function(x, axis=dim if x.ndim else None, keepdims=keepdim, **options)

    return reference


def _scanning(function: Function) -> Function:
    """A function of an array and an axis, which then takes a 0-d array too."""
    return lambda x, dim: function(np.atleast_1d(x), dim).reshape(x.shape)


def _bad_dims(name: str) -> list[Reject]:
    return [
        Reject((ones(2, 3), 2), IndexError, f"{name}: dimension 2 is out of range"),
        Reject((ones(2, 3), 0.5), TypeError, f"{name}: expected an int"),
        Reject(([1.0], 0), TypeError, f"{name}: expected a Tensor"),
    ]


def _total(name: str, function: Function, kinds: str = "buifc", **fields: Any) -> Row:
    rejects = [*_bad_dims(name), Reject((ones(2), (0, -1)), RuntimeError, f"{name}: .*repeated")]
    return Row(
        name,
        _over,
        _reducing(function),
        kinds,
        32,  # A run of equal terms rounds the same way at each step.
        scale="magnitudes",
        large=True,
        rejects=rejects,
        **fields,
    )


def _factors(s: Sampler) -> Call:
    x = s.tensor(None, -2, 2)
    return Call(x) if s.flag(0.3) and x.size < 16 else Call(x, s.dim(x), **s.some(keepdim=True))


def _picked(pick: Function, find: Function) -> Function:
    return lambda *args, **kwargs: tuple(_reducing(f)(*args, **kwargs) for f in (pick, find))


def _extremes(name: str, pick: Function, find: Function, pair: np.ufunc) -> list[Row]:
    row, filled = (
        partial(Row, kinds="buif", special="extreme"),
        partial(along, empty=False, keepdim=True),
    )
    bools = Differs("accepts", "Bools are ordered.", lambda x, *_, **__: x.dtype == bool)

    def rejects(op: str, whole: type[Exception]) -> list[Reject]:
        return [
            *_bad_dims(op),
            Reject((ones(0, 3), 0), IndexError, f"{op}: .*hold no element"),
            Reject(ones(0, 3), whole, f"{op}: .*hold no element"),
        ]

    def running(x: HostArray, dim: int) -> tuple[HostArray, HostArray]:
        def latest(lanes: HostArray, axis: int) -> Any:
            record = (lanes == pair.accumulate(lanes, axis)) | (lanes != lanes)
            return np.maximum.accumulate(record * np.indices(lanes.shape)[axis], axis)

        return _scanning(pair.accumulate)(x, dim), _scanning(latest)(x, dim)

    return [
        row(
            f"a{name}",
            partial(_over, empty=False),
            _reducing(pick),
            large=True,
            rejects=rejects(f"a{name}", RuntimeError),
        ),
        row(
            f"arg{name}",
            lambda s: s.choice(filled(s), s.tensor(s.shape(empty=False))),
            _reducing(find),
            large=True,
            rejects=rejects(f"arg{name}", IndexError),
            differs=[bools],
        ),
        row(name, lambda s: s.tensor(s.shape(empty=False)), pick),
        row(name, filled, _picked(pick, find), large=True, rejects=rejects(name, RuntimeError)),
        row(name, lambda s: s.broadcastable(2), pair),
        row(f"cum{name}", along, running, large=True, rejects=_bad_dims(f"cum{name}")),
    ]


def _spread(name: str) -> Row:
    def sample(s: Sampler) -> Call:
        if s.smooth:  # Without degrees of freedom there is no derivative.
            return Call(s.tensor((3, 4)), s.dims(2), **s.some(correction=2, keepdim=True))
        if s.flag():
            return _over(s, unbiased=s.flag())
        return _over(s, correction=s.choice(0, 0.5, 2))

    def reference(x: HostArray, *dim: Any, keepdim: bool = False, **lost: Any) -> Any:
        function = _reducing(np.std if name.startswith("std") else np.var)
        result = function(x, *dim, keepdim=keepdim, ddof=float(next(iter(lost.values()), 1)))
        return (result, _reducing(np.mean)(x, *dim, keepdim=keepdim)) if "_" in name else result

    rejects = [*_bad_dims(name), Reject(ones(2, dtype=int), RuntimeError, f"{name}: .*int64")]
    return Row(name, sample, reference, "fc", 16, scale="largest", large=True, rejects=rejects)


def normed(s: Sampler, *orders: Any) -> Call:
    """A tensor, an order from the usual ones and `orders`, and maybe dimensions."""
    order = s.choice(2, 2, 1, 0, 3, 0.5, -1, math.inf, -math.inf, *orders)
    x = s.tensor(s.shape(empty=order in (0, 1, 2)))
    return Call(x, order, s.dims(x)[:2] or None, **s.some(keepdim=True)) if s.flag(0.8) else Call(x)


def vector_norm(x: HostArray, order: Any = 2, dim: Any = None, keepdim: bool = False) -> Any:
    """NumPy's, with PyTorch's arguments."""
    order = 2 if order in ("fro", None) else order
    return np.linalg.vector_norm(x, axis=dim, keepdims=keepdim, ord=order)


def _observed(s: Sampler) -> HostArray:
    return s.tensor((*s.shape(0, 1, empty=False), s.integer(4, 7)), distinct=True)


def _weighted(s: Sampler) -> Call:
    x = _observed(s)
    repeats = s.tensor(x.shape[-1:], 1, 3, dtype=mp.int64)
    weights = s.tensor(x.shape[-1:], 1, 2, dtype=s.dtype.to_real(), special=False)
    options = {"aweights": weights} if s.dtype.category > 1 else {}
    return Call(x, **s.some(correction=s.integer(0, 2), fweights=repeats, **options))


def _differenced(s: Sampler) -> Call:
    x = s.tensor(s.shape(1))
    dim = s.dim(x)
    ends = [s.tensor(x.sum(dim, keepdims=True).shape) for _ in range(2)]
    return Call(x, s.choice(0, 1, 1, 2, 3), dim, **s.some(prepend=ends[0], append=ends[1]))


def _logsumexp(x: HostArray, **where: Any) -> Any:
    return np.log(np.exp(x).sum(**where))


def log_softmax(x: HostArray, axis: int) -> Any:
    shifted = x - x.max(axis, keepdims=True, initial=-math.inf)
    return shifted - _logsumexp(shifted, axis=axis, keepdims=True)


def _log_scale(x: HostArray, *_: Any, **__: Any) -> int:
    """Near zero, a logarithm has the absolute error that its argument has relatively."""
    return 1


def _exponents(s: Sampler) -> Call:
    # Phases that cancel would leave a logarithm with no accuracy.
    x = s.tensor(None, -0.7, 0.7) if s.dtype.is_complex else s.tensor()
    return Call(x, s.choice(s.dim(x), s.dims(x) or 0), **s.some(keepdim=True))


_NOT_VARIABLES = [
    Reject(ones(2, 2, 2), RuntimeError, "at most 2"),
    Reject(ones(2, dtype=bool), RuntimeError, "bool"),
]

ROWS = [
    _total("sum", np.sum),
    _total("mean", np.mean, "fc"),
    _total(
        "nansum", np.nansum, differs=[Differs("accepts", "Complex NaN is skipped.", is_complex)]
    ),
    _total("nanmean", np.nanmean, "fc", differs=[Differs("accepts", "As for nansum.", is_complex)]),
    Row("prod", _factors, _reducing(np.prod), eps=16, rejects=_bad_dims("prod")),
    Row("any", _over, _reducing(np.any), large=True, rejects=_bad_dims("any")),
    Row("all", _over, _reducing(np.all), large=True, rejects=_bad_dims("all")),
    Row("count_nonzero", lambda s: _over(s).args, _reducing(np.count_nonzero), large=True),
    *_extremes("max", np.max, np.argmax, np.maximum),
    *_extremes("min", np.min, np.argmin, np.minimum),
    Row(
        "aminmax",
        lambda s: Call(x := s.tensor(s.shape(empty=False)), **s.some(dim=s.dim(x), keepdim=True)),
        _picked(np.min, np.max),
        "buif",
        rejects=[Reject(ones(0), RuntimeError, "aminmax: .*hold no element")],
    ),
    *map(_spread, ("var", "std", "var_mean", "std_mean")),
    Row(
        "norm",
        lambda s: normed(s, "fro", None),
        vector_norm,
        "fc",
        16,
        large=True,
        rejects=[
            Reject((ones(2), "max"), RuntimeError, "norm: .*'max'"),
            Reject((ones(0), math.inf), RuntimeError, "norm: .*hold no element"),
            Reject(Call(ones(2), dtype=mp.float16), RuntimeError, "norm: .*narrower"),
        ],
    ),
    Row(
        "cov",
        _weighted,
        lambda x, correction=1, **weights: np.cov(x, ddof=correction, **weights),
        "uifc",
        64,
        scale="largest",
        special=None,
        rejects=[
            *_NOT_VARIABLES,
            Reject(Call(ones(2), fweights=ones(2)), RuntimeError, "cov: fweights .*float32"),
            Reject(Call(ones(2), aweights=ones(3)), RuntimeError, r"cov: aweights .*\(3,\)"),
            Reject(Call(ones(2), aweights=-ones(2)), RuntimeError, "cov: aweights .*negative"),
            Reject(Call(ones(2), aweights=0 * ones(2)), RuntimeError, "cov: .*sum to zero"),
        ],
    ),
    Row(
        "corrcoef",
        _observed,
        np.corrcoef,
        "uifc",
        16,
        scale="largest",
        special=None,
        rejects=_NOT_VARIABLES,
    ),
    Row(
        "cumsum",
        along,
        _scanning(np.cumsum),
        eps=8,
        scale="magnitudes",
        large=True,
        rejects=_bad_dims("cumsum"),
    ),
    Row("cumprod", along, _scanning(np.cumprod), eps=8, rejects=_bad_dims("cumprod")),
    Row(
        "logcumsumexp",
        along,
        _scanning(np.logaddexp.accumulate),
        "f",
        8,
        scale=_log_scale,
        large=True,
        rejects=_bad_dims("logcumsumexp"),
        differs=[Differs("refuses", "Complex input is not supported.", is_complex)],
    ),
    Row(
        "diff",
        _differenced,
        np.diff,
        eps=16,
        scale="largest",
        half_eps=16,
        rejects=[
            Reject(ones(), RuntimeError, r"diff: .*shape \(\)"),
            Reject((ones(3), -1), RuntimeError, "diff: .*order -1"),
            Reject(Call(ones(2, 3), append=ones(3, 1)), RuntimeError, r"diff: .*\(3, 1\)"),
        ],
    ),
    Row(
        "logsumexp",
        _exponents,
        _reducing(_logsumexp),
        eps=8,
        scale=_log_scale,
        large=True,
        metal_eps=16,
        rejects=_bad_dims("logsumexp"),
    ),
    Row(
        "softmax",
        along,
        _scanning(lambda x, dim: np.exp(log_softmax(x, dim))),
        "f",
        16,
        large=True,
        metal_eps=40,  # Its fast `exp` may be off by `3 + 2 * abs(x)` ulps, above and below.
        rejects=_bad_dims("softmax"),
    ),
    Row(
        "log_softmax",
        along,
        _scanning(log_softmax),
        "f",
        8,
        scale=_log_scale,
        large=True,
        metal_eps=16,
        rejects=_bad_dims("log_softmax"),
    ),
]
