"""Layers whose weights take a few bits each, in MLX's format."""

from __future__ import annotations

import copy
from collections import defaultdict
from collections.abc import Callable
from typing import Any, TypeVar

from mpsarray import Tensor
from mpsarray.core.op import apply, apply_many
from mpsarray.nn import functional as F
from mpsarray.nn.functional._quantized import DEQUANTIZE, QUANTIZE, quantized_linear
from mpsarray.nn.modules import Embedding, Linear, Module
from mpsarray.nn.parameter import Parameter

__all__ = ["QuantizedEmbedding", "QuantizedLinear", "quantize"]

_M = TypeVar("_M", bound=Module)
_FORMATS = {"bits": (2, 3, 4, 5, 6, 8), "group_size": (32, 64, 128)}


def _check_format(name: str, **given: int) -> None:
    for key, value in given.items():
        if type(value) is not int or value not in _FORMATS[key]:
            raise ValueError(f"{name}: {key} must be one of {_FORMATS[key]}, got {value!r}")


def _pack(w: Tensor, group_size: int, bits: int) -> dict[str, Any]:
    """The attributes that stand for the matrix `w` in a quantised layer."""
    parts = [Parameter(t, False) for t in apply_many(QUANTIZE, w.detach(), group_size, bits)]
    names = "weight", "scales", "biases", "group_size", "bits"
    return dict(zip(names, [*parts, group_size, bits], strict=True))


class _Quantized(Module):
    """Has packed codes as its `weight`, and a scale and a bias for each group of them."""

    weight: Parameter
    scales: Parameter
    biases: Parameter
    group_size: int
    bits: int

    def _quantize(self, group_size: int, bits: int) -> None:
        name, width = type(self).__name__, self.weight.shape[1]
        _check_format(name, bits=bits, group_size=group_size)
        if width % group_size or not self.weight.is_floating_point():
            raise ValueError(
                f"{name}: expected floats in whole groups of {group_size}, "
                f"got rows of {width} {self.weight.dtype}"
            )
        for key, value in _pack(self.weight, group_size, bits).items():
            setattr(self, key, value)

    def dequantize(self) -> Tensor:
        """The matrix that the codes stand for."""
        return apply(DEQUANTIZE, self.weight, self.scales, self.biases, self.group_size, self.bits)

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, bits={self.bits}, group_size={self.group_size}"


class QuantizedLinear(_Quantized, Linear):
    """A `Linear` whose frozen weight takes `bits` bits an element. Gradients reach its input."""

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        device: Any = None,
        dtype: Any = None,
        *,
        bits: int = 4,
        group_size: int = 64,
    ) -> None:
        Linear.__init__(self, in_features, out_features, bias, device, dtype)
        self._quantize(group_size, bits)

    def forward(self, input: Tensor) -> Tensor:
        matrix = self.weight, self.scales, self.biases
        return quantized_linear(input, *matrix, self.bias, self.group_size, self.bits)


class QuantizedEmbedding(_Quantized, Embedding):
    """An `Embedding` whose frozen table takes `bits` bits an element."""

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        *,
        device: Any = None,
        dtype: Any = None,
        bits: int = 4,
        group_size: int = 64,
    ) -> None:
        shape = num_embeddings, embedding_dim
        Embedding.__init__(self, *shape, padding_idx, device=device, dtype=dtype)
        self._quantize(group_size, bits)

    def forward(self, input: Tensor) -> Tensor:
        rows = [
            F.embedding(input, part, self.padding_idx, scale_grad_by_freq=self.scale_grad_by_freq)
            for part in (self.weight, self.scales, self.biases)
        ]
        return apply(DEQUANTIZE, *rows, self.group_size, self.bits)


_SWAPS = {Linear: QuantizedLinear, Embedding: QuantizedEmbedding}


def _is_plain(layer: Any) -> bool:
    """Whether `layer` is a product with its weight or a lookup in it, and nothing else."""
    is_changed = "forward" in vars(layer) or vars(layer).get("max_norm") is not None
    return type(layer) in _SWAPS and not is_changed


def quantize(
    model: _M,
    bits: int = 4,
    group_size: int = 64,
    *,
    class_predicate: Callable[[str, Module], bool] | None = None,
) -> _M:
    """Swap each `Linear` and `Embedding` whose width `group_size` divides for a quantised one.

    Tied weights stay tied: they are quantised if all the layers that hold them can be.

    Args:
        model: Changed in place, and returned.
        bits: For each weight: 2, 3, 4, 5, 6 or 8.
        group_size: How many neighbours in a row share a scale and a bias: 32, 64 or 128.
        class_predicate: Given such a layer's path and the layer, says whether to swap it.

    >>> mp.nn.quantize(mp.nn.Sequential(mp.nn.Linear(128, 10)))[0].weight.shape == (10, 16)
    True
    """
    _check_format("quantize", bits=bits, group_size=group_size)
    if not isinstance(model, Module):
        raise TypeError(f"quantize: expected a Module, got {type(model).__name__}")
    holders: dict[int, list[tuple[str, Any, str]]] = defaultdict(list)
    for path, module in model.named_modules(remove_duplicate=False):
        for key, tensor in module._parameters.items():
            holders[id(tensor)].append((path, module, key))

    swaps: dict[Any, dict[str, Any]] = {}
    for tied in holders.values():
        if not all(key == "weight" and _is_plain(layer) for _, layer, key in tied):
            continue
        path, w = tied[0][0], tied[0][1].weight
        if w.shape[-1] % group_size or w.ndim != 2 or not w.is_floating_point():
            continue
        if class_predicate is None or all(class_predicate(*holder[:2]) for holder in tied):
            if not (w.is_meta or w.isfinite().all()):
                raise ValueError(f"quantize: the weight of {path or 'the layer'} has NaN or inf")
            swaps |= dict.fromkeys([layer for _, layer, _ in tied], _pack(w, group_size, bits))

    # A shallow copy keeps the layer's hooks, and leaves it whole for whoever else holds it.
    copies = {layer: layer if layer is model else copy.copy(layer) for layer in swaps}
    for layer, new in copies.items():
        new.__class__, new._parameters = _SWAPS[type(layer)], layer._parameters.copy()
        for key, value in swaps[layer].items():
            setattr(new, key, value)
    for parent in list(model.modules()):
        for key, child in list(parent._modules.items()):
            if child in copies:
                parent.add_module(key, copies[child])
    return model
