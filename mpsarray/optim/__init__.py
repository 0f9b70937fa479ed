"""Optimizers, learning-rate schedulers and averages of weights."""

from mpsarray.optim._first_order import SGD, Adadelta, Adagrad, Adam, AdamW, RMSprop
from mpsarray.optim.optimizer import Optimizer

__all__ = ["SGD", "Adadelta", "Adagrad", "Adam", "AdamW", "Optimizer", "RMSprop"]
