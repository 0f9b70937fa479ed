"""The four edits in CONTRIBUTING.md are all that a new op takes."""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import mpsarray as mp

OP = "fake_quantize_per_tensor_affine"
ROOT = Path(__file__).parents[1]
PAGE = (ROOT / "CONTRIBUTING.md").read_text()
EDITS = re.findall(r"^The \*\*(\w+)\*\*.*?`(mpsarray/.*?)`.*?```diff\n(.*?)```", PAGE, re.M | re.S)


def apply(diff, file):
    lines, text = diff.splitlines(keepends=True), file.read_text()
    before = "".join(line[1:] for line in lines if line[0] != "+")
    assert text.count(before) == 1, f"{file.name} no longer has one {before!r}"
    file.write_text(text.replace(before, "".join(line[1:] for line in lines)))


def test_the_worked_example_passes_the_tables_checks(tmp_path):
    assert not hasattr(mp, OP), "the example needs an op that is still missing"
    assert [what for what, _, _ in EDITS] == ["op", "export", "kernel", "row"]
    assert PAGE.count("```diff") == 4
    for folder in ("mpsarray", "tests", "docs"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    for file in ("conftest.py", "pyproject.toml"):
        shutil.copy(ROOT / file, tmp_path)
    for _, file, diff in EDITS:
        apply(diff, tmp_path / file)

    _, pattern, *options = shlex.split(re.search(r"```sh\n(.*)", PAGE)[1])
    command = [sys.executable, "-m", "pytest", "-rp", *tmp_path.glob(pattern), *options]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    passed = re.sub(rf"-?elementwise/{OP}-\d+-?", "", done.stdout)
    assert set(re.findall(r"PASSED .*::(.*)", passed)) >= {
        "test_row_agrees_with_numpy[numpy]",
        "test_row_agrees_with_numpy[mlx]",
        "test_derivatives[numpy]",
        "test_derivatives[mlx]",
        "test_row_means_what_pytorch_means[numpy]",
        "test_a_compiled_op_matches_eager[]",
        "test_every_public_op_has_a_row",
        "test_every_public_op_has_the_method_that_pytorch_gives_it",
    }
