"""NaN, infinities and values that overflow on the way, on every back end."""

import io

import numpy as np
import pytest
import torch

import offramp
from offramp import _core
from support import checks, emulator, layer_evaluator, models, special_values
from support.special_values import FAMILIES

every_family = pytest.mark.parametrize("family", FAMILIES)
both_types = pytest.mark.parametrize("dtype", [torch.float32, torch.float16], ids=str)


@every_family
@both_types
@pytest.mark.parametrize("backend", ["reference", "onednn"])
def test_on_the_cpu(family, dtype, backend):
    placed, mismatches = special_values.run(family, dtype, {"backends": [backend]})
    assert placed[backend]
    assert not mismatches
    if "attention" in family:
        assert placed[backend].count("attention") == len(FAMILIES[family].formulas)


@every_family
@both_types
def test_on_cuda(family, dtype, full):
    if not full and not checks.HAS_GPU:
        pytest.skip("each kernel takes a while to compile, so the emulator runs these with --full")
    placed, mismatches = emulator.on_a_gpu(special_values.run, family, dtype, checks.CUDA)
    assert list(placed) == ["cuda"]
    assert not mismatches


@checks.needs_gpu
@pytest.mark.parametrize(
    ("family", "dtype", "way"),
    [
        ("attention over 200", torch.bfloat16, "4x1 warps in 2 stages"),
        ("attention over 200", torch.float16, "2x2 warps in 2 stages"),
        ("attention over 200", torch.bfloat16, "wgmma 128 queries by 128 keys"),
        ("long enough for cuDNN", torch.float16, "wgmma 192 queries by 128 keys"),
        ("long enough for cuDNN", torch.float16, "cuDNN"),
    ],
    ids=str,
)
def test_attention_stays_in_one_kernel(family, dtype, way, monkeypatch):
    monkeypatch.setenv("OFFRAMP_CUDA_VARIANT", way)
    placed, mismatches = special_values.run(family, dtype, checks.CUDA)
    assert "softmax" not in placed["cuda"]
    assert not mismatches


@checks.needs_gpu
@every_family
@both_types
def test_on_tensorrt(family, dtype):
    placed, mismatches = special_values.run(family, dtype, checks.TENSORRT)
    assert list(placed) == ["tensorrt"]
    assert not mismatches


@checks.needs_gpu
def test_attention_in_bfloat16_on_tensorrt():
    placed, mismatches = special_values.run("attention over 200", torch.bfloat16, checks.TENSORRT)
    assert list(placed) == ["tensorrt"]
    assert not mismatches


@pytest.mark.parametrize(
    "backend",
    [
        "reference",
        "onednn",
        *(pytest.param(x, marks=checks.needs_gpu) for x in ("cuda", "tensorrt")),
    ],
)
def test_fused_attention_takes_scores_beyond_float16(backend):
    placed, mismatches = special_values.run("large scores", torch.float16, {"backends": [backend]})
    assert placed[backend]
    assert not mismatches


@pytest.mark.parametrize("family", [name for name in FAMILIES if not name.endswith("00")])
def test_as_layers(family):
    exported, inputs, expected = special_values.prepared(family, torch.float16)
    archive = io.BytesIO()
    torch.export.save(exported, archive)
    text = _core.optimized_text(archive.getvalue(), "{}")
    results = layer_evaluator.evaluate(text, [x.numpy() for x in inputs])
    assert not special_values.mismatches(map(np.array, results), expected)


def check_everywhere(model, inputs, expected):
    for backend in ("reference", "onednn"):
        checks.assert_same(offramp.compile(model, backends=[backend]).run(inputs), expected)
    checks.check_on_cuda(model, [inputs], [expected])
    checks.check_on_tensorrt(model, [inputs], [expected])


def test_onnx_scales_a_product_before_it_can_overflow():
    model = models.model(
        """(float16[8,40] a, float16[40,8] b, float16[8] c) => (x, y, z) {
            x = Gemm<alpha=0.001, beta=0.5>(a, b, c)
            y = com.microsoft.FusedMatMul<alpha=0.001>(a, b)
            z = com.microsoft.FusedGemm<alpha=0.001, activation="Relu">(a, b) }"""
    )
    inputs = {name: np.full_like(x, 100) for name, x in models.seeded_inputs(model).items()}
    check_everywhere(model, inputs, [np.full((8, 8), y, np.float16) for y in (450, 400, 400)])


@pytest.mark.parametrize(
    ("opset", "call"), [(7, "Clip(x)"), (7, "Clip<min=0.0>(x)"), (13, "Clip(x, , one)")]
)
def test_clip_holds_infinities_to_its_default_bounds(opset, call):
    model = models.model(f"(float[4] x) => (y) {{ y = {call} }}", opset, one=np.float32(1))
    inputs = {"x": np.float32([np.inf, -np.inf, np.nan, 2])}
    check_everywhere(model, inputs, checks.onnx_runtime(model, inputs))


class PoolsWithIndices(torch.nn.Module):
    def forward(self, x):
        fixed = torch.nn.functional.max_pool2d(x, 3, 2, padding=1, return_indices=True)
        return fixed[1], torch.nn.functional.adaptive_max_pool2d(x, (2, 3), True)[1]


def test_the_index_of_a_maximum_is_that_of_the_last_nan():
    x = torch.from_numpy(models.floats(2, 2, 6, 7)).round()
    x[x == 1] = torch.nan
    program = offramp.compile(PoolsWithIndices(), example_inputs=(x,), **checks.CPU)
    torch.testing.assert_close(program(x), PoolsWithIndices()(x))


def test_a_scatter_of_extremes_passes_nan_on():
    model = models.model(
        '(float[3] x, float[2] u) => (y) { y = ScatterElements<reduction="max">(x, at, u) }',
        at=np.int64([0, 1]),
    )
    inputs = {"x": np.float32([np.nan, 1, 2]), "u": np.float32([5, np.nan])}
    check_everywhere(model, inputs, [np.float32([np.nan, np.nan, 2])])


def pooled_regions(boxes):
    return models.model(
        f"""(float[1,2,8,8] x, float[{boxes},4] boxes) => (y) {{
            y = RoiAlign<output_height=1, output_width=2>(x, boxes, images) }}""",
        images=np.zeros(boxes, np.int64),
    )


def test_an_infinity_reaches_only_the_regions_that_hold_it():
    x = models.floats(1, 2, 8, 8)
    x[0, :, 1, 1] = np.inf, np.nan
    inputs = {"x": x, "boxes": np.float32([[0.3, 0.3, 3.1, 3.1], [4.3, 4.3, 7.1, 7.1]])}
    expected = checks.onnx_runtime(pooled_regions(2), inputs)
    assert np.isfinite(expected[0][1]).all()
    check_everywhere(pooled_regions(2), inputs, expected)


def test_a_region_may_reach_far_beyond_its_image():
    inputs = {
        "x": models.floats(1, 2, 8, 8) * 1e5,
        "boxes": np.float32([[-(2**16), 2, 3 * 2**16, 4]]),
    }
    expected = checks.onnx_runtime(pooled_regions(1), inputs)
    checks.check_on_cuda(pooled_regions(1), [inputs], [expected])
    checks.check_on_tensorrt(pooled_regions(1), [inputs], [expected])


def attend_with_huge_scores(options, depth):
    class Attending(torch.nn.Module):
        def forward(self, q, k, v):
            return torch.nn.functional.scaled_dot_product_attention(q, k, v)

    torch.manual_seed(0)
    q, k, v = (torch.randn(1, 2, 5, depth).half() for _ in range(3))
    q[:, 0], k[:, 0] = 100, torch.arange(60, 160, 20)[:, None]
    program = offramp.compile(Attending(), example_inputs=(q, k, v), **options)
    assert checks.backends_of(program.report) == options["backends"]
    expected = Attending()(q.float(), k.float(), v.float())
    torch.testing.assert_close(program(q, k, v).float(), expected, atol=3e-3, rtol=3e-3)


@checks.on_each_backend
@pytest.mark.parametrize("depth", [64, 256])
def test_scaled_scores_beyond_float16_at_any_depth(backend, depth):
    checks.call_on(backend, attend_with_huge_scores, depth)
