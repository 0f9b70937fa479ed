"""The op table leaves nothing out, and its page in the docs is current."""

import gc
import importlib
import inspect
import operator

import pytest
import torch

import mpsarray as mp
from docs import generate_ops
from mpsarray.backends.choice import MLX
from mpsarray.backends.numpy.adapter import NUMPY
from mpsarray.core.op import Op
from mpsarray.testing import table
from mpsarray.testing.forms import forms_of
from mpsarray.testing.rows import find

NAMESPACES = ("", "Tensor.", "linalg.", "fft.", "special.", "nn.functional.")
NOT_OPS = {
    "settings": """
        backend_name set_backend get_default_device set_default_device get_default_dtype
        set_default_dtype get_num_threads set_num_threads set_printoptions
        use_deterministic_algorithms are_deterministic_algorithms_enabled
        is_deterministic_algorithms_warn_only_enabled""",
    "the random state": "manual_seed seed initial_seed get_rng_state set_rng_state",
    "mixed precision": """
        is_autocast_enabled get_autocast_dtype get_float32_matmul_precision
        set_float32_matmul_precision""",
    "files, transforms and the alias": "save load vmap alias_torch",
    "rules about dtypes": "can_cast promote_types",
    "where a tensor is": "Tensor.device Tensor.is_cpu Tensor.is_cuda Tensor.is_meta Tensor.is_mps",
    "its class and layout": "Tensor.as_subclass Tensor.to_dense",
    "autograd's controls": """
        is_anomaly_enabled
        is_grad_enabled is_inference_mode_enabled Tensor.backward Tensor.data Tensor.detach_
        Tensor.grad Tensor.grad_fn Tensor.is_leaf Tensor.register_hook Tensor.requires_grad
        Tensor.requires_grad_ Tensor.retain_grad Tensor.retains_grad""",
    "raw bytes": "frombuffer Tensor.untyped_storage",
}
MLX_SHORTCUTS = {
    "call",
    "gather_at",
    "rotate_halves",
    "strided_lerp",
    "view_at",
    "write_at",
}
"""Primitives that are called only once the backend is known to have them."""


def public_names():
    """Every public function, method and property of the namespaces that hold ops."""
    for prefix in NAMESPACES:
        space = operator.attrgetter(prefix[:-1])(mp) if prefix else mp
        for name in getattr(space, "__all__", dir(space)):
            value = getattr(space, name)
            is_function = callable(value) and not inspect.isclass(value)
            if not name.startswith("_") and (is_function or isinstance(value, property)):
                yield prefix + name


def covered_names():
    """The names that rows call, and other names of the very same functions."""
    names = {name for row in table.rows() for name in (row.name, *[f.name for f in forms_of(row)])}
    functions = {find(mp, name) for name in names}
    return {name for name in public_names() if name in names or find(mp, name) in functions}


def test_every_public_op_has_a_row():
    not_ops = set(" ".join(NOT_OPS.values()).split())
    assert sorted(set(public_names()) - covered_names() - not_ops) == []
    assert sorted(not_ops - set(public_names())) == [], "these no longer exist"


def test_every_public_op_has_the_method_that_pytorch_gives_it():
    wanted = [name for name in covered_names() if hasattr(torch.Tensor, name)]
    assert sorted(name for name in wanted if not hasattr(mp.Tensor, name)) == []


def test_a_new_op_is_seen_to_lack_a_row(monkeypatch):
    monkeypatch.setattr(mp.Tensor, "planted", lambda self: self, raising=False)
    assert "Tensor.planted" in set(public_names()) - covered_names()


def test_every_mlx_primitive_has_a_numpy_twin():
    importlib.import_module("mpsarray.optim")  # Its NumPy primitives are registered on first use.
    # A fused kernel needs none, since its composite serves where a backend lacks it.
    fused = {op.kernel for op in gc.get_objects() if issubclass(type(op), Op) and op.composite}
    alone = {name.removesuffix("_backward") for name in MLX.primitives.keys() - NUMPY.primitives}
    assert sorted(alone - fused - MLX_SHORTCUTS) == []


@pytest.mark.parametrize("backend", ["mlx"], indirect=True)
def test_the_page_of_ops_is_current(backend, monkeypatch):
    monkeypatch.setattr("mpsarray.kernels.gpu.target", None)  # A first use would count as a wait.
    old, new = generate_ops.PAGE.read_text().splitlines(), generate_ops.page().splitlines()
    is_current = old == new
    assert is_current, f"run: python -m docs.generate_ops, for {sorted({*old} ^ {*new})}"
