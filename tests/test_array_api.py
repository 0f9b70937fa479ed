"""`mpsarray.array_api`, against NumPy's own implementation of the standard."""

import array
import itertools

import numpy as np
import pytest

import mpsarray as mp
import mpsarray.array_api as xp

pytestmark = pytest.mark.usefixtures("backend")

RNG = np.random.default_rng(0)
F = RNG.normal(size=(2, 3, 3)).astype("float32")
DATA = {
    "f": F,
    "v": F[0, 0],
    "d": RNG.normal(size=(3, 3)),
    "spd": F @ F.mT + np.eye(3, dtype="float32"),
    "c": (3 * F + 2j * F[::-1]).astype("complex64"),
    "twins": np.array([[1 + 2j, 1 - 1j, 1 + 2j], [0, 1 - 1j, -0.0]], "complex64"),
    "i": np.array([[3, -1, 3], [0, 2, -1]], "int8"),
    "u": np.array([[2, 0, 1], [200, 200, 0]], "uint8"),
    "wide": np.array(300, "int16"),
    "tenth": np.array(0.1),
    "gaps": np.array([1, np.nan, 1, np.nan], "float32"),
}
PROGRAMS = """
    asarray(u, dtype=int16, copy=True)
    arange(3, 0, dtype=int8); arange(0, 3, -1); arange(1, 2, 0.25, dtype=float32); arange(4)
    linspace(0, 1, 4, endpoint=False, dtype=float32); linspace(0, 1, num=3, dtype=float64)
    linspace(0, 1, 0, endpoint=False, dtype=float32)
    eye(2, 4, k=1, dtype=int8); eye(3, k=-5, dtype=bool); eye(2, dtype=float32)
    zeros(shape=(2, 0), dtype=bool); ones(2, dtype=uint16); full((2,), 7); empty(0, dtype=int8)
    zeros_like(i); ones_like(u, dtype=float32); full_like(f, fill_value=2); empty_like(i[:0])
    meshgrid(v, v[:2]); meshgrid(v, v[:2], indexing="ij"); meshgrid(); tril(f, k=-1); triu(f, k=1)
    f[zeros((0, 0), dtype=bool)]; f[:, zeros((3, 0), dtype=bool)]; i[zeros(0, dtype=bool)]
    astype(f, int32); from_dlpack(f)
    round(c); round(f); round(i); sign(c); sign(i); bitwise_invert(u)
    expm1(c); expm1(f); tanh(c); tanh(f); floor_divide(f, 0.25)
    clip(i, -1000, 2); clip(u, min=1, max=1000); clip(f); clip(f, v, 1.0)
    add(i, 1); subtract(1.5, f); multiply(d, 1j); maximum(f, 0); less(1, u)
    where(i > 0, i, wide); where(i > 0, 1, u); where(f > 0, tenth, f)
    broadcast_arrays(v, f); broadcast_to(v, shape=(2, 3)); expand_dims(i, axis=-1)
    concat([i, u], axis=None); concat([i, u], axis=1); stack([i, u], axis=-1); unstack(i, axis=1)
    flip(f); flip(f, axis=(0, 2)); flip(f, axis=()); flip(wide); permute_dims(f, (2, 0, 1))
    moveaxis(f, 0, -1); tile(i, (2, 1, 2)); repeat(i, 2); repeat(i, u[0, :], axis=1)
    reshape(i.T, (-1,)); reshape(i, (3, 2), copy=False); reshape(i, (6,), copy=True)
    roll(f, 1); roll(f, 1, axis=(1, 2)); roll(f, (1, -1), axis=(0, 2))
    squeeze(f[:1, :1], axis=0); squeeze(f[:1], axis=())
    take(f, i[1, :], axis=1); take(v, u[0, :]); take_along_axis(u, astype(i[:, 1:2], int64))
    sum(u); sum(i, axis=()); sum(f, axis=(0, 2), keepdims=True); sum(i, dtype=float32); sum(i > 0)
    prod(u[1, :2]); prod(f, axis=(0, 1)); prod(i, axis=(), keepdims=True)
    max(f, axis=1); max(i, axis=()); min(u); min(f, keepdims=True); mean(c, axis=0)
    mean(f, axis=())
    var(f, axis=1); var(f, correction=1); std(f, axis=(0, 1), keepdims=True); std(f, axis=())
    all(u, axis=0); any(u); any(f, axis=()); count_nonzero(i, axis=1, keepdims=True)
    cumulative_sum(u, axis=1, include_initial=True); cumulative_sum(v)
    cumulative_prod(i, axis=-2, include_initial=True); cumulative_prod(u[1, :])
    diff(f, n=2, axis=1); diff(v, prepend=v, append=v[:1])
    argmax(i); argmin(f, axis=1, keepdims=True); nonzero(i); sort(i, axis=0)
    argsort(u, stable=True)
    searchsorted(sort(v), v, side="right"); searchsorted(u[0, :], wide, sorter=argsort(u[0, :]))
    searchsorted(astype(tenth[None], float32), tenth, side="right")
    unique_all(i); unique_all(twins); unique_all(gaps); unique_all(twins[:0]); unique_all(wide)
    unique_counts(u); unique_inverse(twins); sort(unique_values(i)); unique_values(twins[:, 1])
    matmul(f, d); matmul(i, u.T); matrix_transpose(f); tensordot(f, d, axes=([1], [0]))
    tensordot(i, u); vecdot(c, v); vecdot(i, u, axis=-2); linalg.cross(f, d); linalg.outer(v, d[0])
    linalg.solve(spd, v); linalg.solve(spd, d); linalg.solve(stack([spd[0]] * 3), d)
    linalg.trace(u, offset=1); linalg.trace(f, dtype=float64); linalg.diagonal(f, offset=-1)
    linalg.vector_norm(f, axis=(0, 2), ord=1); linalg.vector_norm(c, axis=())
    linalg.matrix_norm(f, ord="nuc", keepdims=True); linalg.cholesky(spd, upper=True)
    linalg.det(spd); linalg.slogdet(spd); linalg.inv(spd); linalg.pinv(f, rtol=0.5)
    linalg.eigh(spd).eigenvalues; linalg.eigvalsh(spd); linalg.svd(f).S; linalg.svdvals(f)
    abs(linalg.qr(f, mode="complete").R); linalg.matrix_rank(f, rtol=0.5); linalg.matrix_power(f, 2)
    fft.fft(c, n=4, axis=1); fft.ifft(c, norm="ortho"); fft.rfft(f); fft.irfft(c, n=5)
    fft.hfft(c); fft.ihfft(f, axis=0); fft.fftn(c, s=(2, 4), axes=(2, 0)); fft.ifftn(c)
    fft.rfftn(f, norm="forward"); fft.irfftn(c, axes=(0, 1)); fft.fftshift(f, axes=1)
    fft.ifftshift(f)
    astype(fft.fftfreq(5, d=0.5), float32); astype(fft.rfftfreq(4), float32)
"""
"""Expressions that mean the same in NumPy's namespace and in this one."""


def run(program, namespace, convert):
    return eval(program, vars(namespace) | {name: convert(x) for name, x in DATA.items()})


def assert_same(got, wanted):
    if isinstance(wanted, tuple | list):
        assert getattr(got, "_fields", None) == getattr(wanted, "_fields", None)
        for pair in zip(got, wanted, strict=True):
            assert_same(*pair)
    else:
        assert isinstance(got, mp.Tensor)
        np.testing.assert_allclose(got.numpy(), wanted, rtol=2e-5, atol=2e-6, strict=True)


@pytest.mark.parametrize(
    "program", [p.strip() for p in PROGRAMS.strip().replace("\n", ";").split(";")]
)
def test_agrees_with_numpy(program):
    assert_same(run(program, xp, mp.tensor), run(program, np, np.copy))


INTEGRAL = "bitwise_and bitwise_or bitwise_xor bitwise_left_shift bitwise_right_shift"
REAL = """add subtract multiply floor_divide remainder pow maximum minimum equal not_equal less
    less_equal greater greater_equal"""
FLOATING = "atan2 copysign divide hypot logaddexp nextafter"


@pytest.mark.parametrize(
    ("name", "types"),
    [(name, ("uint8", "int16")) for name in f"{INTEGRAL} {REAL}".split()]
    + [(name, ("float32", "float64")) for name in f"{FLOATING} {REAL}".split()],
)
def test_a_0d_operand_counts_in_full(name, types):
    for pair in itertools.permutations([np.array([1, 7], types[0]), np.array(3, types[1])]):
        assert_same(getattr(xp, name)(*map(mp.tensor, pair)), getattr(np, name)(*pair))


def test_promotion_and_casting_within_each_kind():
    info = xp.__array_namespace_info__()
    for kind in ("bool", "integral", ("real floating", "complex floating")):
        found = info.dtypes(kind=kind)
        assert found.keys() == np.__array_namespace_info__().dtypes(kind=kind).keys()
        for (a, first), (b, second) in itertools.product(found.items(), repeat=2):
            assert xp.result_type(first, xp.ones((), dtype=second)).name == np.result_type(a, b)
            assert xp.can_cast(first, second) == np.can_cast(a, b)
    assert not xp.can_cast(xp.int8, xp.float64)
    assert not xp.can_cast(xp.bool, xp.int8)
    assert xp.result_type(xp.int8, 1, True) is xp.int8
    assert xp.result_type(1j, xp.float64) is xp.complex128
    assert xp.isdtype(xp.bfloat16, (xp.int8, "real floating"))


def test_limits_take_tensors_and_name_their_dtype():
    for ours, theirs in [
        (xp.finfo(xp.ones(1, dtype=xp.complex64)), np.finfo("float32")),
        (xp.iinfo(xp.uint64), np.iinfo("uint64")),
    ]:
        assert ours._replace(dtype=ours.dtype.name) == tuple(
            getattr(theirs, f) for f in ours._fields
        )


def test_the_namespace_describes_itself():
    x, info = xp.ones(1), xp.__array_namespace_info__()
    assert x.__array_namespace__() is x.__array_namespace__(api_version="2023.12") is xp
    assert xp.__array_api_version__ == "2024.12"
    assert {name for name in dir(xp) if name[0] != "_"} - set(dir(np)) == {"bfloat16"}
    assert x.device is info.default_device()
    assert x.dtype is info.default_dtypes()["real floating"]
    assert xp.ones((1,) * info.capabilities()["max dimensions"]).size == 1
    for device in info.devices():
        assert x.to_device(device).device is xp.astype(x, xp.int8, device=device).device is device


def test_copies_are_made_only_as_asked():
    buffer = array.array("h", [1, 2])
    x = xp.asarray(buffer, copy=False)
    shared = [xp.asarray(x), xp.astype(x, xp.int16, copy=False), xp.reshape(x, (2,), copy=False)]
    apart = [xp.asarray(x, copy=True), xp.astype(x, xp.int16), xp.reshape(x, (2,), copy=True)]
    apart += [xp.clip(x), xp.max(x, axis=()), xp.sum(x, axis=(), dtype=xp.int16)]
    buffer[0] = 9
    assert [y.tolist() for y in shared] == [[9, 2]] * 3
    assert [y.tolist() for y in apart] == [[1, 2]] * 6


def test_special_cases_in_which_the_standard_is_not_numpy():
    x1, x2 = xp.asarray([xp.inf, -xp.inf, 1, 1]), xp.asarray([2, 2, -xp.inf, 0.1])
    assert str(xp.floor_divide(x1, x2).tolist()) == "[inf, -inf, -0.0, 9.0]"
    assert str(xp.floor_divide(-1, x1[:1]).tolist()) == "[-0.0]"
    zeros = xp.asarray([complex(-0.0, 0.0), complex(-0.0, -0.0)])
    assert str(xp.expm1(zeros).tolist()) == "[0j, -0j]"
    far = xp.asarray([complex(xp.inf, 2), complex(-xp.inf, -2)])
    assert str(xp.tanh(far).tolist()) == "[(1+0j), (-1-0j)]"


def test_a_mask_with_a_size_of_zero_writes_nothing():
    x = xp.ones((2, 3))
    for shape, value in itertools.product([(0,), (2, 0), (0, 3)], [5.0, xp.zeros(1)]):
        x[xp.zeros(shape, dtype=xp.bool)] = value
    assert x.tolist() == [[1.0] * 3] * 2
    with pytest.raises(IndexError, match="does not match"):
        x[xp.zeros((0, 2), dtype=xp.bool)]


def test_descending_sorts_are_stable():
    x = xp.asarray([1, 2, 1, 2])
    assert xp.argsort(x, descending=True).tolist() == [1, 3, 0, 2]
    assert xp.sort(x, descending=True).tolist() == [2, 2, 1, 1]


def test_gradients_pass_through():
    x, scale = mp.ones(3, requires_grad=True), mp.tensor(2.0, dtype=mp.float64, requires_grad=True)
    xp.sum(xp.cumulative_sum(xp.multiply(x, scale), include_initial=True)).backward()
    assert (x.grad.tolist(), scale.grad.tolist()) == ([6, 4, 2], 6)


@pytest.mark.parametrize(
    ("program", "error", "words"),
    [
        ("f.__array_namespace__(api_version='2020.10')", ValueError, "2020.10"),
        ("f.to_device('cpu', stream=1)", ValueError, "stream"),
        ("__array_namespace_info__().dtypes(device='tpu')", RuntimeError, "tpu"),
        ("isdtype(int8, 'whole')", ValueError, "whole"),
        ("isdtype(f, 'integral')", TypeError, "isdtype"),
        ("result_type(1, 2.0)", ValueError, "result_type"),
        ("asarray([1], copy=False)", ValueError, "copy"),
        ("reshape(i.T, (6,), copy=False)", ValueError, "without a copy"),
        ("squeeze(f, axis=0)", ValueError, "size 1"),
        ("expand_dims(v, axis=2)", IndexError, "out of range"),
        ("take(f, i[0])", ValueError, "needs an axis"),
        ("take(v, v > 0)", TypeError, "integer indices"),
        ("take(v, i[0])", IndexError, "3"),
        ("cumulative_sum(f)", ValueError, "needs an axis"),
        ("nonzero(wide)", ValueError, "0-d"),
        ("vecdot(f, v[:1])", ValueError, "differ along axis"),
        ("linalg.inv(f * 0)", np.linalg.LinAlgError, "singular"),
    ],
)
def test_refuses(program, error, words):
    with pytest.raises(error, match=words):
        run(program, xp, mp.tensor)
