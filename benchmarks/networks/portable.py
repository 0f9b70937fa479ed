"""Models for `xp`, which is either `torch` or `mpsarray`."""


def mlp(xp, inputs=784, width=256):
    nn = xp.nn
    return nn.Sequential(
        *[nn.Linear(inputs, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU()],
        nn.Linear(width, 10),
    )


def cnn(xp, width=32):
    nn = xp.nn
    return nn.Sequential(
        *[nn.Conv2d(1, width, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)],
        *[nn.Conv2d(width, 2 * width, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)],
        *[nn.Flatten(), nn.Linear(2 * width * 7 * 7, 10)],
    )


def gpt(xp, words=65, width=128, heads=4, layers=4, length=64):
    nn, F = xp.nn, xp.nn.functional

    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.norm1, self.norm2 = nn.LayerNorm(width), nn.LayerNorm(width)
            self.qkv, self.mix = nn.Linear(width, 3 * width), nn.Linear(width, width)
            self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

        def forward(self, x, cache, at, mask):
            batch, time, _ = x.shape
            q, k, v = self.qkv(self.norm1(x)).view(batch, time, 3, heads, -1).permute(2, 0, 3, 1, 4)
            if cache is not None:
                cache[0][:, :, at], cache[1][:, :, at] = k, v
                k, v = cache
            y = F.scaled_dot_product_attention(q, k, v, mask, is_causal=mask is None)
            x = x + self.mix(y.transpose(1, 2).reshape(batch, time, width))
            return x + self.down(F.gelu(self.up(self.norm2(x))))

    class GPT(nn.Module):
        def __init__(self):
            super().__init__()
            self.words, self.places = nn.Embedding(words, width), nn.Embedding(length, width)
            self.blocks = nn.ModuleList([Block() for _ in range(layers)])
            self.norm, self.head = nn.LayerNorm(width), nn.Linear(width, words, bias=False)

        def forward(self, tokens, caches=(None,) * layers, at=None, mask=None):
            places = self.places.weight[: tokens.shape[1]] if at is None else self.places(at)
            x = self.words(tokens) + places
            for block, cache in zip(self.blocks, caches, strict=True):
                x = block(x, cache, at, mask)
            return self.head(self.norm(x)).flatten(0, 1)

    return GPT()


def resnet18(xp):
    nn = xp.nn

    def convolve(inputs, outputs, size, stride=1):
        conv = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
        return nn.Sequential(conv, nn.BatchNorm2d(outputs))

    class Block(nn.Module):
        def __init__(self, inputs, outputs):
            super().__init__()
            stride = outputs // inputs
            self.first = convolve(inputs, outputs, 3, stride)
            self.second = convolve(outputs, outputs, 3)
            self.skip = nn.Identity() if stride == 1 else convolve(inputs, outputs, 1, stride)

        def forward(self, x):
            y = self.second(self.first(x).relu_())
            y += self.skip(x)
            return y.relu_()

    widths = [64, 64, 64, 128, 128, 256, 256, 512, 512]
    return nn.Sequential(
        *[convolve(3, 64, 7, 2), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1)],
        *map(Block, widths, widths[1:]),
        *[nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, 1000)],
    )
