"""`vmap` of every row against a loop over its samples, with gradients, and `jvp` against `vjp`."""

import numpy as np
import pytest

import mpsarray as mp
from mpsarray.core.nested import tensors_of
from mpsarray.testing.accuracy import largest, noise_like, on_host, upcast
from mpsarray.testing.cases import Case, is_inexact, realised
from mpsarray.testing.checks import EFFORT
from mpsarray.testing.layouts import upload
from tests.table_support import every_row, noting

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
REFUSED = """
    __bool__ __complex__ __contains__ __float__ __index__ __int__ allclose equal from_mlx item numpy
    to_mlx tolist cov lstsq repeat_interleave bincount masked_select nonzero unique
    binomial histc histogram poisson nonzero_static Gamma
    unique_consecutive Adadelta Adagrad Adam AdamW RMSprop SGD compile""".split()  # noqa: SIM905
"""Ops that read values on the host, or whose result's shape depends on them, and training steps."""
WRITES_STATISTICS = "nn.functional.batch_norm", "nn.functional.instance_norm"


def assert_alike(got, wanted):
    got, wanted = on_host(got), on_host(wanted)
    assert [(x.shape, x.dtype) for x in got] == [(x.shape, x.dtype) for x in wanted]
    for ours, theirs in zip(got, wanted, strict=True):
        slack = (2e-2 if theirs.itemsize == 2 else 1e-3) * max(1, largest([theirs]))
        np.testing.assert_allclose(
            upcast(ours), upcast(theirs), 0, slack if is_inexact(theirs) else 0
        )


def cases(row):
    dtypes = [d for d in (mp.float32, mp.complex64, mp.int64, mp.bool) if d in row.dtypes]
    for seed in range(EFFORT):
        yield from [Case(row, d, seed, "smooth") for d in dtypes if d.category > 1]
        yield from [Case(row, d, seed) for d in dtypes if not d.is_complex][:2]


def as_function(case):
    """The op as a function from a tensor for each array to the tensors among its results."""

    def function(*tensors):
        given = iter([tensors[0].clone(), *tensors[1:]] if case.row.writes else tensors)
        return tensors_of(case.apply(case.op, realised(case.call, lambda _: next(given))))

    return function


def second_sample(case, array):
    """Other values that the op takes too."""
    if array.ndim and not is_inexact(array) and case.chance.rng.random() < 0.5:
        return np.flip(array, -1).copy()
    return np.array(array * array.dtype.type(0.875)) if is_inexact(array) else array


def check_vmap(case):
    arrays, rng, function = case.call.arrays(), case.chance.rng, as_function(case)
    if not arrays:
        return
    dims = [int(rng.integers(x.ndim + 1)) if rng.random() < 0.6 else None for x in arrays]
    if case.row.writes or dims == [None] * len(dims):
        dims[0] = 0
    if case.row.name in WRITES_STATISTICS or not case.row.layouts:
        dims = [0] * len(dims)
    if case.row.name.endswith(("__getitem__", "__setitem__", "index_put", "masked_scatter")):
        # How many elements a mask picks must not depend on the sample.
        is_mask = [i > 0 and x.dtype in (bool, np.uint8) for i, x in enumerate(arrays)]
        dims = [0, *[None if it else d for it, d in zip(is_mask[1:], dims[1:], strict=True)]]
    if case.row.name.endswith("quantile"):  # The fractions are read on the host.
        dims = [0] + [None] * len(dims[1:])
    wrt = case.wrt if case.mode == "smooth" else []

    def results_and_gradients(*tensors):
        def inexact_results(*inputs):
            given = dict(zip(wrt, inputs, strict=True))
            outputs = function(*[given.get(i, x) for i, x in enumerate(tensors)])
            return [y for y in outputs if y.dtype.category > 1], outputs

        if not wrt:
            return function(*tensors)
        ys, pull, outputs = mp.func.vjp(inexact_results, *[tensors[i] for i in wrt], has_aux=True)
        noise = np.random.default_rng(0)
        weights = [noise_like(noise, np.empty(y.shape, y.dtype.host)) for y in ys]
        return [*outputs, *pull([upload(w) for w in weights])]

    others = [x if d is None else second_sample(case, x) for x, d in zip(arrays, dims, strict=True)]
    first = results_and_gradients(*map(upload, arrays))
    try:
        second = results_and_gradients(*map(upload, others))
    except (RuntimeError, ValueError, IndexError):  # The other values are not valid.
        second = []
    if [y.shape for y in first] != [y.shape for y in second]:
        others, second = arrays, first
    triples = zip(arrays, others, dims, strict=True)
    batches = [upload(x if d is None else np.stack([x, y], d)) for x, y, d in triples]
    with noting(f"in_dims {dims}"):
        try:
            got = mp.vmap(results_and_gradients, tuple(dims), randomness="same")(*batches)
        except RuntimeError as error:
            if case.row.name.rpartition(".")[2] in REFUSED and str(error).startswith("vmap: "):
                return
            raise
        assert_alike(got, [mp.stack(pair) for pair in zip(first, second, strict=True)])


def check_jvp(case):
    """The product of any weights with a tangent is that of their gradient with the direction."""
    arrays, rng, function, wrt = case.call.arrays(), case.chance.rng, as_function(case), case.wrt

    def inexact_results(*inputs):
        given = dict(zip(wrt, inputs, strict=True))
        outputs = function(*[given[i] if i in given else upload(x) for i, x in enumerate(arrays)])
        return [y for y in outputs if y.dtype.category > 1]

    if not wrt or case.mode != "smooth":
        return
    point = tuple([upload(arrays[i]) for i in wrt])
    direction = tuple([upload(noise_like(rng, arrays[i])) for i in wrt])
    outputs, pull = mp.func.vjp(inexact_results, *point)
    if not outputs:
        return
    weights = [noise_like(rng, y) for y in on_host(outputs)]
    gradients = on_host(pull([upload(w) for w in weights]))
    again, tangents = mp.func.jvp(inexact_results, point, direction)
    assert_alike(again, outputs)
    assert [(t.shape, t.dtype) for t in tangents] == [(y.shape, y.dtype) for y in outputs]
    sides = [
        [(upcast(a).conj() * upcast(b)).real for a, b in zip(*pair, strict=True)]
        for pair in ((on_host(tangents), weights), (gradients, on_host(direction)))
    ]
    ours, theirs = [sum(terms.sum() for terms in side) for side in sides]
    scale = sum(abs(terms).sum() for side in sides for terms in side)
    eps = 2e-2 if any(t.element_size() == 2 for t in (*point, *outputs)) else 1e-4
    assert not np.isfinite(theirs) or abs(ours - theirs) <= eps * max(scale, 1)


@every_row
def test_vmap_and_jvp(row, backend):
    for case in cases(row):
        with noting(case), np.errstate(all="ignore"):
            check_vmap(case)
            check_jvp(case)
