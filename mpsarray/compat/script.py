"""Running a script or a module as `python` does, with `torch` aliased."""

from __future__ import annotations

import builtins
import os
import re
import runpy
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import SourceFileLoader
from types import ModuleType
from typing import Any

from mpsarray.compat.alias import alias_torch

_LACK = r"mpsarray (lacks|cannot) .*"


def _new_main(argv: list[str]) -> dict[str, Any]:
    """The globals of a blank `__main__`, which stays for threads and exit handlers."""
    sys.argv = argv
    main = sys.modules["__main__"] = ModuleType("__main__")
    vars(main)["__builtins__"] = builtins
    return vars(main)


def _find_lack(error: BaseException) -> str | None:
    """What we lack, if that lies behind `error` and a library has put its own words last."""
    cause, seen = error.__cause__ or error.__context__, {id(error)}
    found = re.search(_LACK, str(error))
    while cause is not None and id(cause) not in seen:
        found = re.search(_LACK, str(cause)) or found
        seen.add(id(cause))
        cause = cause.__cause__ or cause.__context__
    return found[0] if found and not str(error).endswith(found[0]) else None


def _report(program: Callable[[], object]) -> int:
    """Run `program`, and show an error as Python would, without the frames from here."""
    try:
        program()
    except Exception as error:
        frames = error.__traceback__
        while frames and frames.tb_frame.f_globals is globals():
            frames = frames.tb_next
        sys.last_value = error.with_traceback(frames)
        sys.excepthook(type(error), error, frames)
        if lack := _find_lack(error):
            print(lack, file=sys.stderr)
        return 1
    return 0


def run_module(module: str, arguments: Sequence[str], **options: Any) -> int:
    """Run `module` as `python -m` does, under `alias_torch(**options)`."""
    alias_torch(**options)
    _new_main(["-m", *arguments])
    # The interpreter's own entry point. `run_module` would take `__main__` away at its end.
    return _report(lambda: runpy._run_module_as_main(module))  # type: ignore[attr-defined]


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
    return _report(lambda: exec(compile(source, path, "exec", dont_inherit=True), main))
