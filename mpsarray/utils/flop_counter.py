"""Counts the arithmetic of matrix products, convolutions and attention."""

from __future__ import annotations

import sys
import traceback
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from math import prod
from typing import Any, Self

from mpsarray.core.watching import Call, watch
from mpsarray.nn import Module

__all__ = ["FlopCounterMode"]

_PRODUCTS: dict[str, Callable[..., int]] = {
    "addmm": lambda y, term, a, *_: prod(y) * a[-1],
    "convolution": lambda y, x, w, *rest: prod(x if rest[-1] else y) * prod(w[1:]),
    "convolution_weight": lambda w, x, dy, *_: prod(dy) * prod(w[1:]),
    "linear": lambda y, x, *_: prod(y) * x[-1],
    "linear_weight_gradient": lambda w, g, x, *_: prod(g) * x[-1],
    "matmul": lambda y, a, *_: prod(y) * a[-1],
    "quantized_matmul": lambda y, x, *_: prod(y) * x[-1],
    "attention": lambda y, q, k, *_: (prod(q) + prod(y)) * k[-2],
    "attention_backward": lambda _, g, wanted, results, q, k, *rest: (
        2 * (prod(q) + prod(g)) * k[-2]
    ),
    "recurrence": lambda y, x, h, c, w, *_: prod(x[:-1]) * prod(w),
    "recurrence_backward": lambda _, g, wanted, results, x, h, c, w, *rest: (
        2 * prod(x[:-1]) * prod(w)
    ),
}
"""For a kernel, its multiplications, from the shapes of its result and operands, and its params."""


class FlopCounterMode:
    """A block that counts a multiplication and an addition for each term of a product.

    A forward pass counts for each module that it runs in, and a backward pass for "Global" alone.

    Args:
        depth: How many levels of modules the table shows.
        display: Whether to print the table at the end.
    """

    def __init__(self, mods: Any = None, depth: int = 2, display: bool = True) -> None:
        self.depth, self.display = depth, display
        self.flop_counts: dict[str, Counter[str]] = defaultdict(Counter)

    def __enter__(self) -> Self:
        self.flop_counts.clear()
        self._products, self._names, self._block = 0, dict[Module, str](), watch(self._count)
        self._block.__enter__()
        return self

    def __exit__(self, *error: object) -> None:
        self._block.__exit__(None, None, None)
        self._names.clear()
        if self.display:
            print(self.get_table())

    def _count(self, call: Call, args: Sequence[Any], run: Callable[[], Any]) -> Any:
        before, result, kernel = self._products, run(), call.op.kernel
        if kernel in _PRODUCTS and self._products == before:  # Or else its parts were counted.
            self._products += 1
            plan = call.op.plan(args)
            shapes = [getattr(spec, "shape", None) for spec in plan.operands]
            flops = 2 * _PRODUCTS[kernel](plan.result.shapes[0], *shapes, *plan.params)
            for name in self._scopes():
                self.flop_counts[name][kernel] += flops
        return result

    def _scopes(self) -> set[str]:
        """The names of the modules that are being called, and "Global"."""
        frames = [frame for frame, _ in traceback.walk_stack(sys._getframe())][::-1]
        calls = [f.f_locals["self"] for f in frames if f.f_code is Module.__call__.__code__]
        for module in calls:
            if module not in self._names:
                for name, child in module.named_modules(prefix=type(module).__name__):
                    self._names.setdefault(child, name)
        return {"Global", *[self._names[module] for module in calls]}

    def get_total_flops(self) -> int:
        """The count for the whole block."""
        return self.flop_counts["Global"].total()

    def get_flop_counts(self) -> dict[str, dict[str, int]]:
        """For each module's path, and for "Global", the count by kernel."""
        return {name: dict(counts) for name, counts in self.flop_counts.items()}

    def get_table(self, depth: int | None = None) -> str:
        """The count for each module, down to `depth` levels."""
        names = [name for name in self.flop_counts if name.count(".") < (depth or self.depth)]
        return "\n".join(f"{self.flop_counts[n].total():>20,} FLOP  {n}" for n in sorted(names))
