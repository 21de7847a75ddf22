"""A small decoder with a static cache, in the ways in which people write one by hand."""

import io
import re

import torch
from torch import nn
from torch.nn import functional

from offramp import _core

HEADS, KEY_HEADS, DEPTH, LAYERS, VOCABULARY, CAPACITY = 4, 2, 32, 2, 50, 320


# Each writes `new` [batch, heads, tokens, depth] at `at` [batch, tokens], and gives all the keys.
def index_copy(cache, new, at):
    return cache.index_copy_(2, at[0], new)


def index_put(cache, new, at):
    cache[:, :, at[0]] = new
    return cache


def index_put_rows(cache, new, at):
    cache[torch.arange(len(at))[:, None], :, at] = new.transpose(1, 2)
    return cache


def scatter_rows(cache, new, at):
    return cache.scatter_(2, at[:, None, :, None].expand_as(new), new)


def by_slice(cache, new, at):
    start = at[0, 0].item()
    torch._check(start >= 0)
    torch._check(start + new.shape[2] <= cache.shape[2])
    cache[:, :, start : start + new.shape[2]] = new
    return cache


def by_token(cache, new, at):
    """The cache is [batch, tokens, heads, depth]."""
    cache[torch.arange(len(at))[:, None], at] = new.transpose(1, 2)
    return cache.transpose(1, 2)


def grouped(q, k, v, seen):
    return functional.scaled_dot_product_attention(q, k, v, seen, enable_gqa=True)


def interleaved(q, k, v, seen):
    k, v = (x.repeat_interleave(HEADS // KEY_HEADS, dim=1) for x in (k, v))
    return functional.scaled_dot_product_attention(q, k, v, seen)


def expanded(q, k, v, seen):
    k, v = (x[:, :, None].expand(-1, -1, HEADS // KEY_HEADS, -1, -1).flatten(1, 2) for x in (k, v))
    scores = q @ k.transpose(-1, -2) / DEPTH**0.5 + torch.where(
        seen, 0, torch.finfo(q.dtype).min
    ).to(q.dtype)
    return scores.softmax(-1, dtype=torch.float32).to(q.dtype) @ v


def expanded_by_token(q, k, v, seen):
    k, v = (x.transpose(1, 2).repeat_interleave(HEADS // KEY_HEADS, dim=2) for x in (k, v))
    scores = torch.einsum("bhqd,bkhd->bhqk", q, k) * DEPTH**-0.5
    return torch.einsum("bhqk,bkhd->bhqd", scores.masked_fill(~seen, -torch.inf).softmax(-1), v)


def in_groups(q, k, v, seen):
    scores = q.unflatten(1, (KEY_HEADS, -1)) @ k[:, :, None].transpose(-1, -2) * DEPTH**-0.5
    weights = scores.masked_fill(~seen[:, None], -torch.inf).softmax(-1)
    return (weights @ v[:, :, None]).flatten(1, 2)


def in_groups_by_einsum(q, k, v, seen):
    scores = torch.einsum("bhgqd,bhkd->bhgqk", q.unflatten(1, (KEY_HEADS, -1)), k) * DEPTH**-0.5
    weights = scores.masked_fill(~seen[:, None], -torch.inf).softmax(-1)
    return torch.einsum("bhgqk,bhkd->bhgqd", weights, v).flatten(1, 2)


STYLES = {
    "index_copy": (index_copy, grouped),
    "index_put": (index_put, interleaved),
    "a position for each row": (index_put_rows, expanded),
    "scatter": (scatter_rows, in_groups),
    "slices": (by_slice, grouped),
    "tokens before heads": (by_token, expanded_by_token),
    "einsum": (index_copy, in_groups_by_einsum),
}


class Layer(nn.Module):
    def __init__(self, style, batch, capacity):
        super().__init__()
        self.write, self.attend = STYLES[style]
        self.norm = nn.RMSNorm(HEADS * DEPTH)
        self.project = nn.Linear(HEADS * DEPTH, (HEADS + 2 * KEY_HEADS) * DEPTH, bias=False)
        self.merge = nn.Linear(HEADS * DEPTH, HEADS * DEPTH, bias=False)
        axes = (capacity, KEY_HEADS) if self.write is by_token else (KEY_HEADS, capacity)
        self.register_buffer("keys", torch.zeros(batch, *axes, DEPTH))
        self.register_buffer("values", torch.zeros(batch, *axes, DEPTH))

    def forward(self, x, at, angles, seen):
        heads = self.project(self.norm(x)).unflatten(-1, (-1, DEPTH)).transpose(1, 2)
        q, k, v = heads.split([HEADS, KEY_HEADS, KEY_HEADS], dim=1)
        cosines, sines = angles.chunk(2, -1)
        q, k = (y * cosines + torch.cat([-y[..., 16:], y[..., :16]], -1) * sines for y in (q, k))
        y = self.attend(q, self.write(self.keys, k, at), self.write(self.values, v, at), seen)
        return x + self.merge(y.transpose(1, 2).flatten(2))


class Decoder(nn.Module):
    def __init__(self, style, batch=2, capacity=CAPACITY):
        super().__init__()
        torch.manual_seed(0)
        self.embed = nn.Embedding(VOCABULARY, HEADS * DEPTH)
        self.layers = nn.ModuleList(Layer(style, batch, capacity) for _ in range(LAYERS))
        self.head = nn.Linear(HEADS * DEPTH, VOCABULARY)
        turns = torch.outer(torch.arange(capacity), torch.logspace(0, -3, DEPTH // 2).repeat(2))
        self.register_buffer("angles", torch.cat([turns.cos(), turns.sin()], -1))
        self.requires_grad_(False)

    def forward(self, tokens, at):
        seen = torch.arange(len(self.angles), device=at.device) <= at[:, None, :, None]
        x, angles = self.embed(tokens), self.angles[at][:, None]
        for layer in self.layers:
            x = layer(x, at, angles, seen)
        return self.head(x)


def nodes_along_the_cache(exported):
    """The operators, after the passes, whose results have an axis as long as the cache."""
    archive = io.BytesIO()
    torch.export.save(exported, archive)
    text = _core.optimized_text(archive.getvalue(), "{}")
    return re.findall(rf"= (\w+).*\) : \w+\[[^\]]*\b{CAPACITY}\b", text)
