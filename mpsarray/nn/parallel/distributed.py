"""Keeps copies of a model equal, by averaging their gradients."""

from __future__ import annotations

import itertools
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import mpsarray as mp
from mpsarray import Tensor
from mpsarray.core.devices import CPU, place
from mpsarray.core.graph import base_of, history, set_history
from mpsarray.core.nodes import Combined, Node, unchanged
from mpsarray.distributed._collectives import (
    average_ranks,
    check_agreement,
    copy_from,
    describe,
    reduce_ranks,
)
from mpsarray.distributed._world import ProcessGroup, world
from mpsarray.nn.modules.module import Module

__all__ = ["DistributedDataParallel"]

_NAME = "DistributedDataParallel"
_before_all = itertools.count(-1, -1)


def _buckets(tensors: Sequence[Tensor], capacity: float) -> list[list[Tensor]]:
    """Runs of tensors of one dtype, each of at most `capacity` bytes or of one tensor."""
    runs: dict[mp.dtype, list[list[Tensor]]] = {}
    room: dict[mp.dtype, float] = {}
    for tensor in tensors:
        dtype, size = tensor.dtype, tensor.nbytes
        if size >= room.get(dtype, 0):
            runs.setdefault(dtype, []).append([])
            room[dtype] = capacity
        runs[dtype][-1].append(tensor)
        room[dtype] -= size
    return [bucket for run in runs.values() for bucket in run]


def _tensors_in(value: Any, seen: set[int]) -> Iterator[Tensor]:
    """Those in containers and in the attributes of objects, such as dataclasses."""
    if isinstance(value, Tensor):
        yield value
    elif id(value) not in seen and not callable(value):
        seen.add(id(value))
        held = value if isinstance(value, Mapping) else getattr(value, "__dict__", {})
        slots = [getattr(value, slot, None) for slot in getattr(type(value), "__slots__", ())]
        for item in value if isinstance(value, list | tuple) else [*held.values(), *slots]:
            yield from _tensors_in(item, seen)


class DistributedDataParallel(Module):
    """Starts `module` from rank 0's state, and averages its gradients when a backward pass ends.

    A parameter that some ranks did not use counts as having a zero gradient there. The options
    about unused parameters, static graphs and views of buckets therefore have no effect.
    """

    def __init__(
        self,
        module: Module,
        device_ids: Sequence[Any] | None = None,
        output_device: Any = None,
        dim: int = 0,
        broadcast_buffers: bool = True,
        init_sync: bool = True,
        process_group: ProcessGroup | None = None,
        bucket_cap_mb: float | None = None,
        find_unused_parameters: bool = False,
        check_reduction: bool = False,
        gradient_as_bucket_view: bool = False,
        static_graph: bool = False,
    ) -> None:
        super().__init__()
        ranks = world(_NAME, process_group)
        self.module, self.device_ids, self.output_device = module, device_ids, output_device
        self.broadcast_buffers, self.dim = broadcast_buffers, dim
        self.find_unused_parameters, self.static_graph = find_unused_parameters, static_graph
        self.bucket_bytes_cap = int((25 if bucket_cap_mb is None else bucket_cap_mb) * 2**20)
        self.require_backward_grad_sync = self.require_forward_param_sync = True
        state = [*module.parameters(), *(module.buffers() if broadcast_buffers else ())]
        forms = [describe(t) + " with a gradient" * t.requires_grad for t in state]
        check_agreement(_NAME, ranks, f"a model of {len(forms)} tensors: {', '.join(forms)}")
        if not any(parameter.requires_grad for parameter in module.parameters()):
            raise RuntimeError(f"{_NAME}: the module has no parameter that requires a gradient")
        if init_sync:
            self._follow_rank_zero(state)

    @property
    def process_group(self) -> ProcessGroup:
        """The group of all ranks, over which gradients are averaged."""
        return world(_NAME)

    def _follow_rank_zero(self, tensors: list[Tensor]) -> None:
        ranks = self.process_group
        if ranks.size() == 1 or not tensors:
            return
        check_agreement(_NAME, ranks, f"state to copy: {', '.join(map(describe, tensors))}")
        for bucket in _buckets(tensors, self.bucket_bytes_cap):
            for tensor, value in zip(bucket, copy_from(ranks, 0, bucket), strict=True):
                # Through `.data`, since a forward pass that awaits its backward may have saved it.
                if ranks.rank():
                    tensor.data.copy_(value)

    def _used_anywhere(self, parameters: list[Tensor]) -> list[Tensor]:
        ranks, used = self.process_group, [p.grad is not None for p in parameters]
        what = f"the gradients of {len(used)} parameters to average"
        if len(set(check_agreement(_NAME, ranks, what, zlib.crc32(bytes(used))))) > 1:
            flags = mp.tensor(used, dtype=mp.uint8, device="cpu")
            used = reduce_ranks(ranks, flags, "max").tolist()
        return list(itertools.compress(parameters, used))

    @mp.no_grad()
    def _average_gradients(self, _: object = None) -> None:
        ranks = self.process_group
        parameters = self._used_anywhere(list(self.module.parameters()))
        for bucket in _buckets(parameters, self.bucket_bytes_cap):
            grads = [mp.zeros_like(p) if p.grad is None else p.grad for p in bucket]
            for parameter, mean in zip(bucket, average_ranks(ranks, grads), strict=True):
                parameter.grad = mean.to(parameter.device)

    def _average_after(self, output: Any) -> None:
        """Link the output to a node older than all others, which a pass therefore visits last."""
        last = Node(_NAME, (), place(CPU, mp.float32), [])
        last.time, last.hooks = next(_before_all), {self: self._average_gradients}
        for tensor in _tensors_in(output, set()):
            # After a write to a view, its history goes on from that of its base.
            for owner in (tensor, base_of(tensor)):
                if owner is not None and (node := history(owner)) is not None and node.links:
                    if isinstance(node, Combined):  # It has a gradient for its own links only.
                        node = Node(node.name, node.shape, node.place, [(node, unchanged, [])])
                        set_history(owner, node)
                    node.links.insert(0, (last, lambda g: mp.zeros((), device=CPU), []))

    def forward(self, *inputs: Any, **kwargs: Any) -> Any:
        if self.broadcast_buffers and self.require_forward_param_sync:
            self._follow_rank_zero(list(self.module.buffers()))
        output = self.module(*inputs, **kwargs)
        self.require_forward_param_sync = mp.is_grad_enabled() and self.require_backward_grad_sync
        if self.require_forward_param_sync and self.process_group.size() > 1:
            self._average_after(output)
        return output

    @contextmanager
    def no_sync(self) -> Iterator[None]:
        """Let the gradients of forward passes in this block add up, until the next one outside."""
        before, self.require_backward_grad_sync = self.require_backward_grad_sync, False
        try:
            yield
        finally:
            self.require_backward_grad_sync = before
