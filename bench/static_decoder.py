"""A decoder as people write one by hand, with a cache of fixed capacity and a mask over it."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional


def rotated(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    first, second = x.chunk(2, -1)
    return x * cos + torch.cat([-second, first], -1) * sin


class Layer(nn.Module):  # type: ignore[misc]
    keys: Tensor
    values: Tensor

    def __init__(self, config: Any, batch: int, capacity: int) -> None:
        super().__init__()
        width, hidden, self.depth = config.hidden_size, config.intermediate_size, config.head_dim
        self.widths = [width] + 2 * [config.num_key_value_heads * self.depth]
        self.attention_norm, self.mlp_norm = nn.RMSNorm(width, 1e-5), nn.RMSNorm(width, 1e-5)
        self.qkv = nn.Linear(width, sum(self.widths), bias=False)
        self.out = nn.Linear(width, width, bias=False)
        self.gate, self.up = (nn.Linear(width, hidden, bias=False) for _ in range(2))
        self.down = nn.Linear(hidden, width, bias=False)
        for name in ("keys", "values"):
            shape = (batch, config.num_key_value_heads, capacity, self.depth)
            self.register_buffer(name, torch.zeros(shape))

    def forward(self, x: Tensor, position: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        query, key, value = (
            part.unflatten(-1, (-1, self.depth)).transpose(1, 2)
            for part in self.qkv(self.attention_norm(x)).split(self.widths, -1)
        )
        self.keys.index_copy_(2, position, rotated(key, cos, sin))
        self.values.index_copy_(2, position, value)
        mask = torch.arange(self.keys.shape[2], device=x.device) <= position[:, None]
        attended = functional.scaled_dot_product_attention(
            rotated(query, cos, sin), self.keys, self.values, mask, enable_gqa=True
        )
        x = x + self.out(attended.transpose(1, 2).flatten(2))
        normed = self.mlp_norm(x)
        return x + self.down(functional.silu(self.gate(normed)) * self.up(normed))


class StaticDecoder(nn.Module):  # type: ignore[misc]
    """Takes tokens [batch, 1] and their position [1], and gives the likeliest next tokens."""

    cos: Tensor
    sin: Tensor

    def __init__(self, config: Any, batch: int, capacity: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(config.vocab_size, config.hidden_size)
        self.layers = nn.ModuleList(
            Layer(config, batch, capacity) for _ in range(config.num_hidden_layers)
        )
        self.norm = nn.RMSNorm(config.hidden_size, 1e-5)
        self.head = nn.Linear(config.hidden_size, config.vocab_size, bias=False)
        if config.tie_word_embeddings:
            self.embedding.weight = self.head.weight
        rates = 500_000 ** -(torch.arange(0, config.head_dim, 2) / config.head_dim)
        angles = torch.outer(torch.arange(capacity), rates).repeat(1, 2)
        self.register_buffer("cos", angles.cos())
        self.register_buffer("sin", angles.sin())

    def forward(self, tokens: Tensor, position: Tensor) -> Tensor:
        x = self.embedding(tokens)
        for layer in self.layers:
            x = layer(x, position, self.cos[position], self.sin[position])
        return self.head(self.norm(x)).argmax(-1)
