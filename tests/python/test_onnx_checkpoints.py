"""Models from ONNX Runtime's quantizers stay packed, and give its results."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnxruntime import quantization
from onnxruntime.quantization import matmul_nbits_quantizer as n_bits
from onnxruntime.quantization.matmul_bnb4_quantizer import MatMulBnb4Quantizer

import offramp
from support import checks, models, packed
from support.packed import results_of

QDQ = quantization.QuantFormat.QDQ


def two_layers(depth=256, dtype=np.float32):
    kind = "float16" if dtype == np.float16 else "float"
    text = f"""({kind}[N,3,{depth}] x) => ({kind}[N,3,128] y) {{
        hidden = MatMul(x, first)
        shifted = Add(hidden, bias)
        active = Relu(shifted)
        y = MatMul(active, second) }}"""
    weights = {"first": (depth, 512), "bias": (512,), "second": (512, 128)}
    weights = {name: (models.floats(*shape) / 16).astype(dtype) for name, shape in weights.items()}
    return models.model(text, opset=21, **weights)


def in_blocks(config):
    def quantize(model):
        quantizer = n_bits.MatMulNBitsQuantizer(model, bits=config.bits, algo_config=config)
        quantizer.process()
        return quantizer.model.model

    return quantize


def rounded(block_size, is_symmetric, **settings):
    return in_blocks(n_bits.DefaultWeightOnlyQuantConfig(block_size, is_symmetric, **settings))


def bitsandbytes(kind):
    def quantize(model):
        quantizer = MatMulBnb4Quantizer(model, kind, block_size=64)
        quantizer.process()
        return quantizer.model.model

    return quantize


QUANTIZERS = {
    "4 bits": rounded(32, True),
    "4 bits with zero points": rounded(128, False),
    "8 bits with zero points": rounded(64, False, bits=8),
    "float zero points": in_blocks(n_bits.HQQWeightOnlyQuantConfig(block_size=64)),
    "QDQ": rounded(64, True, quant_format=QDQ),
    "QDQ with zero points": rounded(32, False, quant_format=QDQ),
    "FP4": bitsandbytes(MatMulBnb4Quantizer.FP4),
    "NF4": bitsandbytes(MatMulBnb4Quantizer.NF4),
}


def assert_close(results, model, inputs, bound=1e-5):
    for ours, theirs in zip(results, checks.onnx_runtime(model, inputs), strict=True):
        assert checks.relative_error(ours, theirs) < bound


def check(model, folder, inputs=None, layers=None, bound=1e-5, growth=1):
    inputs = inputs or models.seeded_inputs(model, N=2)
    packed.assert_packed(
        offramp.compile(model, **checks.CPU), folder, growth * model.ByteSize(), layers
    )
    program = offramp.load(folder / "packed.ofr")
    assert_close(program.run(inputs).values(), model, inputs, bound)


@pytest.mark.parametrize("depth", [256, 240])
@pytest.mark.parametrize("name", QUANTIZERS)
def test_weights_stay_packed(name, depth, tmp_path):
    model = QUANTIZERS[name](two_layers(depth))
    # Blocks that run on from one row to the next become shorter ones.
    check(model, tmp_path, layers=2, growth=1.3 if name[-1] == "4" and depth % 64 else 1)
    assert packed.keepers_on_a_gpu(model) == {"tensorrt" if name == "float zero points" else "cuda"}


def test_two_bits_become_four(tmp_path):
    check(rounded(64, False, bits=2)(two_layers()), tmp_path, layers=2, growth=2)


@pytest.mark.parametrize("name", ["float zero points", "NF4"])
def test_the_gpu_reads_them(name):
    model = QUANTIZERS[name](two_layers(96))
    inputs = models.seeded_inputs(model, N=1)
    reasons, results = checks.call_on("CUDA", results_of, model, inputs)
    assert reasons == ["", ""]
    assert_close(results, model, inputs)


@pytest.mark.parametrize("name", ["4 bits with zero points", "NF4"])
def test_halves_go_to_the_matrix_units(name, capfd):
    model = QUANTIZERS[name](two_layers(dtype=np.float16))
    packed.assert_streamed_on_sm90(model, capfd, shapes={"x": (1, 3, 256)})
    if checks.HAS_GPU:
        inputs = models.seeded_inputs(model, N=1)
        assert_close(results_of(checks.CUDA, model, inputs)[1], model, inputs, 3e-3)


def test_a_model_in_float32_gets_there_by_a_lower_precision(capfd):
    model = QUANTIZERS["4 bits with zero points"](two_layers())
    inputs = models.seeded_inputs(model, N=1)
    reasons, results = results_of(checks.CPU | {"precision": "fp16"}, model, inputs)
    assert reasons == ["", ""]
    assert_close(results, model, inputs, 3e-3)
    packed.assert_streamed_on_sm90(model, capfd, shapes={"x": (1, 3, 256)}, precision="fp16")


def test_tensorrt_keeps_the_weights_that_it_can():
    """ONNX Runtime's own scales have either sign, and TensorRT takes only positive ones."""
    model = rounded(64, True)(two_layers(dtype=np.float16))
    for tensor in model.graph.initializer:
        if "scales" in tensor.name:
            scales = np.abs(onnx.numpy_helper.to_array(tensor))
            tensor.CopyFrom(onnx.numpy_helper.from_array(scales, tensor.name))
    assert packed.keepers_on_a_gpu(model) == {"tensorrt"}


def test_a_file_for_the_gpu_stays_small(tmp_path):
    model = QUANTIZERS["4 bits with zero points"](two_layers(4096))
    program = offramp.compile(model, target="sm90", shapes={"x": (1, 3, 4096)})
    assert packed.saved_bytes(program, tmp_path) < 1.3 * model.ByteSize()


@pytest.mark.parametrize("is_symmetric", [True, False])
def test_a_table_is_decoded_a_row_at_a_time(is_symmetric, tmp_path):
    text = "(int64[N,3] ids) => (float[N,3,128] y) { y = Gather(table, ids) }"
    quantize = rounded(32, is_symmetric, op_types_to_quantize=("Gather",))
    model = quantize(models.model(text, opset=21, table=models.floats(2000, 128)))
    inputs = {"ids": np.int64([[0, 1999, -1], [7, 7, 300]])}
    program = offramp.compile(model, **checks.CPU)
    assert packed.saved_bytes(program, tmp_path) < 1.1 * model.ByteSize()
    assert checks.backends_of(program.report) == ["onednn"]
    assert_close(program.run(inputs).values(), model, inputs)
    assert_close(checks.call_on("CUDA", results_of, model, inputs)[1], model, inputs)


def dynamically_quantized(model, folder, **settings):
    quantization.quantize_dynamic(model, folder / "m.onnx", **settings)
    return onnx.load(folder / "m.onnx")


@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize("kind", ["QInt8", "QUInt8"])
def test_dynamic_quantization_keeps_its_bytes(kind, per_channel, tmp_path):
    settings = {"weight_type": quantization.QuantType[kind], "per_channel": per_channel}
    model = dynamically_quantized(two_layers(), tmp_path, reduce_range=True, **settings)
    inputs = models.seeded_inputs(model, N=2)
    program = offramp.compile(model, **checks.CPU)
    assert packed.saved_bytes(program, tmp_path) < 1.1 * model.ByteSize()
    assert_close(program.run(inputs).values(), model, inputs)


@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize(("direction", "count"), [("forward", 1), ("bidirectional", 2)])
def test_a_quantized_lstm(direction, count, per_channel, tmp_path):
    text = f"""(float[4,N,192] x) => (float[4,{count},N,64] y, float[{count},N,64] h) {{
        y, h = LSTM <hidden_size = 64, direction = "{direction}"> (x, w, r, b) }}"""
    shapes = {"w": (count, 256, 192), "r": (count, 256, 64), "b": (count, 512)}
    model = models.model(text, **{name: models.floats(*x) / 16 for name, x in shapes.items()})
    model = dynamically_quantized(model, tmp_path, per_channel=per_channel, reduce_range=True)
    assert [node.op_type for node in model.graph.node] == ["DynamicQuantizeLSTM"]
    inputs = models.seeded_inputs(model, N=1)
    program = offramp.compile(model, **checks.CPU)
    assert packed.saved_bytes(program, tmp_path) < model.ByteSize() + 30_000
    assert_close(program.run(inputs).values(), model, inputs, 1e-4)
    if count == 1 and per_channel:
        assert_close(checks.call_on("CUDA", results_of, model, inputs)[1], model, inputs, 1e-4)


def experts(bits, block_size, has_zeros, has_shares=False):
    random, weights = np.random.default_rng(0), {}
    for name, columns, depth in ("up", 256, 64), ("down", 64, 128):
        blocks = (depth // block_size,) if block_size else ()
        zeros = [4, columns, *blocks]
        zeros[-1] = -(-zeros[-1] * bits // 8)
        weights |= {
            name: random.integers(256, size=(4, columns, depth * bits // 8), dtype=np.uint8),
            f"{name}_scales": (np.abs(models.floats(4, columns, *blocks)) + 1) / (8 << bits),
            f"{name}_bias": models.floats(4, columns),
            f"{name}_zeros": random.integers(256, size=zeros, dtype=np.uint8),
        }
    zeros = "up_zeros, down_zeros" if has_zeros else '"", ""'
    text = f"""(float[N,64] x, float[N,4] logits) => (y) {{
        shares = Sigmoid(logits)
        y = com.microsoft.QMoE <k = 2, activation_type = "swiglu", swiglu_fusion = 1,
            normalize_routing_weights = 1, expert_weight_bits = {bits}
            {f", block_size = {block_size}" if block_size else ""}>
            (x, logits, up, up_scales, up_bias, down, down_scales, down_bias, "", "", "", {zeros}
             {', "", shares' if has_shares else ""}) }}"""
    return models.model(text, **weights)


@pytest.mark.parametrize(
    "form", [(4, 0, False), (8, 0, True), (4, 32, True), (8, 32, False), (4, 32, False, True)]
)
def test_quantized_experts(form, tmp_path):
    model = experts(*form)
    check(model, tmp_path, models.seeded_inputs(model, N=5), layers=2, bound=1e-4)
    assert packed.keepers_on_a_gpu(model) == {"cuda"}


# Ways in which a model's own nodes decode its weights, which are [256, 96] in the end.
DECODINGS = {
    "scaled": "real = Cast<to=1>(codes) w = Mul(real, by_column)",
    "by one number": "w = DequantizeLinear(codes, one_number)",
    "in blocks, with offsets": """real = Cast<to=1>(codes) split = Reshape(real, blocked)
        centred = Sub(split, zeros) scaled = Mul(by_block, centred) moved = Add(scaled, by_block)
        w = Reshape(moved, flat)""",
    "with repeated scales": """real = Cast<to=1>(codes) spread = Expand(by_block, blocked)
        scales = Reshape(spread, flat) w = Mul(real, scales)""",
    "transposed twice": """turned = Transpose(codes) real = Cast<to=1>(turned)
        back = Transpose(real) w = Mul(back, by_column)""",
    "from fp8": "real = Cast<to=1>(small) w = Mul(real, by_column)",
}


def decoding(text):
    weights = {
        "codes": (models.floats(256, 96) * 30).astype(np.int8),
        "small": models.floats(256, 96).astype(ml_dtypes.float8_e4m3fn),
        "by_column": models.floats(96),
        "one_number": np.float32(0.25),
        "by_block": models.floats(8, 1, 96),
        "zeros": models.floats(8, 1, 96, seed=1).round(),
        "blocked": np.int64([8, 32, 96]),
        "flat": np.int64([256, 96]),
    }
    used = {name: x for name, x in weights.items() if name in text}
    return models.model(f"(float[N,256] x) => (y) {{ {text} y = MatMul(x, w) }}", 21, **used)


@pytest.mark.parametrize("name", DECODINGS)
def test_weights_that_the_model_decodes_itself(name, tmp_path):
    check(decoding(DECODINGS[name]), tmp_path, layers=1)


def test_scales_that_share_no_block_are_still_right():
    model = decoding("real = Cast<to=1>(codes) other = Cast<to=1>(small) w = Mul(real, other)")
    inputs = models.seeded_inputs(model, N=2)
    assert_close(results_of(checks.CPU, model, inputs)[1], model, inputs)
