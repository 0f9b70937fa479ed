"""Logs for TensorBoard, which tensorboardX encodes."""

import importlib
import sys

# For one annotation, tensorboardX would import PyTorch wherever that is installed.
if "torch" not in sys.modules:
    sys.modules["torch"] = None  # type: ignore[assignment]
    try:
        importlib.import_module("tensorboardX")
    finally:
        del sys.modules["torch"]

from mpsarray.utils.tensorboard.writer import *
