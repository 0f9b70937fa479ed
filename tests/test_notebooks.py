"""Every notebook runs from top to bottom, at a reduced size, and its own assertions hold."""

import re
import sys
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

ROOT = Path(__file__).parent.parent
NOTEBOOKS = sorted(ROOT.glob("notebooks/*.ipynb"))
CHAT = ROOT / "notebooks" / "07_chat_quantise_finetune.ipynb"
"""It is run by `make libraries`."""


@pytest.mark.parametrize("file", NOTEBOOKS, ids=lambda file: file.stem)
def test_notebook_is_clean_and_its_links_lead_somewhere(file):
    notebook = nbformat.read(file, as_version=4)
    nbformat.validate(notebook)
    assert not any(cell.get("outputs") for cell in notebook.cells), "clear the outputs first"
    for link in re.findall(r"\]\((\w+\.ipynb)\)", file.read_text(encoding="utf-8")):
        assert (file.parent / link).exists()


def execute(file, tmp_path, monkeypatch):
    monkeypatch.setenv("MPSARRAY_QUICK", "1")
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    # A kernel of the user's own may be called python3 too, and belong to another environment.
    monkeypatch.setenv("JUPYTER_PATH", str(Path(sys.prefix, "share", "jupyter")))
    # Idle BLAS threads spin, on cores that the other tests need.
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")
    notebook = nbformat.read(file, as_version=4)
    resources = {"metadata": {"path": str(tmp_path)}}
    NotebookClient(notebook, timeout=600, kernel_name="python3", resources=resources).execute()


@pytest.mark.parametrize("file", [f for f in NOTEBOOKS if f != CHAT], ids=lambda file: file.stem)
def test_notebook_runs(file, tmp_path, monkeypatch):
    execute(file, tmp_path, monkeypatch)


def test_the_small_gpt_learns_on_mlx_where_its_step_is_really_compiled(tmp_path, monkeypatch):
    monkeypatch.setenv("MPSARRAY_BACKEND", "mlx")
    execute(ROOT / "notebooks" / "03_character_gpt.ipynb", tmp_path, monkeypatch)
