"""Turns an op's `vjp` into nodes of the graph."""

from __future__ import annotations

from collections.abc import Callable, Container, Sequence
from functools import cache, partial
from inspect import CO_VARARGS
from typing import Any

from mpsarray.core.graph import history, set_history
from mpsarray.core.nodes import Combined, Joint, Link, Node, Rule, Saved, save, unchanged
from mpsarray.core.storage import Spec, Tensor

Vjp = Rule | tuple[Rule | None, ...] | None


def _parameters(rule: Rule) -> Sequence[str]:
    code = rule.__code__
    return code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]


@cache
def _find_positions(operands: tuple[str, ...], outputs: tuple[str, ...]) -> dict[str, int]:
    """Where a value to save is: among the arguments, or by complement among the results."""
    results = {key: ~index for index, key in enumerate([*outputs, "residuals"])}
    return {key: index for index, key in enumerate(operands)} | results


class Derivative:
    """An op's `vjp`, bound to one signature.

    A `vjp` is a tuple with a rule for each operand, or None for one that has no gradient. A rule
    maps the result's gradient `g` to the operand's, in ops; the engine undoes broadcasting and
    casts. It is a plain function without a closure, whose other parameters name what it needs:

    - first what to save: operands, outputs, `residuals`, and `*settings` for all the numbers;
    - then constants: the `Result`'s params, `name`, and `x_spec` for the spec of an operand `x`.

    Work that the gradients share goes in one rule instead of the tuple. It returns a gradient or
    None for each tensor among the operands, and may name `wanted`, which says for each of those
    whether it is needed. Only the first output has a gradient, unless that rule's first parameter
    is `gs`: a list with one for each output, None for one that was not used.
    """

    def __init__(
        self,
        name: str,
        vjp: Vjp,
        operands: dict[str, Any],
        outputs: list[str],
        params: dict[str, Any],
        names: Sequence[str] = (),
    ) -> None:
        self.names = names or (_parameters(vjp) if callable(vjp) else ())
        """The parameters of a rule for all operands."""
        self.unchecked: Container[int] = ()
        """Operands that such a rule is given although its gradients do not depend on them."""
        self.name, self.arity, self.outputs = name, len(operands), len(outputs)
        self.positions = _find_positions(tuple(operands), tuple(outputs))
        self.numbers = [i for i, spec in enumerate(operands.values()) if type(spec) is not Spec]
        self.constants = {f"{key}_spec": spec for key, spec in operands.items()}
        self.constants |= {"name": name, **params}
        self.rules = [
            (index, *self._bind(rule))
            for index, (rule, spec) in enumerate(zip(vjp, operands.values(), strict=False))
            if rule is not None and type(spec) is Spec
        ] if isinstance(vjp, tuple) else []  # fmt: skip
        self.shared = None if isinstance(vjp, tuple) else vjp
        self._by_wanted: dict[tuple[bool, ...], tuple[Rule, list[int]]] = {}

    def _bind(self, rule: Rule, **more: Any) -> tuple[Rule, list[int]]:
        """`rule` with its constants given, and the positions of what it saves."""
        constants, saves = {}, []
        for key in (self.names or _parameters(rule))[1:]:
            if key in self.positions:
                saves.append(self.positions[key])
            else:
                constants[key] = more[key] if key in more else self.constants[key]
        if not self.names and rule.__code__.co_flags & CO_VARARGS:
            saves += self.numbers
        return partial(rule, **constants) if constants else rule, saves

    def _save(self, saves: list[int], results: Sequence[Tensor], args: Sequence[Any]) -> list[Any]:
        saved: list[Any] = []
        for position in saves:
            if position >= 0:
                item = args[position]
                if position in self.unchecked and item is not None:
                    item = item.data
                saved.append(Saved(item, False) if isinstance(item, Tensor) else save(item))
            elif ~position < self.outputs:
                saved.append(Saved(results[~position], position == -1))
            else:
                saved.append([Saved(result, False) for result in results[self.outputs :]])
        return saved

    def links(self, results: Sequence[Tensor], args: Sequence[Any]) -> list[Link]:
        """A link for each operand that has a rule of its own and needs a gradient."""
        links: list[Link] = []
        for index, rule, saves in self.rules:
            operand = args[index]
            source = operand._node if operand._base is None else history(operand)
            if source is not None:
                links.append((source, rule, saves and self._save(saves, results, args)))
        return links

    def record(self, results: Sequence[Tensor], args: Sequence[Any]) -> None:
        """Give new results their history, if an operand has one."""
        result = results[0]
        storage = result._storage
        if self.shared is not None:
            self._record_shared(self.shared, results, args)
        elif storage.place.dtype.category >= 2 and (links := self.links(results, args)):
            result._node = Node(self.name, result._layout.shape, storage.place, links)
            storage.tracked = True

    def _record_shared(self, rule: Rule, results: Sequence[Tensor], args: Sequence[Any]) -> None:
        links: list[Link] = []
        flags = []
        for operand in args[: self.arity]:
            for item in operand if type(operand) is list else (operand,):
                if isinstance(item, Tensor):
                    source = item._node if item._base is None else history(item)
                    flags.append(source is not None)
                    if source is not None:
                        links.append((source, unchanged, []))
        if not links:
            return
        if (bound := self._by_wanted.get(wanted := tuple(flags))) is None:
            if len(self._by_wanted) >= 16:
                self._by_wanted.clear()
            bound = self._by_wanted[wanted] = self._bind(rule, wanted=wanted)
        function: Callable[..., Any]
        function, saves = bound
        saved, first = self._save(saves, results, args), results[0]
        if self.names[0] == "gs":
            outputs = results[: self.outputs]
            joint = Joint(self.name, links, function, wanted, outputs)
            joint.saved = [
                (Saved(results[~at], True), ~at) if 0 <= ~at < self.outputs else (item, None)
                for at, item in zip(saves, saved, strict=True)
            ]
            for position, output in enumerate(outputs):
                if output._storage.place.dtype.category >= 2:
                    set_history(output, joint.output(position))
        elif first._storage.place.dtype.category >= 2:
            node = Combined(self.name, first._layout.shape, first._storage.place, links)
            node.rule, node.saved, node.wanted = function, saved, wanted
            first._node, first._storage.tracked = node, True
