"""Shares the seeds among workers, and replaces one that dies or hangs."""

import argparse
import ctypes
import multiprocessing
import os
import signal
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

BATCH = 100
CPU_SECONDS = 120
"""A program that takes this long on one path is taken to hang."""


class _Current(ctypes.Structure):
    """What a worker is doing, in memory that outlives it."""

    _fields_ = [("seed", ctypes.c_longlong), ("in_reference", ctypes.c_bool)]


def _work(pipe, current, paths):
    # Only workers import the libraries, and each keeps to one core.
    os.environ |= dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"], "1")
    from tests.soak.paths import soak

    def starting(seed, in_reference):
        current.seed, current.in_reference = seed, in_reference
        signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)  # Unhandled, it ends the process.

    while seeds := pipe.recv():
        pipe.send(soak(seeds, paths, starting))


def supervise(batches, paths, work=_work):
    """The counts and reports of each batch, from one worker at a time."""
    context, worker = multiprocessing.get_context("spawn"), None
    current = context.Value(_Current, lock=False)
    for seeds in map(list, batches):
        while seeds:
            if worker is None:
                pipe, theirs = context.Pipe()
                worker = context.Process(target=work, args=(theirs, current, paths), daemon=True)
                worker.start()
                theirs.close()
            current.seed = -1
            try:
                pipe.send(seeds)
                yield pipe.recv()
                break
            except (EOFError, ConnectionError):
                worker.join()
                if current.seed not in seeds:
                    raise RuntimeError("a worker died before its first program") from None
                if current.in_reference and worker.exitcode < 0:
                    yield Counter([f"not compared: seed {current.seed} kills the reference"]), []
                else:
                    yield (
                        Counter(),
                        [f"# Seed {current.seed}: died with status {worker.exitcode}\n"],
                    )
                seeds.remove(current.seed)
                worker = None
    if worker is not None:
        pipe.send(None)
        worker.join()


def main():
    parser = argparse.ArgumentParser("python -m tests.soak")
    parser.add_argument("--programs", type=int, default=10_000)
    parser.add_argument("--seed", type=int, default=0, help="of the first program")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--paths", nargs="+", help="run every program on these, and no others")
    options = parser.parse_args()
    seeds = range(options.seed, options.seed + options.programs)
    batches = iter([seeds[start : start + BATCH] for start in range(0, len(seeds), BATCH)])
    began = time.monotonic()

    def job(_):
        total = Counter()
        for tally, reports in supervise(batches, options.paths):
            total.update(tally, faults=len(reports))
            print(*reports, sep="\n", end="\n" * bool(reports), flush=True)
        return total

    with ThreadPoolExecutor(options.jobs) as pool:
        total = sum(pool.map(job, range(options.jobs)), Counter())
    faults = total.pop("faults", 0)
    for what, count in sorted(total.items()):
        print(f"{count:>12,}  {what}")
    print(f"{faults:,} faults in seeds {seeds[0]} to {seeds[-1]}, {time.monotonic() - began:.0f} s")
    return bool(faults)


if __name__ == "__main__":
    from tests.soak.__main__ import main  # A spawned worker finds its function under this name.

    sys.exit(main())
