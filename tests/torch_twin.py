"""Builds one layer, or calls one function, in mpsarray and in PyTorch, and compares the two.

    check_layer(lambda nn: nn.Linear(3, 2), randn(4, 3), second=True)
    check_function(lambda F, x, w: F.linear(x, w), randn(4, 3), randn(2, 3))
    check_error(lambda F, x: F.dropout(x, 2.0), randn(3), match="got 2.0")

NumPy arrays among the arguments, also inside tuples, lists and dicts, become tensors. Those of
floating point require gradients, unless they are wrapped in `fixed`.
"""

import zlib

import numpy as np
import pytest
import torch

import mpsarray as mp


class _Fixed(np.ndarray):
    """An array whose tensor requires no gradient."""


def fixed(array):
    return np.asarray(array).view(_Fixed)


def randn(*shape, seed=0, dtype=np.float32):
    """Normal values that depend only on the shape and the seed."""
    rng = np.random.default_rng([seed, zlib.crc32(repr(shape).encode())])
    return np.asarray(rng.standard_normal(shape), dtype)


def _tensor(lib, array, strided):
    """With `strided`, a view with gaps, an offset and its dimensions in reverse order."""
    array = np.asarray(array)
    if not strided or not array.ndim:
        return lib.tensor(array)
    padded = np.stack([np.zeros_like(array.T), array.T], -1)
    return lib.tensor(padded)[..., 1].permute(*reversed(range(array.ndim)))


def converted(lib, value, strided=False, leaves=None):
    """`value` with tensors of `lib` for its arrays. Those that require gradients join `leaves`."""
    if isinstance(value, np.ndarray):
        tensor = _tensor(lib, value, strided)
        if leaves is not None and value.dtype.kind in "fc" and not isinstance(value, _Fixed):
            leaves.append(tensor.requires_grad_())
        return tensor
    if type(value) in (tuple, list):
        return type(value)(converted(lib, item, strided, leaves) for item in value)
    if type(value) is dict:
        return {key: converted(lib, item, strided, leaves) for key, item in value.items()}
    return value


def _tensors(value):
    if isinstance(value, tuple | list):
        return [tensor for item in value for tensor in _tensors(item)]
    return [value] if isinstance(value, mp.Tensor | torch.Tensor) else []


def _values(tensor):
    tensor = tensor.detach().cpu()
    return (tensor.float() if "bfloat16" in str(tensor.dtype) else tensor).numpy(force=True)


def assert_same(ours, theirs, tol=1e-5, what="result"):
    """Compare structure, shapes, dtypes and values, these relative to the largest of them."""
    if isinstance(theirs, torch.Tensor):
        assert isinstance(ours, mp.Tensor), what
        assert tuple(ours.shape) == tuple(theirs.shape), what
        assert str(ours.dtype).split(".")[-1] == str(theirs.dtype).split(".")[-1], what
        got, want = _values(ours), _values(theirs)
        if want.dtype.kind in "fc":
            scale = max(1.0, float(np.abs(want[np.isfinite(want)]).max(initial=0)))
            np.testing.assert_allclose(got, want, rtol=tol, atol=tol * scale, err_msg=what)
        else:
            np.testing.assert_array_equal(got, want, err_msg=what)
    elif isinstance(theirs, dict):
        assert list(ours) == list(theirs), what
        for key in theirs:
            assert_same(ours[key], theirs[key], tol, f"{what}[{key!r}]")
    elif isinstance(theirs, tuple | list):
        assert len(ours) == len(theirs), what
        for index, pair in enumerate(zip(ours, theirs, strict=True)):
            assert_same(*pair, tol, f"{what}[{index}]")
    else:
        assert ours == theirs, what


def _gradients(lib, outputs, leaves, create_graph):
    """The gradients of a random projection of `outputs`, with zeros where none flows."""
    pairs = [
        (output, lib.tensor(randn(*output.shape, seed=index + 1)).to(output.dtype))
        for index, output in enumerate(outputs)
        if output.requires_grad
    ]
    found = [None] * len(leaves)
    if pairs and leaves:
        roots, seeds = zip(*pairs, strict=True)
        found = lib.autograd.grad(
            roots, leaves, seeds, retain_graph=True, create_graph=create_graph, allow_unused=True
        )
    return [lib.zeros_like(x) if g is None else g for g, x in zip(found, leaves, strict=True)]


def _observe(lib, function, parameters, args, kwargs, strided, second):
    leaves = [parameter for parameter in parameters if parameter.requires_grad]
    args, kwargs = converted(lib, (args, kwargs), strided, leaves)
    result = function(*args, **kwargs)
    outputs = _tensors(result)
    seen = {"output": result, "requires_grad": [output.requires_grad for output in outputs]}
    seen["gradients"] = _gradients(lib, outputs, leaves, False)
    if second:
        seen["recorded gradients"] = first = _gradients(lib, outputs, leaves, True)
        seen["second gradients"] = _gradients(lib, first, leaves, False)
    seen["arguments"] = _tensors([args, list(kwargs.values())])
    return seen


def check_function(call, *args, second=False, tol=1e-5, **kwargs):
    """Compare `call(nn.functional, *args, **kwargs)`, on contiguous and on strided input."""
    for strided in (False, True):
        ours, theirs = [
            _observe(lib, call, [], (lib.nn.functional, *args), kwargs, strided, second)
            for lib in (mp, torch)
        ]
        assert_same(ours, theirs, tol, f"strided={strided} ")


def twins(build):
    """`build(nn)` in mpsarray and in PyTorch, with the same weights, none of them 0 or 1."""
    torch.manual_seed(0)
    ours, theirs = build(mp.nn), build(torch.nn)
    with torch.no_grad():
        for parameter in theirs.parameters():
            parameter += 0.1 * torch.randn_like(parameter)
    state = theirs.state_dict()
    assert list(ours.state_dict()) == list(state)
    ours.load_state_dict({key: mp.tensor(_values(value)) for key, value in state.items()})
    return ours, theirs


def check_layer(build, *args, second=False, tol=1e-5, modes=(True, False), **kwargs):
    """Compare the layer `build(nn)`, in each of the training `modes`, and return both twins."""
    ours, theirs = twins(build)
    assert repr(ours) == repr(theirs)
    for kind in ("named_parameters", "named_buffers"):
        assert_same(dict(getattr(ours, kind)()), dict(getattr(theirs, kind)()), 0, kind)
    for training in modes:
        for strided in (False, True):
            seen = [
                _observe(
                    lib, layer.train(training), layer.parameters(), args, kwargs, strided, second
                )
                | {"state": layer.state_dict()}
                for lib, layer in ((mp, ours), (torch, theirs))
            ]
            assert_same(*seen, tol, f"training={training} strided={strided} ")
    return ours, theirs


def check_error(call, *args, match=None, namespace="functional", **kwargs):
    """`call(F, ...)`, or `call(nn, ...)` for `namespace="nn"`, raises what PyTorch raises."""

    def run(lib):
        space = lib.nn if namespace == "nn" else lib.nn.functional
        call(space, *converted(lib, args), **converted(lib, kwargs))

    with pytest.raises(Exception) as theirs:
        run(torch)
    with pytest.raises(theirs.type, match=match):
        run(mp)
