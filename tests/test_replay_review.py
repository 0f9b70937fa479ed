# ruff: noqa: E501
"""Programs that use the corners of Python, and that a replay must not get wrong.

The cases are written, and run, as those of `test_replay_guard`.
"""

import pytest

from tests.test_replay_guard import PAIR, TRAINING, run  # noqa: F401

pytestmark = pytest.mark.usefixtures("on_mlx")

SLOTS = "class S: __slots__ = ('k',)\n"
PHASES = """
o = Box(k=1); phase = [1]
def rate(n): o.k = phase[0] = 1 + n // 8; return 0.9**n
schedule = mp.optim.lr_scheduler.LambdaLR(optimizer, rate)
"""


def training(old, new, more=""):
    assert old in TRAINING
    return TRAINING.replace(old, new) + more


REPLAYED = [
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
    (
        "import warnings; stack.enter_context(warnings.catch_warnings(action='ignore'))\n"
        "step = lambda x: F.mse_loss(x, w[:, None])",
        "warnings.simplefilter('error')",
    ),
    (
        training("return loss", "schedule.step(); optimizer.zero_grad(); return loss.detach()", PHASES),
        "pass",
    ),
]  # fmt: skip

UNPROVEN = [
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
