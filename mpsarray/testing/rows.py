"""What a row of the op table says about an op. `mpsarray.testing.table` shows how to write one."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from types import ModuleType
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from mpsarray.backends.protocol import HostArray
from mpsarray.core import dtypes, nested
from mpsarray.core.nested import leaves

if TYPE_CHECKING:
    from mpsarray.testing.sampler import Sampler

Function = Callable[..., Any]
Special = Literal["nonfinite", "extreme"] | None
Aspect = Literal[
    "absent", "accepts", "refuses", "error", "result", "dtype", "aliasing", "gradient", "slope"
]


def mapped(function: Function, value: Any) -> Any:
    """`map_nested` into plain lists, tuples and dicts, so that any library's results compare."""
    return nested.map_nested(
        function,
        value,
        rebuild=lambda like, items: tuple(items) if isinstance(like, tuple) else items,
    )


@dataclass(frozen=True)
class Raw:
    """An argument that reaches the op as it is, such as an array that is to stay NumPy's."""

    value: Any


class Call:
    """The arguments of one call. Each NumPy array among them stands for a tensor."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self.args, self.kwargs = args, kwargs

    @staticmethod
    def of(sample: Any) -> Call:
        """A `Call`, from a `Call`, a tuple of arguments, or a single argument."""
        if isinstance(sample, Call):
            return sample
        return Call(*sample) if isinstance(sample, tuple) else Call(sample)

    def map(self, function: Function) -> Call:
        return Call(*mapped(function, self.args), **mapped(function, self.kwargs))

    def leaves(self) -> list[Any]:
        return leaves((self.args, self.kwargs))

    def arrays(self) -> list[HostArray]:
        return [leaf for leaf in self.leaves() if isinstance(leaf, np.ndarray)]

    def to(self, function: Function) -> Any:
        return function(*self.args, **self.kwargs)


@dataclass(frozen=True)
class Reject:
    """Arguments that must raise `error`, with a message in which the regex `match` is found."""

    args: Any
    error: type[Exception]
    match: str


@dataclass(frozen=True)
class Differs:
    """A deliberate difference from PyTorch, on the calls for which `when(*args, **kwargs)` holds.

    - "absent": PyTorch has no such op.
    - "accepts": PyTorch refuses a sample. Half and wide unsigned dtypes need no mention.
    - "refuses": PyTorch accepts a reject, or a kind of dtype that the row leaves out.
    - "error": PyTorch raises another type.
    - "result" (shape or values), "dtype", "aliasing", "gradient": PyTorch's is not ours.
    - "slope": the gradient, like PyTorch's, is not what finite differences measure.
    """

    aspect: Aspect
    reason: str
    when: Function | None = None


@dataclass(frozen=True, eq=False)
class Row:
    """One op: how to call it, what it must return, and how closely."""

    name: str
    """Its path in the package: "add", "linalg.inv", "Tensor.masked_fill", "Tensor.mT"."""
    sample: Callable[[Sampler], Any]
    """Draws valid arguments: a `Call`, a tuple, or a single one."""
    reference: Function | None = None
    """The op in NumPy, on copies in float64, complex128, int64 or uint64, with NumPy's dtypes.

    Bools stay bools, unless the result is floating. An integer result wraps to the op's dtype.
    The reference of an op that writes to its first argument may do so too and return None.
    """
    kinds: str = "buifc"
    """The kinds of `Sampler.dtype` that it takes: bool, unsigned, signed, floating, complex."""
    eps: float = 0
    """The bound on the error, in eps of the result's dtype, times the scale. 0 is exact."""
    _: KW_ONLY
    scale: Function | Literal["magnitudes", "largest"] | None = None
    """What the error is relative to, where that is above the size of the true element.

    "magnitudes": the reference on absolute values, for sums and products. "largest": the largest
    finite element of the inputs and the result, for transforms and well-conditioned matrices.
    Or a function of the reference's arguments, giving an array or a tuple of one for each result.
    """
    half_eps: float | None = None
    """The bound for float16 and bfloat16 results. By default `eps`, but at most 2."""
    metal_eps: float = 0
    """The bound in single precision on a Mac's GPU, where Metal promises less than `eps`."""
    special: Special = "nonfinite"
    """Samples also get NaN, infinities and zeros; or those and each dtype's limits; or neither."""
    rejects: Sequence[Reject] = ()
    aliases: Sequence[str] = ()
    """Other names of the op, in the same namespace unless they have a dot."""
    operator: str | None = None
    """Such as "add", for `__add__`, `__radd__` and `__iadd__`."""
    via: Function | None = None
    """`via(op, *args, **kwargs)` stands in for the call, and the reference gives what it returns.

    It makes a result unique, or an input symmetric, by methods that PyTorch's tensors have too.
    """
    holds: Function | None = None
    """`holds(result, *args, **kwargs)`, in NumPy, must be true. For ops that have no reference."""
    random: bool = False
    """Whether the op is seeded before each call."""
    view: bool = False
    """Whether a result may share its elements with an input."""
    layouts: bool = True
    """Whether the result is independent of the inputs' strides."""
    widen: bool = True
    """False gives the reference arrays in their own dtypes."""
    large: bool = False
    """Whether it is also run once with a `Sampler.shape` large enough for blocks and kernels."""
    wrt: Sequence[int] | None = None
    """Which of the call's arrays, counted in order, may require gradients. By default, all."""
    without: Sequence[dtypes.DType] = ()
    """Dtypes of `kinds` that it does not take."""
    differs: Sequence[Differs] = ()

    @property
    def dtypes(self) -> list[dtypes.DType]:
        return [d for d in dtypes.ALL if d.kind in self.kinds and d not in self.without]

    @property
    def half_bound(self) -> float:
        return min(self.eps, 2) if self.half_eps is None else self.half_eps

    @property
    def writes(self) -> bool:
        """Whether the op changes its first argument."""
        name = self.name
        return name.endswith("__setitem__") or (name.endswith("_") and not name.endswith("__"))

    def excuses(self, aspect: Aspect, call: Call) -> bool:
        """Whether the row states that `call` differs from PyTorch in this aspect."""
        stated = (d for d in self.differs if d.aspect == aspect)
        return any(d.when is None or call.to(d.when) for d in stated)


def find(package: ModuleType, name: str) -> Function | None:
    """The op of this name in mpsarray or in PyTorch, as a function, if there is one."""
    try:
        found: Function = operator.attrgetter(name)(package)
    except AttributeError:
        return None
    return found if callable(found) else operator.attrgetter(name.rpartition(".")[2])


def ones(*shape: int, dtype: Any = np.float32) -> HostArray:
    """An operand for a `Reject`."""
    return np.ones(shape, dtype)
