"""Runs one model on each back end and compares the results with expected ones."""

import functools
import json
import os
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

import offramp
from offramp import _core
from support import emulator, layer_evaluator

HAS_GPU = _core.has_gpu()
HAS_VNNI = "vnni" in Path("/proc/cpuinfo").read_text() and "ONEDNN_MAX_CPU_ISA" not in os.environ
needs_gpu = pytest.mark.skipif(not HAS_GPU, reason="there is no NVIDIA GPU here")

# With a GPU, engines are built for it and run. Without, they are built for this target.
TENSORRT = {"backends": ["tensorrt"]} | ({} if HAS_GPU else {"target": "sm89"})
CUDA = {"backends": ["cuda"]}
CPU = {"backends": ["onednn"]}

# For tests that go through `call_on`.
_GPU_BACKENDS = ["CUDA", pytest.param("TENSORRT", marks=needs_gpu)]
on_gpu_backends = pytest.mark.parametrize("backend", _GPU_BACKENDS)
on_each_backend = pytest.mark.parametrize("backend", ["CPU", *_GPU_BACKENDS])


def call_on(backend, function, *arguments):
    """Calls a module's function with the options for a back end, on an emulated GPU if need be."""
    options = {"CPU": CPU, "CUDA": CUDA, "TENSORRT": TENSORRT}[backend]
    if backend == "CUDA":
        return emulator.on_a_gpu(function, options, *arguments)
    return function(options, *arguments)


@functools.cache
def why_unavailable(driver):
    try:
        _core.describe_driver(driver)
    except offramp.Error as error:
        return str(error)
    return None


def drivers():
    """The Python driver must always work. The C++ one is skipped, with the reason, if absent."""
    reason = why_unavailable("cpp")
    return [
        "python",
        pytest.param("cpp", marks=pytest.mark.skipif(bool(reason), reason=str(reason))),
    ]


def onnx_runtime(model, inputs):
    source = model.SerializeToString() if hasattr(model, "SerializeToString") else str(model)
    settings = onnxruntime.SessionOptions()
    settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(source, settings).run(None, inputs)


def relative_error(actual, expected):
    """The largest difference, divided by the reference's largest magnitude."""
    assert actual.shape == expected.shape
    difference = np.abs(actual.astype(float) - expected.astype(float)).max()
    return difference / np.abs(expected.astype(float)).max()


def assert_same(actual, expected, rtol=1e-4, atol=1e-5):
    """Types and shapes must be equal, and so must integers. Narrow floats get their own slack."""
    actual = list(actual.values()) if isinstance(actual, dict) else list(actual)
    assert len(actual) == len(expected)
    for ours, given in zip(actual, expected, strict=True):
        if given is None or isinstance(ours, list):
            assert type(ours) is type(given)
            assert_same(ours or [], given or [], rtol, atol)
            continue
        theirs = np.asarray(given)
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        if "float" not in theirs.dtype.name:
            assert ours.tolist() == theirs.tolist()
            continue
        slack = {"float16": 2**-9, "bfloat16": 2**-6}.get(theirs.dtype.name, 0)
        np.testing.assert_allclose(
            ours.astype(float), theirs.astype(float), max(rtol, slack), max(atol, slack / 4)
        )


def backends_of(report):
    return [region["backend"] for region in report.to_dict()["regions"]]


def assert_one_engine(program):
    """Fails unless every node is in one engine that TensorRT really built."""
    report = program.report.to_dict()
    assert [node for node in report["nodes"] if node["backend"] != "tensorrt"] == []
    (region,) = report["regions"]
    assert region["engine_bytes"] > 0


def _from_codes(actual, expected):
    """An engine gives the floats of 8 bits that TensorRT lacks as uint8."""
    are_codes = actual.dtype == np.uint8 and expected.dtype.name.startswith("float8")
    return actual.view(expected.dtype) if are_codes else actual


def check_layer_list(model, feeds, expected, **tolerances):
    text = _core.optimized_text(model.SerializeToString(), json.dumps({}))
    for inputs, outputs in zip(feeds, expected, strict=True):
        ordered = [np.asarray(inputs[x.name]) for x in model.graph.input if x.name in inputs]
        actual = zip(layer_evaluator.evaluate(text, ordered), outputs, strict=True)
        assert_same([_from_codes(x, np.asarray(y)) for x, y in actual], outputs, **tolerances)


def check_on_tensorrt(model, feeds, expected, driver="python", **tolerances):
    """The whole model must build as one engine, and its layers must give the expected values.

    `feeds` and `expected` hold one entry for each call. With a GPU, the engine runs too.
    """
    program = offramp.compile(model, **TENSORRT, require_full=True, tensorrt_driver=driver)
    assert_one_engine(program)
    # The evaluator takes and gives the model's own values, so they must be tensors.
    if not any(x.is_sequence or x.is_optional for x in program.inputs + program.outputs):
        check_layer_list(model, feeds, expected, **tolerances)
    if HAS_GPU:
        for inputs, outputs in zip(feeds, expected, strict=True):
            assert_same(program.run(inputs), outputs, **tolerances)
    return program


def _run_on_cuda(model, feeds, options):
    program = offramp.compile(model, **CUDA, **options)
    # The second call of a shape is captured and replayed.
    results = [[dict(program.run(inputs)) for _ in range(2)] for inputs in feeds]
    return program.report.to_dict()["nodes"], results


def check_on_cuda(model, feeds, expected, fallback_nodes=(), **tolerances):
    """Runs on the GPU, or on an emulated one. Only `fallback_nodes` may leave the cuda back end."""
    options = {"fallback_nodes": fallback_nodes} if fallback_nodes else {"require_full": True}
    nodes, results = emulator.on_a_gpu(_run_on_cuda, model, feeds, options)
    for calls, outputs in zip(results, expected, strict=True):
        for actual in calls:
            assert_same(actual, outputs, **tolerances)
    return nodes
