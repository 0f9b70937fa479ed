"""Trains one model in several processes."""

from mpsarray.nn.parallel.distributed import DistributedDataParallel as DistributedDataParallel
