"""The caller's side of a loader's worker processes."""

from __future__ import annotations

import itertools
import multiprocessing
import os
import shutil
import signal
import tempfile
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from multiprocessing.connection import wait
from multiprocessing.util import Finalize
from typing import Any

from loky.backend import resource_tracker
from loky.backend.process import LokyProcess

from mpsarray.utils.data._fetch import Fetcher
from mpsarray.utils.data._transport import discard, pack, pack_dataset, unpack
from mpsarray.utils.data._worker import Message, Settings, serve

_GRACE_SECONDS = 2
"""How long workers may take to finish the batch in hand, once no more are wanted."""
_THREAD_LIMITS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")


class Unsendable(Exception):
    """No worker can be given this dataset."""


class _Verbatim(str):
    """A message that `KeyError` shows as it is."""

    __repr__ = str.__str__


class _PickleAtSpawn:
    """Pickles a dataset while a process starts, the only time when a shared lock allows that."""

    def __init__(self, fetcher: Fetcher, folder: str) -> None:
        self.fetcher, self.folder = fetcher, folder

    def __reduce__(self) -> tuple[Any, ...]:
        parcel = pack_dataset(self.fetcher, self.folder)
        return type(parcel), tuple(parcel)


class _Worker:
    def __init__(self, folder: str, settings: Settings, inherited: Any) -> None:
        requests, self.requests = multiprocessing.Pipe(duplex=False)
        self.replies, replies = multiprocessing.Pipe(duplex=False)
        self.inbox: deque[Message] = deque()
        options: Any = {"target": serve, "args": (requests, replies, folder, settings, inherited)}
        self.process: Any
        if isinstance(inherited, Fetcher):
            self.process = multiprocessing.get_context("fork").Process(daemon=True, **options)
        else:
            limits = {name: os.environ.get(name, "1") for name in _THREAD_LIMITS}
            self.process = LokyProcess(daemon=True, env=limits, **options)
        with requests, replies:
            self.process.start()

    def send(self, kind: str, payload: Any = None) -> None:
        with suppress(BrokenPipeError):  # Its death shows when a reply is due.
            self.requests.send((kind, payload))

    def describe_death(self) -> RuntimeError:
        self.process.join(_GRACE_SECONDS)
        code = self.process.exitcode or 0
        cause = f"killed by signal: {signal.strsignal(-code)}" if code < 0 else f"exit code {code}"
        return RuntimeError(
            f"DataLoader worker (pid {self.process.pid}) exited unexpectedly ({cause}). "
            "With num_workers=0 the cause shows in the caller."
        )


def _kill(workers: list[_Worker]) -> None:
    for worker in workers:
        if worker.process.is_alive():
            os.kill(worker.process.pid, getattr(signal, "SIGKILL", signal.SIGTERM))
    for worker in workers:
        worker.process.join()
        worker.requests.close()
        worker.replies.close()
    workers.clear()


def _clean_up(workers: list[_Worker], folder: str) -> None:
    _kill(workers)
    shutil.rmtree(folder, ignore_errors=True)
    resource_tracker.unregister(folder, "folder")


class Pool:
    """Worker processes, and the folder through which their large arrays pass."""

    def __init__(self) -> None:
        self.settings, self.folder = Settings.read(), tempfile.mkdtemp(prefix="mpsarray-loader-")
        resource_tracker.register(self.folder, "folder")  # It goes even if this process is killed.
        self.workers: list[_Worker] = []
        self.kill = Finalize(self, _clean_up, (self.workers, self.folder), exitpriority=0)

    @contextmanager
    def guard(self) -> Iterator[None]:
        """Leave nothing running after an exchange that was cut short, as by Ctrl-C."""
        try:
            yield
        except BaseException:
            self.kill()
            raise

    def can_reuse(self, count: int) -> bool:
        """Whether these workers are as good as `count` new ones."""
        is_alike = len(self.workers) == count and self.settings == Settings.read()
        return is_alike and all(worker.process.is_alive() for worker in self.workers)

    def load(self, fetcher: Fetcher, count: int, seed: int, forks: bool) -> None:
        """Have `count` workers, each with a new copy of the dataset."""
        parcel, inherited = None, fetcher if forks else _PickleAtSpawn(fetcher, self.folder)
        if not forks:
            with suppress(Exception):
                parcel, inherited = pack_dataset(fetcher, self.folder), None  # type: ignore[assignment]
        if inherited is not None:
            _kill(self.workers)
        try:
            while len(self.workers) < count:
                self.workers.append(_Worker(self.folder, self.settings, inherited))
        except Exception as error:
            raise Unsendable(f"{type(error).__name__}: {error.__cause__ or error}") from error
        for number, worker in enumerate(self.workers):
            worker.send("load", (parcel, number, count, seed))
        for worker in self.workers:
            _, (kind, cause) = self.receive([worker])
            if kind == "refused":
                raise Unsendable(cause)
        if parcel is not None:
            with suppress(PermissionError):  # Windows keeps a file for as long as it is mapped.
                discard(parcel)

    def receive(self, wanted: list[_Worker], timeout: float = 0) -> tuple[_Worker, Message]:
        """The next reply of the first of `wanted` that has one."""
        deadline = time.monotonic() + (timeout or float("inf"))
        while (found := next((worker for worker in wanted if worker.inbox), None)) is None:
            if (left := deadline - time.monotonic()) <= 0:
                raise RuntimeError(f"DataLoader timed out after {timeout} seconds")
            ready = wait([worker.replies for worker in self.workers], min(left, 1))
            for worker in self.workers:
                if worker.replies in ready:
                    try:
                        worker.inbox.append(worker.replies.recv())
                    except (EOFError, OSError):
                        raise worker.describe_death() from None
                elif not ready and not worker.process.is_alive():
                    raise worker.describe_death()
        return found, found.inbox.popleft()

    def release(self, idle: list[Pool]) -> None:
        """Have the workers drop the dataset, and wait in `idle` if that leaves them as new."""
        deadline, reusable = time.monotonic() + _GRACE_SECONDS, []
        with suppress(EOFError, OSError), self.guard():
            for worker in self.workers:
                worker.inbox.clear()
                worker.send("end")
            for worker in self.workers:
                while worker.replies.poll(max(deadline - time.monotonic(), 0)):
                    kind, payload = worker.replies.recv()
                    if kind == "ended":
                        reusable.append(payload)
                        worker.process.join(0 if payload else max(deadline - time.monotonic(), 0))
                        break
            if self.workers and reusable == [True] * len(self.workers) and not idle:
                for entry in list(os.scandir(self.folder)):
                    os.remove(entry)
                idle.append(self)
            else:
                self.kill()


class WorkerBatches(Iterator[Any]):
    """Batches from workers: one epoch, or with `persistent_workers` one after each `restart`.

    A worker gets its next task when a batch is taken from it. So workers take turns if their
    batches are taken in order, and the quick ones get more tasks if not.
    """

    def __init__(self, loader: Any, fetcher: Fetcher, seed: int, idle: list[Pool]) -> None:
        self._order, self._is_stream = loader._order, fetcher.stream is not None
        self._timeout, self._in_order = loader.timeout, loader.in_order
        self._prefetch, self._persists = loader.prefetch_factor or 2, loader.persistent_workers
        self._turns: deque[_Worker] = deque()
        """The worker of each task that is out, oldest first."""
        context, count = loader.multiprocessing_context, loader.num_workers
        forks = context is not None and context.get_start_method() == "fork"
        spare = idle.pop() if idle else None
        self._pool = spare if spare is not None and spare.can_reuse(count) else Pool()
        del spare
        with self._pool.guard():
            self._pool.load(fetcher, count, seed, forks)
            self._release = Finalize(self, self._pool.release, (idle,), exitpriority=1)
            self.restart()

    @property
    def is_running(self) -> bool:
        return bool(self._pool.workers)

    def restart(self) -> None:
        with self._pool.guard():
            while self._turns:
                discard(self._pool.receive([self._turns.popleft()], self._timeout)[1][1])
            self._indices = itertools.repeat(None) if self._is_stream else iter(self._order)
            for worker in self._pool.workers:
                worker.send("restart")
            for worker in self._pool.workers * self._prefetch:
                self._assign(worker)

    def _assign(self, worker: _Worker) -> None:
        for index in itertools.islice(self._indices, 1):
            worker.send("fetch", pack(index, self._pool.folder))
            self._turns.append(worker)

    def _take(self) -> Message | None:
        while self._turns:
            wanted = [self._turns[0]] if self._in_order else list(self._turns)
            worker, reply = self._pool.receive(wanted, self._timeout)
            self._turns.remove(worker)
            if reply[0] != "exhausted":
                self._assign(worker)
                return reply
        return None

    def __next__(self) -> Any:
        if self._release.still_active():
            if not self.is_running:
                raise RuntimeError("DataLoader: this epoch's workers were stopped. Start another.")
            with self._pool.guard():
                reply = self._take()
                payload: Any = reply and unpack(reply[1])
            if reply is not None:
                return payload if reply[0] == "batch" else _raise(*payload)
            if not self._persists:
                self._release()
        raise StopIteration

    def __len__(self) -> int:
        return len(self._order)


def _raise(kind: type[Exception], message: str) -> None:
    try:
        error = kind(_Verbatim(message))
    except Exception:
        error = RuntimeError(message)
    raise error
