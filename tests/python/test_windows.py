"""What the values of the window, sampling and signal cases do not show: layers, types and sizes."""

import json

import ml_dtypes
import numpy as np
import pytest

import offramp
from offramp import _core
from support import checks, layer_evaluator, models
from support.models import floats
from support.variants import variants

WEIGHTS = {"twice": np.float32([1, 1, 2, 2]), "w": floats(2, 2, 2, 2), "ones": np.float32([1, 1])}


def optimized(model):
    return _core.optimized_text(model.SerializeToString(), "{}")


@pytest.mark.parametrize(
    ("call", "kind"),
    [
        ("Resize(x, , twice)", "resize"),
        ('Resize<mode="linear">(x, , twice)', "resize"),
        ('Resize<coordinate_transformation_mode="asymmetric">(x, , twice)', "resize"),
        (
            'Resize<mode="linear", coordinate_transformation_mode="align_corners">(x, , , size)',
            "resize",
        ),
        ("GridSample(x, grid)", "grid_sample"),
        ("MaxPool<kernel_shape=[3,3], strides=[2,2], ceil_mode=1>(x)", "pooling"),
        ("ConvTranspose<strides=[2,2]>(x, w)", "convolution"),
    ],
)
def test_common_forms_take_tensorrts_own_layer(call, kind):
    inputs = "float[N,2,H,W] x, float[N,2,T,M] like, float[N,T,M,2] grid"
    case = variants(kind, inputs, "size = Shape(like)", call, weights=WEIGHTS)
    network = json.loads(_core.layer_list(optimized(case.model()))[0])
    x = network["inputs"][0]["tensor"]
    assert kind in [layer["kind"] for layer in network["layers"] if layer["inputs"][:1] == [x]]
    assert "gather" not in [layer["kind"] for layer in network["layers"] if x in layer["inputs"]]


def test_batch_norm_folds_into_a_deconvolution():
    steps = ["t = ConvTranspose(x, w)", "BatchNormalization(t, ones, ones, ones, ones)"]
    model = variants("folded", "float[N,2,H,W] x", *steps, weights=WEIGHTS).model()
    nodes = offramp.explain(model, **checks.TENSORRT).to_dict()["nodes"]
    assert [node["op"] for node in nodes] == ["deconvolution"]


def test_a_scale_means_its_simplest_fraction():
    model = models.model("(float[W] x) => (y) { y = Resize(x, , s) }", s=np.float32([0.7]))
    program = offramp.compile(model, **checks.CPU)
    assert [len(program.run({"x": floats(n)})["y"]) for n in (9, 10, 20)] == [6, 7, 14]


@pytest.mark.parametrize("extent", ["90", "n"])
def test_a_scaled_extent_is_rounded_as_in_float32_or_refused(extent):
    model = models.model(
        f'(float[1, 1, {extent}] x) => (y) {{ y = Resize<mode = "linear">(x, , scales) }}',
        scales=np.float32([1, 1, 1.3]),
    )
    program, refused = offramp.compile(model, backends=["reference"]), []
    for length in range(4, 200) if extent == "n" else [90]:
        x = floats(1, 1, length)
        (expected,) = checks.onnx_runtime(model, {"x": x})
        try:
            np.testing.assert_allclose(program(x), expected, atol=1e-4)
        except offramp.Error:
            assert expected.shape[2] == length * 13 // 10 - 1
            refused.append(length)
    assert refused == ([90, 170, 180, 190] if extent == "n" else [])


def test_a_pool_that_ordinary_tensorrt_fails_to_build():
    text = "(float[65536,1,1,512] x) => (y) { y = AveragePool<kernel_shape=[1,2]>(x) }"
    program = offramp.compile(models.model(text), **checks.TENSORRT)
    (node,) = program.report.to_dict()["nodes"]
    assert node["backend"] == "tensorrt" or "the build failed" in node["reason"]
    x = np.tile(floats(64, 1, 1, 512), (1024, 1, 1, 1))
    y = program.run({"x": x})["y"][::1021]
    checks.assert_same([y], [(x[::1021, ..., 1:] + x[::1021, ..., :-1]) / 2])


@pytest.mark.parametrize(
    ("name", "dtype", "tolerance"),
    [
        ("float16", np.float16, 4e-3),
        ("bfloat16", ml_dtypes.bfloat16, 3e-2),
        ("double", float, 1e-6),
    ],
)
def test_other_float_types_agree_with_float32(name, dtype, tolerance):
    def model(of):
        return variants(
            of,
            f"{of}[1,2,4,6] x, {of}[2,2,2,2] w, {of}[1,3,3,2] grid, {of}[1,8,3,5] offsets,"
            f" {of}[1,4] box",
            "ConvTranspose<strides=[2,2]>(x, w)",
            "DeformConv(x, w, offsets)",
            "AveragePool<kernel_shape=[2,2]>(x)",
            "LpPool<kernel_shape=[2,2], dilations=[2,2]>(x)",
            'Resize<mode="linear">(x, , twice)',
            "GridSample(x, grid)",
            "RoiAlign<sampling_ratio=2>(x, box, first)",
            "DFT(grid)",
            weights={"twice": WEIGHTS["twice"], "first": [0]},
            opset=22,
        ).model()

    inputs = {key: x.astype(dtype) for key, x in models.seeded_inputs(model("float")).items()}
    widened = {key: x.astype(np.float32) for key, x in inputs.items()}
    expected = offramp.compile(model("float"), **checks.CPU).run(widened).values()
    program = offramp.compile(model(name), **checks.TENSORRT)
    results = [program.run(inputs).values()]
    if name != "double":
        checks.assert_one_engine(program)
        results.append(layer_evaluator.evaluate(optimized(model(name)), list(inputs.values())))
    for outputs in results:
        for actual, wanted in zip(outputs, expected, strict=True):
            assert actual.dtype == dtype
            assert checks.relative_error(actual, wanted) < tolerance


@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
def test_a_grid_that_is_not_finite_spoils_only_its_own_points(padding):
    text = f"""(float[1,1,3] x, float[1,5,1] grid) => (y) {{
        y = GridSample<padding_mode="{padding}">(x, grid)
    }}"""
    grid = np.float32([np.nan, np.inf, -np.inf, 1e30, 0]).reshape(1, 5, 1)
    program = offramp.compile(models.model(text), **checks.CPU)
    y = program.run({"x": np.float32([[[1, 2, 3]]]), "grid": grid})["y"].ravel()
    assert np.isfinite(y[1:]).all()
    assert y[4] == 2
