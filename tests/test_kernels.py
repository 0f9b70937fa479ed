"""The shaders' variants, on the emulation and on a real GPU, and the check at their first use."""

import warnings

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mpsarray as mp
from mpsarray.backends.strided import Layout
from mpsarray.kernels import gpu, launch, plans
from tests.metal.emulator import Emulator
from tests.operands import BFLOAT16, assert_lerp, lie, lies

BY_SIZE = [np.uint8, np.float16, np.int32, np.int64]
LERPED = [np.float32, np.float16, BFLOAT16, np.complex64]


def plan_of(places, widths):
    return plans.plan(tuple(Layout(*place[:3]) for place in places), tuple(widths))


def gather_variant(place, dtype):
    unused = lie(place.shape, steps=[0] * len(place.shape))
    return plan_of([place, unused, unused], [np.dtype(dtype).itemsize] * 3).variant


def check_gather(place, dtype, shift=0):
    """Any bits survive a copy. `shift` starts the storage that far into a buffer of MLX's."""
    size = np.dtype(dtype).itemsize
    bits = np.frombuffer(np.random.default_rng(0).bytes((place.count + shift) * size), dtype)
    base = mp.tensor(bits % 2 == 1 if dtype is np.bool_ else bits.copy())
    wanted = place.of(base.numpy()[shift:].copy())
    got = place.of(base[shift:].clone()).clone().numpy()
    assert got.shape == wanted.shape
    assert got.tobytes() == wanted.tobytes()


def check_lerp(places, dtype, weight_dtype=None):
    (start, a), (end, b) = (place.filled(seed, dtype) for seed, place in enumerate(places[:2]))
    weight, w = places[2].filled(2, weight_dtype or dtype, -1, 2)
    # The result is laid out as `start` is, which would hide a transposed `start` from the shader.
    views = [(t._storage.array, t._layout) for t in (start, end, weight)]
    compute = np.dtype(dtype if dtype is np.complex64 else np.float32)
    array = gpu.MLX.run("strided_lerp", np.dtype(dtype), (compute,) * 3, *views)
    assert_lerp(mp.tensor(gpu.MLX.download(array)), a, b, w, dtype)


@pytest.fixture(params=["32-bit", "64-bit"])
def indices(request, monkeypatch):
    if request.param == "64-bit":
        monkeypatch.setattr(plans, "MAX_INDEX_32", 0)
    gpu._launch.cache_clear()
    yield request.param
    gpu._launch.cache_clear()


@st.composite
def shapes(draw):
    """Two sides around the sizes at which variants change, among up to ten small ones."""
    sides = st.sampled_from([1, 2, 3, 4, 7, 8, 15, 16, 17, 24, 32, 33, 64, 66, 72, 130])
    plane = [draw(sides), draw(sides)]
    rest = draw(st.lists(st.integers(1, 3), max_size=2))
    if draw(st.integers(0, 9)) == 0:
        return (2,) * 10 + (min(plane[0], 3), min(plane[1], 15))
    return (*draw(st.permutations([*rest, plane[0]])), plane[1])


@settings(max_examples=50)
@given(data=st.data())
def test_gather_of_any_layout(shaders, indices, data):
    dtype = data.draw(st.sampled_from([*BY_SIZE, np.bool_, BFLOAT16, np.complex64]))
    check_gather(data.draw(shapes().flatmap(lies)), dtype, data.draw(st.integers(0, 3)))


@settings(max_examples=50)
@given(data=st.data())
def test_lerp_of_any_layouts(shaders, indices, data):
    shape, dtype = data.draw(shapes()), data.draw(st.sampled_from(LERPED))
    weight_dtype = data.draw(st.sampled_from([dtype, np.float32]))
    check_lerp([data.draw(lies(shape)) for _ in range(3)], dtype, weight_dtype)


ROWS = {
    "aligned": (lie((70, 128), gap=8), 0, plans.WIDE),
    "misaligned offset": (lie((70, 128), gap=8, lead=1), 0, plans.STRIDED),
    "misaligned rows": (lie((70, 128), gap=1), 0, plans.STRIDED),
    "backward": (lie((70, 128), steps=(-1, -2)), 0, plans.STRIDED),
    "one line": (lie((9001,), steps=(3,)), 0, plans.STRIDED),
    "repeated along rows": (lie((70, 128), steps=(1, 0)), 0, plans.REPEATED),
    "one element": (lie((70, 128), steps=(0, 0)), 0, plans.UNIFORM),
    "ragged": (lie((70, 131), gap=2), 1, plans.STRIDED),
}


@pytest.mark.parametrize("dtype", BY_SIZE)
@pytest.mark.parametrize("case", ROWS)
def test_each_kind_of_rows(shaders, case, dtype):
    place, crossings, mode = ROWS[case]
    variant = gather_variant(place, dtype)
    assert (variant.walk, variant.CROSSINGS, variant.MODES & 3) == ("rows", crossings, mode)
    for shift in (0, 1):
        check_gather(place, dtype, shift)


def test_rows_shorter_than_a_pack(shaders, indices):
    place = lie((3000, 3), gap=1)
    variant = gather_variant(place, np.float16)
    assert (variant.CROSSINGS, variant.wide_index) == (2, indices == "64-bit")
    check_gather(place, np.float16)
    check_lerp([place, lie((3000, 3), steps=(0, 1)), lie((3000, 3), steps=(1, 0))], np.float32)


@pytest.mark.parametrize("dtype", BY_SIZE)
def test_each_shape_of_tile(shaders, dtype):
    planes = [(3, 1100), (4, 1104), (12, 270), (32, 136), (72, 136), (67, 131), (136, 24)]
    places = [lie((2, *plane), (0, 2, 1)) for plane in planes]
    variants = [gather_variant(place, dtype) for place in places]
    assert {variant.walk for variant in variants} == {"tiles"}
    assert len({variant.HEIGHT for variant in variants}) >= 4
    for place in places:
        for shift in (0, 1):
            check_gather(place, dtype, shift)


@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.complex64])
@pytest.mark.parametrize("mask", range(1, 8))
def test_each_staging_mask(shaders, mask, dtype):
    places = [lie((72, 136), (1, 0) if mask >> bit & 1 else (0, 1)) for bit in range(3)]
    assert mask == plan_of(places, [np.dtype(dtype).itemsize] * 3).variant.STAGED
    check_lerp(places, dtype)


@pytest.mark.parametrize(("walk", "rank", "last"), [("rows", 12, 3), ("tiles", 6, 520)])
def test_many_dimensions_that_do_not_merge(shaders, indices, walk, rank, last):
    shape = (4, *[2] * (rank - 2), last)
    place = lie(shape, range(rank)[::-1], [1, -1] * (rank // 2), lead=1)
    variant = gather_variant(place, np.float32)
    assert (variant.RANK, variant.walk) == (rank, walk)
    check_gather(place, np.float32)
    check_lerp([lie(shape), place, lie(shape, steps=[0, 1] * (rank // 2))], np.float32)


@pytest.mark.parametrize("tiny", range(1, 8))
def test_inputs_under_eight_elements(shaders, tiny):
    shape = (1100, 4)
    check_lerp([lie(shape, steps=(1 - (tiny >> bit & 1), 1)) for bit in range(3)], np.float32)


@pytest.mark.parametrize("order", [(0, 1, 2), (0, 2, 1), (2, 0, 1)])
@pytest.mark.parametrize("odd", [0, 1])
def test_variants_do_not_depend_on_sizes(order, odd):
    sides = [72 + odd, 200 + odd, 1000 + odd]
    shapes = [(x, y, z) for x in sides for y in sides for z in sides]
    places = [lie(shape, order, (2, 1, 1), gap=8) for shape in shapes]
    assert len({gather_variant(place, np.float32) for place in places}) == 1


def test_new_sizes_and_weights_compile_nothing(shaders):
    def blend(rows, columns, weight):
        x = mp.zeros(rows, columns + 8)
        mp.lerp(x[:, 8:], x[:, :-8], weight)
        return len(gpu.target.verdicts)

    assert blend(5, 16, 0.1) == blend(33, 128, 0.9) == blend(200, 72, -3)


@given(size=st.integers(1, plans.MAX_INDEX_32), data=st.data())
def test_magic_numbers_divide_every_32_bit_index(size, data):
    magic, shift = plans._divider(size)
    multiple = size * data.draw(st.integers(1, (2**31 - 1) // size))
    for index in (0, multiple - 1, multiple, 2**31 - 1):
        total = (index * (magic % 2**32) >> 32) + index
        assert total < 2**32
        assert total >> shift == index // size


def test_indices_widen_before_they_overflow():
    def wide(shape, steps):
        return gather_variant(lie(shape, steps=steps), np.uint8).wide_index

    assert not wide((2**15, 2**15), (1, -1))
    assert wide((2**16, 2**15), (0, 1))
    assert wide((4, 4), (2**29, 1))


SABOTAGE = {
    "does not compile": ("namespace mp {", "namespace mp { no_such_type x;", "did not run"),
    "differs": ("plan.count = words[0]", "plan.count = words[0] - 1", "gave other values"),
}


@pytest.mark.parametrize("fault", SABOTAGE)
def test_a_bad_metal_shader_warns_once_and_gives_way_to_plain_ops(monkeypatch, fault):
    old, new, reason = SABOTAGE[fault]
    emulator = Emulator()

    def build(*, header, **rest):
        assert old in header
        return emulator(header=header.replace(old, new), **rest)

    def work():
        for dtype in (np.float32, np.float16):
            check_lerp([lie((5, 24), gap=1)] * 3, dtype)
            check_gather(lie((5, 24), gap=1), dtype)

    monkeypatch.setattr(mp.core.devices, "_backend", gpu.MLX)
    monkeypatch.setattr(gpu, "target", launch.Target("metal", build))
    monkeypatch.setattr(gpu, "GATHER_FROM", 0)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        work()
        trials = emulator.launches
        work()
    assert [warning.category for warning in caught] == [gpu.KernelWarning]
    assert f"lerp shader {reason}" in str(caught[0].message)
    assert list(gpu.target.verdicts.values()) == [False] * 4
    assert emulator.launches == trials


def test_a_gpu_with_too_few_threads_for_a_shader_gives_way_to_plain_ops(on_mlx, monkeypatch):
    def launched(**options):
        raise ValueError("Thread group size (256) is greater than the maximum")

    monkeypatch.setattr(gpu, "target", launch.Target("metal", lambda **source: launched))
    with pytest.warns(gpu.KernelWarning, match="did not run: Thread group"):
        check_lerp([lie((5, 24), gap=1)] * 3, np.float32)


def test_a_view_of_a_convolutions_result_is_read_without_a_copy_of_the_whole(shaders, monkeypatch):
    image = mp.arange(2.0 * 3 * 8 * 8).view(2, 3, 8, 8)
    wanted = image[:, 1:, 2:4, ::3].lerp(image[:, :2, :2, :3], 0.5).tolist()
    result = mp.nn.functional.conv2d(image, mp.eye(3)[..., None, None])
    monkeypatch.setattr(gpu, "_launch", lambda *args: pytest.fail("a shader was launched"))
    assert result[:, 1:, 2:4, ::3].lerp(result[:, :2, :2, :3], 0.5).tolist() == wanted
