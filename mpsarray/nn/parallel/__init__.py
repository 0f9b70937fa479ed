"""Trains one model in several processes."""

from mpsarray.nn.parallel.data_parallel import DataParallel as DataParallel
from mpsarray.nn.parallel.distributed import DistributedDataParallel as DistributedDataParallel
