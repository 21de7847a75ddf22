"""Exports a function of tensors, and judges what becomes of it by eager PyTorch."""

import torch
from torch.utils import _pytree as pytree

import offramp
from offramp import _core
from support import checks, layer_evaluator
from support.opinfo import to_array


def export(folder, function, inputs, dynamic=None):
    """The path of the archive. `dynamic` has the dynamic axes of each input."""

    class Function(torch.nn.Module):
        def forward(self, *inputs):
            return function(*inputs)

    shapes = dynamic and (tuple(dynamic),)
    program = torch.export.export(Function(), tuple(inputs), dynamic_shapes=shapes)
    torch.export.save(program, folder / "function.pt2")
    return folder / "function.pt2"


def _eager(function, inputs):
    return [to_array(x) for x in pytree.tree_leaves(function(*inputs))]


def assert_matches(program, function, inputs):
    feed = {port.name: to_array(x) for port, x in zip(program.inputs, inputs, strict=True)}
    checks.assert_same(program.run(feed), _eager(function, inputs))


def check_everywhere(folder, function, *calls, dynamic=None):
    """It must be right on the CPU and as one engine, for the inputs of each call."""
    path = export(folder, function, calls[0], dynamic)
    on_the_cpu = offramp.compile(path, **checks.CPU)
    on_tensorrt = offramp.compile(path, **checks.TENSORRT, require_full=True)
    checks.assert_one_engine(on_tensorrt)
    text = _core.optimized_text(path, "{}")
    for inputs in calls:
        assert_matches(on_the_cpu, function, inputs)
        layers = layer_evaluator.evaluate(text, [to_array(x) for x in inputs])
        checks.assert_same(layers, _eager(function, inputs))
        if checks.HAS_GPU:
            assert_matches(on_tensorrt, function, inputs)
