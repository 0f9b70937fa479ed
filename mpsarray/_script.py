"""Running a script as `python` does, with `torch` aliased."""

from __future__ import annotations

import builtins
import multiprocessing.spawn
import os
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import SourceFileLoader
from types import ModuleType
from typing import Any

from mpsarray._alias import alias_torch


class _AliasOnArrival:
    def __reduce__(self) -> tuple[Callable[[], None], tuple[()]]:
        return alias_torch, ()


def _alias_in_spawned_processes() -> None:
    """A spawned process imports the script afresh, just after it unpickles this data."""
    prepare = multiprocessing.spawn.get_preparation_data

    def with_alias(name: str) -> dict[str, Any]:
        return {**prepare(name), "mpsarray": _AliasOnArrival()}

    multiprocessing.spawn.get_preparation_data = with_alias


def run(script: str, arguments: Sequence[str]) -> int:
    """Run `script` as `__main__` and return the exit status, unless it exits by itself."""
    path = os.path.join(os.getcwd(), script)
    loader = SourceFileLoader("__main__", path)
    try:
        source = loader.get_data(path)
    except OSError as error:
        print(f"mpsarray run: can't open file {path!r}: {error.strerror}", file=sys.stderr)
        return 2
    alias_torch()
    _alias_in_spawned_processes()
    sys.argv = [script, *arguments]
    if not sys.flags.safe_path:
        sys.path[0] = os.path.dirname(os.path.realpath(path))
    # `runpy` would take the module away again before threads and exit handlers have finished.
    main = sys.modules["__main__"] = ModuleType("__main__")
    vars(main).update(__file__=path, __loader__=loader, __cached__=None, __builtins__=builtins)
    try:
        exec(compile(source, path, "exec", dont_inherit=True), vars(main))
    except Exception as error:
        frames = error.__traceback__ and error.__traceback__.tb_next
        sys.excepthook(type(error), error.with_traceback(frames), frames)
        return 1
    return 0
