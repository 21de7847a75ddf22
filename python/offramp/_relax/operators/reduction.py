"""Reductions, scans and sorting."""

from offramp._relax.graph import Graph, Operand, Size
from offramp._relax.site import Site, Translator
from offramp._relax.values import Value


def reduced(graph: Graph, site: Site, op: str, x: Operand, *, keepdims: bool) -> str:
    """No axes mean all of them, but an empty list means none."""
    axes = site.attribute("axis")
    listed = graph.constant(axes or [])
    return graph.emit(op, x, listed, keepdims=keepdims, noop_with_empty_axes=axes is not None)


def reduction(op: str, on_bool: str | None = None) -> Translator:
    def translate(graph: Graph, site: Site) -> str:
        x = site.tensor(0)
        chosen = on_bool if on_bool and x.dtype == "bool" else op
        return reduced(graph, site, chosen, x, keepdims=site.attribute("keepdims"))

    return translate


def variance(graph: Graph, site: Site) -> str:
    x = site.tensor(0)
    centred = graph.emit("Sub", x, reduced(graph, site, "ReduceMean", x, keepdims=True))
    squares = graph.emit("Mul", centred, centred)
    return reduced(graph, site, "ReduceMean", squares, keepdims=site.attribute("keepdims"))


def arg_extreme(op: str) -> Translator:
    def translate(graph: Graph, site: Site) -> str:
        x, axis, keepdims = site.tensor(0), site.attribute("axis"), site.attribute("keepdims")
        if axis is not None:
            return graph.cast(graph.emit(op, x, axis=axis, keepdims=keepdims), site.dtype)
        index = graph.reshape(graph.emit(op, graph.flatten(x)), [1] * x.rank if keepdims else [])
        return graph.cast(index, site.dtype)

    return translate


def scan(op: str) -> Translator:
    def translate(graph: Graph, site: Site) -> str:
        x, axis = graph.cast(site.tensor(0), site.dtype), site.attribute("axis")
        if axis is None:
            x, axis = graph.flatten(x), 0
        return graph.emit(op, x, graph.constant(axis), exclusive=site.attribute("exclusive"))

    return translate


def first(graph: Graph, site: Site, count: Size, *, largest: bool) -> tuple[str, ...]:
    """The values and indices of the first `count` in order, or of all if it is not positive."""
    x, axis = site.tensor(0), site.attribute("axis")
    if isinstance(count, int) and count <= 0:
        count = graph.extent(x, axis)
    return graph.emit_several("TopK", 2, x, graph.sizes([count]), axis=axis, largest=largest)


def sort(graph: Graph, site: Site) -> str:
    return first(graph, site, 0, largest=site.attribute("descending"))[0]


def argsort(graph: Graph, site: Site) -> str:
    return graph.cast(first(graph, site, 0, largest=site.attribute("descending"))[1], site.dtype)


def topk(graph: Graph, site: Site) -> Value:
    values, indices = first(graph, site, site.attribute("k"), largest=site.attribute("largest"))
    indices = graph.cast(indices, site.attribute("dtype"))
    results: dict[str, Value] = {"both": (values, indices), "values": values, "indices": indices}
    return site.choice("ret_type", results)


OPERATORS: dict[str, Translator] = {
    "argmax": arg_extreme("ArgMax"),
    "argmin": arg_extreme("ArgMin"),
    "argsort": argsort,
    "cumprod": scan("CumProd"),
    "cumsum": scan("CumSum"),
    "max": reduction("ReduceMax"),
    "mean": reduction("ReduceMean"),
    "min": reduction("ReduceMin"),
    "prod": reduction("ReduceProd", on_bool="ReduceMin"),
    "sort": sort,
    "std": lambda graph, site: graph.emit("Sqrt", variance(graph, site)),
    "sum": reduction("ReduceSum", on_bool="ReduceMax"),
    "topk": topk,
    "variance": variance,
}
