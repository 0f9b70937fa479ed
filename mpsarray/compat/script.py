"""Running a script or a module as `python` does, with `torch` aliased."""

from __future__ import annotations

import builtins
import os
import runpy
import sys
from collections.abc import Sequence
from importlib.machinery import SourceFileLoader
from types import ModuleType
from typing import Any

from mpsarray.compat.alias import alias_torch


def _new_main(argv: list[str]) -> dict[str, Any]:
    """The globals of a blank `__main__`, which stays for threads and exit handlers."""
    sys.argv = argv
    main = sys.modules["__main__"] = ModuleType("__main__")
    vars(main)["__builtins__"] = builtins
    return vars(main)


def run_module(module: str, arguments: Sequence[str], **options: Any) -> int:
    """Run `module` as `python -m` does, under `alias_torch(**options)`."""
    alias_torch(**options)
    _new_main(["-m", *arguments])
    # The interpreter's own entry point. `run_module` would take `__main__` away at its end.
    runpy._run_module_as_main(module)  # type: ignore[attr-defined]
    return 0


def run_file(script: str, arguments: Sequence[str], **options: Any) -> int:
    """Run `script` under `alias_torch(**options)`, and return its status unless it exits."""
    path = os.path.join(os.getcwd(), script)
    loader = SourceFileLoader("__main__", path)
    try:
        source = loader.get_data(path)
    except OSError as error:
        print(f"mpsarray run: can't open file {path!r}: {error.strerror}", file=sys.stderr)
        return 2
    alias_torch(**options)
    if not sys.flags.safe_path:
        sys.path[0] = os.path.dirname(os.path.realpath(path))
    main = _new_main([script, *arguments])
    main.update(__file__=path, __loader__=loader, __cached__=None)
    try:
        exec(compile(source, path, "exec", dont_inherit=True), main)
    except Exception as error:
        frames = error.__traceback__ and error.__traceback__.tb_next
        sys.last_value = error.with_traceback(frames)
        sys.excepthook(type(error), error, frames)
        return 1
    return 0
