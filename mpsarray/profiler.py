"""Where a thread's time goes: by op, in waits for the GPU, and in ops that left it."""

from __future__ import annotations

import enum
import json
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from time import perf_counter
from typing import Any, Self
from unittest.mock import patch

from mpsarray.backends import choice
from mpsarray.backends.numpy.adapter import NUMPY
from mpsarray.core.cache import PLAN
from mpsarray.core.devices import ACCELERATOR, serving
from mpsarray.core.nested import tensors_of
from mpsarray.core.watching import Call, watch
from mpsarray.core.writes import Write

__all__ = ["ProfilerAction", "ProfilerActivity", "profile", "record_function", "schedule"]

ProfilerActivity = enum.Enum("ProfilerActivity", "CPU CUDA XPU")
ProfilerActivity.__doc__ = "The kinds of work that a profiler can be asked to record."
ProfilerAction = enum.Enum("ProfilerAction", "NONE WARMUP RECORD RECORD_AND_SAVE")
ProfilerAction.__doc__ = "What a profiler's schedule asks for in one step."
_running = threading.local()


@dataclass
class Event:
    """One call, or the sum of `count` of them. Times are the host's, in microseconds."""

    key: str
    input_shapes: str = ""
    start: float = 0
    count: int = 1
    cpu_time_total: float = 0
    self_cpu_time_total: float = 0
    waits: int = 0
    """How often it waited for the GPU."""
    fallbacks: int = 0
    """How often NumPy ran it although its tensors are on the GPU."""


_SUMS = "self_cpu_time_total", "cpu_time_total", "count", "waits", "fallbacks"


class EventList(list[Event]):
    """Events that can be shown as a table."""

    def table(self, sort_by: str | None = None, row_limit: int = 100) -> str:
        """The rows that have the most of the field `sort_by`, by default their own time."""
        field = (sort_by or _SUMS[0]).replace("cuda", "cpu").replace("device", "cpu")
        if field not in _SUMS:
            raise ValueError(f"table: sort_by must be one of {_SUMS}, got {sort_by!r}")
        events = sorted(self, key=lambda event: -getattr(event, field))
        rows = [["Name", "Self µs", "Total µs", "Calls", "GPU waits", "Left GPU"]] + [
            [f"{e.key} {e.input_shapes}".strip(), *[f"{getattr(e, name):,.0f}" for name in _SUMS]]
            for e in (events if row_limit < 0 else events[:row_limit])
        ]
        width = max(len(row[0]) for row in rows)
        return "\n".join(row[0].ljust(width) + "".join(f"{c:>12}" for c in row[1:]) for row in rows)


def schedule(
    *, wait: int, warmup: int, active: int, repeat: int = 0, skip_first: int = 0
) -> Callable[[int], ProfilerAction]:
    """After `skip_first` steps, cycles that record their last `active` steps: `repeat`, or all."""
    if min(wait, warmup, active - 1, repeat, skip_first) < 0:
        raise ValueError("schedule: no count may be negative, and active must be positive")

    def action(step: int) -> ProfilerAction:
        cycle, at = divmod(step - skip_first, length := wait + warmup + active)
        if cycle < 0 or 0 < repeat <= cycle or at < wait:
            return ProfilerAction.NONE
        return ProfilerAction(2 + (at >= wait + warmup) + (at == length - 1))

    return action


class profile:
    """A block that times this thread's ops. The GPU's work shows as waits, where it is read.

    Args:
        activities: No result depends on it.
        schedule: Maps the number of `step()` calls so far to a `ProfilerAction`.
        on_trace_ready: Is given the profiler whenever a recording ends.

    >>> with mp.profiler.profile() as profiler:
    ...     _ = mp.ones(2).exp().exp()
    >>> {event.key: event.count for event in profiler.key_averages()}["exp"]
    2
    """

    def __init__(
        self,
        *,
        activities: Any = None,
        schedule: Callable[[int], ProfilerAction] | None = None,
        on_trace_ready: Callable[[profile], object] | None = None,
        record_shapes: bool = False,
        **options: Any,
    ) -> None:
        if asked := [name for name, value in options.items() if value]:
            raise NotImplementedError(f"profile: only times and shapes are recorded, not {asked}")
        self._schedule = schedule or (lambda step: ProfilerAction.RECORD)
        self._on_trace_ready, self._record_shapes = on_trace_ready, record_shapes
        self.step_num, self._events, self._open = 0, EventList(), list[Event]()
        self._hooks: ExitStack | None = None

    def start(self) -> None:
        """Begin to record, unless the schedule says to wait."""
        if self._hooks is None and self._schedule(self.step_num).name.startswith("RECORD"):
            self._events, self._hooks = EventList(), ExitStack()
            self._hooks.enter_context(watch(self._time_op))
            self._hooks.enter_context(patch.object(_running, "profile", self, create=True))
            for name in ("download", "synchronize") if choice.MLX else ():
                timed = _timed_wait(getattr(choice.MLX, name))
                self._hooks.enter_context(patch.object(choice.MLX, name, timed))

    def stop(self) -> None:
        """End the recording."""
        if self._hooks is not None:
            self._hooks.close()
            self._hooks = None
            if self._on_trace_ready is not None:
                self._on_trace_ready(self)

    def step(self) -> None:
        """Tell the schedule that a step has ended."""
        self.step_num += 1
        if self._schedule(self.step_num - 1) is not ProfilerAction.RECORD:
            self.stop()
        self.start()

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *error: object) -> None:
        self.stop()

    @contextmanager
    def _time(self, name: str) -> Iterator[Event]:
        self._open.append(event := Event(name, start=perf_counter() * 1e6))
        try:
            yield event
        finally:
            event.cpu_time_total = perf_counter() * 1e6 - event.start
            event.self_cpu_time_total += event.cpu_time_total
            self._events.append(self._open.pop())
            for outer in self._open[-1:]:
                outer.self_cpu_time_total -= event.cpu_time_total
                outer.waits += event.waits

    def _time_op(self, call: Call, args: Sequence[Any], run: Callable[[], Any]) -> Any:
        with self._time(call.op.name) as event:
            result = run()
        if self._record_shapes:
            event.input_shapes = str([list(t._spec.shape) for t in tensors_of([*args])])
        plan = call.node.get(PLAN)
        if getattr(plan, "backend", None) is NUMPY and serving(ACCELERATOR) is not NUMPY:
            is_run = plan.device is ACCELERATOR and (not plan.detour or isinstance(call.op, Write))
            event.fallbacks = is_run and any(spec.device is ACCELERATOR for spec in plan.specs)
        return result

    def events(self) -> EventList:
        """Each call that was recorded."""
        return self._events

    def key_averages(self, group_by_input_shape: bool = False) -> EventList:
        """The events, added up by name."""
        sums: dict[tuple[str, str], Event] = {}
        for event in self._events:
            key = event.key, event.input_shapes if group_by_input_shape else ""
            total = sums.setdefault(key, Event(*key, count=0))
            for name in _SUMS:
                setattr(total, name, getattr(total, name) + getattr(event, name))
        return EventList(sums.values())

    def export_chrome_trace(self, path: str | Path) -> None:
        """Write the events in the format that Perfetto reads."""
        events = [
            {"name": e.key, "ph": "X", "ts": e.start, "dur": e.cpu_time_total, "pid": 0, "tid": 0}
            for e in self._events
        ]
        Path(path).write_text(json.dumps({"traceEvents": events}))


def _timed_wait(wait: Callable[..., Any]) -> Callable[..., Any]:
    def timed(*args: Any) -> Any:
        with record_function("(wait for the GPU)") as event:
            if event is not None:
                event.waits = 1
            return wait(*args)

    return timed


@contextmanager
def record_function(name: str) -> Iterator[Event | None]:
    """A block or a decorator that has a row of its own in a running profile."""
    running = getattr(_running, "profile", None)
    with ExitStack() as stack:
        yield None if running is None else stack.enter_context(running._time(name))
