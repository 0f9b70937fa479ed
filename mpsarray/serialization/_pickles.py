"""The pickle machine, with every instruction that could import or call left to a subclass.

`pickle.Unpickler` will not do even with `find_class` replaced: it allocates what a file claims,
and hashes keys that are nested deeply enough to overflow the C stack.
"""

from __future__ import annotations

import pickle
import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import IO, Any

from mpsarray.serialization._limits import require

_U1, _U4, _U8 = map(struct.Struct, ("<B", "<I", "<Q"))
_NUMBERS = {
    pickle.BININT1: _U1,
    pickle.BININT2: struct.Struct("<H"),
    pickle.BININT: struct.Struct("<i"),
    pickle.BINFLOAT: struct.Struct(">d"),
}
_PUTS = {pickle.BINPUT: _U1, pickle.LONG_BINPUT: _U4}
_GETS = {pickle.BINGET: _U1, pickle.LONG_BINGET: _U4}
_CONSTANTS = {pickle.NONE: None, pickle.NEWTRUE: True, pickle.NEWFALSE: False, b")": ()}
_EMPTY = {pickle.EMPTY_LIST: list, pickle.EMPTY_DICT: dict, pickle.EMPTY_SET: set}
_TUPLES = {pickle.TUPLE1: 1, pickle.TUPLE2: 2, pickle.TUPLE3: 3, pickle.TUPLE: 0}
_ADDS = {pickle.APPEND: 1, pickle.SETITEM: 2, pickle.APPENDS: 0, pickle.SETITEMS: 0}
_ADDS[pickle.ADDITEMS] = 0
"""How many operands each takes. 0 means all since the last mark."""
_SKIPS = {pickle.PROTO: 1, pickle.FRAME: 8}
_RENAMED = {"__builtin__": "builtins", "copy_reg": "copyreg"}


@dataclass(frozen=True, slots=True)
class Global:
    """A name in a module."""

    module: str
    name: str

    def __str__(self) -> str:
        return f"{self.module}.{self.name}".removeprefix(".")


@dataclass(eq=False, repr=False, slots=True)
class Pending:
    """What may be an argument of a call, but is not yet a value that the program may see."""

    content: Any


def pending_global(module: Any, name: Any) -> Pending:
    require(type(module) is type(name) is str, "a global has no name")
    require(len(module) + len(name) < 1000, "the name of a global is too long")
    return Pending(Global(_RENAMED.get(module, module), name))


class Machine:
    """Runs a pickle without building its objects, which finds its end and its persistent ids."""

    def __init__(self, encoding: str = "utf-8") -> None:
        self.encoding = encoding
        self.ids: list[Any] = []

    def call(self, function: Any, args: Any) -> Any:
        return None

    def build(self, target: Any, state: Any) -> None:
        """Give `target` its attributes."""

    def add(self, target: Any, items: Sequence[Any]) -> None:
        """Give `target` more items. For a mapping, keys and values alternate."""
        if type(target) is list:
            target.extend(items)

    def persistent(self, id: Any) -> Any:
        self.ids.append(id)

    def run(self, file: IO[bytes], size: int) -> Any:
        """The object of the next pickle in `file`, which has at most `size` bytes."""
        try:
            return self._run(file, size)
        except struct.error:
            raise EOFError from None

    def _strings(self) -> dict[bytes, tuple[struct.Struct, Callable[[bytes], Any]]]:
        """For each instruction that counted bytes follow: the count's format, and their value."""

        def text(data: bytes) -> str:
            return data.decode(errors="surrogatepass")

        def python2(data: bytes) -> str:
            return data.decode(self.encoding, "surrogateescape")

        return {
            pickle.SHORT_BINUNICODE: (_U1, text),
            pickle.BINUNICODE: (_U4, text),
            pickle.BINUNICODE8: (_U8, text),
            pickle.SHORT_BINSTRING: (_U1, python2),
            pickle.BINSTRING: (_U4, python2),
            pickle.SHORT_BINBYTES: (_U1, bytes),
            pickle.BINBYTES: (_U4, bytes),
            pickle.BINBYTES8: (_U8, bytes),
            pickle.BYTEARRAY8: (_U8, bytearray),
            pickle.LONG1: (_U1, pickle.decode_long),
            pickle.LONG4: (_U4, pickle.decode_long),
        }

    def _run(self, file: IO[bytes], size: int) -> Any:
        read, strings = file.read, self._strings()
        stack: list[Any] = []
        marked: list[list[Any]] = []
        memo: dict[int, Any] = {}

        def line() -> str:
            if not (data := file.readline()).endswith(b"\n"):
                raise EOFError
            return data[:-1].decode()

        # The commonest instructions come first.
        while code := read(1):
            if form := _NUMBERS.get(code):
                stack += form.unpack(read(form.size))
            elif form := _PUTS.get(code):
                memo[form.unpack(read(form.size))[0]] = stack[-1]
            elif form := _GETS.get(code):
                stack.append(memo[form.unpack(read(form.size))[0]])
            elif code in _TUPLES or code in _ADDS:
                if count := _TUPLES.get(code) or _ADDS.get(code):
                    require(len(stack) >= count, "an instruction lacks its operands")
                    items = stack[-count:]
                    del stack[-count:]
                else:
                    items, stack = stack, marked.pop()
                if code in _ADDS:
                    self.add(stack[-1], items)
                elif Pending in map(type, items):
                    stack.append(Pending(tuple(items)))
                else:
                    stack.append(tuple(items))
            elif code in strings:
                form, convert = strings[code]
                [count] = form.unpack(read(form.size))
                if count > size or len(data := read(count)) < count:
                    break
                stack.append(convert(data))
            elif code == pickle.MARK:
                marked.append(stack)
                stack = []
            elif code in _EMPTY:
                stack.append(_EMPTY[code]())
            elif code in _CONSTANTS:
                stack.append(_CONSTANTS[code])
            elif code == pickle.MEMOIZE:
                memo[len(memo)] = stack[-1]
            elif code in (pickle.REDUCE, pickle.NEWOBJ):
                stack[-2:] = [self.call(stack[-2], stack[-1])]
            elif code == pickle.BUILD:
                self.build(stack[-2], stack.pop())
            elif code == pickle.BINPERSID:
                stack[-1] = self.persistent(stack[-1])
            elif code == pickle.GLOBAL:
                stack.append(pending_global(line(), line()))
            elif code == pickle.STACK_GLOBAL:
                stack[-2:] = [pending_global(stack[-2], stack[-1])]
            elif code == pickle.FROZENSET:
                items, stack = stack, marked.pop()
                stack.append(self.call(pending_global("builtins", "frozenset"), (items,)))
            elif code in (pickle.INT, pickle.LONG):
                stack.append(int(line().removesuffix("L")))
            elif code == pickle.POP:
                stack.pop()
            elif code == pickle.POP_MARK:
                stack = marked.pop()
            elif code == pickle.STOP:
                return stack.pop()
            else:
                require(code in _SKIPS, f"{code!r} is no instruction of a checkpoint's pickle")
                read(_SKIPS[code])
        raise EOFError
