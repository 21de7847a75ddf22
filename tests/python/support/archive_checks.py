"""Checks a `.pt2` file against what eager PyTorch gave.

A call is a pair: the input arrays by name, and the expected outputs in order.
"""

import torch
from torch.utils._pytree import tree_leaves
from torch.utils._sympy.value_ranges import ValueRanges

import offramp
from offramp import _core
from support import checks, layer_evaluator


def admitting_one(program):
    """As if each size had been exported as a `Dim(min=1)`, which many models do not allow."""
    for symbol, limits in program.range_constraints.items():
        if limits.lower == 2:
            program.range_constraints[symbol] = ValueRanges(1, limits.upper)
    return program


def eager_call(module, inputs):
    arrays = {name: x.numpy().copy() for name, x in inputs.items() if torch.is_tensor(x)}
    with torch.no_grad():
        return arrays, [y.numpy() for y in tree_leaves(module(**inputs))]


def check_calls(program, calls, compare=checks.assert_same):
    for inputs, expected in calls:
        compare(program.run(inputs), expected)


def check_layer_list(path, calls, compare=checks.assert_same):
    """Fails unless every node converts to TensorRT's layers, and those give the right values."""
    text = _core.optimized_text(str(path), "{}")
    for inputs, expected in calls:
        compare(layer_evaluator.evaluate(text, list(inputs.values())), expected)


def check_one_engine(path, calls, compare=checks.assert_same):
    """With a GPU, the one engine also serves every call."""
    program = offramp.compile(path, **checks.TENSORRT, require_full=True)
    checks.assert_one_engine(program)
    if checks.HAS_GPU:
        built = program.report.to_dict()["regions"]
        check_calls(program, calls, compare)
        assert program.report.to_dict()["regions"] == built
    return program


def left_off_tensorrt(program):
    """The operators of the nodes that run elsewhere."""
    nodes = program.report.to_dict()["nodes"]
    return {node["op"] for node in nodes if node["backend"] != "tensorrt"}
