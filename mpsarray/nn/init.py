"""Fills weights with starting values, in place and unseen by autograd."""

from __future__ import annotations

import math

import mpsarray as mp
from mpsarray import Generator, Tensor

__all__ = [
    "calculate_gain",
    "constant_",
    "dirac_",
    "eye_",
    "kaiming_normal_",
    "kaiming_uniform_",
    "normal_",
    "ones_",
    "orthogonal_",
    "sparse_",
    "trunc_normal_",
    "uniform_",
    "xavier_normal_",
    "xavier_uniform_",
    "zeros_",
]

_GAINS = {
    **{f"conv{kind}{rank}d": 1 for kind in ("", "_transpose") for rank in (1, 2, 3)},
    "linear": 1,
    "sigmoid": 1,
    "tanh": 5 / 3,
    "relu": math.sqrt(2),
    "selu": 3 / 4,
}


def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    """The factor on the weights that keeps the variance steady through a nonlinearity."""
    if nonlinearity == "leaky_relu":
        slope = 0.01 if param is None else param
        if isinstance(slope, bool) or not isinstance(slope, int | float):
            raise ValueError(f"calculate_gain: the slope must be a number, got {param!r}")
        return math.sqrt(2 / (1 + slope**2))
    if nonlinearity not in _GAINS:
        raise ValueError(f"calculate_gain: unsupported nonlinearity {nonlinearity!r}")
    return _GAINS[nonlinearity]


def _check_rank(name: str, tensor: Tensor, least: int, most: float = math.inf) -> None:
    if not least <= tensor.ndim <= most:
        wanted = least if least == most else f"{least} to {most}".replace("to inf", "or more")
        raise ValueError(f"{name}: expected {wanted} dimensions, got shape {tuple(tensor.shape)}")


def _calculate_fan_in_and_fan_out(tensor: Tensor) -> tuple[int, int]:
    _check_rank("fan in and fan out", tensor, 2)
    outputs, inputs, *window = tensor.shape
    return inputs * math.prod(window), outputs * math.prod(window)


def _calculate_correct_fan(tensor: Tensor, mode: str) -> int:
    if mode.lower() not in ("fan_in", "fan_out"):
        raise ValueError(f"mode must be 'fan_in' or 'fan_out', got {mode!r}")
    return _calculate_fan_in_and_fan_out(tensor)[mode.lower() == "fan_out"]


@mp.no_grad()
def uniform_(
    tensor: Tensor, a: float = 0.0, b: float = 1.0, generator: Generator | None = None
) -> Tensor:
    """Draw uniformly from `a` to `b`."""
    return tensor.uniform_(a, b, generator=generator)


@mp.no_grad()
def normal_(
    tensor: Tensor, mean: float = 0.0, std: float = 1.0, generator: Generator | None = None
) -> Tensor:
    """Fill `tensor` with normal draws, in place and unseen by autograd, and return it.

    Args:
        mean, std: The mean and the standard deviation.

    >>> round(mp.nn.init.normal_(mp.empty(100, 100), std=0.02).std().item(), 2)
    0.02
    """
    return tensor.normal_(mean, std, generator=generator)


@mp.no_grad()
def trunc_normal_(
    tensor: Tensor,
    mean: float = 0.0,
    std: float = 1.0,
    a: float = -2.0,
    b: float = 2.0,
    generator: Generator | None = None,
) -> Tensor:
    """Draw from the part of a normal distribution that lies between `a` and `b`."""
    if tensor.is_meta:
        return tensor
    from scipy.special import log_ndtr, ndtri_exp

    # Logarithms of quantiles, on the lower side of the mean, stay exact however far out they are.
    scale = -std if a + b > 2 * mean else std
    low, high = sorted(log_ndtr((end - mean) / scale) for end in (a, b))
    draws = mp.rand(tensor.shape, generator=generator, dtype=mp.float64, device="cpu")
    logs = (draws * math.expm1(low - high)).log1p() + high
    return tensor.copy_(
        (mp.tensor(ndtri_exp(logs.numpy()), device="cpu") * scale + mean)
        .clamp_(a, b)
        .to(tensor.dtype)
    )


@mp.no_grad()
def constant_(tensor: Tensor, val: float) -> Tensor:
    """Fill `tensor` with `val`, in place."""
    return tensor.fill_(val)


def ones_(tensor: Tensor) -> Tensor:
    """Fill `tensor` with ones, in place."""
    return constant_(tensor, 1)


def zeros_(tensor: Tensor) -> Tensor:
    """Fill `tensor` with zeros, in place."""
    return constant_(tensor, 0)


@mp.no_grad()
def eye_(tensor: Tensor) -> Tensor:
    """Make a matrix the identity."""
    _check_rank("eye_", tensor, 2, 2)
    tensor.zero_().diagonal().fill_(1)
    return tensor


@mp.no_grad()
def dirac_(tensor: Tensor, groups: int = 1) -> Tensor:
    """Make a convolution's weight pass each input channel through."""
    _check_rank("dirac_", tensor, 3, 5)
    if len(tensor) % groups:
        raise ValueError(f"dirac_: {len(tensor)} output channels do not make {groups} groups")
    centres = tensor[(..., *[size // 2 for size in tensor.shape[2:]])].unflatten(0, (groups, -1))
    tensor.zero_()
    centres.diagonal(0, 1, 2).fill_(1)
    return tensor


def _std(tensor: Tensor, gain: float, fan: float) -> float:
    return gain / math.sqrt(fan) if tensor.numel() else 0.0


def _xavier_std(tensor: Tensor, gain: float) -> float:
    return _std(tensor, gain, sum(_calculate_fan_in_and_fan_out(tensor)) / 2)


def _kaiming_std(tensor: Tensor, a: float, mode: str, nonlinearity: str) -> float:
    return _std(tensor, calculate_gain(nonlinearity, a), _calculate_correct_fan(tensor, mode))


def xavier_uniform_(
    tensor: Tensor, gain: float = 1.0, generator: Generator | None = None
) -> Tensor:
    """Glorot initialization: uniform within `gain * sqrt(6 / (fan_in + fan_out))` of zero.

    Args:
        tensor: A weight `(out, in, *kernel)`. Each fan is `in` or `out` times the kernel's size.
        gain: A factor for the nonlinearity, as from `calculate_gain`.

    >>> mp.nn.init.xavier_uniform_(mp.empty(12, 12)).abs().max().item() <= 0.5
    True
    """
    bound = math.sqrt(3) * _xavier_std(tensor, gain)
    return uniform_(tensor, -bound, bound, generator)


def xavier_normal_(tensor: Tensor, gain: float = 1.0, generator: Generator | None = None) -> Tensor:
    """Glorot initialization: normal, with `std = gain * sqrt(2 / (fan_in + fan_out))`."""
    return normal_(tensor, 0.0, _xavier_std(tensor, gain), generator)


def kaiming_uniform_(
    tensor: Tensor,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    generator: Generator | None = None,
) -> Tensor:
    """He initialization: uniform within `gain * sqrt(3 / fan)` of zero. See `kaiming_normal_`."""
    bound = math.sqrt(3) * _kaiming_std(tensor, a, mode, nonlinearity)
    return uniform_(tensor, -bound, bound, generator)


def kaiming_normal_(
    tensor: Tensor,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    generator: Generator | None = None,
) -> Tensor:
    """He initialization: normal, with `std = calculate_gain(nonlinearity, a) / sqrt(fan)`.

    Args:
        tensor: A weight `(out, in, *kernel)`. Each fan is `in` or `out` times the kernel's size.
        a: The negative slope, for "leaky_relu".
        mode: "fan_in" keeps the variance of activations, and "fan_out" that of gradients.

    >>> round(mp.nn.init.kaiming_normal_(mp.empty(100, 200)).std().item(), 2)
    0.1
    """
    return normal_(tensor, 0.0, _kaiming_std(tensor, a, mode, nonlinearity), generator)


@mp.no_grad()
def orthogonal_(tensor: Tensor, gain: float = 1, generator: Generator | None = None) -> Tensor:
    """Draw orthonormal rows, or columns if those are fewer. Later dimensions count as one."""
    _check_rank("orthogonal_", tensor, 2)
    if not tensor.numel() or tensor.is_meta:
        return tensor
    rows, columns = len(tensor), math.prod(tensor.shape[1:])
    shape = max(rows, columns), min(rows, columns)
    q, r = mp.linalg.qr(mp.randn(shape, generator=generator, dtype=mp.float64, device="cpu"))
    q = q * (r.diagonal().sign() * gain)  # Without the signs, the draw would not be uniform.
    return tensor.copy_((q.T if rows < columns else q).reshape(tensor.shape).to(tensor.dtype))


@mp.no_grad()
def sparse_(
    tensor: Tensor, sparsity: float, std: float = 0.01, generator: Generator | None = None
) -> Tensor:
    """Draw a matrix normally, with a share of each column set to zero."""
    _check_rank("sparse_", tensor, 2, 2)
    order = mp.rand(tensor.shape, generator=generator, device=tensor.device).argsort(0)
    zeroed = order < math.ceil(sparsity * len(tensor))
    return normal_(tensor, 0.0, std, generator).masked_fill_(zeroed, 0)
