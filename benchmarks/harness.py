"""Times the same work in several libraries, checks that they agree, and prints the ratios."""

from __future__ import annotations

import math
import re
import statistics
import time
import traceback
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import torch

from benchmarks import libraries
from benchmarks.libraries import Library

ROUNDS = 3

Work = Callable[[], Any]

speedups: dict[str, list[float]] = defaultdict(list)
"""By table, PyTorch's time over ours in each row so far."""


def _seconds(library: Library, work: Work, calls: int) -> float:
    submit = library.submit
    library.wait()
    start = time.perf_counter()
    if submit is None:
        for _ in range(calls):
            work()
    else:
        for _ in range(calls):
            submit(work())
    library.wait()
    return (time.perf_counter() - start) / calls


def race(
    entrants: dict[Library, Work], tolerance: float | None = 1e-5, seconds: float = 0.03
) -> dict[str, float]:
    """Seconds per call, by library: the best of three rounds in which the libraries take turns.

    The first results must agree with the second library's, unless `tolerance` is None.
    """
    firsts = [library.values(work()) for library, work in entrants.items() if tolerance is not None]
    for library, result in zip(entrants, firsts, strict=False):
        wanted = firsts[min(1, len(firsts) - 1)]
        pair = [
            torch.from_numpy(np.require(array, requirements="CW")) for array in (result, wanted)
        ]
        if result.shape != wanted.shape or not torch.allclose(
            pair[0].to(pair[1]), pair[1], tolerance, tolerance
        ):
            raise AssertionError(f"{library.name} disagrees with its peers")
    del firsts
    libraries.forget_buffers()
    calls = {}
    for library, work in entrants.items():
        _seconds(library, work, 3 if library.submit else 1)  # Compiles what has to be.
        calls[library] = max(1, int(seconds / _seconds(library, work, 2)))
    best = dict.fromkeys([library.name for library in entrants], math.inf)
    for _ in range(ROUNDS):
        for library, work in entrants.items():
            # After another's turn, our memory has gone cold and its threads are still spinning.
            _seconds(library, work, calls[library])
            best[library.name] = min(best[library.name], _seconds(library, work, calls[library]))
    return best


def microseconds(seconds: float) -> str:
    value = seconds * 1e6
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


class Report:
    """A Markdown table, printed as it fills. A row that fails says why, and the next one runs."""

    wanted = re.compile("")
    """Rows are measured only if this is found in their table's title and their name."""
    failures: list[str] = []  # noqa: RUF012  (shared by all tables)

    def __init__(self, title: str, columns: Sequence[str]) -> None:
        self.title, self.width = title, len(columns)
        self.heading = f"\n### {title}\n\n| Work | {' | '.join(columns)} |\n|---|"
        self.heading += "--:|" * self.width + "\n"

    def add(self, work: str, measure: Callable[[], Sequence[str]]) -> None:
        name = f"{self.title}: {work}"
        if not self.wanted.search(name):
            return
        try:
            cells = measure()
        except Exception as error:
            traceback.print_exc()
            self.failures.append(name)
            reason = f"{type(error).__name__}: {error}".splitlines()[0].replace("|", "/")
            cells = [f"**Failed.** {reason}", *[""] * (self.width - 1)]
        print(f"{self.heading}| {' | '.join([work, *cells])} |", flush=True)
        self.heading = ""


class Table:
    """A Markdown table of times, printed as it fills. Beside a peer's time is its ratio to ours."""

    def __init__(self, title: str, libraries: Sequence[Library], *extra: str) -> None:
        self.title, self.names = title, [library.name for library in libraries]
        columns = ["Work", *[f"{name}, µs" for name in self.names], *extra]
        print(f"\n### {title}\n\n| {' | '.join(columns)} |\n|---|{'--:|' * (len(columns) - 1)}")

    def add(self, work: str, times: dict[str, float], *extra: str) -> None:
        ours = times[self.names[0]]
        for name in {"PyTorch", "PyTorch loop"} & times.keys():
            speedups[self.title.partition(";")[0]].append(times[name] / ours)
        peers = [
            f"{microseconds(times[name])} ({times[name] / ours:.2f}x)" if name in times else ""
            for name in self.names[1:]
        ]
        print(f"| {' | '.join([work, microseconds(ours), *peers, *extra])} |", flush=True)


class Grid:
    """A Markdown table with a column for each size, whose cells hold our time and the ratios."""

    def __init__(self, title: str, libraries: Sequence[Library], sizes: Sequence[str]) -> None:
        self.title, self.ratios = title, {size: [] for size in sizes}
        legend = "; ".join(f"{library.name}'s time over ours" for library in libraries[1:])
        print(f"\n### {title}: our µs ({legend})\n")
        print(f"| Work | {' | '.join(sizes)} |\n|---|{'--:|' * len(sizes)}")

    def add(self, work: str, races: Sequence[dict[Library, Work]], tolerance: float | None) -> None:
        """Time one row, given the entrants for each size."""
        cells = []
        for (size, ratios), entrants in zip(self.ratios.items(), races, strict=True):
            times = race(entrants, tolerance, seconds=0.008)
            ours, *peers = times.values()
            ratios.append([peer / ours for peer in peers])
            cells.append(f"{microseconds(ours)} {_listed(ratios[-1])}")
            if "PyTorch" in times:
                speedups[f"{self.title}, {size}"].append(times["PyTorch"] / ours)
        print(f"| {work} | {' | '.join(cells)} |", flush=True)

    def close(self) -> None:
        columns = [zip(*rows, strict=True) for rows in self.ratios.values()]
        means = [_listed(map(statistics.geometric_mean, peers)) for peers in columns]
        print(f"| Geometric mean | {' | '.join(means)} |")


def _listed(ratios: Iterable[float]) -> str:
    return f"({'; '.join(f'{ratio:.2f}' for ratio in ratios)})"
