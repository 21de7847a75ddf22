"""A model with state for the server's tests, and its judge."""

import numpy as np
import torch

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
