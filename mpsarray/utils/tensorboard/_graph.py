"""A model's graph for TensorBoard: the ops that autograd notes in a call, grouped by module."""

from __future__ import annotations

from contextlib import ExitStack
from functools import partial
from typing import Any

from tensorboardX.proto.graph_pb2 import GraphDef

import mpsarray as mp
from mpsarray.core.graph import history
from mpsarray.core.nodes import Node
from mpsarray.utils._pytree import tree_leaves, tree_map_only


def trace(model: mp.nn.Module, inputs: Any) -> Any:
    """The `GraphDef` of `model(*inputs)` in evaluation mode."""
    graph, scopes = GraphDef(versions={"producer": 22}), ["input"]
    names: dict[Node, str] = {}

    def note(tree: Any, name: str | None = None) -> None:
        """Put the ops that led to `tree`, and are not yet in a scope, in the present one."""
        todo, new = [history(t) for t in tree_leaves(tree) if isinstance(t, mp.Tensor)], []
        while todo:
            if (node := todo.pop()) is not None and node not in names:
                names[node] = name or f"{scopes[-1]}/{node.name}_{len(names)}"
                new.append(node)
                todo += [link[0] for link in node.links]
        for node in new:
            sources = [names[link[0]] for link in node.links]
            entry = graph.node.add(name=names[node], op=node.name, input=sources)
            entry.attr["_output_shapes"].list.shape.add(dim=[{"size": n} for n in node.shape])

    def enter(scope: str, module: mp.nn.Module, args: Any, kwargs: Any) -> None:
        note([args, kwargs])
        scopes.append(scope)

    def leave(module: mp.nn.Module, args: Any, output: Any) -> None:
        note(output)
        scopes.pop()

    def track(t: mp.Tensor) -> mp.Tensor:
        return t.detach().requires_grad_().clone() if t.is_floating_point() else t

    with ExitStack() as undo, mp.enable_grad():
        for path, module in model.named_modules(prefix=type(model).__name__):
            scope = path.replace(".", "/")
            for key, parameter in module.named_parameters(recurse=False):
                note(parameter, f"{scope}/{key}")
            hook = module.register_forward_pre_hook(partial(enter, scope), with_kwargs=True)
            undo.enter_context(hook)
            undo.enter_context(module.register_forward_hook(leave))
            undo.callback(setattr, module, "training", module.training)
            module.training = False
        args = inputs if isinstance(inputs, tuple | list) else [inputs]
        model(*tree_map_only(mp.Tensor, track, args))
    return graph
