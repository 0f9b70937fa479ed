"""The other ways to call a row's op: aliases, methods, operators, in place, and with `out=`."""

from __future__ import annotations

import inspect
import operator
from functools import cache, partial
from typing import Any, Literal, NamedTuple

import numpy as np

import mpsarray as mp
from mpsarray.core.nested import tensors_of
from mpsarray.core.storage import host
from mpsarray.testing import table
from mpsarray.testing.accuracy import require
from mpsarray.testing.cases import Case
from mpsarray.testing.rows import Function, Row, find


class Inapplicable(Exception):
    """A sample does not suit a form, as when a result does not fit the first operand."""


class Form(NamedTuple):
    name: str
    kind: Literal["alias", "method", "in place", "out", "operator"]
    function: Function

    def on(self, case: Case) -> Function:
        """A function that is called like the op, and computes its result by this form."""
        if self.kind == "out":
            return partial(_into_out, case, self.function)

        def call(*args: Any, **kwargs: Any) -> Any:
            if self.kind != "alias":
                reflected = self.name.startswith(f"Tensor.__r{case.row.operator}__")
                if not args[reflected:] or not isinstance(args[reflected], mp.Tensor):
                    raise Inapplicable
                if self.name.endswith("__") and case.row.operator and kwargs:
                    raise Inapplicable
                args = args[::-1] if reflected else args
            if self.kind == "in place":
                return _in_place(case, self.function, *args, **kwargs)
            return self.function(*args, **kwargs)

        return call


def _in_place(case: Case, method: Function, first: mp.Tensor, /, *args: Any, **kwargs: Any) -> Any:
    result = case.op(first, *args, **kwargs)
    if result.dtype is not first.dtype or (result.shape != first.shape and not case.row.view):
        raise Inapplicable
    if case.row.view and not case.row.layouts:  # Its result depends on the storage.
        return method(first.clone(), *args, **kwargs)
    target = case.awkward(host(first), writable=True)
    require(method(target.tensor, *args, **kwargs) is target.tensor, "it did not return its tensor")
    if not case.row.view:
        target.check_written()
    return target.tensor


def _into_out(case: Case, op: Function, /, *args: Any, **kwargs: Any) -> Any:
    result = op(*args, **kwargs)
    blanks = [np.ones(tensor.shape, tensor.dtype.host) for tensor in tensors_of(result)]
    if not blanks:
        raise Inapplicable
    targets = [case.awkward(blank, writable=True) for blank in blanks]
    outs = tuple(target.tensor for target in targets)
    returned = op(*args, **kwargs, out=outs[0] if isinstance(result, mp.Tensor) else outs)
    require(all(map(operator.is_, tensors_of(returned), outs)), "it did not return `out`")
    for target in targets:
        target.check_written()
    return returned


def _takes_out(function: Function) -> bool:
    return inspect.isfunction(function) and "out" in inspect.signature(function).parameters


@cache
def forms_of(row: Row) -> list[Form]:
    """The forms of the op that exist, but for those that have a row of their own."""
    space, dot, _ = row.name.rpartition(".")
    aliases = [alias if "." in alias else space + dot + alias for alias in row.aliases]
    names: dict[str, Any] = {}
    for name in (row.name, *aliases):
        name = name.removeprefix(".")
        require(find(mp, name), f"mpsarray has no {name}")
        names[name] = "method" if name.startswith("Tensor.") else "alias"
        if "." not in name.removeprefix("Tensor."):
            method = f"Tensor.{name.removeprefix('Tensor.')}"
            names |= {method: "method", f"{method}_": "in place"}
    if row.operator:
        require(find(mp, f"Tensor.__{row.operator}__"), f"Tensor has no __{row.operator}__")
        names |= {f"Tensor.__{side}{row.operator}__": "operator" for side in ("", "r")}
        names[f"Tensor.__i{row.operator}__"] = "in place"
    taken = {row.name, *[other.name for other in table.rows()]}
    found = [(name, kind, find(mp, name)) for name, kind in names.items() if name not in taken]
    forms = [Form(name, kind, function) for name, kind, function in found if function]
    op = find(mp, row.name)
    return [*forms, Form("out=", "out", op)] if op and _takes_out(op) else forms
