"""Signal processing, as in `torch.signal`."""

from mpsarray.signal import windows as windows
