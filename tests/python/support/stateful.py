"""Models with state, for the tests of servers and of the C API."""

import numpy as np
import torch

import offramp

EXAMPLE = {"token": torch.tensor([1])}


class Recurrent(torch.nn.Module):
    """Its output depends on every token so far, and on their order."""

    def __init__(self):
        super().__init__()
        self.register_buffer("table", torch.arange(27.0).reshape(9, 3).sin())
        self.register_buffer("hidden", torch.ones(1, 3))

    def forward(self, token):
        self.hidden.copy_(self.hidden * 0.7 + torch.nn.functional.embedding(token, self.table))
        return self.hidden * 2


def assert_steps_right(outputs, tokens):
    """An output of None was not seen."""
    eager = Recurrent()
    for found, token in zip(outputs, tokens, strict=True):
        expected = eager(torch.tensor([token]))
        if found is not None:
            np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-6)


class Totals(torch.nn.Module):
    """Each of its two rows adds up the entries that it has been asked for."""

    def __init__(self):
        super().__init__()
        self.register_buffer("table", torch.arange(10.0), persistent=False)
        self.register_buffer("total", torch.zeros(2))

    def forward(self, ids):
        self.total += self.table[ids]
        return self.total.clone()


def save_totals(path, **options):
    offramp.compile(Totals(), example_inputs=(torch.tensor([0, 1]),), **options).save(path)
    return path
