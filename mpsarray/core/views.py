"""Ops whose results share a storage, and so need no kernel."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any

from mpsarray.backends.strided import Layout, dense
from mpsarray.core import graph
from mpsarray.core.graph import history, tie
from mpsarray.core.modes import mode
from mpsarray.core.nodes import Node, Rule
from mpsarray.core.op import Op, Plan, Result, apply
from mpsarray.core.storage import Spec, Tensor, expect, spec_of

_new = object.__new__
_new_tuple = tuple.__new__
_MAX_PLANNED = 64
"""More views than this at a time are made anew at each call, so that plans stay small."""
_SLICE = object()
_PLAIN = frozenset([int, type(None), type(...), object])
_Make = Callable[[Sequence[Any]], Any]


class View(Op):
    """An op that gives one view of a tensor, or a tuple of them.

    Args:
        transform: Maps the name, the tensor's layout and the op's parameters to a layout, or to a
            list of them, and makes all checks. None means that only a copy can be viewed so.
        dynamic: How many parameters follow the tensor, if they change too often to be worth a
            plan each, as an index does. A plan then keeps the views of the first few that recur.
    """

    def __init__(self, name: str, transform: Callable[..., Any], *, dynamic: int = 0) -> None:
        super().__init__(name, "input" + " key~" * dynamic, _same)
        self.transform = transform

    def plan(self, args: Sequence[Any]) -> Plan:
        spec, params = expect(self.name, args[0])._spec, args[1:]
        plan = _new(Plan)
        plan.op = self
        if self.arity > 1:
            plan.detour = partial(self._view_by_key, {})
        elif (found := self.transform(self.name, spec.layout, *params)) is None:
            plan.detour = lambda args: apply(self, args[0]._dense_clone(), *args[1:])
        elif type(found) is list and len(found) > _MAX_PLANNED:
            plan.detour = self._view_anew
        else:
            plan.detour = self._prepare(spec, found, params)
        return plan

    def _prepare(self, spec: Spec, found: Any, params: Sequence[Any]) -> _Make:
        whole = dense(spec.shape)
        relative = found if spec.layout == whole else self.transform(self.name, whole, *params)
        if type(found) is not list:
            return _Planned(self.name, spec, found, relative).make
        views = [_Planned(self.name, spec, *pair) for pair in zip(found, relative, strict=True)]
        return lambda args: tuple([view.make(args) for view in views])

    def _view_by_key(self, known: dict[Any, _Make | None], args: Sequence[Any]) -> Any:
        parts: list[Any] = []
        for item in args[1] if len(args) == 2 and type(args[1]) is tuple else args[1:]:
            if type(item) is slice:
                parts += _SLICE, item.start, item.stop, item.step
            else:
                parts.append(item)
        if _PLAIN.issuperset(map(type, parts)):
            if (make := known.get(key := tuple(parts))) is not None:
                return make(args)
            if key in known:
                spec, params = args[0]._spec, args[1:]
                found = self.transform(self.name, spec.layout, *params)
                make = known[key] = self._prepare(spec, found, params)
                return make(args)
            if len(known) < _MAX_PLANNED:
                known[key] = None
        return self._view_anew(args)

    def _view_anew(self, args: Sequence[Any]) -> Any:
        input, name = args[0], self.name
        own = input._layout
        found = relative = self.transform(name, own, *args[1:])
        if input._storage.tracked and mode.enabled and not input._spec.is_whole:
            relative = self.transform(name, dense(own.shape), *args[1:])
        if type(found) is list:
            pairs = zip(found, relative, strict=True)
            return tuple([graph.view_at(name, input, *pair) for pair in pairs])
        return graph.view_at(name, input, found, relative)


def _same(name: str, input: Spec, *params: Any) -> Result:
    return Result(input.shape, input.dtype)


class _Planned:
    """One view of the tensors of one spec, at whichever offset."""

    def __init__(self, name: str, input: Spec, layout: Layout, relative: Layout) -> None:
        self.name, self.input, self.layout, self.relative = name, input, layout, relative
        is_whole = input.is_whole and layout == input.layout
        self.spec = spec_of(input.place, layout.shape, layout.strides, is_whole)

    @cached_property
    def rule(self) -> Rule:
        return graph.view_rule(self.input.shape, self.relative)

    def make(self, args: Sequence[Any]) -> Tensor:
        """`graph.view_at`, spelled out."""
        input, layout, spec = args[0], self.layout, self.spec
        storage, base = input._storage, input._base
        if offset := input._layout[2]:
            layout = _new_tuple(Layout, (layout[0], layout[1], layout[2] + offset))
        result: Tensor = _new(spec.cls)
        result._storage, result._layout, result._spec = storage, layout, spec
        result._base = input if base is None else base
        result._node = result._grad = result._counter = None
        result._base_node = result._leaf = result._sealed = None
        if not storage.tracked and (base is None or base._storage is storage):
            return result
        if mode.enabled and (source := input._node if base is None else history(input)) is not None:
            result._node = Node(self.name, spec.shape, spec.place, [(source, self.rule, [])])
        return tie(result, input)
