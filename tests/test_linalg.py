"""Products, factorisations and transforms, in the cases that the op table cannot draw."""

import gc
import math
import pickle
import weakref

import numpy as np
import pytest
import torch

import mpsarray as mp
from mpsarray import linalg
from mpsarray.backends.numpy.adapter import NUMPY
from tests.test_lerp import peak_bytes

pytestmark = pytest.mark.usefixtures("backend")


def normal(*shape):
    return np.random.default_rng([0, *shape]).normal(size=shape).astype(np.float32)


def close(got, wanted, atol=1e-4):
    np.testing.assert_allclose(got.detach().numpy(), wanted, rtol=1e-4, atol=atol, strict=False)
    assert got.shape == np.shape(wanted)


def agrees_with_torch(function, *arrays):
    """The result of `function(library, *tensors)`, and the gradients of its squares."""
    found = []
    for xp in (mp, torch):
        inputs = [xp.tensor(array, requires_grad=True) for array in arrays]
        result = function(xp, *inputs)
        (result.abs() ** 2 + result.real).sum().backward()
        found.append([result, *[x.grad for x in inputs]])
    for ours, theirs in zip(*found, strict=True):
        close(ours, theirs.detach().numpy(), 1e-4 * max(1, theirs.detach().abs().max().item()))


@pytest.mark.parametrize("dtype", [mp.float32, mp.bfloat16, mp.int32, mp.complex64])
def test_a_sum_over_nothing_is_zero(dtype):
    left, right = mp.ones(3, 0, dtype=dtype), mp.ones(0, 2, dtype=dtype)
    out = mp.full((3, 2), 7, dtype=dtype)
    zeros = [[0, 0]] * 3
    assert mp.mm(left, right, out=out).tolist() == zeros
    assert mp.einsum("ij,jk", left, right).tolist() == zeros
    assert mp.tensordot(left, right, 1).tolist() == zeros
    assert mp.bmm(left[None], right[None]).tolist() == [zeros]
    assert mp.addmm(mp.tensor([1, 2], dtype=dtype), left, right, beta=2).tolist() == [[2, 4]] * 3


@pytest.mark.parametrize("inner", [0, 2])
def test_beta_zero_ignores_nan_and_gives_a_zero_gradient(inner):
    term = mp.full((3,), math.nan, requires_grad=True)
    left, right = mp.ones(3, inner), mp.ones(inner, 3)
    for result in (
        mp.addmm(term, left, right, beta=0),
        mp.addmv(term, left, right[:, 0], beta=0),
        mp.baddbmm(term, left[None], right[None], beta=0),
    ):
        assert (result == inner).all()
        result.sum().backward()
    assert term.grad.tolist() == [0, 0, 0]


@pytest.mark.parametrize(("dtype", "top"), [("int8", 2**7), ("int32", 2**20), ("int64", 2**40)])
def test_large_integer_products_are_exact_and_wrap(dtype, top):
    a, b = np.random.default_rng(0).integers(-top, top, (2, 40, 40)).astype(dtype)
    assert (mp.tensor(a) @ mp.tensor(b)).tolist() == (a @ b).tolist()
    got = mp.addmm(mp.tensor(a), mp.tensor(a), mp.tensor(b), beta=-1, alpha=3)
    assert got.tolist() == (3 * (a @ b) - a).tolist()


@pytest.mark.parametrize("dtype", [mp.float16, mp.bfloat16])
def test_half_products_accumulate_widely(dtype):
    x = mp.ones(2, 8192, dtype=dtype)
    assert mp.dot(x[0], x[1]).item() == linalg.vecdot(x[0], x[1]).item() == 8192
    assert (x @ x.T).tolist() == [[8192] * 2] * 2
    assert mp.addmm(x[:, :2], x * 16, x.T, beta=0, alpha=1 / 16).tolist() == [[8192] * 2] * 2
    assert mp.mm(x[:, 1:], x.T[1:], mp.float32).tolist() == [[8191] * 2] * 2


def test_the_operator_takes_arrays_and_rebinds_like_pytorchs():
    x = before = mp.ones(2, 3)
    array = np.ones((3, 3), np.float32)
    assert isinstance(array @ x.T, mp.Tensor)
    x @= array[:, :1]
    assert (x.tolist(), before.tolist()) == ([[3], [3]], [[1, 1, 1]] * 2)
    with pytest.raises(TypeError, match="@"):
        x @ 2


def test_mixed_devices_give_a_result_on_the_accelerator():
    a, b = mp.ones(2, 2, device="cpu"), mp.ones(2, 2, device="mps")
    for result in (a @ b, mp.addmm(b, a, a), mp.addmm(b, a[:, :0], a[:0]), linalg.inv(b.tril())):
        assert result.device == b.device


def test_a_product_of_many_dimensions():
    a = normal(2, *[1] * 8, 2, 3)
    close(mp.tensor(a) @ mp.tensor(a).mT, a @ a.mT)


def test_a_result_that_cannot_fit_raises_at_once():
    column = mp.ones(1, 1).expand(2**22, 1)
    for call in (
        lambda: column @ column.T,
        lambda: mp.einsum("ik,jk", column, column),
        lambda: mp.cdist(column, column),
        lambda: linalg.svd(column),
        lambda: linalg.qr(column, "complete"),
        lambda: mp.fft.fft(column, 2**22),
    ):
        with pytest.raises(MemoryError):
            call()


@pytest.mark.parametrize("backend", ["numpy"], indirect=True)
def test_memory_follows_the_operands_and_the_result(backend):
    weight, batch = mp.ones(256, 256, requires_grad=True), mp.ones(512, 1, 256)
    assert peak_bytes(lambda: (batch @ weight).sum().backward()) < 2**23
    assert peak_bytes(lambda: (weight @ batch.mT).sum().backward()) < 2**23
    assert peak_bytes(lambda: mp.cdist(weight, weight, 1).sum().backward()) < 2**25
    tall = mp.tensor(normal(4096, 2), requires_grad=True)
    assert peak_bytes(lambda: mp.einsum("ij,kj,kl", tall, tall, tall)) < 2**20
    assert peak_bytes(lambda: linalg.pinv(tall.T).sum().backward()) < 2**21


@pytest.mark.parametrize("backend", ["numpy"], indirect=True)
def test_a_transposed_weight_is_not_copied_and_has_a_dense_gradient(backend, monkeypatch):
    x, weight = mp.ones(4, 3), mp.ones(2, 3, requires_grad=True)
    seen, matmul = [], NUMPY.primitives["matmul"]
    monkeypatch.setitem(NUMPY.primitives, "matmul", lambda *ab: seen.append(ab) or matmul(*ab))
    [gradient] = mp.autograd.grad((x @ weight.T).sum(), weight)
    assert np.shares_memory(seen[0][1], weight.detach().numpy())
    assert gradient.is_contiguous()


def test_einsum_takes_sublists_a_list_of_operands_and_sizes_that_broadcast():
    a, b = normal(2, 3, 4), normal(4, 5)
    x, y = mp.tensor(a), mp.tensor(b)
    close(mp.einsum(x, [..., 0, 1], y, [1, 30], [30, ..., 0]), (a @ b).transpose(2, 0, 1))
    close(mp.einsum(x, [0, 1, 2], y, [2, 3]), a @ b)
    close(mp.einsum("bij,jk", [x, y[:1]]), a.sum(-1, keepdims=True) * b[0])
    close(mp.einsum("...j,jk->k", x, y), (a @ b).sum((0, 1)))
    with pytest.raises(ValueError, match="52"):
        mp.einsum(y, [0, 52])


@pytest.mark.parametrize("p", [0.5, 1, 2, 3, math.inf])
def test_cdist_in_blocks_and_at_zero_distance(p, monkeypatch):
    monkeypatch.setattr("mpsarray.ops.products._BLOCK", 30)
    agrees_with_torch(lambda xp, a: xp.cdist(a, a, p), normal(5, 3))


@pytest.mark.parametrize("bad", [math.nan, math.inf, -math.inf])
@pytest.mark.parametrize("dtype", [mp.float32, mp.complex64])
def test_values_that_are_not_finite_raise_or_spread(bad, dtype):
    a = mp.eye(3, dtype=dtype) + 1
    a[1, 0] = a[0, 1] = bad
    for op in (
        *(linalg.svd, linalg.svdvals, linalg.eigh, linalg.eigvalsh, linalg.cholesky),
        *(linalg.pinv, linalg.matrix_rank, lambda a: linalg.lstsq(a, a)),
        lambda a: linalg.norm(a, 2),
    ):
        with pytest.raises(linalg.LinAlgError):
            op(a)
    for result in (linalg.det(a), linalg.qr(a).R, linalg.slogdet(a).logabsdet):
        assert not result.isfinite().all()


def test_only_the_named_triangle_is_read():
    a = mp.tensor([[4.0, math.nan], [2.0, 10.0]])
    close(linalg.cholesky(a), [[2, 0], [1, 3]])
    close(linalg.cholesky(a.T, upper=True), [[2, 1], [0, 3]])
    close(linalg.eigvalsh(a.T, "U"), np.linalg.eigvalsh([[4, 2], [2, 10]]))
    close(linalg.pinv(a, hermitian=True), np.linalg.inv([[4, 2], [2, 10]]))
    close(mp.cholesky_solve(mp.eye(2), a), np.linalg.inv([[16, 8], [8, 104]]))
    assert linalg.matrix_rank(a, hermitian=True).item() == 2


def test_one_unfit_matrix_fails_its_batch_and_leaves_out_alone():
    batch, out = mp.stack([mp.eye(2), mp.ones(2, 2)]), mp.zeros(2, 2, 2)
    for op in (linalg.inv, linalg.cholesky, lambda a, out: linalg.solve(a, a, out=out)):
        with pytest.raises(linalg.LinAlgError, match=r"batch of shape \(2, 2, 2\)") as caught:
            op(batch, out=out)
    assert not out.any()
    assert type(pickle.loads(pickle.dumps(caught.value))) is linalg.LinAlgError


@pytest.mark.parametrize("batch", [(), (5,)])
def test_a_zero_on_a_triangles_diagonal_gives_inf(batch):
    got = linalg.solve_triangular(mp.zeros(*batch, 1, 1), mp.ones(*batch, 1, 1), upper=True)
    assert got.isinf().all()


def test_gradients_of_determinants_at_a_singular_matrix():
    a = mp.tensor([[[1.0, 2.0], [2.0, 4.0]], [[2.0, 0.0], [1.0, 4.0]]], requires_grad=True)
    [cofactors] = mp.autograd.grad(a.det().sum(), a)
    close(cofactors, [[[4, -2], [-2, 1]], [[4, -1], [0, 2]]])
    [gradient] = mp.autograd.grad(a.logdet().sum(), a)
    assert gradient[0].isnan().all()
    close(gradient[1], cofactors[1].numpy() / 8)


def test_rank_deficient_matrices():
    a, b = normal(5, 2) @ normal(2, 4), normal(5)
    fit = linalg.lstsq(mp.tensor(a), mp.tensor(b), driver="gelsd")
    close(fit.solution, np.linalg.lstsq(a, b, 1e-5)[0])
    assert (fit.rank.item(), fit.residuals.shape) == (2, (0,))
    assert linalg.matrix_rank(mp.tensor(a), atol=mp.tensor([1e-3, 1e3])).tolist() == [2, 0]
    agrees_with_torch(lambda xp, u, v: xp.linalg.pinv(u @ v), normal(5, 2), normal(2, 4))
    with pytest.raises(linalg.LinAlgError, match="full rank"):
        linalg.lstsq(mp.zeros(3, 2), mp.ones(3), driver="gels")


def test_qr_modes():
    a = mp.tensor(normal(4, 2), requires_grad=True)
    q, r = linalg.qr(a, "complete")
    close(q @ r, normal(4, 2))
    with pytest.raises(RuntimeError, match="complete"):
        r.sum().backward()
    for source in (a, a.detach()):
        only = linalg.qr(source, "r")
        assert only.Q.shape == (0,)
        close(only.R, r[:2].detach().numpy())


def test_factors_are_freed_without_the_collector_and_outlive_a_write_to_their_input():
    leaf = mp.tensor(normal(3, 3), requires_grad=True)
    a = leaf * 1
    factors = linalg.svd(a)
    a.zero_()
    (factors.S**2).sum().backward()
    close(leaf.grad, 2 * normal(3, 3))
    gc.disable()
    try:
        nodes = [weakref.ref(factor.grad_fn) for factor in linalg.svd(leaf)]
        assert [node() for node in nodes] == [None] * 3
    finally:
        gc.enable()


def test_transforms_of_an_empty_batch_and_of_a_long_signal():
    assert mp.fft.rfft(mp.zeros(0, 4)).shape == (0, 3)
    close(mp.fft.fft(mp.zeros(0), 2), [0, 0])
    x = normal(2**19 + 2**18)
    close(mp.fft.irfft(mp.fft.rfft(mp.tensor(x))), x)


def test_stft_aligned_to_a_short_window():
    def spectrum(xp, x, window):
        options = {"center": False, "return_complex": True, "align_to_window": True}
        return xp.stft(x, 8, 2, 4, window, **options)

    agrees_with_torch(spectrum, normal(2, 20), normal(4))
