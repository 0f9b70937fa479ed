"""Exchanges between processes, by MLX's distributed engine."""

from __future__ import annotations

import itertools
import json
import math
import os
import signal
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import mlx.core as mx

from mpsarray.backends.mlx.adapter import MLX

Address = tuple[object, ...]


@contextmanager
def _interrupted_after(seconds: float) -> Iterator[None]:
    """MLX waits for a peer without end, holding the GIL. Only a signal makes it give up."""
    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or signal.getsignal(signal.SIGALRM) is not signal.SIG_DFL:
        yield
        return
    signal.signal(signal.SIGALRM, lambda number, frame: None)
    signal.setitimer(signal.ITIMER_REAL, seconds, 1)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, signal.SIG_DFL)


def _ring() -> set[Address]:
    """Where the ranks listen. The hostfile may give names, and sockets tell only numbers."""
    hosts = json.loads(Path(os.environ["MLX_HOSTFILE"]).read_text())
    named = [address.rsplit(":", 1) for address in itertools.chain(*hosts)]
    return {found[4][:2] for host, port in named for found in socket.getaddrinfo(host, port)}


def _hang_up(addresses: set[Address]) -> None:
    """End this process's connections to or from the ring's addresses, which fails MLX's wait."""
    for descriptor in os.listdir("/dev/fd"):
        with suppress(OSError):
            link = socket.socket(fileno=int(descriptor))
            try:
                is_ip = link.family in (socket.AF_INET, socket.AF_INET6)
                if is_ip and addresses & {link.getsockname()[:2], link.getpeername()[:2]}:
                    link.shutdown(socket.SHUT_RDWR)
            finally:
                link.detach()


class Peers:
    """All the processes that the launcher started. A ring gives up on them after `seconds`."""

    def __init__(self, group: mx.distributed.Group, seconds: float) -> None:
        self.group, self.rank, self.size = group, group.rank, group.size
        self.seconds, self.deadline, self.gave_up = seconds, math.inf, False

    def watch(self, addresses: set[Address]) -> None:
        while time.monotonic() < self.deadline:
            time.sleep(min(self.seconds, 1))
        self.gave_up = True
        _hang_up(addresses)


def connect(transport: str, seconds: float) -> Peers:
    with _interrupted_after(seconds):
        peers = Peers(mx.distributed.init(strict=True, backend=transport), seconds)
    if transport == "ring":
        threading.Thread(target=peers.watch, args=[_ring()], daemon=True).start()
    return peers


def exchange(name: str, peers: Peers, array: mx.array) -> mx.array:
    """The collective `name` of an array, finished.

    This is no primitive: a lazy collective could be dropped or reordered on one rank alone. So it
    ends a compiled segment, and a lost peer is an error of the call that needed it.
    """
    with MLX.lock, MLX.evaluating():
        result: mx.array = getattr(mx.distributed, name)(array, group=peers.group)
        peers.deadline = time.monotonic() + peers.seconds
        try:
            if not peers.gave_up:
                mx.eval(result)
        except RuntimeError:
            if not peers.gave_up:
                raise
        finally:
            peers.deadline = math.inf
    if peers.gave_up:
        raise RuntimeError(f"{name}: a peer was silent for the timeout of {peers.seconds:g} s")
    return result
