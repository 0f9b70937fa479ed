"""A user's annotated script runs, and a type checker sees real types in it."""

import runpy
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
SCRIPT = ROOT / "examples" / "typed.py"


def test_the_script_runs(backend, capsys):
    runpy.run_path(str(SCRIPT), run_name="__main__")
    assert "correctly" in capsys.readouterr().out


def test_the_script_passes_mypy_strict():
    command = [sys.executable, "-m", "mypy", "--strict", "--follow-imports=silent", SCRIPT]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout
