"""Trains, saves and restores a small classifier, in code that passes `mypy --strict`.

Each `assert_type` states what a type checker knows of a result, and returns it unchanged.
"""

import io
from typing import Any, assert_type

import mpsarray as mp
import mpsarray.nn.functional as F
from mpsarray import Tensor, nn
from mpsarray.utils.data import DataLoader, Dataset, random_split

Pair = tuple[Tensor, Tensor]
EPOCHS = 4


class Blends(Dataset[Pair]):
    """Noisy points between two poles, each labelled by the nearer pole."""

    def __init__(self, count: int, dtype: mp.dtype, device: mp.device) -> None:
        poles = mp.eye(2, 4, dtype=dtype, device=device)
        weights = mp.linspace(0, 1, count, dtype=dtype, device=device)
        self.points = assert_type(mp.lerp(poles[0], poles[1], weights[:, None]), Tensor)
        assert_type(self.points[:, 2:].normal_(std=0.05), Tensor)
        self.labels = assert_type((weights > 0.5).long(), Tensor)

    def __len__(self) -> int:
        return assert_type(self.points.size(0), int)

    def __getitem__(self, index: int) -> Pair:
        return self.points[index], self.labels[index]


class Softsign(mp.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        ctx.save_for_backward(x)
        return x / (1 + x.abs())

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        x: Tensor = ctx.saved_tensors[0]
        return grad / (1 + x.abs()) ** 2


@mp.library.custom_op("typed::double", mutates_args=())
def double(x: Tensor) -> Tensor:
    return 2 * x


@double.register_kernel("numpy")
def double_by_adding(x: Tensor) -> Tensor:
    return x + x


double.register_autograd(lambda ctx, grad: 2 * grad)


class Classifier(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.body = nn.Sequential(nn.Linear(4, width), nn.GELU())
        self.head = nn.Linear(width, 2)

    def forward(self, x: Tensor) -> Tensor:
        # As in PyTorch, calling a module, a Function or a custom op gives Any.
        hidden: Tensor = double(Softsign.apply(self.body(x)))
        hidden = assert_type(mp.layer_norm(hidden, hidden.shape[-1:]), Tensor)
        return assert_type(F.linear(hidden, self.head.weight, self.head.bias), Tensor)


def train(model: nn.Module, rows: Dataset[Pair]) -> None:
    loader = assert_type(DataLoader(rows, batch_size=16, shuffle=True), DataLoader[Pair])
    optimizer = mp.optim.AdamW(model.parameters(), lr=0.03)
    scheduler = mp.optim.lr_scheduler.CosineAnnealingLR(optimizer, EPOCHS * len(loader))

    @mp.compile
    def step(points: Tensor, labels: Tensor) -> Tensor:
        optimizer.zero_grad()
        loss = assert_type(F.cross_entropy(model(points), labels), Tensor)
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        return loss

    for _ in range(EPOCHS):
        for points, labels in loader:
            assert_type(step(points, labels), Tensor)
            scheduler.step()


@mp.no_grad()
def accuracy(model: Classifier, rows: Dataset[Pair]) -> float:
    points, labels = next(iter(DataLoader(rows, batch_size=64)))
    guesses = assert_type(model.forward(points).max(dim=1).indices, Tensor)
    return guesses.eq(labels).float().mean().item()


def steepness(model: Classifier, points: Tensor) -> Tensor:
    """How fast the first score changes around each point."""
    points = points.detach().requires_grad_()
    slopes = assert_type(mp.autograd.grad(model(points)[:, 0].sum(), points), tuple[Tensor, ...])
    return assert_type(mp.linalg.vector_norm(slopes[0], dim=1), Tensor)


def main() -> None:
    mp.manual_seed(0)
    rows = Blends(192, mp.float32, mp.device("mps"))
    training, held_back = random_split(rows, [128, 64])
    model = assert_type(Classifier(16).to("mps"), Classifier)
    assert_type(model.body[0], nn.Module)
    train(model, training)

    mp.save(model.state_dict(), file := io.BytesIO())
    restored = Classifier(16).eval()
    restored.load_state_dict(mp.load(io.BytesIO(file.getvalue())))

    score = assert_type(accuracy(restored, held_back), float)
    print(f"The restored model labels {score:.0%} of the held-back points correctly.")
    print(f"Its steepest slope is {steepness(restored, rows.points).max().item():.1f}.")
    assert score > 0.85


if __name__ == "__main__":
    main()
