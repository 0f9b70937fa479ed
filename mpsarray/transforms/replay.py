"""The second gear of `compile`: observes calls, and skips their Python once that is safe.

One call shows which names the function reads. The next, between two walks along those names, gives
a replay. A third has to pass its guard, read the same and record the same, before it is used.
"""

from __future__ import annotations

import inspect
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from types import FunctionType
from typing import Any, NamedTuple

from mpsarray.backends.atomic import WRITES, uninterrupted
from mpsarray.backends.mlx.adapter import MLX
from mpsarray.backends.mlx.recording import Recorder
from mpsarray.backends.protocol import Statistics
from mpsarray.backends.tape import Tape
from mpsarray.transforms.effects import Effects
from mpsarray.transforms.guard import Path
from mpsarray.transforms.inputs import Inputs
from mpsarray.transforms.observer import Observer, Reads, Refusal, Site, is_watched

MAX_REPLAYS = 16
"""The most guarded graphs of one function. The one that was used longest ago goes first."""
_CREDIT = 16
"""How many calls in a row may be observed in vain. Sixteen replays pay for one more."""
_WARMING = "has not been called often enough in the same way"


class Replay(NamedTuple):
    """A generated function that checks its guard, runs the graph and has the call's effects."""

    function: Callable[..., Any]
    paths: list[Path]
    """What each line of the guard checks."""
    sites: dict[str, Site]
    signature: object
    """What a call has to repeat to confirm it."""
    positions: list[int]
    """The values that its indices without dimensions had."""

    def run(self, function: Any, args: Any, kwargs: Any, graph: Any) -> Any:
        """What the call gives, or the number of the line that failed. No graph, no effects."""
        try:
            return self.function(function, args, kwargs, graph)
        except Exception as error:  # Something that the guard looks for is gone.
            inner = error.__traceback__ and error.__traceback__.tb_next
            if inner is None or inner.tb_lineno - 2 >= len(self.paths):
                raise
            return inner.tb_lineno - 2


class Replayer:
    """Runs one function in the gear that is safe."""

    def __init__(self, function: Callable[..., Any], statistics: Statistics | None = None) -> None:
        self.function, self.statistics = function, statistics or Statistics()
        self._recorder = Recorder(
            getattr(function, "__qualname__", type(function).__name__), self.statistics
        )
        self._replays: list[tuple[Replay, Any]] = []
        """Those that are confirmed, each with its graph."""
        self._candidates: deque[Replay] = deque(maxlen=4)
        self._reads = Reads()
        self._credit, self._rest, self._next_rest = float(_CREDIT), 0, 32
        self._follows_replay, self._lone_rest = False, 0
        """A prompt comes alone between replayed tokens, so such calls have rests of their own."""
        self._reason: str | None = _WARMING

    def explain(self) -> str:
        if is_watched():
            return "not replayed: a debugger or a coverage tool is watching"
        return "replayed" if self._reason is None else f"not replayed: {self._reason}"

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if self._replays and MLX.recorder is None and not is_watched():
            with WRITES:
                done = uninterrupted(MLX.traced, self._replay, args, kwargs)
            if done is not None:
                for step, scheduler in done[2]:
                    step(scheduler)
                return done[0]
        call = partial(self.function, *args, **kwargs)
        return self._recorder.call(call, partial(self._record, call, args, kwargs))

    def _replay(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if MLX.recorder is not None:
            return None
        for index, (replay, graph) in enumerate(self._replays):
            done = replay.run(self.function, args, kwargs, graph)
            if type(done) is not int:
                if index:
                    self._replays.insert(0, self._replays.pop(index))
                self._reason, self._credit = None, min(self._credit + 1 / 16, _CREDIT)
                self._follows_replay = True
                self.statistics.replays += 1
                self.statistics.hits += 1
                MLX.flush(*done[1])
                return done
            if index == 0 and (self._reason is None or not self._rest):
                self._reason = self._describe(replay, done, "has changed")
        return None

    def _describe(self, replay: Replay, line: int, verb: str) -> str:
        path = replay.paths[line]
        what = path.text if " " in path.text.partition("[")[0] else f"`{path.text}`"
        reason = f"{what} {verb}" + (f": {path.hint}" if path.hint else "")
        return str(Refusal(reason, replay.sites.get(path.name) or self._definition()[1]))

    def _definition(self) -> tuple[list[str], Site | None]:
        """The names of the function's parameters, and where it starts."""
        with suppress(Exception):
            function = getattr(self.function, "forward", self.function)
            code = inspect.unwrap(function).__code__
            names = code.co_varnames[inspect.ismethod(function) : code.co_argcount]
            return list(names), Site(code.co_filename, code.co_firstlineno)
        return [], None

    def _record(self, call: Callable[[], Any], args: Any, kwargs: Any) -> Any:
        """Run a call that is being recorded. One whose observations lead nowhere gets rests."""
        is_lone, self._follows_replay = self._follows_replay, False
        if is_lone and self._lone_rest:
            self._lone_rest -= 1
            return call()
        if self._rest or is_watched():
            self._rest = max(self._rest - 1, 0)
            return call()
        self._credit -= 1
        if self._credit <= 0:
            self._credit, self._rest, self._next_rest = 4, self._next_rest, 2 * self._next_rest
        observer = Observer(self._recorder.drop_tape)
        tape = Tape(observer)
        before, credit = Inputs(self._reads, tape), self._credit
        try:
            with WRITES:
                twin = uninterrupted(self._match, args, kwargs)
                self._attempt(self._walk, before, args, kwargs)
            self._recorder.tape = tape
            result = observer.call(call)
            with WRITES, MLX.lock:
                self._attempt(self._conclude, observer, before, args, kwargs, result, twin)
            return result
        finally:
            if is_lone and self._credit < credit:  # It has been refused.
                self._lone_rest = self._next_rest
            self._recorder.drop_tape()
            self._reads.update(observer.reads)
            before.release()
            vars(tape).clear()  # A `Range` may outlive the call.

    def _attempt(self, function: Callable[..., None], *args: Any) -> None:
        """Whatever goes wrong in a walk, such as a dict that another thread changes, is a doubt."""
        try:
            uninterrupted(function, *args)  # Python would lose a Ctrl-C as it closes a generator.
        except Exception as error:
            self._reason = str(error) if type(error) is Refusal else f"a walk met {error!r}"
            self._credit -= 2 * (self._reason != _WARMING)

    def _match(self, args: Any, kwargs: Any) -> Replay | None:
        """The candidate whose guard holds."""
        for index, replay in enumerate(self._candidates):
            line = replay.run(self.function, args, kwargs, None)
            if line is None:
                return replay
            if index == 0:
                self._reason = self._describe(replay, line, "changes at each call")
        return None

    def _walk(self, walk: Inputs, args: Any, kwargs: Any) -> None:
        names = self._definition()[0]
        walk.check(
            f"len(args) != {len(args)} or [*kwargs] != {[*kwargs]}", Path("the list of arguments")
        )
        if kwargs:
            walk.check("{*map(type, kwargs)} != {str}", Path("the list of arguments"))
        for index, value in enumerate(args):
            walk.visit(value, f"args[{index}]", Path([*names[index:], f"args[{index}]"][0]))
        for key, value in kwargs.items():
            walk.visit(value, f"kwargs[{key!r}]", Path(key))
        is_named = type(self.function) is FunctionType
        walk.visit(self.function, "function", Path(self.function.__name__ if is_named else "self"))
        walk.finish()

    def _conclude(
        self,
        observer: Observer,
        before: Inputs,
        args: Any,
        kwargs: Any,
        result: Any,
        twin: Replay | None,
    ) -> None:
        """Make a candidate of a call that has been observed, or confirm its twin."""
        if observer.refusal is not None:
            raise Refusal(*observer.refusal)
        self._walk(walk := Inputs(observer.reads, before.tape, before), args, kwargs)
        while walk.has_new_names:
            self._walk(walk := Inputs(walk.reads, walk.tape, walk.before), args, kwargs)
        if not walk.is_complete:
            raise Refusal(_WARMING)
        effects = Effects(walk, self._recorder, Replayer)
        inputs, built = effects.write(result, twin.positions if twin else [])
        live = tuple(sorted(effects.slots))
        outputs = f"[{', '.join(effects.slots[slot] for slot in live)}]"
        later = [f"({walk.constant(f)}, {walk.variables[id(o)]})" for o, f in walk.tape.epilogues]
        body = [
            "if graph is None: return None",
            *effects.draws,
            f"outputs = {outputs} = graph({inputs})",
            *effects.lines,
            f"return {built}, outputs, [{', '.join(later)}]",
        ]
        signature = (
            self._recorder.position,
            live,
            effects.values,
            walk.reads.summary(),
            walk.outline(body),
        )
        if twin is not None:
            self._candidates.remove(twin)
            if twin.signature == signature:
                self._replays[MAX_REPLAYS - 1 :] = []
                self._replays.insert(0, (twin, self._recorder.graph(live)))
                self._reason, self._next_rest = None, 32
                return
        function, paths = walk.build("function, args, kwargs, graph", body)
        if twin is not None or not self._candidates:
            self._reason = _WARMING
        self._candidates.appendleft(
            Replay(function, paths, walk.reads.sites, signature, effects.positions)
        )
