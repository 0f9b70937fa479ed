"""The package as it ships: its layers, its wheel, and the demo."""

import ast
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from PIL import Image

ROOT = Path(__file__).parents[1]
LAYERS = ["backends", "kernels", "core", "ops", "_tensor"]


def imports_at_load(path):
    for node in ast.parse(path.read_text()).body:
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def layer(name):
    return LAYERS.index(name) if name in LAYERS else len(LAYERS)


def test_imports_run_one_way_and_only_the_lowest_layers_know_mlx():
    strays = []
    for path in (ROOT / "mpsarray").rglob("*.py"):
        own = layer(path.relative_to(ROOT / "mpsarray").parts[0].removesuffix(".py"))
        for name in imports_at_load(path):
            top, second, *_ = [*name.split("."), ""]
            if (top == "mpsarray" and layer(second) > own) or (top == "mlx" and own > 1):
                strays.append(f"{path.relative_to(ROOT)} imports {name}")
    assert not strays


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The wheel, built from the source archive and unpacked away from the checkout."""
    folder = tmp_path_factory.mktemp("wheel")
    command = [sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, ROOT]
    subprocess.run(command, check=True, capture_output=True)
    zipfile.ZipFile(next(folder.glob("*.whl"))).extractall(folder / "site")
    return folder / "site"


def test_the_wheel_holds_the_shaders_and_runs_a_sliced_lerp(installed):
    shipped = installed / "mpsarray/kernels/shaders"
    assert sorted(os.listdir(shipped)) == sorted(os.listdir(ROOT / "shaders"))
    assert (installed / "mpsarray/py.typed").exists()
    code = (
        "import mpsarray as mp; x = mp.zeros(3, 3, 3); x[1:, ::2, 1:].lerp_(mp.ones(2), 0.25);"
        "print(mp.__file__, x.sum().item())"
    )
    said = subprocess.check_output([sys.executable, "-c", code], cwd=installed, text=True)
    assert said.split() == [str(installed / "mpsarray/__init__.py"), "2.0"]


def test_the_demo_checks_itself_and_writes_its_picture(tmp_path):
    path = os.pathsep.join([str(ROOT), os.environ.get("PYTHONPATH", "")])
    command = [sys.executable, ROOT / "examples/crossfade.py", tmp_path / "out.png"]
    said = subprocess.check_output(command, env=os.environ | {"PYTHONPATH": path}, text=True)
    assert "Backend: " in said
    with Image.open(tmp_path / "out.png") as picture:
        assert picture.size == (3 * 640, 2 * 427)
