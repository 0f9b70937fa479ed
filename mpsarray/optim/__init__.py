"""Optimizers, learning-rate schedulers and averages of weights."""

import sys

from mpsarray.optim import lr_scheduler as lr_scheduler
from mpsarray.optim import swa_utils as swa_utils
from mpsarray.optim._adafactor import Adafactor
from mpsarray.optim._adagrad import Adadelta, Adagrad
from mpsarray.optim._adam import Adam, Adamax, AdamW, NAdam, RAdam
from mpsarray.optim._muon import Muon
from mpsarray.optim._rmsprop import RMSprop, Rprop
from mpsarray.optim._sgd import ASGD, SGD
from mpsarray.optim.lbfgs import LBFGS
from mpsarray.optim.optimizer import Optimizer

__all__ = [
    "ASGD",
    "LBFGS",
    "SGD",
    "Adadelta",
    "Adafactor",
    "Adagrad",
    "Adam",
    "AdamW",
    "Adamax",
    "Muon",
    "NAdam",
    "Optimizer",
    "RAdam",
    "RMSprop",
    "Rprop",
]

for _former in "_first_order", "_matrix", "_variants":  # Older pickles name these as their home.
    sys.modules[f"{__name__}.{_former}"] = sys.modules[__name__]
