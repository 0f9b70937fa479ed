"""Every notebook is stored with clean outputs, and runs at a reduced size with its assertions."""

import re

import nbformat
import pytest

from docs import generate_notebooks
from docs.generate_notebooks import NOTEBOOKS, ROOT

CHAT = ROOT / "notebooks" / "07_chat_quantise_finetune.ipynb"
"""It is run by `make libraries`."""
UNFIT = re.compile(r"Warning|Traceback|SKIPPED|https?://|(?<!\w)/\w+/\w+")
"""What no output may show: a warning, a skipped check, a host or a path."""


@pytest.mark.parametrize("file", NOTEBOOKS, ids=lambda file: file.stem)
def test_notebook_is_stored_with_small_clean_outputs_and_its_links_lead_somewhere(file):
    notebook = nbformat.read(file, as_version=4)
    nbformat.validate(notebook)
    cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
    counts = [cell.execution_count for cell in cells]
    assert counts == [*range(1, len(cells) + 1)], "run: make notebook-outputs"
    assert file.stat().st_size < 500_000
    for output in (output for cell in cells for output in cell.outputs):
        assert output.output_type != "error" and output.get("name") != "stderr"
        assert not UNFIT.search(output.get("text") or output.data["text/plain"])
    for link in re.findall(r"\]\((\w+\.ipynb)\)", file.read_text(encoding="utf-8")):
        assert (file.parent / link).exists()


def execute(file, folder, **variables):
    # Idle BLAS threads spin, on cores that the other tests need.
    quick = {"MPSARRAY_QUICK": "1", "OPENBLAS_NUM_THREADS": "1"}
    generate_notebooks.execute(file, folder, **quick, **variables)


@pytest.mark.parametrize("file", [f for f in NOTEBOOKS if f != CHAT], ids=lambda file: file.stem)
def test_notebook_runs(file, tmp_path):
    execute(file, tmp_path)


def test_the_small_gpt_learns_on_mlx_where_its_step_is_really_replayed(tmp_path):
    execute(ROOT / "notebooks" / "03_character_gpt.ipynb", tmp_path, MPSARRAY_BACKEND="mlx")
