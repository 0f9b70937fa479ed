"""Datasets, the orders in which they are read, and the loader that makes batches of them."""

from mpsarray.utils.data.dataloader import *
from mpsarray.utils.data.dataset import *
from mpsarray.utils.data.distributed import *
from mpsarray.utils.data.sampler import *
