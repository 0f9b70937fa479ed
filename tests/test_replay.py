"""What is replayed, and that it has all the effects of an eager call."""

import collections
import copy
import dataclasses
import gc
import io
import pdb
import re
import sys
import threading
import weakref
from pathlib import Path

import numpy as np
import pytest

import mpsarray as mp
from benchmarks.networks import toys
from mpsarray import nn
from mpsarray.backends.mlx import fusion
from mpsarray.nn import functional as F
from mpsarray.optim import lr_scheduler
from mpsarray.transforms import observer
from mpsarray.transforms.compile import is_compiling
from mpsarray.utils import _pytree
from tests.replay_support import CALM, compare

pytestmark = pytest.mark.usefixtures("on_mlx")


def replays(program):
    """How often each compiled function of `program` was replayed. The last calls have to be."""
    functions = compare(program)
    assert [function.explain() for function in functions] == ["replayed"] * len(functions)
    return [function.statistics.replays for function in functions]


def network():
    layers = nn.Conv1d(2, 4, 3), nn.BatchNorm1d(4), nn.GELU(), nn.Dropout(0.3), nn.Flatten()
    return nn.Sequential(*layers, nn.LayerNorm(16), nn.Linear(16, 3))


OPTIMIZERS = {
    "SGD": {"momentum": 0.9, "dampening": 0.1},
    "Adam": {"amsgrad": True, "eps": 1e-3},
    "AdamW": {"eps": 1e-3},
    "RMSprop": {"momentum": 0.5, "centered": True, "eps": 1e-2},
    "Adagrad": {"lr_decay": 0.1, "eps": 1e-2},
    "Adadelta": {},
}


@pytest.mark.parametrize("name", OPTIMIZERS)
@pytest.mark.parametrize("inside", [False, True])
def test_a_training_step_is_replayed_while_a_scheduler_changes_its_options(name, inside):
    def program(compile):
        model = network()
        groups = [{"params": model[:2].parameters()}, {"params": model[2:].parameters()}]
        optimizer = getattr(mp.optim, name)(groups, 0.1, **OPTIMIZERS[name])
        cycles = name not in ("Adagrad", "Adadelta")
        schedule = lr_scheduler.OneCycleLR(optimizer, [0.01, 0.02], 11, cycle_momentum=cycles)

        @compile
        def step(x, y):
            optimizer.zero_grad()
            loss = F.cross_entropy(model(x), y)
            loss.backward()
            norm = nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            if inside:
                schedule.step()
            return loss, norm

        for _ in range(10):
            yield step(mp.randn(5, 2, 6), mp.tensor(np.arange(5) % 3))
            if not inside:
                schedule.step()
        yield [model.state_dict(keep_vars=True), optimizer.state_dict(), schedule.get_last_lr()]
        yield [parameter._version for parameter in model.parameters()]

    assert replays(program)[0] >= 6


def test_a_step_under_autocast_is_replayed_by_the_real_compiler(monkeypatch):
    monkeypatch.setattr(fusion, "COMPILES", True)

    def program(compile):
        layer = nn.Linear(2, 2)
        optimizer = mp.optim.SGD(layer.parameters(), 0.5)

        @compile
        def step(x):
            with mp.autocast(x.device.type):
                y = layer(x)
            y.sum().backward()
            optimizer.step()
            optimizer.zero_grad()
            return y.detach()

        yield from (step(mp.full((1, 2), float(n))) for n in range(8))

    assert replays(program) == [5]


class Trainer:
    def __init__(self, compile):
        self.model, self.X, self.Y = network(), mp.randn(23, 2, 6), mp.randint(3, (23,))
        self.optimizer = mp.optim.SGD(self.model.parameters(), 0.01, 0.9)
        self.step, self.losses, self.data, self.loader = 0, [], np.zeros(3), iter(range(99))
        self.update = compile(self.update)

    def update(self, x, y):
        loss = F.cross_entropy(self.model(x), y)
        if self.model.training:
            self.optimizer.zero_grad()
            loss.backward()
            self.optimizer.step()
        return loss.detach()


def test_a_trainer_has_a_replay_for_each_mode_and_size_of_its_sliced_batches():
    def program(compile):
        trainer = Trainer(compile)
        for epoch in range(12):
            trainer.model.train(epoch % 2 == 0)
            before = (
                getattr(trainer.update, "statistics", None) and trainer.update.statistics.replays
            )
            for i in range(0, 23, 5):
                trainer.losses.append(trainer.update(trainer.X[i : i + 5], trainer.Y[i : i + 5]))
                trainer.step += 1
                setattr(trainer, f"note{epoch}", next(trainer.loader))
            assert before is None or epoch < 8 or trainer.update.statistics.replays == before + 5
        yield trainer.losses

    replays(program)


@pytest.mark.parametrize("build", [toys.cnn, toys.encoder, toys.tagger, toys.vit, toys.unet])
def test_a_module_is_replayed_with_its_backward_pass(build, monkeypatch):
    data = build(mp)[1]

    def program(compile):
        model = build(mp)[0]
        compiled = compile(model)
        for n in range(9):
            if n == 8:
                monkeypatch.setattr("mpsarray.transforms.history.run_backward", None)
            model.zero_grad()
            yield (y := compiled(mp.tensor(data)))
            (y * y).sum().backward()
            yield list(model.parameters())
        monkeypatch.undo()

    assert replays(program)[0] >= 5


def attempt(function, *args, **kwargs):
    try:
        return function(*args, **kwargs)
    except RuntimeError as error:
        return re.search("second time|modified by an inplace|not have been used", str(error))[0]


def hooked(h, y, z, x, w):
    seen = []
    h.register_hook(seen.append), y.retain_grad()
    (z + h.sum()).backward()
    return seen, y.grad


def twice(h, y, z, x, w):
    z.backward(retain_graph=True), z.backward()
    return attempt(z.backward)


def second_order(h, y, z, x, w):
    [g] = mp.autograd.grad(z, x, create_graph=True)
    return g.square().sum().backward()


def write_to_a_view(h, y, z, x, w):
    y[0] = x[0]
    return (y * y).sum().backward()


USES = [
    *(hooked, twice, second_order, write_to_a_view),
    lambda h, y, z, x, w: mp.autograd.grad(z, [h, w]),
    lambda h, y, z, x, w: z.backward(inputs=[w]),
    lambda h, y, z, x, w: (h.detach().mul_(2), attempt(z.backward)),
    lambda h, y, z, x, w: (w.detach().mul_(1), attempt(h.sum().backward)),
    lambda h, y, z, x, w: [repr(t.grad_fn) for t in (h, y, z)],
]


@pytest.mark.parametrize("use", USES)
def test_the_history_of_a_result_is_as_good_as_eagers(use):
    def program(compile):
        w = mp.randn(4, requires_grad=True)

        @compile
        def forward(x):
            h = (x * w).tanh()
            y = (h * h + x).view(2, 2)
            return h, y, y.exp().sum()

        for _ in range(9):
            x, w.grad = mp.randn(4, requires_grad=True), None
            yield use(*forward(x * 2), x, w), x, w

    replays(program)


def test_results_with_separate_histories_are_freed_separately():
    def program(compile):
        a, b = (mp.randn(3, requires_grad=True) for _ in "ab")
        both = compile(lambda: (a.exp().sum(), b.sin().sum()))
        for _ in range(8):
            first, second = both()
            yield first.backward(), second.backward(), attempt(first.backward), a, b

    replays(program)


def test_a_loss_whose_graph_is_spent_says_so():
    def program(compile):
        w = mp.randn(3, requires_grad=True)
        step = compile(lambda: ((loss := (w * w).sum() + 1).backward(), loss)[1])
        for _ in range(CALM + 1):
            yield (loss := step()), attempt(loss.backward), attempt(mp.autograd.grad, loss, w), w

    replays(program)


@pytest.mark.parametrize("shape", [(1,), ()])
def test_decoding_is_replayed_and_checks_its_position(shape):
    def program(compile):
        model = toys.llama(mp, layers=2, length=9).eval()
        caches, token, run = model.new_caches(9), mp.tensor([[1]]), compile(mp.no_grad()(model))
        if not shape:
            cache = mp.zeros(9, 2)
            run = compile(lambda token, _, at: cache.__setitem__(at, token[0] * 1.0) or token + 1)
            caches = cache
        for position in [*range(9), 9, 3]:
            try:
                yield (token := run(token, caches, mp.tensor(position).view(shape)))
            except IndexError:
                yield position
        yield caches

    assert compare(program)[-1].statistics.replays >= 5


@pytest.mark.parametrize("key", ["at", "at, 1:", "..., at", "None, 1, at", ":, at, ::2"])
@pytest.mark.parametrize("value", ["2", "x[0, 0, 0]", "x[:1, :1, :1].long()", "x.sum((0, 1))[:1]"])
def test_a_write_at_a_position_without_dimensions_is_eagers(key, value):
    source = f"def write(x, at): y = x * 1; y[{key}] = {value}; return y * x"
    exec(source, space := {})

    def program(compile):
        write, x = compile(space["write"]), mp.randn(3, 3, 3, requires_grad=True)
        for at in 0, 1, 2, -1, -3:
            yield (y := write(x, mp.tensor(at))), y.sum().backward(), x

    replays(program)


READS = {
    "x[at] * 2": True,
    "x[:, at, 1:] + y[at]": True,
    "x[..., at].t()[1:] * x[..., at].sum()": True,
    "x[at], x[at][1:, None]": True,
    "x[at].add_(1) * 1": True,
    "x[at.add_(0) // 2] + 1": True,
    "x[at] * w": True,
    "rows[at] * 1, rows[at]": True,
    "x[at] + x[k]": False,
    "x[at] * 1, x[k]": False,
    "x[at] + x[:, at]": False,
    "x[at] + x[at // 2]": False,
    "x[at] + x[at][at]": False,
    "x[at] + x": False,
    "(x * 2)[at] + 1": False,
    "w[at] * 2": False,
    "rows[at] + rows[k]": False,
    "x[at] * x[at].storage_offset()": False,
}
"""Whether one replay serves every position."""


@pytest.mark.parametrize(("read", "moves"), READS.items())
def test_a_read_at_a_position_without_dimensions_is_eagers(read, moves):
    def program(compile):
        x, y, w = mp.randn(7, 7, 7), mp.randn(7), mp.randn(7, requires_grad=True)
        exec(f"def read(rows, at): return {read}", space := {"x": x, "y": y, "w": w})
        run, data = compile(space["read"]), mp.randn(12, 3)
        for count, at in enumerate([0, 1, *[2] * 6, 3, 4, 5, 6, 0, 1, -1, -7, 7, -8, 2, 2, 3, 4]):
            space["k"] = min(count, 2)  # It has changed, and then it agrees with the position.
            try:
                yield (result := run(data[count % 5 :][:7], mp.tensor(at))), x
            except IndexError:
                yield at
            if isinstance(result, mp.Tensor) and result.requires_grad and -7 <= at < 7:
                yield result.sum().backward(), w

    [run] = compare(program)
    assert (run.explain() == "replayed") == moves


def test_labels_that_are_ignored_are_replayed_and_others_checked():
    def program(compile):
        loss = compile(lambda x, y: F.cross_entropy(F.dropout(x), y.flip(0)))
        for labels in [*[[0, -100, 2]] * CALM, [1, 1, -100], [0, 1, 2], [0, -99, 1], [3, -100, 0]]:
            try:
                yield loss(mp.randn(3, 3), mp.tensor(labels))
            except IndexError:
                yield labels

    assert compare(program)[0].statistics.replays == 4


def test_an_average_and_updates_through_views_are_replayed():
    def program(compile):
        model, grid = network(), mp.zeros(6, 6)
        average = copy.deepcopy(model)

        @compile
        @mp.no_grad()
        def update():
            for mean, weight in zip(average.parameters(), model.parameters(), strict=True):
                weight.add_(1)
                mean.lerp_(weight, 0.1)
            grid[1:-1, 1:-1].lerp_(grid[:-2, 2:] + 1, 0.5)

        for _ in range(8):
            yield update(), grid, list(average.parameters())

    assert replays(program) == [5]


@dataclasses.dataclass(frozen=True)
class Batch:
    x: mp.Tensor
    scale: float = 2.0


class Output(collections.OrderedDict):
    __slots__ = ("note",)


Pair = collections.namedtuple("Pair", "a b")
_pytree.register_dataclass(Batch)


def test_results_are_rebuilt_with_their_aliases():
    held = []

    @mp.compile
    def function(batch, *, extra):
        y = batch.x * batch.scale + extra["bias"][0]
        output = Output(y=y, again=y, part=y[1:], given=batch.x, of_given=batch.x[:1])
        output.note = collections.deque([held, y.shape], 3), collections.defaultdict(list)
        return output, Batch(y.detach()), Pair({1}, y.max(0))

    results = []
    for n in range(CALM + 2):
        x = mp.full((3,), float(n))
        results.append(function(Batch(x), extra={"bias": [mp.ones(3)]}))
    output, batch, pair = results[-1]
    assert function.statistics.replays >= 3 and output is not results[-2][0]
    assert output["y"] is output["again"] and output["given"] is x and output.note[0][0] is held
    assert (output.note[0].maxlen, output.note[1].default_factory) == (3, list)
    assert type(output.note[0][1]) is mp.Size and pair.a == {1} and pair.b.values.item() == 13
    output["part"].zero_(), output["of_given"].fill_(-1)
    assert (batch.x.tolist(), x.tolist(), batch.x._version) == ([13, 0, 0], [-1, 6, 6], 1)
    assert results[-2][1].x.tolist() == [11] * 3


class Tagged:
    def __init__(self, items, tag):
        self.items, self.tag = items, tag


_pytree.register_pytree_node(Tagged, lambda node: (node.items, node.tag), Tagged)


def test_registered_nodes_are_mapped_and_returned():
    def program(compile):
        negate = compile(lambda tree: _pytree.tree_map_only(mp.Tensor, mp.neg, tree))
        for tag in ["a"] * CALM + ["b"] * CALM:
            result = negate(Tagged([Batch(mp.randn(2)), {"y": mp.randn(1)}], tag))
            yield type(result), result.tag, vars(result.items[0]), result.items[1]

    replays(program)


def test_a_replay_keeps_no_argument_alive():
    @mp.compile
    def step(model, optimizer, x):
        optimizer.zero_grad()
        model(x).sum().backward()
        optimizer.step()

    model, x = network(), mp.randn(2, 2, 6)
    optimizer = mp.optim.Adam(model.parameters())
    for _ in range(CALM + 1):
        step(model, optimizer, x)
    held = [*map(weakref.ref, (model, optimizer, x, model[0].weight, x._storage.array))]
    del model, optimizer, x
    gc.collect()
    assert step.statistics.replays and [ref() for ref in held] == [None] * 5


@pytest.mark.parametrize("logs", [False, True])
def test_an_observed_call_frees_its_arguments_without_the_garbage_collector(logs):
    calls = []
    step = mp.compile(lambda batch: (logs and calls.append(0), getattr(batch, "x") + 1))  # noqa: B009
    gc.disable()
    try:
        for _ in range(CALM):
            held = weakref.ref(batch := Batch(mp.ones(1)))
            step(batch)
            del batch
            assert held() is None
    finally:
        gc.enable()


def test_replays_from_several_threads_lose_no_write():
    total = mp.zeros(1)
    step = mp.compile(lambda x: total.add_(x))

    def work():
        for _ in range(100):
            step(mp.ones(1))

    work()
    threads = [threading.Thread(target=work) for _ in range(4)]
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        [thread.start() for thread in threads], [thread.join() for thread in threads]
    finally:
        sys.setswitchinterval(interval)
    assert total.item() == 500 and step.statistics.replays > 400


def test_another_thread_in_the_same_code_hides_no_read():
    settings, stop = [2], threading.Event()

    def scale(x, rounds):
        for _ in range(rounds):
            pass
        return x * settings[0]

    def disturb():
        while not stop.is_set():
            scale(1, 10)

    step, interval = mp.compile(scale), sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    (thread := threading.Thread(target=disturb)).start()
    try:
        for _ in range(CALM):
            step(mp.ones(1), 2000)
    finally:
        stop.set(), thread.join(), sys.setswitchinterval(interval)
    settings[0] = 3
    assert step.statistics.replays and step(mp.ones(1), 2000).item() == 3


def test_a_function_that_was_replayed_follows_vmap():
    def program(compile):
        draw = compile(lambda: mp.rand(2))
        yield from (draw() for _ in range(CALM))
        for _ in range(CALM):
            yield mp.func.vmap(lambda x: x + draw(), randomness="different")(mp.zeros(3, 2))

    assert compare(program)[0].statistics.replays == CALM - 3


def test_a_debugger_sees_every_call():
    calls, step = [], mp.compile(function := lambda x: x + 1)
    for _ in range(CALM):
        step(mp.ones(1))
    replayed = step.statistics.replays
    sys.settrace(tracer := lambda frame, *_: calls.append(frame.f_code))
    try:
        assert [step(mp.ones(1)).item() for _ in range(CALM)] == [2] * CALM
        assert sys.gettrace() is tracer and "debugger" in step.explain()
    finally:
        sys.settrace(None)
    assert calls.count(function.__code__) == CALM and step.statistics.replays == replayed > 0


def test_a_debugger_that_starts_in_an_observed_call_steps_as_in_an_eager_one(capsys):
    def function(x):
        debugger.set_trace()
        y = x + 1
        return y * 2

    outputs = []
    for run in function, mp.compile(function):
        script, output = io.StringIO("next\np x.shape\ncontinue\n"), io.StringIO()
        debugger = pdb.Pdb(stdin=script, stdout=output, nosigint=True, readrc=False)
        assert run(mp.ones(1)).item() == 4
        outputs.append(output.getvalue() + capsys.readouterr().out)
    assert outputs[0] == outputs[1] and "Size([1])" in outputs[0]


def test_explain_gives_the_file_and_the_line():
    losses = []

    @mp.compile
    def step(x):
        y = x + 1
        losses.append(y)

    for _ in range(CALM):
        step(mp.ones(1))
    line = step.__wrapped__.__code__.co_firstlineno + 3
    assert step.explain() == f"not replayed: {__file__}:{line}: appends to `losses`"


def test_a_function_that_cannot_be_replayed_is_observed_ever_more_rarely():
    traced = []
    step = mp.compile(lambda: traced.append(sys.gettrace() is not None))
    for _ in range(1000):
        step()
    assert sum(traced) < 25 and sum(traced[600:]) <= 2


def test_the_flag_of_compiling_is_set_only_inside():
    assert mp.compile(is_compiling)() and not is_compiling()


def test_every_setting_of_the_library_is_known_to_the_guard():
    """A new one belongs in `inputs.modes`, unless no op's result depends on it."""
    found = {
        f"{path.stem}.{name}"
        for path in Path(mp.__file__).parent.rglob("*.py")
        if str(path).startswith(observer._TRUSTED)
        for name in re.findall(
            r"(?:^ +global |^class (?=\w+\(threading.local))(\w+)", path.read_text(), re.M
        )
    }
    guarded = {"autocast._State", "autocast._matmul_precision", "modes._Mode", "printing._options"}
    guarded |= {"devices._default", "dtypes._default", "devices._backend", "devices._Blocks"}
    harmless = {"cache._grown", "choice.MLX", "fusion._Worker"}
    assert found - {"storage._facade", "threads._threads"} - harmless == guarded
