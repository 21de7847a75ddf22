"""Lets PyTorch's generator decide the random numbers of a graph of `torch.compile`."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from offramp._torch.lifted import RANDOM_KEY

# PyTorch counts these as random for their dropout, which inference does not have.
_LAYERS = ("attention", "gru", "lstm", "rnn")


def add_random_key(module: Any) -> Callable[[], Any] | None:
    """If the graph draws any, it gains a last argument, and this returns what makes one."""
    drawing = next(filter(_draws, module.graph.nodes), None)
    if drawing is None:
        return None
    device = tree_leaves(drawing.meta["val"])[0].device
    with module.graph.inserting_before(
        next(x for x in module.graph.nodes if x.op != "placeholder")
    ):
        module.graph.placeholder(RANDOM_KEY).meta["val"] = torch.empty((), device="meta")
    module.recompile()
    return functools.partial(torch.randint, 1 << 62, (), device=device)


def _draws(node: Any) -> bool:
    is_seeded = torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())
    return is_seeded and not any(layer in str(node.target) for layer in _LAYERS)
