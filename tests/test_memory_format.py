"""The order of dimensions in memory, signs of zeros, and what is a copy, beside PyTorch."""

import itertools

import pytest
import torch

import mpsarray as mp

FORMATS = [None, "preserve_format", "contiguous_format", "channels_last", "channels_last_3d"]
VIEWS = [
    lambda x: x,
    lambda x: x.permute(0, 3, 1, 2),
    lambda x: x.permute(0, 3, 1, 2)[:, :, ::2],
    lambda x: x.permute(3, 1, 0, 2),
    lambda x: x[..., :1].permute(0, 3, 1, 2),
    lambda x: x[:1].expand(3, -1, -1, -1).mT,
    lambda x: x.view(2, 3, 2, 2, 5).permute(0, 4, 1, 2, 3),
    lambda x: x[0, 0].T,
]
CALLS = {
    "clone": lambda xp, x, **k: x.clone(**k),
    "contiguous": lambda xp, x, **k: x.contiguous(**k),
    "to": lambda xp, x, **k: x.to(**k),
    "copy": lambda xp, x, **k: x.to(x.dtype, copy=True, **k),
    "cast": lambda xp, x, **k: x.to(xp.int32, **k),
    "half": lambda xp, x, **k: x.half(**k),
    "float": lambda xp, x, **k: x.float(**k),
    "full_like": lambda xp, x, **k: xp.full_like(x, 3, **k),
    "randint_like": lambda xp, x, **k: xp.randint_like(x, 2, 3, **k),
    "empty": lambda xp, x, **k: xp.empty(x.shape, **k).zero_(),
}


def _observe(xp, call, view, name):
    x = view(xp.arange(120.0).view(2, 3, 4, 5))
    try:
        y = call(xp, x, **({"memory_format": getattr(xp, name)} if name else {}))
    except RuntimeError:
        return "refused"
    strides = [stride for stride, size in zip(y.stride(), y.shape, strict=True) if size > 1]
    answers = [y.is_contiguous(memory_format=getattr(xp, each)) for each in FORMATS[1:]]
    return y is x, y is not x and y._base is not None, strides, answers, y.tolist()


@pytest.mark.parametrize("call", CALLS)
def test_memory_format_is_pytorchs(call):
    for (index, view), name in itertools.product(enumerate(VIEWS), FORMATS):
        ours, theirs = (_observe(xp, CALLS[call], view, name) for xp in (mp, torch))
        assert ours == theirs, (index, name)


def test_a_channels_last_model_trains_as_a_contiguous_one():
    results = []
    for memory_format in (mp.contiguous_format, mp.channels_last):
        mp.manual_seed(0)
        model = mp.nn.Sequential(mp.nn.Conv2d(3, 4, 2), mp.nn.BatchNorm2d(4), mp.nn.MaxPool2d(2))
        model.to(memory_format=memory_format)
        assert model[0].weight.is_contiguous(memory_format=memory_format)
        x = mp.randn(2, 3, 5, 5).to(memory_format=memory_format)
        optimizer = mp.optim.SGD(model.parameters(), 0.1, momentum=0.9)
        for _ in range(2):
            model(x).square().mean().backward()
            optimizer.step()
        results.append(model[0].weight.detach())
    assert mp.allclose(*results, atol=1e-5)


@pytest.mark.parametrize("dtype", [mp.float32, mp.float64, mp.float16, mp.bfloat16])
def test_a_clamped_zero_keeps_its_sign_at_any_size(dtype):
    calls = [
        mp.relu,
        mp.nn.functional.relu6,
        lambda x: x.clamp(min=0),
        lambda x: x.clamp(max=-0.0),
        lambda x: x.clamp(-1, 0),
        lambda x: mp.fmax(x, -x),
        lambda x: mp.fmin(x, -x),
    ]
    for (index, call), zero, size in itertools.product(
        enumerate(calls), (0.0, -0.0), (1, 37, 70_001)
    ):
        x = mp.full((size,), zero, dtype=dtype)
        assert mp.equal(call(x).signbit(), x.signbit()), (index, zero, size)


@pytest.mark.parametrize("equation", ["ij->j", "ij->", "ii->", "ii->i", "ij->ji", "...j->..."])
def test_einsum_copies_whenever_it_sums(equation):
    ours, theirs = mp.ones(1, 1), torch.ones(1, 1)
    mp.einsum(equation, ours).add_(1), torch.einsum(equation, theirs).add_(1)
    assert ours.item() == theirs.item()


def test_hermitian_arguments_ignore_an_imaginary_diagonal():
    A = mp.tensor([[2 + 1j, 9], [0, 3j]])
    assert mp.allclose(mp.linalg.pinv(A, hermitian=True), mp.tensor([[0.5 + 0j, 0], [0, 0]]))
    assert mp.linalg.matrix_rank(A, hermitian=True) == 1


@pytest.mark.parametrize(("dtype", "value"), [(mp.float32, 1j), (mp.uint8, 300), (mp.half, 1e9)])
def test_a_filler_tensor_has_to_fit_as_a_number_does(dtype, value):
    x = mp.ones(2, dtype=dtype)
    with pytest.raises(RuntimeError):
        x.masked_fill_(x > 0, mp.tensor(value))
    with pytest.raises(RuntimeError):
        x.index_fill_(0, mp.tensor([0]), mp.tensor(value))
    assert x.masked_fill(x < 0, mp.tensor(2.0, dtype=mp.float64)).tolist() == [1, 1]
