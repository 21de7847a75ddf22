"""Recommenders, and recurrent and state-space networks."""

import itertools
from typing import Any

import torch
from torch import nn

from networks.network import Inputs, Network
from networks.parts import Called, Encoder, noise

_TABLES = 26
_TABLE_ROWS = 50_000


def _perceptron(*widths: int) -> Any:
    layers = [(nn.Linear(*pair), nn.ReLU()) for pair in itertools.pairwise(widths)]
    return nn.Sequential(*itertools.chain(*layers))[:-1]


class _Recommender(nn.Module):  # type: ignore[misc]
    """Bags of embeddings, their products in pairs, and a perceptron on either side."""

    def __init__(self, width: int = 64) -> None:
        super().__init__()
        self.tables = nn.ModuleList(nn.EmbeddingBag(_TABLE_ROWS, width) for _ in range(_TABLES))
        self.bottom = _perceptron(13, 512, 256, width)
        self.register_buffer("pairs", torch.triu_indices(_TABLES + 1, _TABLES + 1, 1))
        self.top = _perceptron(width + self.pairs.shape[1], 1024, 512, 256, 1)

    def forward(self, x: Any, bags: Any) -> Any:
        x = self.bottom(x)
        found = [table(bags[:, index]) for index, table in enumerate(self.tables)]
        features = torch.stack([x, *found], 1)
        products = (features @ features.mT)[:, self.pairs[0], self.pairs[1]]
        return self.top(torch.cat([x, products], 1))


def _clicks(batch: int) -> Inputs:
    return torch.randn(batch, 13), torch.randint(_TABLE_ROWS, (batch, _TABLES, 20))


def _recurrent(kind: Any, inputs: int, width: int, **settings: Any) -> Any:
    return Called(kind(inputs, width, 2, batch_first=True, **settings), lambda net, x: net(x)[0])


def _mamba() -> Any:
    import transformers

    config = transformers.Mamba2Config(
        hidden_size=768, num_hidden_layers=6, num_heads=24, n_groups=1, use_cache=False
    )
    return Encoder(transformers.Mamba2Model(config))


class _LineReader(nn.Module):  # type: ignore[misc]
    """Reads a line of print: convolutions down to one row, and an LSTM along it both ways."""

    def __init__(self) -> None:
        super().__init__()
        layers = []
        pools = [2, 2, (2, 1), (2, 1), (2, 1)]
        for pair, pool in zip(itertools.pairwise([1, 32, 64, 128, 128, 192]), pools, strict=True):
            layers += [nn.Conv2d(*pair, 3, padding=1), nn.ReLU(), nn.MaxPool2d(pool)]
        self.features = nn.Sequential(*layers)
        self.context = _recurrent(nn.LSTM, 192, 128, bidirectional=True)
        self.letters = nn.Linear(256, 97)

    def forward(self, x: Any) -> Any:
        return self.letters(self.context(self.features(x)[:, :, 0].mT))


NETWORKS = {
    "dlrm": Network(_Recommender, _clicks, (2048,)),
    "bilstm": Network(
        lambda: _recurrent(nn.LSTM, 256, 512, bidirectional=True), noise(200, 256), (32,)
    ),
    "gru": Network(lambda: _recurrent(nn.GRU, 64, 256), noise(500, 64), (8,)),
    "mamba2": Network(_mamba, lambda batch: torch.randint(30000, (batch, 1024)), (1,)),
}

SMALL = {"line-reader": Network(_LineReader, noise(1, 32, 320), (1,))}
