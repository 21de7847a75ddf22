import json
import re
import shlex
import time
from pathlib import Path

import numpy as np
import onnx
import pytest

import offramp
from support import checks, command, models

W = models.floats(4, 3, 3, 3)
MODEL = models.model(
    "(float[N,3,244,244] input) => (y) { c = Conv<strides=[16,16]>(input, w) y = Relu(c) }", w=W
)
X = models.floats(2, 3, 244, 244)
RANGE = (
    "--minShapes=input:1x3x244x244 --optShapes=input:16x3x244x244 --maxShapes=input:32x3x244x244"
)
QUICK = "--warmUp=0 --duration=0"
TARGET = "" if checks.HAS_GPU else "--target=sm89"


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(MODEL, "model.onnx")


def trtexec(line, program=command.NATIVE):
    """The native command starts sooner, and Python's is the one that always has TensorRT."""
    return command.succeeds("trtexec", *shlex.split(line), program=program)


def refusal(line, status=2):
    result = command.run("trtexec", *shlex.split(line), program=command.NATIVE)
    assert result.returncode == status, result.stderr
    return result.stderr


def error_of(path):
    (expected,) = checks.onnx_runtime(MODEL, {"input": X})
    return checks.relative_error(offramp.load(path)(X), expected)


def options_of(path):
    return json.loads(command.succeeds("inspect", path, "--json", program=command.NATIVE).stdout)[
        "options"
    ]


def test_the_manuals_line_for_dynamic_shapes_gives_a_working_program():
    timed = trtexec(
        f"--onnx=model.onnx {RANGE} --shapes=input:5x3x244x244 --saveEngine=m.trt {QUICK}",
        command.PYTHON,
    )
    assert '"input": float32[5, 3, 244, 244]\n10 calls on ' in timed.stdout
    assert "only Offramp loads" in timed.stderr
    assert error_of("m.trt") < 0.01
    with pytest.raises(offramp.Error, match=r"1\.\.32"):
        offramp.load("m.trt")(np.zeros((33, 3, 244, 244), np.float32))
    assert "float32[16, 3, 244, 244]" in trtexec(f"--loadEngine=m.trt {QUICK}").stdout


@pytest.mark.parametrize("name", ["m.engine", "m.onnx", "m"])
def test_what_is_saved_loads_under_any_name(name):
    built = trtexec(f"--onnx=model.onnx --saveEngine={name} --noTF32 --skipInference")
    assert "latency" not in built.stdout
    timed = trtexec(f"--loadEngine={name} --shapes=input:3x3x244x244 --fp16 --dumpProfile {QUICK}")
    assert "float32[3, 3, 244, 244]" in timed.stdout
    assert "Conv" in timed.stdout.partition("host memory")[2].title()
    assert "no effect: --fp16" in timed.stderr
    np.save("x.npy", X)
    command.succeeds("run", name, "--input", "input=x.npy", "-o", "y.npz", program=command.NATIVE)
    checks.assert_same(dict(np.load("y.npz")), checks.onnx_runtime(MODEL, {"input": X}), atol=1e-4)


@pytest.mark.parametrize(
    ("flags", "precision", "warns"),
    [
        ("", "tf32", False),
        ("--noTF32", "fp32", False),
        ("--stronglyTyped", "tf32", False),
        ("--bf16", "bf16", False),
        ("--bf16 --fp16 --noTF32", "fp16", False),
        ("--int8", "tf32", True),
        ("--best", "fp16", True),
    ],
)
def test_the_narrowest_precision_that_can_be_right_is_taken(flags, precision, warns):
    result = trtexec(f"--onnx=model.onnx --saveEngine=m.ofr {flags} --skipInference")
    assert options_of("m.ofr").get("precision", "fp32") == precision
    assert ("no ranges to quantize by" in result.stderr) == warns
    assert error_of("m.ofr") < 0.02


def test_int8_quantizes_by_a_calibration_cache():
    scale = np.array(np.abs(X).max() / 127, ">f4").tobytes().hex()
    Path("m.cache").write_text(f"TRT-8601-EntropyCalibration2\ninput: {scale}\n")
    trtexec("--onnx=model.onnx --int8 --fp16 --calib=m.cache --saveEngine=m.ofr --buildOnly")
    assert options_of("m.ofr")["precision"] == "int8"
    assert error_of("m.ofr") < 0.05


@pytest.mark.parametrize(("size", "count"), [("1024M", 2**30), ("512", 2**29), ("0.5G", 2**29)])
def test_builder_settings_reach_tensorrt(size, count):
    result = trtexec(
        f"--onnx=model.onnx --memPoolSize=workspace:{size} --builderOptimizationLevel=2 {TARGET} "
        "--optShapes=input:2x3x244x244 --timingCacheFile=t.cache --saveEngine=m.ofr --buildOnly",
        command.PYTHON,
    )
    assert "tensorrt   100%" in result.stdout
    options = options_of("m.ofr")
    assert (options["workspace_limit"], options["optimization_level"]) == (count, 2)
    assert any(Path("t.cache.offramp").iterdir())


def test_tuning_is_left_out_aloud_where_tensorrt_has_no_part():
    line = "--onnx=model.onnx --backends=onednn --saveEngine=m.ofr --skipInference"
    result = trtexec(f"{line} --memPoolSize=workspace:1024M --builderOptimizationLevel=5")
    assert "left out: workspace_limit, optimization_level" in result.stderr
    assert error_of("m.ofr") < 0.01
    assert "must lie in 0..5" in refusal(f"{line} --builderOptimizationLevel=6")
    assert "need TensorRT" in refusal(f"{line} --useDLACore=1 --fp16 --allowGPUFallback")


def test_a_bare_plan_is_saved_and_loaded():
    trtexec(f"--onnx=model.onnx {RANGE} {TARGET} --savePlan=m.plan --skipInference", command.PYTHON)
    assert Path("m.plan").read_bytes()[1:4] == b"trt"
    if checks.HAS_GPU:
        assert "(tensorrt)" in trtexec(f"--loadEngine=m.plan {QUICK}", command.PYTHON).stdout
    else:
        assert "GPU" in refusal("--loadEngine=m.plan", status=1)


@pytest.mark.parametrize("name", ["b:0", "\\'b:0\\'"])
def test_shapes_name_several_inputs(name):
    model = models.model("(float[A,3] a, float[B,C] b, float s) => (y) { y = Sum(a, b, s) }")
    model.graph.input[1].name = model.graph.node[0].input[1] = "b:0"
    onnx.save(model, "sum.onnx")
    timed = trtexec(f"--onnx=sum.onnx --shapes=a:2x3,{name}:2x3,s:scalar {QUICK}")
    assert '"a": float32[2, 3]\n"b:0": float32[2, 3]\n"s": float32[]' in timed.stdout


def test_raw_inputs_are_the_ones_that_run():
    onnx.save(models.model("(int64[1] i) => (y) { y = Gather(w, i) }", w=W), "gather.onnx")
    line = f'--onnx=gather.onnx --backends=reference --loadInputs="i":i.bin {QUICK}'
    np.array([3]).tofile("i.bin")
    trtexec(line)
    np.array([77]).tofile("i.bin")
    assert "77" in refusal(line, status=1)
    np.array([3, 3]).tofile("i.bin")
    assert '"i.bin" has 16 bytes, but "i" is int64[1] and needs 8' in refusal(line, status=1)


def test_timing_goes_on_until_every_least_is_met():
    assert "\n37 calls on " in trtexec(f"--onnx=model.onnx {QUICK} --iterations=37").stdout
    start = time.monotonic()
    timed = trtexec("--onnx=model.onnx --warmUp=500 --duration=0.5 --iterations=1")
    assert time.monotonic() - start >= 1
    assert re.search(r"\n\d+ calls on ", timed.stdout)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--streams=2 --fp16 --exportTimes=t.json", "has no --streams, --exportTimes"),
        ("--loadEngine=m.trt", "either --onnx=FILE or --loadEngine=FILE"),
        ("--saveEngine m.trt", "write it as --saveEngine=FILE"),
        ("--saveEngine=model.onnx", "would replace a file that is being read"),
        ("--fp16=0", "--fp16: it takes no value"),
        ("--fp16 --stronglyTyped", "takes no precision"),
        ("--minShapes=input:1x3x244x244", "needs all of --minShapes, --optShapes and --maxShapes"),
        ("--shapes=input:-1x3", '--shapes: "-1" is not a whole number of 0 or more'),
        ("--shapes=1x3", "must look like NAME:VALUE"),
        ("--shapes=image:1x3x244x244", '"image"'),
        ("--duration=nan", '--duration: "nan" is not a number'),
        ("--memPoolSize=tacticSharedMem:48K", 'no pool "tacticSharedMem"'),
        ("--sparsity=force", 'no "force", only disable, enable'),
        ("--calib=m.cache", "needs the precision int8"),
    ],
)
def test_what_cannot_be_done_is_refused_by_name(flags, message):
    assert message in refusal(f"--onnx=model.onnx {flags}")


def test_every_flag_is_in_the_manual():
    page = (Path(__file__).parents[2] / "docs/switching.md").read_text()
    flags = re.findall(r"^  (--\w+)", trtexec("--help").stdout, re.MULTILINE)
    assert "--onnx" in flags
    assert [flag for flag in flags if not re.search(rf"{flag}\b", page)] == []
