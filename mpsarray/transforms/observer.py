"""Traces one call, for the names on the instructions that really ran.

The library's tensor code is *trusted*: it depends only on its arguments and on the modes, and so is
not traced. Its layers are traced like the user's code.
"""

from __future__ import annotations

import builtins
import contextlib
import dis
import functools
import gc
import os
import sys
import threading
import traceback
import warnings
from collections import defaultdict
from collections.abc import Callable
from types import CodeType, FrameType, FunctionType, ModuleType, NoneType
from typing import Any, NamedTuple

import numpy as np

from mpsarray.backends.atomic import uninterrupted

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_TRUSTED = tuple(
    _PACKAGE + path.replace("/", os.sep)
    for path in (
        *("backends/", "kernels/", "core/", "ops/", "transforms/", "nn/functional/"),
        *("__init__", "_tensor", "_types", "_determinism", "_layer_ops"),
        *("autograd/cached", "autograd/engine", "autograd/fused", "autograd/strips"),
        *("autograd/tensors", "linalg", "fft", "special"),
        *("optim/_base", "optim/_ada", "optim/_muon", "optim/_rmsprop", "optim/_sgd"),
    )
)
_HELPERS = (
    *(os.path.dirname(np.__file__), contextlib.__file__, functools.__file__, threading.__file__),
    *("<frozen abc>", "<frozen importlib", os.path.join(os.path.dirname(dis.__file__), "weakref")),
)
"""Where the Python lives that trusted code calls for its own ends."""

_LOCALS = {"LOAD_DEREF", "LOAD_FAST", "LOAD_FAST_CHECK", "LOAD_FAST_BORROW"}
_LOCALS |= {"LOAD_FAST_LOAD_FAST", "LOAD_FAST_BORROW_LOAD_FAST_BORROW"}
ACCESSORS = {"getattr", "hasattr", "setattr", "delattr", "vars"}
"""Built-in functions that take a name as a value. They are wrapped while a call is observed."""
DYNAMIC = {"__dict__", "__getattribute__", "__setattr__", "__delattr__", "__dir__", "__getstate__"}
DYNAMIC |= {"__reduce__", "__reduce_ex__", "__match_args__", "format", "format_map"}
"""These reach any attribute of an object, without naming it."""
ESCAPES = {"__globals__", "__builtins__", "__closure__", "__subclasses__", "tb_frame", "gi_frame"}
ESCAPES |= {"cr_frame", "ag_frame", "tofile", "dump", "grad_fn", "_base", "_storage", "_node"}
"""In the user's code, these lead to state that no guard follows."""
_IMPURE = {"data_ptr", "untyped_storage", "storage", "_version", "get_num_threads"}
_IMPURE |= {"numpy", "__array__", "__dlpack__", "from_file"}
_IMPURE |= {"manual_seed", "initial_seed", "get_state", "set_state"}
"""Trusted functions that read or change such state."""
_LAST = {"step", "zero_grad", "detach"}
"""The methods that may follow a scheduler that runs the user's code, which may change anything."""
_MOVES = "LOAD", "STORE_FAST", "BUILD", "PUSH", "POP_TOP", "KW", "PRECALL", "CALL", "RETURN", "NOP"
"""The instructions that may too, since they look inside no value."""
_LITERALS = "LOAD_CONST", "LOAD_SMALL"
_SINGLETONS = NoneType, bool, type(...)
_FORMATS = "FORMAT_VALUE", "FORMAT_SIMPLE", "FORMAT_WITH_SPEC", "CONVERT_VALUE"
IDENTITY, TEXT = "a is b", "f'{a}'"
"""Among the sites: where equal values may be told apart, and where an object may become text."""
MAX_INSTRUCTIONS = 1 << 22
EVERY = "*"
"""Among an object's names, it stands for all of them."""
MEMBERS = "vars()"
"""Among a class's names, it says that its own `__dict__` has been read."""
_UNKNOWN = object()
_MONITORING: Any = getattr(sys, "monitoring", None)
"""From Python 3.12 this reports instructions: `settrace` drops them if another thread runs one."""
_TOOL, _NAME = 4, "mpsarray.compile"

SUMMARIES: dict[CodeType, tuple[str, ...]] = {}
"""Code outside the trusted files that is not traced. A `__getattr__` has the dicts that it asks."""


class Site(NamedTuple):
    """A line of the user's code."""

    file: str
    line: int


class Refusal(Exception):
    """Why a call cannot be replayed."""

    def __init__(self, reason: str, site: Site | None = None) -> None:
        super().__init__(f"{site.file}:{site.line}: {reason}" if site else reason)


def is_watched() -> bool:
    """Whether a debugger or a coverage tool wants to see every line run."""
    tool = _MONITORING and _MONITORING.get_tool
    return sys.gettrace() is not None or bool(
        tool and (tool(0) or tool(1) or tool(_TOOL) not in (None, _NAME))
    )


def is_trusted(code: CodeType) -> bool:
    return code.co_filename.startswith(_TRUSTED) or code in SUMMARIES


def is_trusted_class(cls: type) -> bool:
    """Whether `cls` has a trusted method of its own or by descent."""
    members = [member for base in cls.__mro__ for member in vars(base).values()]
    return any(
        code.co_filename.startswith(_TRUSTED) and code.co_qualname.count(".") == 1
        for code in [member.__code__ for member in members if type(member) is FunctionType]
    )


def is_backend(code: CodeType) -> bool:
    """Whether this may ask a backend about itself, as the counts of memory do."""
    return code.co_filename.startswith(os.path.join(_TRUSTED[0], "mlx"))


def is_own(module: ModuleType) -> bool:
    return str(vars(module).get("__file__")).startswith(_PACKAGE)


def site_of(frame: FrameType | None) -> Site | None:
    """The innermost line of the user's code, from `frame` outward."""
    while frame is not None and (frame.f_trace is None or is_library(frame.f_code)):
        frame = frame.f_back
    return frame and Site(frame.f_code.co_filename, frame.f_lineno)


def _find_handler(start: FrameType) -> FrameType | None:
    """A traced frame, from `start` outward, that is inside `try` or `with`."""
    for frame, _ in traceback.walk_stack(start):
        blocks = vars(dis.Bytecode(frame.f_code))["exception_entries"] if frame.f_trace else ()
        if any(block.start <= frame.f_lasti < block.end for block in blocks):
            return frame
    return None


def is_library(code: CodeType) -> bool:
    return code.co_filename.startswith(_PACKAGE)


def _is_id_of_local(three: list[dis.Instruction]) -> bool:
    """Whether these are `id(name)`, which shows the address of no other object."""
    words = [(i.opname.removesuffix("_BORROW").removeprefix("PRE"), i.argval) for i in three]
    return words[::2] == [("LOAD_GLOBAL", "id"), ("CALL", 1)] and words[1][0] == "LOAD_FAST"


def _is_class_test(rest: list[dis.Instruction]) -> bool:
    """Whether what is loaded before these is not called, as in `isinstance(a, (str, int))`."""
    if rest[0].opname in ("PRECALL", "CALL", "IS_OP", "COMPARE_OP", "BINARY_OP"):
        return True
    others = [i.opname for i in rest if i.opname not in ("LOAD_GLOBAL", "LOAD_ATTR")]
    return others[:1] == ["BUILD_TUPLE"]


def _has_twins(value: Any) -> bool:
    """Whether a guard may accept an equal value for this one, and not ask which are the same."""
    kind = type(value)
    if value is _UNKNOWN or issubclass(kind, (tuple, np.generic)):
        return True
    is_unique = kind in (*_SINGLETONS, object, ModuleType) or issubclass(kind, type)
    return not is_unique and kind.__flags__ & 0x300 != 0x200


@functools.lru_cache(maxsize=4096)
def _instructions(code: CodeType) -> dict[int, tuple[int, str, Any]]:
    """By offset, each instruction's own offset, kind and name. A prefix stands for what follows."""
    table: dict[int, tuple[int, str, Any]] = {}
    prefixes = []
    listed: list[dis.Instruction] = []
    every = list(dis.get_instructions(code))
    for index, i in enumerate(every):
        prefixes.append(i.offset)
        if i.opname == "EXTENDED_ARG":
            continue
        kind, name = "", i.argval
        if i.opname in _LOCALS:
            name = name[-1] if type(name) is tuple else name
            is_ambiguous = name in code.co_varnames and name in code.co_freevars
            kind = "cell" if is_ambiguous else "local"
        elif i.opname.endswith("_DEREF"):
            kind = "cell"
        elif i.opname.endswith("_GLOBAL"):
            kind = "global" if i.opname == "LOAD_GLOBAL" else "global store"
            is_call = kind == "global" and bool((i.arg or 0) & 1)
            if name == "str" and (is_call or not _is_class_test(every[index + 1 : index + 9])):
                kind = "str"
        elif i.opname == "IS_OP":
            is_plain = listed[-1].opname == "LOAD_CONST" and type(listed[-1].argval) in _SINGLETONS
            kind = "" if is_plain and not i.is_jump_target else "identity"
            is_global = listed[-1].opname == "LOAD_GLOBAL" and not i.is_jump_target
            name = listed[-1].argval if is_global else ""
        elif i.opname in _FORMATS or (i.opname == "BINARY_OP" and "%" in i.argrepr):
            has_spec = i.opname == "FORMAT_WITH_SPEC" or "with format" in i.argrepr
            is_plain = i.opname == "BINARY_OP" and listed[-1].opname[:10] in _LITERALS
            kind = "" if is_plain and not i.is_jump_target else "text"
            name = has_spec  # Then the value is not on top of the stack.
        elif i.opname in ("STORE_ATTR", "DELETE_ATTR"):
            kind = "stored attribute"
        elif i.opname in ("LOAD_SUPER_ATTR", "IMPORT_FROM"):
            kind = "other attribute"
        elif i.opname in ("LOAD_ATTR", "LOAD_METHOD"):
            kind, rest = "attribute", every[index + 1 : index + 4]
            is_spelled = [j.opname[:9] for j in rest] == ["LOAD_FAST", "LOAD_CONS", "LOAD_FAST"]
            if name == "__setattr__" and is_spelled:  # As a frozen dataclass sets its fields.
                kind, name = "setter", rest[1].argval
        elif i.opname == "MATCH_CLASS":
            kind, name = "other attribute", "__match_args__"
        elif i.opname == "MATCH_KEYS":
            kind, name = "other attribute", "get"
        elif i.opname == "IMPORT_NAME":
            kind, name = "import", (name, listed[-2].argval)
        elif i.opcode in dis.hasname or i.opname == "LOAD_BUILD_CLASS":
            kind = "definition"
        elif i.opname == "CALL" and [j.argval for j in listed[-2:]] == ["super", 0]:
            kind = "super" if listed[-2].opname == "LOAD_GLOBAL" and code.co_argcount else ""
        if _is_id_of_local(every[index : index + 3]):
            kind = "id"
        elif _is_id_of_local([*listed[-2:], i]):
            kind = "address"
        table |= dict.fromkeys(prefixes, (i.offset, kind, name))
        prefixes = []
        listed.append(i)
    return table


@functools.lru_cache(maxsize=4096)
def _is_impure(code: CodeType) -> bool:
    """Whether trusted code is listed, or changes a setting of the whole process."""
    is_setter = code.co_name[:4] == "set_" and dis.opmap["STORE_GLOBAL"] in code.co_code[::2]
    return is_setter or code.co_name in _IMPURE


def _attribute(owner: Any, name: str) -> Any:
    """`owner.name`, if that is a plain entry of its `__dict__`."""
    cls: Any = type(owner)
    plain = cls.__getattribute__ in (object.__getattribute__, ModuleType.__getattribute__)
    if not plain or not cls.__dictoffset__ or any(name in vars(base) for base in cls.__mro__):
        return _UNKNOWN
    return owner.__dict__.get(name, _UNKNOWN)


class Reads:
    """What some calls have looked up."""

    def __init__(self) -> None:
        self.names: defaultdict[int | None, set[str]] = defaultdict(set)
        """Attributes, by the `id` of the module or class that was asked, or under None."""
        self.lookups: defaultdict[tuple[int, tuple[str, ...]], set[str]] = defaultdict(set)
        """What a `__getattr__` in `SUMMARIES` was asked, by the `id` of the class and its dicts."""
        self.globals: dict[int, tuple[dict[str, Any], dict[str, Any], set[str]]] = {}
        """Each namespace, with its built-ins and the names."""
        self.stores = False
        """Whether an attribute or a global has been assigned to or deleted."""
        self.cells = {"__class__"}
        self.imports: set[str] = set()
        self.addresses: set[int] = set()
        """What `id(name)` has given the user's code. Any other use of `id` is in `sites`."""
        self.sites: dict[str, Site] = {}
        """Where the user's code last used each name."""
        self.traced: set[CodeType] = set()
        self.untraced: set[CodeType] = set()
        self.late: tuple[str, Site | None] | None = None
        """The first name that has been read after a scheduler's step, which a replay takes last."""

    def of(self, owner: type | ModuleType) -> set[str]:
        """The attributes that may have been asked of a module, or of a class or its instances."""
        return self.names[None] | self.names.get(id(owner), set())

    def summary(self) -> object:
        """What is equal for two calls that have read the same."""
        spaces = {key: names for key, (_, _, names) in self.globals.items()}
        return dict(self.names), dict(self.lookups), spaces, self.cells, self.imports, self.traced

    def update(self, other: Reads) -> None:
        for key, names in other.names.items():
            self.names[key] |= names
        for asked, names in other.lookups.items():
            self.lookups[asked] |= names
        for key, (space, built_in, names) in other.globals.items():
            self.globals.setdefault(key, (space, built_in, set()))[2].update(names)
        self.stores |= other.stores
        self.cells |= other.cells
        self.imports |= other.imports
        self.sites |= other.sites
        self.traced |= other.traced
        self.untraced |= other.untraced


class Observer:
    """Runs one call under `sys.settrace`. Only one thread at a time may observe."""

    def __init__(self, on_refusal: Callable[[], None]) -> None:
        self.reads, self._on_refusal = Reads(), on_refusal
        self.refusal: tuple[str, Site | None] | None = None
        self._thread = threading.get_ident()
        self._accessors = {name: vars(builtins)[name] for name in ACCESSORS}
        self._warn = warnings.warn
        self._is_paused = self._is_collecting = False
        self._is_late = False
        """Whether a scheduler has been stepped."""
        self._instructions = 0
        self._monitored: dict[int, CodeType] = {}

    def refuse(self, reason: str, frame: FrameType | None = None) -> None:
        """Note the first reason why this call cannot be replayed. The rest needs no tracing."""
        if self.refusal is None:
            self.refusal = reason, site_of(frame or sys._getframe())
            self._on_refusal()
        if sys.gettrace() == self._enter:
            sys.settrace(None)
            for each, _ in traceback.walk_stack(sys._getframe()):  # As a debugger expects them.
                each.f_trace_lines, each.f_trace_opcodes = True, False

    def defer(self, step: Callable[[Any], Any], scheduler: Any) -> Any:
        """Run what a replay runs last. So nothing in the call may catch its errors."""
        if frame := self.unobserved(_find_handler, sys._getframe()):
            self.refuse("steps a scheduler inside `try` or `with`", frame)
        self._is_late = True
        return self.unobserved(step, scheduler)

    def unobserved(self, function: Callable[..., Any], *args: Any) -> Any:
        before = self._is_paused
        try:
            self._is_paused = True
            return function(*args)
        finally:
            self._is_paused = before

    def _before_collection(self, phase: str, info: object) -> None:
        """The finalizers that the garbage collector runs are no part of the call."""
        self._is_collecting |= phase == "start" and threading.get_ident() == self._thread

    def _after_collection(self, phase: str, info: object) -> None:
        self._is_collecting &= phase == "start"

    def call(self, function: Callable[[], Any]) -> Any:
        try:
            try:
                uninterrupted(self._start)
                result = function()
                if sys.gettrace() != self._enter:
                    self.refuse("sets a trace function")
                return result
            finally:
                uninterrupted(self._stop)
        except KeyboardInterrupt:  # It may have come just before it could be held back.
            uninterrupted(self._stop)
            raise

    def _start(self) -> None:
        for name, function in self._accessors.items():
            vars(builtins)[name] = self._wrap(function)
        vars(warnings)["warn"] = self._note_warning
        if _MONITORING:
            _MONITORING.use_tool_id(_TOOL, _NAME)
            _MONITORING.register_callback(_TOOL, _MONITORING.events.INSTRUCTION, self._instruction)
        gc.callbacks[:] = self._before_collection, *gc.callbacks, self._after_collection
        sys.settrace(self._enter)

    def _stop(self) -> None:
        if sys.gettrace() == self._enter:
            sys.settrace(None)
        gc.callbacks[:] = [
            each for each in gc.callbacks if getattr(each, "__self__", 0) is not self
        ]
        vars(builtins).update(self._accessors)
        if warnings.warn == self._note_warning:
            warnings.warn = self._warn
        if _MONITORING and _MONITORING.get_tool(_TOOL) == _NAME:
            for code in self._monitored.values():
                _MONITORING.set_local_events(_TOOL, code, 0)
            _MONITORING.register_callback(_TOOL, _MONITORING.events.INSTRUCTION, None)
            _MONITORING.free_tool_id(_TOOL)

    def _instruction(self, code: CodeType, offset: int) -> None:
        frame = sys._getframe(1)
        if frame.f_trace and self.refusal is None and threading.get_ident() == self._thread:
            frame.f_trace(frame, "opcode", None)

    def _wrap(self, function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def accessor(*args: Any) -> Any:
            frame = sys._getframe(1)
            if frame.f_trace is not None and threading.get_ident() == self._thread:
                self.reads.stores |= function.__name__ in ("setattr", "delattr")
                if not args:
                    self.refuse("reads its local variables as a dict", frame)
                elif type(name := (*args, "__dict__")[1]) is str:
                    self._note(args[0], name, frame)
                else:
                    self._note(args[0], "__dict__", frame)
            return function(*args) if args or function.__name__ != "vars" else frame.f_locals

        return accessor

    def _note_warning(
        self, message: Any, category: Any = None, stacklevel: int = 1, *args: Any, **kwargs: Any
    ) -> None:
        """A replay would not repeat it, and no filter can say whether it will be shown again."""
        if threading.get_ident() == self._thread and not (self._is_paused or self._is_collecting):
            self.refuse(f'warns "{message}"')
        self._warn(message, category, max(stacklevel, 1) + 1, *args, **kwargs)

    def _note(self, owner: Any, name: str, frame: FrameType) -> None:
        """Note an attribute. Only classes written in Python are sure not to pass it on."""
        cls, key = type(owner), None
        if cls is ModuleType or (issubclass(cls, type) and name not in DYNAMIC):
            key = id(owner)
        elif owner is not _UNKNOWN and not issubclass(cls, (type, ModuleType)):
            key = id(cls) if cls.__flags__ & 0x300 == 0x200 else None  # A mutable heap type.
        self.reads.names[key].update((name, EVERY) if name in DYNAMIC else (name,))
        if name == "__dict__" and issubclass(cls, type):
            self.reads.names[id(owner)].add(MEMBERS)
        self._locate(name, frame)
        if name in ESCAPES and not is_library(frame.f_code):
            self.refuse(f"reads `{name}`", frame)

    def _locate(self, name: str, frame: FrameType) -> None:
        if not is_library(frame.f_code):
            self.reads.sites[name] = Site(frame.f_code.co_filename, frame.f_lineno)

    def _enter(self, frame: FrameType, event: str, arg: Any) -> Any:
        code, reads = frame.f_code, self.reads
        if self._is_paused or self._is_collecting:
            return None
        if code.co_filename.startswith(_TRUSTED):
            if code not in reads.untraced:
                reads.untraced.add(code)
                if _is_impure(code):
                    self.refuse(f"calls `{code.co_name}`", frame)
            return None
        if code.co_name == "set_trace":
            self.refuse("starts a debugger", frame)
            return None
        if tables := SUMMARIES.get(code):
            owner, name = map(frame.f_locals.get, code.co_varnames[:2])
            if type(name) is str:
                reads.lookups[id(type(owner)), tables].add(name)
            else:
                reads.names[None].update(tables)
        elif tables is None and not self._is_helper(frame):
            reads.traced.add(code)
            frame.f_trace = follow = self._follower(frame)
            frame.f_trace_lines, frame.f_trace_opcodes = False, not _MONITORING
            if _MONITORING and id(code) not in self._monitored:
                self._monitored[id(code)] = code
                _MONITORING.set_local_events(_TOOL, code, _MONITORING.events.INSTRUCTION)
            return follow
        reads.untraced.add(code)
        return None

    def _is_helper(self, frame: FrameType) -> bool:
        """Whether trusted code has called this for its own ends. Generated code has no file."""
        caller, file = frame.f_back, frame.f_code.co_filename
        if caller is None or caller.f_trace is not None or caller.f_code is Observer.call.__code__:
            return False
        if frame.f_code.co_qualname.startswith(("namedtuple.<locals>.", "Enum.__hash__")):
            return True
        if frame.f_code.co_qualname.startswith("ContextDecorator.__call__."):
            return False  # Such as `autocast`, on the user's function.
        space = frame.f_globals
        return file.startswith(_HELPERS) or (
            file == "<string>"
            and ("_tuple_new" in space or str(space.get("__file__")).startswith(_TRUSTED))
        )

    def _follower(self, frame: FrameType) -> Callable[[FrameType, str, Any], Any]:
        """The trace function of one frame. It knows the top of the stack after a simple load."""
        code, reads, space = frame.f_code, self.reads, frame.f_globals
        table = _instructions(code)
        names = reads.globals.setdefault(id(space), (space, frame.f_builtins, set()))[2]
        top: Any = _UNKNOWN
        last, local, late, is_proxy = -1, "", "", False
        values: Any = None

        def follow(frame: FrameType, event: str, arg: Any) -> Any:
            nonlocal top, last, local, late, values, is_proxy
            if event != "opcode":
                if event == "return" and last < 0 and not code.co_flags & 0x2A0:  # No generator.
                    self.refuse("runs code that Python does not trace", frame)
                top, local, values = _UNKNOWN, "", None
                return None
            offset, kind, name = table[frame.f_lasti]
            if offset == last:
                return None
            self._instructions += 1
            if self._instructions > MAX_INSTRUCTIONS:
                self.refuse(f"runs over {MAX_INSTRUCTIONS:,} instructions", frame)
            owner = values.get(local, _UNKNOWN) if local else top
            if self._is_late:
                if not dis.opname[code.co_code[offset]].startswith(_MOVES):
                    late = late or local or "a value"
                if late and late not in _LAST and kind != "attribute":
                    reads.late = reads.late or (late, site_of(frame))
                is_named = kind != "local" or name in code.co_freevars
                is_named &= kind not in ("text", "identity")
                late = str(name) if kind and is_named else ""
            top, last, local, values = _UNKNOWN, offset, "", None
            if kind.endswith("attribute"):
                reads.stores |= kind == "stored attribute"
                self._note(_UNKNOWN if name == "__match_args__" else owner, name, frame)
                if kind == "attribute" and not is_proxy and not issubclass(type(owner), type):
                    top = _attribute(owner, name)
            elif kind == "setter":
                reads.stores = True
                if owner is object and type(name) is str:
                    self._note(_UNKNOWN, name, frame)
                else:
                    self._note(owner, "__setattr__", frame)
            elif kind == "global" or kind == "global store":
                names.add(name)
                reads.stores |= kind == "global store"
                self._locate(name, frame)
                top = space.get(name, _UNKNOWN) if kind == "global" else _UNKNOWN
            elif kind == "str":
                names.add(name)
                self._locate(TEXT, frame)
            elif kind == "text":
                if name or type(owner) not in (*_SINGLETONS, int, float, str):
                    self._locate(TEXT, frame)
            elif kind == "identity":
                if _has_twins(frame.f_builtins.get(name, owner) if owner is _UNKNOWN else owner):
                    self._locate(IDENTITY, frame)
            elif kind == "id":
                names.add(name)
            elif kind == "address":
                if owner is _UNKNOWN:
                    self._locate("id", frame)
                elif not is_library(code):
                    reads.addresses.add(id(owner))
                    if _has_twins(owner):
                        self._locate(IDENTITY, frame)
            elif kind == "import":
                self._import(frame, *name)
            elif kind == "definition":
                self.refuse("defines a class, or imports a module for the first time", frame)
            elif kind and name in code.co_freevars:
                reads.cells.add(name)
                self._locate(name, frame)
            is_proxy = kind == "super" and "super" not in space  # It asks the first argument.
            if is_proxy or kind == "local":
                name = code.co_varnames[0] if is_proxy else name
                # Before 3.13 this copies the variables, and the return writes them back. With no
                # call in between, no other thread gets to change one.
                local, values = name, frame.f_locals
            return None

        return follow

    def _import(self, frame: FrameType, name: str, level: int) -> None:
        if level:
            package = str(frame.f_globals.get("__package__")).rsplit(".", level - 1)[0]
            name = f"{package}.{name}".rstrip(".")
        self.reads.imports |= {name, name.partition(".")[0]}
