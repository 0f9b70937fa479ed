"""The programs in `programs/`, and the settings under which they run.

A program is plain PyTorch. Each `job_NAME(device, folder)` in it returns tensors and plain values,
in lists and dicts, which must be the same under the alias as under PyTorch. Its docstring is its
line in docs/libraries.md. If there is a `load_NAME(folder)`, PyTorch runs that on what the job
saved. These literals are optional:

- `CASES = {NAME: "a b"}` runs a job once for each word, which is its third argument.
- `TOLERANCES = {NAME: 1e-3}` is the error allowed, as a share of each array's largest value.
- `SETTINGS = [...]` are those that `make libraries` runs.
"""

import ast
import os
import subprocess
import sys
import sysconfig
from pathlib import Path

ROOT = Path(__file__).parents[2]
BACKENDS = ["numpy", "mlx", *["mac"] * (sys.platform == "linux")]
SETTINGS = [backend + torch for backend in BACKENDS for torch in ("", "+no_torch")]


class Program:
    """What a program's source says. It is not imported, since it imports the libraries."""

    def __init__(self, path):
        tree = ast.parse(path.read_text())
        literals = {
            node.targets[0].id: ast.literal_eval(node.value)
            for node in tree.body
            if isinstance(node, ast.Assign)
            and ast.unparse(node.targets[0]) in ("CASES", "SETTINGS", "TOLERANCES")
        }
        self.name, self.title = path.stem, ast.get_docstring(tree)
        self.cases, self.tolerances = literals.get("CASES", {}), literals.get("TOLERANCES", {})
        settings = literals.get("SETTINGS", ["numpy+no_torch", "mac"])
        self.settings = [s if s in SETTINGS else s.replace("mac", "mlx") for s in settings]
        self.summaries = {
            node.name.removeprefix("job_"): ast.get_docstring(node)
            for node in tree.body
            if isinstance(node, ast.FunctionDef) and node.name.startswith("job_")
        }
        self.loads = {
            node.name.removeprefix("load_")
            for node in tree.body
            if isinstance(node, ast.FunctionDef) and node.name.startswith("load_")
        }
        self.jobs = [
            f"{name}-{case}" if case else name
            for name in self.summaries
            for case in self.cases.get(name, "").split() or [""]
        ]


PROGRAMS = [Program(path) for path in sorted(Path(__file__).parent.glob("programs/[a-z]*.py"))]


def link_all_but_torch(folder):
    """A folder of packages that is this environment's, as if PyTorch had been uninstalled."""
    folder.mkdir(exist_ok=True)
    for path in Path(sysconfig.get_path("purelib")).iterdir():
        is_torch = path.name.partition("-")[0] in ("torch", "functorch", "torchgen")
        if not is_torch and not (folder / path.name).exists():
            (folder / path.name).symlink_to(path)
    return folder


def run(program, setting, jobs, folder):
    """Run `jobs` in one process, under one of `SETTINGS` or under "pytorch"."""
    backend, _, no_torch = setting.partition("+")
    paths = [ROOT, *[ROOT / "tests/mac"] * (backend == "mac")]
    start = ["-m"]
    if setting != "pytorch":
        start += ["mpsarray", "run", "--backend", backend.replace("mac", "mlx"), "-m"]
    if no_torch:  # -S leaves out the environment's own packages, and `sitecustomize` with them.
        paths.append(link_all_but_torch(folder / "packages"))
        launch = "import runpy; runpy.run_module('mpsarray', run_name='__main__')"
        start[:2] = ["-S", "-c", "import sitecustomize; " * (backend == "mac") + launch]
    device = "cpu" if backend in ("pytorch", "numpy") else "mps"
    line = [*start, "tests.libraries.runner", program.name, device, folder / setting, *jobs]
    variables = {"PYTHONPATH": os.pathsep.join(map(str, paths)), "OMP_NUM_THREADS": "1"}
    return subprocess.run(
        [sys.executable, *line],
        env=os.environ | variables,
        capture_output=True,
        text=True,
        cwd=folder,
    )
