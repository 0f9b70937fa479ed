"""Tools for parameters, gradients and batches of sequences."""

from mpsarray.nn.utils import rnn as rnn
