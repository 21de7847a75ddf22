"""Operators that rearrange elements."""

from collections.abc import Sequence
from itertools import pairwise

from offramp._core import Error
from offramp._relax.graph import Graph, Operand, Size, Tensor
from offramp._relax.site import Site, Translator
from offramp._relax.values import Value

_BEYOND_THE_END = 2**63 - 1
_PAD_MODES = {"constant": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}


def identity(graph: Graph, site: Site) -> Value:
    # Hints at where a value should live, which the compiler decides for itself.
    site.ignore("device_type", "dst_vdevice", "index", "memory_scope")
    return site.value(0)


def expand_dims(graph: Graph, site: Site) -> str:
    return graph.unsqueeze(site.tensor(0), site.attribute("axis"))


def squeeze(graph: Graph, site: Site) -> Operand:
    x, axes = site.tensor(0), site.attribute("axis")
    if axes is None and None in x.shape:
        raise Error("it needs axes, since the rank of its result would vary with the sizes")
    # Relax keeps a named axis whose extent is fixed at something other than 1.
    axes = [
        axis for axis in (range(x.rank) if axes is None else axes) if x.shape[axis] in (1, None)
    ]
    return graph.emit("Squeeze", x, graph.constant(axes)) if axes else x


def permute_dims(graph: Graph, site: Site) -> Tensor:
    x, axes = site.tensor(0), site.attribute("axes")
    return graph.transpose(x, range(x.rank)[::-1] if axes is None else [*map(x.axis, axes)])


def layout_transform(graph: Graph, site: Site) -> Tensor:
    index_map = site.attribute("index_map")
    positions = {index: axis for axis, index in enumerate(index_map.initial_indices)}
    order = [positions.get(index, -1) for index in index_map.final_indices]
    if sorted(order) != list(range(len(positions))):
        raise Error(f"{index_map} is not a permutation of the axes, and only those are supported")
    site.ignore("pad_value")  # A permutation leaves no gaps to fill.
    return graph.transpose(site.tensor(0), order)


def concat(graph: Graph, site: Site) -> str:
    parts, axis = site.tensors(0), site.attribute("axis")
    if axis is None:
        return graph.emit("Concat", *map(graph.flatten, parts), axis=0)
    return graph.emit("Concat", *parts, axis=axis)


def stack(graph: Graph, site: Site) -> str:
    axis = site.attribute("axis") or 0
    return graph.emit("Concat", *(graph.unsqueeze(x, [axis]) for x in site.tensors(0)), axis=axis)


def sliced(graph: Graph, x: Tensor, axis: int, start: Size, end: Size, step: Size = 1) -> str:
    if not isinstance(step, int) or (step < 0 and start != -1):
        # Going backwards from before the first element gives nothing. ONNX would give that one.
        zero, extent = graph.size(0), graph.size(graph.extent(x, axis))
        before = graph.emit("Less", graph.emit("Add", graph.size(start), extent), zero)
        empty = graph.emit("And", before, graph.emit("Less", graph.size(step), zero))
        end = graph.emit("Where", empty, extent, graph.size(end))
    return graph.emit("Slice", x, *(graph.sizes([size]) for size in (start, end, axis, step)))


def sliced_on_each(graph: Graph, x: Tensor, axes: Sequence[int], *bounds: Sequence[Size]) -> Tensor:
    for axis, *along in zip(axes, *bounds, strict=True):
        shape = tuple(None if i == x.axis(axis) else extent for i, extent in enumerate(x.shape))
        x = Tensor(sliced(graph, x, axis, *along), x.dtype, shape)
    return x


def strided_slice(graph: Graph, site: Site) -> Tensor:
    site.ignore("assume_inbound")  # Clamping leaves such bounds as they are.
    axes = [axis for axis in site.sizes(1) if isinstance(axis, int)]
    if axes != site.sizes(1):
        raise Error("its axes must be numbers")
    bounds = map(site.sizes, range(2, site.argument_count))
    return sliced_on_each(graph, site.tensor(0), axes, *bounds)


def dynamic_strided_slice(graph: Graph, site: Site) -> Tensor:
    x = site.tensor(0)
    bounds = (graph.entries(site.tensor(index), x.rank) for index in (1, 2, 3))
    return sliced_on_each(graph, x, range(x.rank), *bounds)


def split(graph: Graph, site: Site) -> Value:
    x, axis, cuts = site.tensor(0), site.attribute("axis"), site.attribute("indices_or_sections")
    if isinstance(cuts, int):
        parts = graph.emit_several("Split", cuts, x, axis=axis, num_outputs=cuts)
    else:
        bounds = pairwise([0, *(max(cut, 0) for cut in cuts), _BEYOND_THE_END])
        parts = tuple(sliced(graph, x, axis, start, end) for start, end in bounds)
    # Relax makes no tuple of a single part.
    return parts if hasattr(site.type, "fields") else parts[0]


def flip(graph: Graph, site: Site) -> str:
    return sliced(graph, site.tensor(0), site.attribute("axis"), -1, -_BEYOND_THE_END, -1)


def tile(graph: Graph, site: Site) -> str:
    x, repeats = site.tensor(0), site.attribute("repeats")
    ranked = graph.unsqueeze(x, range(len(repeats) - x.rank))
    return graph.emit("Tile", ranked, graph.constant([1] * (x.rank - len(repeats)) + repeats))


def repeat(graph: Graph, site: Site) -> str:
    x, axis, count = site.tensor(0), site.attribute("axis"), site.attribute("repeats")
    if axis is None:
        x, axis = Tensor(graph.flatten(x), x.dtype, (None,)), 0
    axis = x.axis(axis)
    shape = list(graph.extents(x))
    spread = [*shape[: axis + 1], count, *shape[axis + 1 :]]
    copies = graph.emit("Expand", graph.unsqueeze(x, [axis + 1]), graph.sizes(spread))
    shape[axis] = graph.emit("Mul", graph.size(shape[axis]), graph.size(count))
    return graph.reshape(copies, shape)


def meshgrid(graph: Graph, site: Site) -> Value:
    vectors = site.tensors(0)
    site.choice("indexing", {None: None, "ij": None})
    shape = graph.sizes([graph.emit("Size", x) for x in vectors])
    lines = (graph.along_axis(graph.flatten(x), i, len(vectors)) for i, x in enumerate(vectors))
    return tuple(graph.emit("Expand", line, shape) for line in lines)


def pad(graph: Graph, site: Site) -> str:
    x, widths = site.tensor(0), site.attribute("pad_width")
    value = graph.constant(site.attribute("pad_value"), x.dtype)
    pads = graph.constant(widths[::2] + widths[1::2])
    return graph.emit("Pad", x, pads, value, mode=site.choice("pad_mode", _PAD_MODES))


def pixel_shuffle(graph: Graph, site: Site) -> str:
    x = site.tensor(0)
    shape = graph.extents(x)
    images = graph.reshape(x, [-1, *shape[-3:]])
    y = graph.emit("DepthToSpace", images, blocksize=site.attribute("upscale_factor"), mode="CRD")
    return graph.reshape(y, [*shape[:-3], *graph.entries(graph.emit("Shape", y), 4)[1:]])


def broadcast_to(graph: Graph, site: Site) -> str:
    return graph.emit("Expand", site.tensor(0), graph.sizes(site.sizes(1)))


OPERATORS: dict[str, Translator] = {
    "broadcast_to": broadcast_to,
    "builtin.stop_lift_params": identity,
    "concat": concat,
    "dynamic_strided_slice": dynamic_strided_slice,
    "expand_dims": expand_dims,
    "flatten": lambda graph, site: graph.flatten(site.tensor(0)),
    "flip": flip,
    "hint_on_device": identity,
    "layout_transform": layout_transform,
    "meshgrid": meshgrid,
    "nn.batch_flatten": lambda graph, site: graph.emit("Flatten", site.tensor(0)),
    "nn.pad": pad,
    "nn.pixel_shuffle": pixel_shuffle,
    "permute_dims": permute_dims,
    "repeat": repeat,
    "reshape": lambda graph, site: graph.reshape(site.tensor(0), site.sizes(1)),
    "split": split,
    "squeeze": squeeze,
    "stack": stack,
    "strided_slice": strided_slice,
    "tile": tile,
    "to_vdevice": identity,
}
