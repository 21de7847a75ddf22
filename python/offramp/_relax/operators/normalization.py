"""Softmax and the norms. ONNX fixes which axes a norm works on, so they are moved there."""

from collections.abc import Sequence

from offramp._core import Error
from offramp._relax.graph import Graph, Operand, Size, Tensor
from offramp._relax.site import Site, Translator
from offramp._relax.values import Value


def along_an_axis(op: str) -> Translator:
    return lambda graph, site: graph.emit(op, site.tensor(0), axis=site.attribute("axis"))


def parameter(graph: Graph, site: Site, index: int, name: str, shape: Sequence[Size]) -> Tensor:
    """It must have exactly that shape, where ONNX would stretch it."""
    x = site.tensor(index)
    if x.rank != len(shape):
        raise Error(f"{name} must have rank {len(shape)}, but has rank {x.rank}")
    for axis, extent in enumerate(shape):
        graph.require_equal(graph.extent(x, axis), extent, f"axis {axis} of {name}")
    return x


def scale_and_bias(graph: Graph, site: Site, shape: Sequence[Size]) -> tuple[Operand, Operand]:
    gamma, beta = (
        parameter(graph, site, 1, "gamma", shape),
        parameter(graph, site, 2, "beta", shape),
    )
    return (
        gamma if site.attribute("scale") else graph.full(shape, 1, gamma.dtype),
        beta if site.attribute("center") else graph.full(shape, 0, beta.dtype),
    )


def read_axes(site: Site) -> list[int]:
    axes = sorted(map(site.tensor(0).axis, site.attribute("axes")))
    if not axes:
        raise Error("it has no axes to normalize over")
    return axes


def moved_last(x: Tensor, axes: list[int]) -> list[int]:
    return [axis for axis in range(x.rank) if axis not in axes] + axes


def layer_norm(graph: Graph, site: Site) -> str:
    x, axes, epsilon = site.tensor(0), read_axes(site), site.attribute("epsilon")
    order = moved_last(x, axes)
    affine = scale_and_bias(graph, site, [graph.extent(x, axis) for axis in axes])
    x = graph.transpose(x, order)
    y = graph.emit("LayerNormalization", x, *affine, axis=-len(axes), epsilon=epsilon)
    return graph.transpose_back(y, order)


def rms_norm(graph: Graph, site: Site) -> str:
    x, axes, epsilon = site.tensor(0), read_axes(site), site.attribute("epsilon")
    order = moved_last(x, axes)
    weight = parameter(graph, site, 1, "weight", [graph.extent(x, axis) for axis in axes])
    x = graph.transpose(x, order)
    y = graph.emit("RMSNormalization", x, weight, axis=-len(axes), epsilon=epsilon)
    return graph.transpose_back(y, order)


def by_channel(graph: Graph, site: Site, op: str, **attributes: int) -> str:
    x, axes = site.tensor(0), read_axes(site)
    channel = x.axis(site.attribute("channel_axis"))
    if channel in axes:
        raise Error(f"its axes {axes} include the channel axis")
    affine = scale_and_bias(graph, site, [graph.extent(x, channel)])
    order = moved_last(x, [channel, *axes])
    x = graph.transpose(x, order)
    shape = graph.extents(x)
    batched = graph.reshape(x, [-1, *shape[order.index(channel) :]])
    y = graph.emit(op, batched, *affine, epsilon=site.attribute("epsilon"), **attributes)
    return graph.transpose_back(graph.reshape(y, shape), order)


def group_norm(graph: Graph, site: Site) -> str:
    return by_channel(graph, site, "GroupNormalization", num_groups=site.attribute("num_groups"))


def batch_norm(graph: Graph, site: Site) -> Value:
    x = site.tensor(0)
    channel = x.axis(site.attribute("axis"))
    shape = [graph.extent(x, channel)]
    mean = parameter(graph, site, 3, "moving_mean", shape)
    variance = parameter(graph, site, 4, "moving_var", shape)
    order = [axis for axis in range(x.rank) if axis != channel]
    order.insert(1, channel)
    training = site.attribute("training")
    y, *updated = graph.emit_several(
        "BatchNormalization",
        3 if training else 1,
        graph.transpose(x, order),
        *scale_and_bias(graph, site, shape),
        mean,
        variance,
        epsilon=site.attribute("epsilon"),
        # Relax's momentum is the share of the new statistics, and ONNX's that of the old.
        momentum=1 - site.attribute("momentum"),
        training_mode=training,
    )
    return graph.transpose_back(y, order), *(updated or [mean.name, variance.name])


OPERATORS: dict[str, Translator] = {
    "nn.batch_norm": batch_norm,
    "nn.group_norm": group_norm,
    "nn.instance_norm": lambda graph, site: by_channel(graph, site, "InstanceNormalization"),
    "nn.layer_norm": layer_norm,
    "nn.log_softmax": along_an_axis("LogSoftmax"),
    "nn.rms_norm": rms_norm,
    "nn.softmax": along_an_axis("Softmax"),
}
