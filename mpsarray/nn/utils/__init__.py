"""Tools for parameters, gradients and batches of sequences."""

from mpsarray.nn.utils import parametrizations as parametrizations
from mpsarray.nn.utils import parametrize as parametrize
from mpsarray.nn.utils import rnn as rnn
from mpsarray.nn.utils._norm_hooks import *
from mpsarray.nn.utils.clip_grad import *
from mpsarray.nn.utils.convert_parameters import *
from mpsarray.nn.utils.fusion import *
from mpsarray.nn.utils.init import skip_init as skip_init
