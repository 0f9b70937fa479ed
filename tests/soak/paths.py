"""Runs a program on each of mpsarray's paths, and shrinks one that differs from its reference."""

import warnings
import zlib
from collections import Counter
from contextlib import ExitStack, contextmanager, suppress

import numpy as np
import pytest
import torch

import mpsarray as mp
from mpsarray.backends.choice import GPU
from mpsarray.backends.mlx import fusion
from mpsarray.kernels import gpu
from tests.soak import replays
from tests.soak.generator import generate
from tests.soak.language import Line, dtype_of, observe, parse, scope
from tests.soak.reference import Reference, Unfit
from tests.switches import EMULATED, EMULATOR, PRETENDED, shaders_on, using

ONE_IN = {"numpy": 1, "mlx": 1, "compile": 5, "replay": 20, "metal": 100, "fused": 10_000}
"""Each path takes one program in so many.

"metal" sends lerps and copies of every size to the emulated shaders, and has MLX refuse what Metal
would. "fused" is `compile` with MLX's own compiler, which on a GPU is always on. "replay" has
programs of its own, and eager calls for their reference.
"""
if GPU:
    ONE_IN["shaders"] = 4
COMPILED = ("compile", "fused")
CALLS = (0, 1, 0, 1)
"""`n` in each call of a compiled program: two to see what changes, one to compile, one to hit."""


def paths_of(seed):
    return [path for path, n in ONE_IN.items() if not zlib.crc32(f"{path} {seed}".encode()) % n]


@contextmanager
def quietly():
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        yield


@contextmanager
def taking(path):
    with ExitStack() as stack:
        stack.enter_context(quietly())
        stack.enter_context(using("numpy" if path == "numpy" else "mlx", path == "metal"))
        if path in ("metal", "shaders"):
            stack.enter_context(shaders_on(EMULATED if path == "metal" else gpu.target))
        if path == "fused":
            stack.enter_context(pytest.MonkeyPatch.context()).setattr(fusion, "COMPILES", True)
        yield


def _run(program, n):
    names, errors = scope(mp, n), {}
    for line in program.lines:
        try:
            exec(line.compiled, names)
        except KeyboardInterrupt:
            raise
        except BaseException as error:  # A refusal of Metal's is no `Exception`.
            errors[line] = error.with_traceback(None)
            if line not in program.refused:
                break
    return names, errors


def difference(program, path, tally):
    """How `program` differs from its reference on `path`, which has been taken, or None."""
    run, calls = (mp.compile(_run), CALLS) if path in COMPILED else (_run, (0,))
    launches = EMULATOR.launches
    try:
        results = [(n, *run(program, n)) for n in calls]
        seen = [(n, errors, observe(names)) for n, names, errors in results]
    except Exception as error:
        return f"late error: {type(error).__name__}: {error}"
    if path in COMPILED:
        tally["runs of a cached graph"] += run.statistics.hits
    tally["launches of an emulated shader"] += EMULATOR.launches - launches
    drifts = path != "numpy" and (PRETENDED or not GPU)
    return next(filter(None, (program.judge(*result, tally, drifts) for result in seen)), None)


def _simpler(program):
    """Lists of lines that lack one line, or have plain data in its place."""
    lines = program.lines
    for at, line in reversed(list(enumerate(lines))):
        gone, rest = {line.made}, []
        for later in lines[at + 1 :]:
            if gone.isdisjoint(later.operands):
                rest.append(later)
            else:
                gone.add(later.made)
        yield lines[:at] + rest
        if line.operands and (x := program.scopes[0].get(line.made)) is not None:
            code = f"{line.made} = data({at}, {tuple(x.shape)}, {dtype_of(x)!r})"
            code += ".requires_grad_()" * getattr(x, "requires_grad", False)
            yield [*lines[:at], Line(code, "exact"), *lines[at + 1 :]]


def shrink(program, path, fault):
    """A program from which no line can go without losing this kind of fault, and its fault."""
    for lines in _simpler(program):
        with suppress(Unfit):
            smaller = Reference(program.xp, program.variants, lines)
            found = difference(smaller, path, Counter())
            if found and found.partition(":")[0] == fault.partition(":")[0]:
                return shrink(smaller, path, found)
    return program, fault


def report(seed, program, path, fault):
    """A script that shows the fault."""
    comments = "".join(f"# {row}\n" for row in f"Seed {seed}, {fault}".splitlines()[:24])
    text = "".join(f"    {line}\n" for line in program.lines)
    call = f'replay({path!r}, {program.xp.__name__!r}, """\n{text}""")'
    return f"{comments}from tests.soak.paths import replay\n{call}\n"


def replay(path, reference, text):
    """Run a program's text, and raise if it differs from "torch" or "numpy"."""
    with taking(path):
        xp = {"torch": torch, "numpy": np}[reference]
        program = Reference(xp, 2 if path in COMPILED else 1, parse(text))
        fault = difference(program, path, Counter())
    assert fault is None, fault


def _check_replays(seed, tally):
    try:
        replays.check(seed, tally)
    except Exception as error:
        comments = "".join(f"# {row}\n" for row in f"Seed {seed}, {error}".splitlines()[:24])
        call = f"replays.check({seed}, __import__('collections').Counter())"
        return [f"{comments}from tests.soak import replays\n{call}\n"]
    return []


def soak(seeds, paths=None, starting=lambda seed, in_reference: None):
    """The counts and the reports of faults from some seeds, on `paths` or on each seed's own.

    A path takes all of its programs in a row, so that they meet each other's cached plans.
    """
    tally, reports, programs = Counter(), [], []
    with quietly():
        for seed in seeds:
            starting(seed, True)
            own = paths or paths_of(seed)
            program = generate(seed, 1 if set(own).isdisjoint(COMPILED) else 2, tally)
            programs.append((seed, own, program))
            tally[f"programs against {program.xp.__name__}"] += 1
            tally["lines"] += len(program.lines)
            tally["backward passes"] += sum(line.kind == "backward" for line in program.lines)
    failed = set()
    for path in ONE_IN:
        with taking(path):
            for seed, own, program in programs:
                if path in own and seed not in failed:
                    starting(seed, False)
                    tally[f"programs on {path}"] += 1
                    if path == "replay":
                        reports += _check_replays(seed, tally)
                    elif fault := difference(program, path, tally):
                        failed.add(seed)
                        program, fault = shrink(program, path, fault)
                        reports.append(report(seed, program, path, fault))
    return tally, reports
