"""Bad input raises PyTorch's exception at the call, names its cause, and changes nothing."""

import pytest
import torch

import mpsarray as mp

# The call on a library and a (2, 3) float tensor, and what the message has to show.
CASES = [
    (lambda xp, x: x[2], r"index: 2 is out of range .* \(2, 3\)"),
    (lambda xp, x: x[0, -4], "-4 is out of range for dimension 1"),
    (lambda xp, x: x[..., 2**40], "1099511627776 is out of range"),
    (lambda xp, x: x.__setitem__((1, 3), 0), "3 is out of range"),
    (lambda xp, x: x[0, 0, 0], "3 indices are too many"),
    (lambda xp, x: x[0, :, :], "3 indices are too many"),
    (lambda xp, x: x[::0], "step cannot be zero"),
    (lambda xp, x: x.__setitem__((0, slice(None, None, 0)), 1), "step cannot be zero"),
    (lambda xp, x: x[1.5:], "slice indices must be integers"),
    (lambda xp, x: x + xp.zeros(2), r"add: shapes \(2, 3\) and \(2,\)"),
    (lambda xp, x: x.lerp_(xp.zeros(4), 0.5), r"lerp: shapes .*\(4,\)"),
    (lambda xp, x: x.lerp_(x, xp.zeros(2, 2, 3)), r"lerp.*\(2, 2, 3\)"),
    (lambda xp, x: x[0].add_(x), r"add.*\(2, 3\).*\(3,\)"),
    (lambda xp, x: x[:0].add_(xp.zeros(2, 0, 3)), r"add.*\(2, 0, 3\)"),
    (lambda xp, x: x.copy_(xp.zeros(3, 2)), r"copy_: shape \(3, 2\)"),
    (lambda xp, x: x.__setitem__(0, xp.zeros(2)), r"\(2,\) cannot be broadcast"),
    (lambda xp, x: x.permute(0, 0), r"permute: .*repeated in \(0, 0\)"),
    (lambda xp, x: x.permute(0), r"permute: \(0,\)"),
    (lambda xp, x: x.permute(0, 2), "permute: dimension 2"),
    (lambda xp, x: x.sum((1, -1)), r"sum: .*repeated in \(1, -1\)"),
    (lambda xp, x: x.diagonal(0, 1, 1), "diagonal: .*repeated"),
    (lambda xp, x: x.mul_(1j), "mul.*complex64.*float32"),
    (lambda xp, x: x.view(xp.int32).add_(0.5), "add.*float32.*int32"),
    (lambda xp, x: xp.add(x, x, out=x.view(xp.int32)), "add.*float32.*int32"),
    (lambda xp, x: x[:1].expand(2, 3).add_(1), r"add.*\(2, 3\).*\(0, 1\)"),
    (lambda xp, x: x[:1].expand(2, 3).copy_(xp.zeros(2, 3)), "copy_.*single memory location"),
    (lambda xp, x: x[:, :1].expand(2, 3).lerp_(xp.zeros(3), 0.5), "lerp.*single memory location"),
    (lambda xp, x: x.view(4, -1), r"view: shape \(4, -1\) is invalid for 6"),
    (lambda xp, x: x.view(-1, -1), r"view: shape \(-1, -1\)"),
    (lambda xp, x: x.t().view(6), r"view: shape \(6,\) is not compatible"),
    (lambda xp, x: x.expand(3, 3), r"expand: shape \(2, 3\) .* \(3, 3\)"),
    (lambda xp, x: x.expand(-1, 2, 3), "expand: .*negative"),
    (lambda xp, x: x.narrow(1, 2, 2), "narrow: 2 elements from 2"),
    (lambda xp, x: x.narrow(1, 4, 0), "narrow: start 4"),
    (lambda xp, x: x.select(0, 2), "select: 2"),
    (lambda xp, x: x.unfold(1, 4, 1), "unfold: .*size 4"),
    (lambda xp, x: x.unfold(1, 1, 0), "unfold: .*step 0"),
    (lambda xp, x: x.as_strided((3, 3), (3, 1)), r"as_strided: size \(3, 3\)"),
    (lambda xp, x: x.fill_(x), "fill_: .*0-d"),
    (lambda xp, x: x.fill_(1e40), r"fill_: 1e\+40"),
    (lambda xp, x: x.view(xp.uint8).fill_(300), "fill_: 300"),
    (lambda xp, x: x + 2**64, "add: .*65 bits"),
    (lambda xp, x: x.add("1"), "add: .*str"),
    (lambda xp, x: xp.lerp(x.long(), x.long(), 0.5), "lerp: .*int64"),
    (lambda xp, x: xp.zeros(2, -1), r"zeros: shape \(2, -1\)"),
    (lambda xp, x: xp.zeros(2**40, 2**40), "zeros: .*too many elements"),
    (lambda xp, x: xp.zeros(2**25, 2**25), "zeros: .*bytes"),
    (lambda xp, x: x.expand(2**23, 2**23, 2, 3) + 1, "add: .*bytes"),
    (lambda xp, x: x.expand(2**23, 2**23, 2, 3).contiguous(), "clone: .*bytes"),
]


@pytest.mark.parametrize(("call", "message"), CASES, ids=[message for _, message in CASES])
def test_bad_input_raises_as_in_pytorch_and_changes_nothing(backend, call, message):
    values = [[1.0, 2.0, 3.0], [4.0, 5.0, 6.0]]
    with pytest.raises((RuntimeError, IndexError, ValueError, TypeError, OverflowError)) as theirs:
        call(torch, torch.tensor(values))
    x = mp.tensor(values)
    with pytest.raises(theirs.type, match=message):
        call(mp, x)
    assert x.tolist() == values


def test_a_result_too_large_for_memory_is_a_memory_error(backend):
    column = mp.zeros(1, 1).expand(2**24, 1)
    for too_large in (lambda: column * column.t(), lambda: column @ column.t()):
        with pytest.raises(MemoryError):
            too_large()


def test_a_write_to_overlapping_windows_raises(backend):
    x = mp.zeros(5)
    with pytest.raises(RuntimeError, match="single memory location"):
        x.unfold(0, 3, 1).add_(1)
    assert x.tolist() == [0] * 5
