"""A program for `test_alias.py`: the default device and the names, which are PyTorch's."""

import copy
import inspect
import io
import pickle

import numpy as np
import pytest

import mpsarray as mp


def check_devices(torch):
    data, array = torch.ones(3), np.zeros(3, np.float32)
    batch = data[:2].to("mps")
    batch /= 255
    torch.as_tensor(array).add_(1)
    assert data.tolist() == array.tolist() == [1, 1, 1]
    assert torch.nn.Linear(1, 1).weight.is_cpu and not batch.is_cpu
    torch.set_default_device("mps")
    assert not torch.ones(1).is_cpu
    torch.set_default_device(None)
    assert torch.ones(1).is_cpu


def check_options(torch):
    assert mp.compat.alias_options() == {"device": "cpu", "cuda": False}
    for wrong in {"device": "tpu", "cuda": True}, {"device": "mps", "cuda": "yes"}:
        with pytest.raises((RuntimeError, TypeError), match=r"tpu|yes"):
            mp.alias_torch(**wrong)
    assert mp.compat.alias_options() == {"device": "cpu", "cuda": False}
    mp.alias_torch(device="mps")
    mp.alias_torch(cuda=True)
    mp.alias_torch()
    assert not torch.ones(1).is_cpu and mp.compat.alias_options()["cuda"]
    assert torch.cuda.is_available() == torch.accelerator.is_available()


def check_names(torch):
    x = torch.ones(2, dtype=torch.half)
    constants = [x.dtype, x.layout, torch.channels_last, x.shape]
    assert str(constants) == "[torch.float16, torch.strided, torch.channels_last, torch.Size([2])]"
    assert f"{x.dtype} {x.layout}" == "torch.float16 torch.strided"
    assert repr(x) == "tensor([1., 1.], dtype=torch.float16)"
    assert x.type() == "torch.HalfTensor"
    assert "class Linear" in inspect.getsource(torch.nn.Linear)

    model = torch.nn.TransformerEncoderLayer(2, 1, 2)
    optimizer = torch.optim.Adam(model.parameters())
    values = [*constants, x, x.device, torch.Generator(), torch.HalfTensor, model, optimizer]
    values += [torch.optim.lr_scheduler.StepLR(optimizer, 1), x.max(0), torch.finfo()]
    for twins in pickle.loads(pickle.dumps(values)), copy.deepcopy(values):
        assert list(map(type, twins)) == list(map(type, values)) and twins[:4] == constants
    torch.save([x.dtype, x.shape, x.device, model.state_dict()], file := io.BytesIO())
    assert torch.load(io.BytesIO(file.getvalue()))[:3] == [x.dtype, x.shape, x.device]


def main():
    mp.set_backend("mlx")
    mp.alias_torch()
    import torch

    check_devices(torch)
    check_names(torch)
    check_options(torch)
    print("done")


if __name__ == "__main__":
    main()
