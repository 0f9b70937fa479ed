"""Optimizers, learning-rate schedulers and averages of weights."""

from mpsarray.optim import lr_scheduler as lr_scheduler
from mpsarray.optim import swa_utils as swa_utils
from mpsarray.optim._first_order import SGD, Adadelta, Adagrad, Adam, AdamW, RMSprop
from mpsarray.optim._matrix import Adafactor, Muon
from mpsarray.optim._variants import ASGD, Adamax, NAdam, RAdam, Rprop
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
