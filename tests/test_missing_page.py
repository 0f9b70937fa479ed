"""The page of missing names is complete."""

import subprocess
import sys

import pytest

from docs import generate_missing


@pytest.mark.skipif(sys.platform != "linux", reason="PyTorch's names depend on its build")
def test_the_page_of_missing_names_is_current():
    # In a process of its own, since imports add names to PyTorch's modules.
    script = "from docs.generate_missing import page; print(page(), end='')"
    root = generate_missing.PAGE.parents[1]
    found = subprocess.check_output([sys.executable, "-c", script], cwd=root, text=True)
    assert found == generate_missing.PAGE.read_text(), "run: python -m docs.generate_missing"


def test_a_name_that_is_taken_away_is_listed(monkeypatch):
    monkeypatch.delattr("mpsarray.linalg.eig")
    assert "eig" in dict(generate_missing.gaps(".linalg"))["`torch.linalg`"]
