"""Seeded random ONNX graphs with dynamic shapes.

Nodes are drawn one at a time, and kept if ONNX Runtime runs them at every size. So no shape rule
is written here, and the expected values are ONNX Runtime's.
"""

from dataclasses import dataclass

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

from support.random_nodes import DRAWS, Draw

SIZES = ({"N": 2, "T": 7}, {"N": 1, "T": 12}, {"N": 3, "T": 9})
INPUT_SHAPES = (["N", "T"], ["N", "T", 8], ["N", 4, "T"], ["N", 4, "T", 6], ["T", 8], [2, 4, 5, 6])
FALLBACK_ODDS = 0.07
MAX_MAGNITUDE = 64
MAX_ELEMENTS = 20_000


@dataclass(eq=False)
class Value:
    name: str
    samples: list  # One array for each of SIZES.
    # Whether every back end must get the very same bits. Only then may a step function read it.
    exact: bool


@dataclass
class RandomGraph:
    model: onnx.ModelProto
    feeds: list
    expected: list
    fallback_nodes: list


def _model(nodes, inputs, outputs, weights):
    results = [helper.make_empty_tensor_value_info(name) for name in outputs]
    graph = helper.make_graph(nodes, "random", inputs, results, weights)
    return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 20)])


def _declare(value, shape=None):
    dtype = helper.np_dtype_to_tensor_dtype(value.samples[0].dtype)
    return helper.make_tensor_value_info(value.name, dtype, shape)


def _try(node, operands, weights):
    """The node's results at each size, or None if it is invalid or they are unwieldy."""
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = 1
    settings.log_severity_level = 4
    model = _model([node], map(_declare, operands), node.output, weights).SerializeToString()
    try:
        session = onnxruntime.InferenceSession(model, settings)
        feeds = [{x.name: x.samples[index] for x in operands} for index in range(len(SIZES))]
        results = [session.run(None, feed) for feed in feeds]
    except Exception:
        return None
    handy = all(
        0 < y.size <= MAX_ELEMENTS and y.ndim <= 6 and (abs(y.astype(float)) <= MAX_MAGNITUDE).all()
        for outputs in results
        for y in outputs
    )
    return results if handy else None


def generate(seed):
    random = np.random.default_rng(seed)
    values, inputs, nodes, weights = [], [], [], []
    for index in range(random.integers(1, 4)):
        shape = INPUT_SHAPES[random.integers(len(INPUT_SHAPES))]
        shapes = [[sizes.get(extent, extent) for extent in shape] for sizes in SIZES]
        samples = [np.float32(random.integers(-8, 9, concrete) / 4) for concrete in shapes]
        values.append(Value(f"x{index}", samples, exact=True))
        inputs.append(_declare(values[-1], shape))
    feeds = [{x.name: x.samples[index] for x in values} for index in range(len(SIZES))]

    unread, count = {}, random.integers(6, 20)
    while len(nodes) < count:
        name = f"n{len(nodes)}"
        draw = Draw(random, values)
        proposal = DRAWS[random.integers(len(DRAWS))](draw)
        if proposal is None:
            continue
        operands = list(dict.fromkeys(x for x in proposal.inputs if isinstance(x, Value)))
        names = [getattr(x, "name", f"{name}.{i}") for i, x in enumerate(proposal.inputs)]
        constants = [
            numpy_helper.from_array(np.asarray(x), names[index])
            for index, x in enumerate(proposal.inputs)
            if not isinstance(x, Value)
        ]
        outputs = [f"{name}_{index}" for index in range(proposal.outputs)]
        node = helper.make_node(proposal.op, names, outputs, name, **proposal.attributes)
        exact = all(x.exact for x in operands)
        if (proposal.steps and not exact) or not (results := _try(node, operands, constants)):
            continue
        nodes.append(node)
        weights += constants
        unread = {key: x for key, x in unread.items() if x not in operands}
        for output, *samples in zip(outputs, *results, strict=True):
            values.append(Value(output, samples, exact and not proposal.rounds))
            unread[output] = values[-1]

    expected = [[y.samples[index] for y in unread.values()] for index in range(len(SIZES))]
    fallbacks = [node.name for node in nodes if random.random() < FALLBACK_ODDS]
    return RandomGraph(_model(nodes, inputs, unread, weights), feeds, expected, fallbacks)
