"""The choice between attention's fused kernel and its plain formula."""

from __future__ import annotations

import contextlib
import enum
from collections.abc import Iterator

__all__ = ["SDPBackend", "sdpa_kernel"]


class SDPBackend(enum.Enum):
    """The kernels that PyTorch chooses among. All but `MATH` name our one fused kernel."""

    MATH = 0
    FLASH_ATTENTION = 1
    EFFICIENT_ATTENTION = 2
    CUDNN_ATTENTION = 3


allowed = dict.fromkeys(SDPBackend, True)


def may_fuse() -> bool:
    """Whether attention may take a fused kernel. It raises if it may take none at all."""
    math, *fused = allowed.values()
    if not (math or any(fused)):
        raise RuntimeError("scaled_dot_product_attention: every kernel has been disabled")
    return any(fused)


@contextlib.contextmanager
def sdpa_kernel(
    backends: SDPBackend | list[SDPBackend], set_priority: bool = False
) -> Iterator[None]:
    """A block in which attention takes only `backends`, or with `set_priority` the first one."""
    chosen = backends if isinstance(backends, list) else [backends]
    if not all(isinstance(backend, SDPBackend) for backend in chosen):
        raise TypeError(f"sdpa_kernel: expected an SDPBackend or a list of them, got {backends!r}")
    before = dict(allowed)
    try:
        allowed.update({key: key in (chosen[:1] if set_priority else chosen) for key in allowed})
        yield
    finally:
        allowed.update(before)
