"""Tools for parameters, gradients and batches of sequences."""

from mpsarray.nn.utils import rnn as rnn
from mpsarray.nn.utils.clip_grad import *
from mpsarray.nn.utils.convert_parameters import *
