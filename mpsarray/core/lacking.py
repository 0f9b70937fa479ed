"""Tells a program that asks for one of PyTorch's tensor attributes that mpsarray lacks it.

A `__getattr__` on `Tensor` would stop Python 3.11 from specializing every read of a slot. So each
name has a descriptor that raises, on a last base class that `dir` and `help` cannot look into.
"""

from __future__ import annotations

from types import MappingProxyType
from typing import Any

_NAMES = """
    apply_ as_strided_scatter ccol_indices chalf coalesce col_indices const_data_ptr crow_indices
    dense_dim dequantize dim_order eig get_device grad_dtype hardshrink hash_tensor index indices
    int_repr ipu is_coalesced is_conj is_distributed is_inference is_ipu is_maia is_mkldnn is_mtia
    is_neg is_nonzero is_pinned is_same_size is_set_to is_shared is_signed is_sparse_csr is_vulkan
    is_xla lstsq map2_ map_ module_load mtia name output_nr prelu q_per_channel_axis
    q_per_channel_scales q_per_channel_zero_points q_scale q_zero_point qscheme record_stream
    register_post_accumulate_grad_hook reinforce resize resize_ resize_as resize_as_
    resize_as_sparse_ row_indices set_ share_memory_ slice_inverse smm solve sparse_dim sparse_mask
    sparse_resize_ sparse_resize_and_clear_ sspaddmm storage storage_type symeig to_mkldnn
    to_padded_tensor to_sparse to_sparse_bsc to_sparse_bsr to_sparse_coo to_sparse_csc to_sparse_csr
    unsafe_split_with_sizes values volatile xpu"""


class _Absent:
    def __init__(self, name: str) -> None:
        self.name = name

    def __get__(self, instance: object, owner: type) -> Any:
        try:  # A subclass may have mixed in a later base that has the name.
            return getattr(super(Lacking, owner if instance is None else instance), self.name)
        except AttributeError:
            raise AttributeError(f"mpsarray lacks Tensor.{self.name}", name=self.name) from None


class _Unlisted(type):
    @property  # type: ignore[misc]
    def __dict__(cls) -> Any:  # type: ignore[override]
        return MappingProxyType({})


Lacking: Any = _Unlisted(
    "Lacking", (), {"__slots__": (), **{name: _Absent(name) for name in _NAMES.split()}}
)
"""Append it to `__bases__`: in a class statement, it would pass its metaclass on."""
