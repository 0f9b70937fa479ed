"""Every row of the op table against NumPy, on both backends."""

from mpsarray.testing.checks import trials
from tests.table_support import every_row


@every_row
def test_row_agrees_with_numpy(row, backend):
    assert row.reference or row.holds, "the row says nothing about the result"
    for trial in trials(row):
        trial.run()
