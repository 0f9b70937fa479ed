# ruff: noqa: E501
"""No change that is made after many calm calls leaves a replay stale.

A case is the source of a script that defines `step`, and one line that makes a change. It runs
eagerly and compiled, and each call has to give the same result or raise the same error.
"""

import builtins
import contextlib
import sys
import textwrap
import types

import pytest

import mpsarray as mp
from tests.replay_support import CALM, compare

pytestmark = pytest.mark.usefixtures("on_mlx")

PRELUDE = """
import abc, collections, contextlib, contextvars, copy, dataclasses, enum, functools, itertools
import logging, math, operator, os, random, sys, threading, time, types, weakref
import numpy as np
import mpsarray as mp
from mpsarray import nn
from mpsarray.nn import functional as F

class Box:
    def __init__(self, **fields):
        vars(self).update(fields)

x, w = mp.arange(4.0), mp.ones(4)
args = lambda: (x,)
after = lambda: None
"""
MODEL = """
model = nn.Sequential(nn.Linear(4, 3), nn.Dropout(0.5), nn.LeakyReLU(0.1), nn.Linear(3, 2))
"""
FORWARD = MODEL + "step = mp.no_grad()(lambda x: model(x))\n"
TRAINING = f"""{MODEL}
optimizer = mp.optim.AdamW(model.parameters(), 0.1)
group, first = optimizer.param_groups[0], model[0].weight
after = lambda: [list(model.parameters()), list(optimizer.state.values())]
def step(x):
    optimizer.zero_grad()
    loss = model(x).square().sum()
    loss.backward()
    optimizer.step()
    return loss
"""
MOMENTUM = TRAINING.replace("AdamW(model.parameters(), 0.1", "SGD(model.parameters(), 0.01, 0.9")
OBJECT = """
class Base:
    k = 2
    def scale(self, x): return x * self.k
class Kind(Base): pass
o = Kind()
step = lambda x: o.scale(x)
"""
HELPER = "def f(x, k=2, *, j=1): return x * k + j\nstep = lambda x: f(x)"
TENSOR = "step = lambda x: (x * w, w.stride(), w.requires_grad)"
PAIR = "y = x + 1\nargs = lambda: (x, y)\ndef step(a, b): a.add_(1); return a * b, a is b"
INDEX = """
i = mp.tensor([0, 1]); args = lambda: (i,)
def step(i): w.add_(1); return x[i + 1] + w[:2]
"""
ROWS = "X = mp.arange(40.0).view(10, 4); at = itertools.cycle(range(8))\n"
ROWS += "args = lambda: (X[(i := next(at)) : i + 2],)\n"

REPLAYED = {
    "k = 2\nstep = lambda x: x * k": [
        *["k = 3", "k = 2.0", "k = True", "del k", "k = w + 1", "k = np.float32(5)"],
    ],
    "k = 0.0\nstep = lambda x: (x + 1) / k": ["k = -0.0", "k = math.nan"],
    "step = lambda x: x * abs(-2)": ["abs = lambda v: 7"],
    "step = lambda x: x * math.tau": ["math = Box(tau=1)"],
    "m = types.ModuleType('m'); m.k = 2\nstep = lambda x: x * m.k * getattr(m, 'j', 1)": [
        *["m.k = 3", "m.j = 5", "m.__getattr__ = lambda name: 9"],
    ],
    "def step(x):\n import replay_settings\n return x * replay_settings.k": [
        *["sys.modules['replay_settings'].k = 3", "sys.modules['replay_settings'] = Box(k=4)"],
    ],
    "def step(x):\n from replay_settings import k\n return x * k": [
        "sys.modules['replay_settings'].k = 3"
    ],
    "def make(k):\n def put(v):\n  nonlocal k; k = v\n return lambda x: x * k, put\n"
    "step, put = make(2)": ["put(3)", "del step.__closure__[0].cell_contents"],
    "make = lambda k: lambda x: x * k\nf = make(2)\nstep = lambda x: f(x)": ["f = make(3)"],
    HELPER: [
        *["f.__defaults__ = (5,)", "f.__kwdefaults__['j'] = 4", "f = mp.neg"],
        *["f.__code__ = (lambda x, k, *, j: x - k).__code__"],
        *["step.__code__ = (lambda x: -x).__code__"],
    ],
    "def step(x): return x * step.k\nstep.k = 2": ["step.k = 3"],
    "def step(x, k=[2]): return x * k[0]": ["step.__defaults__[0][0] = 3"],
    OBJECT: [
        *["o.k = 3", "Kind.k = 3", "Base.k = 3", "o.scale = mp.neg", "o.__dict__ = {'k': 7}"],
        *["Kind.scale = lambda self, x: -x", "Base.scale.__code__ = (lambda s, x: -x).__code__"],
        *["o.__class__ = type('Other', (Base,), {'k': 5})", "Kind.k = property(lambda s: 4)"],
        *["Kind.__bases__ = (type('Other', (Base,), {'k': 5}),)", "del Base.k"],
        "Kind.__getattribute__ = lambda s, n: 8 if n == 'k' else object.__getattribute__(s, n)",
    ],
    OBJECT + "Kind.scale = lambda self, x: super(Kind, self).scale(x) + 1": [
        *["Base.scale = lambda self, x: -x", "o.k = 4"],
    ],
    "class S:\n __slots__ = 'k', 'j'\no = S(); o.k = 2\n"
    "step = lambda x: x * o.k + hasattr(o, 'j')": ["o.k = 3", "o.j = 0", "del o.k"],
    "class P:\n v = 2\n k = property(lambda s: s.v)\no = P()\nstep = lambda x: x * o.k": ["o.v = 3"],
    "class D:\n v = 2\n def __get__(self, o, c): return self.v\nclass P: k = D()\n"
    "step = lambda x: x * P().k": ["vars(P)['k'].v = 3"],
    "class cp(property):\n def __get__(s, o, c): return s.fget(c)\nclass P:\n v = 2\n"
    " k = cp(lambda c: c.v)\nstep = lambda x: x * P.k": ["P.v = 3", "vars(P)['k'].__init__(lambda c: 5)"],
    OBJECT + "def step(x): B = Kind.__mro__[1]; return x * B.k": ["Base.k = 3"],
    "a, g = Box(k=2), math\ndef step(x):\n global g; k = (g := a).k; g = math; return x * k": ["a.k = 3"],
    "g = mp.Generator(); g.k = 2\nstep = lambda x: x * g.k": ["g.k = 3"],
    "i, j, k = (mp.tensor([n]) for n in (0, 9, 0)); after = lambda: x[k]\n"
    "def step(x): t = j.clone(); j.copy_(i); k.copy_(t); j.data; i.copy_(t * 0)": ["j.fill_(9)"],
    "class M(type): k = 2\nclass C(metaclass=M): pass\nstep = lambda x: x * C.k": [
        *["M.k = 3", "C.k = 4"],
    ],
    "class C:\n k = 2\n @classmethod\n def f(c): return c.k\nstep = lambda x: x * C.f()": ["C.k = 3"],
    "class A(dict): __getattr__ = dict.__getitem__\no = A(k=2)\nstep = lambda x: x * o.k": [
        *["o['k'] = 3", "o.k = 4"],
    ],
    "class A(dict):\n def __init__(s): s.__dict__ = s\no = A(); o.k = 2\n"
    "step = lambda x: x * o.k": ["o['k'] = 3"],
    "class W:\n def __getattr__(s, n): return getattr(inner, n)\no, inner = W(), Box(k=2)\n"
    "step = lambda x: x * o.k": ["inner.k = 3", "o.k = 4"],
    "class G(Box):\n def __getattribute__(s, n): return super().__getattribute__(n.lower())\n"
    "o = G(k=2)\nstep = lambda x: x * o.K": ["o.k = 3"],
    "o = Box(k1=2, k2=3); n = 1\nstep = lambda x: x * getattr(o, f'k{n}')": ["o.k1 = 5", "n = 2"],
    "o = Box(k=2)\nstep = lambda x: x * sum(vars(o).values())": ["o.k = 3", "o.j = 1"],
    "o = Box(k=2)\nstep = lambda x: x * len(o.__dict__)": ["o.j = 1"],
    "o = Box(k=2)\nstep = lambda x: x * int('{0.k}'.format(o))": ["o.k = 3"],
    "o = Box(a=Box(k=2)); f = operator.attrgetter('a.k')\nstep = lambda x: x * f(o)": ["o.a.k = 3"],
    "o = Box(k=2)\nstep = lambda x: x * sum(map(getattr, [o], ['k']))": ["o.k = 3"],
    "o = Box()\ndef step(x):\n try: return x * o.k\n except AttributeError: return x": ["o.k = 3"],
    "@dataclasses.dataclass\nclass C: k: int\no = C(2)\n"
    "def step(x):\n match o:\n  case C(k): return x * k": ["o.k = 3"],
    "o = Box()\nstep = lambda x: x * bool(o)": ["Box.__len__ = lambda self: 0"],
    "o = Box()\nstep = lambda x: (x + 1, type(o).__name__)": ["Box.__name__ = 'Crate'"],
    "class A(abc.ABC): pass\no = Box()\nstep = lambda x: x * isinstance(o, A)": ["A.register(Box)"],
    "class I(Box):\n def __index__(s): return s.k\no = I(k=1)\nstep = lambda x: x[o]": ["o.k = 2"],
    "class N(float): pass\nk = N(2)\nstep = lambda x: x * k": ["k = N(3)"],
    "class E(enum.Enum): A = 2; B = 3\ne = E.A\nstep = lambda x: x * e.value": ["e = E.B"],
    "o = types.SimpleNamespace(k=2)\nstep = lambda x: x * o.k": ["o.k = 3"],
    "T = collections.namedtuple('T', 'k'); o = T([2])\nstep = lambda x: x * o.k[0]": [
        *["o.k[0] = 3", "o = T([4])"],
    ],
    "c = [2, 3]\nstep = lambda x: x * c[-1]": ["c[1] = 4", "c.append(5)", "c.reverse()", "c.clear()"],
    "c = []\nstep = lambda x: x * len(c)": ["c.append(1)", "c = 'ab'"],
    "c = {'a': 2, 'b': 3}\nstep = lambda x: x * [*c.values()][0] * c.get('b', 7)": [
        *["c['a'] = 4", "c['a'] = c.pop('a')", "c['z'] = c.pop('b')"],
    ],
    "c = collections.OrderedDict(a=2, b=3)\nstep = lambda x: x * [*c.values()][0]": [
        "c.move_to_end('a')"
    ],
    "c = collections.deque([2, 3])\nstep = lambda x: x * c[0]": ["c.rotate()"],
    "c = {2}\nstep = lambda x: x * (3 in c)": ["c.add(3)"],
    "c = collections.ChainMap({}, {'k': 2})\nstep = lambda x: x * c['k']": ["c.maps[1]['k'] = 3"],
    "c = collections.UserList([1, 2])\nstep = lambda x: x * c[0]": ["c[0] = 3"],
    "d = {'k': 2}; c = types.MappingProxyType(d)\nstep = lambda x: x * c['k']": ["d['k'] = 3"],
    "d = {'k': 2}; get = d.get\nstep = lambda x: x * get('k')": ["d['k'] = 3"],
    "a, b = Box(), Box(); c = {a: 2, b: 3}\nstep = lambda x: x * c[a]": ["a = b"],
    "a, b = Box(), Box(); c = {id(a): 2, id(b): 3}\nstep = lambda x: x * c[id(a)]": ["a = b"],
    "a, b = Box(), Box(); c = {id(a): 2, id(b): 3}\ndef step(x): o = a; return x * c[id(o)]": ["a = b"],
    "a, b = [], []\ndef step(x): a.append(1); n = len(b); a.pop(); return x * n": ["b = a"],
    "f = functools.partial(mp.add, other=2)\nstep = lambda x: f(x)": ["f.keywords['other'] = 3"],
    "o = Box(k=2); r = weakref.ref(o)\nstep = lambda x: x * (r().k if r() else 9)": [
        *["o.k = 3", "del o"],
    ],
    "v = contextvars.ContextVar('v', default=[2])\nstep = lambda x: x * v.get()[0]": [
        *["v.set([3])", "v.get()[0] = 4"],
    ],
    "o = threading.local(); o.k = 2\nstep = lambda x: x * o.k": ["o.k = 3"],
    "s = slice(0, 2)\nstep = lambda x: x[s] + 1": ["s = slice(1, 3)"],
    "@contextlib.contextmanager\ndef scale(): yield k\nk = 2\n"
    "def step(x):\n with scale() as s: return x * s": ["k = 3"],
    "k = 2\ninner = mp.compile(lambda x: x * k)\nstep = lambda x: inner(x) + 1": ["k = 3"],
    "k = 2\nclass Scale(mp.autograd.Function):\n forward = staticmethod(lambda ctx, x: x * k)\n"
    "step = lambda x: Scale.apply(x)": ["k = 3", "Scale.forward = staticmethod(lambda c, x: -x)"],
    # Side effects that leave no trace in a calm call.
    "o = Box(done=True); after = lambda: o.done\ndef step(x): o.done = True; return -x": [
        *["o.done = False", "del o.done; after = lambda: hasattr(o, 'done')"],
    ],
    "done = 1; after = lambda: done\ndef step(x):\n global done; done = 1; return -x": ["done = 0"],
    "c = []; after = lambda: c\ndef step(x): c.clear(); return -x": ["c.append(1)"],
    "c = set(); after = lambda: len(c)\ndef step(x): c.add(1); return -x": ["c.clear()"],
    "o = Box(); after = lambda: o.last\ndef step(x): o.last = x; return -x": ["x = x + 1"],
    "o = Box(); after = lambda: o.k\ndef step(x): setattr(o, 'k', 1); return -x": ["o.k = 2"],
    "after = lambda: w\ndef step(x): w.grad = None; return -x": ["w.grad = x + 1"],
    "after = lambda: w\ndef step(x): w.requires_grad_(False); return -x": ["w.requires_grad_()"],
    MODEL + "after = lambda: model[1].training\ndef step(x): model.eval(); return model(x)": [
        "model.train()"
    ],
    "log = logging.Logger('l', 30); seen = []; after = lambda: len(seen)\n"
    "log.addFilter(seen.append)\ndef step(x): log.info('hello'); return -x": [
        "log.setLevel(10); log._cache.clear()"
    ],
    # Arguments.
    "k = 2; args = lambda: (x, k)\nstep = lambda x, k=5: x * k": [
        *["k = 3", "k = 2.0", "args = lambda: (x,)"],
    ],
    "args = lambda: ({'a': [x + 1], 'k': k},); k = 2\nstep = lambda b: b['a'][-1] * b['k']": [
        *["k = 3", "args = lambda: ({'a': [x, w], 'k': 2},)"],
    ],
    "args = lambda: (Box(x=x + 1, k=k),); k = 2\nstep = lambda b: b.x * b.k": ["k = 3"],
    "args = lambda: (x, f); f = mp.neg\nstep = lambda x, f: f(x)": ["f = mp.exp"],
    PAIR: ["y = x", "y = x.detach()", "y = x[:]", "y = x.clone()", "y = x.data"],
    PAIR.replace("y = x + 1", "y = x"): ["y = x + 1", "y = x.detach()"],
    PAIR.replace("y = x + 1", "y = x.clone()"): ["y.mul_(3)", "y.copy_(x)"],
    PAIR.replace("y = x + 1", "z = mp.arange(8.0); x, y = z[:4], z[4:]"): ["y = z[2:6]"],
    "def step(x): w.add_(1); return x + w": ["x = w", "x = w.flip(0)", "x = w.view(4)"],
    # Tensors.
    TENSOR: [
        *["w.mul_(2)", "w = w + 1", "w.data = w + 1", "w.data.mul_(3)", "w = w.half()"],
        *["w = mp.ones(1)", "w = mp.arange(8.0)[::2]", "w.requires_grad_()", "w.unsqueeze_(0)"],
        *["w = mp.arange(8.0)[4:]", "w = nn.Parameter(w)", "w = w.view(mp.int32)"],
        *["w = w.int().view(mp.float32)", "w = w.cpu() + 1", "w.stride = lambda: 'mine'"],
        *["w.view(mp.int32).zero_()", "x = x.view(1, 4)", "x = x.long()"],
        "w = w.as_subclass(type('Mine', (mp.Tensor,), {}))",
    ],
    "w = mp.arange(8.0)[1:5]\nstep = lambda x: x * w": ["w = w._base[2:6]", "w = mp.ones(9)[1:5]"],
    "w.k = 2\nstep = lambda x: x * w.k * getattr(x, 'j', 1)": ["w.k = 3", "x.j = 5"],
    "w.grad = x + 1\nstep = lambda x: x * w.grad": ["w.grad.mul_(2)", "w.grad = -x", "w.grad = None"],
    "a = np.ones((), 'f4'); k = mp.from_numpy(a)\nstep = lambda x: x * k": ["a[...] = 3", "k.add_(1)"],
    "k = mp.ones(4, device='cpu')\nstep = lambda x: x * k.to(x.device)": ["k.numpy()[1] = 3"],
    "step = lambda x: x.sin()": ["mp.Tensor.sin = mp.cos"],
    "step = lambda x: x + 1": ["mp.Tensor.__add__ = mp.sub"],
    "step = lambda x: F.relu(x - 2)": ["F.relu = mp.abs"],
    INDEX: ["i = mp.tensor([2, 1])", "i = mp.tensor([3, 0])", "i.add_(3)", "i[0] = -6", "i[0] = -3"],
    "i = mp.tensor([0, 1])\nstep = lambda x: x[mp.cat([i, i])]": ["i.add_(1)", "i.add_(3)"],
    "i = mp.tensor(1)\nstep = lambda x: x[i] + 1": ["i.add_(1)", "i.add_(9)"],
    "i = mp.tensor([-4])\ndef step(x): i.add_(1); return x[i]": ["pass"],
    "i = mp.tensor([0]); after = lambda: x[j]\ndef step(x): j.copy_(i * 2)\nj = i + 0": ["i += 2"],
    "i = mp.tensor([2])\nstep = lambda x: mp.tensor([7]) // i": ["i.zero_()"],
    ROWS + "step = lambda b: (b * 2, b[1])": ["X = X.t().contiguous().t()", "X = -X[1:]"],
    ROWS + "after = lambda: X\nstep = lambda b: b[1].add_(b[0])": ["X = X + 1"],
    "w.requires_grad_(); after = lambda: (w, w._version, old)\nold = w.detach()\n"
    "def step(x): (w * w * x).sum().backward(); w.data -= 0.1 * w.grad; w.grad = None": [
        *["old = w.detach()", "held = (w * w).sum(); after = held.backward"],
    ],
    "after = lambda: (w, w._version, old, old._version)\nold = w.detach()\n"
    "def step(x): d = w.detach(); d += 1; w.data = w + x; w.add_(1); return d, w[1:], w.detach()": [
        *["old = w.detach()", "x = w", "w = w[:]"],
    ],
    "after = lambda: (w, x)\ndef step(x): w.data, x.data = x.data, w.data; return w.add_(1)": ["x = w"],
    # Modes.
    "w.requires_grad_()\nstep = lambda x: x @ w + mp.ones(1)": [
        *["stack.enter_context(mp.no_grad())", "stack.enter_context(mp.inference_mode())"],
        *["stack.enter_context(mp.autocast(x.device.type))", "mp.set_default_dtype(mp.half)"],
    ],
    "step = lambda x: mp.ones(1).is_cpu": ["stack.enter_context(mp.device('cpu'))"],
    "step = lambda x: (-x, mp.is_grad_enabled())": ["stack.enter_context(mp.no_grad())"],
    "g = mp.Generator()\nstep = lambda x: mp.rand(4, generator=g) + mp.randn(4)": [
        *["g.manual_seed(3)", "g = mp.Generator()", "mp.manual_seed(4)", "mp.rand(1)"],
    ],
    "step = mp.no_grad()(mp.autocast(x.device.type)(lambda x: x[None] @ w * k))\nk = 2": ["k = 3"],
    "from mpsarray.utils.flop_counter import FlopCounterMode\nstep = lambda x: x[None] @ w[:, None]": [
        "after = stack.enter_context(FlopCounterMode(display=False)).get_total_flops"
    ],
    "class Count(mp.overrides.TorchFunctionMode):\n n = 0\n"
    " def __torch_function__(s, f, types, a=(), k=None): s.n += f is mp.sin; return f(*a, **k or {})\n"
    "step = lambda x: mp.sin(x) * isinstance(x, Count)": [
        "c = Count(); args = lambda: (c.__enter__() and 0 or x,); after = lambda: (c.__exit__(0, 0, 0), c.n)[1]"
    ],
    "k = 2\nstep = lambda x: mp.func.vmap(lambda v: v * k + w)(x)": ["k = 3"],
    "k = 2\nstep = lambda x: mp.func.grad(lambda v: (v * v * k).sum())(x)": ["k = 3"],
    "k = 2\nstep = lambda x: mp.func.jvp(lambda v: v.sin() * k, (x,), (w,))": ["k = 3"],
    # Modules.
    "model = nn.BatchNorm1d(1, momentum=None); after = model.state_dict\n"
    "step = lambda x: model(x.add_(1)[:, None])": ["model.reset_running_stats()"],
    MODEL + "swa = mp.optim.swa_utils; after = lambda: (model[0].bias.data.add_(1), ema.state_dict())\n"
    "ema = swa.AveragedModel(model, multi_avg_fn=swa.get_ema_multi_avg_fn(0.5))\n"
    "step = lambda x: ema.update_parameters(model)": ["ema.n_averaged.zero_()", "pass"],
    "class Square(mp.autograd.Function):\n def forward(ctx, w): ctx.save_for_backward(w); return w * w\n"
    " def backward(ctx, g): return g * k * ctx.saved_tensors[0]\nk = 2; w.requires_grad_()\n"
    "after = lambda: w\nstep = lambda x: Square.apply(w).sum().backward()": ["k = 3"],
    FORWARD: [
        *["model.eval()", "model[1].p = 0.1", "model[2].negative_slope = 3", "del model[3]"],
        *["model[2] = nn.Tanh()", "model.append(nn.Tanh())", "model[0].bias = None"],
        *["model[0].weight = nn.Parameter(mp.ones(3, 4))", "model[0].weight.data.mul_(2)"],
        *["model[2].forward = mp.exp", "model.half(); x = x.half()", "model = copy.deepcopy(model)"],
        *["model[0].register_forward_hook(lambda m, a, y: -y)", "model[0].compile()"],
        *["model.register_forward_pre_hook(lambda m, a: a[0] + 1)"],
        *["model[0]._parameters['bias'] = mp.ones(3)", "vars(model[0])['bias'] = mp.ones(3)"],
        *["nn.utils.parametrize.register_parametrization(model[0], 'weight', nn.Tanh())"],
        *["model.load_state_dict({k: v * 2 for k, v in model.state_dict().items()})"],
        *["nn.Linear.forward = lambda self, x: x @ -self.weight.T"],
    ],
    FORWARD + "k = 2; h = model[0].register_forward_hook(lambda m, a, y: y * k)": [
        *["h.remove()", "k = 3"],
    ],
    TRAINING: [
        *["group['lr'] = 0.5", "group['betas'] = 0.5, 0.6", "group['weight_decay'] = 0"],
        *["group['amsgrad'] = True", "group['maximize'] = True", "optimizer.state.clear()"],
        *["group['lr'] = mp.tensor(0.3)", "group['lr'] = mp.tensor(0.3, device='cpu')"],
        *["optimizer.state[first]['step'].fill_(100)", "del optimizer.state[first]"],
        *["optimizer.state[first]['exp_avg'] = mp.ones(3, 4)", "group['params'].pop()"],
        *["group['params'].reverse()", "first.requires_grad_(False)", "optimizer.step()"],
        *["first.register_hook(lambda g: g * 0)", "first.data = first * 2", "model.zero_grad()"],
        *["optimizer.load_state_dict(copy.deepcopy(optimizer.state_dict())); optimizer.step()"],
        *["optimizer = mp.optim.AdamW(model.parameters(), 0.3)", "optimizer.step = lambda: 0"],
        *["optimizer.zero_grad = lambda: 0", "w.grad = w + 1; optimizer.add_param_group({'params': w})"],
        *["optimizer.register_step_post_hook(lambda *a: first.data.mul_(0.5))"],
        *["model[3].register_full_backward_hook(lambda m, i, o: (-i[0],))"],
        *["kept = first.grad; after = lambda: kept", "x.requires_grad_(); after = lambda: x"],
        *["held = (first * first).sum(); after = held.backward"],
    ],
    TRAINING.replace(
        "optimizer.step()", "nn.utils.clip_grad_norm_(model.parameters(), 1, p); optimizer.step()"
    ) + "p = math.inf": ["p = 1"],
    MOMENTUM: ["group['momentum'] = 0", "group['momentum'] = 0.5", "group['nesterov'] = True"],
    TRAINING.replace("return loss", "return loss * optimizer.param_groups[0]['lr']"): [
        "group['lr'] = 0.5"
    ],
    TRAINING.replace("    optimizer.step()", "    group['lr'] = 0.2; optimizer.step()"): [
        "group['lr'] = 0.5"
    ],
    TRAINING.replace("    optimizer.zero_grad()\n", ""): ["first.grad = None", "first.grad *= 2"],
    TRAINING.replace("    optimizer.step()", "    optimizer.step(); optimizer.step()"): ["pass"],
}  # fmt: skip

UNPROVEN = {
    "losses = []; after = lambda: losses\nstep = lambda x: losses.append(-x)": "appends to `losses`",
    "c = []; add = c.append; after = lambda: c\nstep = lambda x: add(1)": "appends to `add`",
    "n = 0\ndef step(x):\n global n; n += 1; return x * n": "assigns to `n`",
    "o = Box(n=0)\ndef step(x): o.n += 1; return x * o.n": "assigns to `o.n`",
    "def step(x): Box.n += 1; return x * Box.n\nBox.n = 0": "assigns to `Box.n`",
    "o = Box(h=w)\ndef step(x): o.h = o.h + x; return o.h": "assigns to `o.h`",
    "c = [w, x]\ndef step(x): c.reverse(); return c[0] + 1": "changes `c`",
    "c = collections.Counter()\ndef step(x): c[0] += 1; return x * c[0]": "changes `c`",
    "step = lambda x: w.add_(1) * w.sum().item()": "reads a tensor's value",
    "step = lambda x: w.add_(1) if w.sum() < 20 else -w": "reads a tensor's value",
    "def step(x): print(end=''); return -x": "calls `print`",
    "f = functools.partial(print, end='')\nstep = lambda x: f()": "calls `f`",
    "r = random.Random(0)\nstep = lambda x: x * r.random()": "calls `Random.",
    "random.seed(0)\nstep = lambda x: x * random.random()": "calls `random.random`",
    "r = np.random.default_rng(0)\nstep = lambda x: x * r.random()": "uses `r`",
    "step = lambda x: x * (time.time() > 0)": "calls `time.time`",
    "c = itertools.count()\nstep = lambda x: x * next(c)": "uses `c`",
    "c = (n for n in range(99))\nstep = lambda x: x * next(c)": "uses `c`",
    "a = np.zeros(4, 'f4'); after = lambda: a.__iadd__(1).sum()\n"
    "step = lambda x: x + mp.tensor(a)": "uses `a`",
    "b = bytearray(1); after = lambda: b.append(0)\nstep = lambda x: x * len(b)": "uses `b`",
    "o = Box(k=1); after = lambda: setattr(o, 'k', o.k + 1); get = getattr\n"
    "step = lambda x: x * get(o, 'k')": "calls `get`",
    "k = 0; after = lambda: globals().update(k=k + 1)\n"
    "step = lambda x: x * globals()['k']": "calls `globals`",
    "step = lambda x: x * eval('w.add_(1)')": "defines a class",
    "f = functools.cache(lambda: w + 1); after = lambda: f().add_(1)\n"
    "step = lambda x: x * f()": "calls `f`",
    "lock = threading.Lock()\ndef step(x):\n with lock: return -x": "uses `lock`",
    "def step(x): t = threading.Thread(target=w.add_, args=(1,)); t.start(); t.join()\n"
    "after = lambda: w": "not replayed",
    "n = itertools.count(); args = lambda: (x, next(n))\n"
    "step = lambda x, step: x * step": "`step` changes at each call: pass it as a tensor",
    "n = itertools.count(1); args = lambda: (mp.ones(next(n)),)\n"
    "step = lambda x: x * 2": "`x.shape` changes at each call",
    "def step(x): mp.manual_seed(1); return mp.rand(4)": "calls `manual_seed`",
    "step = lambda x: x * mp.rand(4, device='cpu').to(x.device)": "draws random numbers on the CPU",
    "k = mp.ones((), device='cpu')\nstep = lambda x: x * k.add_(1)": "writes to `k`",
    "k = mp.ones((), device='cpu')\nstep = lambda x: x * k.data.add_(1)": "writes to `k`",
    "step = lambda x: mp.ones(2, device='cpu')": "not on the GPU",
    "def step(x): w.data = w.unsqueeze(0) + 1; return -w": "changes the memory",
    "step = lambda x: (w.add_(1), w._version)": "calls `_version`",
    "w.requires_grad_(); w.register_hook(lambda g: g * next(n)); n = itertools.count()\n"
    "after = lambda: w\nstep = lambda x: (x * w).sum().backward()": "not replayed",
    "w.requires_grad_(); args = lambda: (w * 2,); after = lambda: w\n"
    "step = lambda h: h.sum().backward()": "has a history",
    "c = []; after = lambda: len(c)\nclass D:\n def __del__(s): c.append(1)\n"
    "def step(x): D(); return -x": "appends to `c`",
    "step = lambda x: [*(lambda: x + 1, 1)][1:] + [(n for n in ())] and (lambda: 0)\n"
    "show = callable": "returns a function",
    ROWS + "step = lambda b: b * b.storage_offset()": "`b.storage_offset()` changes",
    ROWS + "step = lambda b: b.as_strided((2,), (1,), 3) + 1": "changes at each call",
    ROWS + "step = lambda b: b + X[0]": "changes at each call",
    TRAINING.replace(
        "    optimizer.step()", "    group['lr'] *= 2; optimizer.step(); group['lr'] /= 2"
    ): "changes an optimizer's options for one step",
    TRAINING.replace("return loss", "return loss * optimizer.state[first]['step']"): "writes to",
    TRAINING.replace("return loss", "schedule.step(); return loss * group['lr']")
    + "schedule = mp.optim.lr_scheduler.StepLR(optimizer, 9)": "steps a scheduler",
    TRAINING.replace("optimizer.zero_grad()", "schedule.step(); optimizer.zero_grad()")
    + "schedule = mp.optim.lr_scheduler.StepLR(optimizer, 7)": "before an optimizer",
}  # fmt: skip


@pytest.fixture
def run(monkeypatch):
    """Runs a case, and undoes what it has done to the library."""

    def attempt(function):
        try:
            return function()
        except Exception as error:
            return type(error)

    def run(source, change):
        states = []

        def program(compile):
            with contextlib.ExitStack() as stack:
                patch = stack.enter_context(monkeypatch.context())
                patch.setitem(sys.modules, "replay_settings", types.ModuleType("replay_settings"))
                sys.modules["replay_settings"].k = 2
                for owner, name in [
                    *[(mp.Tensor, "sin"), (mp.Tensor, "__add__")],
                    *[(mp.nn.functional, "relu"), (mp.nn.Linear, "forward")],
                ]:
                    if f".{name} =" in change:
                        patch.setattr(owner, name, getattr(owner, name))
                stack.callback(mp.set_default_dtype, mp.get_default_dtype())
                space = {"__builtins__": builtins, "__name__": "case", "stack": stack}
                patch.setitem(sys.modules, "case", types.ModuleType("case"))
                exec(builtins.compile(PRELUDE + textwrap.dedent(source), "case.py", "exec"), space)
                step = compile(space["step"])
                show = space.get("show", lambda result: result)
                for count in range(2 * CALM):
                    if count == CALM:
                        states.append(getattr(step, "explain", str)())
                        exec(change, space)
                    call = lambda: show(step(*space["args"]()))  # noqa: E731
                    yield call() if count < CALM else attempt(call)
                    yield attempt(space["after"])

        [step] = compare(program)
        return step, states[-1]

    return run


@pytest.mark.parametrize(
    ("source", "change"),
    [
        pytest.param(source, change, id=f"{number} {change}")
        for number, (source, changes) in enumerate(REPLAYED.items())
        for change in changes
    ],
)
def test_a_change_reaches_a_function_that_is_being_replayed(run, source, change):
    assert run(source, change)[1] == "replayed"


@pytest.mark.parametrize(("source", "reason"), UNPROVEN.items(), ids=UNPROVEN.values())
def test_what_cannot_be_proven_runs_its_python_and_says_why(run, source, reason):
    step, _ = run(source, "pass")
    assert step.statistics.replays == 0
    assert reason in step.explain()
