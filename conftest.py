"""Settings that the tests and the examples in docstrings share."""

import signal

import pytest
from hypothesis import HealthCheck, settings

import mpsarray as mp
from mpsarray.backends.choice import load_mlx

load_mlx()  # The tests run on both backends, whichever is the default.

# A shell's background job ignores Ctrl-C, which some tests press.
signal.signal(signal.SIGINT, signal.default_int_handler)

# Any name in `torch.ops` is a namespace, also the ones that pytest looks for.
collect_ignore = ["mpsarray/compat/public/_op_namespaces.py"]

settings.register_profile(
    "quick", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def _examples_know_mp(doctest_namespace):
    doctest_namespace["mp"] = mp
