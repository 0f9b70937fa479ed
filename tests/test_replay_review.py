# ruff: noqa: E501
"""Programs that use the corners of Python, and that a replay must not get wrong.

The cases are written, and run, as those of `test_replay_guard`.
"""

import gc
import itertools
import sys
import weakref

import pytest

import mpsarray as mp
from tests.replay_support import CALM
from tests.test_replay_guard import PAIR, TRAINING, run  # noqa: F401

pytestmark = pytest.mark.usefixtures("on_mlx")

SLOTS = "class S: __slots__ = ('k',)\n"
SAME = "step = lambda x: x * (a is b)\n"
TEXT = "class K(str): pass\n"
KEY = """
class K(Box): __hash__ = lambda s: s.h; __eq__ = lambda s, o: s.h == o.h
a = K(h=1)
"""
SHOWN = "o, p = Box(), Box(); first = repr(o)\nstep = lambda x: x * (first in {})"
UNDONE = "\ndef step(x): d['k'] = 5; y = x * o.k; d['k'] = 2; return y"
LOOKUP = """
o = nn.Module(); o.a = nn.Parameter(w + 1, False); o.register_buffer('b', w + 4)
step = lambda x: x * o.a * o.b * getattr(o, 'c', 1)
"""
PHASES = """
o = Box(k=1); phase = [1]
def rate(n): o.k = phase[0] = 1 + n // 8; return 0.9**n
schedule = mp.optim.lr_scheduler.LambdaLR(optimizer, rate)
"""


def training(old, new, more=""):
    assert old in TRAINING
    return TRAINING.replace(old, new) + more


REPLAYED = [
    (SAME + "a = b = (1, [2])", "b = (1, a[1])"),
    (SAME + "a = b = (1, 2)", "b = tuple([1, 2])"),
    (SAME + "a, b = int('999'), int('999')", "b = a"),
    (SAME + "a = b = slice(2)", "b = slice(2)"),
    ("a = 'a b'; c = (a,)\nstep = lambda x: x * operator.is_(a, c[0])", "c = (' '.join('ab'),)"),
    ("a = b = 1.5\nstep = lambda x: x * (id(a) == id(b))", "b = float('1.5')"),
    ("a = b = math.nan\nstep = lambda x: x * (a in [b])", "b = float('nan')"),
    ("def f(): k = 2.5; return k\na = f()\nstep = lambda x: x * (a is f())", "a = float('2.5')"),
    *[
        (SHOWN.format(text), "o, p = p, o")
        for text in ("repr(o)", "str([o])", "f'{o}'", "'%s' % o", "[*map(str, [o])]", "o.__str__()")
    ],
    ("class C: pass\nstep = lambda x: (-x, repr(C))", "C.__qualname__ = 'Z'"),
    ("o = Box()\nstep = lambda x: (-x, f'{o}'[:9])", "Box.__module__ = 'other'"),
    ("def f(): pass\nstep = lambda x: (-x, str(f)[:12])", "f.__qualname__ = 'g'"),
    (TEXT + "c = {'a': 1}\nstep = lambda x: x * (type([*c][0]) is str)", "c = {K('a'): 1}"),
    (TEXT + "c = ['a']\nstep = lambda x: x * isinstance(c[0], K)", "c[0] = K('a')"),
    (
        TEXT + "o = Box(a=1)\nstep = lambda x: x * isinstance([*vars(o)][0], K)",
        "o.__dict__ = {K('a'): 1}",
    ),
    (KEY + "c = {a: 2}; a.h = 2\nstep = lambda x: x * c.get(K(h=2), 7)", "c = {a: 2}"),
    (KEY + "c = {(a,)}; a.h = 2\nstep = lambda x: x * ((K(h=2),) in c)", "c = {(a,)}"),
    ("p = property(doc='ab')\nstep = lambda x: x * len(p.__doc__)", "p.__doc__ = 'a'"),
    (
        "class C:\n def f(s, k=2): pass\nstep = lambda x: x * vars(C)['f'].__defaults__[0]",
        "C.f.__defaults__ = (3,)",
    ),
    ("class C:\n def f(s): pass\nstep = lambda x: x * getattr(vars(C)['f'], 'k', 2)", "C.f.k = 3"),
    ("o = Box(k=2); d = vars(o)" + UNDONE, "o.__dict__ = {'k': 2}"),
    ("o = Box(k=2); d = {'k': 2}" + UNDONE, "o.__dict__ = d"),
    ("o = types.ModuleType('o'); o.k = 2; d = vars(o)" + UNDONE, "d = dict(d)"),
    (
        training("return loss", "schedule.step(); w.add_(1)", "after = lambda: w\n")
        + "schedule = mp.optim.lr_scheduler.OneCycleLR(optimizer, 0.1, total_steps=8)",
        "pass",
    ),
    (
        "class M(type): pass\nclass C(metaclass=M): k = 2\nstep = lambda x: x * C.k",
        "C.__class__ = type('N', (M,), {'k': property(lambda c: 9)})",
    ),
    ("a, b = Box(), Box(); c = {hash(a): 2, hash(b): 3}\nstep = lambda x: x * c[a.__hash__()]", "a = b"),
    (
        "o = Box(_a={}, _b={})\n"
        "def step(x): a, b = vars(o).values(); a[1] = 1; n = len(b); a.clear(); return x * n",
        "o._b = o._a",
    ),
    (
        "c = [F]\nstep = lambda x: c[0].__dict__['relu'](x - 2)",
        "stack.callback(setattr, F, 'relu', F.relu); F.relu = mp.abs",
    ),
    (
        "step = lambda x: F.leaky_relu(x - 2)",
        "f = F.leaky_relu; stack.callback(setattr, f, '__defaults__', f.__defaults__)\n"
        "f.__defaults__ = 0.5, False",
    ),
    ("class C: __k__ = 2\nstep = lambda x: x * vars(C)['__k__']", "C.__k__ = 3"),
    ("class C:\n def f(s): pass\nstep = lambda x: x * callable(vars(C)['f'])", "C.f = 3"),
    ("s = staticmethod(abs); s.k = 2\nstep = lambda x: x * s.k", "s.k = 3"),
    (
        "class D(dict): pass\no = D(k=2)\ndef step(x):\n match o:\n  case {'k': k}: return x * k",
        "o.get = lambda *args: 5",
    ),
    (
        training("return loss", "schedule.step(); return loss * o.k", PHASES)
        + "schedule = mp.optim.lr_scheduler.StepLR(optimizer, 2)",
        "schedule.get_lr = lambda: [rate(schedule.last_epoch)]",
    ),
    (PAIR.replace("y = x + 1", "y = x.detach()"), "y = x"),
    *[
        (f"o, p = Box(k=2), Box(k=2)\ndef step(x): {put}5); y = x * o.k; {put}2); return y", change)
        for put in ("p.k = (", "setattr(p, 'k', ", "vars(p).update(k=", "p.__setattr__('k', ")
        for change in ("o.__dict__ = vars(p)", "o = p")
    ],
    ("o = Box(k=2)\nclass P: pass\np = P(); p.k = 2\ndef step(x):\n k = p.k; del p.k\n"
     " y = x * getattr(o, 'k', 5); p.k = k; return y", "o.__dict__ = vars(p)"),
    (TEXT + "o = Box(k=2); key = K('k'); d = {key: 2}" + UNDONE, "o.__dict__ = d"),
    ("k = 2; d = {'k': 2}\ndef step(x): d['k'] = 5; y = x * k; d['k'] = 2; return y", "d = globals()"),
    ("o = Box(k=2); k = 2\ndef step(x):\n global k; k = 5; y = x * o.k; k = 2; return y", "o.__dict__ = globals()"),
    (
        "o, m = Box(k=2), types.ModuleType('m'); m.k = 2\ndef step(x): m.k = 5; y = x * o.k; m.k = 2; return y",
        "o.__dict__ = vars(m)",
    ),
    (
        "o, m = Box(k=2), types.ModuleType('m'); m.k = 2\ndef step(x): o.k = 5; y = x * m.k; o.k = 2; return y",
        "o.__dict__ = vars(m)",
    ),
    ("o = nn.Module(); o._buffers['k'] = 2; d = {'k': 2}" + UNDONE, "o._buffers = d"),
    *[
        (LOOKUP, change)
        for change in (
            *("o._parameters['a'] = w * 3", "o._modules['b'] = w * 3", "o._parameters['b'] = w * 3"),
            *("o._buffers['b'] = w * 3", "del o._buffers['b']", "o.register_buffer('c', w * 3)"),
            *("o._buffers = collections.defaultdict(lambda: 3)", "o._modules = None"),
            *("del o._parameters", "o.c = 3", "o.a = nn.Parameter(w * 3)", "nn.Module.__delattr__(o, 'a')"),
            "o._modules = type('D', (dict,), {'__contains__': lambda *_: True})()",
        )
    ],
    (LOOKUP + "o._buffers = collections.OrderedDict(o._buffers)", "o._buffers['c'] = 3"),
    (LOOKUP + "step = lambda x: x * o.a * len([*o.buffers()])", "o.register_buffer('z', x)"),
    (LOOKUP + "d = o._buffers\nstep = lambda x: x * o.b * len(d)", "d['z'] = x"),
    (LOOKUP + TEXT + "step = lambda x: x * o.__getattr__(K('b'))", "o.b = w * 3"),
    (
        LOOKUP + TEXT + "step = lambda x: x * isinstance([*o._parameters][0], K)",
        "o._parameters = {K('a'): o.a}",
    ),
    (
        "i = mp.tensor([1]); y = mp.ones(9)\nstep = lambda x: (y[i], x[i], y[i], x[:3][i])",
        "i = mp.tensor([3])",
    ),
    ("v = contextvars.ContextVar('v', default=2)\nstep = lambda x: x * v.get(5)", "v.set(2)"),
    ("class C: k = 2\nA = list[C]\nstep = lambda x: x * A.__args__[0].k", "C.k = 3"),
    ("class C: k = 2\nA = C | None\nstep = lambda x: x * A.__args__[0].k", "C.k = 3"),
    ("class C: k = 2\nA = types.GenericAlias(C, int)\nstep = lambda x: x * A.k", "C.k = 3"),
    ("def f(a: 2): pass\nstep = lambda x: x * f.__annotations__['a']", "f.__annotations__['a'] = 3"),
    ("o = Box(_d={})\nstep = lambda x: x * (None in vars(o).values())", "o._d = None"),
    (
        "mp.sin.k = 2; stack.callback(delattr, mp.sin, 'k')\nstep = lambda x: x * mp.sin.k",
        "mp.sin.k = 3",
    ),
    (
        "k = mp.tensor(1.23456, device='cpu')\nstep = lambda x: (-x, str(k))",
        "stack.callback(mp.set_printoptions, profile='default'); mp.set_printoptions(2)",
    ),
    *[
        (f"a = {given}; step = lambda x: (-x, {result}); show = lambda r: r[1][0] is {seen}", f"a = {fresh}")
        for given, result, seen, fresh in [
            ("' '.join('ab')", "[a]", "a", "' '.join('ab')"),
            ("float('2.5')", "(a, 1)", "a", "float('2.5')"),
            ("(1, (2, 'a b'))", "[a[1]]", "a[1]", "(1, tuple([2, 'a b']))"),
            ("(1, [2])", "[a]", "a", "(1, a[1])"),
            ("x.shape", "[a]", "a", "mp.Size([4])"),
            ("slice(2)", "[a]", "a", "slice(2)"),
            ("'a b'", "[a and 'a b']", "a", "' '.join('ab')"),
            ("b = 2.5", "[max(b, a)]", "a", "float('2.5')"),
            ("b = 2.5", "[max(a, b)]", "a", "float('2.5')"),
        ]
    ],
    *[
        (f"f = F.relu; c = (1, f)\nstep = lambda x: (f(x), {read})", f"stack.callback(setattr, f, {key!r}, f.{key}); f.{key} = 'z'")
        for read, key in [
            *[("f.__doc__", "__doc__"), ("mp.sin.__name__ + F.relu.__name__", "__name__")],
            *[("repr(f)", "__qualname__"), ("f.__module__", "__module__")],
        ]
    ],
    ("c = (1, F.relu)\nstep = lambda x: x * getattr(c[1], 'k', 2)", "stack.callback(delattr, F.relu, 'k'); F.relu.k = 3"),
    (
        "step = lambda x: mp.add(x, w)",
        "d = mp.add.__kwdefaults__; stack.callback(d.update, dict(d)); d['alpha'] = 3",
    ),
    (
        "step = lambda x: F.relu(x)",
        "stack.callback(setattr, F.relu, '__code__', F.relu.__code__)\n"
        "F.relu.__code__ = (lambda x, inplace: -x).__code__",
    ),
    *[
        (
            KEY + f"b = K(h=2); c = {made}; a.h, b.h = 2, 1\nstep = lambda x: x * (a in c)",
            f"c = {made}",
        )
        for made in ("{a: 1, b: 2}", "{a, b}", "collections.defaultdict(int, {a: 1, b: 2})")
    ],
    (
        training("return loss", "schedule.step(); optimizer.zero_grad(); return loss.detach()", PHASES),
        "pass",
    ),
]  # fmt: skip

UNPROVEN = [
    (
        "import warnings; block = lambda: warnings.catch_warnings(record=True, action='default')\n"
        "seen = stack.enter_context(block()); after = lambda: [(w.filename, w.lineno) for w in seen]\n"
        "step = lambda x: F.mse_loss(x, w[:, None])",
        "seen = stack.enter_context(block())",
    ),
    (KEY + "c = {K(h=n) for n in range(99)}\nstep = lambda x: x * (a in c)", "c.remove(a)"),
    (
        "a = np.ones(2, 'f4'); k = mp.from_numpy(a); j = k.clone()\n"
        "def step(x): k.data.add_(1); y = j.to(x.device); k.data.sub_(1); return y",
        "j = mp.from_numpy(a)",
    ),
    (
        training("return loss", "c = w; schedule.step(); return c + 1")
        + "schedule = mp.optim.lr_scheduler.LambdaLR(optimizer, lambda n: (n > 7 and w.add_(1), 1)[1])",
        "pass",
    ),
    (
        training("return loss", "rates[0] = 0.5; schedule.step(); rates[0] = 0.1")
        + "schedule = mp.optim.lr_scheduler.CosineAnnealingWarmRestarts(optimizer, 9)\n"
        "rates = schedule.base_lrs",
        "pass",
    ),
    (
        "i = mp.tensor([9])\ndef step(x):\n try: return F.cross_entropy(x[None], i)\n"
        " except Exception: return -x[0]",
        "i.fill_(1)",
    ),
    ("o = Box(k=2); f = '{0.k}'.format\nstep = lambda x: x * int(f(o))", "o.k = 3"),
    (SLOTS + "class U(S): j = S.k\no = U(); o.k = 2\nstep = lambda x: x * o.j", "o.k = 3"),
    (SLOTS + "o = S(); o.k = 2; d = S.k\nstep = lambda x: x * d.__get__(o)", "o.k = 3"),
    ("seen = set(); show = lambda r: seen.add(r) or len(seen)\nstep = lambda x: object()", "pass"),
    (
        "seen = set(); show = lambda r: seen.add(r) or len(seen)\nstep = lambda x: type('A', (), {})",
        "pass",
    ),
    (
        training("return loss", "schedule.step(); return loss * o.k", PHASES)
        + "L = mp.optim.lr_scheduler\n"
        "schedule = L.SequentialLR(optimizer, [L.ConstantLR(optimizer), schedule], [7])",
        "pass",
    ),
    (
        "import tempfile; file = stack.enter_context(tempfile.NamedTemporaryFile(buffering=0))\n"
        "path = file.name; file.write(b'a')\n"
        "step = lambda x: x * mp.UntypedStorage.from_file(path, False, 1)[0]",
        "file.seek(0); file.write(b'b')",
    ),
    (
        "a = np.ones(4, 'f4'); o = Box(__array_interface__=a.__array_interface__)\n"
        "step = lambda x: x * mp.tensor(o)",
        "a[:] = 3",
    ),
    ("c = [2]; f = np.frompyfunc(c.__getitem__, 1, 1)\nstep = lambda x: x * f(0)", "c[0] = 3"),
    (
        "import gc; c = []; after = lambda: (gc.collect(0) * 0, len(c))\n"
        "gc.disable(); stack.callback(gc.enable)\nclass D:\n def __del__(s): c.append(1)\n"
        "def step(x): d = D(); d.me = d; return -x",
        "pass",
    ),
    (
        training("return loss", "try: schedule.step()\n    except ValueError: pass")
        + "schedule = mp.optim.lr_scheduler.OneCycleLR(optimizer, 0.1, total_steps=7)",
        "pass",
    ),
    (training("return loss", "schedule.step(); return loss * o.k", PHASES), "pass"),
    (training("return loss", "c = phase; schedule.step(); return c[0]", PHASES), "pass"),
    (
        training("optimizer.step()", "lr.data.mul_(2); optimizer.step(); lr.data.div_(2)")
        + "lr = group['lr'] = mp.tensor(0.125, device='cpu')",
        "pass",
    ),
    (
        training("optimizer.step()", "betas[0] = 0.5; optimizer.step(); betas[0] = 0.9")
        + "betas = group['betas'] = [0.9, 0.99]",
        "pass",
    ),
    (
        training("optimizer.step()", "groups[0] = fast; optimizer.step(); groups[0] = group")
        + "groups, fast = optimizer.param_groups, dict(group, lr=0.5)",
        "pass",
    ),
]  # fmt: skip


def numbered(cases):
    return pytest.mark.parametrize(("source", "change"), cases, ids=range(len(cases)))


@numbered(REPLAYED)
def test_a_change_reaches_a_function_that_is_being_replayed(run, source, change):  # noqa: F811
    assert run(source, change)[1] == "replayed"


@numbered(UNPROVEN)
def test_what_no_guard_follows_is_not_replayed(run, source, change):  # noqa: F811
    assert run(source, change)[1].startswith("not replayed")


def test_a_replay_does_not_keep_a_generator_alive():
    step = mp.compile(lambda generator: mp.rand(4, generator=generator))
    generator = mp.Generator()
    for _ in range(CALM):
        step(generator)
    assert step.explain() == "replayed"
    held = weakref.ref(generator)
    del generator
    gc.collect()
    assert held() is None
    assert step(mp.Generator()).tolist() == mp.rand(4, generator=mp.Generator()).tolist()


def test_an_exception_at_any_call_or_return_of_a_replay_ends_its_tracing():
    from mpsarray.backends.mlx.adapter import MLX

    step, x = mp.compile(lambda x: x + 1), mp.ones(2)
    for _ in range(CALM):
        step(x)
    for point in itertools.count():
        events = itertools.count()

        def interrupt(frame, event, arg, point=point, events=events):
            # From Python 3.14 these have events, at which an error would skip the block's exit.
            if event[:2] == "c_" and arg.__name__ in ("__enter__", "__exit__"):
                return
            if "atomic" not in frame.f_code.co_filename and next(events) == point:
                raise TimeoutError

        try:
            sys.setprofile(interrupt)
            step(x)
            sys.setprofile(None)
            break
        except TimeoutError:
            assert not MLX.tracing and not MLX.lock._is_owned()
    assert point > 10 and step(x).tolist() == [2, 2]
