"""Models for `xp` at sizes so small that only the host's time is left, each with its input."""

import numpy as np

_rng = np.random.default_rng(0)
CLASSES = 4


def _floats(*shape):
    return _rng.random(shape, np.float32)


def mlp(xp):
    nn = xp.nn
    hidden = [layer for _ in range(2) for layer in (nn.Linear(8, 8), nn.ReLU(), nn.Dropout(0.1))]
    return nn.Sequential(*hidden, nn.Linear(8, CLASSES)), _floats(2, 8)


def cnn(xp):
    nn = xp.nn

    def stage(channels):
        return [nn.Conv2d(channels, 2, 3, padding=1), nn.BatchNorm2d(2), nn.ReLU(), nn.MaxPool2d(2)]

    head = [nn.Flatten(), nn.Dropout(0.1), nn.Linear(8, CLASSES)]
    return nn.Sequential(*stage(1), *stage(2), *head), _floats(2, 1, 8, 8)


def encoder(xp):
    nn = xp.nn
    layer = nn.TransformerEncoderLayer(8, 2, 16, dropout=0.1, batch_first=True)
    layers = nn.TransformerEncoder(layer, 2, enable_nested_tensor=False)
    model = nn.Sequential(nn.Embedding(16, 8), layers, nn.Flatten(), nn.Linear(32, CLASSES))
    return model, _rng.integers(16, size=(2, 4))


def tagger(xp):
    nn = xp.nn

    class Tagger(nn.Module):
        def __init__(self):
            super().__init__()
            self.words, self.drop = nn.Embedding(16, 4), nn.Dropout(0.1)
            self.lstm = nn.LSTM(4, 4, batch_first=True, bidirectional=True)
            self.head = nn.Linear(8, CLASSES)

        def forward(self, tokens):
            return self.head(self.drop(self.lstm(self.words(tokens))[0])).flatten(0, 1)

    return Tagger(), _rng.integers(16, size=(2, 8))


def vit(xp, width=8, heads=2):
    nn = xp.nn

    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.norm, self.drop = nn.LayerNorm(width), nn.Dropout(0.1)
            self.qkv, self.mix = nn.Linear(width, 3 * width), nn.Linear(width, width)
            self.mlp = nn.Sequential(
                nn.LayerNorm(width), nn.Linear(width, 16), nn.GELU(), nn.Linear(16, width)
            )

        def forward(self, x):
            parts = self.qkv(self.norm(x)).chunk(3, -1)
            q, k, v = (part.unflatten(-1, (heads, -1)).transpose(1, 2) for part in parts)
            weights = (q @ k.transpose(-2, -1) * q.shape[-1] ** -0.5).softmax(-1)
            x = x + self.mix((self.drop(weights) @ v).transpose(1, 2).flatten(2))
            return x + self.mlp(x)

    class ViT(nn.Module):
        def __init__(self):
            super().__init__()
            self.patches, self.head = nn.Conv2d(3, width, 2, 2), nn.Linear(width, CLASSES)
            self.token = nn.Parameter(xp.randn(1, 1, width))
            self.places = nn.Parameter(xp.randn(1, 5, width))
            self.blocks = nn.Sequential(Block(), Block())

        def forward(self, images):
            x = self.patches(images).flatten(2).transpose(1, 2)
            x = xp.cat([self.token.expand(len(x), -1, -1), x], 1) + self.places
            return self.head(self.blocks(x)[:, 0])

    return ViT(), _floats(2, 3, 4, 4)


def unet(xp):
    nn = xp.nn

    def stage(channels):
        return nn.Sequential(nn.Conv2d(channels, 4, 3, padding=1), nn.GroupNorm(2, 4), nn.SiLU())

    class UNet(nn.Module):
        def __init__(self):
            super().__init__()
            self.down, self.middle, self.up = stage(1), stage(4), stage(8)
            self.drop, self.head = nn.Dropout2d(0.1), nn.Conv2d(4, CLASSES, 1)

        def forward(self, images):
            skip = self.down(images)
            x = self.drop(self.middle(nn.functional.avg_pool2d(skip, 2)))
            x = xp.cat([nn.functional.interpolate(x, scale_factor=2), skip], 1)
            return self.head(self.up(x))

    return UNet(), _floats(2, 1, 4, 4)


def llama(xp, layers=30, heads=4, kv_heads=2, size=4, length=64):
    """A decoder whose RMS norm and rotation are spelled in plain ops, as model libraries do.

    Without a position, each layer's `[keys, values]` grows by `cat`. With one, which is a tensor,
    they have `length` places and are written in place.
    """
    nn, F, width = xp.nn, xp.nn.functional, heads * size

    def linear(inputs, outputs):
        return nn.Linear(inputs, outputs, bias=False)

    def rotate(x, cos, sin):
        return x * cos + xp.cat([-x[..., size // 2 :], x[..., : size // 2]], -1) * sin

    class Norm(nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = nn.Parameter(xp.ones(width))

        def forward(self, x):
            return self.weight * (x * xp.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6))

    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.norm1, self.norm2 = Norm(), Norm()
            self.q, self.o = linear(width, width), linear(width, width)
            self.k, self.v = linear(width, kv_heads * size), linear(width, kv_heads * size)
            self.gate, self.up, self.down = linear(width, 32), linear(width, 32), linear(32, width)

        def forward(self, x, cos, sin, cache, position, mask):
            h = self.norm1(x)
            q, k, v = (f(h).view(1, 1, -1, size).transpose(1, 2) for f in (self.q, self.k, self.v))
            q, k = rotate(q, cos, sin), rotate(k, cos, sin)
            if position is None:
                cache[:] = xp.cat([cache[0], k], 2), xp.cat([cache[1], v], 2)
            else:
                cache[0][:, :, position], cache[1][:, :, position] = k, v
            y = F.scaled_dot_product_attention(q, *cache, mask, enable_gqa=True)
            x = x + self.o(y.transpose(1, 2).reshape(1, 1, width))
            h = self.norm2(x)
            return x + self.down(F.silu(self.gate(h)) * self.up(h))

    class Llama(nn.Module):
        def __init__(self):
            super().__init__()
            self.words, self.norm, self.head = nn.Embedding(32, width), Norm(), linear(width, 32)
            self.blocks = nn.ModuleList([Block() for _ in range(layers)])
            self.register_buffer("frequencies", 1e4 ** -(xp.arange(0, size, 2) / size))
            self.register_buffer("places", xp.arange(length))

        def new_caches(self, places):
            shape, device = (1, kv_heads, places, size), self.places.device
            return [[xp.zeros(shape, device=device) for _ in "kv"] for _ in self.blocks]

        def forward(self, token, caches, position=None):
            if position is None:
                angles, mask = self.frequencies * caches[0][0].shape[2], None
            else:
                angles, mask = self.frequencies * position, (self.places <= position)[None]
            angles = xp.cat([angles, angles])
            x, cos, sin = self.words(token), angles.cos(), angles.sin()
            for block, cache in zip(self.blocks, caches, strict=True):
                x = block(x, cos, sin, cache, position, mask)
            return self.head(self.norm(x)).argmax(-1)

    return Llama()
