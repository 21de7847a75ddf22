"""A refit gives what a fresh compile does, on every back end."""

import copy

import numpy as np
import onnx
import pytest
import torch
from onnx import numpy_helper
from torch import nn

import offramp
from support import emulator, random_graphs
from support.architectures import SEEDED
from support.checks import (
    HAS_GPU,
    TENSORRT,
    assert_same,
    backends_of,
    drivers,
    needs_gpu,
    onnx_runtime,
    relative_error,
)
from support.models import floats, model


def retrained(module):
    result = copy.deepcopy(module)
    torch.manual_seed(1)
    for tensor in result.state_dict().values():
        if tensor.is_floating_point():
            tensor *= 0.5 + torch.rand_like(tensor)
    return result


def check_architecture(name, options, tolerance=0):
    architecture = SEEDED[name]
    old = architecture.create()
    new = retrained(old)
    inputs = architecture.inputs(2, 9)
    program = offramp.compile(architecture.export(old), refittable=True, **options)
    fresh = offramp.compile(architecture.export(new), **options)

    def first_output(callee):
        return torch.utils._pytree.tree_leaves(callee(**inputs))[0].numpy()

    before = first_output(program)
    program.refit(new.state_dict())
    after = first_output(program)
    assert options["backends"][0] in backends_of(program.report)
    assert relative_error(after, first_output(fresh)) <= tolerance
    assert relative_error(after, first_output(new)) < 0.05 < relative_error(after, before)


@pytest.mark.parametrize(
    ("name", "backend", "precision"),
    [("resnet", "onednn", "fp32"), ("bert", "reference", "fp16"), ("llama", "reference", "bf16")],
)
def test_architectures(name, backend, precision):
    check_architecture(name, {"backends": [backend], "precision": precision})


@pytest.mark.parametrize("name", SEEDED)
def test_every_architecture(name, full):
    if not full:
        pytest.skip("it runs only with --full")
    check_architecture(name, {"backends": ["onednn"]})


@needs_gpu
@pytest.mark.parametrize("name", ["resnet", "bert"])
@pytest.mark.parametrize("backend", ["cuda", "tensorrt"])
def test_architectures_on_a_gpu(name, backend, capfd):
    check_architecture(name, {"backends": [backend], "precision": "fp16"}, tolerance=0.01)
    assert "again" not in capfd.readouterr().err


def check_random_graph(seed, backend):
    """Ones and zeros invite the rewrites that other values must undo."""
    graph = random_graphs.generate(seed)
    random = np.random.default_rng(seed)
    plain = onnx.ModelProto()
    plain.CopyFrom(graph.model)
    new = {}
    arrays = {tensor.name: numpy_helper.to_array(tensor) for tensor in plain.graph.initializer}
    for node in graph.model.graph.node:
        ignores_its_value = node.op_type == "Pad" and (
            node.attribute[0].s != b"constant" or not arrays[node.input[1]].any()
        )
        if ignores_its_value or node.op_type in ("Resize", "Upsample"):
            new |= dict.fromkeys(node.input)
    for tensor in plain.graph.initializer:
        array = arrays[tensor.name]
        if array.dtype.kind == "f" and new.setdefault(tensor.name, array) is not None:
            filled = np.full_like(array, random.choice([0, 1, 1, 2]))
            tensor.CopyFrom(numpy_helper.from_array(filled, tensor.name))

    options = {"backends": [backend], "reproducible": True}
    program = offramp.compile(plain, refittable=True, **options)
    program.refit(graph.model)
    fresh = offramp.compile(graph.model, **options)
    for feed, expected in zip(graph.feeds, graph.expected, strict=True):
        assert_same(program.run(feed), list(fresh.run(feed).values()), rtol=1e-6, atol=1e-6)
        assert_same(program.run(feed), expected, atol=1e-3)


@pytest.mark.parametrize("backend", ["reference", "onednn"])
def test_random_graphs(backend, full):
    for seed in range(300 if full else 15):
        check_random_graph(seed, backend)


def test_random_graphs_on_cuda(full):
    for seed in range(20 if full else 1):
        emulator.on_a_gpu(check_random_graph, seed, "cuda")


def convolutions(seed, scale=2):
    """Its biases start out equal, and one weight has a single element."""
    text = """(float[2, 8, 6, 6] x) => (float[2, 8, 6, 6] y) {
        a = Conv<pads=[1, 1, 1, 1]>(x, w, b)
        n = BatchNormalization(a, gain, shift, mean, variance)
        r = Relu(n)
        c = Conv(r, u, b2)
        d = Conv(c, u, b3)
        m = MatMul(d, v)
        s = Mul(m, scale)
        y = Add(s, offset)
    }"""
    shapes = {"w": (8, 8, 3, 3), "u": (8, 8, 1, 1), "v": (6, 6), "offset": (1,)}
    shapes |= dict.fromkeys(["b", "gain", "shift", "mean", "variance", "b2", "b3"], (8,))
    weights = {
        name: floats(*shape, seed=seed * index) / 4
        for index, (name, shape) in enumerate(shapes.items(), 1)
    }
    weights["variance"] = 1 + np.abs(weights["variance"])
    return model(text, scale=np.float32(scale), **weights)


X = floats(2, 8, 6, 6)


def assert_is(program, source):
    assert relative_error(program(X), onnx_runtime(source, {"x": X})[0]) < 1e-4


@needs_gpu
@pytest.mark.parametrize("driver", drivers())
def test_an_engine_is_built_again_only_for_a_scalar(driver, tmp_path, capfd):
    options = TENSORRT | {"tensorrt_driver": driver, "require_full": True}
    program = offramp.compile(convolutions(0), refittable=True, **options)
    assert_is(program, convolutions(0))
    program.refit(convolutions(1))
    assert_is(program, convolutions(1))
    program.save(tmp_path / "model.ofr")
    loaded = offramp.load(tmp_path / "model.ofr", tensorrt_driver=driver)
    assert_is(loaded, convolutions(1))
    loaded.refit(convolutions(2))
    assert_is(loaded, convolutions(2))
    assert "again" not in capfd.readouterr().err

    loaded.refit(convolutions(2, scale=3))
    assert "building an engine again" in capfd.readouterr().err
    assert_is(loaded, convolutions(2, scale=3))
    assert backends_of(loaded.report) == ["tensorrt"]


@needs_gpu
@pytest.mark.parametrize("driver", drivers())
def test_a_stripped_plan_holds_no_weights(driver, tmp_path):
    w, x = floats(1024, 512), floats(8, 1024)
    source = model("(float[8, 1024] x) => (float[8, 512] y) { y = MatMul(x, w) }", w=w)
    options = TENSORRT | {"tensorrt_driver": driver, "require_full": True}
    program = offramp.compile(source, refittable=True, **options)
    program.save(tmp_path / "model.ofr")
    assert 0 < program.report.to_dict()["regions"][0]["engine_bytes"] < w.nbytes / 4
    loaded = offramp.load(tmp_path / "model.ofr", tensorrt_driver=driver)
    assert relative_error(loaded(x), x @ w) < 1e-4
    loaded.export_plan(tmp_path / "model.plan")
    assert (tmp_path / "model.plan").stat().st_size > w.nbytes
    assert relative_error(offramp.load(tmp_path / "model.plan")(x), x @ w) < 1e-4


@pytest.mark.skipif(HAS_GPU, reason="there is a GPU here")
def test_a_refittable_engine_needs_a_gpu_to_build():
    with pytest.raises(offramp.OptionError, match="needs a GPU to build a refittable engine"):
        offramp.compile(convolutions(0), refittable=True, **TENSORRT)


class Accumulator(nn.Module):
    def __init__(self):
        super().__init__()
        self.gain = nn.Parameter(torch.ones(8))
        self.register_buffer("total", torch.zeros(8))

    def forward(self, x):
        self.total += x * self.gain
        return self.total * 2


def check_contexts(exported_path, backend):
    program = offramp.compile(exported_path, refittable=True, backends=[backend])
    assert backends_of(program.report) == [backend]
    device = "cuda" if backend != "reference" and torch.cuda.is_available() else "cpu"
    x, y = torch.ones(8, device=device), torch.zeros(8, device=device)
    bound, plain = program.context(), program.context()
    bound.bind({"x": x}, {program.outputs[0].name: y})
    total = 0
    for gain in [1, 3, 5]:
        program.refit({"gain": torch.full((8,), float(gain), device=device)})
        # Often enough for a graph of each side of the state to be captured, and replayed.
        for _ in range(7):
            total += gain
            bound.run()
            for result in [y, program(x), *plain.run({"x": x}).values()]:
                assert result.tolist() == [2 * total] * 8
    bound.reset()
    bound.run()
    assert y.tolist() == [10] * 8
    with pytest.raises(offramp.Error, match='"total" has other values'):
        program.refit({"total": torch.ones(8)})


@pytest.mark.parametrize(
    "backend", ["reference", "cuda", pytest.param("tensorrt", marks=needs_gpu)]
)
def test_contexts_keep_their_state_and_their_buffers(backend, tmp_path):
    with torch.no_grad():
        exported = torch.export.export(Accumulator(), (torch.ones(8),))
    torch.export.save(exported, path := tmp_path / "model.pt2")
    if backend == "cuda":
        emulator.on_a_gpu(check_contexts, path, backend)
    else:
        check_contexts(path, backend)
