"""Faults that the soak has found, shrunk, with the right values."""

import pytest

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
