"""Small models to quantize, with what PyTorch makes of them in float32."""

import functools
import tempfile
from pathlib import Path

import torch
from torch import nn
from torch.nn import functional


class Tame(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.LayerNorm(64), nn.LayerNorm(64)
        self.qkv, self.out = nn.Linear(64, 192), nn.Linear(64, 64)
        self.up, self.down = nn.Linear(64, 128), nn.Linear(128, 64)

    def forward(self, x):
        query, key, value = self.qkv(self.first(x)).unflatten(-1, (3, 2, -1)).permute(2, 0, 3, 1, 4)
        y = functional.scaled_dot_product_attention(query, key, value).transpose(1, 2).flatten(2)
        y = self.second(x / 16 + self.out(y))
        return y + self.down(functional.gelu(self.up(y)))


class Encoder(Tame):
    """As in a trained one, a few channels of its first norm are far larger than the rest."""

    def __init__(self):
        super().__init__()
        self.first.weight.data[::29] = 40
        self.qkv.weight.data[:, ::29] /= 40


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Conv2d(3, 32, 3, padding=1)
        self.narrow, self.wide = nn.Conv2d(32, 16, 1), nn.Conv2d(16, 32, 3, padding=1, bias=False)
        self.depthwise, self.head = nn.Conv2d(32, 32, 3, groups=32), nn.Conv2d(32, 8, 1)

    def forward(self, x):
        x = self.stem(x).relu()
        x = (x + self.wide(self.narrow(x).relu())).relu()
        return self.head(self.depthwise(x))


_FOLDER = tempfile.TemporaryDirectory()


class Case:
    def __init__(self, kind):
        torch.manual_seed(0)
        self.module = kind().eval().requires_grad_(False)
        x, *others = torch.randn(9, *((2, 3, 10, 10) if kind is Residual else (2, 24, 64)))
        self.inputs = {"x": x.numpy()}
        self.samples = [{"x": other.numpy()} for other in others]
        self.expected = self.module(x).numpy()
        self.path = Path(_FOLDER.name) / f"{kind.__name__}.pt2"
        torch.export.save(torch.export.export(self.module, (x,)), self.path)


case = functools.cache(Case)
