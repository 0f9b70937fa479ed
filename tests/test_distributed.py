"""Real ranks on loopback, and the world of one."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import numpy as np
import pytest

import mpsarray as mp
from benchmarks.distributed import ROOT, free_ports, launch
from mpsarray import distributed as dist
from mpsarray.nn.parallel import DistributedDataParallel
from tests import ranks

SCENARIOS = ["training", "collectives", "buffers", "other_models", "other_sizes"]


@pytest.fixture(scope="module", params=[2, 3])
def reports(request, tmp_path_factory):
    """Each rank's results of one launch, which goes through both backends."""
    scenarios = [f"{backend}:{name}" for backend in ("numpy", "mlx") for name in SCENARIOS]
    folder = tmp_path_factory.mktemp("ranks")
    return launch(request.param, "tests.ranks", folder, *scenarios, "mlx:death")


def test_ranks_end_with_the_weights_of_one_process_on_the_whole_batch(reports, backend):
    results = [report[f"{backend}:training"] for report in reports]
    assert all(result == results[0] for result in results)
    np.testing.assert_allclose(results[0], [ranks.trained(False)] * 2, atol=1e-5)


def test_collectives_write_through_views_on_either_device(reports, backend):
    values = np.array([[rank + 1, -2 * rank] for rank in range(len(reports))])
    functions = {"SUM": np.sum, "AVG": np.mean, "MIN": np.min, "MAX": np.max, "PRODUCT": np.prod}
    for rank, report in enumerate(reports):
        seen = dict(report[f"{backend}:collectives"])
        assert seen.pop("env") == [str(rank), str(len(reports))]
        assert seen.pop("broadcast") == repr([-0.0, np.inf, 1 + 1e-12])
        assert seen.pop("gathered") == [[False, True, False][: len(reports)], [True] * len(reports)]
        assert seen.pop("largest") == 60000
        assert len(seen) == 8
        for key, result in seen.items():
            op, dtype = key.split()
            wanted = functions[op](values, 0).astype(int if "int" in dtype else float)
            np.testing.assert_allclose(result, np.stack([wanted, [7, 7]], 1), 1e-6, err_msg=key)


def test_buffers_follow_rank_zero(reports, backend):
    assert [report[f"{backend}:buffers"] for report in reports] == [0] * len(reports)


@pytest.mark.parametrize("scenario", ["other_models", "other_sizes"])
def test_ranks_that_disagree_all_raise(reports, backend, scenario):
    for report in reports:
        assert "every rank must make the same call" in report[f"{backend}:{scenario}"]


def test_when_a_rank_dies_the_others_raise(reports):
    assert "mlx:death" not in reports[1]
    assert all("peer" in report["mlx:death"] for report in reports[::2])


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
def test_a_rank_whose_peer_is_silent_raises(tmp_path, host):
    port, hosts = free_ports(2), tmp_path / "hosts"
    hosts.write_text(json.dumps([[f"{host}:{port + rank}"] for rank in range(2)]))
    command = [sys.executable, "-m", "tests.ranks", tmp_path, "mlx:silence"]
    settings = [os.environ | {"MLX_RANK": rank, "MLX_HOSTFILE": str(hosts)} for rank in "01"]
    with ThreadPoolExecutor() as pool:
        list(
            pool.map(lambda env: subprocess.run(command, cwd=ROOT, env=env, timeout=120), settings)
        )
    report = json.loads((tmp_path / "0.json").read_text())
    assert "a peer was silent for the timeout" in report["mlx:silence"]


def test_a_rank_whose_peer_never_comes_raises(tmp_path):
    port, hosts = free_ports(2), tmp_path / "hosts"
    hosts.write_text(json.dumps([[f"127.0.0.1:{port + rank}"] for rank in range(2)]))
    env = os.environ | {"MLX_RANK": "0", "MLX_HOSTFILE": str(hosts)}
    subprocess.run([sys.executable, "-m", "tests.ranks", tmp_path], cwd=ROOT, env=env, timeout=60)
    assert "rank 0 of 2 could not connect" in json.loads((tmp_path / "0.json").read_text())["init"]


def test_without_mlx_a_larger_world_says_what_to_install():
    code = (
        "import sys; sys.modules['mlx'] = None; import mpsarray.nn.parallel, mpsarray as mp;"
        "mp.distributed.init_process_group(world_size=2, rank=0)"
    )
    env = os.environ | {"MPSARRAY_BACKEND": "numpy"}
    said = subprocess.run([sys.executable, "-c", code], cwd=ROOT, env=env, capture_output=True)
    assert b"several ranks need MLX. Install" in said.stderr


@pytest.fixture
def alone():
    dist.init_process_group("gloo")
    yield
    dist.destroy_process_group()
    assert not dist.is_initialized()


def test_a_world_of_one_trains_as_a_plain_script(backend, alone):
    assert ranks.trained(True) == ranks.trained(False)
    x, copies = mp.tensor([1, 2]), [mp.zeros(2, dtype=mp.int64)]
    for op in dist.ReduceOp:
        dist.all_reduce(x, op)
    dist.broadcast(x, 0)
    dist.all_gather(copies, x)
    assert copies[0].tolist() == [1, 2]
    assert list(DistributedDataParallel(mp.nn.Linear(1, 1, False)).state_dict()) == [
        "module.weight"
    ]


@pytest.mark.parametrize(
    ("call", "error", "match"),
    [
        (dist.init_process_group, ValueError, "twice"),
        (lambda: dist.all_reduce([1.0]), TypeError, "expected a Tensor"),
        (lambda: dist.all_reduce(mp.ones(2), "sum"), TypeError, "ReduceOp"),
        (lambda: dist.all_reduce(mp.ones(1).expand(2)), RuntimeError, "all_reduce"),
        (lambda: dist.all_reduce(mp.ones(1) * 1j, dist.ReduceOp.MAX), ValueError, "complex"),
        (lambda: dist.broadcast(mp.ones(2), 1), ValueError, "below 1, got 1"),
        (lambda: dist.all_gather([mp.ones(3)], mp.ones(2)), RuntimeError, r"\(2,\).*\(3,\)"),
        (lambda: dist.barrier(group="others"), ValueError, "only group"),
        (lambda: DistributedDataParallel(mp.nn.ReLU()), RuntimeError, "no parameter"),
    ],
)
def test_bad_calls_raise(backend, alone, call, error, match):
    with pytest.raises(error, match=match):
        call()


@pytest.mark.parametrize(
    ("options", "env", "error", "match"),
    [
        ({"backend": "pigeon"}, {}, ValueError, "pigeon"),
        ({"world_size": 2, "rank": 1}, {}, RuntimeError, "mlx.launch"),
        ({}, {"WORLD_SIZE": "2"}, RuntimeError, "mlx.launch"),
        ({}, {"MLX_RANK": "0", "MLX_HOSTFILE": "no such file"}, RuntimeError, "no such file"),
        ({"init_method": "file://rendezvous"}, {}, NotImplementedError, "init_method"),
        ({"timeout": timedelta(0)}, {}, ValueError, "positive"),
    ],
)
def test_a_world_that_cannot_be_had_raises(monkeypatch, options, env, error, match):
    for name, value in env.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(error, match=match):
        dist.init_process_group(**options)
    with pytest.raises(ValueError, match="no process group"):
        dist.get_rank()
