"""Runs the benchmarks that this machine can, and writes each row as Markdown when it is done."""

import argparse
import importlib
import pkgutil
import re
import sys
import time
from collections.abc import Sequence
from pathlib import Path

import benchmarks
from benchmarks import harness, libraries

SUPPORT = {"__main__", "chart", "counting", "harness", "libraries", "networks"}
HEADLINE_SECONDS = 240
"""No row of the headline set starts later, which leaves the last one a minute."""


def _parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    suites = sorted({module.name for module in pkgutil.iter_modules(benchmarks.__path__)} - SUPPORT)
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    which = parser.add_mutually_exclusive_group()
    which.add_argument("--suite", action="append", choices=suites, help="default: all")
    which.add_argument(
        "--headline",
        action="store_true",
        help="lerp, view copies, training steps and decoding, within five minutes",
    )
    parser.add_argument("--device", action="append", choices=["gpu", "cpu"], help="default: both")
    parser.add_argument("--rows", type=re.compile, default="", help="only rows that match this")
    parser.add_argument("--output", type=Path, default="benchmark.md", help="added to, row by row")
    parser.add_argument("--chart", type=Path, help="also draw the ratios to PyTorch in this image")
    args = parser.parse_args(arguments)
    present = ["gpu", "cpu"] if libraries.GPU else ["cpu"]
    if not set(args.device or ()) <= set(present):
        parser.error("there is no GPU")
    args.suite = ["kernels", "models"] if args.headline else args.suite or suites
    args.device = args.device or (present[:1] if args.headline else present)
    return args


def main(arguments: Sequence[str] | None = None) -> int:
    """The exit status: 1 if any row failed, disagreed or ran out of time."""
    args = _parse(arguments)
    with args.output.open("a", encoding="utf-8") as file:
        run = harness.run = harness.Run(args.rows.pattern, file=file)
        if args.headline:
            run.deadline = time.monotonic() + HEADLINE_SECONDS
        harness.say(f"\n## {time.strftime('%Y-%m-%d %H:%M')}\n\n{libraries.describe()}")
        for device in args.device:
            for name in args.suite:
                try:
                    suite = importlib.import_module(f"benchmarks.{name}")
                    if args.headline:
                        suite.headline(device)
                    elif hasattr(suite, device):
                        getattr(suite, device)()
                except Exception as error:
                    run.failures.append(f"The suite {name} on {device} {harness.describe(error)}")
        if run.failures:
            harness.say("\n### Faults\n\n" + "\n".join(f"- {fault}" for fault in run.failures))
    run.file = None
    if args.chart and run.speedups:
        from benchmarks import chart

        chart.draw(run.speedups, libraries.describe(), args.chart)
    return int(bool(run.failures))


if __name__ == "__main__":
    sys.exit(main())
