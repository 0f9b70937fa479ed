"""Downloading weights, into the cache that PyTorch uses."""

from __future__ import annotations

import hashlib
import os
import re
from typing import Any
from urllib.parse import urlparse
from urllib.request import Request, urlopen

from tqdm import tqdm

from mpsarray import serialization
from mpsarray.serialization._files import open_output
from mpsarray.serialization._placement import MapLocation

__all__ = ["download_url_to_file", "get_dir", "load_state_dict_from_url", "set_dir"]

HASH_REGEX = re.compile(r"-([a-f0-9]*)\.")
"""Finds the start of a file's SHA-256 in its name."""

_folder: str | None = None


def _get_torch_home() -> str:
    default = os.path.join(os.environ.get("XDG_CACHE_HOME", "~/.cache"), "torch")
    return os.path.expanduser(os.environ.get("TORCH_HOME", default))


def get_dir() -> str:
    """The cache: what `set_dir` chose, or `hub` in `$TORCH_HOME`, by default `~/.cache/torch`."""
    return _folder or os.path.join(_get_torch_home(), "hub")


def set_dir(d: str | os.PathLike[str]) -> None:
    """Choose the folder that `get_dir` returns."""
    global _folder
    _folder = os.path.expanduser(d)


def download_url_to_file(
    url: str, dst: str | os.PathLike[str], hash_prefix: str | None = None, progress: bool = True
) -> None:
    """Download to `dst`, which changes only if all arrives and its SHA-256 has `hash_prefix`."""
    path, digest, size = os.path.expanduser(dst), hashlib.sha256(), 0
    if not os.path.isdir(folder := os.path.dirname(path) or "."):
        raise FileNotFoundError(f"download_url_to_file: the directory {folder} does not exist")
    request = Request(url, headers={"User-Agent": "mpsarray"})
    with urlopen(request) as response, open_output(path) as file:
        total = int(response.headers.get("Content-Length", 0))
        with tqdm(total=total, disable=not progress, unit="B", unit_scale=True) as bar:
            while chunk := response.read(1 << 17):
                size += file.write(chunk)
                digest.update(chunk)
                bar.update(len(chunk))
        if size < total:
            raise ConnectionError(f"{url} ended after {size:,} of {total:,} bytes")
        if not (found := digest.hexdigest()).startswith(hash_prefix or ""):
            raise RuntimeError(f"invalid hash value: {url} has {found}, not {hash_prefix}")


def load_state_dict_from_url(
    url: str,
    model_dir: str | os.PathLike[str] | None = None,
    map_location: MapLocation = None,
    progress: bool = True,
    check_hash: bool = False,
    file_name: str | None = None,
    weights_only: bool = False,
) -> Any:
    """`load` a file, after downloading it unless `model_dir` has it.

    Args:
        model_dir: By default `checkpoints` in `get_dir()`.
        check_hash: Whether a download named as in `name-<start of SHA-256>.ext` is checked.
    """
    folder = os.path.join(get_dir(), "checkpoints") if model_dir is None else model_dir
    if not (name := file_name or os.path.basename(urlparse(url).path)):
        raise ValueError(f"load_state_dict_from_url: {url} names no file, so give file_name")
    if not os.path.exists(path := os.path.join(folder, name)):
        os.makedirs(folder, exist_ok=True)
        print(f'Downloading: "{url}" to {path}')
        match = HASH_REGEX.search(name) if check_hash else None
        download_url_to_file(url, path, match[1] if match else None, progress)
    return serialization.load(path, map_location, weights_only=weights_only)
