"""Runs the benchmarks that this machine can, and prints them as Markdown."""

import argparse
import importlib
import pkgutil
import re
from pathlib import Path

import benchmarks
from benchmarks import chart, harness, libraries

SUPPORT = {"__main__", "chart", "harness", "libraries", "networks"}


def main() -> None:
    suites = sorted({module.name for module in pkgutil.iter_modules(benchmarks.__path__)} - SUPPORT)
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--suite", action="append", choices=suites, help="default: all")
    parser.add_argument("--device", action="append", choices=["gpu", "cpu"], help="default: both")
    parser.add_argument("--chart", type=Path, help="also draw the ratios to PyTorch in this image")
    parser.add_argument("--rows", default="", help="only rows that match this regular expression")
    args = parser.parse_args()
    harness.Report.wanted = re.compile(args.rows, re.IGNORECASE)
    print(libraries.describe())
    for name in args.suite or suites:
        suite = importlib.import_module(f"benchmarks.{name}")
        for device in args.device or ["gpu", "cpu"]:
            if hasattr(suite, device) and (device == "cpu" or libraries.on_gpu()):
                getattr(suite, device)()
    if args.chart and harness.speedups:
        chart.draw(harness.speedups, libraries.describe(), args.chart)


if __name__ == "__main__":
    main()
