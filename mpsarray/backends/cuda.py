"""PyTorch's CUDA flags. They can be set and read, and change nothing: float32 stays float32."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from types import SimpleNamespace

from mpsarray.backends import choice

matmul = SimpleNamespace(
    allow_tf32=False,
    allow_fp16_reduced_precision_reduction=False,
    allow_bf16_reduced_precision_reduction=False,
)


def is_built() -> bool:
    """Whether MLX computes on one of NVIDIA's GPUs here."""
    return choice.GPU == "cuda"


@contextlib.contextmanager
def sdp_kernel(
    enable_flash: bool = True,
    enable_math: bool = True,
    enable_mem_efficient: bool = True,
    enable_cudnn: bool = True,
) -> Iterator[None]:
    """The older spelling of `nn.attention.sdpa_kernel`."""
    yield
