"""A tensor as text, in PyTorch's format."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from mpsarray.backends.protocol import HostArray
from mpsarray.backends.strided import Layout
from mpsarray.core import dtypes
from mpsarray.core.devices import get_default_device
from mpsarray.core.graph import history
from mpsarray.core.levels import plain
from mpsarray.core.shapes import as_int
from mpsarray.core.storage import Tensor, check_fits, host, on
from mpsarray.core.subclasses import STOCK_CLASSES
from mpsarray.ops.rules import as_exact_real

__all__ = ["set_printoptions"]


class _Options(NamedTuple):
    precision: int = 4
    threshold: float = 1000
    edgeitems: int = 3
    linewidth: float = 80
    sci_mode: bool | None = None


_PROFILES = {
    "default": _Options(),
    "short": _Options(precision=2, edgeitems=2),
    "full": _Options(threshold=math.inf),
}
_options = _Options()


def set_printoptions(
    precision: int | None = None,
    threshold: float | None = None,
    edgeitems: int | None = None,
    linewidth: float | None = None,
    profile: str | None = None,
    sci_mode: bool | None = None,
) -> None:
    """Change how tensors print, starting from a profile if one is named.

    A tensor of over `threshold` elements shows only `edgeitems` at each end of a dimension.
    `sci_mode` forces scientific notation on or off, until the next call.
    """
    global _options
    name = "set_printoptions"
    if profile is not None and profile not in _PROFILES:
        raise ValueError(f"{name}: profile must be one of {list(_PROFILES)}, got {profile!r}")
    old = _options if profile is None else _PROFILES[profile]
    new = _Options(
        old.precision if precision is None else as_int(name, precision),
        old.threshold if threshold is None else as_exact_real(name, "threshold", threshold),
        old.edgeitems if edgeitems is None else as_int(name, edgeitems),
        old.linewidth if linewidth is None else as_exact_real(name, "linewidth", linewidth),
        sci_mode,
    )
    if min(new.precision, new.edgeitems) < 0:
        raise ValueError(
            f"{name}: precision {new.precision} and edgeitems {new.edgeitems} must not be negative"
        )
    _options = new


def _read_visible(tensor: Tensor, cut: Sequence[bool]) -> HostArray:
    """The elements that are printed, read through one view in which a cut dimension is two."""
    shape, strides, offset = tensor._layout
    edge, dims = _options.edgeitems, []
    for size, stride, is_cut in zip(shape, strides, cut, strict=True):
        if size > 1:
            dims += [(2, (size - edge) * stride), (edge, stride)] if is_cut else [(size, stride)]
    corners = Layout(tuple(size for size, _ in dims), tuple(step for _, step in dims), offset)
    check_fits("repr", corners.shape, tensor._storage.place)
    return host(on(tensor._storage, corners)).ravel()


def _column(values: HostArray) -> tuple[list[str], int]:
    """Real values as text in one notation, and the width to which they are padded."""
    if values.dtype.kind in "biu":
        texts = [str(value) for value in values.tolist()]
        return texts, max(map(len, texts))
    numbers: list[float] = values.tolist()
    # Zeros, infinities and NaN have a say in neither the notation nor the width.
    telling = [0 < abs(number) < math.inf for number in numbers]
    sizes = [abs(number) for number, tells in zip(numbers, telling, strict=True) if tells]
    scientific = _options.sci_mode
    if sizes and scientific is None:
        least, most = min(sizes), max(sizes)
        scientific = most > 1e8 or least < 1e-4 or most / least > 1000
    if sizes and scientific:
        notation = f".{_options.precision}e"
    else:
        notation = "#.0f" if all(map(float.is_integer, sizes)) else f".{_options.precision}f"
    texts = [format(number, notation) for number in numbers]
    widths = [len(text) for text, tells in zip(texts, telling, strict=True) if tells]
    return texts, max(widths, default=1)


def _cells(values: HostArray) -> tuple[list[str], int]:
    """Each element as text, and the room that one takes in a line."""
    is_complex = values.dtype.kind == "c"
    texts, width = _column(values.real if is_complex else values)
    cells = [text.rjust(width) for text in texts]
    if is_complex:
        texts, more = _column(values.imag)
        cells = [f"{a}+{b}j".replace("+-", "-") for a, b in zip(cells, texts, strict=True)]
        width += more + 1
    return cells, width + len(", ")


def _chunks(items: list[str], size: int) -> list[list[str]]:
    return [items[at : at + size] for at in range(0, len(items), size)]


def _body(tensor: Tensor, margin: int) -> str:
    """The nested brackets, built from the innermost outward."""
    shape, edge = tensor._layout.shape, _options.edgeitems
    cut = [size > 2 * edge and math.prod(shape) > _options.threshold for size in shape]
    if any(cut) and not edge:
        return "[...]"
    items, room = _cells(_read_visible(tensor, cut))
    for depth, dim in enumerate(reversed(range(len(shape)))):
        indent = margin + dim
        newline = "," + "\n" * max(depth, 1) + " " * (indent + 1)
        groups, items = _chunks(items, 2 * edge if cut[dim] else shape[dim]), []
        for group in groups:
            if cut[dim]:
                group.insert(edge, "..." if depth else " ...")
            if not depth:
                fitting = max(1, int(min((_options.linewidth - indent) / room, len(group))))
                group = [", ".join(line) for line in _chunks(group, fitting)]
            items.append(f"[{newline.join(group)}]")
    return items[0]


def _remarks(tensor: Tensor) -> list[str]:
    """What the values alone do not tell."""
    shape, dtype, default = tensor._layout.shape, tensor.dtype, dtypes.get_default_dtype()
    remarks = [] if tensor.device is get_default_device() else [f"device='{tensor.device}'"]
    if tensor.is_meta:
        remarks = ["device='meta'", f"size={shape}"]
    elif (len(shape) != 1) if 0 in shape else not _options.edgeitems:
        remarks.append(f"size={shape}")
    evident = (
        () if 0 in shape or tensor.is_meta else (default.to_complex(), dtypes.int64, dtypes.bool)
    )
    if dtype is not default and dtype not in evident:
        remarks.append(f"dtype={dtype}")
    if (node := history(tensor)) is not None:
        remarks.append(f"grad_fn={node!r}" if node.links else "requires_grad=True")
    return remarks


class Methods:
    def __repr__(self: Any) -> str:
        if self._spec.place.levels:
            return f"BatchedTensor(shape={tuple(self.shape)}, samples=\n{plain(self)!r})"
        cls, is_empty = type(self), 0 in self._layout.shape
        opening = "tensor(" if cls in STOCK_CLASSES else f"{cls.__name__}("
        text = opening + (
            "..." if self.is_meta else "[]" if is_empty else _body(self, len(opening))
        )
        used = len(text.rpartition("\n")[2]) + 2
        for remark in _remarks(self):
            used += len(f", {remark}")
            if used > _options.linewidth:
                text, used = f"{text},\n{' ' * len(opening)}{remark}", len(opening + remark)
            else:
                text = f"{text}, {remark}"
        return text + ")"

    def __format__(self: Any, spec: str) -> str:
        is_number = not (self._layout.shape or self.is_meta)
        return format(self.item(), spec) if is_number else object.__format__(self, spec)
