"""Other libraries as clients, in processes of their own, as what matters is fixed at import."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def test_scikit_learn_scipy_and_einops_work_on_tensors():
    """SciPy reads its switch once, and the other tests need SciPy as most users have it."""
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", "tests/clients.py"]
    switched = os.environ | {"SCIPY_ARRAY_API": "1"}
    run = subprocess.run(command, cwd=ROOT, env=switched, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr


@pytest.mark.parametrize(
    "imports", ["import einops, mpsarray", "import mpsarray; assert 'einops' not in sys.modules"]
)
def test_einops_may_be_imported_first_or_last(imports):
    code = (
        f"import sys; {imports}; import einops; "
        "print(einops.rearrange(mpsarray.ones(2, 3), 'a b -> b a').shape, 'torch' in sys.modules)"
    )
    said = subprocess.check_output([sys.executable, "-c", code], cwd=ROOT)
    assert said.decode().strip() == "mpsarray.Size([3, 2]) False"
