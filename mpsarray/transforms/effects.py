"""Writes the rest of a replay, after its guard: the graph's inputs, its writes and its results."""

from __future__ import annotations

import threading
import weakref
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable
from functools import partial
from types import FunctionType, MemberDescriptorType, ModuleType
from typing import Any

from mpsarray.backends.mlx.adapter import MLX
from mpsarray.backends.mlx.recording import Recorder
from mpsarray.backends.mlx.windows import corner_of
from mpsarray.backends.protocol import Array
from mpsarray.backends.tape import Range, plain
from mpsarray.core.dtypes import INTEGER_RANGE
from mpsarray.core.graph import history
from mpsarray.core.layout import shift_layout
from mpsarray.core.nested import leaves
from mpsarray.core.nodes import Node, Version, counter
from mpsarray.core.storage import Storage, Tensor, on
from mpsarray.transforms.guard import Path
from mpsarray.transforms.history import Region, is_freed, make_freed_node, reach
from mpsarray.transforms.inputs import Inputs
from mpsarray.transforms.observer import EVERY, Refusal, is_library
from mpsarray.transforms.values import (
    MISSING,
    NUMBERS,
    SEQUENCES,
    base_of,
    cell_value,
    differs,
    is_constant,
    is_readable,
    slot_value,
    slots_of,
)

_UNSEEN = "uses a tensor that none of its names leads to"
_INDEX = Path("the range of an integer tensor", hint="give an index at least one dimension")
_POSITIONAL = {"as_strided", "as_strided_", "as_strided_scatter", "storage_offset", "set_"}
_POSITIONAL |= {"resize_", "resize_as_", "reinterpret"}
"""What these do depends on where in its storage a tensor is."""


def _rebuild(cls: Any, items: Any, extra: Any, attributes: Any, slots: Any) -> Any:
    """An object with this state. None of its class's code runs, since the call has had that."""
    base = base_of(cls)
    if issubclass(base, dict):
        value = base.__new__(cls)
        base.__init__(value, *extra)
        for key, item in items:
            base.__setitem__(value, key, item)
    elif base in (list, set, deque):
        value = base.__new__(cls)
        base.__init__(value, items, *extra)
    else:
        value = base.__new__(cls, *extra or ([items] if base in (tuple, frozenset) else ()))
    if attributes:
        object.__getattribute__(value, "__dict__").update(attributes)
    for slot, item in slots:
        slot.__set__(value, item)
    return value


def _form(value: Any) -> object:
    """What is equal for closures that compute the same, such as each layer's check of an index."""
    if type(value) is FunctionType and not (value.__defaults__ or value.__kwdefaults__):
        return value.__code__, *[_form(cell_value(cell)) for cell in value.__closure__ or ()]
    return (int, value) if type(value) is int else id(value)


def _parts(value: Any) -> list[Any]:
    """A value, and all that it holds through plain tuples."""
    items = value if type(value) is tuple else ()
    return [value, *[part for item in items for part in _parts(item)]]


def _states(generators: list[Any]) -> list[tuple[Any, Any]]:
    return [(bits := each._stream.bit_generator, bits.state) for each in generators]


def _passes(checks: list[tuple[Array, Any]], states: list[tuple[Any, Any]]) -> bool:
    """Whether no check raises. If one does, the random streams go back to their `states`."""
    try:
        for array, check in checks:
            check(MLX.download(array))
    except Exception:
        for bits, state in states:
            bits.state = state
        return False
    return True


def _must_come_last(scheduler: Any) -> bool:
    """Whether its step may raise, or change more than itself and its optimizer."""
    own, methods = vars(scheduler), (type(scheduler).step, type(scheduler).get_lr)
    return (
        not all(is_library(method.__code__) for method in methods)
        or any(map(callable, leaves(own)))
        or ("total_steps" in own and own["last_epoch"] + 1 >= own["total_steps"])
        or any(map(_must_come_last, own.get("_schedulers", ())))
    )


class Effects:
    """Adds to the guard of a call the lines that have its effects, and that build its result."""

    def __init__(self, walk: Inputs, recorder: Recorder, compile: Callable[..., Any]) -> None:
        self.walk, self.tape, self.recorder, self.compile = walk, walk.tape, recorder, compile
        self.draws: list[str] = []
        """The lines before the graph runs. `lines` come after it."""
        self.lines: list[str] = []
        self._ranges: dict[int, str] = {}
        self.slots: dict[int, str] = {}
        """The guard's name for each result of the graph that is needed."""
        self._names: dict[int, tuple[Any, str | None]] = {}
        """By `id`, what has been built. It is kept, so that no other gets its `id`."""
        self._arrays: dict[int, str] = {}
        self._shifts: dict[int, tuple[str, int]] = {}
        """For each storage whose views may move, by how much they have, and from where."""
        self.positions = [plain(at)[0] for _, at, _ in self.tape.selections]
        self._nodes: dict[Node, str] = {}
        self._tracked: list[tuple[Tensor, str, Node]] = []
        self._is_saving = False
        self.values: list[object] = []
        """Those of the graph's constant inputs, and others that each call has to repeat."""

    def write(self, result: Any, earlier: list[int]) -> tuple[str, str]:
        """Add the lines. It returns the expressions for the graph's inputs and for the result.

        `earlier` has the `positions` of the call that this one may confirm. Only two calls at
        different positions show that every view of a storage moves with its index.
        """
        self._check_ranges()
        self._check_preludes()
        selections = defaultdict(set)
        for index, (storage, at, stride) in enumerate(self.tape.selections):
            value = self.positions[index]
            is_new = earlier[index : index + 1] != [value]
            selections[id(storage)].add((self._ranges[at.position], value, stride, is_new))
        for key, (own, tensors) in self.walk.storages.items():
            self._take_storage(own, tensors)
            if tensors[0][0].storage.place.backend is MLX:
                self._follow_views(own, tensors, selections[key])
        for name, value, _, _ in sorted(set().union(*selections.values())):
            self.walk.check(f"{name}[0] != {self.walk.constant(value)}", _INDEX)
        for key, (_, make, number) in self.tape.fresh.items():
            given = "" if number is None else "p{}[0][{!r}]".format(*number.source)
            self.draws.append(f"f{len(self.draws)} = {self.walk.constant(make)}({given})")
            self._arrays[key] = f"f{len(self.draws) - 1}"
        inputs = ", ".join(map(self._array, self.recorder.inputs))
        self._check_values()
        self._commit()
        built = self._express(result)
        self._link_histories()
        return inputs, built

    def _check_ranges(self) -> None:
        """Index checks hold as before, or the call is left to find the index that is wrong."""
        walk, names, known = self.walk, self._ranges, dict[str, str]()
        rules: dict[object, Any] = {}
        for position, (function, operands) in enumerate(self.tape.ranges):
            if function is None:
                if id(storage := operands[0]) in walk.storages:
                    widest = INTEGER_RANGE.get(storage.place.dtype, (0, 1))
                    own = walk.storages[id(storage)][0]
                    names[position] = walk.bind(f"{own}.bounds or {widest}", _INDEX)
                continue
            if any(self._is_followed(each) and each.position not in names for each in operands):
                raise Refusal(_UNSEEN)
            given = [
                names[each.position] if self._is_followed(each) else walk.constant(plain(each))
                for each in operands
            ]
            rule = walk.constant(rules.setdefault(_form(function), function))
            call = f"{rule}({', '.join(given)})"
            if call not in known:
                known[call] = f"r{position}"
                walk.check(f"not ({known[call]} := {call})", _INDEX)
            names[position] = known[call]

    def _is_followed(self, bounds: Any) -> bool:
        return type(bounds) is Range and bounds.tape is self.tape

    def _check_preludes(self) -> None:
        walk, tape = self.walk, self.tape
        if any(id(owner) not in walk.variables for owner, _ in [*tape.preludes, *tape.epilogues]):
            raise Refusal("makes an optimizer or a scheduler")
        for optimizer, index, group, used in tape.options:
            is_changed = id(group) in walk.variables and differs(
                (*group.items(),), (*used.items(),)
            )
            if is_changed or differs((*optimizer.param_groups[index : index + 1],), (group,)):
                raise Refusal("changes an optimizer's options for one step")
            options = [value for key, value in used.items() if key not in ("params", "param_names")]
            if any(id(value) in walk.variables for value in [*options, *leaves(options)]):
                raise Refusal("reads an optimizer's option that can change in place")
        for scheduler, _ in tape.epilogues:
            if late := walk.reads.late:
                if _must_come_last(scheduler):
                    raise Refusal(
                        f"reads `{late[0]}` after a scheduler's step: take that last", late[1]
                    )
                failure = f"{walk.constant(_must_come_last)}({walk.variables[id(scheduler)]})"
                walk.check(failure, Path("what a scheduler does"))
            own = getattr(scheduler, "optimizer", None)
            if any(id(group) in walk.variables for group in getattr(own, "param_groups", ())):
                raise Refusal("steps a scheduler, and reads what that sets")
            for each in [scheduler, *vars(scheduler).get("_schedulers", ())]:
                is_read = not walk.reads.of(type(each)).isdisjoint([EVERY, *vars(each)])
                lists = [id(value) for value in vars(each).values() if type(value) is list]
                if not walk.variables.keys().isdisjoint([*lists, id(each)] if is_read else lists):
                    raise Refusal("steps a scheduler, and reads its state")
        for index, (owner, prepare) in enumerate(tape.preludes):
            call = f"{walk.constant(prepare)}({walk.variables[id(owner)]})"
            walk.check(f"(p{index} := {call}) is None", Path("which options an optimizer has on"))

    def _take_storage(self, own: str, tensors: list[Any]) -> None:
        """Name a storage, and the counters, bases and histories of its tensors."""
        walk, (first, _, path) = self.walk, tensors[0]
        storage = first.storage
        self._names[id(storage)] = storage, own
        for then, name, _ in tensors:
            count, now = f"{walk.constant(counter)}({name})", counter(then.tensor)
            if now is not then.counter:
                self._names[id(now)], count = (now, count), walk.bind(count, path)
            self._names.setdefault(id(then.counter), (then.counter, count))
            if then.node is not None:
                self._nodes[then.node] = f"{name}._node"
            if (base := then.tensor._base) is not None:
                if id(base) in walk.variables:
                    walk.check(f"{name}._base is not {walk.variables[id(base)]}", path)
                else:
                    self._names[id(base)] = base, f"{name}._base"
                if base._node is not None:
                    walk.check(f"{name}._base._layout != {walk.constant(base._layout)}", path)
                    self._nodes[base._node] = f"{name}._base._node"

    def _follow_views(self, own: str, tensors: list[Any], selections: set[Any]) -> None:
        """Name a storage's array, and let its views move together if the graph can follow.

        If they may move with an index, that is taken out of `selections`.
        """
        walk, (first, _, path) = self.walk, tensors[0]
        storage, origin = first.storage, first.tensor._layout.offset
        self._arrays[id(first.array)] = f"a{own}"
        walk.line(f"a{own} = {own}.array", path)
        slides = not any(t.tensor._spec.is_whole or t.node for t, _, _ in tensors)
        is_indexed = [is_new for *_, is_new in selections] == [True]
        may_move = (slides or is_indexed) and _POSITIONAL.isdisjoint(walk.ran)
        windows, shift = self.recorder.windows(first.array) if may_move else None, "0"
        if windows is not None and slides:
            shift = walk.bind(f"{tensors[0][1]}._layout.offset - {walk.constant(origin)}", path)
        for then, name, where in tensors:
            if not then.tensor._spec.is_whole:
                offset = walk.constant(then.tensor._layout.offset)
                where = where._replace(text=f"{where.text}.storage_offset()", hint="clone it")
                walk.check(f"{name}._layout.offset != {offset} + {shift}", where)
        if windows is None:
            return
        if is_indexed:
            at, value, stride, _ = selections.pop()
            shift = walk.bind(f"{shift} + ({at}[0] - {walk.constant(value)}) * {stride}", path)
            origin += value * stride
        self._shifts[id(storage)] = shift, origin
        for window, corner in windows:
            layout: Any = self.tape.constants[id(corner)][1]
            self.values.append(layout.offset - origin)
            find = walk.constant(partial(corner_of, storage.layout.shape, layout, window))
            self._arrays[id(corner)] = name = f"w{len(self._arrays)}"
            walk.check(f"({name} := {find}({shift})) is None", path)

    def _array(self, array: Array) -> str:
        if id(array) in self._arrays:
            return self._arrays[id(array)]
        if id(array) in self.tape.constants:
            self.values.append(self.tape.constants[id(array)][1])
            return self.walk.constant(array)
        slot = self.recorder.slot(array)
        if slot is None or any(array is each for each in self.recorder.inputs):
            raise Refusal(_UNSEEN)
        return self.slots.setdefault(slot, f"o{len(self.slots)}")

    def _bounds(self, storage: Storage) -> str:
        bounds: Any = storage.bounds
        storage.bounds = plain(bounds)
        if self._is_followed(bounds):
            return self._ranges[bounds.position]
        return "None" if bounds is None else self.walk.constant(storage.bounds)

    def _check_values(self) -> None:
        """Before any effect. A call with wrong values is run again, to raise where it would."""
        constant, tape = self.walk.constant, self.tape
        # The guard finds the others alive.
        constant([each for at, each in tape.generators.items() if at not in self.walk.variables])
        if tape.checks:
            pairs = [f"({self._array(array)}, {constant(check)})" for array, check in tape.checks]
            generators = constant([*map(weakref.proxy, tape.generators.values())])
            self.draws.insert(0, f"states = {constant(_states)}({generators})")
            self.lines.append(f"if not {constant(_passes)}([{', '.join(pairs)}], states): return 0")

    def _commit(self) -> None:
        counted = set()
        for own, tensors in self.walk.storages.values():
            storage = tensors[0][0].storage
            if storage.array is not tensors[0][0].array:
                array, bounds = self._array(storage.array), self._bounds(storage)
                self.lines.append(
                    f"{own}.array, {own}.bounds, {own}.views = {array}, {bounds}, None"
                )
            for then, name, _ in tensors:
                tensor, count = then.tensor, then.counter
                if count.version != then.version and id(count) not in counted:
                    counted.add(id(count))
                    root = name if tensor._base is None else f"{name}._base"
                    writes = count.version - then.version
                    self.lines.append(f"({root}._counter or {own}).version += {writes}")
        for then in self.walk.inputs.values():
            tensor, name = then.tensor, self._express(then.tensor)
            if (count := counter(tensor)) is not then.counter:
                data = f"{self._storage(tensor._storage)}, {name}._layout"
                self.lines.append(f"{name}.data = {self.walk.constant(on)}({data})")
                self.lines.append(
                    f"{name}._counter.version += {count.version - then.counter.version}"
                )
        for then in self.walk.inputs.values():
            if (grad := then.tensor._grad) is not then.grad:
                self.lines.append(f"{self._express(then.tensor)}._grad = {self._express(grad)}")
        self.lines += [f"p{index}[1]()" for index in range(len(self.tape.preludes))]

    def _define(self, value: Any, expression: str) -> str:
        name = f"n{len(self.lines)}"
        self._names[id(value)] = value, name
        self.lines.append(f"{name} = {expression}")
        return name

    def _express(self, value: Any) -> str:
        """The guard's name for what stands for `value` in a replay."""
        walk, kind = self.walk, type(value)
        if id(value) in walk.variables:
            return walk.variables[id(value)]
        if id(value) in self._names:
            if (name := self._names[id(value)][1]) is None:
                raise Refusal(f"returns a {kind.__name__} that holds itself")
            return name
        if id(value) in walk.equals:
            return self._pass_on(*walk.equals[id(value)])
        is_plain = is_constant(value) and walk.equals.keys().isdisjoint(map(id, _parts(value)))
        if issubclass(kind, (type, ModuleType, MemberDescriptorType)) or is_plain:
            if kind is object or issubclass(kind, (type, ModuleType)):
                self.values.append(value)  # The call may have made it.
            return walk.constant(value)
        if issubclass(kind, Tensor):
            return self._tensor(value)
        if not is_readable(kind) or issubclass(kind, threading.local) or walk.is_space(value):
            raise Refusal(f"returns a {kind.__name__}")
        if any("__del__" in vars(base) for base in kind.__mro__):
            raise Refusal(f"returns a {kind.__name__}, which has a finalizer")
        self._names[id(value)] = value, None
        return self._define(value, self._container(value))

    def _pass_on(self, value: Any, names: list[str]) -> str:
        """A value that the call was given. Whichever way it came by, it has to stay one object."""
        walk = self.walk
        literals = [(code.co_consts, code.co_names) for code in walk.reads.traced]
        if any(part is value for part in _parts((*literals,))):
            names = [walk.constant(value), *names]
        for other in names[1:]:
            walk.check(f"{other} is not {names[0]}", Path("which objects are the same"))
        self._names[id(value)] = value, names[0]
        return names[0]

    def _express_items(self, items: Any) -> str:
        return "".join(f"{self._express(item)}, " for item in items)

    def _express_pairs(self, items: Any) -> str:
        return "".join(f"({self._express(key)}, {self._express(item)}), " for key, item in items)

    def _container(self, value: Any) -> str:
        kind, base = type(value), base_of(type(value))
        items, extra = "", []
        if issubclass(base, dict):
            items = self._express_pairs((OrderedDict if base is OrderedDict else dict).items(value))
            extra = [value.default_factory] if base is defaultdict else []
        elif base in SEQUENCES:
            items = self._express_items(base.__iter__(value))
            extra = [value.maxlen] if base is deque else []
        elif base in NUMBERS:
            extra = base.__getnewargs__(value)
        if kind in (list, tuple, dict):
            return f"{kind.__name__}([{items}])"
        own = object.__getattribute__(value, "__dict__") if kind.__dictoffset__ else {}
        slots = [(slot, slot_value(slot, value)) for _, slot in slots_of(kind)]
        state = (
            self._express_pairs(own.items()),
            self._express_pairs(p for p in slots if p[1] is not MISSING),
        )
        parts = "], [".join([items, self._express_items(extra), *state])
        return f"{self.walk.constant(_rebuild)}({self.walk.constant(kind)}, [{parts}])"

    def _storage(self, storage: Storage) -> str:
        if type(storage) is not Storage or storage.place.backend is not MLX:
            raise Refusal("makes a tensor that is not on the GPU, or a view in another dtype")
        if id(storage) in self._names:
            return self._express(storage)
        cls, where, layout = map(self.walk.constant, (Storage, storage.place, storage.layout))
        name = self._define(storage, f"{cls}({self._array(storage.array)}, {where}, {layout})")
        if storage.bounds is not None:
            self.lines.append(f"{name}.bounds = {self._bounds(storage)}")
        if storage.version:
            self.lines.append(f"{name}.version = {storage.version}")
        return name

    def _tensor(self, tensor: Tensor) -> str:
        if tensor._spec.mode is not None:
            raise Refusal(f"returns a {type(tensor).__name__} with rules of its own")
        constant, storage = self.walk.constant, self._storage(tensor._storage)
        layout, spec = constant(tensor._layout), constant(tensor._spec)
        if id(tensor._storage) in self._shifts:
            shift, origin = self._shifts[id(tensor._storage)]
            self.values.append(tensor._layout.offset - origin)
            layout = f"{constant(shift_layout)}({layout}, {shift})"
        base = self._express(tensor._base)
        name = self._define(tensor, f"{constant(on)}({storage}, {layout}, {base}, {spec})")
        if type(tensor) is not tensor._spec.cls:
            self.lines.append(f"{name}.__class__ = {constant(type(tensor))}")
        if (count := tensor._counter) is not None:
            if id(count) not in self._names:
                self._define(count, f"{constant(Version)}({count.version})")
            self.lines.append(f"{name}._counter = {self._express(count)}")
        if tensor._sealed:
            self.lines.append(f"{name}._sealed = True")
        if not self._is_saving:
            if tensor._grad is not None:
                self.lines.append(f"{name}._grad = {self._express(tensor._grad)}")
            if tensor.__dict__:
                self.lines.append(
                    f"{name}.__dict__.update([{self._express_pairs(vars(tensor).items())}])"
                )
            if (node := history(tensor)) is not None:
                self._tracked.append((tensor, name, node))
        return name

    def _link_histories(self) -> None:
        """A result in another's history gets a node of its own, on which a hook hears it all."""
        constant, nodes = self.walk.constant, self._nodes
        sources, levels = [*nodes], dict[Node, int]()
        for node in sorted({node for _, _, node in self._tracked} - {*nodes}, key=lambda n: n.time):
            reached = reach([node], {*sources})
            if node.hooks or node.owner or not node.links:
                raise Refusal("returns a new leaf, or a tensor with a hook")
            if any(is_freed(each) for each in reached if each not in sources):
                given = ", ".join(nodes[each] for each in reached if each in sources)
                form = constant((node.name, node.shape, node.place))
                nodes[node] = self._define(node, f"{constant(make_freed_node)}(*{form}, [{given}])")
                if not given:
                    raise Refusal("returns a tensor whose history has only new leaves")
            else:
                levels[node] = 1 + max(levels.get(each, 0) for each in reached)
        self._is_saving = True
        for level in sorted({*levels.values()}):
            outputs = [node for node in levels if levels[node] == level]
            region = Region(outputs, nodes, self.compile)
            given, values = (
                ", ".join(map(nodes.__getitem__, region.sources)),
                self._express_items(region.values),
            )
            del region.sources, region.values
            made = self._define(region, f"{constant(region)}.attach([{given}], [{values}])")
            nodes |= {node: f"{made}[{index}]" for index, node in enumerate(outputs)}
        for _, name, node in self._tracked:
            self.lines.append(f"{name}._node, {name}._storage.tracked = {nodes[node]}, True")
        for tensor, name, _ in self._tracked:
            if tensor._base is not None:
                self.lines.append(f"{name}._base_node = {name}._base._node")
