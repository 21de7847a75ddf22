"""Makes a freshly initialised module behave as a trained one, and give one tensor."""

from collections.abc import Callable
from typing import Any

import torch


class Called(torch.nn.Module):  # type: ignore[misc]
    """`call(model, *inputs)`, for a model that takes keywords or returns a structure."""

    def __init__(self, model: Any, call: Callable[..., Any]) -> None:
        super().__init__()
        self.model = model
        self.call = call

    def forward(self, x: Any, *others: Any) -> Any:
        return self.call(self.model, x, *others)


class Encoder(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = stirred(model)

    def forward(self, x: Any, mask: Any = None) -> Any:
        masked = {} if mask is None else {"attention_mask": mask}
        return self.model(x, **masked).last_hidden_state


def stirred(module: Any) -> Any:
    """As initialised, biases are zero and norms scale by one, which a compiler could drop."""
    for parameter in module.parameters():
        if parameter.ndim == 1:
            parameter.data.add_(torch.randn_like(parameter), alpha=0.05)
    return module


def calibrated(module: Any, sample: Any, branch_ends: list[Any] | None = None) -> Any:
    """Gives batch norms real statistics.

    A deep stack of them would then magnify every rounding, as no trained network does. So the norms
    that end residual branches get a small weight, or if those are not given, all get a bias that
    keeps most of each activation linear.
    """
    for part in module.modules():
        if isinstance(part, torch.nn.modules.batchnorm._BatchNorm):
            part.momentum = None
            torch.nn.init.constant_(part.weight, 0.2 if part in (branch_ends or []) else 1)
            if branch_ends is None:
                torch.nn.init.normal_(part.bias, 1.5, 0.05)
    with torch.no_grad():
        module.train()(sample)
    return module


def noise(*shape: int) -> Callable[[int], Any]:
    return lambda batch: torch.randn(batch, *shape)
