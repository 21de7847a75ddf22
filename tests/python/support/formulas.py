"""Judges a function of tensors by eager PyTorch: as a `.pt2` file, on each back end."""

import warnings

import torch
from torch.utils import _pytree as pytree

import offramp
from offramp import _core
from support import checks, emulator, layer_evaluator
from support.opinfo import to_array
from support.torch_functions import export


def _arrays(tree):
    return [to_array(x) for x in pytree.tree_leaves(tree)]


def _run_on_cuda(path, feeds):
    program = offramp.compile(path, **checks.CUDA, require_full=True)
    program.save(path.with_suffix(".ofr"))
    loaded = offramp.load(path.with_suffix(".ofr"))
    return [list(_run(loaded, feed).values()) for feed in feeds]


def _run(program, feed):
    return program.run({port.name: x for port, x in zip(program.inputs, feed, strict=True)})


def check(folder, function, *calls, dynamic=None, on=("cuda", "tensorrt"), **tolerances):
    """It must be right on the CPU, and wholly on each back end that `on` names."""
    path = export(folder, function, calls[0], dynamic)
    feeds = [_arrays(call) for call in calls]
    results = {"cpu": [_run(offramp.compile(path, **checks.CPU), feed) for feed in feeds]}
    if "cuda" in on:
        results["cuda"] = emulator.on_a_gpu(_run_on_cuda, path, feeds)
    if "tensorrt" in on:
        engine = offramp.compile(path, **checks.TENSORRT, require_full=True)
        checks.assert_one_engine(engine)
        text = _core.optimized_text(path, "{}")
        results["layers"] = [layer_evaluator.evaluate(text, feed) for feed in feeds]
        if checks.HAS_GPU:
            results["tensorrt"] = [_run(engine, feed) for feed in feeds]
    for index, call in enumerate(calls):
        expected = _arrays(function(*call))
        for backend, outputs in results.items():
            print("call", index, "on", backend)
            checks.assert_same(outputs[index], expected, **tolerances)


def check_under_torch_compile(function, eager, *calls, **tolerances):
    """Nothing may be left to PyTorch."""
    reports = []
    options = {"on_report": reports.append}
    compiled = torch.compile(function, backend="offramp", fullgraph=True, options=options)
    with torch.no_grad(), warnings.catch_warnings():
        warnings.filterwarnings("error", "Offramp leaves")
        for call in calls:
            torch.testing.assert_close(compiled(*call), eager(*call), **tolerances)
    assert reports
    assert not any("pytorch" in checks.backends_of(report) for report in reports)


def drawn(*shape, dtype=torch.float32, seed=0):
    return torch.randn(shape, dtype=dtype, generator=torch.Generator().manual_seed(seed))
