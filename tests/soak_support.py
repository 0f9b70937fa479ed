"""A worker of the soak that dies. It is apart from the tests so that it starts without PyTorch."""

import os
from collections import Counter


def dying_at_three(pipe, current, paths):
    while seeds := pipe.recv():
        for current.seed in seeds:
            if current.seed == 3:
                os._exit(9)
        pipe.send((Counter(seeds), []))
