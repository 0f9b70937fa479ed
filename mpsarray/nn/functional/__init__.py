"""Layers and losses as plain functions."""

from mpsarray.nn.functional.activation import *
from mpsarray.nn.functional.attention import *
from mpsarray.nn.functional.conv import *
from mpsarray.nn.functional.ctc import *
from mpsarray.nn.functional.dense import *
from mpsarray.nn.functional.distance import *
from mpsarray.nn.functional.grids import *
from mpsarray.nn.functional.loss import *
from mpsarray.nn.functional.margins import *
from mpsarray.nn.functional.multi_head import *
from mpsarray.nn.functional.noise import *
from mpsarray.nn.functional.normalization import *
from mpsarray.nn.functional.padding import *
from mpsarray.nn.functional.pooling import *
from mpsarray.nn.functional.resizing import *
from mpsarray.nn.functional.sparse import *
