"""The summaries that tensorboardX lacks, or makes otherwise than PyTorch."""

from __future__ import annotations

from typing import Any

import numpy as np
from tensorboardX import summary
from tensorboardX.proto.plugin_hparams_pb2 import HParamsPluginData
from tensorboardX.proto.summary_pb2 import Summary

import mpsarray as mp
from mpsarray.core.dtypes import widen
from mpsarray.utils._pytree import tree_map_only

__all__ = ["hparams"]

_FIELDS = {
    **dict.fromkeys(("uint8", "int8", "int16", "int32"), ("", "int_val")),
    "bool": ("", "bool_val"),
    "int64": ("", "int64_val"),
    "float32": ("FLOAT", "float_val"),
    "float64": ("DOUBLE", "double_val"),
    "complex64": ("", "scomplex_val"),
    "complex128": ("", "dcomplex_val"),
}
"""For each dtype, TensorBoard's name for it if that differs, and the field for its values."""


def to_numpy(tree: Any) -> Any:
    """`tree` with an array in place of each tensor."""
    return tree_map_only(mp.Tensor, lambda t: t.to(widen(t.dtype)).numpy(force=True), tree)


def to_pixels(images: Any) -> Any:
    """Bytes, with floats clipped to [0, 1] where tensorboardX would let them wrap around."""
    x = np.asarray(to_numpy(images))
    return x if x.dtype == np.uint8 else (x.astype(np.float32) * 255).clip(0, 255).astype(np.uint8)


def tensor_summary(values: Any, plugin: str) -> Any:
    """An array, for TensorBoard's plugin of that name."""
    if values.dtype.name not in _FIELDS:
        raise ValueError(f"SummaryWriter: TensorBoard has no tensors of {values.dtype}")
    name, field = _FIELDS[values.dtype.name]
    tensor = {
        "dtype": f"DT_{name or values.dtype.name.upper()}",
        "tensor_shape": {"dim": [{"size": size} for size in values.shape]} if values.ndim else None,
        field: values.ravel().view(values.real.dtype).tolist(),
    }
    return Summary(value=[{"tensor": tensor, "metadata": {"plugin_data": {"plugin_name": plugin}}}])


def hparams(
    hparam_dict: dict[str, Any],
    metric_dict: dict[str, Any],
    hparam_domain_discrete: dict[str, list[Any]] | None = None,
) -> tuple[Any, Any, Any]:
    """The summaries of an experiment, of a session's start and of its end."""
    if not (isinstance(hparam_dict, dict) and isinstance(metric_dict, dict)):
        raise TypeError("hparams: hparam_dict and metric_dict must be dicts")
    values = {k: v.item() if hasattr(v, "item") else v for k, v in hparam_dict.items()}
    for key, value in values.items():
        if not isinstance(value, int | float | str | None):
            raise ValueError(
                f"hparams: {key} must be a number, a string or a tensor of one element"
            )
    experiment, start, end = summary.hparams(values, metric_dict)
    plugin = experiment.value[0].metadata.plugin_data
    content = HParamsPluginData.FromString(plugin.content)
    infos = {info.name: info for info in content.experiment.hparam_infos}
    for key, domain in (hparam_domain_discrete or {}).items():
        if key not in infos or not all(isinstance(item, type(values[key])) for item in domain):
            raise TypeError(f"hparams: the domain of {key} must list values like its own")
        infos[key].domain_discrete.extend(domain)
    plugin.content = content.SerializeToString()
    return experiment, start, end
