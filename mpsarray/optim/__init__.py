"""Optimizers, learning-rate schedulers and averages of weights."""

from mpsarray.optim import lr_scheduler as lr_scheduler
from mpsarray.optim import swa_utils as swa_utils
from mpsarray.optim._first_order import SGD, Adadelta, Adagrad, Adam, AdamW, RMSprop
from mpsarray.optim.lbfgs import LBFGS
from mpsarray.optim.optimizer import Optimizer

__all__ = ["LBFGS", "SGD", "Adadelta", "Adagrad", "Adam", "AdamW", "Optimizer", "RMSprop"]
