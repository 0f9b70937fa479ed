"""lerp against NumPy in higher precision, on every path."""

import itertools
import tracemalloc

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst

import mpsarray as mp
from mpsarray.backends.numpy import threads
from tests.operands import (
    BFLOAT16,
    FLUSHES,
    assert_lerp,
    is_complex,
    lerp_misses,
    lie,
    lies,
    random_values,
)

HALVES = [np.float16, BFLOAT16]
ON_GPU = [np.float32, *HALVES, np.complex64]
DOUBLES = [np.float64, np.complex128]
"""These run on NumPy on every path, so no shader sees them."""
SHAPES = npst.array_shapes(min_dims=0, max_dims=3, min_side=0, max_side=5) | st.sampled_from(
    [(9, 40), (3, 20, 17), (4500,)]
)
SEEDS = st.integers(0, 2**16)
WEIGHTS = (-1.5, 2.5)


def on_every_dtype_and_path(check):
    """Two tests from one check of a dtype: doubles have two paths and the others three."""

    @pytest.mark.parametrize("dtype", ON_GPU)
    def narrow(path, dtype):
        check(dtype)

    @pytest.mark.parametrize("dtype", DOUBLES)
    def double(backend, dtype):
        check(dtype)

    return narrow, double


def equal(tensor, array):
    got = tensor.numpy()
    assert (got.dtype, got.shape) == (array.dtype, array.shape)
    assert (got == array).all(), f"{got[got != array]} should be {array[got != array]}"


@st.composite
def broadcastable(draw, shape):
    kept = shape[draw(st.integers(0, len(shape))) :]
    return tuple(draw(st.sampled_from([size, size, 1])) for size in kept)


@st.composite
def weights(draw, shape, dtype):
    """A weight that leaves the result's dtype alone, and the values that it stands for."""
    kind = draw(st.sampled_from(["number", "0-d", "tensor", "narrower"]))
    if kind == "number":
        numbers = st.floats(*WEIGHTS, width=32) | st.integers(-2, 3) | st.booleans()
        if is_complex(dtype):
            numbers |= st.complex_numbers(max_magnitude=2, width=64)
        return (draw(numbers),) * 2
    if kind == "0-d":
        shape, dtype = (), draw(st.sampled_from([dtype, np.float32])) if shape else dtype
    if kind == "narrower":
        real = [np.float16] * (dtype not in HALVES)
        dtype = draw(st.sampled_from([np.int8, np.bool_, *real]))
    return draw(lies(draw(broadcastable(shape)))).filled(draw(SEEDS), dtype, *WEIGHTS)


@settings(max_examples=40)
@given(data=st.data())
def any_layout_and_weight(dtype, data):
    shape = data.draw(SHAPES)
    shapes = data.draw(st.permutations([shape, data.draw(broadcastable(shape))]))
    (start, a), (end, b) = [data.draw(lies(s)).filled(data.draw(SEEDS), dtype) for s in shapes]
    if not (a.ndim and b.ndim):
        # A 0-d tensor gives way to any weight with dimensions.
        (start, a), (end, b) = [lie(shape).filled(seed, dtype) for seed in (0, 1)]
    weight, w = data.draw(weights(shape, dtype))
    assert_lerp(mp.lerp(start, end, weight), a, b, w, dtype)
    equal(start, a)
    equal(end, b)


test_any_layout_and_weight, test_any_layout_and_weight_of_doubles = on_every_dtype_and_path(
    any_layout_and_weight
)


def special_values(dtype):
    info = ml_dtypes.finfo(dtype)
    sizes = [0, info.smallest_subnormal, info.smallest_normal, 1, 3, info.max / 2, info.max, np.inf]
    values = np.array([*[sign * float(size) for size in sizes for sign in (1, -1)], np.nan])
    if is_complex(dtype):
        values = np.array([complex(x, y) for x in values for y in (0, 2, x)])
    ends = values.astype(dtype)
    steps = np.array([0, -0.0, 1, 0.25, 0.499, 0.5, 0.75, -0.25, 1.25, np.nan]).astype(dtype)
    start, end = ends[:, None, None], ends[:, None]
    got = mp.lerp(mp.tensor(start), mp.tensor(end), mp.tensor(steps))
    assert_lerp(got, start, end, steps, dtype)
    # One weight for a whole block takes other branches on NumPy.
    for weight in (0, 0.25, 0.5, 1, np.nan):
        assert_lerp(mp.lerp(mp.tensor(start), mp.tensor(end), weight), start, end, weight, dtype)
    plain = np.array([0, 1, -2], dtype)
    for weight in (np.inf, -np.inf):
        got = mp.lerp(mp.tensor(plain), mp.tensor(plain[:, None]), weight)
        assert_lerp(got, plain, plain[:, None], weight, dtype)


test_special_values, test_special_values_of_doubles = on_every_dtype_and_path(special_values)


def finite_values(dtype, seed):
    """The extremes, then random bit patterns, which cover every exponent alike."""
    info = ml_dtypes.finfo(dtype)
    real = np.dtype(info.dtype)
    drawn = np.frombuffer(np.random.default_rng(seed).bytes(3000 * real.itemsize), real)
    with np.errstate(invalid="ignore"):
        drawn = drawn[np.isfinite(drawn)]
    if FLUSHES:
        drawn = drawn[abs(drawn) >= info.smallest_normal]
    extremes = np.array([info.max, -info.max, info.max, 0, 1, -info.max], real)
    return np.concatenate([extremes * real.type((-1) ** seed), drawn[:2000]]).view(dtype)


def exact_at_both_ends(dtype):
    a, b = finite_values(dtype, 0), finite_values(dtype, 1)
    start, end = mp.tensor(a), mp.tensor(b)
    for weight, wanted in enumerate((a, b)):
        for form in (weight, float(weight), mp.tensor(np.array(weight, dtype))):
            equal(mp.lerp(start, end, form), wanted)
    choice = np.arange(len(a)) % 3 == 0
    equal(mp.lerp(start, end, mp.tensor(choice.astype(dtype))), np.where(choice, b, a))
    equal(start.clone().lerp_(end, mp.tensor(choice)), np.where(choice, b, a))
    between = random_values(2, a.shape, ml_dtypes.finfo(dtype).dtype, 0, 1)
    equal(mp.lerp(start, start, mp.tensor(between)), a)
    assert_lerp(mp.lerp(start, end, mp.tensor(between)), a, b, between, dtype)


test_exact_at_both_ends, test_doubles_are_exact_at_both_ends = on_every_dtype_and_path(
    exact_at_both_ends
)


@settings(max_examples=20)
@given(data=st.data())
def every_form_writes_through_views(dtype, data):
    shape = data.draw(SHAPES)
    place = data.draw(lies(shape, repeats=False))
    before = random_values(0, (place.count,), dtype)
    (start, a), (end, b) = place.filled(0, dtype), lie(shape).filled(1, dtype)
    weight, w = data.draw(weights(shape, dtype))
    result = start.lerp(end=end, weight=weight)
    assert_lerp(result, a, b, w, dtype)
    for form in ("in place", "out"):
        base = mp.tensor(before)
        target = place.of(base)
        if form == "out":
            assert mp.lerp(start, end, weight, out=target) is target
        else:
            assert target.lerp_(end, weight) is target
        assert_lerp(target, a, b, w, dtype)
        wanted = before.copy()
        place.of(wanted)[...] = target.numpy()
        equal(base, wanted)


test_every_form_writes_through_views, test_every_form_of_doubles = on_every_dtype_and_path(
    every_form_writes_through_views
)


@pytest.mark.parametrize("dtype", HALVES)
def test_halves_are_rounded_once(path, dtype):
    a, b = (random_values(seed, (5000,), dtype) for seed in (0, 1))
    w = random_values(2, (5000,), dtype, 0, 1)
    assert lerp_misses(a + w * (b - a), a, b, w).mean() > 0.1, "the check cannot tell"
    assert_lerp(mp.lerp(mp.tensor(a), mp.tensor(b), mp.tensor(w)), a, b, w, dtype)


@pytest.mark.parametrize("dtype", HALVES)
@pytest.mark.parametrize("w", [0.3, 0.999, 1 - 2**-13])
def test_a_single_weight_is_not_rounded_to_half(path, dtype, w):
    a, b = np.array([0, 60000, -300], dtype), np.array([60000, 0, 700], dtype)
    assert lerp_misses(mp.lerp(*map(mp.tensor, (a, b, np.array(w, dtype)))).numpy(), a, b, w).any()
    for weight in (w, mp.tensor(w), mp.tensor(w, dtype=mp.float64), np.float32(w)):
        assert_lerp(mp.lerp(mp.tensor(a), mp.tensor(b), weight), a, b, w, dtype)
        assert_lerp(mp.tensor(a).lerp_(mp.tensor(b), weight), a, b, w, dtype)


def test_mixed_dtypes_promote(path):
    for kinds in itertools.product([*ON_GPU, np.float64], repeat=3):
        arrays = [random_values(seed, (8,), kind, *WEIGHTS) for seed, kind in enumerate(kinds)]
        wide = np.result_type(*[np.float32 if kind in HALVES else kind for kind in kinds])
        dtype = kinds[0] if len(set(kinds)) == 1 else wide
        assert_lerp(mp.lerp(*map(mp.tensor, arrays)), *arrays, dtype)


def test_a_complex_weight_steps_from_the_nearer_end(path):
    # A step from the far end would lose the 3.
    a, b = np.complex64([3, 2**30]), np.complex64([2**30, 3])
    w = np.complex64([[0.25 + 0.25j], [0.375 + 0.375j], [2**-30 * 1j], [1 + 2**-30 * 1j]])
    assert_lerp(mp.lerp(*map(mp.tensor, (a, b, w))), a, b, w, np.complex64)
    assert_lerp(mp.lerp(mp.tensor(a.real), mp.tensor(b.real), 0.5j), a, b, 0.5j, np.complex64)


def test_end_may_be_a_number_or_an_array(path):
    start, a = lie((3, 4), (1, 0)).filled(0, np.float32)
    assert_lerp(mp.lerp(start, 7, 0.25), a, 7, 0.25, np.float32)
    assert_lerp(mp.lerp(start, a[::-1].copy(), a / 100), a, a[::-1], a / 100, np.float32)


OVERLAPS = {
    "shifted forward": lambda x: (x[1:], x[:-1], x[1:]),
    "shifted back": lambda x: (x[:-1], x[1:], x[1:]),
    "reversed": lambda x: (x, x[::-1, ::-1], x[::-1]),
    "transposed": lambda x: (x, x.swapaxes(0, 1), x.swapaxes(0, 1)),
    "a row of itself": lambda x: (x, x[0], x[1, 1, ...]),
    "itself": lambda x: (x, x, x),
    "interleaved": lambda x: (x[:, ::2], x[:, 1::2], x[:, ::-2]),
}


@pytest.mark.parametrize("side", [6, 400])
@pytest.mark.parametrize("overlap", OVERLAPS)
def test_overlapping_operands_are_read_before_any_write(path, overlap, side):
    values = random_values(0, (side, side), np.float32, *WEIGHTS)
    a, b, w = OVERLAPS[overlap](values)
    start, end, weight = OVERLAPS[overlap](mp.tensor(values))
    assert_lerp(start.lerp_(end, weight), a, b, w, np.float32)
    out, end, weight = OVERLAPS[overlap](mp.tensor(values))
    assert_lerp(mp.lerp(end.expand(out.shape), out, weight, out=out), b, a, w, np.float32)


def test_out_is_cast_or_resized(path):
    (start, a), (end, b) = (lie((2, 5)).filled(seed, np.float32) for seed in (0, 1))
    narrow, empty = mp.zeros(5, 2, dtype=mp.float16).t(), mp.zeros(0)
    assert_lerp(mp.lerp(start, end, 0.3, out=narrow), a, b, 0.3, np.float16)
    assert mp.lerp(start, end, 0.3, out=empty) is empty
    assert_lerp(empty, a, b, 0.3, np.float32)


def test_twelve_dimensions(path):
    shape = (2,) * 11 + (3,)
    start, a = lie(shape, steps=[1, -1] * 6).filled(0, np.float32)
    end, b = lie(shape, order=range(11, -1, -1)).filled(1, np.float32)
    weight, w = lie((2, 1) * 6).filled(2, np.float32, *WEIGHTS)
    assert_lerp(mp.lerp(start, end, weight), a, b, w, np.float32)
    assert_lerp(start.lerp_(end, weight), a, b, w, np.float32)


@pytest.fixture
def two_threads(monkeypatch):
    monkeypatch.setattr(threads, "_threads", 2)


def large_operands(how, shape, dtype):
    """Three tensors on the CPU, or two and a number, and the arrays that they share."""
    layouts = {
        "sliced": lie(shape, steps=(1, -1, 2), gap=3, lead=1),
        "permuted": lie(shape, (2, 0, 1)),
        "broadcast": lie((shape[1], 1)),
    }
    place = layouts.get(how, lie(shape))
    a = random_values(0, shape, dtype)
    b = random_values(1, (place.count,), dtype)
    w = random_values(2, (shape[2],) if how == "broadcast" else shape, dtype, 0, 1)
    if how in ("dense", "sliced"):
        return (mp.from_numpy(a), place.of(mp.from_numpy(b)), 0.75), (a, place.of(b), 0.75)
    return (mp.from_numpy(a), place.of(mp.from_numpy(b)), mp.from_numpy(w)), (a, place.of(b), w)


LARGE = ["dense", "weighted", "sliced", "permuted", "broadcast"]


@pytest.mark.parametrize(
    ("how", "dtype"),
    [*[(how, np.float32) for how in LARGE], ("permuted", BFLOAT16), ("sliced", np.complex128)],
)
def test_blocks_and_threads_cover_a_large_input(two_threads, how, dtype):
    rows = 2 * threads.THREAD_BYTES // (131 * 257 * np.dtype(dtype).itemsize) + 1
    (start, end, weight), (a, b, w) = large_operands(how, (rows, 131, 257), dtype)
    # One block, of the second thread's, has a span that overflows.
    a[-1, -1, -1], b[(-1,) * b.ndim] = ml_dtypes.finfo(dtype).max, -ml_dtypes.finfo(dtype).max / 2
    result = mp.lerp(start, end, weight)
    assert_lerp(result, a, b, w, dtype)
    equal(start.lerp_(end, weight), result.numpy())


def peak_bytes(function):
    tracemalloc.start()
    try:
        function()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("how", LARGE)
def test_peak_memory_is_the_result_and_a_tenth(two_threads, how, dtype):
    # Each thread has scratch of a fixed size, up to 2 MB; the result has 64.
    shape = (1024 // np.dtype(dtype).itemsize, 256, 256)
    line = np.linspace(0, 1, 256).astype(dtype)
    start = mp.from_numpy(np.zeros(shape, dtype))
    end = {
        "sliced": lambda: mp.from_numpy(np.zeros((shape[0], 258, 260), dtype))[:, 1:-1, 3:-1],
        "permuted": lambda: start.clone().transpose(1, 2),
        "broadcast": lambda: mp.from_numpy(line)[:, None],
    }.get(how, start.clone)()
    weight = mp.from_numpy(np.tile(line, (*shape[:2], 1))) if how == "weighted" else 0.75
    size = start.numpy().nbytes
    assert size <= peak_bytes(lambda: mp.lerp(start, end, weight)) <= 1.1 * size
    assert peak_bytes(lambda: start.lerp_(end, weight)) <= 0.1 * size


def ints(dtype):
    return mp.zeros(2, 3, dtype=dtype)


BAD_CALLS = {
    "int start": (lambda x: mp.lerp(ints(mp.int64), x, 0.5), RuntimeError, "int64"),
    "int end": (lambda x: x.lerp_(ints(mp.uint8), 0.5), RuntimeError, "uint8"),
    "bool ends": (lambda x: mp.lerp(ints(mp.bool), ints(mp.bool), x), RuntimeError, "bool"),
    "end's shape": (lambda x: x.lerp_(mp.zeros(4), 0.5), RuntimeError, r"\(2, 3\).*\(4,\)"),
    "weight's shape": (lambda x: x.lerp_(x, mp.zeros(2)), RuntimeError, r"\(2, 3\).*\(2,\)"),
    "grows in place": (lambda x: x[0].lerp_(x, 0.5), RuntimeError, r"\(2, 3\).*\(3,\)"),
    "complex in place": (lambda x: x.lerp_(x[0], 0.5j), RuntimeError, "complex64.*float32"),
    "int out": (lambda x: mp.lerp(x, x, 0.5, out=ints(mp.int32)), RuntimeError, "int32"),
    "out's shape": (lambda x: mp.lerp(x, x, 0.5, out=x.t()), RuntimeError, r"\(3, 2\)"),
    "expanded": (lambda x: x[0].expand(2, 3).lerp_(x, 0.5), RuntimeError, "single memory"),
    "list start": (lambda x: mp.lerp([1.0], x, 0.5), TypeError, "list"),
    "no end": (lambda x: x.lerp_(None, 0.5), TypeError, "NoneType"),
    "text weight": (lambda x: x.lerp_(x, "0.5"), TypeError, "str"),
    "list out": (lambda x: mp.lerp(x, x, 0.5, out=[]), TypeError, "list"),
    "impossible size": (
        lambda x: mp.lerp(x[0, 0].expand(2**25, 1), x[0, 0].expand(2**25), 0.5),
        MemoryError,
        "33554432",
    ),
}


@pytest.mark.parametrize("case", BAD_CALLS)
def test_bad_input_raises_at_the_call_and_changes_nothing(backend, case):
    call, error, values = BAD_CALLS[case]
    x, before = lie((2, 3)).filled(0, np.float32)
    with pytest.raises(error, match=f"^lerp_?: .*{values}"):
        call(x)
    equal(x, before)
