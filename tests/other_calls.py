"""One valid call of each public function and class that is not in the op table.

Arguments are chosen by their names, so that a new function is reached without being listed. An
object is also put to use, since a bad argument may only show then.
"""

import contextlib
import functools
import inspect
import io
import math
import pkgutil
import re

import numpy as np

import mpsarray as mp
from mpsarray.testing.rows import Call


def _x(*shape):
    return np.linspace(0.1, 0.9, math.prod(shape), dtype=np.float32).reshape(shape)


_MATRIX = np.float32([[0.75, 0.25], [0.25, 0.5]])
_INDICES = np.array([1, 0])
_BY_NAME = {
    "A condition ext_tensor input loc low obj tensor x x1 x2": _MATRIX,
    "high scale": _MATRIX + 1,
    "arrays arrays_and_dtypes batch parameters params sequences tensors": [_MATRIX, _MATRIX],
    "dtype from_ to type": mp.float32,
    "shape": (2, 2),
    "axes": (1, 0),
    "indices permutation": _INDICES,
    "lengths": [2, 1],
    "milestones": [1],
    "source destination": 0,
    "gamma max_lr sparsity": 0.5,
    "kind": "real floating",
    "nonlinearity": "relu",
    "lr_lambda": lambda step: 0.5,
}
"""The value of a required parameter. Any other gets 2."""
_VALUES = {name: value for names, value in _BY_NAME.items() for name in names.split()}
_SPACES = """array_api array_api.linalg array_api.fft nn nn.init nn.utils nn.utils.rnn optim
    optim.lr_scheduler distributions"""
_SPECIAL = {
    "array_api.cumulative_prod": Call(_x(3)),
    "array_api.cumulative_sum": Call(_x(3)),
    "array_api.imag": Call(_x(3) * 1j),
    "array_api.meshgrid": Call(_x(3), _x(2)),
    "array_api.linalg.outer": Call(_x(3), _x(2)),
    "array_api.iinfo": Call(mp.int8),
    "array_api.linalg.cross": Call(_x(3), _x(3)),
    "array_api.searchsorted": Call(_x(3), _x(2)),
    "array_api.squeeze": Call(_x(1, 2), 0),
    "array_api.take": Call(_x(3), _INDICES),
    "array_api.take_along_axis": Call(_x(3), _INDICES),
    "distributions.Bernoulli": Call(_MATRIX),
    "distributions.Categorical": Call(_MATRIX),
    "distributions.Dirichlet": Call(_MATRIX),
    "distributions.MultivariateNormal": Call(_x(2), _MATRIX),
    "distributions.NegativeBinomial": Call(2, _MATRIX),
    "distributions.OneHotCategorical": Call(_MATRIX),
    "distributions.OneHotCategoricalStraightThrough": Call(_MATRIX),
    "nn.FractionalMaxPool2d": Call(2, 2),
    "nn.FractionalMaxPool3d": Call(2, 2),
    "nn.QuantizedEmbedding": Call(2, 64),
    "nn.QuantizedLinear": Call(64, 2),
    "nn.Fold": Call(2, 1),
    "nn.GRU": Call(2, 2, 2),
    "nn.LSTM": Call(2, 2, 2),
    "nn.Transformer": Call(2, 2, 1, 1, 2),
    "nn.Unflatten": Call(0, (1, 2)),
    "nn.Upsample": Call(3),
    "nn.UpsamplingBilinear2d": Call(3),
    "nn.UpsamplingNearest2d": Call(3),
    "nn.init.dirac_": Call(_x(2, 2, 3)),
    "nn.utils.clip_grads_with_norm_": Call([_MATRIX], 2, _x()),
    "nn.utils.rnn.unpad_sequence": Call(_MATRIX, _INDICES + 1),
    "nn.utils.vector_to_parameters": Call(_x(4), [_MATRIX]),
}
_OF_OBJECTS = """ChainedScheduler SequentialLR LRScheduler Optimizer Distribution kl_divergence
    register_kl LinAlgError Module ModuleDict ModuleList ParameterDict ParameterList RNNBase
    RNNCellBase TransformerDecoder TransformerEncoder PackedSequence pad_packed_sequence
    unpack_sequence spectral_norm weight_norm remove_spectral_norm remove_weight_norm
    DataParallel quantize fuse_conv_bn_eval fuse_linear_bn_eval skip_init ComposeTransform
    Independent IndependentTransform MixtureSameFamily TransformedDistribution"""
"""Abstract classes, containers, and what takes the library's own objects rather than data."""


REPEATS = re.compile(r"num_\w*layers|nn.(GRU|LSTM|Transformer) [23]=|n_power")
"""Arguments that say how often to do something, so that a huge one takes long by request."""


def _inputs_of(name):
    """The inputs of a layer that takes none of the usual ones, or is shaped by its first."""
    if match := re.fullmatch(r"(Lazy|MaxUnpool)\D*(\d)d", name):
        x = mp.ones(2, 2, *[2] * int(match[2]))
        return [x] if match[1] == "Lazy" else [x, mp.zeros_like(x, dtype=mp.int64)]
    if name == "CTCLoss":
        return [mp.ones(2, 1, 2), mp.tensor([[1]]), [2], [1]]
    if name in ("EmbeddingBag", "MultiLabelMarginLoss"):
        return [mp.ones(1, 2)] * ("Loss" in name) + [mp.tensor([[1, 0]])]
    return [mp.ones(2, 64)] if name == "QuantizedLinear" else None


def _forward(module):
    """The result for the first of some inputs that the module takes, or its last refusal."""
    if inputs := _inputs_of(type(module).__name__):
        return module(*inputs)
    vector, signs = mp.ones(2), mp.tensor(_INDICES)
    sizes = [(2, 2, 4, 4, 4)[:rank] for rank in (5, 4, 3, 2)]
    *tries, last = [
        *[[x] * count for count in (1, 2, 3) for x in (signs, *map(mp.ones, sizes))],
        [mp.ones(2, 2), signs],
        [vector, vector, signs[0]],
    ]
    for inputs in tries:
        with contextlib.suppress(RuntimeError, TypeError, ValueError, IndexError, AssertionError):
            return module(*inputs)
    return module(*last)


def _stepped(optimizer):
    def loss():
        for group in optimizer.param_groups:
            for parameter in group["params"]:
                parameter.grad = mp.ones_like(parameter)
        return mp.ones(())

    optimizer.step(loss)


def _in_use(made):
    if isinstance(made, mp.nn.Module):
        return _forward(made)
    if isinstance(made, mp.optim.Optimizer):
        return _stepped(made)
    if isinstance(made, mp.distributions.Distribution):
        return made.log_prob(made.sample())
    return made


def _used(function):
    @functools.wraps(function, updated=())
    def use(*args, **kwargs):
        return _in_use(function(*args, **kwargs))

    use.__signature__ = inspect.signature(function)
    return use


def _scheduled(kind):
    def use(*args, **kwargs):
        scheduler = kind(mp.optim.SGD([mp.ones(2)], 0.1, 0.9), *args, **kwargs)
        for _ in range(3):
            scheduler.step(*[1.0] * ("Plateau" in kind.__name__))

    signature = inspect.signature(kind)
    use.__signature__ = signature.replace(parameters=list(signature.parameters.values())[1:])
    return use


def _call_of(name, function):
    if name in _SPECIAL:
        return _SPECIAL[name]
    args = []
    for key, parameter in inspect.signature(function).parameters.items():
        if parameter.kind is parameter.VAR_POSITIONAL and key != "args":
            args += _VALUES.get(key, [2])
        elif parameter.default is parameter.empty and not str(parameter).startswith("*"):
            args.append(_INDICES if "bitwise" in name else _VALUES.get(key, 2))
    return Call(*args, **({"total_steps": 9} if "OneCycle" in name else {}))


def _setting(change, read):
    def use(value):
        before = read()
        try:
            change(value)
            return mp.rand(2) + 1
        finally:
            change(before)

    return use


def _differentiated(function):
    def use(x, *args, **kwargs):
        leaf = x.detach().requires_grad_()
        return function(leaf * 2, leaf, *args, **kwargs)

    return use


def _with_gradient(y, x, gradient):
    x.grad = gradient
    y.sum().backward()
    return x.grad


def _reloaded(obj):
    mp.save(obj, file := io.BytesIO())
    return mp.load(io.BytesIO(file.getvalue()))


def _loaded(data, batch_size, shuffle):
    return next(iter(mp.utils.data.DataLoader(data, batch_size, shuffle)), None)


_LIST = [_MATRIX, _x(3)]
_OTHERS = {
    "set_num_threads": (_setting(mp.set_num_threads, mp.get_num_threads), Call(2)),
    "set_default_dtype": (_setting(mp.set_default_dtype, mp.get_default_dtype), Call(mp.float16)),
    "set_backend": (_setting(mp.set_backend, mp.backend_name), Call("numpy")),
    "manual_seed": (_setting(mp.manual_seed, mp.initial_seed), Call(1)),
    "set_rng_state": (
        _setting(mp.set_rng_state, mp.get_rng_state),
        Call(mp.get_rng_state().numpy()),
    ),
    "promote_types": (mp.promote_types, Call(mp.int8, mp.half)),
    "can_cast": (mp.can_cast, Call(mp.int8, mp.half)),
    "device": (mp.device, Call("cpu")),
    "backward": (_differentiated(lambda y, x, *a: y.backward(*a)), Call(_MATRIX, _MATRIX, True)),
    "autograd.grad": (_differentiated(mp.autograd.grad), Call(_MATRIX, _MATRIX, True)),
    "grad": (_differentiated(_with_gradient), Call(_MATRIX, _MATRIX)),
    "save": (_reloaded, Call(_LIST)),
    "DataLoader": (_loaded, Call(_MATRIX, 2, True)),
    "_foreach_add": (mp._foreach_add, Call(_LIST, _LIST)),
    "_foreach_copy_": (mp._foreach_copy_, Call(_LIST, _LIST)),
    "_foreach_lerp_": (mp._foreach_lerp_, Call(_LIST, _LIST, 0.5)),
    "_foreach_mul_": (mp._foreach_mul_, Call(_LIST, 2)),
}


def _ours(space):
    module = pkgutil.resolve_name(f"mpsarray.{space}")
    for name in getattr(module, "__all__", dir(module)):
        value = getattr(module, name)
        is_ours = callable(value) and getattr(value, "__module__", "").startswith("mpsarray")
        if is_ours and name[0] != "_" and name not in _OF_OBJECTS.split():
            yield f"{space}.{name}", value


def others():
    """The name, function and valid arguments of each."""
    for name, (function, call) in _OTHERS.items():
        yield name, function, call
    for space in _SPACES.split():
        for name, value in _ours(space):
            function = _scheduled(value) if "lr_scheduler" in name else _used(value)
            yield name, function, _call_of(name, function)
