"""Random steps, whose surroundings change now and then, run eagerly and compiled."""

import random

from tests.replay_support import compare

CALLS = 40
_START = """
import collections, contextvars, itertools
import mpsarray as mp
class Box:
    def get(self, name): return getattr(self, name)
class Slots: __slots__ = ("k0", "k1", "k2", "t0", "t1", "t2", "t3")
box, slots, table, inner = Box(), Slots(), {}, Box()
box.inner, rows = inner, mp.arange(48.0).view(12, 4).sin()
model = mp.nn.Sequential(mp.nn.Linear(4, 4), mp.nn.Dropout(0.25), mp.nn.Tanh())
optimizer = mp.optim.SGD(model.parameters(), 0.05, momentum=0.5)
weight, index, handles = model[0].weight, mp.tensor([0, 1, 2, 3]), []
starts, moving, enabled = itertools.cycle(range(11)), True, True
fresh, grid = lambda: mp.rand(4), mp.rand(4, 4)
def batch():
    global at
    start = next(starts) * moving
    at = mp.tensor(start % 4)
    return rows[start : start + 2]
"""
_HOLDERS = [
    *[("{}", "{}"), ("box.{}", "box.{}"), ("Box.{}", "box.{}"), ("box.inner.{}", "inner.{}")],
    *[("slots.{}", "slots.{}"), ("table['{}']", "table.get('{}')"), ("box.{}", "box.get('{}')")],
    ("model.{}", "model.{}"),
]
"""How to assign to a value, and how to read it."""
_STATEMENTS = [
    *["y = y * {k} + {t}", "y = (y - {t}).tanh()", "y = model(y)", "y = y + x[1]"],
    *["y = y + mp.rand(4)", "y = y[index]", "y = y[(index + 1) % 4]", "y = y if {k} > 0 else -y"],
    *["y = y + ({t} is {u})", "{t}.add_(y.detach()).tanh_()", "{t}[1:].mul_(0.5)"],
    *["{t}.copy_({u})", "{t}.data.lerp_({u}.clone(), 0.25)", "x[0].copy_(y.detach().sin())"],
    *["index.add_(1).remainder_(4)", "y = y.view(2, 2).t().reshape(4)", "y = y.detach()"],
    *["y = y * weight[0]", "{K} = 1", "y = {t}.clone()", "y = y * len(table)"],
    *["y = y + grid[at]", "grid[at].mul_(0.5)", "y = y * grid[:, at][:4]", "y = y - grid[2]"],
    "with mp.no_grad(): y = y + model({t})",
    "if y.requires_grad: y.sum().backward(); y = y.detach()",
    *["optimizer.step()", "optimizer.zero_grad()", "optimizer.zero_grad(set_to_none=False)"],
]
_RESULTS = [
    *["y", "y, y[1:]", "{t}, y", "dict(y=y, z=y.sum(), k={k})", "x[0], y", "{t}[::2], y * 2"],
    "grid[at], y",
]
_CHANGES = [
    *["{K} = -1", "{K} = 2", "{K} = 0.5", "{T} = fresh()", "{T} = {u}", "{T} = {u}.detach()"],
    *["{T} = {u}[:]", "{T} = {u}.clone()", "{t}.mul_(-1)", "{t}.data = fresh()", "{T} = rows[3]"],
    *["{T} = mp.rand(8)[::2]", "model.train(not model.training)", "model[1].p = 0.5"],
    *["weight.requires_grad_(not weight.requires_grad)", "weight.grad = None", "index[0] = 7"],
    *["index.remainder_(3)", "index = mp.tensor([3, 3, -1, 0])", "moving = not moving"],
    *["optimizer.param_groups[0]['lr'] /= 2", "optimizer.param_groups[0]['momentum'] = 0"],
    *["optimizer.state.clear()", "enabled = not enabled", "table[len(table)] = 0"],
    *["handles.append(model[0].register_forward_hook(lambda m, a, y: y * {k}))"],
    *["weight.requires_grad and handles.append(weight.register_hook(mp.neg))"],
    *["handles and handles.pop().remove()", "mp.manual_seed(1)", "rows = rows.flip(0).clone()"],
]


def generate(seed):
    """The source of a script that defines `step`, and the line to run before each call."""
    rng = random.Random(seed)
    numbers, tensors = (
        [[form.format(f"{letter}{n}") for form in rng.choice(_HOLDERS)] for n in range(count)]
        for letter, count in (("k", 3), ("t", 4))
    )

    def fill(template):
        (K, k), (T, t), (_, u) = rng.choice(numbers), rng.choice(tensors), rng.choice(tensors)
        return template.format(K=K, k=k, T=T, t=t, u=u)

    lines = [f"{target} = 1" for target, _ in numbers] + [f"{t} = fresh()" for t, _ in tensors]
    body = ["global k0, k1, k2", "y = x[0] + 1"]
    body += [*map(fill, rng.choices(_STATEMENTS, k=rng.randint(2, 7)))]
    body.append(f"return {fill(rng.choice(_RESULTS))}")
    state = ", ".join(read for _, read in numbers + tensors)
    lines += [
        f"state = lambda: ({state}, rows, grid, index, [*model.parameters()])",
        "def step(x):",
    ]
    changes = [fill(rng.choice(_CHANGES)) if rng.random() < 0.15 else "" for _ in range(CALLS)]
    return _START + "\n".join(lines) + "".join(f"\n    {line}" for line in body), changes


def check(seed, tally):
    """Raise if a call of this seed's step gives or leaves something else when it is compiled."""
    source, changes = generate(seed)

    def program(compile):
        exec(source, space := {})
        step, mp = compile(space["step"]), space["mp"]
        for change in changes:
            exec(change, space)
            try:
                with mp.set_grad_enabled(space["enabled"]):
                    yield (result := step(space["batch"]()))
                if isinstance(result, mp.Tensor) and result.requires_grad:
                    result.sum().backward()
            except (IndexError, RuntimeError) as error:
                yield type(error)
            yield space["state"]()

    [step] = compare(program)
    tally["replays"] += step.statistics.replays
