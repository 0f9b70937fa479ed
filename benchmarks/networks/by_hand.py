"""The same models in `mlx.nn`, with the same names for their weights."""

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
