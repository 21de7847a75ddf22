"""Spells out `flex_attention`, in the form in which the compiler recognises attention.

A function of the scores that masks, biases or caps them then goes into one fused kernel.
"""

import contextlib
import math
from collections.abc import Iterator
from itertools import starmap
from types import SimpleNamespace
from typing import Any

import torch
from torch.nn.attention.flex_attention import (
    _DEFAULT_SPARSE_BLOCK_SIZE,
    BlockMask,
    _create_empty_block_mask,
    _vmap_for_bhqkv,
    create_block_mask,
    noop_mask,
)

from offramp._torch.stand_ins import replaced, standing_in
from offramp._torch.tensors import memory_order

aten = torch.ops.aten

_SIGNS = {aten.add.Tensor: 1, aten.sub.Tensor: -1}
_ELEMENTWISE = (aten._assert_tensor_metadata, aten._to_copy, aten.alias, aten.to, aten.where)


def is_flex_attention(operator: Any) -> bool:
    return operator is torch.ops.higher_order.flex_attention


def without_blocks() -> contextlib.AbstractContextManager[None]:
    """While a model is exported. Counting a mask's blocks is wasted, and would fix its lengths."""
    return standing_in({create_block_mask: _Unblocked, _create_empty_block_mask: _unmasked})


class _Unblocked(BlockMask):  # type: ignore[misc]
    """It lacks the attributes that describe blocks, so a model that reads those fails."""

    def __init__(
        self,
        mask_mod: Any,
        B: Any,
        H: Any,
        Q_LEN: Any,
        KV_LEN: Any,
        device: Any = None,
        *_: Any,
        **__: Any,
    ) -> None:
        self.mask_mod, self.seq_lengths = mask_mod, (Q_LEN, KV_LEN)
        self.BLOCK_SIZE = (_DEFAULT_SPARSE_BLOCK_SIZE,) * 2
        self._batch = (1 if B is None else B, 1 if H is None else H)
        place = device or torch.accelerator.current_accelerator() or "cpu"
        self._unread = torch.zeros(*self._batch, 1, 1, dtype=torch.int32, device=place)
        self.kv_num_blocks = SimpleNamespace(device=self._unread.device, size=self._unread.size)

    @property
    def shape(self) -> tuple[Any, ...]:
        return *self._batch, *self.seq_lengths

    def as_tuple(self) -> tuple[Any, ...]:
        return 1, 1, self._unread, self._unread, *[None] * 6, *self.BLOCK_SIZE, self.mask_mod


def _unmasked(query: Any, key: Any) -> Any:
    return _Unblocked(noop_mask, None, None, query.shape[-2], key.shape[-2], query.device)


@contextlib.contextmanager
def spelled_out() -> Iterator[None]:
    """While PyTorch decomposes a graph. Its table for that takes no operator with graphs."""
    run = torch.fx.Interpreter.call_function

    def call_function(interpreter: Any, operator: Any, args: Any, kwargs: Any) -> Any:
        return run(
            interpreter, _attention if is_flex_attention(operator) else operator, args, kwargs
        )

    with replaced(torch.fx.Interpreter, "call_function", call_function):
        yield


def _attention(
    query: Any,
    key: Any,
    value: Any,
    score_mod: Any,
    block_mask: tuple[Any, ...],
    scale: float,
    _kernel_options: Any,
    score_operands: tuple[Any, ...] = (),
    mask_operands: tuple[Any, ...] = (),
) -> tuple[Any, Any, Any]:
    """As in eager PyTorch, the mask's function alone decides: its blocks only spare work."""
    wide = torch.promote_types(query.dtype, torch.float32)
    key, value = (_for_each_head(x, query) for x in (key, value))
    products = query.to(wide) @ key.mT.to(wide) * scale
    places = [torch.arange(extent, device=query.device) for extent in products.shape]
    hidden = ~_everywhere(block_mask[-1], [], places, mask_operands)[0]
    scores, terms = _everywhere(score_mod, [products], places, score_operands)
    scores = logits = scores.to(wide).expand(products.shape).masked_fill(hidden, -math.inf)
    if terms and query.dtype != wide:
        # Attention takes a bias in its own type. Each row's largest, which matter, lose nothing.
        rest, bias = terms[0], terms[1].to(wide).masked_fill(hidden, -math.inf)
        bias = bias - bias.amax(-1, keepdim=True).clamp(min=torch.finfo(wide).min)
        logits = (rest.to(query.dtype) + bias.to(query.dtype)).masked_fill(hidden, -math.inf)
    mixed = aten._safe_softmax(logits, -1).to(value.dtype) @ value
    # The views that follow count on the strides of the query.
    if order := memory_order(query):
        mixed = mixed.permute(order).contiguous().movedim(list(range(4)), order)
    return mixed, scores.logsumexp(-1) / math.log(2), scores.amax(-1) / math.log(2)


def _for_each_head(x: Any, query: Any) -> Any:
    batch, heads = query.shape[:2]
    return x[:, :, None].expand(batch, -1, heads // x.shape[1], -1, -1).flatten(1, 2)


def _everywhere(function: Any, scores: list[Any], places: list[Any], operands: Any) -> Any:
    """`function` is written for one score, and for its place along each axis. With its result come
    its two terms, if it ends by adding a bias."""
    inputs = function.graph.find_nodes(op="placeholder")
    if not all(starmap(_broadcasts, _reading(inputs[: len(scores) + len(places)]).items())):
        mapped = _vmap_for_bhqkv(function, (0,) * len(scores), (None,) * len(operands))
        return mapped(*scores, *places, *operands), None
    spread = [x.view([-1 if i == axis else 1 for i in range(4)]) for axis, x in enumerate(places)]
    interpreter = torch.fx.Interpreter(function, garbage_collect_values=False)
    result = interpreter.run(*scores, *spread, *operands)

    (last,) = function.graph.output_node().all_input_nodes
    scored = {*inputs[: len(scores)], *_reading(inputs[: len(scores)])}
    terms = last.all_input_nodes
    if last.target not in _SIGNS or last.kwargs or sorted(x in scored for x in terms) != [0, 1]:
        return result, None
    rest, bias = (interpreter.env[x] for x in sorted(terms, key=lambda x: x not in scored))
    is_plain = torch.is_tensor(bias) and (_SIGNS[last.target] > 0 or terms[0] in scored)
    return result, (rest, bias * _SIGNS[last.target]) if is_plain else None


def _reading(sources: list[Any]) -> dict[Any, list[Any]]:
    """The calls that depend on those nodes, each with its operands that do."""
    found: dict[Any, list[Any]] = {}
    for node in sources[0].graph.nodes if sources else ():
        varying = [x for x in node.all_input_nodes if x in found or x in sources]
        if varying and node.op == "call_function":
            found[node] = varying
    return found


def _broadcasts(node: Any, varying: list[Any]) -> bool:
    """Whether it does to whole tensors as its `varying` operands what it does to numbers."""
    # An export wraps the reading of a table's element.
    if node.target in (aten.index.Tensor, torch.ops.higher_order.flat_apply):
        table = next(x for x in node.all_input_nodes if x.op != "get_attr")
        return table not in varying and node.meta["val"].dim() == 0
    is_pointwise = torch.Tag.pointwise in getattr(node.target, "tags", ())
    return is_pointwise or getattr(node.target, "overloadpacket", None) in _ELEMENTWISE
