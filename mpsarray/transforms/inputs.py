"""The guard's side of tensors and modes: all that the library's own code reads."""

from __future__ import annotations

import operator
import warnings
from typing import Any, NamedTuple

from mpsarray.backends import determinism
from mpsarray.backends.mlx import fusion
from mpsarray.backends.mlx.adapter import MLX
from mpsarray.backends.numpy.adapter import NUMPY
from mpsarray.backends.protocol import Array
from mpsarray.backends.tape import Tape, plain
from mpsarray.core import autocast, dtypes
from mpsarray.core.devices import get_default_device
from mpsarray.core.graph import history
from mpsarray.core.modes import mode
from mpsarray.core.nested import REGISTERED
from mpsarray.core.nodes import Node, counter
from mpsarray.core.storage import Counter, Spec, Storage, Tensor
from mpsarray.kernels import gpu
from mpsarray.ops import printing
from mpsarray.transforms.guard import MAX_ITEMS, Path, Walk
from mpsarray.transforms.observer import Reads
from mpsarray.transforms.values import differs

_FLAGS = [name for name in vars(type(mode)) if name[0] != "_"]
_flags = operator.attrgetter(*_FLAGS)
_fields = operator.attrgetter("place", "shape", "strides", "is_whole", "mode")
_SETTINGS = Path("the mode of gradients or of autocast, or a default")


def modes() -> tuple[Any, ...]:
    """The settings on which an op may depend."""
    state = autocast.state
    casts = state.low and state.low.copy(), state.preferred.copy()
    defaults = dtypes.get_default_dtype(), get_default_device()
    kernels = determinism.enabled, determinism.warn_only, fusion.COMPILES, gpu.target
    return (
        _flags(mode),
        casts,
        defaults,
        kernels,
        autocast.get_float32_matmul_precision(),
        *(printing._options, *warnings.filters, len(REGISTERED)),
    )


def _unlike(first: Spec, second: Spec) -> bool:
    """Two specs can be equal, if one has outlived its place in the table."""
    return bool(_fields(first) != _fields(second))


def _contents(tensor: Tensor) -> tuple[Any, ...] | None:
    """All of a small tensor in NumPy's memory, which can change without a trace."""
    storage = tensor._storage
    if storage.place.backend is not NUMPY or storage.array.size > MAX_ITEMS:
        return None
    return storage.place, storage.layout, tensor._layout, storage.array.tobytes()


def _ties(tensor: Tensor) -> tuple[Any, ...]:
    """What a replay cannot change about a tensor that it did not make."""
    node, leaf = history(tensor), tensor._leaf
    hooks = [(*((each and each.hooks) or ()),) for each in (node, leaf)]
    own = (
        tensor._storage.layout,
        tensor._storage.place,
        tensor._layout,
        tensor._base,
        bool(tensor._sealed),
    )
    return type(tensor), *own, node, bool(node and node.owner), *hooks


class Input(NamedTuple):
    """A tensor as it was before the call."""

    tensor: Tensor
    ties: tuple[Any, ...]
    grad: Tensor | None
    node: Node | None
    storage: Storage
    counter: Counter
    version: int
    array: Array
    contents: tuple[Any, ...] | None


class Inputs(Walk):
    """A walk that knows tensors. The one before a call prepares them to be followed through it."""

    before: Inputs | None

    def __init__(self, reads: Reads, tape: Tape, before: Inputs | None = None) -> None:
        super().__init__(reads, before)
        self.tape, self.modes = tape, modes()
        self.inputs: dict[int, Input] = {}
        """By the `id` of each tensor."""
        self.storages: dict[int, tuple[str, list[tuple[Input, str, Path]]]] = {}
        """By `id`, the guard's name for each storage, and the tensors on it with theirs."""
        self.ran = {code.co_name for code in reads.untraced}
        """The library's functions that have run."""
        if before is not None and before.modes != self.modes:
            self.refuse(f"changes {_SETTINGS.text}", _SETTINGS)
        objects = [getattr(mode, name) for name in _FLAGS if name != "outer"]
        if any(each and each is not True for each in objects):
            self.refuse("runs inside a block that transforms or watches its ops", _SETTINGS)
        self.check(f"{self.constant(modes)}() != {self.constant(self.modes)}", _SETTINGS)

    def _prepare(self, tensor: Tensor) -> Input:
        storage = tensor._storage
        is_plain = type(storage) is Storage
        if is_plain and storage.place.backend is MLX and id(storage) not in self.storages:
            # Storages may share an array, and the recorder would take them for one input.
            storage.array, storage.views = storage.array.__copy__(), None
            if storage.bounds is not None:
                self.tape.ranges.append((None, (storage,)))
                storage.bounds = self.tape.range(plain(storage.bounds))
        array, contents = (storage.array, _contents(tensor)) if is_plain else (None, None)
        count, state = counter(tensor), (_ties(tensor), tensor._grad, history(tensor))
        return Input(tensor, *state, storage, count, count.version, array, contents)

    def open(self, value: Any, name: str, path: Path) -> None:
        if not issubclass(type(value), Tensor):
            return super().open(value, name, path)
        then = self.before.inputs.get(id(value)) if self.before else self._prepare(value)
        if then is None:
            self.is_complete = False
            return None
        self.inputs[id(value)] = then
        if counter(value) is then.counter:
            is_kept = value._storage is then.storage
        else:  # It has been given other `.data`, which a replay can do too.
            is_kept = (
                value._spec.is_array_of(MLX)
                and value._base is None
                and not (then.node and then.node.links)
            )
        if not is_kept or differs(_ties(value), then.ties):
            self.refuse(f"changes the memory, the history or the hooks of `{path.text}`", path)
        self.visit_class(type(value), path)
        self.attributes(value, name, self.reads.of(type(value)), path)
        self._storage(then, name, path)
        self._history(then, name, path)
        if then.grad is None:
            return self.check(f"{name}._grad is not None", path.attribute("grad"))
        return self.visit(then.grad, f"{name}._grad", path.attribute("grad"))

    def _storage(self, then: Input, name: str, path: Path) -> None:
        tensor, storage = then.tensor, then.storage
        if type(storage) is not Storage:
            self.refuse(f"reads `{path.text}`, a view in another dtype", path)
        elif tensor._spec.mode is not None:
            self.refuse(
                f"reads `{path.text}`, a {type(tensor).__name__} with rules of its own", path
            )
        elif storage.place.backend is not MLX:
            if then.contents is None or then.node is not None:
                self.refuse(f"uses `{path.text}`, which is not on the GPU", path)
            if then.contents != _contents(tensor) or then.version != counter(tensor).version:
                self.refuse(f"writes to `{path.text}`, which is not on the GPU", path)
            others = [t[0][0] for key, (_, t) in self.storages.items() if key != id(storage)]
            if "data" in self.ran and any(other.contents for other in others):
                # Such a write leaves no trace if it is undone, and NumPy may share any memory.
                self.refuse(f"uses `.data` beside `{path.text}`, which is not on the GPU", path)
            failure = f"{self.constant(_contents)}({name}) != {self.constant(then.contents)}"
            self.check(failure, path._replace(hint="move it to the GPU"))
        spec, unlike = self.constant(tensor._spec), self.constant(_unlike)
        failure = f"{name}._spec is not {spec} and {unlike}({name}._spec, {spec})"
        self.check(failure, path._replace(text=f"{path.text}.shape", hint="use a few fixed sizes"))
        if id(storage) in self.storages:
            own, [(first, other, _), *_] = self.storages[id(storage)]
            count, is_shared = self.constant(counter), first.counter is then.counter
            self.distinct[other] = type(first.tensor)
            self.check(f"{name}._storage is not {own}", path)
            self.check(f"({count}({name}) is {count}({other})) is not {is_shared}", path)
        else:
            own = f"s{name}"
            self.storages[id(storage)] = own, []
            self.check(f"type({own} := {name}._storage) is not {self.constant(Storage)}", path)
            del self.distinct[name]  # While it is alone there, that of the storage will do.
            self.distinct[own] = Storage
        if not tensor._spec.is_whole:
            self.check(f"{own}.layout != {self.constant(storage.layout)}", path)
        self.storages[id(storage)][1].append((then, name, path))

    def _history(self, then: Input, name: str, path: Path) -> None:
        tensor, node = then.tensor, then.node
        where, own = path.attribute("requires_grad"), f"{name}._node"
        failures = [f"{'not ' * bool(tensor._sealed)}{name}._sealed"]
        if tensor._base is None:
            failures.append(f"{name}._base is not None")
        else:
            own = f"{self.constant(history)}({name})"
            failures.append(f"{name}._base is None or {name}._base._storage is not {name}._storage")
        if node is None:
            failures.append(f"{own} is not None")
        elif node.links:
            failures.append(f"not {own}.links or ({own}.owner is None) is not {node.owner is None}")
        else:
            failures.append(f"{own}.links")
        self.check(" or ".join(failures), where)
        if "run_backward" in self.ran:
            if node is not None and node.links:
                self.refuse(f"runs a backward pass, and `{path.text}` has a history", path)
            if tensor._leaf and tensor._leaf.hooks:
                self.refuse(f"runs a backward pass, and `{path.text}` has a hook", path)
            if node is not None:
                self.check(f"{own}.hooks", path)
            elif "make_leaf" in self.ran:
                self.check(f"{name}._leaf and {name}._leaf.hooks", path)

    def release(self) -> None:
        """Undo what `_prepare` has left on the storages."""
        for then in self.inputs.values():
            then.storage.bounds = plain(then.storage.bounds)
