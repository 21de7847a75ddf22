"""Judges the program of a random module by eager PyTorch: results, inputs, buffers and errors."""

import contextlib
import logging
import re
import tempfile
import warnings
from pathlib import Path

import torch
from torch.export import Dim

import offramp
from support import checks, random_modules

BAD_INDEX = re.compile("out of (range|bounds)|out of DATA bounds")


def on_cuda(seed, _driver=None):
    return _judge(seed, checks.CUDA)


def judge(seed, driver=None):
    """Raises `offramp.Error` if the module, or any call that PyTorch runs, is refused."""
    on_cpu = {"backends": ["reference"]} if seed % 4 == 0 else checks.CPU
    return _judge(seed, checks.TENSORRT | {"tensorrt_driver": driver} if driver else on_cpu)


def _judge(seed, options):
    logging.getLogger("torch").setLevel(logging.ERROR)
    case = random_modules.generate(seed)
    is_for_gpu = checks.HAS_GPU and options["backends"][0] in ("cuda", "tensorrt")
    device = "cuda" if is_for_gpu and seed % 2 and torch.cuda.is_available() else "cpu"
    with torch.no_grad(), warnings.catch_warnings(action="ignore"):
        outcomes = _eager_outcomes(case)
        if not outcomes:
            return {"not run by PyTorch": 1}
        module = case.create()
        program = _compile(case, module, options | {"threads": 1})
        for call, expected in zip(case.calls, outcomes, strict=False):
            _check_call(program, call, expected, device)
    if case.form == "module":
        _assert_same(_tensors_of(module), _tensors_of(case.create()), "the module's own tensors")
    nodes = program.report.to_dict()["nodes"]
    return {
        "passed": 1,
        "calls": len(outcomes),
        "calls with a bad index": int(outcomes[-1] is None),
        f"nodes on {options['backends'][0]}": sum(
            x["backend"] == options["backends"][0] for x in nodes
        ),
    }


def _eager_outcomes(case):
    """For each call up to the first that fails, its results and then its inputs' storages. None
    stands for a bad index."""
    module, outcomes = case.create(), []
    for call in case.calls:
        arguments, storages = call.make()
        try:
            outcomes.append([x.clone() for x in (*module(*arguments), *storages)])
        except (IndexError, RuntimeError) as error:
            if outcomes and BAD_INDEX.search(str(error)) and "storage" not in str(error):
                outcomes.append(None)
            break
    return outcomes


def _compile(case, module, options):
    example = case.example.make()[0]
    dynamic = [{0: Dim.AUTO} if varies else None for varies in case.varies]
    dynamic = dynamic if any(case.varies) else None
    if case.form == "module":
        return offramp.compile(module, example_inputs=example, dynamic_shapes=dynamic, **options)
    kept = _tensors_of(module)
    with _as_refusal():
        exported = torch.export.export(
            module, tuple(x.detach() for x in example), dynamic_shapes=dynamic
        )
    # An export really carries out some writes to tensors that are no buffers.
    for tensor, initial in zip(kept, _tensors_of(case.create()), strict=True):
        tensor.copy_(initial)
    # A user vouches for a size of 1, if the model does not ask about sizes.
    if " else " not in case.source:
        shapes = {
            f"x{number}": ([1, *x.shape[1:]], list(x.shape), [8, *x.shape[1:]])
            for number, x in enumerate(example)
            if case.varies[number]
        }
        if all(x.lower == 2 and x.upper > 8 for x in exported.range_constraints.values()):
            options = options | {"shapes": shapes if exported.range_constraints else {}}
    if case.form == "export":
        return offramp.compile(exported, **options)
    with tempfile.TemporaryDirectory() as folder:
        with _as_refusal():
            torch.export.save(exported, path := Path(folder, "model.pt2"))
        return offramp.compile(path, **options)


@contextlib.contextmanager
def _as_refusal():
    try:
        yield
    except Exception as error:
        raise offramp.Error(f"PyTorch cannot export the model: {error}") from None


def _check_call(program, call, expected, device):
    arguments, storages = call.make(device)
    if expected is not None:
        _assert_same([*program(*arguments), *storages], expected, str(call))
        return
    try:
        program(*arguments)
        program.wait()
    except offramp.Error:
        return
    raise AssertionError(f"a bad index is no error in {call}")


def _tensors_of(module):
    parts = [vars(part) | part._buffers for part in module.modules()]
    return [x for part in parts for x in part.values() if torch.is_tensor(x)]


def _assert_same(actual, expected, what):
    torch.testing.assert_close(
        actual,
        expected,
        rtol=1e-4,
        atol=1e-5,
        equal_nan=True,
        check_device=False,
        msg=lambda text: f"{text} in {what}",
    )
