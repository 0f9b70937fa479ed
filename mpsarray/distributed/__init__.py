"""Several processes that compute together. `mlx.launch` starts them, and MLX connects them."""

from mpsarray.distributed._collectives import *
from mpsarray.distributed._world import *
