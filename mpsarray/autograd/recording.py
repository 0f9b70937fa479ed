"""Records a call whose backward function is the user's: a `Function` or a custom op."""

from __future__ import annotations

import weakref
from collections import Counter
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from mpsarray.backends.strided import Shape
from mpsarray.core import graph
from mpsarray.core.copies import make_full
from mpsarray.core.graph import history, memory_of
from mpsarray.core.modes import mode
from mpsarray.core.nodes import Joint, Link, Saved, make_alias, unchanged
from mpsarray.core.storage import Tensor, expect


class FunctionCtx:
    """Carries values from a forward function to its backward one. Set any attribute on it."""

    needs_input_grad: tuple[Any, ...] = ()
    """For each argument, whether it needs a gradient."""

    _for_forward: Sequence[Tensor | None] = ()

    def __init__(self, name: str) -> None:
        self._name = name
        self._to_save: Sequence[Tensor | None] = ()
        self._dirty: Sequence[Tensor] = ()
        self._constant: Sequence[Tensor] = ()
        self._materialize = True
        self._call: weakref.ref[Call] | None = None

    def save_for_backward(self, *tensors: Tensor | None) -> None:
        """Keep tensors for `saved_tensors`, which refuses any that has changed by then."""
        self._to_save = [t if t is None else expect("save_for_backward", t) for t in tensors]

    def save_for_forward(self, *tensors: Tensor | None) -> None:
        """Keep tensors for `saved_tensors` in `jvp`."""
        if mode.duals is not None:
            self._for_forward = tensors

    def mark_dirty(self, *tensors: Tensor) -> None:
        """Declare that these inputs were changed in place. Each must be returned."""
        self._dirty = [expect("mark_dirty", tensor) for tensor in tensors]

    def mark_non_differentiable(self, *tensors: Tensor) -> None:
        """Declare that these outputs have no gradient."""
        self._constant = [expect("mark_non_differentiable", tensor) for tensor in tensors]

    def set_materialize_grads(self, value: bool) -> None:
        """Choose between zeros and None as the gradient of an output that was not used."""
        self._materialize = value

    @property
    def saved_tensors(self) -> tuple[Any, ...]:
        """What `save_for_backward` was given."""
        call = None if self._call is None else self._call()
        return tuple(self._to_save) if call is None else tuple(call.unpack())

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...
        def __setattr__(self, name: str, value: Any) -> None: ...


Backward = Callable[[list[Tensor | None]], Sequence[Tensor | None]]
"""Maps a gradient for each output to a checked gradient for each input."""


class Call(Joint):
    """The node of one call, whose backward function reads what was saved from `ctx`."""

    __slots__ = ("ctx",)

    def __init__(
        self,
        ctx: FunctionCtx,
        function: Backward,
        inputs: Sequence[Tensor],
        outputs: Sequence[Tensor],
    ) -> None:
        sources = [history(tensor) for tensor in inputs]
        links: list[Link] = [(node, unchanged, []) for node in sources if node is not None]
        super().__init__(ctx._name, links, function, [n is not None for n in sources], outputs)
        self.ctx = ctx

    def gradients(self, shares: list[Tensor | None]) -> Sequence[Tensor | None]:
        for position, (shape, where) in enumerate(self.outputs):
            if shares[position] is None and self.ctx._materialize:
                shares[position] = make_full(self.name, shape, 0, where.dtype, where.device)
        found: Sequence[Tensor | None] = self.rule(shares)
        if mode.is_transposing and graph.needs_grad(*shares):
            parts = [g for g, is_wanted in zip(found, self.wanted, strict=True) if is_wanted]
            if any(g is not None and history(g) is None for g in parts):
                raise NotImplementedError(f"{self.name}: jvp needs a differentiable backward")
        return found


def record(
    ctx: FunctionCtx, backward: Backward, inputs: Sequence[Tensor], outputs: Sequence[Tensor]
) -> list[Tensor]:
    """What the caller gets for `outputs`, which were computed from `inputs` without gradients.

    A tensor that `ctx` calls dirty comes back itself, its history continued through the call.
    One that is among the outputs twice gets its gradient in the first place, and zeros after.
    """
    given, dirty, constant = [set(map(id, group)) for group in (inputs, ctx._dirty, ctx._constant)]
    call = Call(ctx, backward, inputs, outputs) if graph.needs_grad(*inputs) else None
    results: dict[int, Tensor] = {}
    positions: dict[int, int] = {}
    for position, output in enumerate(outputs):
        key = id(output)
        if key in results:
            continue
        results[key] = result = output if key in dirty else make_alias(output)
        node = None
        if call is not None and key not in constant and output._storage.place.dtype.category >= 2:
            node = call.output(position)
            if key in dirty or key not in given:
                positions[key] = position
        if key in dirty:
            graph.rebase(ctx._name, output, node, reads_target=True)
        elif node is not None:
            graph.set_history(result, node)

    owners = {memory_of(tensor): tensor for tensor in inputs}
    sharers = Counter(map(memory_of, results.values()))
    for key, result in results.items():
        owner = owners.get(memory_of(result))
        if key not in dirty and (owner is not None or sharers[memory_of(result)] > 1):
            _share(result, owner, call is not None)

    if call is not None:
        ctx._call = weakref.ref(call)
        call.saved = [
            (None if t is None else Saved(t, id(t) in positions), positions.get(id(t)))
            for t in ctx._to_save
        ]
    ctx._to_save = ctx._dirty = ctx._constant = ()
    return [results[id(output)] for output in outputs]


def _share(result: Tensor, owner: Tensor | None, recorded: bool) -> None:
    """Guard a result that is on the memory of an input, `owner`, or of another result."""
    if recorded:
        result._sealed = result._storage.tracked = True
    if owner is not None and owner.dtype is result.dtype and not (recorded and result.is_leaf):
        graph.tie(result, owner)


def check_gradient(name: str, what: str, gradient: Any, shape: Shape | None, *, sums: bool) -> Any:
    """What a backward function returned for an argument of `shape`, or for one that is no tensor.

    `sums` allows a shape to which the argument broadcasts.
    """
    if gradient is None:
        return None
    if shape is None:
        raise RuntimeError(f"{name}: backward must return None for {what}, which is not a tensor")
    if not isinstance(gradient, Tensor):
        raise RuntimeError(f"{name}: backward returned {type(gradient).__name__} for {what}")
    got = gradient._layout.shape
    pairs = zip(shape[::-1], got[::-1], strict=False)
    if got != shape and not (
        sums and len(got) >= len(shape) and all(a in (1, b) for a, b in pairs)
    ):
        raise RuntimeError(
            f"{name}: backward returned a gradient of shape {got} for {what}, of shape {shape}"
        )
    return gradient
