"""Resizing and sampling images and volumes."""

from functools import partial

from offramp._core import Error
from offramp._relax.graph import Graph, Size, Tensor, is_float
from offramp._relax.operators.layouts import from_usual, to_usual
from offramp._relax.site import Site, Translator

_METHODS = {"nearest_neighbor": "nearest", "linear": "linear", "cubic": "cubic"}


def nearest_even(graph: Graph, coordinates: str, extent: Size, size: Size) -> str:
    """The index that each result along an axis reads, with ties to even, which ONNX lacks."""
    real = partial(graph.cast, dtype="float32")
    one, half, last = real(1), real(0.5), graph.emit("Sub", real(extent), real(1))
    last_result = graph.emit("Sub", real(size), one)
    index, scale = real(graph.iota(size)), graph.emit("Div", real(extent), real(size))
    centre = graph.emit("Mul", graph.emit("Add", index, half), scale)
    match coordinates:
        case "asymmetric":
            position = graph.emit("Mul", index, scale)
        case "tf_half_pixel_for_nn":
            position = centre
        case "half_pixel":
            position = graph.emit("Sub", centre, half)
        case "pytorch_half_pixel":
            unless_single = graph.emit("Min", last_result, one)
            position = graph.emit("Mul", graph.emit("Sub", centre, half), unless_single)
        case "align_corners":
            step = graph.emit("Div", last, graph.emit("Max", last_result, one))
            position = graph.emit("Mul", index, step)
        case _:
            raise Error(f"rounding_method='round' is not supported with {coordinates!r}")
    return graph.size(graph.emit("Clip", graph.emit("Round", position), real(0), last))


def resized(graph: Graph, site: Site, x: Tensor) -> str:
    sizes, method = site.sizes(1), site.choice("method", _METHODS)
    coordinates = site.attribute("coordinate_transformation_mode")
    default = "round" if coordinates == "align_corners" else "floor"
    rounding = (site.attribute("rounding_method") or default) if method == "nearest" else None
    if rounding == "round":
        site.ignore("cubic_alpha", "cubic_exclude", "extrapolation_value", "roi")
        y = x.name
        for axis, size in enumerate(sizes, start=2):
            indices = nearest_even(graph, coordinates, graph.extent(x, axis), size)
            y = graph.emit("Gather", y, indices, axis=axis)
        return y

    site.ignore("rounding_method")
    return graph.emit(
        "Resize",
        x if method == "nearest" or is_float(x.dtype) else graph.cast(x, "float32"),
        graph.constant(site.attribute("roi"), "float32"),
        "",
        graph.sizes(sizes),
        axes=list(range(2, x.rank)),
        mode=method,
        coordinate_transformation_mode=coordinates,
        nearest_mode=rounding,
        cubic_coeff_a=site.attribute("cubic_alpha"),
        exclude_outside=site.attribute("cubic_exclude") and method == "cubic",
        extrapolation_value=site.attribute("extrapolation_value"),
    )


def resize(graph: Graph, site: Site) -> str:
    y = resized(graph, site, to_usual(graph, site, 0, "layout"))
    return from_usual(graph, site, graph.cast(y, site.dtype), "layout")


def coordinates_last(rank: int) -> list[int]:
    """Relax has a grid's coordinates where an image has its channels."""
    return [0, *range(2, rank), 1]


def affine_grid(graph: Graph, site: Site) -> str:
    theta, sizes = site.tensor(0), site.sizes(1)
    shape = graph.sizes([graph.extent(theta, 0), 1, *sizes])
    grid = graph.emit("AffineGrid", theta, shape, align_corners=site.attribute("align_corners"))
    return graph.transpose_back(grid, coordinates_last(len(sizes) + 2))


def grid_sample(graph: Graph, site: Site) -> str:
    grid = site.tensor(1)
    site.choice("layout", {"NCHW": None, "NCDHW": None})
    return graph.emit(
        "GridSample",
        site.tensor(0),
        graph.transpose(grid, coordinates_last(grid.rank)),
        mode=site.attribute("method").removeprefix("bi"),
        padding_mode=site.attribute("padding_mode"),
        align_corners=site.attribute("align_corners"),
    )


OPERATORS: dict[str, Translator] = {
    "image.affine_grid": affine_grid,
    "image.grid_sample": grid_sample,
    "image.resize2d": resize,
    "image.resize3d": resize,
}
