"""The same models in `mlx.nn`, with the same names for their weights."""

from functools import partial

import mlx.core as mx
from mlx import nn


def mlp():
    return nn.Sequential(
        nn.Linear(784, 256), nn.ReLU(), nn.Linear(256, 256), nn.ReLU(), nn.Linear(256, 10)
    )


def cnn():
    return nn.Sequential(
        *[nn.Conv2d(1, 32, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)],
        *[nn.Conv2d(32, 64, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)],
        *[lambda x: x.flatten(1), nn.Linear(64 * 7 * 7, 10)],
    )


class Block(nn.Module):
    def __init__(self, width, heads):
        super().__init__()
        self.heads, self.norm1, self.norm2 = heads, nn.LayerNorm(width), nn.LayerNorm(width)
        self.qkv, self.mix = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

    def __call__(self, x, cache, at, mask):
        split = mx.split(self.qkv(self.norm1(x)), 3, axis=-1)
        q, k, v = (mx.unflatten(part, -1, (self.heads, -1)).swapaxes(1, 2) for part in split)
        if cache is not None:
            cache[:] = [mx.slice_update(cache[n], t, at, (2,)) for n, t in enumerate((k, v))]
            k, v = cache
        y = mx.fast.scaled_dot_product_attention(q, k, v, scale=q.shape[-1] ** -0.5, mask=mask)
        x = x + self.mix(y.swapaxes(1, 2).flatten(2))
        return x + self.down(nn.gelu(self.up(self.norm2(x))))


class gpt(nn.Module):
    def __init__(self, words=65, width=128, heads=4, layers=4, length=64):
        super().__init__()
        self.words, self.places = nn.Embedding(words, width), nn.Embedding(length, width)
        self.blocks = [Block(width, heads) for _ in range(layers)]
        self.norm, self.head = nn.LayerNorm(width), nn.Linear(width, words, bias=False)

    def __call__(self, tokens, caches=None, at=None, mask="causal"):
        places = self.places.weight if at is None else self.places(at)
        x = self.words(tokens) + places
        for block, cache in zip(self.blocks, caches or [None] * len(self.blocks), strict=True):
            x = block(x, cache, at, mask)
        return self.head(self.norm(x)).flatten(0, 1)


def _convolve(inputs, outputs, size, stride=1):
    conv = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
    return nn.Sequential(conv, nn.BatchNorm(outputs))


class Residual(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        stride = outputs // inputs
        self.first = _convolve(inputs, outputs, 3, stride)
        self.second = _convolve(outputs, outputs, 3)
        self.skip = nn.Identity() if stride == 1 else _convolve(inputs, outputs, 1, stride)

    def __call__(self, x):
        return nn.relu(self.second(nn.relu(self.first(x))) + self.skip(x))


def resnet18():
    widths = [64, 64, 64, 128, 128, 256, 256, 512, 512]
    return nn.Sequential(
        *[_convolve(3, 64, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)],
        *map(Residual, widths, widths[1:]),
        *[lambda x: x.mean((1, 2)), nn.Linear(512, 1000)],
    )


class LlamaBlock(nn.Module):
    def __init__(self, heads, kv_heads, size):
        super().__init__()
        width, linear = heads * size, partial(nn.Linear, bias=False)
        self.norm1, self.norm2, self.rope = nn.RMSNorm(width), nn.RMSNorm(width), nn.RoPE(size)
        self.q, self.o = linear(width, width), linear(width, width)
        self.k, self.v = linear(width, kv_heads * size), linear(width, kv_heads * size)
        self.gate, self.up, self.down = linear(width, 32), linear(width, 32), linear(32, width)

    def __call__(self, x, cache, at, mask):
        h, size = self.norm1(x), self.rope.dims
        q, k, v = (f(h).reshape(1, 1, -1, size).swapaxes(1, 2) for f in (self.q, self.k, self.v))
        q, k = self.rope(q, offset=at), self.rope(k, offset=at)
        cache[:] = [mx.slice_update(cache[n], t, at, (2,)) for n, t in enumerate((k, v))]
        y = mx.fast.scaled_dot_product_attention(q, *cache, scale=size**-0.5, mask=mask)
        x = x + self.o(y.swapaxes(1, 2).flatten(2))
        h = self.norm2(x)
        return x + self.down(nn.silu(self.gate(h)) * self.up(h))


class llama(nn.Module):
    """`toys.llama` with a static cache, and with MLX's fused norm and rotation."""

    def __init__(self, layers, heads, kv_heads, size, length):
        super().__init__()
        self.words, self.norm = nn.Embedding(32, heads * size), nn.RMSNorm(heads * size)
        self.blocks = [LlamaBlock(heads, kv_heads, size) for _ in range(layers)]
        self.head, self.places = nn.Linear(heads * size, 32, bias=False), mx.array([*range(length)])
        self.new_caches = lambda: [[mx.zeros((1, kv_heads, length, size))] * 2 for _ in self.blocks]

    def __call__(self, token, caches, at):
        x, mask = self.words(token), (self.places <= at)[None]
        for block, cache in zip(self.blocks, caches, strict=True):
            x = block(x, cache, at, mask)
        return self.head(self.norm(x)).argmax(-1), caches


def load(model, weights):
    """Take NumPy weights in PyTorch's layout, whose channels come first."""
    converted = []
    for name, array in weights.items():
        if array.ndim == 4:
            array = array.transpose(0, 2, 3, 1)
        elif array.shape == (10, 64 * 7 * 7):
            array = array.reshape(10, 64, 49).transpose(0, 2, 1).reshape(10, -1)
        converted.append((f"layers.{name}" if name[0].isdigit() else name, mx.array(array.copy())))
    model.load_weights(converted)
    mx.eval(model.parameters())
    return model
