"""A program for `test_alias.py`: libraries that look for `torch` among the imported modules."""

import io

import numpy as np

import mpsarray as mp


def main():
    mp.alias_torch()
    import einops
    import scipy.special
    import scipy.stats
    import torch
    from einops.layers.torch import Rearrange
    from matplotlib.figure import Figure
    from sklearn.linear_model import LinearRegression
    from sklearn.metrics import accuracy_score
    from tqdm.auto import tqdm

    for backend in ("numpy", "mlx"):
        mp.set_backend(backend)
        mp.alias_torch(device="mps" if backend == "mlx" else "cpu")
        x = torch.arange(6.0).view(3, 2)
        for data in (x, x.numpy()):
            assert np.allclose(scipy.special.softmax(data, 1).sum(), 3)
            assert np.allclose(scipy.stats.zscore(data)[1], 0)
            assert np.allclose(LinearRegression().fit(data, data[:, 0]).score(data, data[:, 0]), 1)
            assert accuracy_score(data[:, 0] > 1, data[:, 1] > 1) == 1
            assert einops.rearrange(data, "a b -> (b a)").tolist() == [0, 2, 4, 1, 3, 5]
            assert einops.reduce(data, "a b -> b", "max").tolist() == [4, 5]
            assert einops.repeat(data, "a b -> a b c", c=2).shape == (3, 2, 2)
            assert len(list(tqdm(data, file=io.StringIO()))) == 3
            axes = Figure().subplots()
            assert axes.plot(data[:, 0], data[:, 1])[0].get_xydata().tolist() == x.tolist()
            assert axes.imshow(data).get_array().tolist() == x.tolist()
        model = torch.nn.Sequential(torch.nn.Linear(2, 4), Rearrange("a (b c) -> c a b", c=2))
        model(x).sum().backward()
        assert model[0].bias.grad.tolist() == [3] * 4
    print("done")


if __name__ == "__main__":
    main()
