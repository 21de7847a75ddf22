"""Carries recurrent layers through Dynamo and AOTAutograd whole.

They would take each step, and so fix the length, or put one device's kernel in the layer's place.
An operator of ours stands in for each meanwhile.
"""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import torch
from torch.utils import _pytree as pytree

from offramp._torch.attention import calls_of
from offramp._torch.results import COMPOSITE, RECURRENT, composed_by, not_unrolled

_library = torch.library.Library("offramp", "FRAGMENT")


def _stand_in_for(operator: Any) -> Any:
    name = operator.overloadpacket.__name__
    _library.define(f"{name}({str(operator._schema).partition('(')[2]}")
    results = not_unrolled(operator, lambda: operator)
    torch.library.register_fake(f"offramp::{name}", results, lib=_library)
    return getattr(torch.ops.offramp, name).default


_STAND_INS = {operator: _stand_in_for(operator) for operator in RECURRENT}


@contextlib.contextmanager
def recurrent_layers_hidden() -> Iterator[None]:
    with contextlib.ExitStack() as patches:
        patches.enter_context(torch._dynamo.config.patch(allow_rnn=True))
        for operator in RECURRENT:
            rule = functools.partial(_call, operator, operator.py_kernels[COMPOSITE])
            patches.enter_context(composed_by(operator, rule))
        yield


def _call(operator: Any, unrolled: Any, *args: Any) -> Any:
    """A stand-in has no gradient."""
    tensors = filter(torch.is_tensor, pytree.tree_leaves(args))
    needs_gradients = torch.is_grad_enabled() and any(x.requires_grad for x in tensors)
    return (unrolled if needs_gradients else _STAND_INS[operator])(*args)


def restore_recurrent_layers(module: Any) -> None:
    operators = {stand_in: operator for operator, stand_in in _STAND_INS.items()}
    for node in calls_of(module, *operators):
        node.target = operators[node.target]
