"""Subclasses of `Tensor`, beside PyTorch's."""

import copy
import inspect
import pickle
import threading

import pytest
import torch

import mpsarray as mp
from mpsarray.core import subclasses
from mpsarray.core.nested import tensors_of
from mpsarray.testing import layouts, table
from mpsarray.testing.cases import Case, ignore_warnings, realised

pytestmark = pytest.mark.usefixtures("backend")


class Image(mp.Tensor):
    pass


@pytest.fixture(autouse=True)
def unchecked():
    """Each test starts with the public functions as they are before any hook exists."""
    watch = subclasses._OPS
    watch._holders.clear()
    while watch._patience:
        mp.is_grad_enabled()


def agree(program):
    assert list(program(mp)) == list(program(torch))


def logging_class(xp, log):
    class Logged(xp.Tensor):
        @classmethod
        def __torch_function__(cls, func, types, args=(), kwargs=None):
            log.append(func)
            return super().__torch_function__(func, types, args, kwargs)

    return Logged


@pytest.mark.parametrize("has_hook", [False, True])
def test_results_keep_their_class(has_hook):
    def program(xp):
        cls = logging_class(xp, []) if has_hook else type("Logged", (xp.Tensor,), {})
        child = type("Child", (cls,), {})
        x, plain = xp.ones(2, 2).as_subclass(cls), xp.ones(2, 2)
        results = [x + 1, 1 - x, plain * x, x[0], x.T, x.data, x.detach(), x.long(), *x, x > 0]
        results += [xp.cat([plain, x]), xp.zeros_like(x), x.new_ones(1), *x.max(0), x.sum()]
        results += [xp.nn.functional.linear(plain, x), x + plain.as_subclass(child), plain + 1]
        results += [x.clone().add_(1), x.as_subclass(xp.Tensor) + 1]
        results += [xp.nn.Parameter(plain) + 1, xp.tensor(x.tolist()), plain[x.long()]]
        with xp._C.DisableTorchFunctionSubclass():
            results += [x + 1, x[0], xp.zeros_like(x)]
        yield repr(x), repr(xp.nn.Parameter(plain))
        yield [(type(result).__name__, result.tolist()) for result in results]
        with pytest.raises(TypeError):
            xp.add(x, plain.as_subclass(type("Other", (xp.Tensor,), {})))

    agree(program)


def test_every_op_keeps_the_class():
    lost = set()
    for row in table.rows():
        case = Case(row, mp.float32 if mp.float32 in row.dtypes else row.dtypes[-1], 0)
        if case.call.arrays() and row.name not in (
            "tensor",
            "from_numpy",
            "from_mlx",
            "Tensor.to_mlx",
        ):
            call = realised(case.call, lambda x: layouts.upload(x).as_subclass(Image))
            with ignore_warnings():
                results = tensors_of(case.apply(case.op, call))
            lost |= {row.name for result in results if type(result) is not Image}
    assert lost == set()


def test_a_hook_sees_each_outermost_public_call_once():
    def program(xp):
        log, plain, F, T = [], xp.ones(2, 2), xp.nn.functional, xp.Tensor
        x = xp.ones(2, 2).as_subclass(logging_class(xp, log))
        for call, func in [
            (lambda: xp.stack([plain, x]), xp.stack),
            (lambda: xp.add(plain, other=x), xp.add),
            (lambda: F.layer_norm(x, (2,)), F.layer_norm),
            (lambda: F.cross_entropy(x, plain), F.cross_entropy),
            (lambda: xp.linalg.norm(x), xp.linalg.norm),
            (lambda: plain.copy_(x), T.copy_),
            (lambda: x.to(xp.float16), T.to),
            (lambda: plain + x, T.add),
            (lambda: plain @ x, T.matmul),
            (lambda: 1 - x, T.__rsub__),
            (lambda: x[0], T.__getitem__),
            (lambda: x.shape, T.shape.__get__),
            (lambda: setattr(x, "requires_grad", True), T.requires_grad.__set__),
            (lambda: repr(x), T.__repr__),
        ]:
            log.clear()
            call()
            assert log == [func]
        yield [xp.overrides.has_torch_function((t,)) for t in (x, plain, xp.nn.Parameter(plain))]
        assert x.__add__("text") is NotImplemented

    agree(program)


def test_a_hook_sees_every_op_of_the_table():
    log, unseen = [], set()
    cls = logging_class(mp, log)
    for row in table.rows():
        case = Case(row, mp.float32 if mp.float32 in row.dtypes else row.dtypes[-1], 0)
        if case.call.arrays() and not row.via:
            call = realised(case.call, lambda x: layouts.upload(x).as_subclass(cls))
            log.clear()
            with ignore_warnings():
                case.apply(case.op, call)
            if len(log) != 1:
                unseen.add(row.name)
    assert unseen == {"as_tensor", "asarray", "from_dlpack", "is_tensor", "nn.utils.get_total_norm"}


def test_a_hook_may_change_the_result_and_gradients_stay_plain():
    def program(xp):
        class Shifted(xp.nn.Parameter):
            @classmethod
            def __torch_function__(cls, func, types, args=(), kwargs=None):
                with xp._C.DisableTorchFunctionSubclass():
                    result = func(*args, **kwargs or {})
                return result + 10 if func in (xp.mul, xp.Tensor.mul) else result

        class Quiet(xp.Tensor):
            __torch_function__ = xp._C._disabled_torch_function_impl

        weight, x = Shifted(xp.full((2,), 3.0)), xp.ones(2, requires_grad=True)
        tagged = xp.ones(2).as_subclass(type("Tagged", (xp.Tensor,), {}))
        y = x * weight + (x * tagged).as_subclass(xp.Tensor)
        y.sum().backward()
        yield y.tolist(), x.grad.tolist(), type(x.grad).__name__, weight.grad.tolist()
        leaf = xp.Tensor._make_subclass(Quiet, y, True)
        yield type(leaf).__name__, leaf.is_leaf, leaf.requires_grad, type(leaf + 1).__name__
        parameter = xp.nn.Parameter(tagged)
        yield type(parameter).__name__, isinstance(parameter, xp.nn.Parameter)
        layer = xp.nn.Linear(2, 2, bias=False)
        layer.bias = parameter
        yield len(list(layer.parameters())), type(layer.double()(x.double())).__name__

    agree(program)


def test_a_function_of_ones_own_can_offer_its_call():
    class Duck:
        @classmethod
        def __torch_function__(cls, func, types, args=(), kwargs=None):
            return (func, types, kwargs) if kwargs else NotImplemented

    handle = mp.overrides.handle_torch_function
    assert handle(len, [1, Duck()], 1, key=2) == (len, (Duck,), {"key": 2})
    with pytest.raises(TypeError, match=r"no implementation.*Duck"):
        handle(len, [Duck()])


def test_ordinary_calls_are_checked_only_while_a_hook_has_an_instance():
    code, signature = mp.add.__code__, inspect.signature(mp.add)
    image = Image([1.0]) + 1
    assert mp.add.__code__ is code
    logged = image.as_subclass(logging_class(mp, []))
    assert mp.add.__code__ is not code
    assert inspect.signature(mp.add) == signature
    del logged
    for _ in range(1000):
        mp.add(image, 1)
    assert mp.add.__code__ is code


@pytest.mark.parametrize("has_hook", [False, True])
def test_a_model_trains_with_a_subclass_among_its_parameters(has_hook):
    def train(cls):
        mp.manual_seed(0)
        model = mp.nn.Sequential(mp.nn.Linear(2, 3), mp.nn.BatchNorm1d(3), mp.nn.Linear(3, 1))
        model[0].bias = mp.nn.Parameter(mp.ones(3).as_subclass(cls))
        optimizer = mp.optim.AdamW(model.parameters(), 0.1)
        for _ in range(3):
            model(mp.randn(4, 2).as_subclass(cls)).square().mean().backward()
            mp.nn.utils.clip_grad_norm_(model.parameters(), 1)
            optimizer.step()
        assert (type(model[0].weight), type(model[0].weight.grad)) == (mp.nn.Parameter, mp.Tensor)
        return [tensor.tolist() for tensor in model.state_dict().values()]

    assert train(logging_class(mp, []) if has_hook else Image) == train(mp.Tensor)


def test_disabling_holds_for_one_thread():
    image, found = Image([1.0]), []
    with mp._C.DisableTorchFunctionSubclass():
        thread = threading.Thread(target=lambda: found.append(type(image + 1)))
        thread.start()
        thread.join()
    assert found == [Image]


def test_the_class_survives_copies_and_new_data():
    image = Image([1.0, 2.0])
    image.data = mp.ones(1, 3)
    image.squeeze_()
    for twin in (image, copy.copy(image), copy.deepcopy(image), pickle.loads(pickle.dumps(image))):
        assert type(twin * 2) is Image
    plain = mp.ones(3)
    plain.data = image
    assert type(plain * 2) is mp.Tensor


def test_what_cannot_be_honoured_is_refused():
    with pytest.raises(NotImplementedError, match="__torch_dispatch__"):
        type("Low", (mp.Tensor,), {"__torch_dispatch__": None})([1.0])
    with pytest.raises(TypeError, match="subclass of Tensor"):
        mp.ones(1).as_subclass(int)
