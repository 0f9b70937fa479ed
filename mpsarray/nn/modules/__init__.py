"""Every layer, by family."""

from mpsarray.nn.modules.activation import *
from mpsarray.nn.modules.container import *
from mpsarray.nn.modules.conv import *
from mpsarray.nn.modules.distance import *
from mpsarray.nn.modules.dropout import *
from mpsarray.nn.modules.flatten import *
from mpsarray.nn.modules.linear import *
from mpsarray.nn.modules.loss import *
from mpsarray.nn.modules.module import *
from mpsarray.nn.modules.normalization import *
from mpsarray.nn.modules.padding import *
from mpsarray.nn.modules.pooling import *
from mpsarray.nn.modules.rnn import *
from mpsarray.nn.modules.sparse import *
from mpsarray.nn.modules.transformer import *
