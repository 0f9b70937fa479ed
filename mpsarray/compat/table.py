"""The names that libraries expect of PyTorch, and that need no code. Only the alias loads this.

Keys are paths below `torch`. No name is made on demand: libraries probe with `hasattr`, and choose
a fallback that works because a name is missing.
"""

from __future__ import annotations

import enum
import pkgutil
from collections.abc import Callable, Sequence
from dataclasses import make_dataclass
from datetime import timedelta
from typing import Any, NoReturn

import mpsarray as mp


def _marker(value: Any = None, /, *args: Any, **kwargs: Any) -> Any:
    """Its argument, or without one itself, so that it decorates with or without parentheses."""
    return _marker if value is None else value


def _answer(value: object) -> Callable[..., Any]:
    return lambda *args, **kwargs: value


class _Sized:
    """TorchScript's annotation for one number or several."""

    def __class_getitem__(cls, item: Any) -> Any:
        return item | Sequence[item]


def _placement(name: str, *fields: Any) -> type:
    return make_dataclass(name, fields, frozen=True)


_Shard = _placement("Shard", ("dim", int))
_PLACEMENTS = {
    "Shard": _Shard,
    "Replicate": _placement("Replicate"),
    "Partial": _placement("Partial", ("reduce_op", str, "sum")),
}
_NO = _answer(False)

CONSTANTS: dict[str, dict[str, Any]] = {
    "_C": {
        "DispatchKey": enum.Flag("DispatchKey", "AutocastCPU AutocastCUDA AutocastXPU"),
        "_get_privateuse1_backend_name": _answer("privateuseone"),
        "_get_tracing_state": _answer(None),
    },
    "_dynamo.config": {"cache_size_limit": 8, "capture_scalar_outputs": False},
    "_inductor.config": {"coordinate_descent_tuning": False, "fx_graph_cache": False},
    "_dynamo.utils": {"is_compile_supported": _NO},
    "autograd": {"_profiler_enabled": _NO},
    "amp": {"is_autocast_available": {"cpu", "cuda", "mps"}.__contains__},
    "backends.cpu": {"get_cpu_capability": _answer("DEFAULT")},
    "backends.cudnn": {"is_available": _NO, "version": _answer(None)},
    "backends.mkl": {"is_available": _NO},
    "backends.mkldnn": {"is_available": _NO},
    "backends.opt_einsum": {"enabled": False, "is_available": _NO, "strategy": None},
    "compiler": {"is_exporting": _NO},
    "cuda": {"is_current_stream_capturing": _NO},
    "distributed": dict.fromkeys(
        ["is_gloo_available", "is_mpi_available", "is_nccl_available", "is_torchelastic_launched"],
        _NO,
    ),
    "distributed.constants": {"default_pg_timeout": timedelta(minutes=30)},
    "distributed.tensor": _PLACEMENTS,
    "distributed.tensor.placement_types": _PLACEMENTS,
    "jit.annotations": {f"BroadcastingList{n}": _Sized for n in (1, 2, 3)},
    "mtia": {"is_available": _NO},
    "nn.attention.flex_attention": {"_DEFAULT_SPARSE_BLOCK_SIZE": 128},
    "nn.modules.module": {"_EXTRA_STATE_KEY_SUFFIX": "_extra_state"},
    "onnx.symbolic_helper": {"parse_args": _answer(_marker)},
    "profiler": {"kineto_available": _NO},
    "types": {
        "Device": mp.device | str | int | None,
        "Number": int | float | bool,
        "_bool": bool,
        "_device": mp.device,
        "_dtype": mp.dtype,
        "_float": float,
        "_int": int,
        "_layout": mp.layout,
        "_size": mp.Size | list[int] | tuple[int, ...],
    },
    "utils._python_dispatch": {"is_traceable_wrapper_subclass": _NO},
    "version": dict.fromkeys(["cuda", "hip", "xpu"]),
    "xpu": {"device_count": _answer(0), "is_available": _NO},
}
"""What is true here, as a value or as a function that returns it."""

_CHECKS = "_assert _assert_async _check _check_tensor_all _check_tensor_all_with _check_with"
_INITS = "constant dirac eye kaiming_normal kaiming_uniform normal orthogonal sparse uniform "
_INITS += "xavier_normal xavier_uniform"
_LOOPS = "abs addcdiv addcmul clamp_max clamp_min div exp log maximum minimum neg pow reciprocal "
_LOOPS += "sqrt sub"
SYNONYMS = {
    **{
        f"_foreach_{name}": f"mpsarray._internals:foreach.{name}"
        for name in [*_LOOPS.split(), *[f"{x}_" for x in _LOOPS.split()], "norm", "sign", "zero_"]
    },
    "_C._get_accelerator": "mpsarray._internals:get_accelerator",
    "_C._nn._parse_to": "mpsarray.nn.modules.module:parse_to",
    **{name: f"mpsarray._checks:{name}" for name in _CHECKS.split()},
    **{f"nn.init.{name}": f"mpsarray.nn.init:{name}_" for name in _INITS.split()},
    **{
        f"autograd.profiler.{name}": f"mpsarray.profiler:{name}"
        for name in ("EventList", "profile", "record_function")
    },
    "_softmax_backward_data": "mpsarray._internals:softmax_backward",
    "get_autocast_cpu_dtype": "mpsarray._internals:get_autocast_cpu_dtype",
    "get_autocast_gpu_dtype": "mpsarray._internals:get_autocast_gpu_dtype",
    "is_autocast_cpu_enabled": "mpsarray._internals:is_autocast_cpu_enabled",
    "legacy_contiguous_format": "mpsarray:contiguous_format",
    "sym_float": "builtins:float",
    "sym_int": "builtins:int",
    "sym_max": "builtins:max",
    "sym_min": "builtins:min",
    "cuda.random": "mpsarray.cuda",
    "_dynamo._trace_wrapped_higher_order_op.TransformGetItemToIndex": "contextlib:nullcontext",
    "_dynamo.OptimizedModule": "mpsarray.nn._compiled:CompiledModule",
    "_dynamo.eval_frame.OptimizedModule": "mpsarray.nn._compiled:CompiledModule",
    "_dynamo.is_compiling": "mpsarray.transforms.compile:is_compiling",
    "_sample_dirichlet": "mpsarray._internals:sample_dirichlet",
    "compiler.compile": "mpsarray:compile",
    "compiler.is_compiling": "mpsarray.transforms.compile:is_compiling",
    "compiler.is_dynamo_compiling": "mpsarray.transforms.compile:is_compiling",
    "jit.annotations.List": "typing:List",
    "nn.modules.module._IncompatibleKeys": "mpsarray.nn.modules._state:IncompatibleKeys",
    "storage.UntypedStorage": "mpsarray:UntypedStorage",
    "torch": "torch",
    "utils.data.dataloader._BaseDataLoaderIter": "mpsarray.utils.data.dataloader:_Batches",
    "utils.data.dataloader._MultiProcessingDataLoaderIter": (
        "mpsarray.utils.data._pool:WorkerBatches"
    ),
    "utils.hooks.RemovableHandle": "mpsarray.autograd.tensors:RemovableHandle",
    "utils.model_zoo.load_url": "mpsarray.hub:load_state_dict_from_url",
    "utils.model_zoo.tqdm": "tqdm:tqdm",
    "version.__version__": "torch:__version__",
}
"""Constants that are PyTorch's other names for what exists."""

MARKERS = {
    "_C": "DispatchKeySet _log_api_usage_once",
    "_dynamo": "allow_in_graph assume_constant_result disable graph_break mark_dynamic mark_static "
    "mark_static_address maybe_mark_dynamic reset",
    "_inductor": "cudagraph_mark_step_begin",
    "compiler": "allow_in_graph assume_constant_result cudagraph_mark_step_begin disable reset",
    "fx": "wrap",
    "jit": "_overload _overload_method _script_if_tracing interface",
    "onnx": "register_custom_op_symbolic",
}
"""Hints for a tracer, which return their argument. `compile` needs none of them."""

ABSENT = {
    "": "PyTorchFileReader ScriptModule Stream SymBool SymFloat SymInt",
    "_C": "Graph Value _TensorMeta",
    "_custom_ops": "get_ctx",
    "_higher_order_ops.associative_scan": "associative_scan",
    "ao.quantization": "DeQuantStub QuantStub",
    "autograd.profiler": "emit_nvtx",
    "cuda": "CUDAGraph Stream StreamContext graph",
    "distributed": "DeviceMesh all_gather_into_tensor all_to_all_single get_process_group_ranks",
    "distributed._composable.fsdp": "FSDPModule fully_shard",
    "distributed._functional_collectives": "all_to_all_single_autograd wait_tensor",
    "distributed._tensor": "DTensor",
    "distributed.algorithms.join": "Join",
    "distributed.device_mesh": "DeviceMesh init_device_mesh",
    "distributed.fsdp": "CPUOffload CPUOffloadPolicy FSDPModule FullyShardedDataParallel "
    "MixedPrecisionPolicy ShardingStrategy",
    "distributed.fsdp.fully_sharded_data_parallel": "FullyShardedDataParallel",
    "distributed.fsdp.wrap": "transformer_auto_wrap_policy",
    "distributed.tensor": "DTensor distribute_tensor",
    "distributed.tensor._utils": "compute_local_shape_and_global_offset",
    "distributed.tensor.placement_types": "_StridedShard",
    "distributions.relaxed_bernoulli": "RelaxedBernoulli",
    "distributions.wishart": "Wishart",
    "export": "ExportedProgram export",
    "fx": "Graph GraphModule Node Tracer symbolic_trace",
    "fx.graph_module": "_CodeOnlyModule _USER_PRESERVED_ATTRIBUTES_KEY _copy_attr",
    "fx.node": "Node Target",
    "fx.proxy": "Proxy",
    "hub": "help list load",
    "jit": "ScriptFunction ScriptModule",
    "nn.attention.flex_attention": "AuxRequest BlockMask create_block_mask flex_attention",
    "nn.utils.prune": "BasePruningMethod L1Unstructured LnStructured RandomStructured "
    "RandomUnstructured global_unstructured l1_unstructured ln_structured random_structured "
    "random_unstructured remove",
    "onnx.symbolic_opset11": "select squeeze unsqueeze",
    "profiler": "tensorboard_trace_handler",
}
"""What can be imported, subclassed or named in `isinstance` and annotations, and raises if used."""


def list_paths(rows: dict[str, Any]) -> list[str]:
    """The path of each name in `CONSTANTS`, `MARKERS` or `ABSENT`."""
    return [
        f"{home}.{name}".lstrip(".")
        for home, names in rows.items()
        for name in (names.split() if isinstance(names, str) else names)
    ]


_MARKERS = set(list_paths(MARKERS))
PATHS = {*list_paths(CONSTANTS), *SYNONYMS, *_MARKERS, *list_paths(ABSENT)}
MODULES = {path.rsplit(".", n + 1)[0] for path in PATHS for n in range(path.count("."))}


def make(path: str) -> Any:
    """The value for one of `PATHS`."""
    home, _, name = path.rpartition(".")
    if name in CONSTANTS.get(home, ()):
        return CONSTANTS[home][name]
    if path in SYNONYMS:
        return pkgutil.resolve_name(SYNONYMS[path])
    if path in _MARKERS:
        return _marker

    def refuse(*args: Any, **kwargs: Any) -> NoReturn:
        raise NotImplementedError(f"mpsarray lacks torch.{path}")

    return type(name, (), {"__new__": refuse, "__module__": f"torch.{home}".rstrip(".")})
