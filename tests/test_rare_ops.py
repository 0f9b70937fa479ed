"""What the op table's well-behaved samples do not reach in the rarer ops."""

import math
import pickle

import numpy as np
import pytest
import torch
from scipy import linalg, special, stats

import mpsarray as mp

NAN, INF = math.nan, math.inf
GOOD, SINGULAR = [[2.0, 1.0], [1.0, 2.0]], [[1.0, 1.0], [1.0, 1.0]]
EDGES = [0.0, -1.0, 1.0, 0.5, 2.0, 30.0, -30.0, NAN]


def _strided_in_place(xp):
    x = xp.arange(8.0, requires_grad=True)
    y = x * 2
    view = xp.arange(8.0)[2:].as_strided_((2, 2), (1, 3), 1)
    y.as_strided_((3,), (2,), 1)
    (y * y).sum().backward()
    return xp.cat([y, view.flatten(), x.grad]).detach()


def _put_through_a_view(xp):
    x = xp.zeros(2, 3)
    x.t().put_(xp.tensor([1, 1, -1]), xp.tensor([1.0, 2.0, 4.0]), accumulate=True)
    return x


def _masked_gradient(xp):
    a = xp.tensor([GOOD, SINGULAR], requires_grad=True)
    xp.linalg.inv_ex(a).inverse[0].sum().backward()
    return a.grad[0]


def _round_trip(xp):
    x, window = (xp.arange(50.0) ** 2).cos(), xp.hann_window(16)
    spectrum = xp.stft(x + 1j * x.flip(0), 16, 3, window=window, return_complex=True)
    return xp.istft(spectrum, 16, 3, window=window, length=50, return_complex=True)


def _upper_cholesky_gradient(xp):
    a = xp.tensor([[2, 1j], [-1j, 3]], requires_grad=True)
    xp.linalg.cholesky(a, upper=True).backward(xp.tensor([[1 + 2j, 3 - 1j], [0, 1j]]))
    return a.grad


PROGRAMS = [
    _upper_cholesky_gradient,
    lambda xp: xp.logspace(0.5, 3.7, 5, dtype=xp.int32),
    lambda xp: xp.stack(xp.unravel_index(xp.tensor(2**62), (1, 2**63 - 1))),
    _strided_in_place,
    _put_through_a_view,
    _masked_gradient,
    _round_trip,
    lambda xp: xp.linalg.inv_ex(xp.tensor([GOOD, SINGULAR])).info,
    lambda xp: xp.linalg.solve_ex(xp.tensor([GOOD, SINGULAR]), xp.ones(2)).result[0],
    lambda xp: xp.linalg.solve_ex(xp.tensor(SINGULAR), xp.ones(3, 2, 1)).info,
    lambda xp: xp.linalg.cholesky_ex(xp.tensor([[1.0, 0.0], [5.0, 1.0]]), upper=True).info,
    lambda xp: xp.linalg.cholesky_ex(xp.tensor([GOOD, SINGULAR, [[NAN, 0], [0, 1]]])).info,
    lambda xp: xp.linalg.cond(xp.tensor([GOOD, SINGULAR]), "nuc"),
    lambda xp: xp.matrix_exp(xp.tensor([GOOD, [[NAN, 0], [0, 1]]])),
    lambda xp: xp.ldexp(xp.tensor([2.0**-100, 2.0**100, 0]), xp.tensor([200, -200, 2**40])),
    lambda xp: xp.nanquantile(xp.tensor([[NAN, NAN], [NAN, 1]]), 0.3, 1),
    lambda xp: xp.quantile(xp.tensor([[0, NAN], [3, 1]]), 0.0, 1),
    lambda xp: xp.addr(xp.full((1, 1), NAN), xp.ones(1), xp.ones(1), beta=0),
    lambda xp: xp.special.legendre_polynomial_p(0.5, xp.tensor([-2, -0.5, 0, 2.9])),
    lambda xp: xp.special.zeta(xp.tensor([[0.5], [1], [2], [2.5]]), xp.tensor([-1, -0.5, 0, 2])),
    lambda xp: xp.igamma(xp.tensor([[0], [-1], [2], [INF]]), xp.tensor([0, -1, 2, INF])),
    lambda xp: xp.igammac(xp.tensor([[0], [-1], [2], [INF]]), xp.tensor([0, -1, 2, INF])),
    lambda xp: xp.zero_(xp.relu_(xp.ones(2))),
]


def check_agrees(program):
    got, wanted = (program(xp).cpu().numpy() for xp in (mp, torch))
    np.testing.assert_allclose(got, wanted, 2e-4, 1e-5, strict=True)


@pytest.mark.parametrize("program", PROGRAMS)
def test_a_corner_is_as_in_pytorch(backend, program):
    check_agrees(program)


@pytest.mark.parametrize(
    "name",
    [n for n in mp.special.__all__ if any(part in n for part in ("bessel", "ndtr", "airy", "cx"))],
)
def test_the_edge_of_a_domain_is_as_in_pytorch(name):
    check_agrees(lambda xp: getattr(xp.special, name)(xp.tensor(EDGES)))


def test_a_failed_matrix_gives_nan_unless_errors_are_checked(backend):
    a = mp.tensor([GOOD, SINGULAR])
    for op in (mp.linalg.inv_ex, mp.linalg.cholesky_ex):
        assert op(a)[0].isnan().flatten(1).tolist() == [[False] * 4, [True] * 4]
        with pytest.raises(mp.linalg.LinAlgError):
            op(a, check_errors=True)


@pytest.mark.parametrize(
    ("call", "error"),
    [
        (lambda x: mp.special.zeta(x, 2).sum().backward(), "derivative"),
        (lambda x: mp.geqrf(x).a.sum().backward(), "derivative"),
        (lambda x: mp.special.hermite_polynomial_h(x, 2**40), "degree"),
        (lambda x: x.detach().cfloat().abs_(), "abs_: "),
        (lambda x: (x * 2)[1].as_strided_((2,), (1,), 0), "as_strided_: "),
        (lambda x: x.narrow(0, mp.tensor(True), 1), "narrow: start"),
        (lambda x: mp.trapezoid(x, mp.tensor([3, 1], dtype=mp.uint8)), "wrap around"),
        (lambda x: mp.fft.ihfftn(x.detach()[0], out=mp.zeros(0).cfloat()), "out="),
    ],
)
def test_what_has_no_agreed_answer_is_refused(backend, call, error):
    with pytest.raises(RuntimeError, match=error):
        call(mp.tensor(GOOD, requires_grad=True))


@pytest.mark.parametrize("shape", [(3, 3), (2, 5), (5, 2)])
@pytest.mark.parametrize("dtype", [np.float64, np.complex128])
def test_a_long_batch_is_factored_as_each_matrix_alone(shape, dtype):
    values = np.random.default_rng(0).normal(size=(2, 40, *shape, 2)).view(dtype)[..., 0].copy()
    values[0, 0], values[0, 1, :, 1] = 0, 0
    for at in range(3):
        check_agrees(lambda xp, at=at: xp.linalg.lu_factor_ex(xp.tensor(values))[at])
    if shape == (3, 3):
        roots, vectors = mp.linalg.eig(a := mp.tensor(values))
        assert mp.allclose(a.cdouble() @ vectors, vectors * roots[..., None, :])


def test_cov_takes_the_precision_of_its_weights(backend):
    assert mp.cov(mp.ones(3).half(), aweights=mp.ones(3)).dtype is mp.float32


def test_named_results_survive_pickle():
    assert pickle.loads(pickle.dumps(mp.frexp(mp.tensor(8.0)))).exponent == 4


@pytest.mark.parametrize(
    ("draw", "law"),
    [
        (lambda x: x.cauchy_(1, 2), stats.cauchy(1, 2)),
        (lambda x: x.log_normal_(1, 0.5), stats.lognorm(0.5, scale=math.e)),
        (lambda x: x.geometric_(0.3), stats.geom(0.3)),
        (lambda x: mp.poisson(x + 3.5), stats.poisson(3.5)),
        (lambda x: mp.binomial(x + 9, x + 0.3), stats.binom(9, 0.3)),
    ],
)
def test_draws_follow_their_law(backend, draw, law):
    mp.manual_seed(0)
    values, points = draw(mp.zeros(20_000)).cpu().numpy(), law.ppf([0.05, 0.3, 0.5, 0.7, 0.95])
    np.testing.assert_allclose((values[:, None] <= points).mean(0), law.cdf(points), atol=0.015)


@pytest.mark.parametrize("name", ["j0", "j1", "y0", "y1"])
def test_bessel_functions_have_double_precision(name):
    x, exact = np.linspace(0.1, 30, 60), getattr(special, f"{name[0]}v")  # Another algorithm.
    got = getattr(mp.special, f"bessel_{name}")(mp.tensor(x, device="cpu")).numpy()
    np.testing.assert_allclose(got, exact(int(name[1]), x), 0, 1e-14)


def test_true_values_stand_where_pytorch_has_accidents(backend):
    assert mp.polygamma(1, mp.tensor([0, -1, -2], dtype=mp.int8)).tolist() == [INF] * 3
    assert mp.trapezoid(mp.tensor([100, 100], dtype=mp.int8)).item() == 100
    assert mp.zeros(3000).mode().indices.item() == 2999


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64", "complex128"])
def test_many_small_matrices_have_the_exponentials_of_each(dtype):
    rng = np.random.default_rng(0)
    a = rng.normal(size=(2, 50, 3, 3, 2)) @ [1, 1j if "complex" in dtype else 0]
    a = (a * np.linspace(0, 2.5, 50)[:, None, None] ** 2).astype(dtype)
    wanted = linalg.expm(a.astype(np.complex128))
    errors = abs(mp.matrix_exp(mp.tensor(a, device="cpu")).numpy() - wanted).max((2, 3))
    limit = 1e-12 if np.finfo(dtype).bits == 64 else 2e-7
    assert (errors <= limit * abs(wanted).max((2, 3))).all()


@pytest.mark.filterwarnings("ignore:index_reduce.. is in beta")
@pytest.mark.parametrize("reduce", ["amax", "amin", "prod", "mean"])
@pytest.mark.parametrize(("dim", "dtype"), [(0, "float32"), (1, "float64"), (2, "int64")])
@pytest.mark.parametrize("slots", [1, 50, 100])
def test_long_slices_are_reduced_as_in_pytorch(reduce, dim, dtype, slots):
    rng = np.random.default_rng(0)
    target, source = (
        np.moveaxis(rng.uniform(0.6, 2, (n, 20, 30)), 0, dim).astype(dtype) for n in (101, 100)
    )
    index = rng.permutation(100) % slots
    check_agrees(
        lambda xp: xp.tensor(target, device="cpu").index_reduce(
            dim, xp.tensor(index, device="cpu"), xp.tensor(source, device="cpu"), reduce
        )
    )
