"""Tools for testing code that uses mpsarray, and the property tests of mpsarray itself.

`assert_close` compares results. `mpsarray.testing.strategies` generates tensors for Hypothesis.
`python -m mpsarray check` runs the property tests of every op and layer, which `table` lists.
"""

from mpsarray.testing.closeness import assert_close

__all__ = ["assert_close"]
