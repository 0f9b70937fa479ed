"""Joins the processes that the launcher started."""

from __future__ import annotations

import json
import os
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any

from mpsarray.backends.choice import load_mlx

__all__ = [
    "ProcessGroup",
    "destroy_process_group",
    "get_backend",
    "get_rank",
    "get_world_size",
    "group",
    "init_process_group",
    "is_available",
    "is_initialized",
]

_BACKENDS = ("gloo", "jaccl", "mpi", "nccl", "ring")
_DEFAULT_TIMEOUT = timedelta(minutes=30)


@dataclass(frozen=True)
class ProcessGroup:
    """All the ranks. There are no smaller groups."""

    _backend: str
    _rank: int = 0
    _size: int = 1
    _peers: Any = None
    """MLX's group, or None in a world of one."""

    def rank(self) -> int:
        """The number of this process, from 0."""
        return self._rank

    def size(self) -> int:
        """The number of ranks."""
        return self._size


class group:
    """Holds `WORLD`, the group of all ranks."""

    WORLD: ProcessGroup | None = None


def _read_launcher() -> tuple[str, int, int] | None:
    """The transport, the rank and the number of ranks that the launcher chose, if one did."""
    env = os.environ
    if "OMPI_COMM_WORLD_SIZE" in env:
        return "mpi", int(env["OMPI_COMM_WORLD_RANK"]), int(env["OMPI_COMM_WORLD_SIZE"])
    if "MLX_RANK" not in env:
        return None
    for transport, variable in (("ring", "MLX_HOSTFILE"), ("jaccl", "MLX_IBV_DEVICES")):
        if variable in env:
            hosts = json.loads(Path(env[variable]).read_text().strip() or "[0]")
            return transport, int(env["MLX_RANK"]), len(hosts)
    return "nccl", int(env["MLX_RANK"]), int(env["MLX_WORLD_SIZE"])


def _export_torchrun_variables() -> None:
    """Set the variables by which scripts written for `torchrun` tell that they are not alone."""
    try:
        launched = _read_launcher()
    except (OSError, ValueError, KeyError):  # `init_process_group` reports it.
        return
    if launched is not None:
        names = {"RANK": launched[1], "WORLD_SIZE": launched[2], "LOCAL_RANK": 0}
        for name, value in names.items():
            os.environ.setdefault(name, str(value))


def _join(backend: str, rank: int, size: int, timeout: timedelta) -> ProcessGroup:
    name = "init_process_group"
    try:
        transport, *place = _read_launcher() or (backend, 0, 1)
    except (OSError, ValueError, KeyError) as error:
        raise RuntimeError(f"{name}: cannot read the launcher's settings: {error}") from error
    if max(size, place[1]) > 1 and load_mlx() is None:
        raise RuntimeError(
            f"{name}: several ranks need MLX. Install mlx on a Mac, or mlx[cuda13] or mlx[cpu] "
            "on Linux."
        )
    asked = [place[0] if rank < 0 else rank, place[1] if size < 0 else size]
    if asked != place:
        raise RuntimeError(
            f"{name}: asked for rank {asked[0]} of {asked[1]}, but this process was started as "
            f"rank {place[0]} of {place[1]}. Start the ranks with mlx.launch."
        )
    if place[1] == 1:
        return ProcessGroup(backend)
    from mpsarray.backends.mlx.distributed import connect

    try:
        peers = connect(transport, timeout.total_seconds())
    except (RuntimeError, ValueError) as error:
        raise RuntimeError(
            f"{name}: rank {place[0]} of {place[1]} could not connect by {transport} "
            f"within {timeout}: {error}"
        ) from error
    return ProcessGroup(backend, peers.rank(), peers.size(), peers)


def init_process_group(
    backend: str | None = None,
    init_method: str | None = None,
    timeout: timedelta | None = None,
    world_size: int = -1,
    rank: int = -1,
    store: None = None,
    group_name: str = "",
    pg_options: None = None,
    device_id: Any = None,
) -> None:
    """Join the other ranks. Without a launcher, there are none.

    `timeout` limits the wait for them, here and in each exchange on the ring.

    Every `backend` means the transport that the launcher chose.

    >>> mp.distributed.init_process_group("nccl")
    >>> mp.distributed.get_rank(), mp.distributed.get_world_size()
    (0, 1)
    >>> mp.distributed.destroy_process_group()
    """
    name, backend = "init_process_group", backend or "gloo"
    timeout = _DEFAULT_TIMEOUT if timeout is None else timeout
    if is_initialized():
        raise ValueError(f"{name}: trying to initialize the default process group twice")
    if any(part.split(":")[-1] not in _BACKENDS for part in backend.lower().split(",")):
        raise ValueError(f"{name}: expected one of the backends {_BACKENDS}, got {backend!r}")
    if init_method not in (None, "env://") or store is not None or pg_options is not None:
        raise NotImplementedError(
            f"{name}: init_method, store and pg_options are not supported. "
            "Give the hosts to mlx.launch."
        )
    if not isinstance(timeout, timedelta):
        raise TypeError(f"{name}: timeout must be a timedelta, got {type(timeout).__name__}")
    if timeout <= timedelta(0):
        raise ValueError(f"{name}: timeout must be positive, got {timeout}")
    size = int(os.environ.get("WORLD_SIZE", -1)) if world_size < 0 else world_size
    group.WORLD = _join(backend, rank, size, timeout)


def world(name: str, given: ProcessGroup | None = None) -> ProcessGroup:
    """The group of all ranks, which is the only one that a `group=` argument may name."""
    if group.WORLD is None:
        raise ValueError(f"{name}: there is no process group. Call init_process_group first.")
    if given is not None and given is not group.WORLD:
        raise ValueError(f"{name}: the only group is group.WORLD, got {given!r}")
    return group.WORLD


def destroy_process_group(group: ProcessGroup | None = None) -> None:
    """Leave the group. MLX keeps its connections open until the process ends."""
    world("destroy_process_group", group)
    _slot.WORLD = None


def is_available() -> bool:
    """True: a world of one needs nothing, and a larger one says what it lacks."""
    return True


def is_initialized() -> bool:
    """Whether this process is between `init_process_group` and `destroy_process_group`."""
    return group.WORLD is not None


def get_rank(group: ProcessGroup | None = None) -> int:
    """The number of this process, from 0."""
    return world("get_rank", group).rank()


def get_world_size(group: ProcessGroup | None = None) -> int:
    """The number of ranks."""
    return world("get_world_size", group).size()


def get_backend(group: ProcessGroup | None = None) -> str:
    """The name that `init_process_group` was given."""
    return world("get_backend", group)._backend


_slot = group
_export_torchrun_variables()
