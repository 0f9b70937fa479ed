"""A cast that is right on arm64, and wrong there with a planted fault that x86 would hide."""

import mpsarray as mp
from mpsarray.backends.numpy import memory


def wraps():
    return mp.full((20,), -1.0, device="cpu").byte().tolist() == [255] * 20


if __name__ == "__main__":
    assert wraps()
    memory.castable = lambda array, dtype: array  # Leaves the result to the processor.
    assert not wraps(), "the planted fault does not show: is this arm64?"
