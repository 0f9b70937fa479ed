"""How an op runs on all samples at once: a rule for each family, else its composite or a loop.

Autograd notes the op as one on single samples, so a rule needs no derivative.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from mpsarray.backends.keys import ALONG, WHOLE, block_start, is_along
from mpsarray.backends.strided import Shape, inverse
from mpsarray.core.batches import WriteEach
from mpsarray.core.devices import place
from mpsarray.core.elementwise import Elementwise
from mpsarray.core.graph import needs_grad
from mpsarray.core.levels import Key, batch, cover, level_of, peel, unbatch
from mpsarray.core.modes import mode
from mpsarray.core.nested import as_tuple
from mpsarray.core.nodes import counter
from mpsarray.core.op import Op, Plan, Result, apply, flatten
from mpsarray.core.storage import Spec, Tensor, on, spec_of
from mpsarray.core.views import View
from mpsarray.core.writes import Write
from mpsarray.ops.creation import arange, zeros
from mpsarray.ops.indexing import TAKE, put
from mpsarray.ops.products import product
from mpsarray.ops.reduction import Reduction
from mpsarray.ops.shaping import stack


def _each(function: Callable[[Tensor], Any], args: Sequence[Any]) -> list[Any]:
    """`args`, with `function` applied to each tensor, also in a list."""
    return [
        function(a) if isinstance(a, Tensor) else _each(function, a) if type(a) is list else a
        for a in args
    ]


def _stand_in(tensor: Tensor) -> Tensor:
    """What has the spec of one sample, for a plan."""
    own = tensor._spec
    spec = spec_of(place(own.device, own.dtype), own.shape, own.strides, own.is_whole)
    return on(tensor._storage, tensor._layout, None, spec)


def make_plan(op: Op, args: Sequence[Any], key: Key) -> Plan:
    """The plan of an op whose operands have `key` as their highest level."""
    if isinstance(op, WriteEach) and op.kernel != "map_each":
        raise RuntimeError(f"vmap: {op.name} cannot run inside it. Update the stacked tensors.")
    if isinstance(op, View | WriteEach):
        return op.plan(args)
    plan = object.__new__(Plan)
    call = Call(op, op.plan([*_each(_stand_in, args[: op.arity]), *args[op.arity :]]), key)
    if isinstance(op, Write):
        writer: Any = copy.copy(op)
        writer._change = call.write
        plan.detour = partial(writer._run, call.plan)
    else:
        plan.detour = call.compute
    return plan


class Call:
    """An op's `plan` for one sample, and what rules need to run it on `size` of them."""

    def __init__(self, op: Op, plan: Plan, key: Key) -> None:
        self.op, self.plan, self.key, self.size = op, plan, key, key[1]
        self.params, self.shape = plan.result.params, plan.result.shapes[0] or ()
        is_embedding = op.kernel == "take" and "by_count" in self.params
        families = ["embedding"] if is_embedding else [op.kernel, *type(op).__mro__]
        self.rule = next((RULES[family] for family in families if family in RULES), None)
        self._widened: Op | None = None

    def has(self, value: Any) -> bool:
        """Whether an operand differs between the samples."""
        return isinstance(value, Tensor) and self.key in value._spec.place.levels

    def front(self, tensor: Tensor) -> Tensor:
        """An operand's samples along a first dimension."""
        if self.has(tensor) and not mode.enabled:
            return peel(tensor)
        return unbatch(tensor, level_of(self.key))

    def align(self, value: Any, rank: int) -> Any:
        """An operand as it broadcasts against samples of `rank` dimensions."""
        if not self.has(value):
            return value
        samples, shape = self.front(value), value._layout.shape
        if len(shape) == rank:
            return samples
        return samples.view(self.size, *((1,) * rank + shape)[len(shape) :])

    def run(self, operands: Sequence[Any], shapes: list[Any] | None = None, **params: Any) -> Any:
        """The op with its checked `params` changed. By default its results get a batch size."""
        if self._widened is None:
            own = self.plan.result
            shapes = shapes or [(self.size, *shape) for shape in own.shapes if shape is not None]
            result = Result(shapes, own.dtypes, device=own.device, **self.params | params)
            self._widened = copy.copy(self.op)
            vars(self._widened).update(infer=lambda *args: result, _variants={})
        return apply(self._widened, *operands)

    def _apply_rule(self, args: Sequence[Any]) -> Any:
        before, mode.enabled = mode.enabled, False
        try:
            found = NotImplemented if self.rule is None else self.rule(self, *args)
            return _loop(self, args) if found is NotImplemented else found
        finally:
            mode.enabled = before

    def write(self, plan: Plan, args: Sequence[Any]) -> None:
        if not self.has(args[0]):
            raise RuntimeError(
                f"vmap: {self.op.name} cannot write in-place the values of each sample into a "
                "tensor that they share. Use an out-of-place op, or make it with x.new_zeros()."
            )
        self._apply_rule(args)
        counter(args[0]).version += 1

    def compute(self, args: Sequence[Any]) -> Any:
        op, plan, level = self.op, self.plan, level_of(self.key)
        if plan.detour is not None and (found := plan.detour(args)) is not None:
            return found
        wants_composite = plan.lacks_vjp and needs_grad(*flatten(args[: op.arity]))
        if wants_composite or (self.rule is None and op.composite is not None):
            return plan.decompose(args)
        if None in plan.result.shapes:
            raise RuntimeError(f"vmap: the shape of the result of {op.name} depends on the sample")
        if self.rule in _SHARING and not level.passes and not mode.saved_hooks:
            # Noted on all samples, so that a shared weight's gradient is not made for each.
            weights = [arg for arg in args[: op.arity] if not self.has(arg)]
            if needs_grad(*weights) and not self.params.get("by_count"):
                return batch(self._lay_out(self.rule(self, *args), 0), level)
        found = as_tuple(self._apply_rule(args))
        results = [cover(self._lay_out(r, index), level) for index, r in enumerate(found)]
        if mode.enabled and op.vjp is not None:
            plan.differentiate().record(results, args)
        return results[0] if len(op.outputs) == 1 else tuple(results)

    def _lay_out(self, samples: Tensor, index: int) -> Tensor:
        """A rule's result with the shape, dtype and strides that one sample's would have."""
        result, spec = self.plan.result, samples._spec
        shape, dtype = (self.size, *result.shapes[index]), result.dtypes[index]  # type: ignore[misc]
        if spec.shape != shape or spec.dtype is not dtype:
            samples = samples.reshape(shape).to(dtype)
        if index or result.order is None:
            return samples.contiguous()
        order = (0, *[dim + 1 for dim in result.order])
        return samples.permute(order).contiguous().permute(inverse(order))


def _loop(call: Call, args: Sequence[Any]) -> Any:
    op, result = call.op, call.plan.result
    operands, params = args[: op.arity], args[op.arity :]

    def run(index: int) -> Any:
        return apply(op, *_each(lambda t: peel(t)[index] if call.has(t) else t, operands), *params)

    rows = [as_tuple(run(index)) for index in range(call.size)]
    if isinstance(op, Write):
        return None
    return tuple([
        stack([row[k] for row in rows]) if rows else zeros(0, device=call.plan.device)
        for k in range(len(result.shapes))
    ])  # fmt: skip


def _elementwise(call: Call, *args: Any) -> Tensor:
    masks, kind = call.op.promotion.masks, call.params["kind"]  # type: ignore[attr-defined]
    operands = [call.align(arg, len(call.shape)) for arg in args]
    specs = [spec for spec in call.plan.operands[masks:] if type(spec) is Spec]
    if len({spec.dtype for spec in specs}) > 1 and not all(spec.shape for spec in specs):
        # A 0-d tensor counts for less in promotion, and a batch of them is not one.
        operands[masks:] = _each(lambda t: t.to(kind), operands[masks:])
    return apply(call.op, *operands)


def _along(call: Call, *args: Any) -> Any:
    """For ops along the `dim` or `dims` of operands of one rank."""
    specs, params = call.plan.specs, call.params
    if len({spec.ndim for spec in specs}) > 1:
        return NotImplemented
    operands = _each(call.front, args[: call.op.arity])
    if "dims" in params:
        return call.run(operands, dims=tuple([dim + 1 for dim in params["dims"]]))
    if isinstance(call.op, Reduction) and (params["dim"] is None or not specs[0].ndim):
        return call.run([operands[0].reshape(call.size, specs[0].numel())], dim=1)
    return call.run(operands, dim=params["dim"] + 1)


def _leading(call: Call, *args: Any) -> Any:
    """For ops on matrices, which take any dimensions before those."""
    operands = args[: call.op.arity]
    rank = max(t.ndim for t in operands)
    return call.run([call.front(t[(None,) * (rank - t.ndim)]) for t in operands])


def _fold(call: Call, *args: Any) -> Any:
    """For ops on a batch of images, into which the samples are merged."""
    operands = _each(lambda t: call.front(t).flatten(0, 1), args[: call.op.arity])
    shapes = [(call.size * shape[0], *shape[1:]) for shape in call.plan.result.shapes]  # type: ignore[index]
    return call.run(operands, shapes)


def _copy(call: Call, input: Tensor, *params: Any) -> Tensor:
    return apply(call.op, call.front(input), call.plan.place.dtype, call.plan.device)


def _gather(call: Call, input: Tensor, *params: Any) -> Tensor:
    """For `flip` and `repeat`."""
    if "dims" in call.params:
        return call.front(input).flip([dim + 1 for dim in call.params["dims"]])
    return apply(call.op, call.align(input, len(call.shape)), (1, *params[0]), *params[1:])


def _assign(call: Call, target: Tensor, source: Any, *params: Any) -> Tensor:
    return apply(call.op, call.front(target), call.align(source, target.ndim), *params)


def _matmul(call: Call, a: Tensor, b: Tensor) -> Tensor:
    a, b = a if a.ndim > 1 else a[None], b if b.ndim > 1 else b[:, None]
    is_outer = a.shape[-1] == 1 and a.dtype.itemsize > 2
    a, b = [call.align(t, max(a.ndim, b.ndim)) for t in (a, b)]
    return a * b if is_outer else product("matmul", a, b)


def _addmm(call: Call, input: Tensor, a: Tensor, b: Tensor, *factors: Any) -> Any:
    if a.ndim != 2 or b.ndim != 2:
        return NotImplemented
    return apply(call.op.named("baddbmm"), call.align(input, 2), *map(call.front, (a, b)), *factors)


def _linear(call: Call, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    if not call.has(weight) and not call.has(bias):
        return apply(call.op, call.front(input), weight, bias)
    result = _matmul(call, input, weight.mT)
    return result if bias is None else result + call.align(bias, max(input.ndim, 2))


def _into_channels(call: Call, images: Tensor) -> Tensor:
    return call.front(images).transpose(0, 1).flatten(1, 2)


def _convolution(call: Call, input: Tensor, weight: Tensor, bias: Any, *params: Any) -> Tensor:
    size, (count, channels, *sides) = call.size, call.shape
    if not call.has(weight) and not call.has(bias):
        images = call.front(input).flatten(0, 1)
        return call.run([images, weight, bias], [(size * count, channels, *sides)])  # type: ignore[no-any-return]
    operands = _each(lambda t: call.front(t).flatten(0, 1), [weight, bias])
    shape, groups = (count, size * channels, *sides), size * call.params["groups"]
    result: Tensor = call.run([_into_channels(call, input), *operands], [shape], groups=groups)
    return result.unflatten(1, (size, channels)).transpose(0, 1)


def _convolution_weight(call: Call, image: Tensor, dy: Tensor, *params: Any) -> Any:
    shape, groups = (call.size * call.shape[0], *call.shape[1:]), call.size * call.params["groups"]
    return call.run([_into_channels(call, t) for t in (image, dy)], [shape], groups=groups)


def _label_loss(call: Call, input: Tensor, target: Tensor, weight: Any, *params: Any) -> Any:
    if call.has(weight) or 0 in input.shape:
        return NotImplemented
    operands = [call.front(t).flatten(0, 1) for t in (input, target)]
    loss, shares, *logs = as_tuple(apply(call.op, *operands, weight, params[0], "none"))
    loss, shares = [t.reshape(call.size, target.numel()) for t in (loss, shares)]
    if params[1] == "none":
        return loss, shares, *logs
    total = shares.sum(1, keepdim=True) if params[1] == "mean" else 1
    return loss.sum(1, keepdim=True, dtype=shares.dtype) / total, shares / total, *logs


def _key(call: Call, index: Any) -> tuple[list[Any], Shape, Shape]:
    """The key for all samples. Also where its block's dimensions are, and where they belong."""
    pattern = call.params["pattern"]
    key = pattern.fill(index)
    if is_along(pattern.items):
        shape = pattern.picks.shape
        return [ALONG, *_each(lambda t: call.front(t.expand(shape)), key)], (), ()
    rank, start = max(t.ndim for t in key if t is not WHOLE), block_start([*pattern.picks.dims])
    samples = arange(call.size, device=call.plan.device).view(call.size, *[1] * rank)
    key = [samples, *[call.align(item, rank) for item in key]]
    return key, (*range(1, rank + 1),), (*range(start + 1, start + rank + 1),)


def _take(call: Call, input: Tensor, index: Any, *params: Any) -> Tensor:
    (key, found, wanted), pattern = _key(call, index), call.params["pattern"]
    source = call.front(input.reshape(pattern.shape))
    return apply(TAKE.named(call.op.name), source, key, pattern.picks.wraps).movedim(found, wanted)


def _embedding(call: Call, weight: Tensor, index: Tensor, *params: Any) -> Tensor:
    if call.has(weight):
        return _take(call, weight, index)
    return apply(call.op, weight, call.front(index), *params)


def _put(call: Call, target: Tensor, index: Any, values: Any, *params: Any) -> Tensor:
    (key, found, wanted), (pattern, reduce) = _key(call, index), call.params.values()
    shape, wraps = pattern.picks.shape, pattern.picks.wraps
    if isinstance(values, Tensor):
        values = values.view(values.shape[max(values.ndim - len(shape), 0) :])
        values = call.front(values.expand(shape)).movedim(wanted, found)
    return put(call.op.name, call.front(target), key, values, reduce, wraps=wraps)


_SHARING = {_matmul, _linear, _convolution, _embedding}
_KERNELS: dict[Callable[..., Any], str] = {
    _along: "cat cross fourier log_softmax_backward roll softmax_backward stack vecdot",
    _leading: "cholesky det eig eigh eigvalsh failed_minor geqrf inv lu_factor matrix_exp qr "
    "slogdet solve solve_triangular svd svdvals triangle",
    _fold: "columns fill_tiles fold max_pool max_unpool sum_tiles",
    _copy: "clone",
    _gather: "gather",
    _assign: "write",
    _matmul: "matmul",
    _addmm: "addmm",
    _linear: "linear",
    _convolution: "convolution",
    _convolution_weight: "convolution_weight",
    _label_loss: "cross_entropy nll_loss",
    _take: "take",
    _embedding: "embedding",
    _put: "put",
}
RULES: dict[Any, Callable[..., Any]] = {Elementwise: _elementwise, Reduction: _along}
"""By an op's kernel or class. A rule that returns `NotImplemented` leaves the op to the loop."""
RULES |= {kernel: rule for rule, kernels in _KERNELS.items() for kernel in kernels.split()}
