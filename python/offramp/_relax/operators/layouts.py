"""Relax names the order of an image's axes, as in "NHWC". ONNX has only one order."""

from offramp._core import Error
from offramp._relax.graph import Graph, Operand, Tensor
from offramp._relax.site import Site


def _order(site: Site, attribute: str, leading: str) -> list[int]:
    layout = site.attribute(attribute)
    usual = leading + {3: "W", 4: "HW"}.get(site.type.ndim, "DHW")
    if sorted(layout) != sorted(usual):
        raise Error(f"{attribute}={layout!r} is not supported, but any order of {usual} is")
    return [layout.index(letter) for letter in usual]


def to_usual(graph: Graph, site: Site, index: int, attribute: str, leading: str = "NC") -> Tensor:
    """An argument whose layout the attribute names, with the `leading` axes first."""
    return graph.transpose(site.tensor(index), _order(site, attribute, leading))


def from_usual(graph: Graph, site: Site, y: Operand, attribute: str) -> str:
    return graph.transpose_back(y, _order(site, attribute, "NC"))
