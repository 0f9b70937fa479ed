"""Gradients through views and in-place writes, against PyTorch's."""

import numpy as np
import pytest
import torch
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

import mpsarray as mp
from mpsarray.backends.strided import overlaps_itself
from tests.switches import primitives_run
from tests.view_steps import steps

SHAPES = st.lists(st.integers(1, 4), max_size=3).map(tuple)


def values(tensor):
    return np.array(tensor.tolist()).reshape(tuple(tensor.shape))


def assert_same(ours, theirs, like):
    """An absent gradient is zeros: either library may know that an input had no effect."""
    got, want = [np.zeros(tuple(like.shape)) if g is None else values(g) for g in (ours, theirs)]
    # Second derivatives cancel, so single precision can only show a gradient that went astray.
    bound = 1e-9 if ours is not None and ours.real.element_size() == 8 else 2e-3
    np.testing.assert_allclose(got, want, rtol=0, atol=bound * np.abs(want).max(initial=1))


def squashed(tensor):
    """A new dense tensor that has curvature, cannot overflow, and saves no alias of `tensor`."""
    copy = tensor.clone().contiguous()
    return 2 * copy / (1 + (copy * copy.conj()).real)


def two_orders(xp, results, weights, leaves):
    """The gradients of a weighted sum of squares, then those of the squares of those."""

    def gradients(terms):
        loss = sum((term * term.conj()).real.sum() for term in terms if term is not None)
        if not getattr(loss, "requires_grad", False):
            return [None] * len(leaves)
        return xp.autograd.grad(loss, leaves, create_graph=True, allow_unused=True)

    first = gradients([result * weight for result, weight in zip(results, weights, strict=True)])
    return [*first, *gradients(first)]


class ViewsAndWrites(RuleBasedStateMachine):
    """Each pair is an mpsarray tensor and the PyTorch tensor that has been through the same."""

    def __init__(self, is_complex, precision):
        super().__init__()
        self.is_complex, self.precision, self.pairs, self.leaves = is_complex, precision, [], []
        self.rng = np.random.default_rng(0)

    def fresh(self, shape, requires_grad=False, is_complex=None):
        array = self.rng.integers(-3, 4, shape) / 2
        dtype = self.precision
        if self.is_complex if is_complex is None else is_complex:
            array = array + 0.5j * self.rng.integers(-3, 4, shape)
            dtype = np.promote_types(dtype, np.complex64)
        array = np.array(array, dtype)
        pair = [xp.tensor(array, requires_grad=requires_grad) for xp in (mp, torch)]
        if requires_grad:
            self.leaves.append(pair)
        return pair

    def some(self, data):
        return data.draw(st.sampled_from(self.pairs[::-1]))

    def keep(self, function, pair):
        result = [function(tensor) for tensor in pair]
        if 0 < result[0].numel() <= 200:
            self.pairs.append(result)

    @initialize(shape=SHAPES, kind=st.sampled_from(["dense", "turned", "gaps"]), grad=st.booleans())
    def base(self, shape, kind, grad):
        if kind == "gaps":  # A base that is no view, yet skips elements of its storage.
            # PyTorch's own gradients fail for the real part of a base that has an offset.
            self.keep(lambda t: t[..., int(not t.is_complex())].detach(), self.fresh((*shape, 3)))
        else:
            order = tuple(range(len(shape)))[:: 1 if kind == "dense" else -1]
            self.keep(lambda t: t.permute(order) * 2, self.fresh(shape, grad))
        self.fresh((), True)

    @rule(data=st.data(), depth=st.integers(1, 2))
    def view(self, data, depth):
        pair = self.some(data)
        for _ in range(depth):
            step = data.draw(steps(tuple(pair[0].shape), backward=False))
            pair = [step(tensor) for tensor in pair]
        self.keep(lambda t: t, pair)

    @rule(data=st.data(), part=st.sampled_from(["real", "imag", "pairs"]))
    def part(self, data, part):
        pair = self.some(data)
        if pair[0].is_complex() and part == "pairs":
            self.pairs.append([mp.view_as_real(pair[0]), torch.view_as_real(pair[1])])
        elif pair[0].is_complex():
            self.keep(lambda t: getattr(t, part), pair)

    @rule(data=st.data(), size=st.integers(1, 3), stride=st.integers(0, 2))
    def strided(self, data, size, stride):
        pair = self.pairs[0]
        room = pair[0].numel() - (size - 1) * stride
        if room > 0 and pair[0].is_contiguous() and pair[1].is_contiguous():
            offset = pair[0].storage_offset() + data.draw(st.integers(0, room - 1))
            self.keep(lambda t: t.as_strided((size,), (stride,), offset), pair)

    @rule(data=st.data())
    def compute(self, data):
        self.keep(squashed, self.some(data))

    # PyTorch's own gradients fail when these are mixed with real views of complex tensors.
    @precondition(lambda self: not self.is_complex)
    @rule(data=st.data(), how=st.sampled_from(["transpose_", "unsqueeze_", "squeeze_"]))
    def view_in_place(self, data, how):
        args = {"transpose_": (0, -1), "unsqueeze_": (0,), "squeeze_": ()}[how]
        for tensor in self.some(data):
            getattr(tensor, how)(*args)

    @rule(data=st.data(), how=st.sampled_from(["detach", "data", "no_grad"]))
    def write_unseen(self, data, how):
        pair = self.some(data)
        if overlaps_itself(pair[0]._layout):
            return
        for xp, tensor in zip((mp, torch), pair, strict=True):
            with xp.set_grad_enabled(how != "no_grad"):
                {"detach": tensor.detach(), "data": tensor.data, "no_grad": tensor}[how].add_(1)

    @rule(
        data=st.data(),
        how=st.sampled_from(["copy_", "add_", "mul_", "zero_"]),
        source=st.sampled_from(["leaf", "leaf", "constant", "alias"]),
    )
    def write(self, data, how, source):
        pair = self.some(data)
        target = pair[0]
        if overlaps_itself(target._layout):
            return
        shape = tuple(target.shape)[data.draw(st.integers(0, target.ndim)) :]
        others = self.fresh(shape, source == "leaf", target.is_complex())
        if source == "alias":
            alike = [
                p for p in self.pairs if (p[0].shape, p[0].dtype) == (target.shape, target.dtype)
            ]
            others = [squashed(tensor) for tensor in data.draw(st.sampled_from(alike))]
        for tensor, other in zip(pair, others, strict=True):
            getattr(tensor, how)(*[other] * (how != "zero_"))

    @invariant()
    def values_agree(self):
        for ours, theirs in self.pairs:
            assert_same(ours, theirs, ours)
            # PyTorch takes a view for a leaf until it is asked for a history that its base gained.
            assert theirs.requires_grad == (theirs.grad_fn is not None)

    def teardown(self):
        if not self.pairs:
            return
        weights = [self.fresh(tuple(ours.shape), False, False) for ours, _ in self.pairs]
        ours, theirs = [
            two_orders(xp, *[[p[k] for p in group] for group in (self.pairs, weights, self.leaves)])
            for k, xp in enumerate((mp, torch))
        ]
        for got, want, (leaf, _) in zip(ours, theirs, self.leaves * 2, strict=True):
            assert_same(got, want, leaf)
        # Without create_graph the engine works in place, which is another path.
        results = [(t * w).real.sum() for (t, _), (w, _) in zip(self.pairs, weights, strict=True)]
        wanted = [(t * w).real.sum() for (_, t), (_, w) in zip(self.pairs, weights, strict=True)]
        for terms, k in ((results, 0), (wanted, 1)):
            (sum(terms) + self.leaves[0][k].real.sum()).backward()
        for leaf, twin in self.leaves:
            assert_same(leaf.grad, twin.grad, leaf)


@pytest.mark.parametrize("is_complex", [False, True], ids=["real", "complex"])
def test_gradients_follow_views_and_writes(backend, is_complex):
    precision = np.float64 if backend == "numpy" else np.float32
    run_state_machine_as_test(
        lambda: ViewsAndWrites(is_complex, precision),
        settings=settings(max_examples=120, stateful_step_count=16),
    )


def write_through_a_complex_view(xp, x, w):
    base = x * 1
    xp.view_as_complex(base[2:].view(2, 2))[1].mul_(xp.view_as_complex(w[:2]))
    return base


def read_a_stale_real_part(xp, x, w):
    base = xp.view_as_complex(x.view(3, 2)) * 1
    part = base.imag
    base.mul_(xp.view_as_complex(w.view(3, 2)))
    return part


def fill_a_constant_by_its_parts(xp, x, w):
    base = xp.zeros(6, dtype=xp.complex64)
    real, imag = base.real, base.imag
    real.copy_(x)
    imag[1:].copy_(w[1:] * x[1:])
    return xp.view_as_real(base) * real[:, None]


def keep_a_view_of_a_detached_base(xp, x, w):
    base = x * w
    view = base[1:]
    base.detach_().requires_grad_()
    return view


def turn_an_expanded_view_in_place(xp, x, w):
    return (x * w).expand(2, 6).t_()


def fill_a_buffer_step_by_step(xp, x, w):
    states = xp.zeros(6)
    for step in range(1, 6):
        states[step] = states[step - 1].clone() * w[step] + x[step]
    return states


@pytest.mark.parametrize(
    "program",
    [
        write_through_a_complex_view,
        read_a_stale_real_part,
        fill_a_constant_by_its_parts,
        keep_a_view_of_a_detached_base,
        turn_an_expanded_view_in_place,
        fill_a_buffer_step_by_step,
    ],
)
def test_program_has_pytorchs_gradients(backend, program):
    found = []
    for xp in (mp, torch):
        leaves = [xp.linspace(low, 1.5, 6, requires_grad=True) for low in (-1, 0.5)]
        found.append(two_orders(xp, [program(xp, *leaves)], [1.5], leaves))
    for ours, theirs in zip(*found, strict=True):
        assert_same(ours, theirs, theirs)


def test_a_reversed_view_carries_gradients_both_ways(backend):
    x, w = mp.tensor([1.0, 2, 3, 4], requires_grad=True), mp.tensor([5.0, 6], requires_grad=True)
    base = x * 1
    base[::-2].mul_(w)
    (base[::-1] * mp.tensor([1.0, 10, 100, 1000])).sum().backward()
    assert x.grad.tolist() == [1000, 600, 10, 5]
    assert w.grad.tolist() == [4, 200]


def test_parts_of_a_base_that_has_an_offset(backend):
    def program(x):
        reals = mp.zeros(8, dtype=mp.float64)[1:7].detach().copy_(x)
        pairs = mp.view_as_complex(reals[1:5].view(2, 2))
        pairs.mul_(mp.complex(x[:2], x[4:]))
        numbers = mp.zeros(7, dtype=mp.complex128)[:0:-2].detach().copy_(x[:3] * (1 + 2j))
        stale = numbers.real
        numbers.unsqueeze_(0).imag.t_()[1:, 0].mul_(x[4:])
        return reals, pairs, numbers, stale

    x = mp.linspace(-1, 2, 6, dtype=mp.float64, requires_grad=True)
    assert mp.autograd.gradcheck(program, x)
    assert mp.autograd.gradgradcheck(program, x)


def test_a_write_through_another_dtype_is_refused(backend):
    w = mp.ones(4, requires_grad=True)
    result, constant = w * 2, mp.zeros(2, dtype=mp.complex64)
    for write in (
        lambda: result.view(mp.int32).zero_(),
        lambda: result.view(mp.float16)[1:].mul_(2),
        lambda: constant.view(mp.float32).copy_(w),
        lambda: constant.view(mp.float32).add_(w),
    ):
        with pytest.raises(RuntimeError, match="cannot follow"):
            write()
    assert result.tolist() == [2] * 4
    assert constant.tolist() == [0] * 2


def test_a_base_that_overlaps_itself_is_refused(backend):
    base = mp.ones(2).expand(3, 2).detach().requires_grad_()
    with pytest.raises(RuntimeError, match="overlaps itself"):
        base.as_strided((2,), (1,)).sum().backward()


def slices_of_rows(x):
    return sum(row.sum() for row in x.unbind(0))


def slices_of_columns(x):
    return sum(x[:, t].sum() for t in range(x.shape[1]))


def pieces(x):
    return sum(piece.sum() for piece in x.split(1, dim=1))


def writes_of_rows(x):
    out = mp.zeros(x.shape)
    for t, row in enumerate(x):
        out[t] = row
    return out.sum()


@pytest.mark.parametrize("program", [slices_of_rows, slices_of_columns, pieces, writes_of_rows])
def test_many_slices_go_back_with_few_arrays_of_the_bases_size(backend, program):
    x = mp.ones(64, 64, requires_grad=True)
    calls = primitives_run(x._storage.place.backend, program(x).backward)
    large = [name for name, _, result in calls if getattr(result, "size", 0) >= x.numel()]
    made = [name for name in large if name not in ("write", "view")]
    assert 1 <= len(made) <= (3 if program is writes_of_rows else 1), made
    assert values(x.grad).min() == values(x.grad).max() == 1
