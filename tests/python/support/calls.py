"""Checks calls of a model whose inputs differ in kind from one call to the next."""

import tempfile
from pathlib import Path

import offramp
from support import checks


def _results(options, model, feeds):
    program = offramp.compile(model, **options)
    with tempfile.TemporaryDirectory() as folder:
        program.save(Path(folder, "model.ofr"))
        loaded = offramp.load(Path(folder, "model.ofr"))
    results = [[dict(one.run(inputs)) for one in (program, loaded)] for inputs in feeds]
    return checks.backends_of(program.report), results


def check(backend, model, feeds, expected=None):
    """The program must match ONNX Runtime, and so must a copy that was saved and loaded."""
    used, results = checks.call_on(backend, _results, model, feeds)
    if backend == "CUDA":
        assert set(used) == {"cuda"}
    expected = expected or [checks.onnx_runtime(model, inputs) for inputs in feeds]
    for calls, outputs in zip(results, expected, strict=True):
        for actual in calls:
            checks.assert_same(actual, outputs)
