"""Convolutions and pooling."""

from typing import Any

from offramp._relax.graph import Graph, Operand, Size, Tensor
from offramp._relax.operators.layouts import from_usual, to_usual
from offramp._relax.site import Site, Translator


def read_steps(site: Site) -> dict[str, Any]:
    return {
        "strides": site.attribute("strides"),
        "pads": site.attribute("padding"),
        "dilations": site.attribute("dilation"),
    }


def convolve(graph: Graph, site: Site, op: str, channels: str, **attributes: Any) -> str:
    x = graph.cast(to_usual(graph, site, 0, "data_layout"), site.dtype)
    weights = graph.cast(to_usual(graph, site, 1, "kernel_layout", channels), site.dtype)
    y = graph.emit(op, x, weights, group=site.attribute("groups"), **read_steps(site), **attributes)
    return from_usual(graph, site, y, "out_layout")


def convolution(graph: Graph, site: Site) -> str:
    return convolve(graph, site, "Conv", "OI")


def transposed_convolution(graph: Graph, site: Site) -> str:
    extra = site.attribute("output_padding")
    return convolve(graph, site, "ConvTranspose", "IO", output_padding=extra)


def pool(graph: Graph, site: Site, op: str, **attributes: Any) -> str:
    y = graph.emit(
        op,
        to_usual(graph, site, 0, "layout"),
        kernel_shape=site.attribute("pool_size"),
        ceil_mode=site.attribute("ceil_mode"),
        **read_steps(site),
        **attributes,
    )
    return from_usual(graph, site, y, "out_layout")


def max_pool(graph: Graph, site: Site) -> str:
    site.ignore("count_include_pad")  # A maximum counts nothing.
    return pool(graph, site, "MaxPool")


def average_pool(graph: Graph, site: Site) -> str:
    return pool(graph, site, "AveragePool", count_include_pad=site.attribute("count_include_pad"))


def uneven_means(graph: Graph, x: Operand, like: Tensor, axis: int, count: int) -> str:
    """Window i of `count` reaches from floor(i * extent / count) to the ceiling for i + 1."""

    def scaled(index: Size, slack: int) -> str:
        product = graph.emit("Mul", graph.size(index), graph.size(graph.extent(like, axis)))
        return graph.emit("Div", graph.emit("Add", product, graph.size(slack)), graph.size(count))

    one = graph.size(1)
    windows = graph.unsqueeze(graph.iota(count), [1])
    starts, ends = scaled(windows, 0), scaled(graph.emit("Add", windows, one), count - 1)
    positions = graph.emit("Add", starts, graph.iota(scaled(1, 2 * count - 2)))
    clamped = graph.emit("Min", positions, graph.emit("Sub", ends, one))
    later_axes = range(2, like.rank - axis + 1)
    inside = graph.unsqueeze(graph.emit("Less", positions, ends), later_axes)
    gathered = graph.emit("Gather", x, clamped, axis=axis)
    terms = graph.emit("Where", inside, gathered, graph.constant(0, like.dtype))
    lengths = graph.cast(graph.unsqueeze(graph.emit("Sub", ends, starts), later_axes), like.dtype)
    shares = graph.emit("Div", terms, lengths)
    return graph.emit("ReduceSum", shares, graph.constant([axis + 1]), keepdims=0)


def adaptive_average_pool(graph: Graph, site: Site) -> str:
    x, counts = to_usual(graph, site, 0, "layout"), site.attribute("output_size") or []
    y: Operand = x
    windows = [1] * len(counts)
    for axis, count in enumerate(counts, start=2):
        extent = x.shape[axis]
        if count > 1 and extent is not None and extent % count == 0:
            windows[axis - 2] = extent // count
        elif count != 1:
            y = uneven_means(graph, y, x, axis, count)
    if any(window > 1 for window in windows):
        y = graph.emit("AveragePool", y, kernel_shape=windows, strides=windows)
    if whole := [axis for axis, count in enumerate(counts, start=2) if count == 1]:
        y = graph.emit("ReduceMean", y, graph.constant(whole))
    return from_usual(graph, site, y, "out_layout")


OPERATORS: dict[str, Translator] = {
    name.format(rank): translator
    for name, translator in {
        "nn.adaptive_avg_pool{}d": adaptive_average_pool,
        "nn.avg_pool{}d": average_pool,
        "nn.conv{}d": convolution,
        "nn.conv{}d_transpose": transposed_convolution,
        "nn.max_pool{}d": max_pool,
    }.items()
    for rank in (1, 2, 3)
}
