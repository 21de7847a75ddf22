"""Reading and writing at indices."""

import math

from offramp._core import Error
from offramp._relax.graph import Graph, Operand, Tensor, is_float
from offramp._relax.site import Site, Translator

_REDUCTIONS = {"update": "none", "add": "add", "mul": "mul", "min": "min", "max": "max"}


def as_indices(graph: Graph, x: Tensor) -> Operand:
    return x if x.dtype == "int32" else graph.size(x)


def take(graph: Graph, site: Site) -> str:
    x, indices, axis = site.tensor(0), site.tensor(1), site.attribute("axis")
    if axis is None:
        x, axis = Tensor(graph.flatten(x), x.dtype, (None,)), 0
    mode = site.choice("mode", {mode: mode for mode in ("fast", "wrap", "clip", "nan")})
    if mode == "fast":
        return graph.emit("Gather", x, as_indices(graph, indices), axis=axis)

    given, extent = graph.size(indices), graph.size(graph.extent(x, axis))
    if mode == "wrap":
        return graph.emit("Gather", x, graph.emit("Mod", given, extent), axis=axis)
    inside = graph.emit("Clip", given, graph.size(0), graph.emit("Sub", extent, graph.size(1)))
    taken = graph.emit("Gather", x, inside, axis=axis)
    if mode == "clip":
        return taken
    if not is_float(x.dtype):
        raise Error(f"mode='nan' needs floats, but the data is {x.dtype}")
    later_axes = range(indices.rank, indices.rank + x.rank - x.axis(axis) - 1)
    valid = graph.unsqueeze(graph.emit("Equal", given, inside), later_axes)
    return graph.emit("Where", valid, taken, graph.constant(math.nan, x.dtype))


def gather_elements(graph: Graph, site: Site) -> str:
    indices = as_indices(graph, site.tensor(1))
    return graph.emit("GatherElements", site.tensor(0), indices, axis=site.attribute("axis"))


def gather_nd(graph: Graph, site: Site) -> str:
    indices = graph.size(site.tensor(1))
    return graph.emit("GatherND", site.tensor(0), indices, batch_dims=site.attribute("batch_dims"))


def scatter_elements(graph: Graph, site: Site) -> str:
    operands = site.tensor(0), as_indices(graph, site.tensor(1)), site.tensor(2)
    reduction = site.choice("reduction", _REDUCTIONS)
    axis = site.attribute("axis")
    return graph.emit("ScatterElements", *operands, axis=axis, reduction=reduction)


def scatter_nd(graph: Graph, site: Site) -> str:
    operands = site.tensor(0), graph.size(site.tensor(1)), site.tensor(2)
    return graph.emit("ScatterND", *operands, reduction=site.choice("reduction", _REDUCTIONS))


def coordinates(graph: Graph, indices: list[Tensor]) -> tuple[str, str]:
    """The indices broadcast together and stacked on a last axis, and the shape that they share."""
    columns = [graph.size(x) for x in indices]
    shape = graph.emit("Shape", graph.emit("Max", *columns))
    stretched = (graph.unsqueeze(graph.emit("Expand", x, shape), [-1]) for x in columns)
    return graph.emit("Concat", *stretched, axis=-1), shape


def index_tensor(graph: Graph, site: Site) -> str:
    x, indices = site.tensor(0), site.tensors(1)
    if len(indices) == 1:
        return graph.emit("Gather", x, as_indices(graph, indices[0]))
    return graph.emit("GatherND", x, coordinates(graph, indices)[0])


def index_put(graph: Graph, site: Site) -> str:
    positions, shape = coordinates(graph, site.tensors(1))
    updates = graph.emit("Reshape", site.tensor(2), shape, allowzero=1)
    reduction = "add" if site.attribute("accumulate") else "none"
    return graph.emit("ScatterND", site.tensor(0), positions, updates, reduction=reduction)


def slice_scatter(graph: Graph, site: Site) -> str:
    x, updates = site.tensor(0), site.tensor(1)
    axis = x.axis(site.attribute("axis"))
    start, end, step = (graph.sizes([site.size(index)]) for index in (2, 3, 4))
    every = graph.iota(graph.extent(x, axis))
    positions = graph.emit("Slice", every, start, end, graph.constant([0]), step)
    positions = graph.along_axis(positions, axis, x.rank)
    positions = graph.emit("Expand", positions, graph.emit("Shape", updates))
    return graph.emit("ScatterElements", x, positions, updates, axis=axis)


def one_hot(graph: Graph, site: Site) -> str:
    # ONNX's OneHot would count a negative index from the end.
    indices = site.tensor(0)
    rank = indices.rank + 1
    axis = site.attribute("axis") % rank
    classes = graph.along_axis(graph.iota(site.attribute("depth")), axis, rank)
    hot = graph.emit("Equal", graph.unsqueeze(graph.size(indices), [axis]), classes)
    return graph.emit("Where", hot, site.tensor(1), site.tensor(2))


def triangle(*, upper: bool) -> Translator:
    def translate(graph: Graph, site: Site) -> str:
        return graph.emit("Trilu", site.tensor(0), graph.size(site.tensor(1)), upper=upper)

    return translate


def nonzero(graph: Graph, site: Site) -> str:
    x = site.tensor(0)
    return graph.emit("NonZero", x if x.rank > 0 else graph.flatten(x))


OPERATORS: dict[str, Translator] = {
    "gather_elements": gather_elements,
    "gather_nd": gather_nd,
    "index_put": index_put,
    "index_tensor": index_tensor,
    "nonzero": nonzero,
    "one_hot": one_hot,
    "scatter_elements": scatter_elements,
    "scatter_nd": scatter_nd,
    "slice_scatter": slice_scatter,
    "take": take,
    "tril": triangle(upper=False),
    "triu": triangle(upper=True),
}
