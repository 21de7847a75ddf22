"""The sizes and strides of some operators' results, which PyTorch finds the long way round."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch._subclasses.fake_impls import _compute_stride
from torch.utils import _pytree as pytree

from offramp._torch.stand_ins import replaced

aten = torch.ops.aten

RECURRENT = (aten.gru.input, aten.lstm.input, aten.rnn_relu.input, aten.rnn_tanh.input)
COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd


@contextlib.contextmanager
def stated_directly(recorded: Callable[[], Any]) -> Iterator[None]:
    """`recorded` gives the operator that is being traced as one node, if there is one. Elsewhere
    the steps to a result are what is traced."""
    with contextlib.ExitStack() as patches:
        patches.enter_context(_views_in_one_step(recorded))
        for operator in RECURRENT:
            rule = not_unrolled(operator, recorded)
            patches.enter_context(composed_by(operator, rule))
            patches.enter_context(replaced(torch._decomp.decomposition_table, operator, rule))
        yield


@contextlib.contextmanager
def composed_by(operator: Any, rule: Callable[..., Any]) -> Iterator[None]:
    """In place of what a trace would take the operator apart with."""
    try:
        with replaced(operator.py_kernels, COMPOSITE, rule):
            operator._dispatch_cache.clear()
            yield
    finally:
        operator._dispatch_cache.clear()


def _views_in_one_step(recorded: Callable[[], Any]) -> Any:
    """PyTorch would join and split axes, and get quotients where the model gave plain sizes."""
    stepwise = torch._refs._reshape_view_helper_core_alg

    def view(x: Any, shape: Any, allow_copy: bool) -> Any:
        strides = _compute_stride(x.shape, x.stride(), shape) if recorded() else None
        return stepwise(x, shape, allow_copy) if strides is None else x.as_strided(shape, strides)

    return replaced(torch._refs, "_reshape_view_helper_core_alg", view)


def not_unrolled(operator: Any, recorded: Callable[[], Any]) -> Callable[..., Any]:
    """PyTorch would take each step of a recurrent layer, and so fix their number."""
    unrolled = operator.py_kernels[COMPOSITE]

    def results(x: Any, initial: Any, *rest: Any) -> Any:
        if recorded() is not operator:
            return unrolled(x, initial, *rest)
        *_, is_bidirectional, is_batch_first = rest
        states = pytree.tree_leaves(initial)
        width = states[0].shape[2] * (2 if is_bidirectional else 1)
        steps = x.transpose(0, 1) if is_batch_first else x
        torch._check(steps.shape[1] == states[0].shape[1])
        y = x.new_empty(*steps.shape[:2], width)
        lasts = (state.new_empty(state.shape) for state in states)
        return y.transpose(0, 1) if is_batch_first else y, *lasts

    return results
