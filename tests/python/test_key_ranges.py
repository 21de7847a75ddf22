"""Masks become ranges of keys, so that attention reads no others. Eager PyTorch is the judge."""

import io
import re

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.testing import assert_close

import offramp
from offramp import _core
from support import checks, layer_evaluator

KEYS = 160
LOWEST = torch.finfo(torch.float32).min
TRIANGLE = torch.ones(KEYS, KEYS, dtype=torch.bool).tril()


class Attend(nn.Module):
    """`see` makes bools of the keys' and the queries' positions, and `hide` applies them."""

    def __init__(self, see, hide):
        super().__init__()
        self.see, self.hide = see, hide
        self.register_buffer("triangle", TRIANGLE)
        self.register_buffer("band", (TRIANGLE & ~TRIANGLE.tril(-7)).float())
        self.register_buffer("sinks", torch.linspace(-1, 2, 4))

    def forward(self, q, k, v, positions, given):
        seen = self.see(self, torch.arange(k.shape[2]), positions[:, None, :, None], given)
        k, v = (x.repeat_interleave(2, dim=1) for x in (k, v))
        return self.hide(self, q, k, v, seen)


EXACT = {
    "causal": lambda m, key, at, given: key <= at,
    "not later": lambda m, key, at, given: ~(key > at),
    "one row of positions": lambda m, key, at, given: key.int() < at[:1].int() + 1,
    "sliding": lambda m, key, at, given: (key <= at) & (key > at - 5),
    "by distance": lambda m, key, at, given: ~((at - key < 0) | (at - key >= 5)),
    "chunked": lambda m, key, at, given: (key <= at) & ((key + 3) // 8 == (at + 3) // 8),
    "whole chunks": lambda m, key, at, given: key // 8 <= at // 8,
    "a prefix": lambda m, key, at, given: (key <= at) | (key < 4),
    "idle rows": lambda m, key, at, given: (key <= at) & given[..., :1],
    "a triangle's rows": lambda m, key, at, given: m.triangle[None, None, at[0, 0, :, 0]],
    "a band's rows": lambda m, key, at, given: m.band[at[..., 0]] != 0,
}
INEXACT = {
    "padded": lambda m, key, at, given: (key <= at) & given,
    "an input": lambda m, key, at, given: given,
    "a ring": lambda m, key, at, given: (at - key) % KEYS < 9,
    "a prefix and a window": lambda m, key, at, given: (key <= at) & ((key < 2) | (key > at - 5)),
}


def fused(_m, q, k, v, seen):
    return functional.scaled_dot_product_attention(q, k, v, seen)


def fused_with_bias(m, q, k, v, seen):
    return fused(m, q, k, v, (1 - seen.float()) * LOWEST)


def filled(fill):
    return lambda _m, q, k, v, seen: (q @ k.mT).masked_fill(~seen, fill).softmax(-1) @ v


def added(low):
    return lambda _m, q, k, v, seen: (q @ k.mT + torch.where(seen, 0, low)).softmax(-1) @ v


def with_sinks(m, q, k, v, seen):
    sinks = m.sinks.view(1, -1, 1, 1).expand(*q.shape[:3], 1)
    logits = torch.cat([q @ k.mT + torch.where(seen, 0, LOWEST), sinks], -1)
    return (logits - logits.max(-1, keepdim=True).values).softmax(-1)[..., :-1] @ v


HIDINGS = {
    "fused": fused,
    "fused with a bias": fused_with_bias,
    "filled": filled(-torch.inf),
    "filled with a number": filled(-1e9),
    "added": added(LOWEST),
    "with sinks": with_sinks,
}


def example(queries=3):
    """The first query of each sample lies before all keys, and the second sample is all padding."""
    torch.manual_seed(0)
    positions = torch.tensor([[-1, 0, 37], [-9, 100, KEYS - 1], [-2, 11, 12]])[:, -queries:]
    given = torch.rand(3, 1, 1, KEYS) > 0.3
    given[0, ..., :20] = given[0, ..., 90:] = given[1] = False
    k, v = torch.randn(2, 3, 2, KEYS, 16)
    return torch.randn(3, 4, queries, 16), k, v, positions, given


def checked_attention(module, inputs):
    """Of its only attention, the fields and the number of operands, once the values are right."""
    archive = io.BytesIO()
    exported = torch.export.export(module, inputs)
    torch.export.save(exported, archive)
    text = _core.optimized_text(archive.getvalue(), "{}")
    arrays = [x.numpy() for x in inputs]
    expected = [module(*inputs).numpy()]
    program = offramp.compile(exported, **checks.CPU)
    checks.assert_same([program(*inputs).numpy()], expected, atol=1e-4)
    checks.assert_same(layer_evaluator.evaluate(text, arrays), expected, atol=1e-4)
    ((fields, operands),) = re.findall(r"= attention\{(.*?)\}\((.*?)\)", text)
    return fields, len(operands.split(", "))


# Each way to see meets two ways to hide.
def pairs(sights):
    hidings = list(HIDINGS)
    return [
        (sight, hidings[(index + shift) % len(hidings)])
        for index, sight in enumerate(sights)
        for shift in (0, 3)
    ]


@pytest.mark.parametrize(("sight", "hiding"), pairs(EXACT))
def test_ranges_replace_a_mask_of_positions(sight, hiding):
    module = Attend(EXACT[sight], HIDINGS[hiding])
    fields, operands = checked_attention(module, example())
    assert "has_ranges=true" in fields
    assert operands == (5 if hiding == "with sinks" else 4)


@pytest.mark.parametrize(("sight", "hiding"), pairs(INEXACT))
def test_other_masks_stay_beside_their_ranges(sight, hiding):
    module = Attend(INEXACT[sight], HIDINGS[hiding])
    assert "has_ranges=true, outside=masked" in checked_attention(module, example())[0]


@pytest.mark.parametrize("backend", ["reference", "onednn"])
@pytest.mark.parametrize(
    "see", [EXACT["sliding"], INEXACT["an input"]], ids=["derived", "measured"]
)
def test_keys_outside_the_ranges_are_not_read(see, backend):
    module = Attend(see, added(LOWEST))
    q, k, v, positions, given = (x[:1].clone() for x in example(queries=1))
    expected = module(q, k, v, positions, given)
    for x in (k, v):
        x[:, :, :20] = x[:, :, 90:] = torch.nan
    inputs = q, k, v, positions, given
    assert_close(
        offramp.compile(module, example_inputs=inputs, backends=[backend])(*inputs), expected
    )


def test_a_small_bias_hides_nothing():
    module = Attend(EXACT["causal"], added(-1e4))
    assert "has_ranges=false" in checked_attention(module, example())[0]


def test_an_encoder_keeps_its_padding_mask():
    module = Attend(lambda m, key, at, given: key < at[:, :, :1], fused)
    _, k, v, positions, given = example()
    inputs = torch.randn(3, 4, KEYS, 16), k, v, positions, given
    assert "has_ranges=false" in checked_attention(module, inputs)[0]
