"""The checks of the long suites, which the tests and survey.py share."""

import collections

import numpy as np

import offramp
import offramp.onnx_backend
from support import checks, node_cases, random_graphs

RANDOM_TOLERANCES = {"rtol": 1e-4, "atol": 2e-4}


def _coins_fall_as_they_should(options, case, draws=400):
    """The case's own outputs are one draw of NumPy's, so only their type counts."""
    program = offramp.compile(case.model, seed=0, **options)
    coins = np.array([next(iter(program.run(case.feed()).values())) for _ in range(draws)])
    assert (coins.dtype, coins.shape[1:]) == (case.outputs[0].dtype, case.outputs[0].shape)
    # ONNX's own expansion of the operator compares the wrong way round.
    chances = 1 - case.inputs[0] if case.name.endswith("expanded") else case.inputs[0]
    np.testing.assert_allclose(coins.mean(0), chances, atol=2.25 / draws**0.5)
    return {"passed": 1}


def _drops_as_it_should(options, case, draws=400):
    """Each element is dropped with the chance `ratio`, and the others make up for that."""
    program = offramp.compile(case.model, seed=0, **options)
    x, ratio, _ = case.inputs
    results = [list(program.run(case.feed()).values()) for _ in range(draws)]
    kept = np.array([y != 0 for y, *_ in results])
    for result, mask in zip(results, kept, strict=True):
        checks.assert_same(result, [x * mask / (1 - ratio), mask][: len(case.outputs)])
    np.testing.assert_allclose(kept.mean(0), 1 - ratio, atol=2.25 / draws**0.5)
    return {"passed": 1}


def _judge_of_chance(name):
    """None unless the case draws random numbers."""
    if name.startswith("training_dropout") and "zero_ratio" not in name:
        return _drops_as_it_should
    return _coins_fall_as_they_should if name.startswith("bernoulli") else None


def node_case_on_the_cpu(name, _driver=None):
    case = node_cases.all_cases()[name]
    if judge := _judge_of_chance(name):
        return judge(checks.CPU, case)
    outputs = offramp.onnx_backend.run_model(case.model, case.inputs)
    checks.assert_same(outputs, case.outputs, **case.tolerances)
    return {"passed": 1}


def _tolerances_on_a_gpu(case):
    """A GPU's exp, tanh and sums differ from NumPy's in the last places, which shows near zero."""
    return case.tolerances | {"atol": max(case.tolerances["atol"], 1e-5)}


def node_case_on_cuda(name, _driver=None):
    if judge := _judge_of_chance(name):
        return checks.call_on("CUDA", judge, node_cases.all_cases()[name])
    case = node_cases.all_cases()[name].with_constant_parameters()
    tolerances = _tolerances_on_a_gpu(case)
    nodes = checks.check_on_cuda(case.model, [case.feed()], [case.outputs], **tolerances)
    return {"passed" if nodes else "folded": 1}


def node_case_on_tensorrt(name, driver):
    case = node_cases.all_cases()[name].with_constant_parameters()
    if not offramp.explain(case.model, **checks.TENSORRT).to_dict()["nodes"]:
        return {"folded": 1}
    tolerances = _tolerances_on_a_gpu(case)
    checks.check_on_tensorrt(case.model, [case.feed()], [case.outputs], driver, **tolerances)
    return {"passed": 1}


def random_graph(seed, driver=None):
    """The reference back end must match ONNX Runtime, and the others must match the reference."""
    graph = random_graphs.generate(seed)
    reference = offramp.compile(graph.model, backends=["reference"], threads=1)
    results = [list(reference.run(inputs).values()) for inputs in graph.feeds]
    for ours, theirs in zip(results, graph.expected, strict=True):
        checks.assert_same(ours, theirs, **RANDOM_TOLERANCES)

    options = checks.TENSORRT | {"tensorrt_driver": driver} if driver else checks.CPU
    program = offramp.compile(
        graph.model, **options, fallback_nodes=graph.fallback_nodes, threads=1
    )
    for inputs, expected in zip(graph.feeds, results, strict=True):
        checks.assert_same(program.run(inputs), expected, **RANDOM_TOLERANCES)
    if driver and not checks.HAS_GPU:
        nodes = offramp.explain(graph.model, **options).to_dict()["nodes"]
        if not any(node["reason"] for node in nodes):
            checks.check_layer_list(graph.model, graph.feeds, results, **RANDOM_TOLERANCES)

    return _counts_of(program.report.to_dict()["nodes"])


def random_graph_on_cuda(seed, _driver=None):
    """Must match ONNX Runtime. Every fourth graph has nodes forced onto the CPU."""
    graph = random_graphs.generate(seed)
    forced = graph.fallback_nodes if seed % 4 == 3 else []
    return _counts_of(
        checks.check_on_cuda(graph.model, graph.feeds, graph.expected, forced, **RANDOM_TOLERANCES)
    )


def _counts_of(nodes):
    counts = collections.Counter(f"nodes on {node['backend']}" for node in nodes)
    counts["failed builds"] = sum("the build failed" in node["reason"] for node in nodes)
    return {"passed": 1, **counts}
