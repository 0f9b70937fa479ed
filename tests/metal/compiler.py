"""Turns the source that MLX gives Metal into a library for this CPU, or refuses it as Metal would.

Clang compiles the source with its address spaces. Then, in the LLVM IR, every access to one of
them is sent through the checks of `runtime.cpp`.
"""

import itertools
import math
import re

from tests.metal import toolchain
from tests.metal.toolchain import CompileError

MAX_BUFFERS = 31
MAX_SHARED_BYTES = 32 << 10

_POSITIONS = [
    "thread_position_in_threadgroup",
    "threadgroup_position_in_grid",
    "thread_position_in_grid",
]
_FLAGS = [
    *toolchain.CPP,
    *["-include", toolchain.HERE / "stand_in.h", "-O0", "-S", "-emit-llvm", "-o", "-"],
    *["-Werror", "-Wno-duplicate-decl-specifier", "-Wno-c++17-extensions"],
    # Metal has no arrays of run-time length, and no implicit conversion of float to bfloat.
    *["-Wvla", "-Wimplicit-float-conversion", "-Wreturn-type"],
    *["-ffp-contract=off", "-Xclang", "-cl-single-precision-constant"],
    "-fsanitize=array-bounds,signed-integer-overflow,integer-divide-by-zero,shift-exponent",
    *["-fsanitize-minimal-runtime", "-fno-sanitize-recover=all", "-fno-sanitize-ignorelist"],
]
_BAD_SOURCE = {
    r"\blong\s+long\b": "Metal has no long long",
    r"\[[&=]?\]\s*\(": "Metal before 3.2 has no lambdas",
    r"\b(struct|class)\s+\w+\s*:": "Metal has no derived classes",
    r"#\s*include": "the emulation has no headers",
}
_BAD_IR = {
    r"addrspacecast": "a cast between address spaces",
    r"(?m)^@\S+ = (?!private|.*addrspace).*\b(global|constant)\b": (
        "a static or program-scope variable outside the constant address space"
    ),
    r"(?m)^@(?!_ZZ\d+custom_kernel)\S+ = .*addrspace\(3\)": (
        "a threadgroup variable outside a kernel function"
    ),
}
_POINTER = r"ptr addrspace\(\d\)"
_SCALAR_BYTES = {"half": 2, "bfloat": 2, "float": 4, "i8": 1, "i16": 2, "i32": 4, "i64": 8}


def address(region):
    """Where the shader believes that a buffer or a threadgroup variable is."""
    return (region + 1) << 40


def _check_source(source):
    if not source.isascii():
        raise CompileError("MLX decodes a shader as ASCII")
    code = re.sub(r"//.*", "", source)
    for pattern, reason in _BAD_SOURCE.items():
        if re.search(pattern, code):
            raise CompileError(reason)
    # Formatted code attaches `*` and `&` to a type, and puts spaces around them as operators.
    for declared in re.findall(r"[\w :]*\w(?:<[\w, ]*>)?[*&](?=[ >)])", code):
        if not re.search(r"\b(device|constant|threadgroup|thread|auto)\b", declared):
            raise CompileError(f"`{declared.strip()}` needs an explicit address space")


def _as_cpp(source):
    """The source less Metal's attributes, with an entry point; and its number of buffers."""
    signature = re.search(r"(?s)\[\[kernel\]\] void (\w+)\((.*?\]\])\) \{", source)
    instance = re.search(r"decltype\((custom_kernel.*?>)\)", source)
    arguments, buffers = [], 0
    for kind, attribute in re.findall(r"\s*(.+) \w+ \[\[(\w+)", signature[2]):
        if attribute == "buffer":
            pointer = f"({kind[:-1]}*)starts[{buffers}]"
            arguments.append(pointer if kind.endswith("*") else f"*{pointer}")
            buffers += 1
        else:
            arguments.append(f"uint3{{positions[{_POSITIONS.index(attribute)}], 0, 0}}")
    if buffers > MAX_BUFFERS:
        raise CompileError(f"{buffers} buffers, and Metal has {MAX_BUFFERS} slots")
    code = re.sub(r"\[\[\w+(\(.*?\))?\]\]", "", source)
    # C++ gives an address space only to a variable that is static.
    code = re.sub(r"\bthreadgroup\b(?![\w :<>,]*[*&])", "static threadgroup", code)
    call = f"{instance[1] if instance else signature[1]}({', '.join(arguments)})"
    entry = f'extern "C" void run_thread(const uint* positions, const long* starts) {{ {call}; }}'
    return f"{code}\n{entry}\n", buffers


def _check_ir(ir):
    for pattern, reason in _BAD_IR.items():
        if re.search(pattern, ir):
            raise CompileError(f"Metal forbids {reason}")


def _size_of(kind):
    """The bytes in a scalar, vector or array type of LLVM's."""
    counts = map(int, re.findall(r"(\d+) x ", kind))
    return math.prod(counts) * _SCALAR_BYTES[re.search(r"(\w+)[]>]*$", kind)[1]]


def _place_shared(ir, first_region):
    """Give each threadgroup variable a region, and export the regions' sizes."""
    variable = r"(?m)^(@\S+) = .*addrspace\(3\) global (.+) (?:zeroinitializer|undef|0\S*),.*\n"
    sizes = []
    for region, (name, kind) in enumerate(re.findall(variable, ir), first_region):
        sizes.append(_size_of(kind))
        place = f"inttoptr (i64 {address(region)} to ptr addrspace(3))"
        ir = re.sub(rf"(?m)^{re.escape(name)} = .*\n|^\${re.escape(name[1:])} = .*\n", "", ir)
        ir = re.sub(rf"{re.escape(name)}\b", place, ir)
    if sum(sizes) > MAX_SHARED_BYTES:
        raise CompileError(f"{sum(sizes)} bytes of threadgroup memory, above Metal's 32 KB")
    listed = ", ".join(f"i64 {size}" for size in [*sizes, 0])
    return f"{ir}\n@shared_sizes = constant [{len(sizes) + 1} x i64] [{listed}]\n"


def _guard_accesses(ir):
    serial = itertools.count()

    def guarded(match):
        head, access, kind, pointer, alignment = match.group("head", "op", "kind", "at", "align")
        n = next(serial)
        return (
            f"  %address{n} = ptrtoint {pointer} to i64\n"
            f"  %real{n} = call ptr @emulated_{access}"
            f"(i64 %address{n}, i64 {_size_of(kind)}, i64 {alignment})\n"
            f"{head}, ptr %real{n}, align 1"
        )

    for head in (r"%\S+ = (?P<op>load) {kind}", r"(?P<op>store) {kind} (?:<.*>|\S+)"):
        head = head.format(kind=r"(?P<kind><.*?>|\w+)")
        tail = rf", (?P<at>{_POINTER} .*), align (?P<align>\d+)"
        ir = re.sub(rf"(?m)^(?P<head>  {head}){tail}", guarded, ir)
    # An access that is left would follow a false pointer.
    left = rf"\b(load|store|atomicrmw|cmpxchg) .*, {_POINTER} .*|@llvm\.mem.*{_POINTER}.*"
    if unguarded := re.search(left, ir):
        raise NotImplementedError(f"the emulation cannot check `{unguarded[0]}`")
    hooks = [f"declare ptr @emulated_{access}(i64, i64, i64)" for access in ("load", "store")]
    return "\n".join([ir, *hooks])


def build(source):
    """The path of the library that runs `source`."""

    def make(path):
        _check_source(source)
        code, buffers = _as_cpp(source)
        ir = toolchain.clang(code, *_FLAGS)
        _check_ir(ir)
        toolchain.link(_guard_accesses(_place_shared(ir, buffers)), path)

    return toolchain.cached(source, ".so", make)
