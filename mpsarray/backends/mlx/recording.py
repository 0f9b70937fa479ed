"""Records the primitives that a function runs, and executes them as cached `mx.compile` graphs.

While a function is recorded, a primitive returns a placeholder: an array of the right shape and
dtype. A *segment* of primitives ends when values are needed. It then runs, and each placeholder
that is still alive is overwritten with its result. Sequences that have been seen form a tree of
steps, so that a repeated one costs a dictionary lookup for each primitive.
"""

from __future__ import annotations

import threading
import warnings
import weakref
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import mlx.core as mx

from mpsarray.backends import determinism
from mpsarray.backends.atomic import uninterrupted
from mpsarray.backends.mlx import adapter, fusion, graphs, rewrites
from mpsarray.backends.mlx.adapter import MLX
from mpsarray.backends.mlx.windows import Window, window_of
from mpsarray.backends.protocol import HostArray, Primitive, Statistics

if TYPE_CHECKING:
    from mpsarray.backends.tape import Tape

MAX_SEGMENT = 8192
"""The most primitives in one graph. MLX's compiler recurses, and dies on far longer chains."""
MAX_SEQUENCES = 128
"""A function that runs more distinct segments than this goes back to running eagerly."""

_T = TypeVar("_T")
_MOVABLE = ("view", "gather", "write")
_COSTS = {"recurrence": 64, "recurrence_backward": 64}
"""Primitives that unroll a loop, and how many ordinary ones each is worth."""
_array = mx.array


class _Slot(NamedTuple):
    """Stands for an array: the `position`-th input or result of its segment."""

    position: int


class _Step:
    """One primitive, after the sequence that leads to it."""

    __slots__ = (
        "args",
        "before",
        "depth",
        "fusable",
        "graphs",
        "inputs",
        "like",
        "name",
        "next",
        "shortcuts",
    )

    def __init__(self, before: _Step | None, name: str, args: Any, inputs: int, like: Any) -> None:
        self.before, self.name, self.args = before, name, args
        self.depth: int = 0 if before is None else before.depth + _COSTS.get(name, 1)
        self.fusable: bool = before is None or before.fusable
        """Whether the sequence up to here can be compiled."""
        self.inputs = inputs
        """How many inputs the segment has, up to here."""
        self.like = like
        """Arrays with the shapes and dtypes of its result, or `NotImplemented`."""
        self.next: dict[Hashable, _Step] = {}
        self.graphs: dict[tuple[int, ...], Primitive | None] = {}
        """For a segment that ends here, by its live results. None until it has run twice."""
        self.shortcuts: list[_Shortcut] = []


class _Shortcut(NamedTuple):
    """A stretch of steps that is known to follow, and how to stand at its end."""

    signature: object
    step: _Step
    calls: int
    slots: int
    inputs: list[mx.array]
    likes: dict[int, mx.array]
    """By slot, in order, an array like each distinct result."""
    results: list[int]
    extra: Any


def _filled(arg: Any, values: list[mx.array]) -> Any:
    """`arg` with arrays for slots. A recursive closure would keep `values` in a cycle."""
    if type(arg) is list:
        return [_filled(item, values) for item in arg]
    return values[arg.position] if type(arg) is _Slot else arg


def _slots(arg: Any) -> list[int]:
    if type(arg) is list:
        return [slot for item in arg for slot in _slots(item)]
    return [arg.position] if type(arg) is _Slot else []


def _sequence(last: _Step) -> list[_Step]:
    steps = []
    while last.before is not None:
        steps.append(last)
        last = last.before
    return steps[::-1]


def _run(name: str, args: list[Any], like: Any) -> Any:
    return MLX.primitives[name](*args)


def _program(last: _Step, live: tuple[int, ...], run: Primitive = _run) -> Primitive:
    """The function from a segment's inputs to its live results."""
    steps = _sequence(last)

    def program(*inputs: mx.array) -> list[mx.array]:
        values: list[mx.array] = []
        taken = 0
        for step in steps:
            values += inputs[taken : step.inputs]
            taken = step.inputs
            if step.like is not NotImplemented:
                result = run(step.name, _filled(step.args, values), step.like)
                values += result if type(result) is tuple else (result,)
        return [values[position] for position in live]

    return program


def _rewritten(last: _Step, live: tuple[int, ...]) -> Primitive:
    """`_program` in fewer ops. It takes longer to run, so it is for tracing."""

    def program(*inputs: mx.array) -> list[mx.array]:
        values = [graphs.Value("input", [array], array.shape, array.dtype) for array in inputs]
        return graphs.build(_program(last, live, partial(rewrites.record, {}))(*values))

    return program


def _blank(array: mx.array) -> mx.array:
    return mx.broadcast_to(mx.zeros((), array.dtype), array.shape)


def _blanks(arrays: dict[int, mx.array]) -> dict[int, mx.array]:
    return {slot: _blank(arrays[slot]) for slot in sorted(arrays)}


class Recorder:
    """The sequences that one function has run, and the state of its current call."""

    def __init__(self, name: str, statistics: Statistics) -> None:
        self.name, self.statistics = name, statistics
        self.thread = self._calls = self._segments = self._sequences = 0
        self._root = _Step(None, "", (), 0, None)
        self._seen: dict[int, Hashable] = {}
        """The number or offset that the n-th primitive of a call had last time."""
        self._changing: set[int] = set()
        self._token: object = None
        self.tape: Tape | None = None
        """Is told of constants and of breaks, while a call is observed."""
        self._begin_segment()

    @property
    def lock(self) -> threading.RLock:
        """While this is held no other thread ends the segment, so slots keep their meaning."""
        return MLX.lock

    def _begin_segment(self) -> None:
        self._step, self._count, self._uploaded = self._root, 0, 0
        self.inputs: list[mx.array] = []
        self._known: dict[int, tuple[int, weakref.ref[mx.array]]] = {}
        """By `id`, each array's slot, with the means to tell that the `id` has not been reused."""
        self._results: list[tuple[int, weakref.ref[mx.array]]] = []
        self._segments += 1

    def call(self, function: Callable[[], _T], recorded: Callable[[], _T]) -> _T:
        """Record `recorded`, or run `function` if something else is being recorded."""
        token = object()
        try:
            try:
                with MLX.lock:
                    if MLX.recorder is None and not self.statistics.eager:
                        self.thread, self._calls, self._token = threading.get_ident(), 0, token
                        MLX.recorder = self
                return recorded() if self._token is token else function()
            finally:
                uninterrupted(self._finish, token)
        except KeyboardInterrupt:  # It may have come just before it could be held back.
            uninterrupted(self._finish, token)
            raise

    def _finish(self, token: object) -> None:
        """End the recording, if the call with this token began it."""
        with MLX.lock:
            if self._token is not token:
                return
            try:
                self._execute()
            except BaseException:
                self._execute()  # Uncompiled, so that no tensor is left with a placeholder.
                raise
            finally:
                MLX.recorder = self._token = self.tape = None
                self._begin_segment()
            MLX.flush()
            self._check_growth()

    def _check_growth(self) -> None:
        if self._sequences > MAX_SEQUENCES:
            self.statistics.eager = True
            self._step = self._root = _Step(None, "", (), 0, None)
            warnings.warn(
                f"compile: {self.name} has run over {MAX_SEQUENCES} different sequences of ops "
                "or shapes, so it runs eagerly from now on. Pad its inputs to a few fixed sizes.",
                stacklevel=7,
            )

    def cut(self) -> None:
        """End the segment, because values are needed."""
        if self.tape is not None and not MLX.tracing:
            is_own = self.thread == threading.get_ident()
            self._refuse("reads a tensor's value" if is_own else "was cut by another thread")
        if self._step is not self._root and not MLX.tracing:
            self.statistics.breaks += 1
            uninterrupted(self._execute)

    def _refuse(self, reason: str) -> None:
        if self.tape is not None:
            self.tape.refuse(reason)

    def drop_tape(self) -> None:
        """The call will not be replayed, so nothing more is kept for that."""
        if (tape := self.tape) is not None:
            self.tape = None
            tape.constants.clear()

    @property
    def position(self) -> object:
        """What is the same for two segments only if they have run the same primitives."""
        return self._step

    def _compile(self, live: tuple[int, ...]) -> Primitive:
        graph = _program(self._step, live)
        if self._step.fusable and fusion.COMPILES:
            fused = fusion.compiled(_rewritten(self._step, live))
            graph = fused if MLX.traced(lambda: fusion.fits_metal(fused(*self.inputs))) else graph
        self.statistics.graphs += 1
        return graph

    def graph(self, live: tuple[int, ...]) -> Primitive:
        """The segment so far, as a function from its inputs to these of its results."""
        graphs = self._step.graphs
        if not live:
            return lambda *inputs: []
        graph = graphs[live] = graphs.get(live) or uninterrupted(self._compile, live)
        return lambda *inputs: graph(*MLX.note_reads(inputs))

    def peek(self, array: mx.array) -> HostArray:
        """An array's values, computed aside, so that the segment goes on."""

        def compute() -> HostArray:
            is_input = (slot := self.slot(array)) is None or any(array is a for a in self.inputs)
            [real] = (
                [array] if slot is None or is_input else _program(self._step, (slot,))(*self.inputs)
            )
            return MLX.download(real)

        return uninterrupted(MLX.traced, compute)  # type: ignore[no-any-return]

    def windows(self, array: mx.array) -> list[tuple[Window, mx.array]] | None:
        """The windows through which the segment reads and writes an input, with their corners.

        None if it uses the array in any other way.
        """
        slots, found, count, taken = {self.slot(array)}, [], 0, 0
        inputs: dict[int, mx.array] = {}
        for step in _sequence(self._step):
            inputs |= enumerate(self.inputs[taken : step.inputs], count)
            count, taken = count + step.inputs - taken, step.inputs
            args = step.args
            if (
                step.name.endswith("_at")
                and step.name[:-3] in _MOVABLE
                and args[0].position in slots
            ):
                found.append((args[1], inputs[args[2].position]))
                slots |= {count} if step.name == "write_at" else set()
                args = args[3:]
            if not slots.isdisjoint(_slots(args)):
                return None
            like = step.like
            count += 0 if like is NotImplemented else len(like) if type(like) is tuple else 1
        return found

    def _execute(self) -> None:
        step = self._step
        del self.inputs[step.inputs :]  # Those of a primitive that failed.
        alive = [(slot, array) for slot, ref in self._results if (array := ref()) is not None]
        if alive:
            live = tuple([slot for slot, _ in alive])
            is_repeat = live in step.graphs
            graph = step.graphs.pop(live, None)  # One that fails is not put back.
            if graph is not None:
                self.statistics.hits += 1
            elif is_repeat:
                graph = self._compile(live)
            else:  # Compiling waits for a second run: the first shows which numbers change.
                graph = _program(step, live)
                self._sequences += 1

            def fill(graph: Primitive) -> None:
                for (_, placeholder), result in zip(alive, graph(*self.inputs), strict=True):
                    placeholder[...] = result

            MLX.traced(fill, graph)
            MLX.expect([ref for _, ref in self._results])
            step.graphs[live] = graph if is_repeat else None
        elif step is not self._root and () not in step.graphs:
            step.graphs[()] = None
            self._sequences += 1
        self._begin_segment()

    def slot(self, array: mx.array) -> int | None:
        """The position of an array in this segment, if it has one."""
        entry = self._known.get(id(array))
        return entry[0] if entry is not None and entry[1]() is array else None

    def _key(self, args: Sequence[Any], key: list[Any]) -> list[Any]:
        """Describe `args`, and take in the arrays among them that are new to the segment."""
        known = self._known
        for arg in args:
            kind = type(arg)
            if kind is _array:
                entry = known.get(id(arg))
                if entry is not None and entry[1]() is arg:
                    key.append(entry[0])
                else:
                    known[id(arg)] = self._count, weakref.ref(arg)
                    self._count += 1
                    self.inputs.append(arg)
                    key.append((arg.shape, arg.dtype))
            elif kind is list:
                key.append(tuple(self._key(arg, [list])))
            elif kind is float or kind is complex or kind is slice:
                key.append((kind, repr(arg)))  # Tells -0.0 from 0.0, and lets NaN equal itself.
            else:
                key.append((kind, arg))
        return key

    def _is_changing(self, value: Hashable) -> bool:
        if self._seen.setdefault(self._calls, value) != value:
            self._changing.add(self._calls)
        return self._calls in self._changing

    def run(self, name: str, args: tuple[Any, ...]) -> Any:
        """Record a primitive. None means that it is to run at once, as an input of the segment."""
        self._calls += 1
        if self.tape is not None and self.tape.is_deferring:
            self._refuse("steps a scheduler that computes on the GPU")
        if name == "upload":
            if self._uploaded >= adapter.MAX_PENDING_BYTES:  # A segment holds all of its inputs.
                self._refuse("uploads too much")
                MLX.flush()
            self._uploaded += args[0].nbytes
            return self.tape and self._constant(name, args, hash(args[0].tobytes()))
        if name == "scalar":
            # A kernel's source would spell a negative zero as the integer -0, which has no sign.
            if self._is_changing(text := repr(args[0])) or text == "-0.0":
                return self.tape and self._constant(name, args, text)
        elif name in _MOVABLE:
            moving = self._is_changing(args[1].offset)
            if moving and (found := window_of(args[0].shape, args[1])):
                corner = mx.array(found[1])
                if self.tape is not None:
                    self.tape.constants[id(corner)] = corner, args[1]
                name, args = f"{name}_at", (args[0], found[0], corner, *args[2:])
        elif name.startswith("strided_"):
            return NotImplemented  # A custom kernel cannot fuse with its neighbours.
        if self._step.depth >= MAX_SEGMENT:
            self._refuse(f"runs over {MAX_SEGMENT:,} primitives")
            MLX.flush()
        try:
            key = tuple(self._key(args, [name]))
            self._step = step = self._step.next.get(key) or uninterrupted(self._learn, key, args)
            like, first = step.like, self._count
            if like is NotImplemented:
                return like
            if type(like) is tuple:
                self._count += len(like)
                return tuple(map(self._placeholder, like, range(first, self._count)))
            self._count += 1
            return self._placeholder(like, first)
        except BaseException:
            uninterrupted(self._execute)  # The slots may be miscounted, so the segment ends here.
            raise

    def _constant(self, name: str, args: tuple[Any, ...], value: object) -> mx.array:
        """An input that a replay can keep."""
        array: mx.array = uninterrupted(MLX.traced, MLX.primitives[name], *args)
        if (tape := self.tape) is not None:
            tape.constants[id(array)] = array, value
        return array

    def _placeholder(self, like: mx.array, slot: int) -> mx.array:
        array = like.__copy__()  # Another Python object on the same array.
        self._known[id(array)] = entry = slot, weakref.ref(array)
        self._results.append(entry)
        return array

    def _learn(self, key: tuple[Any, ...], args: Sequence[Any]) -> _Step:
        """Add a step, finding the shapes of its results from a run that is never evaluated."""

        def slotted(arg: Any) -> Any:
            if type(arg) is list:
                return [slotted(item) for item in arg]
            return _Slot(self._known[id(arg)][0]) if type(arg) is _array else arg

        def infer() -> Any:
            like = MLX.primitives[name](*args)
            if like is not NotImplemented:
                arrays = like if type(like) is tuple else (like,)
                for array in () if name.startswith("view") else arrays:
                    MLX.check_fits(name, array.shape, array.nbytes)
                like = tuple(map(_blank, like)) if type(like) is tuple else _blank(like)
            return like

        name = key[0]
        like, before = MLX.traced(infer), self._step
        step = before.next[key] = _Step(before, name, slotted(list(args)), len(self.inputs), like)
        new = [*self.inputs[before.inputs :], *(like if type(like) is tuple else [like])]
        step.fusable &= fusion.can_fuse(array.dtype for array in new if type(array) is _array)
        return step

    def shortcut(
        self, signature: object, compute: Callable[[], tuple[list[mx.array], _T]]
    ) -> tuple[list[mx.array], _T]:
        """`compute()`, or what it gave when it last followed these steps with this `signature`.

        The signature must determine all that `compute` does, and `compute` must have no effect
        but to run primitives. It returns arrays, and something else that is kept as it is.
        The caller has held `lock` since it read the slots in the signature.
        """
        start, segment = self._step, self._segments
        signature = signature, determinism.enabled
        for known in start.shortcuts:
            if known.signature == signature:
                return uninterrupted(self._take, known), known.extra
        calls, first, before = self._calls, self._count, len(self.inputs)
        arrays, extra = compute()
        slots = [slot for array in arrays if (slot := self.slot(array)) is not None]
        made_here = {slot for slot, _ in self._results if slot >= first}
        if segment == self._segments and len(slots) == len(arrays) and made_here.issuperset(slots):
            by_slot = dict(zip(slots, arrays, strict=True))
            likes = uninterrupted(MLX.traced, _blanks, by_slot)
            stretch = self._step, self._calls - calls, self._count, self.inputs[before:]
            start.shortcuts = [
                _Shortcut(signature, *stretch, likes, slots, extra),
                *start.shortcuts[:3],
            ]
        return arrays, extra

    def _take(self, known: _Shortcut) -> list[mx.array]:
        self._step, self._count = known.step, known.slots
        self._calls += known.calls
        self.inputs += known.inputs
        made = {slot: self._placeholder(like, slot) for slot, like in known.likes.items()}
        return [made[slot] for slot in known.results]
