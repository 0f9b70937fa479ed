"""Zig's clang and linker, with their products kept on disk."""

import hashlib
import os
import platform
import subprocess
import sys
import tempfile
from functools import cache
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

HERE = Path(__file__).parent
CACHE = HERE.parents[1] / "build" / "metal"

_MACHINE = {"arm64": "aarch64"}.get(platform.machine(), platform.machine())
_IS_MAC = sys.platform == "darwin"
_CLANG_TARGET = f"{_MACHINE}-apple-macosx13.0" if _IS_MAC else f"{_MACHINE}-linux-gnu"
_COMMON = ["-target", _CLANG_TARGET, "-fPIC", "-fno-stack-protector", "-fno-color-diagnostics"]
_COMMON += ["-mf16c"] * (_MACHINE == "x86_64")
CPP = ["-x", "c++", "-std=c++14", "-nostdinc", "-fno-exceptions", "-fno-rtti"]


class CompileError(RuntimeError):
    """Metal would refuse this shader. MLX reports that as a RuntimeError too."""


def _zig(*args, text=None):
    # `python -m ziglang` runs the same program, after starting another interpreter.
    zig = Path(find_spec("ziglang").origin).with_name("zig")
    caches = dict.fromkeys(["ZIG_GLOBAL_CACHE_DIR", "ZIG_LOCAL_CACHE_DIR"], str(CACHE / "zig"))
    done = subprocess.run(
        [zig, *args], input=text, capture_output=True, text=True, env=os.environ | caches
    )
    if done.returncode:
        raise CompileError(done.stderr)
    return done.stdout


def clang(text, *flags):
    return _zig("clang", *_COMMON, *flags, "-", text=text)


@cache
def _edition():
    """All that decides a build, other than the shader."""
    files = sorted(path for path in HERE.iterdir() if path.is_file())
    return "".join([version("ziglang"), _CLANG_TARGET, *[path.read_text() for path in files]])


def cached(key, suffix, make):
    """The file that `make(path)` writes for `key`. It appears whole, so processes can share it."""
    path = CACHE / (hashlib.sha256((_edition() + key).encode()).hexdigest()[:32] + suffix)
    if not path.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CACHE) as folder:
            make(Path(folder) / path.name)
            (Path(folder) / path.name).replace(path)
    return path


def _compile_runtime(path):
    clang((HERE / "runtime.cpp").read_text(), *CPP, "-O2", "-c", "-o", path)


def link(ir, path):
    """Make a shared library of a shader's LLVM IR and the runtime."""
    objects = [path.with_suffix(".o"), cached("runtime", ".o", _compile_runtime)]
    clang(ir, "-x", "ir", "-O0", "-c", "-o", objects[0])
    if _IS_MAC:
        options = ["-dynamic", "-fno-compiler-rt", "-target", f"{_MACHINE}-macos.13.0"]
        _zig("build-lib", *options, *objects, f"-femit-bin={path}")
    else:
        _zig("ld.lld", "-shared", "-Bsymbolic", "--threads=1", *objects, "-o", path)
