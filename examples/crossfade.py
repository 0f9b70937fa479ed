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


def best_milliseconds(work):
    times = []
    for _ in range(5):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return 1000 * min(times)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", nargs="?", default="crossfade.png")
    output = parser.parse_args().output

    temple, flower = (load_sample_image(f"{n}.jpg") / np.float32(255) for n in ("china", "flower"))
    frames = np.stack([temple] * FRAMES)
    weights = np.linspace(0, 1, FRAMES, dtype=np.float32)[1:, None, None, None]
    window = flower[REGION[1:]]

    film, end, weight = mp.tensor(frames), mp.tensor(flower)[REGION[1:]], mp.tensor(weights)
    film[REGION].lerp_(end, weight)  # Writes through the view, into `film`.
    result = film.numpy().copy()

    expected = frames.astype(np.float64)
    expected[REGION] += weights * (window - expected[REGION])
    np.testing.assert_allclose(result, expected, rtol=0, atol=2e-7)

    def with_mpsarray():
        film[REGION].lerp_(end, weight)
        mp.accelerator.synchronize()

    def with_numpy():
        frames[REGION] += weights * (window - frames[REGION])

    print(f"Backend: {mp.backend_name()}, on {film.device}")
    print(f"Blended a view of shape {tuple(film[REGION].shape)} in {tuple(film.shape)}")
    print(f"Largest difference from NumPy in float64: {np.abs(result - expected).max():.1e}")
    print(f"mpsarray: {best_milliseconds(with_mpsarray):.2f} ms")
    print(f"NumPy:    {best_milliseconds(with_numpy):.2f} ms")

    sheet = np.vstack([np.hstack(result[1:4]), np.hstack(result[4:7])])
    Image.fromarray((255 * sheet).round().astype(np.uint8)).save(output)
    print(f"Wrote {output}")


if __name__ == "__main__":
    main()
