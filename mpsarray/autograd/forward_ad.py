"""Forward-mode differentiation.

A backward pass is linear in the gradients that it starts from, and its own derivative there is the
product of the Jacobian with a tangent. So the rules of reverse mode serve for both.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from mpsarray.autograd.engine import run_backward
from mpsarray.autograd.graph import saved_tensors_hooks
from mpsarray.core.copies import make_full
from mpsarray.core.graph import history, needs_grad, set_history
from mpsarray.core.modes import Switch, mode, setting
from mpsarray.core.nested import tensors_of
from mpsarray.core.nodes import Node, make_alias, unchanged
from mpsarray.core.storage import Tensor, expect
from mpsarray.core.watching import Call, watch
from mpsarray.core.writes import Write

__all__ = ["UnpackedDualTensor", "dual_level", "make_dual", "unpack_dual"]


class UnpackedDualTensor(NamedTuple):
    """A value, and its tangent if it has one."""

    primal: Tensor
    tangent: Tensor | None


class Inputs:
    """The tensors that one transform differentiates by."""

    def __init__(self) -> None:
        self.is_recording = mode.enabled
        self.nodes: list[Node] = []
        self._leaves: set[Node] = set()

    def add(self, tensor: Tensor) -> Tensor:
        """An alias of `tensor` with a node of its own, at which the transform's passes end."""
        alias, spec = make_alias(tensor), tensor._spec
        if (past := history(tensor) if self.is_recording else None) is None:
            self._leaves.add(past := Node("leaf", spec.shape, spec.place, []))
        alias._sealed = past not in self._leaves  # A write would pass by the history of `tensor`.
        self.nodes.append(Node("alias", spec.shape, spec.place, [(past, unchanged, [])]))
        set_history(alias, self.nodes[-1])
        return alias

    def is_shared(self, results: Any) -> bool:
        """Whether a pass from outside may differentiate `results`. If not, they need no graph."""
        stack = [history(y) for y in tensors_of(results)] if self.is_recording else []
        seen = {None, *self._leaves}
        start = min([node.time for node in self.nodes], default=0)
        while stack:
            if (node := stack.pop()) not in seen and node is not None:
                if not node.links or node.time < start:
                    return True
                seen.add(node)
                stack += [source for source, _, _ in node.links]
        return False


def pull_back(
    outputs: Sequence[Tensor | None],
    seeds: Sequence[Tensor],
    nodes: Collection[Node],
    create_graph: bool,
    retain_graph: bool = True,
) -> list[Tensor | None]:
    """The gradient that reaches each of `nodes`, if one does."""
    pairs = [(None if y is None else history(y), g) for y, g in zip(outputs, seeds, strict=True)]
    roots = [(node, g) for node, g in pairs if node is not None]
    found = run_backward(
        roots, set(nodes), retain_graph=retain_graph, create_graph=create_graph, accumulate=False
    )
    return [found.get(node) for node in nodes]


class Duals(Inputs):
    """The primals and tangents of one `dual_level`."""

    def __init__(self) -> None:
        super().__init__()
        self._tangents: list[Tensor] = []
        self._known: dict[Node, bool] = {}
        """Whether a node has a tangent, for those that were asked about."""

    def make(self, primal: Tensor, tangent: Tensor) -> Tensor:
        dual = self.add(primal)
        self._tangents.append(tangent)
        self._known[self.nodes[-1]] = True
        return dual

    def push_forward(self, outputs: Sequence[Tensor]) -> list[Tensor | None]:
        """The tangent of each output that has one."""
        keeps = self.is_recording and (needs_grad(*self._tangents) or self.is_shared([*outputs]))
        with Switch(True), setting(is_transposing=self, saved_hooks=()):
            inputs = Inputs()
            seeds = [
                inputs.add(make_full("jvp", y._spec.shape, 0, y.dtype, y.device)) for y in outputs
            ]
            gradients = pull_back(outputs, seeds, self.nodes, True)
            mode.is_transposing = None
            return pull_back(gradients, self._tangents, inputs.nodes, keeps)

    def _is_dual(self, tensor: Tensor) -> bool:
        root, known = history(tensor), self._known
        stack = [] if root is None else [root]
        while stack:
            sources = [] if stack[-1] in known else [source for source, _, _ in stack[-1].links]
            if unknown := [source for source in sources if source not in known]:
                stack += unknown
            else:
                known.setdefault(stack.pop(), any(known[source] for source in sources))
        return root is not None and known[root]

    def check(self, call: Call, args: Sequence[Any], run: Callable[[], Any]) -> Any:
        """Refuse an op that loses a tangent because the program has turned recording off."""
        if mode.enabled or mode.in_rule or not any(map(self._is_dual, tensors_of([*args]))):
            return run()
        if not isinstance(call.op, Write):
            result = run()
            if all(t._spec.dtype.category < 2 for t in tensors_of(result)):
                return result
        raise NotImplementedError(
            f"{call.op.name}: forward mode cannot follow a tangent under no_grad(). Put no_grad() "
            "around the whole transform, or detach() the tensor."
        )


@contextmanager
def differentiating() -> Iterator[None]:
    """Record gradients, and tell each open `vmap` that they will be taken sample by sample."""
    levels = mode.levels
    for level in levels:
        level.passes += 1
    try:
        with Switch(True, inference=False):
            yield
    finally:
        for level in levels:
            level.passes -= 1


@contextmanager
def dual_level() -> Iterator[Duals]:
    """The block in which dual tensors carry their tangents.

    >>> fw = mp.autograd.forward_ad
    >>> with fw.dual_level():
    ...     fw.unpack_dual(fw.make_dual(mp.tensor(3.0), mp.tensor(1.0)) ** 2).tangent.item()
    6.0
    """
    duals = Duals()
    # What is saved is copied, since forward mode has no reason to forbid a later write.
    copies = saved_tensors_hooks(lambda t: t.detach().clone(), unchanged)
    with differentiating(), copies, watch(duals.check), setting(duals=duals):
        yield duals


def make_dual(tensor: Tensor, tangent: Tensor) -> Tensor:
    """An alias of `tensor` that carries `tangent`."""
    if mode.duals is None:
        raise RuntimeError("make_dual: there is no dual_level() block to make a dual tensor in")
    specs = [expect("make_dual", t)._spec for t in (tensor, tangent)]
    if specs[0].shape != specs[1].shape or min(spec.dtype.category for spec in specs) < 2:
        raise ValueError(f"make_dual: expected inexact tensors of one shape, got {specs}")
    return mode.duals.make(tensor, tangent)  # type: ignore[no-any-return]


def unpack_dual(tensor: Tensor) -> UnpackedDualTensor:
    """The value and the tangent of a tensor. Each call costs two passes through its history."""
    duals, past = mode.duals, history(expect("unpack_dual", tensor))
    if duals is None or past is None or not duals._is_dual(tensor):
        return UnpackedDualTensor(tensor, None)

    def rule(g: Tensor) -> Tensor:
        return g.new_zeros(g.shape) if mode.is_transposing is duals else g

    primal = make_alias(tensor)
    if duals.is_shared(tensor):
        set_history(primal, node := Node("alias", past.shape, past.place, [(past, rule, [])]))
        primal._sealed, duals._known[node] = True, False
    [tangent] = duals.push_forward([tensor])
    return UnpackedDualTensor(
        primal, tensor.new_zeros(tensor.shape) if tangent is None else tangent
    )
