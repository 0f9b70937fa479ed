"""What `help()`, `inspect` and tab completion show."""

import doctest
import inspect
import pkgutil
import pydoc
import re
import subprocess
import sys

import pytest
import torch

import mpsarray as mp

NAMESPACES = """Tensor accelerator amp autograd autograd.forward_ad autograd.functional
    autograd.graph cpu cuda jit mps profiler random
    distributed distributions distributions.constraints fft func hub library linalg nn nn.attention
    nn.functional nn.init nn.parallel nn.utils nn.utils.parametrizations nn.utils.parametrize
    nn.utils.rnn optim optim.lr_scheduler optim.swa_utils serialization signal.windows special
    utils.checkpoint utils.data"""
LAYERS = """Linear Conv1d Conv2d ConvTranspose2d Embedding Dropout Dropout2d Flatten Upsample
    PixelShuffle ReflectionPad2d MaxPool2d AvgPool2d AdaptiveAvgPool2d LayerNorm RMSNorm GroupNorm
    BatchNorm1d BatchNorm2d InstanceNorm2d ReLU LeakyReLU ELU GELU SiLU Sigmoid Tanh Softmax
    LogSoftmax RNN LSTM GRU LSTMCell MultiheadAttention Transformer TransformerEncoder
    TransformerEncoderLayer MSELoss L1Loss SmoothL1Loss CrossEntropyLoss NLLLoss BCELoss
    BCEWithLogitsLoss"""
MOST_USED = {
    "nn.": f"{LAYERS} Module Parameter Sequential ModuleList ModuleDict",
    "nn.Module.": "to parameters train register_buffer state_dict load_state_dict",
    "nn.functional.": """relu softmax log_softmax scaled_dot_product_attention linear conv2d dropout
        interpolate pad one_hot embedding layer_norm max_pool2d cross_entropy nll_loss mse_loss""",
    "nn.init.": "normal_ xavier_uniform_ kaiming_normal_",
    "nn.utils.": "clip_grad_norm_",
    "optim.": "Optimizer Optimizer.zero_grad SGD Adam AdamW RMSprop Adagrad Adadelta LBFGS",
    "optim.lr_scheduler.": "StepLR LambdaLR CosineAnnealingLR OneCycleLR ReduceLROnPlateau",
    "utils.data.": "DataLoader Dataset IterableDataset TensorDataset RandomSampler random_split",
    "autograd.": "grad Function",
    "Tensor.": "backward detach to view expand repeat item numpy",
    "distributions.": "Categorical Normal",
    "": """Tensor tensor from_numpy zeros ones full arange manual_seed randn randint multinomial cat
        stack tril reshape transpose permute squeeze unsqueeze flatten split clone where gather
        masked_fill clamp lerp allclose sum mean max argmax sort topk matmul einsum no_grad save
        load eye linspace rand randperm cumsum std autocast compile""",
}
DOCUMENTED = [prefix + name for prefix, names in MOST_USED.items() for name in names.split()]


def find(path):
    return pkgutil.resolve_name(f"mpsarray.{path}".rstrip("."))


def is_ours(value):
    return getattr(value, "__module__", "").startswith("mpsarray")


def public():
    """The path and the value of each public function and class."""
    for path in ["", *NAMESPACES.split()]:
        space = find(path)
        for name in getattr(space, "__all__", dir(space)):
            if name[0] != "_" and callable(value := getattr(space, name)) and is_ours(value):
                yield f"{path}.{name}", value


def undocumented_members(cls):
    """Its methods and properties with no docstring, of their own or from a base. Data has none."""
    for name in dir(cls):
        found = [vars(base)[name] for base in cls.__mro__ if is_ours(base) and name in vars(base)]
        found = [getattr(member, "__func__", member) for member in found]
        is_code = all(inspect.isfunction(m) or isinstance(m, property) for m in found)
        if name[0] != "_" and found and is_code and not any(member.__doc__ for member in found):
            yield name


def test_every_public_name_has_a_sentence():
    missing = set()
    for path, value in public():
        if not re.fullmatch(r".+[.?]", (value.__doc__ or "").partition("\n")[0]):
            missing.add(path)
        if inspect.isclass(value):
            missing |= {f"{path}.{name}" for name in undocumented_members(value)}
    assert sorted(missing) == []


def test_the_most_used_names_state_their_arguments_and_shapes():
    assert len(set(DOCUMENTED)) >= 150
    takes_no_settings = """nn.Module nn.Sigmoid nn.Tanh utils.data.Dataset autograd.Function
        utils.data.IterableDataset Tensor.detach Tensor.item Tensor from_numpy matmul no_grad"""
    for path in DOCUMENTED:
        doc = inspect.getdoc(value := find(path))
        section = re.search(r"^Args:\n((?:    .*\n)+)", doc, re.MULTILINE)
        assert section or path in takes_no_settings.split(), path
        if section:
            listed = ", ".join(re.findall(r"^    (\w[\w, ]*):", section[1], re.MULTILINE))
            assert set(listed.split(", ")) <= set(inspect.signature(value).parameters), path
    assert [name for name in LAYERS.split() if "Shape: " not in find(f"nn.{name}").__doc__] == []


def test_their_examples_need_only_mp(backend):
    for path in DOCUMENTED:
        example = doctest.DocTestParser().get_doctest(find(path).__doc__, {"mp": mp}, path, path, 0)
        failed, attempted = doctest.DocTestRunner(verbose=False).run(example)
        assert attempted and not failed, path


def test_signatures_name_their_parameters():
    takes_anything = (
        "Module Identity StackDataset skip_init checkpoint compile gradgradcheck profile"
    )
    takes_anything += " random_ uniform_"  # Their keyword `from` cannot name a parameter.
    vague = []
    for path, value in public():
        if not (inspect.isclass(value) and issubclass(value, Exception)):
            kinds = [parameter.kind for parameter in inspect.signature(value).parameters.values()]
            if inspect.Parameter.VAR_KEYWORD in kinds:
                vague.append(path)
    assert [path for path in vague if path.rpartition(".")[2] not in takes_anything.split()] == []
    assert "out" not in inspect.signature(mp.Tensor.add_).parameters
    assert list(inspect.signature(mp.nn.functional.elu_).parameters) == ["input", "alpha"]


def test_a_fresh_import_completes_submodules_without_loading_them():
    script = """
import rlcompleter, sys, mpsarray as mp
names = "nn", "optim", "linalg", "fft", "save"
assert set(names) <= set(dir(mp)) and "mpsarray.nn" not in sys.modules
for name in names:
    assert rlcompleter.Completer({"mp": mp}).attr_matches(f"mp.{name}"), name
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_missing_method_says_that_mpsarray_lacks_it():
    x, ours = mp.ones(2), set(dir(mp.Tensor))
    missing = [name for name in dir(torch.Tensor) if name[0] != "_" and name not in ours]
    assert "to_sparse" in missing and "to_sparse" not in dir(x)
    assert "to_sparse" not in pydoc.render_doc(mp.Tensor)
    for name in missing:
        for owner in x, mp.nn.Parameter(x), mp.Tensor:
            with pytest.raises(AttributeError, match=rf"mpsarray lacks Tensor\.{name}$"):
                getattr(owner, name)


def test_missing_names_cost_nothing_and_stay_free_for_programs():
    class Named:
        name = "mixed in"

    class Mixed(mp.Tensor, Named): ...

    assert not hasattr(mp.Tensor, "__getattr__") and type(mp.Tensor) is type
    x = mp.ones(2)
    x.name = "assigned"
    assert (x.name, Mixed.name, x.as_subclass(Mixed).name) == ("assigned", "mixed in", "mixed in")
