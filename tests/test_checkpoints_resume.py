"""Saving and resuming continues exactly as an unbroken run does."""

import pytest

import mpsarray as mp
from mpsarray import nn, optim
from mpsarray.optim import lr_scheduler as lr
from mpsarray.utils.data import DataLoader, TensorDataset
from tests.checkpoint_support import described

RECIPES = {
    "AdamW": (lambda p: optim.AdamW(p, amsgrad=True), lambda o: lr.OneCycleLR(o, 0.1, 10)),
    "SGD": (lambda p: optim.SGD(p, 0.1, 0.9), lambda o: lr.MultiStepLR(o, [1, 3, 3])),
    "RMSprop": (optim.RMSprop, lambda o: lr.LambdaLR(o, lambda epoch: 0.9**epoch)),
    "Adagrad": (optim.Adagrad, lambda o: lr.ReduceLROnPlateau(o, "max", patience=1)),
    "Adam": (
        optim.Adam,
        lambda o: lr.SequentialLR(o, [lr.LinearLR(o), lr.CosineAnnealingLR(o, 4)], [3]),
    ),
}


def start(recipe, seed):
    mp.manual_seed(seed)
    model = nn.Sequential(
        nn.Embedding(7, 4), nn.BatchNorm1d(4), nn.Dropout(0.3), nn.Linear(4, 7, bias=False)
    )
    model[3].weight = model[0].weight
    optimizer = recipe[0](model.parameters())
    return model, optimizer, recipe[1](optimizer)


def train(model, optimizer, scheduler, epochs):
    tokens, losses = mp.arange(12) % 7, []
    for _ in range(epochs):
        for x, y in DataLoader(TensorDataset(tokens, tokens.flip(0)), 6, shuffle=True):
            optimizer.zero_grad()
            loss = nn.functional.cross_entropy(model(x), y)
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
        scheduler.step(*losses[-1:] if isinstance(scheduler, lr.ReduceLROnPlateau) else ())
    return losses


def state(parts):
    return [*(part.state_dict() for part in parts), mp.get_rng_state()]


@pytest.mark.parametrize("name", RECIPES)
def test_a_resumed_run_matches_an_unbroken_one_bit_for_bit(backend, name, tmp_path):
    unbroken = start(RECIPES[name], seed=0)
    expected, final = train(*unbroken, 5), state(unbroken)

    broken = start(RECIPES[name], seed=0)
    losses = train(*broken, 2)
    mp.save(state(broken), tmp_path / "run")

    resumed = start(RECIPES[name], seed=1)
    *states, random_state = mp.load(tmp_path / "run")
    for part, saved in zip(resumed, states, strict=True):
        part.load_state_dict(saved)
    mp.set_rng_state(random_state)
    assert losses + train(*resumed, 3) == expected
    assert described(state(resumed)) == described(final)
