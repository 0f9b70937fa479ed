"""What each rank of `test_distributed` runs: `python -m tests.ranks FOLDER SCENARIO...`.

A rank writes what each scenario returned, or raised, to a file of its own.
"""

import contextlib
import json
import os
import sys
import time
from datetime import timedelta
from pathlib import Path

import numpy as np

import mpsarray as mp
from mpsarray import distributed as dist
from mpsarray import nn
from mpsarray.nn.parallel import DistributedDataParallel
from mpsarray.utils.data import DataLoader, DistributedSampler, TensorDataset

REDUCTIONS = {
    mp.float32: "AVG MIN MAX",
    mp.bfloat16: "SUM",
    mp.float64: "AVG",
    mp.int64: "PRODUCT",
    mp.int16: "AVG MAX",
}
BATCH = 6


class Model(nn.Module):
    """Has tied weights, a head that only some samples use, and one that none does."""

    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 4))
        self.body[2].weight = self.body[0].weight
        self.rare, self.idle = nn.Linear(4, 4), nn.Linear(4, 4)
        self.register_buffer("shift", mp.randn(4))

    def forward(self, x, is_rare):
        y = self.body(x + self.shift)
        return {"y": (y + self.rare(x) * is_rare[:, None] if is_rare.any() else y).view(-1)}


def trained(distributed, compiled=False):
    """The weights after some steps of two batches each, of which every rank has a share."""
    ranks = dist.get_world_size() if distributed else 1
    mp.manual_seed(dist.get_rank() if distributed else 0)
    bare = Model()
    model = DistributedDataParallel(bare, bucket_cap_mb=1.5e-4) if distributed else bare
    optimizer = mp.optim.SGD(model.parameters(), lr=0.1, momentum=0.5, weight_decay=0.1)
    samples = mp.tensor(np.random.default_rng(0).standard_normal((8 * BATCH, 4), np.float32))
    rows = TensorDataset(samples, mp.arange(len(samples)) % 23 == 0)
    sampler = DistributedSampler(rows) if distributed else DistributedSampler(rows, 1, 0)

    def step(first, second):
        optimizer.zero_grad()
        with model.no_sync() if distributed else contextlib.nullcontext():
            model(*first)["y"].square().mean().backward()
        model(*second)["y"].mul_(2).square().mean().backward()
        nn.utils.clip_grad_norm_(model.parameters(), 2.0)
        optimizer.step()

    step = mp.compile(step) if compiled else step
    batches = iter(DataLoader(rows, BATCH // ranks, sampler=sampler))
    for pair in zip(batches, batches, strict=True):
        step(*pair)
    return mp.cat([value.flatten() for value in bare.state_dict().values()]).tolist()


def training():
    return [trained(True), trained(True, compiled=True)]


def collectives():
    rank, seen = dist.get_rank(), {}
    for dtype, names in REDUCTIONS.items():
        for op in map(dist.ReduceOp.__getitem__, names.split()):
            base = mp.tensor([[rank + 1, 7], [-2 * rank, 7]], dtype=dtype, device="mps")
            dist.all_reduce(base[:, 0], op)
            seen[f"{op.name} {dtype.name}"] = base.tolist()
    exact = mp.tensor([-0.0, np.inf, rank + 1e-12], dtype=mp.float64, device="cpu")
    dist.broadcast(exact, 1, async_op=True).wait()
    table = mp.zeros(2, dist.get_world_size(), dtype=mp.bool)
    dist.all_gather(table.unbind(1), mp.tensor([rank == 1, True], device="cpu"))
    dist.all_reduce(mp.empty(0, 2), dist.ReduceOp.AVG)
    largest = mp.tensor(60000.0, dtype=mp.float16)
    dist.all_reduce(largest, dist.ReduceOp.AVG)
    seen["largest"] = largest.item()
    dist.barrier()
    variables = [os.environ[name] for name in ("RANK", "WORLD_SIZE")]
    return seen | {"broadcast": repr(exact.tolist()), "gathered": table.tolist(), "env": variables}


def buffers():
    model = DistributedDataParallel(nn.BatchNorm1d(1, momentum=1.0))
    model(mp.tensor([[0.0], [2.0]]) + dist.get_rank()).sum().backward()
    return model.eval()(mp.ones(1, 1)).item()


def other_models():
    DistributedDataParallel(nn.Linear(*((2, 3) if dist.get_rank() else (3, 2)), bias=False))


def other_sizes():
    dist.all_reduce(mp.ones(1 + dist.get_rank()))


def death():
    model = DistributedDataParallel(nn.Linear(2, 2))
    if dist.get_rank() == 1:
        os._exit(0)  # The launcher stops the others only after a status that is not 0.
    model(mp.ones(2)).sum().backward()


def silence():
    """Rank 1 lives, and makes no call, until rank 0 has reported."""
    dist.barrier()
    dist.group.WORLD._peers.seconds = 0.1
    if dist.get_rank() == 0:
        dist.barrier()
    for _ in range(600):
        if Path(sys.argv[1], "0.json").exists():
            return
        time.sleep(0.1)


def main(folder, *scenarios):
    report = Path(folder, f"{os.environ['MLX_RANK']}.json")
    results = {}
    try:
        dist.init_process_group("nccl", timeout=timedelta(seconds=30 if scenarios else 0.5))
    except RuntimeError as error:
        report.write_text(json.dumps({"init": str(error)}))
        return
    for scenario in scenarios:
        backend, name = scenario.split(":")
        mp.set_backend(backend)
        try:
            results[scenario] = globals()[name]()
        except RuntimeError as error:
            results[scenario] = str(error)
        report.write_text(json.dumps(results))


if __name__ == "__main__":
    main(*sys.argv[1:])
