"""The command line: `python -m mpsarray check`, `info` and `run`."""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Sequence

import mpsarray as mp
from mpsarray.compat import script
from mpsarray.testing import report
from mpsarray.testing.checks import EFFORT


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command. The status is 0 if all is well, 1 after a failure, and 2 for bad usage."""
    parser = argparse.ArgumentParser(prog="python -m mpsarray", description=mp.__doc__)
    shared = argparse.ArgumentParser(add_help=False)
    shared.add_argument(
        "--backend", choices=["mlx", "numpy"], help=f"default here: {mp.backend_name()}"
    )
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("info", parents=[shared], help="show versions, the backend and the GPU")
    check = commands.add_parser("check", parents=[shared], help="test every op against NumPy")
    check.add_argument("names", nargs="*", metavar="NAME", help="only this family or op")
    check.add_argument("--full", action="store_true", help="every dtype and form, as with a NAME")
    check.add_argument("--effort", type=int, metavar="N", help="--full with N times the samples")
    run = commands.add_parser(
        "run",
        parents=[shared],
        usage="%(prog)s [options] (SCRIPT | -m MODULE) [ARGS ...]",
        help="run a PyTorch script, with mpsarray as its torch",
    )
    run.add_argument(
        "--device", choices=["cpu", "mps", "cuda"], help="where new tensors go (default: cpu)"
    )
    run.add_argument("--cuda", action="store_true", help="report Apple's GPU as a CUDA device")
    run.add_argument("-m", dest="module", action="store_true", help="SCRIPT names a module")
    run.add_argument("line", nargs=argparse.REMAINDER, metavar="SCRIPT [ARGS ...]")
    options = parser.parse_args(arguments)
    try:
        mp.set_backend(options.backend or mp.backend_name())
        if options.command == "info":
            return 0 if report.info() else 1
        if options.command == "check":
            if options.effort is not None and options.effort < 1:
                raise ValueError(f"--effort must be at least 1, got {options.effort}")
            effort = options.effort or (EFFORT if options.full or options.names else 0)
            rows = report.select(options.names)
            asked = options.backend or os.environ.get("MPSARRAY_BACKEND")
            return 0 if report.check(rows, effort, wants_gpu=asked != "numpy") else 1
    except (ModuleNotFoundError, RuntimeError, ValueError) as error:
        parser.error(str(error))
    if not options.line:
        run.error("name a script or a module")
    start = script.run_module if options.module else script.run_file
    return start(options.line[0], options.line[1:], device=options.device, cuda=options.cuda)


if __name__ == "__main__":
    sys.exit(main())
