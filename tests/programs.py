"""Random programs of views, writes, ops, reads and gradients, for any library spelled like ours."""

import math
from dataclasses import dataclass

import numpy as np
from hypothesis import strategies as st

from tests.view_steps import repeats_an_address, steps

# Each takes the library, two tensors of one shape, and the number of the call.
OPS = {
    "add": lambda xp, a, b, n: a + b,
    "scaled by the call": lambda xp, a, b, n: a * (0.5 + n) - b,
    "product": lambda xp, a, b, n: (a * b).tanh(),
    "lerp": lambda xp, a, b, n: xp.lerp(a, b, 0.25 * (n % 4)),
    "lerp by tensor": lambda xp, a, b, n: xp.lerp(a, b, b.sigmoid()),
    "where": lambda xp, a, b, n: xp.where(a.floor() % 2 == 0, a, -b),
    "centred": lambda xp, a, b, n: a - b.sum() / 64,
    "softmax": lambda xp, a, b, n: a.softmax(-1) + b,
    "running": lambda xp, a, b, n: a.cumsum(0) / 4,
    "stacked": lambda xp, a, b, n: xp.stack([a, b]).mean(0),
    "flipped": lambda xp, a, b, n: a.flatten().flip(0).reshape(a.shape),
    "float64": lambda xp, a, b, n: (a.double() * 1.5).float(),
    "branch": lambda xp, a, b, n: a + 1 if (a.sum() + n).item() > 2.0371 else b * 2,
    "looked up": lambda xp, a, b, n: a + b.flatten()[xp.tensor(n % b.numel())] if b.numel() else a,
    "moving read": lambda xp, a, b, n: a * b[n % len(b)] if b.ndim and len(b) else a,
}
WRITES = {
    "copy": lambda a, b, n: a.copy_(b),
    "add": lambda a, b, n: a.add_(b, alpha=0.5),
    "lerp": lambda a, b, n: a.lerp_(b, 0.75),
    "fill": lambda a, b, n: a.fill_(n / 2),
    "moving write": lambda a, b, n: a[n % len(a)].copy_(b[0]) if a.ndim and len(a) else a,
}


@dataclass
class Program:
    """Lines over a growing list of tensors, which starts with a weight and a lasting state."""

    shape: tuple
    lines: list
    gradients: bool

    def start(self, xp):
        rng = np.random.default_rng(0)
        weight, state = (xp.tensor(np.float32(rng.normal(size=self.shape))) for _ in range(2))
        return weight.requires_grad_(self.gradients), state

    def __call__(self, xp, weight, state, n):
        """Run once. It changes `weight` and `state`, and returns every tensor that it made."""
        pool = [weight * state, state.clone()]
        for kind, what, first, second in self.lines:
            a, b = pool[first], pool[second]
            if kind == "view":
                pool.append(what(a))
            elif kind == "op":
                pool.append(OPS[what](xp, a.clone(), b.clone(), n).contiguous().clone())
            else:
                WRITES[what](a, b.clone(), n)
        loss = sum((tensor * tensor).sum() * (k + 1) for k, tensor in enumerate(pool))
        if self.gradients:
            weight.grad = None
            loss.backward()
            pool.append(weight.grad)
        with xp.no_grad():
            state.lerp_(pool[0].tanh(), 0.5)
            if self.gradients:
                weight -= 0.1 / (n + 1) * weight.grad.tanh()
        return [tensor.detach() for tensor in [*pool, weight, state]]


@st.composite
def programs(draw):
    shape = tuple(draw(st.lists(st.integers(1, 4), min_size=1, max_size=3)))
    twins, lines = [np.zeros(shape), np.zeros(shape)], []
    for _ in range(draw(st.integers(1, 10))):
        first = len(twins) - 1 - draw(st.integers(0, len(twins) - 1))
        own = twins[first].shape
        second = draw(st.sampled_from([k for k, twin in enumerate(twins) if twin.shape == own]))
        kind = draw(st.sampled_from(["view", "op", "write"]))
        if kind == "view" and 0 < math.prod(own) < 200:
            what = draw(steps(own, backward=False))
            twins.append(what.on_array(twins[first]))
        elif kind == "write" and not repeats_an_address(twins[first]):
            what = draw(st.sampled_from(sorted(WRITES)))
        else:
            kind, what = "op", draw(st.sampled_from(sorted(OPS)))
            twins.append(np.zeros(own))
        lines.append((kind, what, first, second))
    return Program(shape, lines, draw(st.booleans()))
