"""Every first-order optimizer is replayed, and leaves what eager steps leave."""

import pytest

import mpsarray as mp
from mpsarray.optim import lr_scheduler
from tests import test_optim, test_optim_variants
from tests.optim_support import parameters
from tests.replay_support import compare

RICHEST = test_optim.RICHEST | test_optim_variants.OPTIONS
OPTIONS = [
    *test_optim.OPTIONS,
    *test_optim_variants.OPTIONS.items(),
    *[(name, {}) for name in test_optim_variants.OPTIONS],
]
each_optimizer = pytest.mark.parametrize("name", RICHEST)
pytestmark = pytest.mark.usefixtures("on_mlx")


def make(name, options, dtype="float32"):
    shapes = [(3, 4), (5, 2)] if name == "Muon" else [(3, 4), (5,), (), (2, 1, 3)]
    first, *others = parameters(mp, dtype, shapes)
    return getattr(mp.optim, name)([{"params": first}, {"params": others}], **options)


def follow(build, between=lambda optimizer, call: None, inside=False, steps=1):
    """The compiled step of 20 calls under a scheduler, whose every result has been eager's."""

    def program(compile):
        optimizer = build()
        params = [param for group in optimizer.param_groups for param in group["params"]]
        schedule = lr_scheduler.CosineAnnealingLR(optimizer, 30)

        @compile
        def step(x):
            for _ in range(steps):
                optimizer.zero_grad()
                (loss := sum((param * x).sin().sum() for param in params)).backward()
                optimizer.step()
            if inside:
                schedule.step()
            return loss.detach()

        for call in range(20):
            between(optimizer, call)
            yield [step(mp.rand(())), params, optimizer.state_dict()]
            if not inside:
                schedule.step()

    [step] = compare(program)
    return step


def assert_replayed(step, at_least=10):
    assert step.explain() == "replayed"
    assert step.statistics.replays >= at_least


@pytest.mark.parametrize("inside", [False, True])
@pytest.mark.parametrize(("name", "options"), OPTIONS, ids=str)
def test_each_option_is_replayed_under_a_scheduler(name, options, inside):
    assert_replayed(follow(lambda: make(name, options), inside=inside))


@each_optimizer
def test_two_steps_in_one_call_are_replayed(name):
    assert_replayed(follow(lambda: make(name, RICHEST[name]), steps=2))


@each_optimizer
def test_half_parameters_are_replayed(name):
    assert_replayed(follow(lambda: make(name, RICHEST[name], "bfloat16")))


@each_optimizer
@pytest.mark.parametrize("device", ["cpu", "mps"])
def test_a_tensor_rate_is_followed_when_it_is_written_or_replaced(name, device):
    def replace(optimizer, call):
        if call in (8, 12):
            optimizer.param_groups[1]["lr"] = 0.3 if call == 8 else mp.tensor([0.2], device=device)

    def build():
        return make(name, RICHEST[name] | {"lr": mp.tensor(0.05, device=device)})

    step = follow(build, replace)
    if (name, device) == ("ASGD", "mps"):  # Its state holds the rate, on the host.
        assert "reads a tensor's value" in step.explain()
    else:
        assert_replayed(step, 8)


def test_radam_starts_to_rectify_after_it_has_been_replayed():
    step = follow(lambda: make("RAdam", {"lr": 0.1, "betas": (0.9, 0.7)}))
    assert_replayed(step)
    assert step.statistics.graphs == 2


def set_state(key, value):
    return lambda optimizer: next(iter(optimizer.state.values()))[key].fill_(value)


def set_options(**options):
    return lambda optimizer: optimizer.param_groups[1].update(options)


@pytest.mark.parametrize(
    ("name", "edit"),
    [
        ("NAdam", set_state("mu_product", 0.5)),
        ("NAdam", set_options(momentum_decay=2)),
        ("ASGD", set_state("eta", 0.3)),
        ("ASGD", set_options(t0=12)),
        ("Adafactor", set_state("step", 1)),
        ("Adafactor", set_state("row_var", 9)),
        ("Adafactor", set_options(eps=(0.9, 3))),
        ("Adafactor", set_options(d=9, beta2_decay=-0.1)),
        ("Adafactor", set_options(maximize=False, weight_decay=0)),
        ("Muon", set_options(momentum=0.1)),
        ("Muon", set_options(nesterov=True)),
        ("Muon", set_options(ns_steps=1)),
        ("Muon", set_options(ns_coefficients=(2, -1.5, 0.5))),
        ("Muon", set_options(eps=50)),
        ("Muon", set_options(adjust_lr_fn=None)),
        *[(name, lambda optimizer: optimizer.state.clear()) for name in RICHEST],
        *[(name, lambda o: o.load_state_dict(o.state_dict())) for name in RICHEST],
    ],
)
def test_an_edit_after_replays_takes_effect(name, edit):
    def build():
        return make(name, RICHEST[name] | {"lr": 0.1})

    assert_replayed(follow(build, lambda optimizer, call: call == 9 and edit(optimizer)), 8)
