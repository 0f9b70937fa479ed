"""Runs the benchmarks that this machine can, and prints them as Markdown."""

import argparse
import importlib
import pkgutil

import benchmarks
from benchmarks import libraries

SUPPORT = {"__main__", "harness", "libraries", "networks"}


def main() -> None:
    suites = sorted({module.name for module in pkgutil.iter_modules(benchmarks.__path__)} - SUPPORT)
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--suite", action="append", choices=suites, help="default: all")
    parser.add_argument("--device", action="append", choices=["gpu", "cpu"], help="default: both")
    args = parser.parse_args()
    print(libraries.describe())
    for name in args.suite or suites:
        suite = importlib.import_module(f"benchmarks.{name}")
        for device in args.device or ["gpu", "cpu"]:
            if device == "cpu" or libraries.on_gpu():
                getattr(suite, device)()


if __name__ == "__main__":
    main()
