"""What `copy` and `pickle` keep of gradients, aliases and attributes, beside PyTorch."""

import copy
import pickle

import pytest
import torch

import mpsarray as mp

pytestmark = pytest.mark.usefixtures("backend")


def pickled(value):
    return pickle.loads(pickle.dumps(value))


def gradients(xp, copier):
    model, x = xp.nn.Linear(2, 1), xp.ones(1, 2, requires_grad=True)
    model(x).sum().backward()
    twin, y, grad = copier([model, x, x.grad])
    yield twin.weight.grad is None, y.grad is None, y.grad is grad, y.requires_grad
    twin(xp.ones(1, 2)).sum().backward()
    yield twin.weight.grad.tolist(), model.weight.grad.tolist()


def aliases(xp, copier):
    base = xp.zeros(2, 2)
    first, second = xp.nn.Parameter(base[0]), xp.nn.Parameter(base[0])
    twins = copier([base, base[0], base.t(), base.view(xp.int32), first, second, first])
    yield twins[4] is twins[6], type(twins[4]) is xp.nn.Parameter
    for number, twin in enumerate(twins, 1):
        twin.data.fill_(number)
        yield base.tolist(), [other.tolist() for other in twins]


def attributes(xp, copier):
    for tensor in xp.ones(1), xp.nn.Parameter(xp.ones(1), requires_grad=False):
        tensor.label, tensor._group = ["a"], 2
        twin = copier(tensor)
        yield getattr(twin, "label", None), getattr(twin, "_group", None), twin.requires_grad


def hooks(xp, copier):
    for tensor in xp.ones(1, requires_grad=True), xp.nn.Parameter(xp.ones(1)):
        tensor.register_hook(xp.neg)
        tensor.sum().backward()
        twin = copier(tensor)
        twin.sum().backward()
        yield tensor.grad.tolist(), twin.grad.tolist()


@pytest.mark.filterwarnings("ignore:backward hook")
@pytest.mark.parametrize("copier", [copy.copy, copy.deepcopy, pickled])
@pytest.mark.parametrize("program", [gradients, aliases, attributes, hooks])
def test_copies_agree_with_pytorch(program, copier):
    assert list(program(mp, copier)) == list(program(torch, copier))


def test_temporaries_that_share_a_memo_are_not_confused():
    memo = {}
    twins = [mp.full((2,), number).__deepcopy__(memo) for number in range(20)]
    assert [twin[0].item() for twin in twins] == list(range(20))
