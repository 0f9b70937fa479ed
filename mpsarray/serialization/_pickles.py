"""Parsing a pickle into inert nodes. Nothing that it names is imported or called.

`pickle.Unpickler` will not do even with `find_class` replaced: it allocates what a file claims,
and hashes keys that are nested deeply enough to overflow the C stack.
"""

from __future__ import annotations

import io
import pickletools
from dataclasses import dataclass, field
from typing import Any

from mpsarray.serialization._limits import MAX_VALUES, LimitError, require

MAX_STEPS = 2 * MAX_VALUES

_OPCODES = {opcode.code.encode("latin-1"): opcode for opcode in pickletools.opcodes}
_LITERALS = {
    *("BININT", "BININT1", "BININT2", "LONG1", "LONG4", "INT", "LONG", "BINFLOAT"),
    *("BINUNICODE", "SHORT_BINUNICODE", "BINUNICODE8", "BINSTRING", "SHORT_BINSTRING"),
    *("BINBYTES", "SHORT_BINBYTES", "BINBYTES8", "BYTEARRAY8"),
}
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}
_TAKES = {"TUPLE1": 1, "TUPLE2": 2, "TUPLE3": 3, "APPEND": 1, "SETITEM": 2}
_TEXTUAL = {"STRING", "UNICODE", "PERSID", "INST", "GET", "PUT"}
_RENAMED = {"__builtin__": "builtins", "copy_reg": "copyreg"}


@dataclass(eq=False, repr=False, slots=True)
class Global:
    """A name in a module."""

    name: str


@dataclass(eq=False, repr=False, slots=True)
class Call:
    """What calling `name` would give, with the items and the state added to it afterwards."""

    name: str
    args: tuple[Any, ...] = ()
    items: list[Any] = field(default_factory=list)
    """For a mapping, keys and values alternate."""
    state: Any = None


def _global(module: Any, name: Any) -> Global:
    require(type(module) is type(name) is str, "a global has no name")
    require(len(module) + len(name) < 1000, "the name of a global is too long")
    return Global(f"{_RENAMED.get(module, module)}.{name}")


class Pickle:
    """The next pickle of a stream."""

    def __init__(self, stream: io.BytesIO) -> None:
        self.calls: list[Call] = []
        self.storages: list[Call] = []
        """The persistent ids, by which PyTorch refers to data outside of the pickle."""
        self._stack: list[Any] = []
        self._marked: list[list[Any]] = []
        self._memo: dict[int, Any] = {}
        for _ in range(MAX_STEPS):
            code = stream.read(1)
            if not code:
                raise EOFError
            opcode = _OPCODES.get(code)
            if opcode is None or opcode.name in _TEXTUAL:
                raise ValueError(f"{code!r} is no instruction of a binary pickle")
            if opcode.name == "STOP":
                self.root = self._stack.pop()
                return
            try:
                argument = self._argument(opcode, stream)
            except ValueError:
                if stream.read(1):
                    raise
                raise EOFError from None
            self._step(opcode.name, argument)
        raise LimitError(f"its pickle has over {MAX_STEPS:,} instructions")

    @staticmethod
    def _argument(opcode: pickletools.OpcodeInfo, stream: io.BytesIO) -> Any:
        if opcode.name == "GLOBAL":
            return stream.readline()[:-1].decode(), stream.readline()[:-1].decode()
        return opcode.arg and opcode.arg.reader(stream)

    def _operands(self, name: str) -> list[Any]:
        """Take a fixed number of values off the stack, or all since the last mark."""
        if name in _TAKES:
            return [self._stack.pop() for _ in range(_TAKES[name])][::-1]
        taken, self._stack = self._stack, self._marked.pop()
        return taken

    def _step(self, name: str, argument: Any) -> None:
        stack = self._stack
        if name in _LITERALS:
            stack.append(argument)
        elif name in ("BINPUT", "LONG_BINPUT", "MEMOIZE"):
            self._memo[len(self._memo) if argument is None else argument] = stack[-1]
        elif name in ("BINGET", "LONG_BINGET"):
            stack.append(self._memo[argument])
        elif name in _CONSTANTS:
            stack.append(_CONSTANTS[name])
        elif name == "MARK":
            self._marked.append(stack)
            self._stack = []
        elif name.startswith("TUPLE"):
            items = tuple(self._operands(name))
            self._stack.append(items)
        elif name in ("EMPTY_LIST", "EMPTY_DICT", "EMPTY_SET"):
            stack.append(Call(f"builtins.{name.removeprefix('EMPTY_').lower()}"))
        elif name in ("APPEND", "APPENDS", "SETITEM", "SETITEMS", "ADDITEMS"):
            added = self._operands(name)
            self._stack[-1].items.extend(added)
        elif name == "FROZENSET":
            members = self._operands(name)
            self._stack.append(Call("builtins.frozenset", items=members))
        elif name == "GLOBAL":
            stack.append(_global(*argument))
        elif name == "STACK_GLOBAL":
            stack[-2:] = [_global(stack[-2], stack[-1])]
        elif name in ("REDUCE", "NEWOBJ"):
            args, function = stack.pop(), stack.pop()
            require(type(args) is tuple, "a call has no arguments")
            stack.append(Call(function.name, args))
            self.calls.append(stack[-1])
        elif name == "BUILD":
            state = stack.pop()
            stack[-1].state = state
        elif name == "BINPERSID":
            require(type(stack[-1]) is tuple, "a storage has no description")
            stack[-1] = Call("storage", stack[-1])
            self.storages.append(stack[-1])
        elif name in ("POP", "POP_MARK"):
            raise LimitError("it contains itself")
        else:
            require(name in ("PROTO", "FRAME"), f"the pickle instruction {name} is not supported")
