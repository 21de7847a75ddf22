"""Saves a model as a `.pt2` archive, and judges its calls, in order, by eager PyTorch."""

import collections
import copy

import numpy as np
import torch
from torch.utils._pytree import tree_leaves, tree_map_only

import offramp
from offramp import _core
from support import checks, layer_evaluator, opinfo
from support.archive_checks import admitting_one

VARIES = {0: torch.export.Dim.DYNAMIC}
# The importer lacks it, and it has no decomposition.
LEFT_TO_PYTORCH = torch.special.bessel_j0

Pair = collections.namedtuple("Pair", "first second")
torch.utils._pytree._register_namedtuple(Pair, serialized_type_name="tests.archives.Pair")


def numbered(*shape):
    return torch.arange(float(np.prod(shape))).reshape(shape) - 3


def module_of(forward, **buffers):
    """`forward` is a method if there are buffers."""
    method = forward if buffers else staticmethod(forward)
    module = type("Model", (torch.nn.Module,), {"forward": method})()
    for name, tensor in buffers.items():
        module.register_buffer(name, tensor)
    return module


def fresh(tree):
    return tree_map_only(torch.Tensor, torch.clone, tree)


def to_array(x):
    return opinfo.to_array(x).copy() if torch.is_tensor(x) else np.asarray(x)


def arrays(tree):
    leaves = [x for x in tree_leaves(tree) if x is not None and not isinstance(x, str)]
    return [to_array(x) for x in leaves]


def named(program, arguments):
    return dict(zip((port.name for port in program.inputs), arrays(arguments), strict=True))


def run(program, *arguments):
    return program.run(named(program, arguments))


def save(folder, model, *example, kwargs=None, dynamic=None, functional=False):
    module = copy.deepcopy(model) if isinstance(model, torch.nn.Module) else module_of(model)
    program = torch.export.export(module, fresh(example), kwargs, dynamic_shapes=dynamic)
    path = folder / "model.pt2"
    program = program.run_decompositions({}) if functional else program
    torch.export.save(admitting_one(program), path)
    return path


def check(folder, model, *calls, one_engine=True, **how):
    """Exports with the first call. With `one_engine`, TensorRT must take and build all of it."""
    path = save(folder, model, *calls[0], **how)
    programs = [offramp.compile(path, backends=["reference"])]
    if one_engine:
        programs.append(offramp.compile(path, **checks.TENSORRT, require_full=True))
        checks.assert_one_engine(programs[1])
    elif checks.HAS_GPU:
        programs.append(offramp.compile(path, **checks.TENSORRT))
    text = _core.optimized_text(path, "{}")
    for call in calls:
        with torch.no_grad():
            expected = arrays(model(*fresh(call)))
        for program in programs:
            checks.assert_same(run(program, *call), expected)
        if one_engine and "state:" not in text:
            checks.assert_same(layer_evaluator.evaluate(text, arrays(call)), expected)
    return programs[-1]


def decomposed_by_pytorch(x):
    """Calls an operator that the importer lacks."""
    return torch.special.softmax(x, -1)
