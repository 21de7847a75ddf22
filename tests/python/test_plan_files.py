"""Exporting a bare TensorRT plan, and running one that was built elsewhere."""

import os
import subprocess
import sys

import numpy as np
import onnx
import pytest

import offramp
from support import checks, command, models

W = models.floats(3, 4)
X = models.floats(2, 3)
MODEL = models.model(
    """(float[N,3] x) => (float[N,4] z, float[N,4] a) {
         trunk = MatMul(x, w) z = Tanh(trunk) a = Relu(trunk) }""",
    w=W,
)
EXPECTED = checks.onnx_runtime(MODEL, {"x": X})
RANGE = {"x": ((1, 3), (2, 3), (8, 3))}

# NVIDIA's own parser and builder, as in trtexec.
BUILD_ELSEWHERE = """
import sys, tensorrt_rtx as trt
logger = trt.Logger()
builder = trt.Builder(logger)
network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
parser = trt.OnnxParser(network, logger)
assert parser.parse_from_file(sys.argv[1])
config, profile = builder.create_builder_config(), builder.create_optimization_profile()
if network.get_input(0).shape[0] < 0:
    profile.set_shape("x", (1, 3), (2, 3), (8, 3))
    config.add_optimization_profile(profile)
open(sys.argv[2], "wb").write(builder.build_serialized_network(network, config))
"""

# NVIDIA's own runtime.
RUN_ELSEWHERE = """
import sys, numpy, torch, tensorrt_rtx as trt
runtime = trt.Runtime(trt.Logger())
engine = runtime.deserialize_cuda_engine(open("m.plan", "rb").read())
context = engine.create_execution_context()
context.set_input_shape("x", (2, 3))
tensors = {name: torch.zeros(2, 4, device="cuda") for name in "za"}
tensors["x"] = torch.from_numpy(numpy.load("x.npy")).cuda()
for name, tensor in tensors.items():
    context.set_tensor_address(name, tensor.data_ptr())
assert context.execute_async_v3(torch.cuda.current_stream().cuda_stream)
numpy.savez("y.npz", **{name: tensors[name].cpu().numpy() for name in "za"})
"""


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(MODEL, "m.onnx")
    np.save("x.npy", X)


def run_file(path, *options):
    """In a process of its own, since TensorRT for RTX keeps a plan's TF32 for the life of one."""
    result = command.succeeds("run", path, "--input", "x=x.npy", "-o", "y.npz", *options)
    assert "(tensorrt)" in result.stderr
    outputs = np.load("y.npz")
    return [outputs["z"], outputs["a"]]


def test_the_exported_plan_is_the_engine_that_a_saved_program_holds(tmp_path):
    program = offramp.compile(MODEL, **checks.TENSORRT, shapes=RANGE)
    program.export_plan("m.plan")
    program.save("m.ofr")
    plan = (tmp_path / "m.plan").read_bytes()
    assert plan[1:4] == b"trt"
    assert len(plan) == program.report.to_dict()["regions"][0]["engine_bytes"]
    command.succeeds("compile", "m.ofr", "-o", "again.ENGINE")
    assert (tmp_path / "again.ENGINE").read_bytes() == plan


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("(y) { e = Exp(x) y = Relu(e) }", {"fallback_ops": ["Exp"]}, "not on tensorrt"),
        ("(y, z) { y = Exp(x) z = Identity(y) }", {}, 'no output "z"'),
        ("(y, x) { y = Exp(x) }", {}, 'no output "x"'),
    ],
)
def test_only_a_program_that_is_one_engine_is_exported(tmp_path, text, options, message):
    program = offramp.compile(models.model("(float[2] x) => " + text), **checks.TENSORRT, **options)
    with pytest.raises(offramp.Error, match=message):
        program.export_plan("m.plan")
    assert not (tmp_path / "m.plan").exists()


def test_the_command_exports_a_plan_by_the_name_of_its_output(tmp_path):
    target = [] if checks.HAS_GPU else ["--target", "sm89"]
    result = command.succeeds("compile", "m.onnx", "-o", "m.plan", *target)
    assert (tmp_path / "m.plan").read_bytes()[1:4] == b"trt"
    assert "NVIDIA_TF32_OVERRIDE=0" in result.stderr
    if not checks.HAS_GPU:
        with pytest.raises(offramp.Error, match=r"m\.plan.*runs only on a GPU"):
            offramp.load("m.plan")


def test_a_file_that_is_no_plan_is_named(tmp_path):
    (tmp_path / "m.engine").write_text("version https://git-lfs.github.com/spec/v1\n")
    with pytest.raises(offramp.Error, match="git lfs pull"):
        offramp.load("m.engine")


@checks.needs_gpu
def test_an_exported_plan_runs_on_tensorrt_alone_and_wrapped():
    offramp.compile(MODEL, **checks.TENSORRT, shapes=RANGE).export_plan("m.plan")
    checks.assert_same(run_file("m.plan"), EXPECTED)
    os.remove("y.npz")
    environment = os.environ | {"NVIDIA_TF32_OVERRIDE": "0"}
    subprocess.run([sys.executable, "-c", RUN_ELSEWHERE], env=environment, check=True)
    checks.assert_same(dict(np.load("y.npz")), EXPECTED)


@checks.needs_gpu
@pytest.mark.parametrize("driver", checks.drivers())
@pytest.mark.parametrize("is_dynamic", [False, True])
def test_a_plan_from_elsewhere_runs_saves_and_loads(tmp_path, driver, is_dynamic):
    model = onnx.load("m.onnx")
    if not is_dynamic:
        model.graph.input[0].type.tensor_type.shape.dim[0].dim_value = len(X)
    onnx.save(model, "m.onnx")
    subprocess.run([sys.executable, "-c", BUILD_ELSEWHERE, "m.onnx", "m.trt"], check=True)
    options = ["--tensorrt-driver", driver]
    command.succeeds("compile", "m.trt", "-o", "m.ofr", *options)
    for path in ["m.trt", "m.ofr"]:
        checks.assert_same(run_file(path, *options), EXPECTED, rtol=5e-3, atol=5e-3)
    command.succeeds("bench", "m.ofr", "--iterations", "5", *options)

    (tmp_path / "cut.trt").write_bytes((tmp_path / "m.trt").read_bytes()[:1000])
    assert 'cannot load "cut.trt"' in command.run("run", "cut.trt", *options).stderr


@checks.needs_gpu
@pytest.mark.parametrize("driver", checks.drivers())
@pytest.mark.parametrize("is_wrapped", [False, True])
def test_values_stay_right_when_a_context_is_replaced(is_wrapped, driver, debug_log, capfd):
    shapes = {"x": ((1, 3), (2, 3), (64, 3))}
    program = offramp.compile(MODEL, **checks.TENSORRT, shapes=shapes, tensorrt_driver=driver)
    checks.assert_one_engine(program)
    if is_wrapped:
        program.export_plan("m.plan")
        program = offramp.load("m.plan", tensorrt_driver=driver)
    for call in range(100):
        x = models.floats(1 + call % 40, 3, seed=call)
        checks.assert_same(program(x), [np.tanh(x @ W), np.maximum(x @ W, 0)])
    assert "replaced an execution context" in capfd.readouterr().err
