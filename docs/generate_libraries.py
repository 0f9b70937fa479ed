"""Writes libraries.md, from the programs in tests/libraries and from the alias's table."""

import textwrap
from collections import defaultdict
from pathlib import Path

from mpsarray.compat import table
from tests.libraries.suite import PROGRAMS, ROOT

PAGE = Path(__file__).with_name("libraries.md")
INTRODUCTION = """# Libraries

<!-- Written by `make docs`. Edit docs/generate_libraries.py. -->

Other people's libraries run unchanged [under the alias](alias.md),
whether or not PyTorch is installed:

```sh
python -m mpsarray run finetune.py
```

If one needs something that is missing, the last line of the error starts with "mpsarray lacks" and
names it. Code that is compiled against PyTorch cannot load: torchvision's C++ ops and image
decoders, torchaudio, bitsandbytes and flash-attn. For 4-bit weights use
[`nn.quantize`](quantization.md).

transformers decodes fastest on a GPU with `generate(..., cache_implementation="static")`. It then
compiles each step, and all but the first few tokens are [replayed](compile.md). A call that needs a
longer cache than any before it is observed anew.

## What works

`make libraries` installs these in `.venv-libraries`, and downloads about 1.1 GB of models:

{versions}

It runs each job below under PyTorch and under the alias, and compares the results. A job marked *
also saves files, which PyTorch then loads. By default that is on NumPy without PyTorch's files, and
on the [pretended Mac](testing.md) with them. `LIBRARIES_SETTINGS=all` runs both backends and the
pretended Mac each way. A weekly run takes the libraries' newest versions.
"""
ABSENT = """
## What is absent

These can be imported, subclassed and named in `isinstance` or an annotation, and raise
`NotImplementedError` when they are called. Any other [missing name](missing.md) is
simply not there, so `hasattr` tells the truth.
"""
MARKERS = """
## What has no effect

These are hints for PyTorch's tracers, and return their argument.
"""


def wrap(text, indent=""):
    return textwrap.fill(text, 100, subsequent_indent=indent, break_on_hyphens=False)


def list_jobs(program):
    yield f"\n### {program.title.splitlines()[0].rstrip('.')}\n"
    for name, summary in program.summaries.items():
        cases = program.cases.get(name, "").split()
        listed = f" ({len(cases)}: {', '.join(cases)})" if cases else ""
        mark = " *" if name in program.loads else ""
        yield wrap(f"- {summary.splitlines()[0].rstrip('.')}{listed}.{mark}", "  ")


def list_rows(rows):
    names = defaultdict(list)
    for path in table.list_paths(rows):
        home, _, name = f"torch.{path}".rpartition(".")
        names[home].append(f"`{name}`")
    yield "| Module | Names |\n|---|---|"
    yield from (f"| `{home}` | {', '.join(names[home])} |" for home in sorted(names))


def render():
    pins = (ROOT / "tests/libraries/requirements.txt").read_text().split()
    versions = wrap(", ".join(pin.replace("==", " ") for pin in pins) + ".")
    lines = [INTRODUCTION.format(versions=versions).rstrip()]
    lines += [line for program in PROGRAMS for line in list_jobs(program)]
    lines += [ABSENT, *list_rows(table.ABSENT), MARKERS, *list_rows(table.MARKERS)]
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    PAGE.write_text(render())
