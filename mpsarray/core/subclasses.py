"""Subclasses of `Tensor`: results keep their class, and `__torch_function__` sees public calls.

Most subclasses have no hook of their own. Their class is a mode in the spec, which plans decide.
A hook is owed the public function, which `apply` never sees. So while a tensor with one is alive,
the public functions look at their arguments first. They get other code for that and stay the same
objects, since programs import them by name and hooks compare them by identity.
"""

from __future__ import annotations

import importlib
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, cached_property, lru_cache
from operator import attrgetter
from types import CodeType, FunctionType, NoneType
from typing import Any, Self, TypeVar

from mpsarray.backends.strided import dense
from mpsarray.core import graph
from mpsarray.core.dtypes import DType
from mpsarray.core.modes import mode
from mpsarray.core.nested import map_tensors, tensors_of
from mpsarray.core.nodes import make_alias
from mpsarray.core.op import Op, apply
from mpsarray.core.promotion import OperandError
from mpsarray.core.storage import Tensor, expect, spec_of

Function = Callable[..., Any]
_T = TypeVar("_T")

STOCK_CLASSES: set[type] = {bool, int, float, str, slice, NoneType, DType}
"""Classes that have no hook. The package adds its own tensor classes as it defines them."""
_LEVEL = 1 << 30
_UNSEEN = """__new__ __init_subclass__ __iter__ __copy__ __getstate__ as_subclass as_tensor asarray
    compile from_dlpack is_tensor load save tensor""".split()  # noqa: SIM905
_MODULE_HOOKS = "__dir__", "__getattr__"
_NAMESPACES = "Tensor", "nn.functional", "linalg", "fft", "special"
_ALSO_SEEN = ["autograd.backward", "autograd.grad"]
_ALSO_SEEN += [f"nn.init.{name}_" for name in ("constant", "kaiming_uniform", "normal", "uniform")]
_OPERATORS = {"__truediv__": "div", "__itruediv__": "div_", "__radd__": "add", "__rmul__": "mul"}
_OPERATORS |= {f"__i{name}__": f"{name}_" for name in ("add", "sub", "mul")}
_OPERATORS |= {
    f"__{name}__": name for name in ("add", "sub", "mul", "matmul", "lt", "le", "gt", "ge")
}
"""The operators that a hook sees as methods."""


class DisableTorchFunctionSubclass:
    """A block in which this thread treats instances of subclasses as plain tensors."""

    def __enter__(self) -> None:
        self._before, mode.sees_subclasses = mode.sees_subclasses, False

    def __exit__(self, *error: object) -> None:
        mode.sees_subclasses = self._before


class _NoHook:
    """The `__torch_function__` of a class whose ops give plain tensors. It binds to nothing."""

    def __call__(self, func: Function, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        home = getattr(getattr(func, "__objclass__", func), "__module__", None) or ""
        if home.partition(".")[0] == "torch":  # It would only call this hook again.
            raise TypeError(
                f"{func.__name__}: PyTorch itself got an mpsarray tensor. "
                "Convert it with torch.from_dlpack, or run the program under the alias."
            )
        with DisableTorchFunctionSubclass():
            return func(*args, **kwargs or {})


no_hook = _NoHook()


def find_overloaded(values: Iterable[Any]) -> list[Any]:
    """One value of each class that has a hook, with subclasses before their bases."""
    found: list[Any] = []
    for value in values if mode.sees_subclasses else ():
        for item in value if isinstance(value, list | tuple) else (value,):
            cls = type(item)
            if cls in STOCK_CLASSES or getattr(cls, "__torch_function__", no_hook) is no_hook:
                continue
            if cls not in map(type, found):
                bases = (at for at, other in enumerate(found) if isinstance(item, type(other)))
                found.insert(next(bases, len(found)), item)
    return found


def handle_torch_function(
    public_api: Function, relevant_args: Iterable[Any], /, *args: Any, **kwargs: Any
) -> Any:
    """The answer to `public_api(*args, **kwargs)` from the first hook that has one."""
    overloaded = find_overloaded(relevant_args)
    types = tuple(map(type, overloaded))
    for value in overloaded:
        result = value.__torch_function__(public_api, types, args, kwargs)
        if result is not NotImplemented:
            return result
    raise _no_implementation(public_api.__name__, types)


def _no_implementation(name: str, types: Iterable[type]) -> TypeError:
    names = [cls.__name__ for cls in types]
    return OperandError(f"{name}: no implementation found in the __torch_function__ of {names}")


class _Inherit:
    """The mode that gives an op's results the class of its operands."""

    def __init__(self, cls: Any) -> None:
        self.cls, self.level = cls, _LEVEL + len(cls.__mro__)

    def handle(self, op: Op, args: Sequence[Any]) -> Any:
        if not mode.sees_subclasses:
            return apply(op.below(_LEVEL), *args)
        types = [type(value) for value in find_overloaded(args)]
        if not all(issubclass(self.cls, other) for other in types):
            raise _no_implementation(op.name, types)
        with DisableTorchFunctionSubclass():
            result = apply(op.below(_LEVEL), *args)
        given = set(map(id, tensors_of(args)))
        for tensor in tensors_of(result):
            if id(tensor) not in given:
                set_class(tensor, self.cls)
        return result


@cache
def _relay(cells: int) -> CodeType:
    """Code that passes its arguments to the constant `...`. It fits a closure of `cells`."""
    names = ",".join(f"cell{index}" for index in range(cells))
    source = f"lambda {names}: lambda *args, **kwargs: (f := ...)(args, kwargs) if 1 else [{names}]"
    code: CodeType = eval(source)(*range(cells)).__code__
    return code


class _Watch:
    """Public functions that can be made to offer their calls to hooks."""

    def __init__(self, chooses: Callable[[str], bool]) -> None:
        self._chooses, self._lock = chooses, threading.RLock()
        self._holders: dict[int, Any] = {}
        self._patience = 0
        """The calls left, with no holder alive, until the checks stop. That spares a restart."""

    @cached_property
    def _codes(self) -> list[tuple[FunctionType, CodeType, CodeType]]:
        functions = dict(_public_functions())
        chosen = [(f, func) for f, func in functions.items() if self._chooses(f.__name__)]
        return [(f, f.__code__, self._checking_code(f, func)) for f, func in chosen]

    def _checking_code(self, f: FunctionType, func: Function) -> CodeType:
        plain = FunctionType(f.__code__, f.__globals__, f.__name__, f.__defaults__, f.__closure__)
        plain.__kwdefaults__, plain.__annotations__ = f.__kwdefaults__, f.__annotations__
        vars(f).setdefault("__wrapped__", plain)  # For `inspect.signature`.
        holders, are_plain = self._holders, STOCK_CLASSES.issuperset

        def call(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
            if not holders:
                self._count_down()
            values = (*args, *kwargs.values()) if kwargs else args
            if (modes := mode.function_modes) and mode.sees_subclasses:
                types = tuple(map(type, find_overloaded(values)))
                try:
                    mode.function_modes = modes[:-1]
                    return modes[-1].__torch_function__(func, types, args, kwargs)
                finally:
                    mode.function_modes = modes
            if are_plain(map(type, values)) or not find_overloaded(values):
                return plain(*args, **kwargs)
            try:
                return handle_torch_function(func, values, *args, **kwargs)
            except OperandError:
                if func is f:
                    raise
                return NotImplemented

        code = _relay(len(f.__closure__ or ()))
        constants = tuple([call if value is ... else value for value in code.co_consts])
        return code.replace(co_consts=constants, co_name=f.__name__, co_filename=__file__)

    def hold(self, holder: object) -> None:
        """Check calls for at least as long as `holder` lives."""
        key, holders, codes = id(holder), self._holders, self._codes
        with self._lock:
            holders[key] = weakref.ref(holder, lambda _: holders.pop(key, None))
            for function, _, checking in () if self._patience else codes:
                function.__code__ = checking
            self._patience = 1000

    def _count_down(self) -> None:
        with self._lock:
            if self._patience and not self._holders:
                self._patience -= 1
                for function, plain, _ in () if self._patience else self._codes:
                    function.__code__ = plain


def _public_functions() -> Iterator[tuple[FunctionType, Function]]:
    """Each function that hooks see, and what they see it as."""
    package = importlib.import_module("mpsarray")
    found = [(path, attrgetter(path)(package)) for path in _ALSO_SEEN]
    found += vars(package).items()
    for space in attrgetter(*_NAMESPACES)(package):
        found += [(name, getattr(space, name)) for name in getattr(space, "__all__", dir(space))]
    for name, f in found:
        is_public = name[0] != "_" or (name.endswith("__") and name not in _MODULE_HOOKS)
        is_ours = type(f) is FunctionType and f.__globals__["__name__"].startswith("mpsarray.")
        if is_ours and (is_public or name.startswith("_foreach")) and name not in _UNSEEN:
            yield f, getattr(_facade(), _OPERATORS[name]) if name in _OPERATORS else f


def _is_factory(name: str) -> bool:
    """Whether a function may make its result from no operand, so that no plan sees the class."""
    others = "diag", "diag_embed", "histogram", "isreal", "repeat_interleave"
    return name.endswith("_like") or name.partition("_")[0] == "new" or name in others


_FACTORIES, _OPS = _Watch(_is_factory), _Watch(lambda name: not _is_factory(name))


class TorchFunctionMode:
    """A block in which this thread's public calls go to a subclass's `__torch_function__`."""

    def __enter__(self) -> Self:
        _FACTORIES.hold(self)
        _OPS.hold(self)
        mode.function_modes += (self,)
        return self

    def __exit__(self, *error: object) -> None:
        mode.function_modes = mode.function_modes[:-1]


def _facade() -> Any:
    return Methods.__subclasses__()[0]


def _watch_property(own: property) -> property:
    def watch(func: Function) -> Function:
        def accessor(*args: Any) -> Any:
            is_seen = find_overloaded(args[:1])
            return handle_torch_function(func, args[:1], *args) if is_seen else func(*args)

        return accessor

    return property(watch(own.__get__), watch(own.__set__), watch(own.__delete__), own.__doc__)


@lru_cache(maxsize=256)
def _prepare(cls: Any) -> tuple[_Inherit | None, bool]:
    """The mode of a class's instances, and whether it has a hook of its own."""
    facade, hook = _facade(), cls.__torch_function__
    if hasattr(cls, "__torch_dispatch__"):
        raise NotImplementedError(f"{cls.__name__}: no __torch_dispatch__. Use __torch_function__.")
    if cls is facade or hook is no_hook:
        return None, False
    _FACTORIES.hold(cls)
    if getattr(hook, "__func__", None) is facade.__torch_function__.__func__:
        return _Inherit(cls), False
    for name in dir(facade):
        own = getattr(facade, name)
        if type(own) is property and name[0] != "_" and getattr(cls, name) is own:
            setattr(cls, name, _watch_property(own))
    return None, True


def set_class(tensor: Any, cls: Any) -> None:
    """What assigning to a tensor's `__class__` does."""
    if Methods not in getattr(cls, "__mro__", ()):
        raise TypeError(f"expected a subclass of Tensor, got {cls!r}")
    (inherit, has_hook), spec = _prepare(cls), tensor._spec
    vars(object)["__class__"].__set__(tensor, cls)
    if inherit is not spec.mode:
        form = spec.place, spec.shape, spec.strides, spec.is_whole
        tensor._spec = spec_of(*form) if inherit is None else spec_of(*form, inherit)
    if has_hook:
        _OPS.hold(tensor)


class Methods:
    __class__ = property(type, set_class)

    def as_subclass(self: Any, cls: type[_T]) -> _T:
        """A view of the whole tensor, with its history, that is an instance of `cls`."""
        view: Any = graph.view_at("alias", self, self._layout, dense(self._layout.shape))
        set_class(view, cls)
        return view  # type: ignore[no-any-return]

    @staticmethod
    def _make_subclass(cls: type[_T], data: Tensor, require_grad: bool = False) -> _T:
        """A leaf on the memory of `data` that is an instance of `cls`."""
        leaf: Any = make_alias(expect("_make_subclass", data))
        with DisableTorchFunctionSubclass():
            set_class(leaf.requires_grad_(require_grad), cls)
        return leaf  # type: ignore[no-any-return]

    @classmethod
    def __torch_function__(
        cls, func: Function, types: Iterable[type], args: Any = (), kwargs: Any = None
    ) -> Any:
        """Call `func` as on plain tensors, and give the tensors that it returns this class."""
        if not all(issubclass(cls, other) for other in types):
            return NotImplemented
        result = no_hook(func, types, args, kwargs)
        if func == _facade().grad.__get__:
            return result
        return map_tensors(lambda t: t if isinstance(t, cls) else t.as_subclass(cls), result)
