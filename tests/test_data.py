"""Datasets, samplers, collation and the loader, against PyTorch."""

import collections
import inspect
import itertools
import types

import numpy as np
import pytest
import torch

import mpsarray as mp
from mpsarray.backends.choice import MLX
from mpsarray.utils import data
from tests.switches import intercept
from tests.torch_twin import assert_same, converted, randn

Pair = collections.namedtuple("Pair", "x y")
X, Y = randn(7, 3), np.arange(7)


def rows(lib, strided=False):
    return lib.utils.data.TensorDataset(*converted(lib, (X, Y), strided))


def stream(lib, count=5):
    class Stream(lib.utils.data.IterableDataset):
        def __iter__(self):
            assert lib.utils.data.get_worker_info() is None
            return ((np.float32(n), n) for n in range(count))

        def __len__(self):
            return count

    return Stream()


def doubled(base):
    class Doubled(base):
        def __getitem__(self, index):
            return [2 * part for part in super().__getitem__(index)]

        def __getitems__(self, indices):
            return [self[index] for index in indices]

    return Doubled


def kinds(value):
    if isinstance(value, collections.abc.Mapping):
        return type(value), [kinds(item) for item in value.values()]
    if isinstance(value, list | tuple):
        return type(value), [kinds(item) for item in value]
    return type(value).__name__


SAMPLES = {
    "tensor": lambda lib, n: lib.full((2,), n),
    "array": lambda lib, n: X[n, ::-1].copy(),
    "arrays of two dtypes": lambda lib, n: X[n] if n else Y[:3],
    "NumPy scalars": lambda lib, n: (np.int16(n), np.float64(n), np.bool_(n)),
    "numbers": lambda lib, n: [n, n / 3, n > 0],
    "text": lambda lib, n: (str(n), b"x"),
    "named tuple": lambda lib, n: Pair(X[n], n),
    "nested": lambda lib, n: {"a": {"b": [X[n], (n, "c")]}},
    "ordered dict": lambda lib, n: collections.OrderedDict(b=n, a=X[n]),
    "read-only mapping": lambda lib, n: types.MappingProxyType({"a": X[n]}),
    "range": lambda lib, n: range(n, n + 2),
}


@pytest.mark.parametrize("name", SAMPLES)
@pytest.mark.parametrize("function", ["default_collate", "default_convert"])
def test_samples_become_pytorchs_tensors(backend, name, function):
    ours, theirs = [
        getattr(lib.utils.data, function)([SAMPLES[name](lib, n) for n in range(3)])
        for lib in (mp, torch)
    ]
    assert kinds(ours) == kinds(theirs)
    if name == "read-only mapping":
        ours, theirs = [[dict(m) for m in (b if type(b) is list else [b])] for b in (ours, theirs)]
    assert_same(ours, theirs, 0)


LOADERS = {
    "single": lambda lib, D: D.DataLoader(rows(lib)),
    "short last batch": lambda lib, D: D.DataLoader(rows(lib, True), 3),
    "drop_last": lambda lib, D: D.DataLoader(rows(lib), 3, drop_last=True),
    "unbatched": lambda lib, D: D.DataLoader(list(zip(X, Y, strict=True)), None),
    "sampler": lambda lib, D: D.DataLoader(rows(lib), 2, sampler=[4, -1, 0]),
    "tensor as sampler": lambda lib, D: D.DataLoader(rows(lib), 2, sampler=lib.tensor([4, 1, 0])),
    "batch_sampler": lambda lib, D: D.DataLoader(rows(lib), batch_sampler=[[1], (6, 2)]),
    "lists as indices": lambda lib, D: D.DataLoader(rows(lib), 2, sampler=[[0, 1], [3, 2]]),
    "collate_fn": lambda lib, D: D.DataLoader(rows(lib), 4, collate_fn=lambda batch: batch[-1]),
    "subsets": lambda lib, D: D.DataLoader(D.Subset(D.Subset(rows(lib), [6, 4, 1]), [2, 0]), 2),
    "subset by tensor": lambda lib, D: D.DataLoader(D.Subset(rows(lib), lib.tensor([5, 1])), 2),
    "subset by array": lambda lib, D: D.DataLoader(D.Subset(rows(lib), Y[::-2]), 3),
    "own rows": lambda lib, D: D.DataLoader(doubled(D.TensorDataset)(*rows(lib).tensors), 4),
    "own subset": lambda lib, D: D.DataLoader(doubled(D.Subset)(rows(lib), [3, 1]), 4),
    "concatenated": lambda lib, D: D.DataLoader(rows(lib) + D.Subset(rows(lib), [2]), 3),
    "from the end": lambda lib, D: D.DataLoader(rows(lib) + rows(lib), 3, sampler=[-1, -8, -14]),
    "stacked": lambda lib, D: D.DataLoader(D.StackDataset(a=rows(lib), b=range(7)), 4),
    "stream": lambda lib, D: D.DataLoader(stream(lib), 2),
    "unbatched stream": lambda lib, D: D.DataLoader(stream(lib), None),
    "chained": lambda lib, D: D.DataLoader(stream(lib) + stream(lib, 2), 3, drop_last=True),
    "empty": lambda lib, D: D.DataLoader([], 3),
}


@pytest.mark.parametrize("name", LOADERS)
def test_loaders_give_pytorchs_batches(backend, name):
    ours, theirs = [LOADERS[name](lib, lib.utils.data) for lib in (mp, torch)]
    assert (len(ours), len(iter(ours)), ours.batch_size) == (*[len(theirs)] * 2, theirs.batch_size)
    for _ in range(2):
        assert kinds(list(ours)) == kinds(list(theirs))
        assert_same(list(ours), list(theirs), 0)


ERRORS = [
    lambda lib, D: D.DataLoader(X, 0),
    lambda lib, D: D.DataLoader(X, True),
    lambda lib, D: D.DataLoader(X, num_workers=-1),
    lambda lib, D: D.DataLoader(X, shuffle=True, sampler=[0]),
    lambda lib, D: D.DataLoader(X, 2, batch_sampler=[[0]]),
    lambda lib, D: D.DataLoader(X, None, drop_last=True),
    lambda lib, D: D.DataLoader([], shuffle=True),
    lambda lib, D: D.DataLoader(stream(lib), shuffle=True),
    lambda lib, D: setattr(D.DataLoader(X), "batch_size", 2),
    lambda lib, D: list(D.DataLoader(rows(lib), sampler=[7])),
    lambda lib, D: D.TensorDataset(lib.ones(2), lib.ones(3)),
    lambda lib, D: D.StackDataset(X, Y[1:]),
    lambda lib, D: D.ConcatDataset([]),
    lambda lib, D: D.ConcatDataset([X])[7],
    lambda lib, D: D.ConcatDataset([X])[-8],
    lambda lib, D: list(D.ChainDataset([X])),
    lambda lib, D: D.Dataset()[0],
    lambda lib, D: D.random_split(X, [3, 3]),
    lambda lib, D: D.random_split(X, [1.5, -0.5]),
    lambda lib, D: D.RandomSampler(X, replacement=1),
    lambda lib, D: D.RandomSampler(X, num_samples=0),
    lambda lib, D: D.WeightedRandomSampler(X, 2),
    lambda lib, D: list(D.WeightedRandomSampler([1, -1], 2)),
    lambda lib, D: D.DistributedSampler(X, 2, 2),
    lambda lib, D: D.default_collate([X, X[1:]]),
    lambda lib, D: D.default_collate([[1], [1, 2]]),
    lambda lib, D: D.default_collate([None]),
    lambda lib, D: D.default_collate([np.array(["a"])]),
]


@pytest.mark.parametrize("call", ERRORS)
def test_bad_input_raises_as_in_pytorch(backend, call):
    with pytest.raises(Exception) as theirs:
        call(torch, torch.utils.data)
    with pytest.raises(theirs.type):
        call(mp, data)


@pytest.mark.parametrize("name", [n for n in dir(data) if callable(getattr(data, n))])
def test_signatures_are_pytorchs(name):
    ours, theirs = [inspect.signature(getattr(D, name)) for D in (data, torch.utils.data)]
    assert list(ours.parameters) == list(theirs.parameters)


ORDERS = [
    lambda g: [int(y) for _, y in data.DataLoader(rows(mp), shuffle=True, generator=g)],
    lambda g: list(data.RandomSampler(X, generator=g)),
    lambda g: list(data.SubsetRandomSampler(mp.arange(7), g)),
    lambda g: list(data.WeightedRandomSampler(mp.ones(7), 7, False, g)),
    lambda g: [i for part in data.random_split(X, [0.5, 0.5], g) for i in part.indices],
]


@pytest.mark.parametrize("order", ORDERS)
def test_a_seed_repeats_a_shuffle_and_each_epoch_has_another(backend, order):
    generator, before = mp.Generator().manual_seed(1), mp.get_rng_state()
    first, second = order(generator), order(generator)
    assert mp.equal(before, mp.get_rng_state())
    assert sorted(first) == sorted(second) == list(range(7)) != first != second
    assert order(mp.manual_seed(1)) == first


def test_samplers_draw_as_many_as_asked_and_no_sooner():
    mp.manual_seed(0)
    counts = collections.Counter(data.RandomSampler(X, num_samples=16))
    assert sorted(counts.values()) == [2] * 5 + [3] * 2
    endless = data.RandomSampler(X, replacement=True, num_samples=10**12)
    assert set(itertools.islice(endless, 5000)) == set(range(7))
    counts = collections.Counter(data.WeightedRandomSampler([1, 0, 3], 4000))
    assert counts[1] == 0 and 2850 < counts[2] < 3150
    with pytest.raises(ValueError, match="empty"):
        list(data.RandomSampler([], num_samples=1))


@pytest.mark.parametrize(("count", "ranks"), [(7, 3), (6, 2), (2, 5), (0, 2)])
@pytest.mark.parametrize("drop_last", [False, True])
def test_ranks_share_a_dataset_as_in_pytorch(count, ranks, drop_last):
    def shares(D, shuffle, epoch=0):
        samplers = [
            D.DistributedSampler(range(count), ranks, rank, shuffle, drop_last=drop_last)
            for rank in range(ranks)
        ]
        for sampler in samplers:
            sampler.set_epoch(epoch)
            assert len(sampler) == len(list(sampler))
        return [list(sampler) for sampler in samplers]

    plain, shuffled = shares(data, False), shares(data, True)
    assert plain == shares(torch.utils.data, False)
    assert len(set().union(*shuffled)) == len(set().union(*plain))
    assert count < 6 or shares(data, True, 1) != shuffled == shares(data, True)


def test_a_batch_of_rows_is_one_gather_for_each_tensor_and_reads_nothing_back(on_mlx, monkeypatch):
    part, _ = data.random_split(rows(mp), [6, 1])
    loader = data.DataLoader(part, 3, shuffle=True, num_workers=4, pin_memory=True)
    names = []
    intercept(monkeypatch, MLX, lambda name, *_: names.append(name))
    monkeypatch.setitem(vars(MLX), "download", lambda array: pytest.fail("waited for the GPU"))
    assert len(list(loader)) == 2
    assert [name for name in names if name != "upload"] == ["take"] * 4
