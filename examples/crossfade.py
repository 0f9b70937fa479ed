"""Cross-fades one photograph into another over a strip of frames, through a sliced view.

The photographs ship with scikit-learn: china.jpg by danielbuechele and flower.jpg by vultilion,
both under CC BY 2.0.
"""

import argparse
import time

import numpy as np
from PIL import Image
from sklearn.datasets import load_sample_image

import mpsarray as mp

FRAMES = 7
REGION = np.s_[1:, 40:-40, 90:-90, :]
"""All frames but the first, and a window of rows and columns."""


def best_milliseconds(work, *args):
    times = []
    for _ in range(5):
        start = time.perf_counter()
        work(*args)
        times.append(time.perf_counter() - start)
    return 1000 * min(times)


def load():
    """The frames, the photograph that fades in, and its weight in each frame but the first."""
    temple, flower = (load_sample_image(f"{n}.jpg") / np.float32(255) for n in ("china", "flower"))
    weights = np.linspace(0, 1, FRAMES, dtype=np.float32)[1:, None, None, None]
    return np.stack([temple] * FRAMES), flower, weights


def blend(film, end, weight):
    film[REGION].lerp_(end[REGION[1:]], weight)  # Writes through the view, into `film`.
    mp.accelerator.synchronize()


def blend_in_numpy(frames, flower, weights):
    frames[REGION] += weights * (flower[REGION[1:]] - frames[REGION])


def check(result, frames, flower, weights):
    """The largest difference from NumPy in float64, which has to be a rounding error."""
    expected = frames.astype(np.float64)
    blend_in_numpy(expected, flower, weights)
    np.testing.assert_allclose(result, expected, rtol=0, atol=2e-7)
    return np.abs(result - expected).max()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", nargs="?", default="crossfade.png")
    output = parser.parse_args().output

    arrays = load()
    film, end, weight = map(mp.tensor, arrays)
    blend(film, end, weight)
    result = film.numpy().copy()

    print(f"Backend: {mp.backend_name()}, on {film.device}")
    print(f"Blended a view of shape {tuple(film[REGION].shape)} in {tuple(film.shape)}")
    print(f"Largest difference from NumPy in float64: {check(result, *arrays):.1e}")
    print(f"mpsarray: {best_milliseconds(blend, film, end, weight):.2f} ms")
    print(f"NumPy:    {best_milliseconds(blend_in_numpy, *arrays):.2f} ms")

    sheet = np.vstack([np.hstack(result[1:4]), np.hstack(result[4:7])])
    Image.fromarray((255 * sheet).round().astype(np.uint8)).save(output)
    print(f"Wrote {output}")


if __name__ == "__main__":
    main()
