"""The guards against TensorRT's own faults. operator_cases/fusions.py checks the values."""

import json
import multiprocessing
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor

import ml_dtypes
import numpy as np
import pytest

import offramp
from offramp import _core
from operator_cases.fusions import FENCED
from support import checks, models


def count_fences(model):
    text, _ = _core.layer_list(_core.optimized_text(model.SerializeToString(), "{}"))
    return sum(layer["kind"] == "scatter" for layer in json.loads(text)["layers"])


@pytest.mark.parametrize("case", FENCED, ids=lambda case: case.name)
def test_a_hazard_is_fenced(case):
    assert count_fences(case.model()) > 0


def test_a_transformer_with_a_classifier_has_no_fence():
    model = models.model(
        """(float[N,T,8] x) => (y) {
            normal = LayerNormalization(x, scale)
            packed = MatMul(normal, w)
            qkv = Reshape(packed, shape)
            q = Gather<axis=2>(qkv, zero)
            k = Gather<axis=2>(qkv, one)
            turned = Transpose<perm=[0,2,1]>(k)
            scores = MatMul(q, turned)
            weights = Softmax(scores)
            mixed = MatMul(weights, k)
            sum = Add(x, mixed)
            last = LayerNormalization(sum, scale)
            first = Gather<axis=1>(last, zero)
            logits = MatMul(first, head)
            y = Softmax(logits) }""",
        scale=models.floats(8),
        w=models.floats(8, 16),
        head=models.floats(8, 2),
        shape=[0, 0, 2, 8],
        zero=0,
        one=1,
    )
    assert count_fences(model) == 0


UNWRITTEN = {
    "outputs that it finds equal": models.model(
        "(float[N,4,T] x) => (a, y) { y = Exp(x) a = AveragePool<kernel_shape=[1]>(y) }"
    ),
    "half of a split that it fuses": models.model(
        """(float[2,4,15,11] x) => (a, y, b) {
            a, b = Split<axis=1, num_outputs=2>(x) y = LayerNormalization(b, scale) }""",
        scale=models.floats(11),
    ),
}


@checks.needs_gpu
@pytest.mark.parametrize("driver", checks.drivers())
@pytest.mark.parametrize("name", UNWRITTEN)
def test_an_output_that_an_engine_would_not_write_is_right(name, driver):
    model = UNWRITTEN[name]
    program = offramp.compile(model, **checks.TENSORRT, tensorrt_driver=driver)
    assert "tensorrt" in checks.backends_of(program.report)
    inputs = models.seeded_inputs(model, N=2, T=7)
    checks.assert_same(program.run(inputs), checks.onnx_runtime(model, inputs))


@pytest.mark.parametrize("driver", checks.drivers())
def test_depthwise_convolutions_that_differ_only_in_their_windows(driver):
    model = models.model(
        """(float[N,64,14,14] x) => (y) {
            a = Conv(x, mix)
            b = Conv<group=64, pads=[1,1,1,1]>(a, small, bias)  c = Sigmoid(b)  d = Mul(b, c)
            e = Conv(d, mix)
            f = Conv<group=64, pads=[2,2,2,2]>(e, large, bias)  g = Sigmoid(f)  h = Mul(f, g)
            y = Conv(h, mix) }""",
        mix=models.floats(64, 64, 1, 1) / 8,
        small=models.floats(64, 1, 3, 3) / 3,
        large=models.floats(64, 1, 5, 5) / 5,
        bias=models.floats(64),
    )
    feeds = [models.seeded_inputs(model, N=batch) for batch in (1, 3, 2)]
    expected = [checks.onnx_runtime(model, inputs) for inputs in feeds]
    checks.check_on_tensorrt(model, feeds, expected, driver, atol=1e-4)


CONDITIONS = {
    "counted": "go = Less(n, two)",
    "joined": "few = Less(n, two) more = Less(n, limit) go = And(few, more)",
    "limited": "go = Less(n, limit)",
    "sized": "rows = Shape<end=1>(x) b = Less(i, rows) c1 = Squeeze(b) c2 = Less(n, two)"
    " go = And(c1, c2)",
    "measured": "top = ReduceMax<keepdims=0>(t) go = Less(top, five)",
}
LOOP_BODIES = {
    "state": ("x", "N,4", "t = Add(s, one)"),
    "gather": ("first", "1,4", "at = Mul(i, n) r = Gather(x, at) u = Exp(r) t = Add(s, u)"),
}


@pytest.mark.parametrize("condition", CONDITIONS)
@pytest.mark.parametrize("body", LOOP_BODIES)
def test_a_while_loop_over_varying_sizes_runs_as_often_as_it_should(body, condition):
    start, shape, step = LOOP_BODIES[body]
    model = models.model(
        f"""(float[N,4] x, int64[1] i, int64 limit, float[1,4] first) => (y) {{
            y = Loop(, yes, {start}) <body = body (int64 n, bool c, float[{shape}] s)
                => (bool go, float[{shape}] t) {{ {step} {CONDITIONS[condition]} }}> }}""",
        two=2,
        yes=True,
        one=np.float32(1),
        five=np.float32(5),
    )
    program = offramp.compile(model, **checks.TENSORRT)
    if condition not in ("counted", "joined", "sized"):
        checks.assert_one_engine(program)
    else:
        assert "miscounts such loops" in str(program.report)
    fixed = {"i": np.int64([0]), "first": models.floats(1, 4)}
    for size in (3, 2):
        inputs = fixed | {"x": models.floats(size, 4), "limit": np.array(size)}
        checks.assert_same(program.run(inputs), checks.onnx_runtime(model, inputs))


def test_a_nearest_resize_whose_ratio_varies_breaks_ties_exactly():
    model = models.model(
        """(float[1,2,H,W] x, float[1,2,M,T] like) => (y) {
            sizes = Shape(like)
            y = Resize<coordinate_transformation_mode="asymmetric", nearest_mode="floor">(
                x, , , sizes) }"""
    )
    feeds = [models.seeded_inputs(model, H=h, W=14, M=6, T=t) for h, t in ((9, 21), (4, 35))]
    expected = [checks.onnx_runtime(model, inputs) for inputs in feeds]
    checks.check_on_tensorrt(model, feeds, expected)
    text, _ = _core.layer_list(_core.optimized_text(model.SerializeToString(), "{}"))
    assert "resize" not in {layer["kind"] for layer in json.loads(text)["layers"]}


@pytest.mark.parametrize(
    ("nodes", "before", "since"),
    [
        ("b = Cast<to=16>(x) c = Exp(b) y = Cast<to=1>(c)", "sm75", "sm80"),
        ("q = QuantizeLinear(x, one, zero) y = DequantizeLinear(q, one, zero)", "sm86", "sm89"),
    ],
    ids=["bfloat16", "float8"],
)
def test_a_type_that_the_gpu_lacks_is_declined_with_no_build(nodes, before, since):
    zero = np.zeros((), ml_dtypes.float8_e4m3fn)
    model = models.model(f"(float[4,16] x) => (y) {{ {nodes} }}", one=np.float32(1), zero=zero)

    def reasons(target):
        report = offramp.explain(model, backends=["tensorrt"], target=target).to_dict()
        return {node["reason"] for node in report["nodes"]} - {""}

    assert any(f"needs a GPU of {since} or later" in reason for reason in reasons(before))
    assert not reasons(since)


def multiply_after_another_library(driver, runs_an_engine):
    import tensorrt_rtx as trt

    model = models.model("(float[256,256] x) => (y) { y = MatMul(x, x) }")
    if runs_an_engine:
        logger = trt.Logger()
        builder = trt.Builder(logger)
        network = builder.create_network()
        x = network.add_input("x", trt.float32, (256, 256))
        plain = trt.MatrixOperation.NONE
        network.mark_output(network.add_matrix_multiply(x, plain, x, plain).get_output(0))
        plan = builder.build_serialized_network(network, builder.create_builder_config())
        assert trt.Runtime(logger).deserialize_cuda_engine(plan).create_execution_context()
    program = offramp.compile(model, reproducible=True, tensorrt_driver=driver)
    x = models.floats(256, 256)
    return checks.backends_of(program.report), checks.relative_error(program(x), x @ x)


@checks.needs_gpu
@pytest.mark.parametrize("driver", checks.drivers())
@pytest.mark.parametrize(("runs_an_engine", "backend"), [(True, "cuda"), (False, "tensorrt")])
def test_fp32_stays_strict_after_another_library(driver, runs_an_engine, backend):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as apart:
        backends, error = apart.submit(
            multiply_after_another_library, driver, runs_an_engine
        ).result()
    assert (backends, error < 1e-5) == ([backend], True)


@pytest.mark.parametrize(("block", "is_taken"), [(32, False), (64, True), (128, True)])
def test_int4_goes_to_tensorrt_in_the_blocks_that_it_takes(block, is_taken):
    model = models.model(
        f"""(float[4,128] x) => (y) {{
            w = DequantizeLinear<axis=0, block_size={block}>(codes, scales) y = MatMul(x, w) }}""",
        opset=21,
        codes=(models.floats(128, 16) * 2).astype(ml_dtypes.int4),
        scales=np.full((128 // block, 16), 0.5, np.float32),
    )
    text, _ = _core.layer_list(_core.optimized_text(model.SerializeToString(), "{}"))
    assert ("dequantize" in {layer["kind"] for layer in json.loads(text)["layers"]}) == is_taken
    inputs = models.seeded_inputs(model)
    checks.check_on_tensorrt(model, [inputs], [checks.onnx_runtime(model, inputs)], atol=1e-4)


def test_a_tensorrt_without_the_cumulative_layer_is_refused(tmp_path):
    (tmp_path / "tensorrt.py").write_text('__version__ = "10.7.0"')
    code = """import sys; sys.modules["tensorrt_rtx"] = None; import offramp._tensorrt.library"""
    result = subprocess.run(
        [sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True, check=False
    )
    assert "10.7.0 is too old: 10.8 or later is needed" in result.stderr
