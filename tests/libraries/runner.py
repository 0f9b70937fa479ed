"""Runs the jobs of one program: `python -m tests.libraries.runner PROGRAM DEVICE FOLDER JOB...`.

It is started by `mpsarray run`, or else by Python alone, for PyTorch's answers. Each job's result,
or its traceback, is pickled into the job's own folder.
"""

import importlib
import pickle
import sys
import traceback
from collections.abc import Mapping
from pathlib import Path

import torch


def to_plain(value):
    """`value` with each tensor as its dtype and an array, which needs no library to unpickle."""
    if isinstance(value, torch.Tensor):
        data = value.detach().cpu()
        is_narrow = data.is_floating_point() and data.element_size() < 4
        return {"dtype": str(data.dtype), "values": (data.float() if is_narrow else data).numpy()}
    if isinstance(value, Mapping):
        return {key: to_plain(item) for key, item in value.items()}
    return [to_plain(item) for item in value] if isinstance(value, list | tuple) else value


def record(path, function, *args):
    try:
        outcome = "returned", to_plain(function(*args))
    except Exception:
        outcome = "raised", traceback.format_exc()
    path.write_bytes(pickle.dumps(outcome))


def main(program, device, folder, *jobs):
    is_pytorch = "mpsarray" not in sys.modules
    if is_pytorch:
        try:
            importlib.import_module("torchvision")
        except RuntimeError:  # Its compiled part is for another build of PyTorch than the CPU's.
            for name in [name for name in sys.modules if name.startswith("torchvision")]:
                del sys.modules[name]
            for name in "nms", "qnms":
                schema = "(Tensor dets, Tensor scores, float iou_threshold) -> Tensor"
                torch.library.define(f"torchvision::{name}", schema)
    module = importlib.import_module(f"tests.libraries.programs.{program}")
    for job in jobs:
        own = Path(folder, job)
        own.mkdir(parents=True)
        name, *parameter = job.split("-", 1)
        record(own / "result", getattr(module, f"job_{name}"), device, own, *parameter)
        if is_pytorch and (load := getattr(module, f"load_{name}", None)):
            for saved in Path(folder).parent.glob(f"*/{job}"):
                record(saved / "loaded", load, saved)


if __name__ == "__main__":
    main(*sys.argv[1:])
