"""Loading data, and trading time for memory."""

from mpsarray.utils import checkpoint as checkpoint
from mpsarray.utils import data as data
