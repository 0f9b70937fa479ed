"""Layers, losses and the modules that hold them."""

from mpsarray.nn import _compiled as _compiled
from mpsarray.nn import attention as attention
from mpsarray.nn import functional as functional
from mpsarray.nn import init as init
from mpsarray.nn import parallel as parallel
from mpsarray.nn import utils as utils
from mpsarray.nn.modules import *
from mpsarray.nn.parallel import DataParallel as DataParallel
from mpsarray.nn.parameter import Buffer as Buffer
from mpsarray.nn.parameter import Parameter as Parameter
from mpsarray.nn.parameter import UninitializedBuffer as UninitializedBuffer
from mpsarray.nn.parameter import UninitializedParameter as UninitializedParameter
from mpsarray.nn.quantization import *
