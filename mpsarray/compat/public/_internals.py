"""Private and older functions of PyTorch that libraries call. The table gives them their names."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import mpsarray as mp
from mpsarray import Tensor
from mpsarray.ops.foreach import Tensors, _rows

get_autocast_cpu_dtype = partial(mp.get_autocast_dtype, "cpu")
get_autocast_gpu_dtype = partial(mp.get_autocast_dtype, "cuda")
is_autocast_cpu_enabled = partial(mp.is_autocast_enabled, "cpu")


def get_accelerator() -> mp.device:
    return mp.accelerator.current_accelerator() or mp.device("cpu")


def sample_dirichlet(concentration: Tensor) -> Tensor:
    return mp.distributions.Dirichlet(concentration, validate_args=False).sample()


def softmax_backward(grad_output: Tensor, output: Tensor, dim: int, input_dtype: Any) -> Tensor:
    product = grad_output * output
    return (product - output * product.sum(dim, keepdim=True)).to(input_dtype)


class _Loops:
    """Each method of `Tensor`, as a `_foreach` function."""

    def __getattr__(self, name: str) -> Callable[..., Tensors]:
        method = name.replace("maximum", "clamp_min").replace("minimum", "clamp_max")

        def loop(tensors: Tensors, /, *operands: Any, **options: Any) -> Tensors:
            results = []
            if "ord" in options:
                options["p"] = options.pop("ord")
            for tensor, *args in _rows(f"_foreach_{name}", tensors, *operands):
                if len(args) == 3:  # The factor of `addcmul` and `addcdiv`.
                    options["value"] = args.pop()
                results.append(getattr(tensor, method)(*args, **options))
            return tensors if name.endswith("_") else tuple(results)

        return loop


foreach = _Loops()
