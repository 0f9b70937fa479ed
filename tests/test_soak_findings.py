"""Faults that the soak has found, shrunk, with the right values."""

import numpy as np
import pytest
import torch

import mpsarray as mp


@pytest.mark.parametrize("rows", [0, 1])
def test_a_reversed_dimension_of_one_element_moves_between_devices(backend, rows):
    x = mp.tensor([[1, 2, 3]], device="cpu")[:rows][::-1]
    assert x.to("mps").tolist() == [[1, 2, 3]][:rows]
    assert x[mp.ones(rows, dtype=mp.bool, device="mps")].tolist() == [[1, 2, 3]][:rows]


@pytest.mark.parametrize(("power", "slope"), [(0.5, 1 / 4), (-0.5, -1 / 16), (-1, -1 / 16)])
def test_the_result_of_a_power_may_be_changed_before_the_backward_pass(backend, power, slope):
    x = mp.tensor([4.0], requires_grad=True)
    (x**power).mul_(2).sum().backward()
    assert x.grad.item() == pytest.approx(2 * slope, rel=1e-6)


def test_long_running_extremes(backend):
    values = np.random.default_rng(0).normal(size=40_000).astype(np.float32)
    x = mp.tensor(values)
    np.testing.assert_array_equal(x.cummin(0).values.numpy(), np.minimum.accumulate(values))
    np.testing.assert_array_equal(x.cummax(0).values.numpy(), np.maximum.accumulate(values))


def test_the_stride_of_one_element_does_not_hinder_a_view_in_another_dtype(backend):
    x = mp.tensor([[258]], dtype=mp.int16).expand(2, 1)
    assert x.view(mp.int8).tolist() == [[2, 1], [2, 1]]


def test_results_that_pytorch_makes_contiguous_can_be_viewed(backend):
    mask = mp.tensor([[True, False], [True, False]]).t()
    assert mp.ones(2, 2).masked_fill(mask, 0).view(4).tolist() == [0, 0, 1, 1]
    flat = mp.nn.functional.logsigmoid(mp.tensor([[-100.0, -200], [-300, -400]]).t()).view(4)
    assert flat.tolist() == [-100, -300, -200, -400]


@pytest.mark.parametrize("name", ["neg", "sigmoid", "signbit"])
@pytest.mark.parametrize(("dtype", "step"), [("float32", 4), ("float64", 8)])
@pytest.mark.parametrize("size", [70, 70_000])
def test_a_strided_operand_into_a_strided_result(name, dtype, step, size):
    values = np.resize(np.array([1, np.nan, -2, np.inf, 0.5, -3, 7], dtype), size * step)
    wanted = getattr(torch, name)(torch.tensor(values[::step].copy())).numpy()
    out = mp.tensor(np.zeros(2 * size, wanted.dtype), device="cpu")
    getattr(mp, name)(mp.tensor(values, device="cpu")[::step], out=out[::2])
    np.testing.assert_allclose(out[::2].numpy(), wanted, rtol=1e-6)
    assert not out[1::2].any()


RESHAPED_LAST = {
    "repeat": lambda x: x.repeat(1, 2, 1),
    "kron": lambda x: mp.kron(x, x),
    "solve": lambda x: mp.linalg.solve(mp.eye(2), x[0], left=False),
    "solve_triangular": lambda x: mp.linalg.solve_triangular(mp.eye(2), x, upper=True, left=False),
    "stft": lambda x: mp.stft(x.flatten(), 4, window=mp.ones(4), return_complex=True),
    "interpolate": lambda x: mp.nn.functional.interpolate(x, scale_factor=2),
    "pixel_shuffle": lambda x: mp.nn.functional.pixel_shuffle(x, 2),
    "pixel_unshuffle": lambda x: mp.nn.functional.pixel_unshuffle(x, 2),
    "unfold": lambda x: mp.nn.functional.unfold(x, 1),
    "pad_sequence": lambda x: mp.nn.utils.rnn.pad_sequence([x, x[:2]]),
}


@pytest.mark.parametrize("name", RESHAPED_LAST)
def test_a_changed_result_gets_the_gradients_of_its_views(backend, name):
    result = RESHAPED_LAST[name](mp.ones(4, 2, 2, requires_grad=True))
    first = result[0]
    result.mul_(2)
    [gradient] = mp.autograd.grad((first.sum() + result.sum()).real, result)
    assert (gradient[0] == 2).all()
    assert (gradient[1:] == 1).all()


@pytest.mark.parametrize(("shape", "dim"), [((3, 0), 0), ((0, 3), 1)])
def test_index_select_checks_indices_into_an_empty_tensor(backend, shape, dim):
    assert mp.zeros(shape).index_select(dim, mp.tensor([2])).shape[dim] == 1
    with pytest.raises(RuntimeError, match="index 3 is out of range"):
        mp.zeros(shape).index_select(dim, mp.tensor([3]))


@pytest.mark.parametrize("size", [3, 9, 11])
def test_bytes_of_any_length_can_be_viewed_and_written_as_wider_elements(backend, size):
    raw = mp.arange(size, dtype=mp.uint8)
    words = raw[:2].view(mp.int16)
    assert words.tolist() == [256]
    words[0] = 0x0705
    assert raw.tolist() == [5, 7, *range(2, size)]
    assert raw[:0].view(mp.int32).tolist() == []


def test_a_norm_over_a_million_elements(backend):
    values = np.resize(np.float32([0.25, 1.5, -1.75, 2.0, 0.75]), 1_200_000)
    got = mp.nn.functional.layer_norm(mp.tensor(values), values.shape, eps=0)[:5]
    wanted = (values[:5] - values[:5].mean()) / values[:5].std()
    np.testing.assert_allclose(got.numpy(), wanted, rtol=1e-5)


def test_gradients_follow_a_complex_view_of_an_odd_number_of_reals(backend):
    x = mp.arange(5.0, requires_grad=True)
    y = x * 1
    mp.view_as_complex(y[:4].view(2, 2)).mul_(2j)
    (y * mp.arange(5.0)).sum().backward()
    assert (y.tolist(), x.grad.tolist()) == ([-2, 0, -6, 4, 4], [2, 0, 6, -4, 4])


def test_a_scatter_that_moves_to_the_accelerator_is_contiguous(backend):
    x, index = mp.ones(3, 2, device="cpu").t(), mp.zeros(2, 3, dtype=mp.int64, device="mps")
    assert x.scatter_add(0, index, x).view(-1).tolist() == [3, 3, 3, 1, 1, 1]


def test_a_reversed_image_is_not_taken_for_channels_last(backend):
    x = mp.arange(8.0).view(1, 2, 1, 4)[::-1, ::-1, ::-1, ::-1]
    assert mp.nn.functional.group_norm(x, 1).is_contiguous()
