"""The precisions that quantize, on each back end, against PyTorch in float32."""

import re

import numpy as np
import onnx
import pytest
from onnxruntime import quantization

import offramp
from support import checks, command, emulator, models
from support.quantizable import Encoder, Residual, Tame, case

BOUNDS = {"int8": 0.025, "fp8": 0.08, "int4": 0.2, "fp4": 0.2}
KINDS = pytest.mark.parametrize("kind", [Encoder, Residual], ids=lambda kind: kind.__name__)


def options_for(kind, precision):
    return {"precision": precision} | ({"samples": case(kind).samples} if "8" in precision else {})


def transformer(precision):
    """Four bits lose the small weights that an outlier is multiplied by."""
    return case(Encoder if "8" in precision else Tame)


def run(model, inputs, options):
    program = offramp.compile(model, **options)
    return program(**inputs), program.report.to_dict()


def modules(entries):
    return {entry["module"]: entry["reason"] for entry in entries}


@pytest.mark.parametrize("backend", ["reference", "onednn"])
@pytest.mark.parametrize("precision", BOUNDS)
def test_a_transformer_stays_close_on_the_cpu(precision, backend):
    given = transformer(precision)
    options = options_for(Encoder, precision) | {"backends": [backend]}
    y, report = run(given.path, given.inputs, options)
    assert y.dtype == np.float32
    assert BOUNDS[precision] / 20 < checks.relative_error(y, given.expected) < BOUNDS[precision]
    reason = "reference: it multiplies only floats"
    if backend == "onednn":
        reason = (
            "onednn: it multiplies codes only by 8-bit activations, with VNNI, or as the rows of a "
            "linear layer in whole blocks"
        )
        if "8" not in precision or (precision == "int8" and checks.HAS_VNNI):
            reason = ""
    assert modules(report["quantized"]) == dict.fromkeys(["qkv", "out", "up", "down"], reason)


@pytest.mark.parametrize("precision", ["int8", "fp8"])
def test_the_report_says_which_convolutions_stay_in_floats(precision):
    given = case(Residual)
    options = options_for(Residual, precision) | checks.CPU | {"float_modules": ["head"]}
    y, report = run(given.path, given.inputs, options)
    assert checks.relative_error(y, given.expected) < BOUNDS[precision]
    assert list(modules(report["quantized"])) == ["narrow", "wide"]
    assert modules(report["kept_in_float"]) == {
        "stem": "a convolution of 4 channels or fewer gains no speed from 8 bits",
        "depthwise": "a convolution in groups gains no speed from 8 bits",
        "head": 'it is pinned by float_modules "head"',
    }


@KINDS
@pytest.mark.parametrize("precision", ["int8", "fp8"])
def test_cuda_multiplies_the_codes(kind, precision, tmp_path):
    given = case(kind)
    offramp.calibrate(given.path, tmp_path / "t.json", samples=given.samples, **checks.CPU)
    options = checks.CUDA | {"precision": precision, "calibration": tmp_path / "t.json"}
    y, report = emulator.on_a_gpu(run, given.path, given.inputs, options | {"require_full": True})
    assert checks.relative_error(y, given.expected) < BOUNDS[precision]
    assert {(entry["backend"], entry["reason"]) for entry in report["quantized"]} == {("cuda", "")}


def steps_on_sm90(kind, precision, capfd):
    offramp.compile(case(kind).path, **checks.CUDA, **options_for(kind, precision), target="sm90")
    steps = re.findall(r"a step does (.*) by one of", capfd.readouterr().err)
    # Sums are the checks for overflow, which fp16 has too.
    return [step.replace(", cast", "") for step in steps if "reduce_sum" not in step]


def test_quantizing_adds_no_kernel_to_a_transformer(debug_log, capfd):
    steps = steps_on_sm90(Encoder, "int8", capfd)[-7:]
    assert [steps[index].count("reduce_mean") for index in (0, 4)] == [2, 2]
    assert all(steps[index].endswith("scale") for index in (0, 2, 4, 5))
    assert steps[2] == "fused_attention, scale"
    assert all(steps[index].startswith("product, scale") for index in (1, 3, 5, 6))


@pytest.mark.parametrize(("precision", "shortcut"), [("int8", "scale, "), ("fp8", "")])
def test_quantizing_adds_no_kernel_between_convolutions(precision, shortcut, debug_log, capfd):
    assert steps_on_sm90(Residual, precision, capfd)[-6:-2] == [
        "product, add, relu, scale",
        "product, scale, add, relu, scale",
        f"image_convolution, scale, add, {shortcut}add, relu",
        "depthwise, add, scale",
    ]


@pytest.mark.parametrize("driver", checks.drivers())
@pytest.mark.parametrize("precision", BOUNDS)
def test_tensorrt_takes_a_quantized_transformer(precision, driver):
    given = transformer(precision)
    options = options_for(Encoder, precision) | checks.TENSORRT | {"tensorrt_driver": driver}
    program = offramp.compile(given.path, **options)
    checks.assert_one_engine(program)
    reasons = set(modules(program.report.to_dict()["quantized"]).values())
    lacking = "tensorrt: float4 needs a GPU of sm100 or later"
    assert reasons == {lacking if precision == "fp4" else ""}
    assert checks.relative_error(program(**given.inputs), given.expected) < BOUNDS[precision]


@pytest.mark.parametrize("driver", checks.drivers())
def test_tensorrt_keeps_float4_for_a_gpu_that_has_it(driver):
    options = {"backends": ["tensorrt"], "target": "sm120", "tensorrt_driver": driver}
    program = offramp.compile(case(Encoder).path, precision="fp4", **options)
    checks.assert_one_engine(program)
    assert set(modules(program.report.to_dict()["quantized"]).values()) == {""}


def test_tensorrt_for_rtx_convolves_in_floats_and_says_so(capfd):
    given = case(Residual)
    program = offramp.compile(given.path, **options_for(Residual, "int8"), **checks.TENSORRT)
    checks.assert_one_engine(program)
    assert "got dequantized weights, because tensorrt: TensorRT for RTX has no" in str(
        program.report
    )
    assert checks.relative_error(program(**given.inputs), given.expected) < BOUNDS["int8"]


@pytest.mark.parametrize(
    ("kind", "precision", "target", "backend"),
    [
        (Residual, "int8", "sm90", "cuda"),
        (Encoder, "fp8", "sm90", "cuda"),
        (Encoder, "int8", "sm90", "tensorrt"),
        (Encoder, "fp8", "sm89", "tensorrt"),
    ],
)
def test_with_no_timing_the_back_end_that_is_known_to_win_goes_first(
    kind, precision, target, backend
):
    report = offramp.explain(case(kind).path, **options_for(kind, precision), target=target)
    assert checks.backends_of(report) == [backend]
    assert set(modules(report.to_dict()["quantized"]).values()) == {""}


def sensitive():
    """The second product reads a value with one huge element, which no smoothing can move."""
    text = """(float[4,32,1,1] x) => (float[4,32,1,1] y) {
        [first] a = Conv(x, w)  b = Mul(a, spike)
        [second] c = Conv(b, calm)  [third] y = Conv(c, w)
    }"""
    spike, w = np.ones((32, 1, 1), np.float32), models.floats(32, 32, 1, 1) / 6
    spike[0] = 300
    model = models.model(text, w=w, spike=spike, calm=w / spike)
    return model, [{"x": models.floats(4, 32, 1, 1, seed=seed)} for seed in range(4)]


def test_max_error_spares_the_layer_that_needs_it():
    model, samples = sensitive()
    (expected,) = checks.onnx_runtime(model, samples[0])
    options = checks.CPU | {"precision": "int8", "samples": samples}
    assert (
        checks.relative_error(run(model, samples[0], options | {"max_error": 0})[0], expected) > 0.2
    )
    assert checks.relative_error(run(model, samples[0], options)[0], expected) <= 0.1
    y, report = run(model, samples[0], options | {"max_error": 0.05})
    assert checks.relative_error(y, expected) <= 0.05
    (kept,) = report["kept_in_float"]
    assert kept["name"] == "second"
    assert "max_error" in kept["reason"]
    assert [entry["name"] for entry in report["quantized"]] == ["first", "third"]


def test_max_error_goes_up_to_float32_if_it_must():
    model, samples = sensitive()
    options = checks.CPU | {"precision": "int8", "samples": samples, "max_error": 1e-5}
    y, report = run(model, samples[0], options)
    assert checks.relative_error(y, checks.onnx_runtime(model, samples[0])[0]) <= 1e-5
    assert report["quantized"] == []


def test_a_saved_program_keeps_its_codes_and_its_report(tmp_path):
    given = case(Encoder)
    sizes = {}
    for precision in ("fp16", "int8", "int4"):
        program = offramp.compile(given.path, **options_for(Encoder, precision), **checks.CPU)
        program.save(path := tmp_path / f"{precision}.ofr")
        loaded = offramp.load(path)
        assert loaded.report.to_dict() == program.report.to_dict()
        assert np.array_equal(loaded(**given.inputs), program(**given.inputs))
        sizes[precision] = path.stat().st_size
    assert sizes["int4"] < sizes["int8"] < 0.75 * sizes["fp16"]


class Reader(quantization.CalibrationDataReader):
    def __init__(self, samples):
        self.samples = iter(samples)

    def get_next(self):
        return next(self.samples, None)


@pytest.mark.parametrize("form", list(quantization.QuantFormat), ids=str)
def test_a_model_that_comes_quantized_keeps_its_scales(form, tmp_path):
    text = """(float[2,16,6,6] x) => (float[2,16,6,8] y) {
        a = Conv<pads=[1,1,1,1]>(x, filters, bias)  b = Relu(a)  y = MatMul(b, matrix)
    }"""
    weights = {"filters": models.floats(16, 16, 3, 3), "matrix": models.floats(6, 8)}
    onnx.save(models.model(text, bias=models.floats(16), **weights), tmp_path / "plain.onnx")
    inputs = {"x": models.floats(2, 16, 6, 6)}
    path = tmp_path / "quantized.onnx"
    quantization.quantize_static(
        tmp_path / "plain.onnx", path, Reader([inputs]), form, per_channel=True
    )
    (expected,) = checks.onnx_runtime(path, inputs)
    # Samples that are far too large would ruin any scale that was taken from them.
    for more in ({}, {"samples": {"x": inputs["x"] * 30}}):
        y, _ = run(path, inputs, checks.CPU | {"precision": "int8"} | more)
        assert checks.relative_error(y, expected) < 0.01
        assert np.mean(y == expected) > 0.95
    y, report = emulator.on_a_gpu(run, path, inputs, checks.CUDA)
    assert checks.relative_error(y, expected) < 0.01
    if form == quantization.QuantFormat.QDQ:
        assert [entry["reason"] for entry in report["quantized"]] == ["", ""]


@pytest.mark.parametrize("codes", [quantization.QuantType.QUInt8, quantization.QuantType.QInt8])
def test_the_operators_that_onnx_runtimes_quantizer_writes(codes, tmp_path):
    text = """(float[8,4,6,6] x, bool[8,4,6,6] mask) => (float[8,5] z, float[8,5] y) {
        a = Conv<pads=[1,1,1,1]>(x, filters)  b = LeakyRelu<alpha=0.2>(a)  c = Add(b, x)
        d = Sigmoid(c)  e = Mul(c, d)  w = Where(mask, e, b)  f = Concat<axis=1>(w, c)
        g = AveragePool<kernel_shape=[3,3], pads=[1,1,1,1]>(f)  h = GlobalAveragePool(g)
        i = Flatten(h)  z = Gemm<transB=1, alpha=0.5>(i, matrix, bias)  y = Softmax(z)
    }"""
    weights = {"filters": models.floats(4, 4, 3, 3) / 6, "matrix": models.floats(5, 8)}
    onnx.save(models.model(text, bias=models.floats(5), **weights), plain := tmp_path / "m.onnx")
    inputs = models.seeded_inputs(onnx.load(plain))
    form, path = quantization.QuantFormat.QOperator, tmp_path / "quantized.onnx"
    settings = {"activation_type": codes, "extra_options": {"ForceQuantizeNoInputCheck": True}}
    # With weights of all 8 bits, ONNX Runtime's products saturate on a CPU that lacks VNNI.
    settings["reduce_range"] = True
    quantization.quantize_static(plain, path, Reader([inputs]), form, per_channel=True, **settings)
    written = {node.op_type for node in onnx.load(path).graph.node if node.domain}
    assert len(written) == 10
    found = offramp.compile(path, **checks.CPU).run(inputs).values()
    for ours, theirs in zip(found, checks.onnx_runtime(path, inputs), strict=True):
        assert checks.relative_error(ours, theirs) < 0.02
    checks.assert_one_engine(offramp.compile(path, **checks.TENSORRT))


def test_verify_allows_for_the_precision_and_says_what_to_try(tmp_path):
    np.savez(tmp_path / "x.npz", **case(Encoder).inputs)
    flags = ["--precision", "int8", "--samples", tmp_path / "x.npz", "--inputs", tmp_path / "x.npz"]
    assert "matches" in command.succeeds("verify", case(Encoder).path, *flags).stdout

    model, samples = sensitive()
    onnx.save(model, tmp_path / "m.onnx")
    np.savez(tmp_path / "x.npz", **samples[0])
    result = command.run("verify", tmp_path / "m.onnx", *flags, "--max-error", "0")
    assert result.returncode == 1
    assert "--max-error finds the layers" in result.stdout


@checks.needs_gpu
@pytest.mark.parametrize("kind", ["MatMul", "Conv"])
def test_tf32_is_used_only_when_asked_for(kind):
    shapes = {"MatMul": [(512, 512), (512, 512)], "Conv": [(8, 64, 32, 32), (64, 64, 3, 3)]}[kind]
    free = ",".join("?" * len(shapes[0]))
    text = f"(float[{','.join(map(str, shapes[0]))}] x) => (float[{free}] y) {{ y = {kind}(x, w) }}"
    model, inputs = (
        models.model(text, w=models.floats(*shapes[1])),
        {"x": models.floats(*shapes[0])},
    )
    (expected,) = checks.onnx_runtime(model, inputs)
    loose, strict = (
        checks.relative_error(run(model, inputs, checks.CUDA | {"precision": name})[0], expected)
        for name in ("tf32", "fp32")
    )
    assert strict < 1e-5 < loose < 2e-3
