"""A worker process. It answers each request of its loader in turn, as a kind and a payload."""

from __future__ import annotations

import gc
import os
import queue
import random
import signal
import site
import sys
import sysconfig
import threading
import traceback
from collections.abc import Iterator
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

import numpy as np

import mpsarray as mp
from mpsarray import compat
from mpsarray import distributed as dist
from mpsarray.utils.data import _fetch, _transport
from mpsarray.utils.data._fetch import Fetcher, WorkerInfo
from mpsarray.utils.data._transport import Parcel, pack, unpack, unpack_dataset

Message = tuple[str, Any]


class _NoPeers:
    def __getattr__(self, name: str) -> Any:
        raise RuntimeError("A DataLoader's worker knows its rank, but cannot reach other ranks.")


class Settings(NamedTuple):
    """The caller's state, in plain values: a worker reads it before it has the alias."""

    alias: dict[str, Any] | None
    backend: str
    device: str
    dtype: str
    is_deterministic: bool
    world: tuple[str, int, int] | None
    """The process group's backend, rank and size, by which streams share out their samples."""
    parent: int
    environment: tuple[Any, ...]
    """What a new process inherits by itself."""

    @classmethod
    def read(cls) -> Settings:
        is_joined = dist.is_initialized()
        return cls(
            compat.alias_options(),
            mp.backend_name(),
            str(mp.get_default_device()),
            str(mp.get_default_dtype()).rpartition(".")[2],
            mp.are_deterministic_algorithms_enabled(),
            (dist.get_backend(), dist.get_rank(), dist.get_world_size()) if is_joined else None,
            os.getpid(),
            (os.getcwd(), list(sys.path), dict(os.environ)),
        )

    def apply(self) -> None:
        mp.set_backend(self.backend)
        if self.alias is not None:
            mp.alias_torch(**self.alias)
        mp.set_default_device(self.device)
        mp.set_default_dtype(getattr(mp, self.dtype))
        mp.use_deterministic_algorithms(self.is_deterministic)
        mp.set_num_threads(1)
        if self.world is not None:
            dist.group.WORLD = dist.ProcessGroup(*self.world, _NoPeers())


def _has_user_modules(known: set[str]) -> bool:
    """Whether a module has been imported, beyond `known`, that is no installed library's."""
    libraries = sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages()
    roots = tuple([os.path.join(root, "") for root in (*libraries, *mp.__path__)])
    new = [module for name, module in list(sys.modules.items()) if name not in known]
    files = [getattr(module, "__dict__", {}).get("__file__") for module in new]
    return any(isinstance(file, str) and not file.startswith(roots) for file in files)


class _Server:
    def __init__(self, requests: Connection, replies: Connection, folder: str) -> None:
        self.requests, self.replies, self.folder = requests, replies, folder
        self.queue = queue.SimpleQueue[Message]()
        self.is_ending = threading.Event()

    def listen(self, parent: int) -> None:
        """Take requests as they come, and end the process as soon as the caller's has ended."""
        with suppress(EOFError, OSError):
            while sys.platform == "win32" or os.getppid() == parent:
                if self.requests.poll(1):
                    request = self.requests.recv()
                    if request[0] == "end":
                        self.is_ending.set()
                    self.queue.put(request)
        os._exit(1)

    def report(self, error: Exception, number: int) -> Message:
        text = f"Caught {type(error).__name__} in DataLoader worker process {number}.\n"
        text += f"Original {''.join(traceback.format_exception(error))}"
        return "error", pack((type(error), text), self.folder)

    def load(self, source: Fetcher | Parcel, number: int, count: int, base_seed: int) -> None:
        """Serve one copy of the dataset, until the request to end."""
        try:
            fetcher: Fetcher = unpack_dataset(source) if isinstance(source, Parcel) else source
        except Exception as error:
            self.replies.send(("refused", f"{type(error).__name__}: {error}"))
            return
        self.replies.send(("loaded", None))
        random.seed(base_seed + number)
        mp.manual_seed(base_seed + number)
        np.random.seed(np.random.SeedSequence([base_seed, number]).generate_state(4))
        _fetch.worker_info = WorkerInfo(number, count, base_seed + number, fetcher.dataset)
        failure: Exception | None = None
        try:
            if fetcher.worker_init_fn is not None:
                fetcher.worker_init_fn(number)
        except Exception as error:
            failure = error
        stream: Iterator[Any] | None = None
        while (request := self.queue.get())[0] != "end":
            if request[0] == "restart":
                stream = None
            if request[0] != "fetch" or self.is_ending.is_set():
                continue
            try:
                if failure is not None:
                    raise failure
                if fetcher.stream is None:
                    batch = fetcher.fetch(unpack(request[1]))
                else:
                    batch = next(stream := stream or fetcher.batches(()))
                reply = "batch", pack(batch, self.folder)
                del batch
            except Exception as error:
                is_over = fetcher.stream is not None and isinstance(error, StopIteration)
                reply = ("exhausted", Parcel(b"")) if is_over else self.report(error, number)
            self.replies.send(reply)


def serve(
    requests: Connection, replies: Connection, folder: str, settings: Settings, inherited: Any
) -> None:
    """The process's main function. `inherited` is its dataset, if no request could carry that."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The caller gets it too, and ends its workers.
    server = _Server(requests, replies, folder)
    threading.Thread(target=server.listen, args=(settings.parent,), daemon=True).start()
    settings.apply()
    known = set(sys.modules)
    gc.freeze()
    with suppress(BrokenPipeError):
        while (request := server.queue.get())[0] == "load":
            source, *numbers = request[1]
            server.load(source or inherited, *numbers)
            _fetch.worker_info = None
            _transport.received.clear()
            gc.collect()
            server.is_ending.clear()
            # The user's modules may have kept state, which the next epoch must not see.
            is_reusable = inherited is None and not _has_user_modules(known)
            for output in filter(None, (sys.stdout, sys.stderr)):
                output.flush()
            replies.send(("ended", is_reusable))
            if not is_reusable:
                return
