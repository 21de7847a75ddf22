"""Decompositions that PyTorch lacks, of operators that only `torch.compile` gives.

Chief among them are the fast paths of the transformer layers of `torch.nn`.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional

_KEY_PADDING_MASK = 1


def _attention(
    query: Any,
    key: Any,
    value: Any,
    width: int,
    heads: int,
    qkv_weight: Any,
    qkv_bias: Any,
    projection_weight: Any,
    projection_bias: Any,
    mask: Any = None,
    need_weights: bool = True,
    average_weights: bool = True,
    mask_type: int | None = None,
) -> tuple[Any, Any]:
    q, k, v = (
        functional.linear(x, weight, bias).unflatten(-1, (heads, -1)).transpose(1, 2)
        for x, weight, bias in zip(
            (query, key, value), qkv_weight.chunk(3), qkv_bias.chunk(3), strict=True
        )
    )
    weights = query.new_empty(0)
    if mask is None and not need_weights:
        mixed = functional.scaled_dot_product_attention(q, k, v)
    else:
        scores = (q * (width // heads) ** -0.5) @ k.transpose(2, 3)
        if mask is not None:
            # Even a mask of floats only says where: it is not added.
            hidden = mask[:, None, None] if mask_type == _KEY_PADDING_MASK else mask
            scores = scores.masked_fill(hidden.to(torch.bool), -torch.inf)
        scores = scores.softmax(-1)
        mixed = scores @ v
        if need_weights:
            weights = scores.mean(1) if average_weights else scores
    merged = mixed.transpose(1, 2).flatten(2)
    return functional.linear(merged, projection_weight, projection_bias), weights


def _encoder_layer(
    x: Any,
    width: int,
    heads: int,
    qkv_weight: Any,
    qkv_bias: Any,
    projection_weight: Any,
    projection_bias: Any,
    use_gelu: bool,
    norm_first: bool,
    epsilon: float,
    first_scale: Any,
    first_shift: Any,
    second_scale: Any,
    second_shift: Any,
    up_weight: Any,
    up_bias: Any,
    down_weight: Any,
    down_bias: Any,
    mask: Any = None,
    mask_type: int | None = None,
) -> Any:
    def attend(x: Any) -> Any:
        weights = (qkv_weight, qkv_bias, projection_weight, projection_bias)
        return _attention(x, x, x, width, heads, *weights, mask, False, False, mask_type)[0]

    def feed_forward(x: Any) -> Any:
        activation = functional.gelu if use_gelu else functional.relu
        hidden = activation(functional.linear(x, up_weight, up_bias))
        return functional.linear(hidden, down_weight, down_bias)

    for block, scale, shift in (
        (attend, first_scale, first_shift),
        (feed_forward, second_scale, second_shift),
    ):
        if norm_first:
            x = x + block(functional.layer_norm(x, (width,), scale, shift, epsilon))
        else:
            x = functional.layer_norm(x + block(x), (width,), scale, shift, epsilon)
    return x


DECOMPOSITIONS: dict[Any, Callable[..., Any]] = {
    torch.ops.aten._native_multi_head_attention.default: _attention,
    torch.ops.aten._transformer_encoder_layer_fwd.default: _encoder_layer,
    torch.ops.prims.convert_element_type.default: lambda x, dtype: x.to(dtype, copy=True),
}
