"""What `importlib.metadata` says of `torch` under the alias, whether or not it is installed."""

from __future__ import annotations

import importlib.metadata
from pathlib import Path
from typing import Any


class Distribution(importlib.metadata.Distribution):
    """The version of PyTorch that we follow, with no files, requirements or entry points."""

    def __init__(self, version: str) -> None:
        self._follows = version

    def read_text(self, filename: str) -> str | None:
        metadata = f"Metadata-Version: 2.1\nName: torch\nVersion: {self._follows}\n"
        return {"METADATA": metadata, "top_level.txt": "torch\n"}.get(filename)

    def locate_file(self, path: Any) -> Any:
        return Path(__file__).parents[2] / path
