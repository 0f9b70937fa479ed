"""The manual's examples run, and its links lead somewhere."""

import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=lambda page: page.name)
def test_a_pages_examples_run_in_order(backend, page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (script := tmp_path / "examples.py").write_text("\n".join(examples(page)))
    runpy.run_path(str(script), run_name="__main__")


def test_the_readmes_pytorch_program_runs_by_the_command_that_it_names(tmp_path):
    program = examples(PAGES[0])[0]
    (tmp_path / "train.py").write_text(program + "print(torch.backend_name())")
    _, *command = re.search(r"`(python .*)`", program)[1].split()
    done = subprocess.run([sys.executable, *command], cwd=tmp_path, capture_output=True, text=True)
    assert re.fullmatch(r"loss 0.0000\n(numpy|mlx)\n", done.stdout), done.stderr


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_every_link_leads_to_a_file_and_a_heading_and_every_page_is_linked():
    links = {
        ((page.parent / target).resolve() if target else page, anchor)
        for page in [*PAGES, ROOT / "CHANGELOG.md", ROOT / "CONTRIBUTING.md"]
        for target, anchor in re.findall(r"\]\((?!http)([\w./-]*)#?([\w-]*)\)", page.read_text())
    }
    assert [path for path, _ in links if not path.exists()] == []
    assert [
        (path, anchor) for path, anchor in links if anchor and anchor not in anchors(path)
    ] == []
    assert set(PAGES[1:]) <= {path for path, _ in links}
