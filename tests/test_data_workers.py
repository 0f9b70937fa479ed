"""A loader's worker processes: PyTorch's semantics, what may be sent to them, and their end."""

import copy
import importlib
import multiprocessing
import os
import random
import signal
import subprocess
import sys
import textwrap
import threading
import time
from dataclasses import dataclass

import numpy as np
import psutil
import pytest
import torch

import mpsarray as mp
from mpsarray.utils.data import DataLoader, IterableDataset, get_worker_info


def computed(function, count=4):
    """A dataset of `function(dataset, index)`. Being local, it travels without this module."""

    class Computed:
        calls = 0

        def __len__(self):
            return count

        def __getitem__(self, index):
            self.calls += 1
            return function(self, index)

    return Computed()


def values(loader):
    return [batch.tolist() for batch in loader]


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def eventually(condition):
    return any(condition() or time.sleep(0.01) for _ in range(3000))


def script(tmp_path, source):
    (tmp_path / "script.py").write_text(textwrap.dedent(source))
    return tmp_path / "script.py"


def test_workers_take_turns_on_their_own_copies_and_each_epoch_starts_anew():
    def sample(dataset, index):
        info = get_worker_info()
        dataset.pixels /= 2
        type(dataset).seen = getattr(dataset, "seen", 0) + 1
        facts = info.id, info.num_workers, info.dataset is dataset, dataset.tag, dataset.seen
        return np.array([index, *facts, dataset.pixels[-1]])

    dataset = computed(sample)
    dataset.pixels = np.full(5000, 8.0)
    loader = DataLoader(dataset, None, num_workers=2)
    loader.worker_init_fn = lambda number: setattr(get_worker_info().dataset, "tag", 10 + number)
    wanted = [[n, n % 2, 2, 1, 10 + n % 2, 1 + n // 2, 4 / (1 + n // 2)] for n in range(4)]
    assert values(loader) == values(loader) == wanted
    assert dataset.calls == 0 and dataset.pixels[-1] == 8 and get_worker_info() is None
    dataset.pixels[-1] = 16
    first, second = iter(loader), iter(loader)
    assert len(first) == 4 and next(first)[-1] == 8 and values(first)[0][0] == 1
    assert [row[0] for row in values(second)] == [0, 1, 2, 3]


def test_each_worker_and_epoch_has_a_seed_that_the_callers_decides():
    def sample(dataset, index):
        seed = get_worker_info().seed
        assert seed == mp.initial_seed()
        return index, seed, random.random(), np.random.rand(), mp.rand(()).item()

    loader = DataLoader(computed(sample, 2), None, True, num_workers=2, collate_fn=tuple)
    mp.manual_seed(0)
    first, second = list(loader), list(loader)
    assert first[1][1] == first[0][1] + 1
    assert len({draw for row in first + second for draw in row[1:]}) == 16
    mp.manual_seed(0)
    assert list(loader) == first
    loader.generator = mp.Generator().manual_seed(1)
    third = [row[1:] for row in loader]
    loader.generator.manual_seed(1)
    assert [row[1:] for row in loader] == third


def test_workers_change_neither_the_shuffle_nor_the_callers_draws():
    def epoch(workers):
        mp.manual_seed(0)
        sampler = mp.utils.data.RandomSampler(range(3), num_samples=9)
        loader = DataLoader(range(3), 2, sampler=sampler, num_workers=workers)
        return [(batch.tolist(), mp.rand(()).item()) for batch in loader]

    assert epoch(0) == epoch(1)


def test_persistent_workers_keep_their_state_and_drop_an_unfinished_epoch():
    dataset = computed(lambda dataset, index: np.array([index, dataset.calls]), 3)
    loader = DataLoader(dataset, None, num_workers=1, persistent_workers=True)
    assert values(loader) == [[0, 1], [1, 2], [2, 3]]
    assert next(iter(loader)).tolist() == [0, 4]
    assert values(loader) == [[0, 7], [1, 8], [2, 9]]
    assert copy.deepcopy(loader).num_workers == 1


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("size", "drop_last"), [(None, False), (2, False), (2, True)])
def test_uneven_streams_interleave_as_in_pytorch(size, drop_last):
    def epochs(D, context):
        class Shards(D.IterableDataset):
            def __iter__(self):
                number = D.get_worker_info().id
                return iter(range(100 * number, 100 * number + (3, 9)[number]))

        options = {"multiprocessing_context": context, "persistent_workers": not drop_last}
        loader = D.DataLoader(Shards(), size, drop_last=drop_last, num_workers=2, **options)
        return [[np.asarray(batch).tolist() for batch in loader] for _ in range(2)]

    assert epochs(mp.utils.data, "spawn") == epochs(torch.utils.data, "fork")


def test_workers_load_ahead_and_no_further(tmp_path):
    drawn = []
    sampler = (drawn.append(index) or index for index in range(20))
    dataset = computed(lambda dataset, index: (tmp_path / str(index)).touch() or index)
    batches = iter(DataLoader(dataset, sampler=sampler, num_workers=1, prefetch_factor=3))
    assert len(drawn) == 3 and next(batches) == 0 and len(drawn) == 4
    assert eventually((tmp_path / "3").exists)
    assert sorted(os.listdir(tmp_path)) == list("0123")


def test_out_of_order_a_slow_sample_holds_up_no_other(tmp_path):
    def sample(dataset, index):
        while index == 0 and not (tmp_path / "go").exists():
            time.sleep(0.01)
        return index

    batches = iter(DataLoader(computed(sample, 6), None, num_workers=2, in_order=False, timeout=60))
    assert [next(batches) for _ in range(4)] == [1, 3, 4, 5]
    (tmp_path / "go").touch()
    assert list(batches) == [0, 2]


def test_an_error_reaches_the_caller_with_its_traceback_and_the_epoch_goes_on():
    class Unusual(Exception):
        pass

    def sample(dataset, index):
        if index == 0:
            raise Unusual("no such image")
        return {}["label"] if index == 1 else threading.Lock() if index == 2 else index

    loader = DataLoader(computed(sample), None, num_workers=1)
    batches = iter(loader)
    with pytest.raises(Unusual, match=r"(?s)worker process 0.*in sample.*no such image"):
        next(batches)
    with pytest.raises(KeyError, match=r"\nKeyError: 'label'"):
        next(batches)
    with pytest.raises(TypeError, match="pickle"):
        next(batches)
    assert list(batches) == [3]
    loader.worker_init_fn = lambda number: 1 / number
    with pytest.raises(ZeroDivisionError):
        list(loader)


@pytest.mark.parametrize("fault", ["exit", "timeout", "interrupt"])
def test_a_fault_is_raised_and_leaves_no_worker(fault):
    def sample(dataset, index):
        if index == 1 and fault == "exit":
            os._exit(3)
        return time.sleep(600) if index else os.getpid()

    options = {"num_workers": 1, "timeout": 60 if fault != "timeout" else 1}
    batches = iter(DataLoader(computed(sample), None, **options))
    pid = next(batches)
    kind, message = {
        "exit": (RuntimeError, r"exited unexpectedly \(exit code 3"),
        "timeout": (RuntimeError, "timed out after 1 seconds"),
        "interrupt": (KeyboardInterrupt, None),
    }[fault]
    with pytest.raises(kind, match=message):
        if fault == "interrupt":
            threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGINT)).start()
        next(batches)
    assert not is_running(pid)
    with pytest.raises(RuntimeError, match="stopped"):
        next(batches)


@pytest.mark.parametrize("persists", [False, True])
def test_processes_serve_every_epoch_and_end_with_the_loader(persists, tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    dataset = computed(lambda dataset, index: np.full(5000, os.getpid()))
    loader = DataLoader(dataset, None, num_workers=1, persistent_workers=persists)
    [pid] = {next(iter(loader))[0].item() for _ in range(3)}
    assert is_running(pid) and os.listdir(tmp_path)
    del loader
    assert not is_running(pid) and not os.listdir(tmp_path)


def test_state_in_the_users_module_does_not_pile_up(tmp_path, monkeypatch):
    (tmp_path / "counting.py").write_text(
        "seen = []\ndef count(_): seen.append(0); return len(seen)"
    )
    monkeypatch.syspath_prepend(tmp_path)
    count = importlib.import_module("counting").count
    loader = DataLoader(range(2), num_workers=1, collate_fn=count)
    assert list(loader) == list(loader) == [1, 2]


def test_a_module_that_was_loaded_by_its_path_travels_whole(tmp_path, monkeypatch):
    spec = importlib.util.spec_from_file_location(
        "by_path", script(tmp_path, "import os\ndef pid(_): return os.getpid()")
    )
    monkeypatch.setitem(sys.modules, "by_path", module := importlib.util.module_from_spec(spec))
    spec.loader.exec_module(module)
    assert list(DataLoader([0], num_workers=1, collate_fn=module.pid)) != [os.getpid()]


def test_batches_arrive_whole_with_the_callers_settings(backend):
    @dataclass
    class Batch:
        parts: list

    def sample(dataset, index):
        large = mp.arange(6000, device="cpu").view(60, 100)
        made = [mp.ones(2), large, large.T[::2], large.bfloat16(), dataset.rows[index] * 2]
        return Batch([mp.backend_name(), *made])

    dataset, method = computed(sample, 1), Batch.__init__
    dataset.rows = mp.arange(4, device="mps").view(2, 2)
    mp.set_default_dtype(mp.float16)
    try:
        [batch], wanted = DataLoader(dataset, None, num_workers=1), dataset[0].parts
    finally:
        mp.set_default_dtype(mp.float32)
    assert type(batch) is Batch and Batch.__init__ is method and batch.parts[0] == backend
    for ours, theirs in zip(batch.parts[1:], wanted[1:], strict=True):
        assert (ours.dtype, ours.device) == (theirs.dtype, theirs.device)
        assert mp.equal(ours.add_(1), theirs + 1)


def test_a_worker_knows_its_rank(monkeypatch):
    dist = mp.distributed
    monkeypatch.setattr(dist.group, "WORLD", dist.ProcessGroup("gloo", 2, 3))
    dataset = computed(lambda dataset, index: [dist.get_rank(), dist.get_world_size()], 1)
    assert list(DataLoader(dataset, None, num_workers=1)) == [[2, 3]]


def test_shared_values_and_mapped_files_stay_shared(tmp_path):
    def sample(dataset, index):
        dataset.counter.value += 1
        dataset.file[index] = 7
        return index

    dataset = computed(sample)
    dataset.counter = multiprocessing.get_context("spawn").Value("i", 0)
    dataset.file = np.memmap(tmp_path / "file", np.int8, "w+", shape=5)
    loader = DataLoader(dataset, num_workers=1)
    assert len(list(loader) + list(loader)) == dataset.counter.value == 8
    assert dataset.file.tolist() == [7, 7, 7, 7, 0]


@pytest.mark.parametrize("failing", ["pickle", "unpickle"])
def test_what_cannot_be_pickled_loads_in_the_caller_with_one_warning(failing):
    class Unreadable:
        def __reduce__(self):
            return int, ("x",)

    dataset = computed(lambda dataset, index: index, 2)
    dataset.held = threading.Lock() if failing == "pickle" else Unreadable()
    loader = DataLoader(dataset, num_workers=1)
    with pytest.warns(UserWarning, match="(lock|'x').*in the caller") as caught:
        assert values(loader) == values(loader) == [[0], [1]]
    assert len(caught) == 1


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_forked_workers_need_no_pickle():
    class Locked(IterableDataset):
        lock = threading.Lock()

        def __iter__(self):
            yield get_worker_info().id

    loader = DataLoader(Locked(), None, num_workers=2, multiprocessing_context="fork")
    assert list(loader) == list(loader) == [0, 1]


@pytest.mark.parametrize(
    "options",
    [
        {"prefetch_factor": 2},
        {"persistent_workers": True},
        {"multiprocessing_context": "spawn"},
        {"timeout": 1},
        {"num_workers": 1, "prefetch_factor": -1},
        {"num_workers": 1, "multiprocessing_context": "thread"},
        {"num_workers": 1, "multiprocessing_context": 3},
    ],
)
def test_options_are_refused_as_in_pytorch(options):
    with pytest.raises(Exception) as theirs:
        iter(torch.utils.data.DataLoader([0], **options))
    with pytest.raises(theirs.type):
        iter(DataLoader([0], **options))


def test_workers_must_prefetch():
    with pytest.raises(AssertionError, match="prefetch_factor"):
        iter(DataLoader([0], num_workers=1, prefetch_factor=0))


def test_a_script_without_a_main_guard_has_the_alias_in_its_workers(tmp_path):
    source = """
        import torch
        from torch.utils.data import DataLoader, Dataset, Subset, get_worker_info

        print("once")

        class Rows(Dataset):
            layer, dtype = torch.nn.Identity(), torch.int16

            def __getitem__(self, index):
                import torch as again

                assert again is torch and torch.backend_name()
                return self.layer(torch.tensor([index, get_worker_info().id], dtype=self.dtype))

        for batch in DataLoader(Subset(Rows(), [5, 6]), num_workers=2):
            print(batch.tolist(), batch.dtype, batch.device, type(batch) is torch.Tensor)
    """
    command = [sys.executable, "-W", "error", "-m", "mpsarray", "run", script(tmp_path, source)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    rows = [f"[[{5 + n}, {n}]] torch.int16 cpu True" for n in range(2)]
    assert done.stdout.splitlines() == ["once", *rows], done.stderr
    assert done.returncode == 0 and "Warning" not in done.stderr


@pytest.mark.parametrize("ending", ["SIGKILL", "SIGINT"])
def test_busy_workers_end_with_their_parent(tmp_path, ending):
    source = """
        import os, time
        from mpsarray.utils.data import DataLoader

        slow = lambda batch: time.sleep(600 * batch[0]) or os.getpid()
        for pid in DataLoader(range(3), num_workers=1, collate_fn=slow):
            print(pid, flush=True)
    """
    (folder := tmp_path / "temporary").mkdir()
    command = [sys.executable, script(tmp_path, source)]
    options = {"stdout": subprocess.PIPE, "env": os.environ | {"TMPDIR": str(folder)}}
    with subprocess.Popen(command, **options) as parent:
        pid = int(parent.stdout.readline())
        parent.send_signal(getattr(signal, ending))
        parent.communicate(timeout=60)  # The worker holds the same pipe.
    assert eventually(lambda: not is_running(pid))
    assert eventually(lambda: not os.listdir(folder))
