"""PyTorch's CUDA flags. Those of `matmul` only permit a loss of precision, which is never taken."""

from __future__ import annotations

from contextlib import AbstractContextManager
from functools import partial
from itertools import compress
from types import SimpleNamespace

from mpsarray.backends import choice
from mpsarray.nn.attention import SDPBackend, allowed, sdpa_kernel

matmul = SimpleNamespace(
    allow_tf32=False,
    allow_fp16_reduced_precision_reduction=False,
    allow_bf16_reduced_precision_reduction=False,
)

enable_math_sdp, enable_flash_sdp, enable_mem_efficient_sdp, enable_cudnn_sdp = (
    partial(allowed.__setitem__, backend) for backend in SDPBackend
)
math_sdp_enabled, flash_sdp_enabled, mem_efficient_sdp_enabled, cudnn_sdp_enabled = (
    partial(allowed.__getitem__, backend) for backend in SDPBackend
)


def is_built() -> bool:
    """Whether MLX computes on one of NVIDIA's GPUs here."""
    return choice.GPU == "cuda"


def sdp_kernel(
    enable_flash: bool = True,
    enable_math: bool = True,
    enable_mem_efficient: bool = True,
    enable_cudnn: bool = True,
) -> AbstractContextManager[None]:
    """The older spelling of `nn.attention.sdpa_kernel`."""
    flags = enable_math, enable_flash, enable_mem_efficient, enable_cudnn
    return sdpa_kernel(list(compress(SDPBackend, flags)))
