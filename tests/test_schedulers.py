"""The schedulers set PyTorch's rates: alone, chained, resumed, and in a compiled step."""

import copy
import inspect

import pytest
import torch

import mpsarray as mp
from tests.optim_support import as_in_torch, assert_same, draw, parameters

pytestmark = pytest.mark.filterwarnings("ignore:Detected call of", "ignore:.*epoch (param|argum)")


class Decay:
    def __init__(self, rate):
        self.rate = rate

    def __call__(self, epoch):
        return self.rate**epoch


SINGLE = [
    ("LambdaLR", [lambda epoch: 1 / (1 + epoch), Decay(0.9)]),
    ("MultiplicativeLR", lambda epoch: 0.9),
    ("StepLR", 3, 0.5),
    ("MultiStepLR", [0, 2, 6, 6, 9]),
    ("ExponentialLR", 0.8),
    ("ConstantLR",),
    ("ConstantLR", 0.5, 6),
    ("LinearLR",),
    ("LinearLR", 1.0, 0.0, 8),
    ("PolynomialLR", 8, 2.5),
    ("CosineAnnealingLR", 4, 0.01),
    ("CosineAnnealingWarmRestarts", 3),
    ("CosineAnnealingWarmRestarts", 4, 2, 0.01),
    ("OneCycleLR", [1.0, 2.0], 20),
    ("OneCycleLR", 1.0, None, 4, 5, 0.25, "linear", True, 0.5, [0.8, 0.9], 10, 100, True),
    ("OneCycleLR", 1.0, 20, None, None, 0.3, "cos", False),
    ("CyclicLR", [0.1, 0.2], 1.0, 3),
    ("CyclicLR", 0.1, [1.0, 2.0], 2, 3, "triangular2"),
    ("CyclicLR", 0.1, 1.0, 4, 1, "exp_range", 0.9, None, "cycle", False),
    ("CyclicLR", 0.1, 1.0, 2, None, "own", 1.0, Decay(0.8), "iterations", True, [0.5, 0.6]),
]
COMBINED = {
    "warm-up": lambda s, o: s.SequentialLR(
        o, [s.LinearLR(o, 0.1), s.CosineAnnealingLR(o, 5), s.ExponentialLR(o, 0.5)], [3, 8]
    ),
    "empty warm-up": lambda s, o: s.SequentialLR(
        o, [s.LinearLR(o, 0.1), s.ConstantLR(o), s.ExponentialLR(o, 0.9)], [0, 0]
    ),
    "restarts": lambda s, o: s.SequentialLR(
        o, [s.ConstantLR(o), s.CosineAnnealingWarmRestarts(o, 3), s.LambdaLR(o, Decay(2))], [2, 9]
    ),
    "chain": lambda s, o: s.ChainedScheduler(
        [s.ConstantLR(o), s.CosineAnnealingLR(o, 9), s.PolynomialLR(o, 30), s.StepLR(o, 4)]
    ),
    "nested": lambda s, o: s.ChainedScheduler(
        [s.SequentialLR(o, [s.LinearLR(o), s.StepLR(o, 2)], [4]), s.ExponentialLR(o, 0.9)]
    ),
}
MAKERS = COMBINED | {
    f"{name} {number}": lambda s, o, name=name, args=args, **more: getattr(s, name)(
        o, *args, **more
    )
    for number, (name, *args) in enumerate(SINGLE)
}
each_single = pytest.mark.parametrize("kind", [kind for kind in MAKERS if kind not in COMBINED])


def optimizer_of(xp, name="SGD", lr=0.5):
    first, second, *_ = parameters(xp)
    return getattr(xp.optim, name)([{"params": first}, {"params": second, "lr": 0.2}], lr=lr)


def start(xp, kind, *args):
    return MAKERS[kind](xp.optim.lr_scheduler, optimizer_of(xp, *args))


def follow(scheduler, steps):
    """All that can be seen at first, and after each of `steps`, which are tuples of arguments."""
    seen = []
    for args in [None, *steps]:
        if args is not None:
            scheduler.step(*args)
        groups = scheduler.optimizer.state_dict()["param_groups"]
        seen.append(copy.deepcopy([scheduler.get_last_lr(), groups, scheduler.state_dict()]))
    return seen


@pytest.mark.parametrize("kind", MAKERS)
@pytest.mark.parametrize("name", ["SGD", "Adam"])
def test_rates_and_state_match(kind, name):
    as_in_torch(lambda xp: follow(start(xp, kind, name), [()] * 19), 1e-12)


@pytest.mark.parametrize("kind", MAKERS)
def test_a_tensor_rate_is_changed_in_place(backend, kind):
    lr = mp.tensor(0.5)
    ours, plain = start(mp, kind, "SGD", lr), start(mp, kind)
    for _ in range(10):
        ours.step()
        plain.step()
        assert lr.item() == pytest.approx(plain.get_last_lr()[0], rel=1e-5, abs=1e-7)
    assert ours.optimizer.param_groups[0]["lr"] is lr
    assert ours.get_last_lr()[0] is not lr


@pytest.mark.parametrize("kind", MAKERS)
def test_resuming_from_state_is_exact(kind):
    whole, resumed = start(mp, kind), start(mp, kind)
    follow(whole, [()] * 5)
    resumed.optimizer.load_state_dict(whole.optimizer.state_dict())
    resumed.load_state_dict(copy.deepcopy(whole.state_dict()))
    assert follow(resumed, [()] * 9) == follow(whole, [()] * 9)


@each_single
@pytest.mark.parametrize("done", [4, 5, 6])
def test_resuming_from_last_epoch_matches(kind, done):
    def program(xp):
        follow(first := start(xp, kind), [()] * done)
        second = MAKERS[kind](xp.optim.lr_scheduler, first.optimizer, last_epoch=done - 1)
        return [seen[:2] for seen in follow(second, [()] * 6)]

    as_in_torch(program, 1e-12)


@each_single
def test_jumps_to_an_epoch_and_outside_changes_match(kind):
    def program(xp):
        scheduler = start(xp, kind)
        seen = follow(scheduler, [(7,), (), (2,), (13.5 if "Restarts" in kind else 13,), (1,)])
        scheduler.optimizer.param_groups[0]["lr"] = 3.0
        return seen + follow(scheduler, [()] * 8)

    as_in_torch(program, 1e-12)


@pytest.mark.parametrize("mode", ["min", "max"])
@pytest.mark.parametrize("threshold_mode", ["rel", "abs"])
@pytest.mark.parametrize("min_lr", [0, [0.1, 0.01]])
def test_plateaus_match(mode, threshold_mode, min_lr):
    def program(xp):
        options = mode, 0.5, 1, 0.3, threshold_mode, 2, min_lr, 0.02
        scheduler = xp.optim.lr_scheduler.ReduceLROnPlateau(optimizer_of(xp), *options)
        return follow(scheduler, [(metric,) for metric in draw(xp, (40,), 0, "float64") + 2])

    as_in_torch(program, 1e-12)


@pytest.mark.parametrize("name", mp.optim.lr_scheduler.__all__)
def test_signatures_match(name):
    def described(xp):
        listed = inspect.signature(getattr(xp.optim.lr_scheduler, name)).parameters.values()
        return [(p.name, p.kind, p.default) for p in listed]

    assert described(mp) == described(torch)


@pytest.mark.parametrize(
    "call",
    [
        lambda s, o: s.StepLR("optimizer", 1),
        lambda s, o: s.StepLR(o, 1, last_epoch=3),
        lambda s, o: s.LambdaLR(o, [abs]),
        lambda s, o: s.ConstantLR(o, 2),
        lambda s, o: s.LinearLR(o, 0),
        lambda s, o: s.CosineAnnealingWarmRestarts(o, 1.5),
        lambda s, o: s.CosineAnnealingWarmRestarts(o, 2).step(-1),
        lambda s, o: s.OneCycleLR(o, 1.0),
        lambda s, o: s.OneCycleLR(o, [1.0], 10),
        lambda s, o: s.OneCycleLR(o, 1.0, 10, anneal_strategy="step"),
        lambda s, o: follow(s.OneCycleLR(o, 1.0, 10), [()] * 11),
        lambda s, o: s.ReduceLROnPlateau(o, "best"),
        lambda s, o: s.ReduceLROnPlateau(o, factor=1),
        lambda s, o: s.SequentialLR(o, [s.LinearLR(o)], [1]),
        lambda s, o: s.SequentialLR(copy.deepcopy(o), [s.LinearLR(o)], []),
        lambda s, o: s.ChainedScheduler([s.ReduceLROnPlateau(o)]),
        lambda s, o: s.ChainedScheduler([]),
        lambda s, o: s.LRScheduler(o),
    ],
)
def test_bad_arguments_raise_as_in_torch(call):
    with pytest.raises((TypeError, ValueError, KeyError, NotImplementedError)) as wanted:
        call(torch.optim.lr_scheduler, optimizer_of(torch))
    with pytest.raises(wanted.type):
        call(mp.optim.lr_scheduler, optimizer_of(mp))


@pytest.mark.parametrize(
    ("name", "kind", "tensor_lr"),
    [
        *[(name, "warm-up", False) for name in ("SGD", "Adagrad", "Adadelta")],
        *[(name, "OneCycleLR 13", False) for name in ("SGD", "AdamW", "RMSprop")],
        ("AdamW", "StepLR 2", False),
        ("AdamW", "StepLR 2", True),
    ],
)
def test_a_compiled_step_is_one_graph_under_a_scheduler(on_mlx, name, kind, tensor_lr):
    def step(scheduler):
        optimizer = scheduler.optimizer
        params = [group["params"][0] for group in optimizer.param_groups]
        optimizer.zero_grad()
        (params[0].sin().sum() * params[1].cos().sum()).backward()
        optimizer.step()
        return params, optimizer.state_dict()

    compiled, results = mp.compile(step), []
    for function in compiled, step:
        scheduler = start(mp, kind, name, mp.tensor(0.5) if tensor_lr else 0.5)
        for _ in range(12):
            result = function(scheduler)
            scheduler.step()
        results.append(result)
    assert_same(*results)
    assert (compiled.statistics.graphs, compiled.statistics.breaks) == (1, 0)
    assert compiled.statistics.hits >= 8
