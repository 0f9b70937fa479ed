"""Times the same work in several libraries, checks that they agree, and reports the ratios."""

from __future__ import annotations

import math
import re
import statistics
import sys
import time
import traceback
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, TextIO

import numpy as np
import torch

from benchmarks import libraries
from benchmarks.libraries import Library

ROUNDS = 3
GROUP, GROUP_BYTES, GROUP_SECONDS = 100, 1 << 26, 0.03
"""Limits of the calls that a lazy library starts at once: number, results' bytes and time."""

Work = Callable[[], Any]


@dataclass
class Run:
    """What to measure, where to write it, and what has come out so far."""

    wanted: str = ""
    """A regular expression to be found in "title: row"."""
    deadline: float = math.inf
    """The `time.monotonic` after which no row starts."""
    file: TextIO | None = None
    failures: list[str] = field(default_factory=list)
    speedups: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))
    """By table, PyTorch's time over ours in each row."""


run = Run()


def say(text: str) -> None:
    for file in filter(None, (sys.stdout, run.file)):
        print(text, file=file, flush=True)


def describe(error: Exception) -> str:
    """One line for a table's cell. The traceback goes to the terminal."""
    traceback.print_exception(error)
    return f"failed: {type(error).__name__}: {error}".splitlines()[0].replace("|", "/")[:200]


class Times(dict[str, float]):
    """Seconds per call, by library, and what went wrong with any of them."""

    def __init__(self, seconds: dict[str, float]) -> None:
        super().__init__(seconds)
        self.faults: dict[str, str] = {}

    @contextmanager
    def attempt(self, library: Library) -> Iterator[None]:
        """Drop a library that raises, and go on with the others."""
        try:
            yield
        except Exception as error:
            self.pop(library.name, None)
            self.faults[library.name] = describe(error)


def _seconds(library: Library, work: Work, calls: int, group: int = 1) -> float:
    submit = library.submit
    library.wait()
    start = time.perf_counter()
    if submit is None:
        for _ in range(calls):
            work()
    else:
        for done in range(0, calls, group):
            submit([work() for _ in range(min(group, calls - done))])
    library.wait()
    return (time.perf_counter() - start) / calls


def _group(library: Library, work: Work, most: int) -> int:
    """How many calls to start at once. One at a time, a small one would time the GPU's commit."""
    if library.submit is None or most == 1:
        return 1
    first, second = work(), work()
    library.submit([first, second])
    fresh = 0 if first is second else getattr(first, "nbytes", GROUP_BYTES)
    alone = min(_seconds(library, work, 1) for _ in range(ROUNDS))
    return max(1, min(most, GROUP_BYTES // max(fresh, 1), int(GROUP_SECONDS / alone)))


def _compare(entrants: dict[Library, Work], tolerance: float, times: Times) -> None:
    results = {}
    for library, work in entrants.items():
        with times.attempt(library):
            values = np.require(library.values(work()), requirements="CW")
            results[library.name] = torch.from_numpy(values)
    reference = "PyTorch" if "PyTorch" in results else next(reversed(results), None)
    for name, result in results.items():
        wanted = results[reference]
        if result.shape != wanted.shape or not torch.allclose(
            result.to(wanted), wanted, tolerance, tolerance
        ):
            times.faults[name] = f"disagrees with {reference}"


def race(
    entrants: dict[Library, Work],
    tolerance: float | None = 1e-5,
    seconds: float = 0.03,
    group: int = GROUP,
) -> Times:
    """The best of three rounds in which the libraries take turns.

    The first results are compared with PyTorch's, unless `tolerance` is None.
    """
    times, turns = Times({library.name: math.inf for library in entrants}), {}
    if tolerance is not None:
        _compare(entrants, tolerance, times)
    libraries.forget_buffers()

    def left() -> Iterator[tuple[Library, Work]]:
        return ((library, work) for library, work in entrants.items() if library.name in times)

    for library, work in left():
        with times.attempt(library):
            _seconds(library, work, 3 if library.submit else 1)  # Compiles what has to be.
            size = _group(library, work, group)
            calls = int(seconds / _seconds(library, work, max(size, 2), size))
            turns[library] = max(calls, size), size
    for _ in range(ROUNDS):
        for library, work in left():
            with times.attempt(library):
                # After another's turn, our memory has gone cold and its threads are still spinning.
                _seconds(library, work, *turns[library])
                took = _seconds(library, work, *turns[library])
                times[library.name] = min(times[library.name], took)
    return times


def microseconds(seconds: float) -> str:
    value = seconds * 1e6
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


class Report:
    """A Markdown table, written as it fills. A row that fails says why, and the next one runs."""

    def __init__(self, title: str, columns: Sequence[str]) -> None:
        self.title, self.width = title, len(columns)
        self.heading = f"\n### {title}\n\n| Work | {' | '.join(columns)} |\n|---|"
        self.heading += "--:|" * self.width + "\n"

    def add(self, work: str, measure: Callable[[], Sequence[str]]) -> None:
        """Write the cells that `measure` gives, if this row is wanted."""
        if not re.search(run.wanted, f"{self.title}: {work}", re.IGNORECASE):
            return
        try:
            is_late = time.monotonic() > run.deadline
            cells = [self.flag(work, "not run: out of time")] if is_late else measure()
        except Exception as error:
            cells = [self.flag(work, describe(error))]
        self.write(work, cells)

    def write(self, work: str, cells: Sequence[str]) -> None:
        blanks = [""] * (self.width - len(cells))
        say(f"{self.heading}| {' | '.join([work, *cells, *blanks])} |")
        self.heading = ""

    def flag(self, work: str, fault: str) -> str:
        """Note a fault for the end of the run, and return it as a cell shows it."""
        run.failures.append(f"{self.title}: {work}: {fault}")
        return f"**{fault}**"


class Table(Report):
    """A column for each library. Beside a peer's time is its ratio to ours, which come first."""

    def __init__(self, title: str, libraries: Sequence[Library], *extra: str) -> None:
        self.names = [library.name for library in libraries]
        super().__init__(title, [*[f"{name}, µs" for name in self.names], *extra])

    def time(self, work: str, measure: Callable[[], Times]) -> None:
        self.add(work, lambda: self.cells(work, measure()))

    def cells(self, work: str, times: Times) -> list[str]:
        ours, cells = times.get(self.names[0]), []
        for name in self.names:
            parts = [microseconds(times[name])] if name in times else []
            if ours and parts and name != self.names[0]:
                parts.append(f"({times[name] / ours:.2f}x)")
                if name in ("PyTorch", "PyTorch loop") and not times.faults:
                    run.speedups[self.title.partition(";")[0]].append(times[name] / ours)
            if name in times.faults:
                parts.append(self.flag(work, f"{name} {times.faults[name]}"))
            cells.append(" ".join(parts))
        return cells


class Grid(Report):
    """A column for each size, whose cells hold our time and the ratios."""

    def __init__(self, title: str, libraries: Sequence[Library], sizes: Sequence[str]) -> None:
        self.name, self.ratios = title, {size: [] for size in sizes}
        legend = "; ".join(f"{library.name}'s time over ours" for library in libraries[1:])
        super().__init__(f"{title}: our µs ({legend})", sizes)

    def time(
        self, work: str, entrants: Callable[[str], dict[Library, Work]], tolerance: float | None
    ) -> None:
        """Time one row, given how to make the entrants for a size."""

        def cell(size: str) -> str:
            times = race(entrants(size), tolerance, seconds=0.008)
            if times.faults:
                return " ".join(self.flag(work, " ".join(pair)) for pair in times.faults.items())
            ours, *peers = times.values()
            self.ratios[size].append([peer / ours for peer in peers])
            if "PyTorch" in times:
                run.speedups[f"{self.name}, {size}"].append(times["PyTorch"] / ours)
            return f"{microseconds(ours)} {_listed(self.ratios[size][-1])}"

        self.add(work, lambda: list(map(cell, self.ratios)))

    def close(self) -> None:
        if any(self.ratios.values()):
            columns = [zip(*rows, strict=True) for rows in self.ratios.values()]
            means = [_listed(map(statistics.geometric_mean, peers)) for peers in columns]
            self.write("Geometric mean", means)


def _listed(ratios: Iterable[float]) -> str:
    return f"({'; '.join(f'{ratio:.2f}' for ratio in ratios)})"
