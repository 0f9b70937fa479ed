"""Runs notebooks at full size and stores their outputs. Name some, or none for all."""

import base64
import io
import os
import sys
import tempfile
from pathlib import Path
from unittest import mock

import nbformat
from nbclient import NotebookClient
from PIL import Image

ROOT = Path(__file__).parents[1]
NOTEBOOKS = sorted(ROOT.glob("notebooks/*.ipynb"))
PNG_BYTES = 60_000
"""A picture that takes more with 256 colours is a photograph, and is kept as a JPEG."""


def execute(file, folder, **variables):
    """The notebook, run in `folder` with these environment variables."""
    notebook = nbformat.read(file, as_version=4)
    client = NotebookClient(
        notebook,
        timeout=3600,
        kernel_name="python3",
        resources={"metadata": {"path": str(folder)}},
        record_timing=False,
        store_widget_state=False,
        coalesce_streams=True,
    )
    own = {"PYTHONPATH": str(ROOT), "IPYTHONDIR": str(folder)}
    # A kernel of the user's own may be called python3 too, and belong to another environment.
    own["JUPYTER_PATH"] = str(Path(sys.prefix, "share", "jupyter"))
    with mock.patch.dict(os.environ, own | variables):
        return client.execute()


def encode(picture, format):
    buffer = io.BytesIO()
    picture.save(buffer, format, optimize=True, quality=60)
    return base64.b64encode(buffer.getvalue()).decode()


def shrink(data):
    picture = Image.open(io.BytesIO(base64.b64decode(data["image/png"]))).convert("RGB")
    data["image/png"] = encode(picture.quantize(256), "png")
    if len(data["image/png"]) > PNG_BYTES:
        del data["image/png"]
        data["image/jpeg"] = encode(picture, "jpeg")


def is_progress_bar(output):
    return "application/vnd.jupyter.widget-view+json" in output.get("data", {})


def store(file):
    with tempfile.TemporaryDirectory() as folder:
        notebook = execute(file, folder, HF_HUB_VERBOSITY="error")
    notebook.metadata.language_info = {"name": "python"}
    for cell in notebook.cells:
        if cell.cell_type == "code":
            cell.outputs = [output for output in cell.outputs if not is_progress_bar(output)]
            for output in cell.outputs:
                if "image/png" in output.get("data", {}):
                    shrink(output.data)
    nbformat.write(notebook, file)


if __name__ == "__main__":
    for file in map(Path, sys.argv[1:] or NOTEBOOKS):
        print(file.name, flush=True)
        store(file)
