"""`generate` with a static cache skips the model's Python, and keeps no old cache alive."""

import os
import subprocess
import sys

from tests.libraries.suite import ROOT


def test_all_but_the_first_tokens_of_each_call_are_replayed():
    line = [sys.executable, "-m", "mpsarray", "run", "--backend", "mlx", "-m"]
    paths = [ROOT, *[ROOT / "tests/mac"] * (sys.platform == "linux")]
    variables = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, paths))}
    done = subprocess.run(
        [*line, "tests.libraries.generation"], env=variables, capture_output=True, text=True
    )
    assert done.stdout == "done\n", done.stderr
