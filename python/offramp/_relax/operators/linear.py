"""Matrix products and attention."""

import math

from offramp._relax.graph import Graph, Tensor
from offramp._relax.site import Site, Translator

# Relax has tokens before heads, and ONNX after.
_HEADS_FIRST = [0, 2, 1, 3]


def matmul(graph: Graph, site: Site) -> str:
    return graph.emit("MatMul", *(graph.cast(site.tensor(index), site.dtype) for index in (0, 1)))


def outer(graph: Graph, site: Site) -> str:
    return graph.emit("Mul", graph.unsqueeze(site.tensor(0), [1]), site.tensor(1))


def einsum(graph: Graph, site: Site) -> str:
    return graph.emit("Einsum", *site.tensors(0), equation=site.attribute("subscripts"))


def bottom_right_mask(graph: Graph, query: Tensor, key: Tensor) -> str:
    queries, keys = graph.extent(query, 2), graph.extent(key, 2)
    offset = graph.emit("Abs", graph.emit("Sub", graph.size(keys), graph.size(queries)))
    last_seen = graph.unsqueeze(graph.emit("Add", graph.iota(queries), offset), [1])
    return graph.emit("LessOrEqual", graph.iota(keys), last_seen)


def attention(graph: Graph, site: Site) -> str:
    site.choice("window_size", {None: None})
    corner = site.choice("causal_mask", {None: None, "TopLeft": "top", "BottomRight": "bottom"})
    query, key, value = (graph.transpose(site.tensor(index), _HEADS_FIRST) for index in range(3))
    mask = site.tensor(3).name if site.argument_count > 3 else ""
    if corner == "bottom":
        seen = bottom_right_mask(graph, query, key)
        hidden = graph.constant(-math.inf, query.dtype)
        mask = graph.emit("Where", seen, mask, hidden) if mask else seen
    scale = site.attribute("scale")
    y = graph.emit("Attention", query, key, value, mask, is_causal=corner == "top", scale=scale)
    return graph.transpose_back(y, _HEADS_FIRST)


OPERATORS: dict[str, Translator] = {
    "einsum": einsum,
    "matmul": matmul,
    "nn.attention": attention,
    "nn.attention_bias": attention,
    "outer": outer,
}
