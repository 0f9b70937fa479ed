"""The package as it ships: its layers, its wheel, and the demo."""

import ast
import functools
import graphlib
import importlib.util
import os
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from PIL import Image

ROOT = Path(__file__).parents[1]
TABLE = (ROOT / "docs/architecture.md").read_text().split("## ")[0]
LAYERS = {
    name: rank
    for rank, cell in enumerate(re.findall(r"^\| (`.*?) \|", TABLE, re.MULTILINE))
    for name in re.findall(r"\w+", cell)
}
SOURCES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).replace(
        "compat.public", "public"
    ): path.read_text()
    for path in (ROOT / "mpsarray").rglob("*.py")
}
"""`compat/public/` is a layer of its own, whose files are imported as if they stood at the top."""
PROTOCOLS = {
    ("mpsarray.ops.interop", "mpsarray.array_api.__init__"),
    ("mpsarray.ops.interop", "mpsarray.__init__"),
    ("mpsarray.core.subclasses", "mpsarray.__init__"),
    ("mpsarray.backends.choice", "mpsarray.kernels.gpu"),
}
"""Another library asks a tensor for the first two, and a subclass's hook is owed the public
functions. The last registers primitives as MLX loads."""


def names_used(node, package):
    """What is imported at run time, also in functions, by a string, or lazily as `mp.name`."""
    children = ast.iter_child_nodes(node)
    match node:
        case ast.If() if ast.unparse(node.test).endswith("TYPE_CHECKING"):
            children = node.orelse
        case ast.Import():
            yield from (alias.name for alias in node.names)
        case ast.ImportFrom():
            home = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{home}.{alias.name}" for alias in node.names)
        case ast.Attribute(value=ast.Name(id="mp" | "mpsarray")):
            yield f"mpsarray.{node.attr}"
        case ast.Call(args=[ast.Constant(str(name)), *_]):
            if ast.unparse(node.func).endswith(("import_module", "__import__")):
                yield name
    for child in children:
        yield from names_used(child, package)


def file_of(name):
    """The file of ours that holds `name`, or else the name of the other package."""
    public = name.replace("mpsarray.", "mpsarray.public.", 1)
    for file in (name, f"{name}.__init__", public, f"{public}.__init__"):
        if file in SOURCES:
            return file
    return file_of(name.rpartition(".")[0]) if "." in name else name


@functools.cache
def imports(file, source):
    found = set(map(file_of, names_used(ast.parse(source), file.rpartition(".")[0])))
    return {other for other in found - {file} if (file, other) not in PROTOCOLS}


def faults(sources):
    graph = {file: imports(file, source) for file, source in sources.items()}
    for file, others in graph.items():
        own = file.split(".")[1]
        if own not in LAYERS:
            yield f"{own} has no row in docs/architecture.md"
            continue
        if "mlx" in others and own not in ("backends", "kernels"):
            yield f"{file} imports mlx"
        for other in others & sources.keys():
            theirs = other.split(".")[1]
            if theirs != own and LAYERS.get(theirs, 0) >= LAYERS[own]:
                yield f"{file} imports {other}"
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        yield f"a cycle: {error.args[1]}"


def test_imports_run_one_way_and_only_the_lowest_layers_know_mlx():
    assert list(faults(SOURCES)) == []
    assert LAYERS.keys() == {file.split(".")[1] for file in SOURCES}


@pytest.mark.parametrize(
    ("file", "planted", "fault"),
    [
        ("core.planted", "import mpsarray.ops.views", "imports mpsarray.ops.views"),
        ("core.planted", "from mpsarray import Tensor", "imports mpsarray.__init__"),
        ("core.planted", "from ..ops import views", "imports mpsarray.ops.views"),
        ("ops.planted", "def f():\n from mpsarray.nn import Module", "imports mpsarray.nn"),
        ("ops.planted", "importlib.import_module('mpsarray.fft')", "imports mpsarray.fft"),
        ("ops.planted", "if TYPE_CHECKING: pass\nelse: import mpsarray.fft", "mpsarray.fft"),
        ("nn.planted", "from mpsarray.optim import SGD", "imports mpsarray.optim"),
        ("nn.planted", "def f(): return mp.optim.SGD", "imports mpsarray.optim"),
        ("nn.planted", "def f(): return mp.mps.synchronize", "imports mpsarray.public.mps"),
        ("nn.planted", "from mpsarray import library", "imports mpsarray.library"),
        ("nn.planted", "try: import mlx.core\nexcept ImportError: pass", "imports mlx"),
        ("nn.parameter", "from mpsarray.nn.modules.linear import Linear", "a cycle"),
        ("planted", "", "has no row"),
    ],
)
def test_an_import_the_wrong_way_is_found(file, planted, fault):
    [found] = faults(SOURCES | {f"mpsarray.{file}": planted})
    assert fault in found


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
