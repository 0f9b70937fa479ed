"""The pool that large ops on the CPU share."""

import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest

from mpsarray.backends.numpy.threads import share

LATE = """
import atexit, threading, mpsarray as mp
mp.set_num_threads(2)
x = mp.zeros(1 << 22, device="cpu")
def count():
    print(int(x.add_(x.cos() >= -1).sum()) >> 22)
threading.Thread(target=lambda: (threading.main_thread().join(), count())).start()
atexit.register(count)
count()
"""


def test_large_ops_run_after_the_main_thread_has_ended():
    root = Path(__file__).parents[1]
    done = subprocess.run([sys.executable, "-c", LATE], cwd=root, capture_output=True, text=True)
    assert (done.stdout.split(), done.stderr) == (["1", "2", "3"], "")


def test_no_thread_works_on_after_an_interrupt():
    finished = []

    def work(item):
        if item:
            time.sleep(0.05)  # By then the caller is waiting for this thread.
            signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)
            time.sleep(0.05)
        finished.append(item)

    previous = signal.signal(signal.SIGUSR1, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            share(work, [0, 1], 2)
        assert finished == [0, 1]
    finally:
        signal.signal(signal.SIGUSR1, previous)
