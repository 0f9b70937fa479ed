"""The optimizers take PyTorch's steps, whatever is done to their parameters and state."""

import contextlib
import copy
import gc
import inspect
import itertools
import pickle
import signal
import subprocess
import sys
import tracemalloc

import mlx.core as mx
import pytest
import torch

import mpsarray as mp
from mpsarray.backends.mlx import fusion, updates
from tests.optim_support import (
    SHAPES,
    as_in_torch,
    assert_same,
    backend_calls,
    draw,
    parameters,
    train,
)

RICHEST = {
    "SGD": {"lr": 0.1, "momentum": 0.9, "dampening": 0.3, "weight_decay": 0.1},
    "Adam": {"lr": 0.1, "amsgrad": True, "betas": (0.8, 0.7), "weight_decay": 0.1},
    "AdamW": {"lr": 0.1, "weight_decay": 0.2},
    "RMSprop": {"centered": True, "momentum": 0.5, "alpha": 0.9, "weight_decay": 0.1},
    "Adagrad": {"lr": 0.1, "lr_decay": 0.1, "initial_accumulator_value": 0.5, "weight_decay": 0.1},
    "Adadelta": {"rho": 0.7, "eps": 1e-2, "weight_decay": 0.1},
}
OPTIONS = [
    *RICHEST.items(),
    *[(name, {}) for name in RICHEST],
    *[(name, {"maximize": True, "weight_decay": 0.3, "lr": 0.05}) for name in RICHEST],
    ("SGD", {"lr": 0.1, "momentum": 0.8, "nesterov": True}),
    ("Adam", {"lr": 0.1, "eps": 0.1, "weight_decay": 0.1, "decoupled_weight_decay": True}),
    ("AdamW", {"amsgrad": True, "betas": (0.0, 0.5), "foreach": False}),
    ("RMSprop", {"centered": True, "eps": 0.1}),
    ("RMSprop", {"momentum": 0.9}),
]
each_optimizer = pytest.mark.parametrize("name", RICHEST)


def make(xp, name, params=None, **options):
    return getattr(xp.optim, name)(params or parameters(xp), **RICHEST[name] | options)


@pytest.mark.parametrize(("name", "options"), OPTIONS, ids=str)
def test_steps_and_state_match(backend, name, options):
    as_in_torch(lambda xp: train(xp, getattr(xp.optim, name)(parameters(xp), **options), range(20)))


@each_optimizer
def test_signature_and_repr_match(name):
    def described(xp):
        listed = inspect.signature(getattr(xp.optim, name)).parameters.values()
        return [(p.name, p.kind, p.default) for p in listed], repr(make(xp, name))

    assert described(mp) == described(torch)


@each_optimizer
@pytest.mark.parametrize(
    ("dtype", "tolerance"), [("float64", 1e-12), ("complex64", 2e-5), ("complex128", 1e-12)]
)
def test_wide_and_complex_parameters(backend, name, dtype, tolerance):
    as_in_torch(lambda xp: train(xp, make(xp, name, parameters(xp, dtype)), range(5)), tolerance)


@each_optimizer
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_a_half_step_is_the_float32_step_rounded_once(backend, name, dtype):
    half = parameters(mp, dtype)
    wide = [param.detach().float().requires_grad_() for param in half]
    _, saved = train(mp, make(mp, name, half), [0])
    for param, source in zip(wide, half, strict=True):
        param.grad = source.grad.float()
    make(mp, name, wide).step()
    assert_same(half, [param.to(half[0].dtype) for param in wide], 0)
    assert {v.dtype for k, v in saved["state"][0].items() if k != "step"} == {half[0].dtype}


@each_optimizer
def test_parameters_without_a_gradient_keep_their_own_count(backend, name):
    def idle(step, number):
        return number == 4 or (step + 1) % (number + 2) == 0 or step < number - 2 or step == 6

    as_in_torch(lambda xp: train(xp, make(xp, name), range(12), idle))


@each_optimizer
def test_views_are_trained_and_write_through_to_their_base(backend, name):
    def program(xp):
        first, second = draw(xp, (4, 6), 0), draw(xp, (3, 4, 5), 1)
        views = [first.t(), second[0], second[1:, ::2, 1:4].permute(2, 0, 1), second[2, 1, 0]]
        params = [xp.nn.Parameter(view) for view in views]
        optimizer = make(xp, name, params + parameters(xp))
        train(xp, optimizer, range(3))
        params[0].grad = draw(xp, (4, 1), 2).expand(4, 6).t()
        optimizer.step()
        return first, second, optimizer.state_dict(), [str(param.stride()) for param in params]

    as_in_torch(program)


@pytest.mark.filterwarnings("ignore:.*duplicate parameters")
@each_optimizer
def test_tied_and_repeated_parameters_get_every_update(backend, name):
    # PyTorch's first momentum for a repeated parameter depends on its `foreach`.
    options = {"momentum": 0} if name == "SGD" else {}

    def program(xp):
        params = parameters(xp)
        optimizer = make(xp, name, [*params, params[1]], **options)
        train(xp, optimizer, range(2))
        params[5].data = params[0].data
        return train(xp, optimizer, range(2, 4))[0]

    as_in_torch(program)


def test_groups_of_mixed_devices_dtypes_and_sizes(backend):

    def program(xp):
        kinds = [("float32", "cpu"), ("float32", "mps"), ("float64", "mps"), ("complex64", "mps")]
        mixed = [draw(xp, (3,), 0, *kind).requires_grad_() for kind in kinds]
        many = parameters(xp, shapes=[*SHAPES * 3, (300, 301)])
        optimizer = make(xp, "AdamW", [{"params": mixed, "lr": 0.3}, {"params": many}])
        train(xp, optimizer, range(2))
        optimizer.add_param_group({"params": parameters(xp), "betas": (0.5, 0.6)})
        optimizer.param_groups[0]["params"].append(parameters(xp)[0])
        return train(xp, optimizer, range(2, 4))

    as_in_torch(program)


@each_optimizer
@pytest.mark.parametrize("device", ["cpu", "mps"])
def test_a_tensor_learning_rate_is_read_in_each_step(backend, name, device):
    def program(xp):
        lr = xp.tensor(0.1, device=device if xp is mp else None)
        optimizer = make(xp, name, lr=lr)
        train(xp, optimizer, range(2))
        lr.fill_(0.3)
        return train(xp, optimizer, range(2, 4))

    as_in_torch(program)


def swap(state, p, q):
    state[p], state[q] = state[q], state[p]


EDITS = {
    "zero an entry": lambda o, p: o.state[p[0]]["exp_avg"].zero_(),
    "write to part": lambda o, p: o.state[p[5]]["exp_avg_sq"][1].fill_(2),
    "replace an entry": lambda o, p: o.state[p[0]].update(exp_avg=p[0].detach().t().clone().t()),
    "replace its data": lambda o, p: setattr(o.state[p[0]]["exp_avg"], "data", p[0].detach() * 2),
    "reset a count": lambda o, p: o.state[p[1]]["step"].zero_(),
    "replace a count": lambda o, p: o.state[p[1]].update(step=o.state[p[1]]["step"] + 5),
    "forget one": lambda o, p: o.state.pop(p[1]),
    "forget all": lambda o, p: o.state.clear(),
    "swap two": lambda o, p: swap(o.state, p[0], p[5]),
    "clamp a weight": lambda o, p: p[0].data.clamp_(-0.1, 0.1),
    "replace a weight": lambda o, p: setattr(p[0], "data", p[0].data * 2),
    "transpose a weight": lambda o, p: setattr(p[0], "data", p[0].data.t().contiguous().t()),
    "change options": lambda o, p: o.param_groups[0].update(betas=(0.5, 0.5), weight_decay=0),
}


@pytest.mark.parametrize("edit", EDITS)
def test_edits_between_steps_take_effect(backend, edit):
    def program(xp):
        optimizer = make(xp, "AdamW")
        params, _ = train(xp, optimizer, range(3))
        EDITS[edit](optimizer, params)
        held = optimizer.state.get(params[0], {}).get("exp_avg")
        return train(xp, optimizer, range(3, 6)), held

    as_in_torch(program)


def test_a_step_counts_as_a_write_and_leaves_gradients_and_copies_alone(backend):
    optimizer = make(mp, "SGD")
    (param, *_), _ = train(mp, optimizer, range(2))
    loss, grad, snapshot = (param * param).sum(), param.grad.tolist(), param.detach().clone()
    before = param.tolist()
    optimizer.step()
    assert (param.grad.tolist(), snapshot.tolist()) == (grad, before)
    with pytest.raises(RuntimeError, match="modified by an inplace"):
        loss.backward()


@each_optimizer
@pytest.mark.parametrize("way", ["state_dict", "pickle", "deepcopy"])
def test_resuming_is_exact(backend, name, way):
    optimizer = make(mp, name)
    params, saved = train(mp, optimizer, range(3), lambda step, number: step == number)
    if way == "state_dict":
        resumed = getattr(mp.optim, name)(copy.deepcopy(params))
        resumed.load_state_dict(saved)
    else:
        resumed = (
            copy.deepcopy(optimizer) if way == "deepcopy" else pickle.loads(pickle.dumps(optimizer))
        )
    assert_same(train(mp, resumed, range(3, 6)), train(mp, optimizer, range(3, 6)), 0)


@pytest.mark.parametrize(
    ("home", "name"), [("_first_order", "AdamW"), ("_variants", "NAdam"), ("_matrix", "Muon")]
)
def test_pickles_that_name_a_former_module_load(home, name):
    pickled = f"cmpsarray.optim.{home}\n{name}\n.".encode()
    script = f"import pickle; print(pickle.loads({pickled}).__name__)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == name


def test_older_state_loads_and_is_cast_to_its_parameter(backend):
    def program(xp):
        _, saved = train(xp, make(xp, "AdamW", parameters(xp, "float64")), range(2))
        for own in saved["state"].values():
            own["step"] = 2
        for key in "maximize", "fused", "decoupled_weight_decay":
            del saved["param_groups"][0][key]
        optimizer = make(xp, "AdamW")
        optimizer.load_state_dict(saved)
        return train(xp, optimizer, range(2))

    as_in_torch(program)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda s: s["param_groups"].append({"params": []}), r"\[6, 0\] parameters"),
        (lambda s: s["param_groups"][0]["params"].pop(), r"\[5\] parameters"),
        (lambda s: s["param_groups"][0].pop("betas"), "betas"),
        (lambda s: s["state"][5].pop("exp_avg"), "lacks.*exp_avg"),
        (lambda s: s["state"][5].update(exp_avg=mp.ones(7)), r"\(3, 4\) has shape \(7,\)"),
    ],
)
def test_a_failed_load_changes_nothing(backend, spoil, message):
    optimizer = make(mp, "Adam")
    before = copy.deepcopy(train(mp, optimizer, range(2))[1])
    _, saved = train(mp, make(mp, "Adam", lr=5), range(3))
    spoil(saved)
    with pytest.raises(ValueError, match=message):
        optimizer.load_state_dict(saved)
    assert_same(optimizer.state_dict(), before, 0)


@pytest.mark.parametrize(
    ("spoil", "error"),
    [
        (lambda o, p: setattr(p.grad, "data", mp.ones(2)), RuntimeError),
        (lambda o, p: setattr(p.grad, "data", p.grad.half()), RuntimeError),
        (lambda o, p: setattr(p, "data", mp.ones(4).expand(3, 4)), RuntimeError),
        (lambda o, p: o.state[p].update(exp_avg=mp.ones(12)), ValueError),
    ],
)
def test_a_failed_step_changes_nothing(backend, spoil, error):
    optimizer = make(mp, "Adam", [{"params": param} for param in parameters(mp)])
    params, _ = train(mp, optimizer, range(2))
    spoil(optimizer, params[-1])
    before = copy.deepcopy([params, optimizer.state_dict()])
    with pytest.raises(error, match="Adam: "):
        optimizer.step()
    assert_same([params, optimizer.state_dict()], before, 0)


@pytest.mark.parametrize(
    "call",
    [
        lambda o, p: o.SGD(p),
        lambda o, p: o.SGD([]),
        lambda o, p: o.SGD([1.0]),
        lambda o, p: o.SGD([p * 2]),
        lambda o, p: o.SGD([{"params": {p}}]),
        lambda o, p: o.SGD([{"params": p}, {"params": p}]),
        lambda o, p: o.SGD([("name", p), p.detach()]),
        lambda o, p: o.SGD([("name", p)]).add_param_group({"params": p.detach()}),
        lambda o, p: o.SGD([p]).add_param_group([p]),
        lambda o, p: o.SGD([p], lr=-1),
        lambda o, p: o.SGD([p], lr=p.detach()),
        lambda o, p: o.SGD([p], nesterov=True),
        lambda o, p: o.Adam([p], betas=(0.9, 1.0)),
        lambda o, p: o.Adam([p], betas=(0.9, p.new_tensor(0.99))),
        lambda o, p: o.AdamW([p], betas=(p.new_tensor(0.9), 0.99)),
        lambda o, p: o.Adam([p], eps=float("nan")),
        lambda o, p: o.AdamW([p], weight_decay=-1),
        lambda o, p: o.RMSprop([p], alpha=-1),
        lambda o, p: o.Adagrad([p], initial_accumulator_value=-1),
        lambda o, p: o.Adadelta([p], rho=2),
        lambda o, p: o.LBFGS([{"params": p}, {"params": p.detach()}]),
        lambda o, p: o.Optimizer([p], {}).step(),
    ],
)
def test_bad_arguments_raise_as_in_torch(call):
    with pytest.raises((TypeError, ValueError, NotImplementedError)) as wanted:
        call(torch.optim, parameters(torch)[0])
    with pytest.raises(wanted.type):
        call(mp.optim, parameters(mp)[0])


def test_a_differentiable_step_is_refused():
    with pytest.raises(NotImplementedError, match="differentiable"):
        make(mp, "Adam", differentiable=True)


def test_a_subclass_with_names_hooks_and_a_closure(backend):
    def program(xp):
        class Signum(xp.optim.Optimizer):
            @xp.no_grad()
            def step(self, closure=None):
                for param in self.param_groups[0]["params"]:
                    mean = self.state[param].setdefault("means", [xp.zeros_like(param)])[0]
                    param.sub_(mean.lerp_(param.grad, 0.5).sign(), alpha=self.defaults["lr"])

        params, events = parameters(xp), []
        optimizer = Signum([(f"p{n}", param) for n, param in enumerate(params)], {"lr": 0.1})
        handle = optimizer.register_step_pre_hook(lambda *_: events.append("before"))
        optimizer.register_step_post_hook(lambda o, args, kwargs: events.append(len(args)))
        optimizer.register_state_dict_pre_hook(lambda o: events.append("second"))
        optimizer.register_state_dict_pre_hook(lambda o: events.append("first"), prepend=True)
        optimizer.register_state_dict_post_hook(lambda o, saved: saved | {"extra": 1})
        optimizer.register_load_state_dict_pre_hook(lambda o, saved: events.append(saved["extra"]))
        optimizer.register_load_state_dict_post_hook(lambda o: events.append("loaded"))
        optimizer.load_state_dict(train(xp, optimizer, range(2))[1])
        handle.remove()
        result = train(xp, optimizer, range(2))
        optimizer.zero_grad(set_to_none=False)

        def closure():
            (loss := (params[0] ** 2).sum()).backward()
            return loss

        with xp.no_grad():
            loss = make(xp, "SGD", params).step(closure)
        return result, events, repr(optimizer), loss, [param.grad for param in params]

    as_in_torch(program)


@each_optimizer
def test_a_step_is_one_update_whose_numbers_are_inputs(on_mlx, name):
    optimizer = make(mp, name, parameters(mp, shapes=[(3, 2)] * 50))
    train(mp, optimizer, [0])
    [(primitive, _, _, columns, numbers)] = backend_calls(optimizer.step)
    assert (primitive, {len(column) for column in columns}) == ("update", {50})
    assert len({id(number) for number in numbers if number.shape == ()}) == len(numbers)


def test_each_tensor_holds_its_own_memory_and_no_more(backend):
    def held():
        mp.accelerator.synchronize()
        gc.collect()
        return (mx.get_active_memory() + tracemalloc.get_traced_memory()[0]) / 2**20

    params = parameters(mp, shapes=[(2**17,)] * 4 + [(2,)])
    optimizer = make(mp, "AdamW", params)
    tracemalloc.start()
    try:
        train(mp, optimizer, [0])
        before, snapshots = held(), []
        for _ in range(4):
            optimizer.step()
            snapshots.append(params[-1].detach().clone())
        assert held() - before < 0.5
        for param in params[:-1]:
            del optimizer.state[param]
        assert before - held() > 3.5
    finally:
        tracemalloc.stop()


@each_optimizer
def test_aliases_of_state_follow_it_and_count_only_its_writes(backend, name):
    def program(xp):
        optimizer = make(xp, name)
        params, _ = train(xp, optimizer, [0])
        owns = [optimizer.state[param] for param in params]
        aliases = [tensor.detach().view(-1) for own in owns for tensor in own.values()]
        saved = sum((params[0] * tensor).sum() for tensor in owns[0].values() if tensor.ndim)
        train(xp, optimizer, range(1, 4), lambda step, number: number < step)
        return aliases, xp.autograd.grad(saved, params[0])

    as_in_torch(program)


@each_optimizer
@pytest.mark.parametrize(
    "change", [{"dtype": mp.float16}, {"dtype": mp.float64}, {"device": "cpu"}]
)
def test_state_keeps_its_dtype_and_device_when_its_parameter_changes(backend, name, change):
    (param,), (twin,) = [[mp.ones(3, requires_grad=True)] for _ in range(2)]
    optimizers = make(mp, name, [param]), make(mp, name, [twin])
    for _ in range(2):
        for optimizer, p in zip(optimizers, (param, twin), strict=True):
            p.grad = mp.full_like(p, 2**-10)
            optimizer.step()
        param.data = param.data.to(**change)
        twin.data = param.data.to(twin, copy=True)
    assert_same(*[optimizer.state_dict() for optimizer in optimizers], 1e-6)
    assert {t.device for key, t in optimizers[0].state[param].items() if key != "step"} == {
        twin.device
    }


def after_each_interrupt(prepare, stride):
    """What is left by Ctrl-C at every `stride`-th call or return, and at last by none."""
    for point in itertools.count(1, stride):
        work, observe = prepare()
        events = itertools.count(1)

        def interrupt(*_, events=events, point=point):
            if next(events) == point:
                signal.raise_signal(signal.SIGINT)

        handler = signal.signal(signal.SIGINT, signal.default_int_handler)
        try:
            with contextlib.suppress(KeyboardInterrupt):
                sys.setprofile(interrupt)
                work()
                sys.setprofile(None)
        finally:
            sys.setprofile(None)
            signal.signal(signal.SIGINT, handler)
        assert mp.is_grad_enabled()
        yield observe()
        if next(events) <= point:
            return


@pytest.mark.parametrize("steps", [0, 1])
def test_an_interrupted_step_is_taken_wholly_or_not_at_all(backend, steps):
    def prepare():
        params = [mp.ones(2, requires_grad=True), mp.ones(2, 2).t().requires_grad_()]
        optimizer = make(mp, "Adam", [{"params": param} for param in params])
        for param in params:
            param.grad = mp.ones_like(param)
        for _ in range(steps):
            optimizer.step()
        return optimizer.step, lambda: repr((params, optimizer.state_dict()))

    before, (*torn, after) = prepare()[1](), after_each_interrupt(prepare, 41)
    assert set(torn) == {before, after}


@pytest.mark.parametrize(
    "write",
    [
        lambda params, grads: mp._foreach_add_(grads, 1.0),
        lambda params, grads: mp._foreach_lerp_(grads, [p.data for p in params], 0.5),
        lambda params, grads: mp.nn.utils.clip_grad_norm_(params, 1),
        lambda params, grads: mp.nn.utils.clip_grad_value_(params, 1),
    ],
)
def test_an_interrupted_write_to_a_list_changes_all_or_none(backend, write):
    def prepare():
        params = [mp.ones(2, 2, requires_grad=True) for _ in range(3)]
        grads = [mp.full((2, 2), 3.0), mp.full((2, 2), 3.0).t(), mp.full((2, 2), 3.0).half()]
        params[2].data = params[2].data.half()
        for param, grad in zip(params, grads, strict=True):
            param.grad = grad
        return lambda: write(params, grads), lambda: str([grad.tolist() for grad in grads])

    before, (*torn, after) = prepare()[1](), after_each_interrupt(prepare, 23)
    assert set(torn) == {before, after}


@pytest.mark.parametrize("max_norm", [0, 0.5, 1e3, float("inf")])
@pytest.mark.parametrize("extreme", [0, float("inf"), float("nan")])
def test_clipping_matches(backend, max_norm, extreme):
    def program(xp):
        params, _ = train(xp, make(xp, "SGD"), [0])
        params[1].grad[0] = extreme
        norms = [xp.nn.utils.clip_grad_norm_(some, max_norm) for some in (params[2:4], params)]
        return norms, [param.grad for param in params]

    as_in_torch(program)


def test_a_compiled_function_keeps_a_bounded_number_of_traces(on_mlx, monkeypatch):
    monkeypatch.setattr(fusion, "COMPILES", True)
    monkeypatch.setattr(fusion, "MAX_TRACES", 3)
    traces = []
    function = fusion.compiled(lambda array: traces.append(array.size) or array + 1)
    for size in 1, 2, 1, 2, 3, 4, 5, 1:
        function(mx.zeros(size))
    assert traces[-6:] == [1, 2, 3, 4, 5, 1]


def test_steps_match_under_the_real_compiler(on_mlx, monkeypatch):
    monkeypatch.setattr(fusion, "COMPILES", True)
    monkeypatch.setattr(updates, "_compile_rows", updates._compile_rows.__wrapped__)
    as_in_torch(lambda xp: train(xp, make(xp, "Adam"), range(3)))


def valley(xp, dtype, **options):
    """Rosenbrock's function of a transposed parameter, beside one that it does not use."""
    turned = draw(xp, (2, 3), 0, dtype).t()
    weight = xp.nn.Parameter(turned if xp is mp else turned.contiguous())  # PyTorch needs that.
    unused = parameters(xp, dtype)[1]
    optimizer, losses = xp.optim.LBFGS([weight, unused], **options), []

    def closure():
        optimizer.zero_grad()
        x = weight.flatten()
        loss = (10 * (x[1:] - x[:-1] ** 2).abs() ** 2 + (1 - x[:-1]).abs() ** 2).sum()
        loss.backward()
        losses.append(loss.item())
        return loss

    return optimizer, closure, losses


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
@pytest.mark.parametrize(
    "options",
    [
        {"lr": 0.1, "max_iter": 4, "history_size": 3},
        {"lr": 0.2, "max_eval": 3},
        {"tolerance_grad": 1e9},
        *[
            {"line_search_fn": "strong_wolfe", "lr": lr, "max_iter": 6, "max_eval": evaluations}
            for lr in (1e-4, 0.05, 1, 30, 1e4)
            for evaluations in (2, 40)
        ],
    ],
    ids=str,
)
def test_lbfgs_visits_the_same_points(dtype, options):
    def program(xp):
        optimizer, closure, losses = valley(xp, dtype, **options)
        firsts = [optimizer.step(closure) for _ in range(3)]
        own = optimizer.state_dict()["state"][0]
        return firsts, losses, optimizer.param_groups, own["n_iter"], own["func_evals"]

    as_in_torch(program, 1e-6)


@pytest.mark.parametrize("search", [None, "strong_wolfe"])
def test_lbfgs_matches_while_a_scheduler_writes_to_its_tensor_rate(search):
    def program(xp):
        options = {"lr": xp.tensor(0.5, dtype=xp.float64), "max_iter": 3, "max_eval": 20}
        optimizer, closure, losses = valley(xp, "float64", line_search_fn=search, **options)
        schedule = xp.optim.lr_scheduler.ExponentialLR(optimizer, 0.8)
        for _ in range(4):
            optimizer.step(closure)
            schedule.step()
        return losses

    as_in_torch(program, 1e-6)


def test_lbfgs_converges_in_float32_and_resumes_exactly(backend):
    optimizer, closure, losses = valley(mp, "float32", line_search_fn="strong_wolfe", max_iter=8)
    optimizer.step(closure)
    resumed, its_closure, its_losses = valley(mp, "float32")
    resumed.load_state_dict(optimizer.state_dict())
    resumed.param_groups[0]["params"][0].data.copy_(optimizer.param_groups[0]["params"][0].data)
    losses.clear()
    for _ in range(6):
        optimizer.step(closure)
        resumed.step(its_closure)
    assert its_losses == losses
    assert losses[-1] < 1e-6


@pytest.mark.parametrize("search", [None, "strong_wolfe"])
def test_an_interrupted_lbfgs_step_keeps_its_finished_iterations(backend, search):
    def outcome(max_iter, stop=None):
        options = {"lr": 0.1, "max_iter": max_iter, "max_eval": 99, "line_search_fn": search}
        optimizer, closure, losses = valley(mp, "float32", **options)

        def interrupted():
            if len(losses) == stop:
                raise KeyboardInterrupt
            return closure()

        with contextlib.suppress(KeyboardInterrupt):
            optimizer.step(interrupted)
        weight = optimizer.param_groups[0]["params"][0]
        return optimizer.state[weight].get("n_iter", 0), weight.tolist()

    outcomes = [outcome(9, stop) for stop in range(5)]
    assert outcomes == [outcome(n_iter) for n_iter, _ in outcomes]
    assert outcomes[0][0] == 0 < outcomes[-1][0]
