"""Assembles the shaders for Metal or CUDA, and launches one variant on one plan."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache, partial
from importlib.resources import files
from typing import Any

import mlx.core as mx

from mpsarray.backends.strided import Shape
from mpsarray.kernels.plans import Plan

Launch = Callable[..., mx.array]

_BITS = {1: mx.uint8, 2: mx.uint16, 4: mx.uint32, 8: mx.uint64}


def _source(*names: str) -> str:
    folder = files("mpsarray.kernels") / "shaders"
    return "\n".join((folder / name).read_text() for name in names)


class Target:
    """A shading language, "metal" or "cuda", with the MLX function that builds its kernels."""

    def __init__(self, language: str, build: Callable[..., Any]) -> None:
        self.language, self._build = language, build
        self.verdicts: dict[tuple[Any, ...], bool] = {}
        """For each variant used so far, whether it compiled and matched plain ops."""

    @cache  # noqa: B019  (a target lives as long as the process)
    def _kernel(self, op: str, walk: str) -> Any:
        return self._build(
            name=f"mpsarray_{op}_{walk}",
            input_names=["words", "a", "b", "c"],
            output_names=["out"],
            header=_source(f"prelude_{self.language}.h", "strided.h", f"{op}.h"),
            source=_source("entry.inc", f"{walk}.inc"),
        )

    def prepare(self, op: str, plan: Plan, shape: Shape, dtypes: Sequence[mx.Dtype]) -> Launch:
        """`op` on three arrays of these dtypes, none of them 0-d. The result has the first's."""
        variant, first, last = plan.variant, dtypes[0], dtypes[2]
        types = {"T": first, "W": last, "B": _BITS[first.size], "C": _BITS[last.size]}
        words = mx.array(plan.words, mx.int64 if variant.wide_index else mx.int32)
        kernel = partial(
            self._kernel(op, variant.walk),
            template=[*types.items(), ("I", words.dtype), *list(variant._asdict().items())[2:]],
            grid=(plan.groups * variant.THREADS, 1, 1),
            threadgroup=(variant.THREADS, 1, 1),
            output_shapes=[shape],
            output_dtypes=[first],
        )
        return lambda *arrays: kernel(inputs=[words, *arrays])[0]
