"""Operators that make tensors from sizes, and sizes from tensors."""

from offramp._relax.graph import Graph, is_float
from offramp._relax.site import Site, Translator


def filled(value: float | None, *, like: bool) -> Translator:
    """With no `value`, the second argument gives it."""

    def translate(graph: Graph, site: Site) -> str:
        shape = graph.extents(site.tensor(0)) if like else site.sizes(0)
        return graph.full(shape, site.tensor(1) if value is None else value, site.dtype)

    return translate


def arange(graph: Graph, site: Site) -> str:
    bounds = [site.tensor(index) for index in range(3)]
    dtype = "int64"
    if any(is_float(bound.dtype) for bound in bounds):
        # Numbers are folded in any type, and TensorRT has no float64 for the rest.
        are_numbers = not any(isinstance(site.scalar(index), str) for index in range(3))
        dtype = "float64" if are_numbers else "float32"
    limits = (graph.cast(site.scalar(index), dtype) for index in range(3))
    return graph.cast(graph.emit("Range", *limits), site.dtype)


def eye(graph: Graph, site: Site) -> str:
    zeros = graph.full([site.size(0), site.size(1)], 0, site.dtype)
    return diagonal(graph, zeros, graph.size(site.size(2)), site.dtype)


def eye_like(graph: Graph, site: Site) -> str:
    return diagonal(graph, site.tensor(0).name, graph.size(site.size(1)), site.dtype)


def diagonal(graph: Graph, like: str, offset: str, dtype: str) -> str:
    rows, columns = map(graph.iota, graph.entries(graph.emit("Shape", like), 2))
    offsets = graph.emit("Sub", columns, graph.unsqueeze(rows, [1]))
    return graph.cast(graph.emit("Equal", offsets, offset), dtype)


OPERATORS: dict[str, Translator] = {
    "arange": arange,
    "eye": eye,
    "eye_like": eye_like,
    "full": filled(None, like=False),
    "full_like": filled(None, like=True),
    "null_value": lambda graph, site: None,
    "ones": filled(1, like=False),
    "ones_like": filled(1, like=True),
    "shape_of": lambda graph, site: graph.extents(site.tensor(0)),
    "shape_to_tensor": lambda graph, site: graph.sizes(site.sizes(0)),
    "size": lambda graph, site: graph.emit("Size", site.tensor(0)),
    "tensor_to_shape": lambda graph, site: graph.size(site.tensor(0)),
    "zeros": filled(0, like=False),
    "zeros_like": filled(0, like=True),
}
