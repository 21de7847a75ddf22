"""Precisions that quantize weights alone, and products on the CPU that read them as stored."""

import os
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

import offramp
from support import checks, models

# The bits for a weight of a matrix with whole blocks, and the error that they leave in its product.
PRECISIONS = {
    "int4": (4 + 20 / 64, 0.092),
    "fp4": (5, 0.088),
    "int8_weights": (8, 0.008),
    "fp8_weights": (8, 0.028),
}
TYPES = pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16], ids=str)


def typical_error(actual, expected):
    actual, expected = (torch.as_tensor(x).double() for x in (actual, expected))
    return float((actual - expected).norm() / expected.norm())


def seeded(kind, *arguments, dtype=torch.float32, **settings):
    torch.manual_seed(0)
    return kind(*arguments, **settings).to(dtype).eval().requires_grad_(False)


def compiled(module, *example, **options):
    return offramp.compile(module, example_inputs=example, **(checks.CPU | options))


def layers(program, key="quantized"):
    return {entry["module"]: entry["reason"] for entry in program.report.to_dict()[key]}


def saved_bytes(program, folder):
    program.save(folder / "m.ofr")
    return (folder / "m.ofr").stat().st_size


class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.norm = nn.RMSNorm(width, 1e-5)
        self.gate, self.up = (nn.Linear(width, 2 * width, bias=False) for _ in range(2))
        self.down = nn.Linear(2 * width, width, bias=False)

    def forward(self, x):
        y = self.norm(x)
        return self.down(functional.silu(self.gate(y)) * self.up(y))


class Language(nn.Module):
    def __init__(self, is_tied):
        super().__init__()
        self.table, self.block = nn.Embedding(4096, 128), Block(128)
        self.head = nn.Linear(128, 4096, bias=False)
        if is_tied:
            self.head.weight = self.table.weight

    def forward(self, tokens):
        x = self.table(tokens)
        return self.head(x + self.block(x))


@TYPES
@pytest.mark.parametrize("precision", PRECISIONS)
def test_weights_stay_packed_and_close(precision, dtype, tmp_path):
    bits, error = PRECISIONS[precision]
    layer = seeded(nn.Linear, 512, 1000, bias=False)
    layer.weight.normal_()
    x = torch.randn(20, 512, dtype=dtype)
    program = compiled(layer.to(dtype), x, precision=precision)
    y = program(x)
    assert y.dtype == dtype
    assert error / 2 < typical_error(y, x.double() @ layer.weight.double().T) < error
    assert list(layers(program).values()) == [""]
    assert 0 < saved_bytes(program, tmp_path) - bits * layer.weight.numel() / 8 < 16_000
    assert torch.equal(torch.as_tensor(offramp.load(tmp_path / "m.ofr")(x)), y)


class Widening(nn.Linear):
    def forward(self, x):
        return super().forward(x).float().relu() * 3


def test_a_model_in_bfloat16_keeps_its_types_and_their_range():
    layer = seeded(Widening, 64, 32, dtype=torch.bfloat16)
    x = torch.randn(4, 64, dtype=torch.bfloat16)
    program = compiled(layer, x, precision="int4")
    assert typical_error(program(x * 1e20), layer(x * 1e20)) < 0.1


@pytest.mark.parametrize("depth", [8, 40, 48, 96])
@pytest.mark.parametrize("precision", PRECISIONS)
def test_a_matmul_of_any_shape_is_packed(precision, depth):
    model = models.model(
        f"(float[2,3,{depth}] x) => (y) {{ y = MatMul(x, w) }}", w=models.floats(depth, 21)
    )
    inputs = {"x": models.floats(2, 3, depth)}
    program = offramp.compile(model, **checks.CPU, precision=precision)
    assert [reason == "" for reason in layers(program).values()] == [depth % 16 == 0]
    assert typical_error(program(**inputs), checks.onnx_runtime(model, inputs)[0]) < 0.11


@pytest.mark.parametrize("is_tied", [True, False], ids=["tied", "untied"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_a_vocabulary_is_stored_once_in_bytes(dtype, is_tied, tmp_path):
    module, tokens = seeded(Language, is_tied, dtype=dtype), torch.randint(4096, (2, 9))
    program = compiled(module, tokens, precision="int4")
    assert layers(program) == dict.fromkeys(["block.gate", "block.down", "head"], "")
    assert typical_error(program(tokens), module(tokens)) < 0.03
    tables = (1 if is_tied else 2) * module.table.weight.numel()
    assert 0 < saved_bytes(program, tmp_path) - tables < 100_000


@pytest.mark.parametrize("precision", ["int4", "int8_weights"])
def test_tensorrt_takes_a_packed_vocabulary(precision):
    module, tokens = seeded(Language, True), torch.randint(4096, (2, 9))
    program = compiled(module, tokens, precision=precision, **checks.TENSORRT)
    checks.assert_one_engine(program)
    assert set(layers(program).values()) == {""}


def test_a_tied_table_stays_in_floats_with_its_layer(tmp_path):
    module, tokens = seeded(Language, True, dtype=torch.bfloat16), torch.randint(4096, (2, 9))
    program = compiled(module, tokens, precision="int4", float_modules=["head"])
    assert 0 < saved_bytes(program, tmp_path) - 2 * module.table.weight.numel() < 100_000


@pytest.mark.parametrize("float_modules", [[], ["gate", "up"]])
def test_large_channels_cost_no_accuracy_and_no_node(float_modules):
    """As in a trained model, the small weights of a few channels meet large inputs."""
    module, x = seeded(Block, 128), torch.randn(64, 128)
    module.norm.weight[::16] = 12
    module.up.weight[::16] *= 12
    for layer in module.gate, module.up, module.down:
        layer.weight[:, ::16] /= 12
    program = compiled(module, x, precision="int4", float_modules=float_modules, max_error=0)
    x = torch.randn(64, 128)
    assert typical_error(program(x), module(x)) < 0.16

    def products(program):
        return [node["op"] for node in program.report.to_dict()["nodes"]].count("mul")

    plain = compiled(module, x, precision="fp16")
    assert products(program) == products(plain) + bool(float_modules)


def test_samples_let_later_weights_make_up_for_earlier_ones():
    layer = seeded(nn.Linear, 128, 64, bias=False)
    mixing = torch.randn(16, 128)
    x, *batches = torch.randn(5, 512, 16) @ mixing + torch.randn(5, 512, 128) / 8
    plain, taught = (
        typical_error(compiled(layer, x, precision="int4", **options)(x), layer(x))
        for options in ({}, {"samples": [{"input": batch} for batch in batches]})
    )
    assert taught < 0.6 * plain


class Experts(nn.Module):
    def __init__(self):
        super().__init__()
        self.router = nn.Linear(64, 4, bias=False)
        self.weights = nn.Parameter(torch.randn(4, 33, 64))

    def forward(self, x):
        choice = self.router(x).topk(2).indices
        return (self.weights[choice] @ x[:, None, :, None]).squeeze(-1)


@pytest.mark.parametrize("precision", PRECISIONS)
def test_experts_are_packed_and_their_router_is_not(precision):
    module, x = seeded(Experts), torch.randn(7, 64)
    program = compiled(module, x, precision=precision)
    assert list(layers(program).values()) == [""]
    assert "ranked" in layers(program, "kept_in_float")["router"]
    assert typical_error(program(x), module(x)) < 1.1 * PRECISIONS[precision][1]


def test_weights_that_are_not_finite_stay_in_floats():
    layer = seeded(nn.Linear, 64, 8)
    layer.weight[3, 5] = torch.inf
    program = compiled(layer, torch.ones(2, 64), precision="int4")
    assert list(layers(program, "kept_in_float").values()) == ["its weights are not finite"]


def deep(width, depth, dtype):
    """The errors of its layers add up to more than the tolerance. They share one matrix."""
    layer = seeded(nn.Linear, width, width, bias=False)
    layer.weight.normal_(std=width**-0.5)
    return nn.Sequential(*[layer.to(dtype)] * depth), torch.randn(2, width, dtype=dtype)


def test_a_search_that_keeps_most_weights_in_floats_says_so(capfd):
    module, x = deep(64, 48, torch.float32)
    program = compiled(module, x, precision="int4")
    assert checks.relative_error(program(x).numpy(), module(x).numpy()) <= 0.3
    assert "% of the weights are in int4" in capfd.readouterr().err


class Counting(nn.Module):
    def __init__(self, layers):
        super().__init__()
        self.layers = layers
        self.register_buffer("calls", torch.zeros(1))

    def forward(self, x):
        self.calls.add_(1)
        return self.layers(x)


def test_a_large_model_with_state_is_not_searched_and_its_error_is_told(capfd):
    module, x = deep(1024, 100, torch.bfloat16)
    program = compiled(Counting(module), x, precision="int4")
    assert len(program.report.to_dict()["quantized"]) == 100
    assert "beyond the tolerance of 0.3" in capfd.readouterr().err


class Decoder(nn.Module):
    """A step of one layer, with a static cache."""

    def __init__(self):
        super().__init__()
        self.table, self.qkv = nn.Embedding(512, 64), nn.Linear(64, 192)
        self.head = nn.Linear(64, 512)
        self.register_buffer("keys", torch.zeros(1, 2, 256, 32))
        self.register_buffer("values", torch.zeros(1, 2, 256, 32))

    def forward(self, token, position):
        x = self.table(token)
        query, key, value = self.qkv(x).view(3, 1, 2, 1, 32)
        self.keys.index_copy_(2, position, key)
        self.values.index_copy_(2, position, value)
        seen = torch.arange(256) <= position[:, None]
        y = functional.scaled_dot_product_attention(query, self.keys, self.values, seen)
        return self.head(x + y.view(1, 64))


@pytest.mark.parametrize(
    ("precision", "dtype", "error"),
    [("int4", torch.bfloat16, 0.06), ("int4", torch.float32, 0.06), ("fp16", torch.float32, 2e-3)],
)
def test_a_decoder_with_a_static_cache_is_lowered_and_the_cache_is_not(precision, dtype, error):
    module = seeded(Decoder, dtype=dtype)
    program = compiled(module, torch.tensor([7]), torch.tensor([0]), precision=precision)
    for position, token in enumerate(torch.randint(512, (6, 1))):
        inputs = token, torch.tensor([position])
        assert typical_error(program(*inputs), module(*inputs)) < error
    report = program.report.to_dict()
    assert len(report["quantized"]) == (2 if precision == "int4" else 0)
    casts = [node["outputs"][0] for node in report["nodes"] if node["op"] == "cast"]
    assert not any("256, 32" in report["values"][cast]["type"] for cast in casts)


@pytest.mark.parametrize("samples", [None, [list(range(5, 200))]], ids=["probes", "samples"])
def test_a_generator_packs_every_layer(samples, capfd):
    import transformers

    sizes = {"vocab_size": 512, "hidden_size": 128, "intermediate_size": 256}
    config = transformers.LlamaConfig(**sizes, num_attention_heads=2, num_hidden_layers=2)
    model, prompt = seeded(transformers.LlamaForCausalLM, config), list(range(9, 80))
    options = checks.CPU | ({"samples": samples} if samples else {})
    generator = offramp.Generator(model, precision="int4", **options)
    assert [entry["reason"] for entry in generator.report.to_dict()["quantized"]] == [""] * 9
    assert "tolerance" not in capfd.readouterr().err
    (tokens,) = generator.generate([prompt], 4, logprobs=True, eos_token_id=[])
    logits = model(torch.tensor([prompt + [token.id for token in tokens]])).logits[0, -5:-1]
    for token, expected in zip(tokens, logits.log_softmax(-1), strict=True):
        assert abs(token.logprob - expected[token.id]) < 0.15


def n_bits(bits, block_size, has_zeros=False, owners=None):
    """Two products of one input, as ONNX Runtime's quantizer writes them."""
    random, blocks, weights, nodes = np.random.default_rng(0), 384 // block_size, {}, ""
    for name, columns in ("y", 56), ("z", 8):
        weights |= {
            f"{name}w": random.integers(256, size=(columns, blocks, block_size * bits // 8)),
            f"{name}z": random.integers(256, size=(columns, (blocks * bits + 7) // 8)),
        }
        zeros = f"{name}z" if has_zeros else '""'
        nodes += f"""{name} = com.microsoft.MatMulNBits
            <K = 384, N = {columns}, bits = {bits}, block_size = {block_size}>
            (x, {name}w, {name}s, {zeros} {"" if owners is None else ", owners"})"""
    weights = {name: codes.astype(np.uint8) for name, codes in weights.items()}
    weights |= {"ys": models.floats(56, blocks), "zs": models.floats(8, blocks)}
    if owners is not None:
        weights["owners"] = np.int32(owners)
    return models.model(f"(float[N,384] x) => (y, z) {{ {nodes} }}", **weights)


def assert_as_onnx_runtime(program, model, rows):
    inputs = {
        "x": models.floats(rows, model.graph.input[0].type.tensor_type.shape.dim[1].dim_value)
    }
    for ours, theirs in zip(
        program.run(inputs).values(), checks.onnx_runtime(model, inputs), strict=True
    ):
        assert checks.relative_error(ours, theirs) < 1e-5


@pytest.mark.parametrize("has_zeros", [False, True])
@pytest.mark.parametrize(("bits", "block_size"), [(4, 16), (4, 64), (4, 128), (8, 32), (2, 64)])
def test_matmul_n_bits_stays_packed_and_is_merged(bits, block_size, has_zeros):
    model = n_bits(bits, block_size, has_zeros)
    program = offramp.compile(model, **checks.CPU)
    assert [entry["reason"] for entry in program.report.to_dict()["quantized"]] == [""]
    for rows in (1, 5, 19):
        assert_as_onnx_runtime(program, model, rows)


@pytest.mark.parametrize("is_even", [True, False])
def test_matmul_n_bits_takes_reordered_blocks(is_even):
    random = np.random.default_rng(1)
    owners = random.permutation(384) // 64 if is_even else random.integers(6, size=384)
    model = n_bits(4, 64, owners=owners)
    program = offramp.compile(model, **checks.CPU)
    assert {entry["reason"] == "" for entry in program.report.to_dict()["quantized"]} == {is_even}
    assert_as_onnx_runtime(program, model, 3)


def test_matmul_n_bits_refuses_a_block_that_is_not_there():
    with pytest.raises(offramp.Error, match="g_idx names the block 6, but there are 6"):
        offramp.compile(n_bits(4, 64, owners=np.arange(1, 385) // 64), **checks.CPU)


CODES = [ml_dtypes.int4, ml_dtypes.uint4, ml_dtypes.float4_e2m1fn]
CODES += [np.int8, np.uint8, ml_dtypes.float8_e4m3fn]


def check_every_type():
    """The depth is cut in parts, within a block, and neither rows nor columns fill their tiles."""
    random, depth, columns = np.random.default_rng(0), 1040, 53
    for dtype in CODES:
        bits = 4 if "4" in np.dtype(dtype).name.split("_")[0] else 8
        codes, zeros = (
            random.integers(1 << bits, size=(columns, count), dtype=np.uint8).view(dtype)
            for count in (depth, 13)
        )
        if "float" in np.dtype(dtype).name:
            codes[1:][np.isnan(codes[1:].astype(float))] = 0
            zeros[:] = 0
        scales = models.floats(columns, 13)
        weights = (codes.astype(float) - zeros.astype(float).repeat(80, 1)) * scales.repeat(80, 1)
        text = f"""(float[N,{depth}] x) => (y, w) {{
            w = DequantizeLinear<axis=1, block_size=80>(codes, scales, zeros)
            y = Gemm<transB=1>(x, w) }}"""
        model = models.model(text, opset=23, codes=codes, scales=scales, zeros=zeros)
        program = offramp.compile(model, **checks.CPU, require_full=True)
        assert list(layers(program).values()) == [""]
        for rows in (1, 2, 4, 17, 203):
            x = models.floats(rows, depth)
            y, w = program(x)
            np.testing.assert_allclose(y, x @ weights.T, atol=2e-5 * np.nanmax(np.abs(y)))
            np.testing.assert_allclose(w, weights, rtol=1e-4, atol=1e-4)
    for dtype, error in (np.float32, 1e-5), (np.float16, 1e-3), (ml_dtypes.bfloat16, 5e-3):
        name = np.dtype(dtype).name.replace("32", "")
        weights = models.floats(columns, depth, dtype=dtype)
        text = f"({name}[N,{depth}] x) => (y) {{ y = Gemm<transB=1>(x, w) }}"
        program = offramp.compile(models.model(text, w=weights), **checks.CPU, require_full=True)
        for rows in (1, 5, 18):
            x = models.floats(rows, depth, dtype=dtype)
            expected = x.astype(float) @ weights.astype(float).T
            assert checks.relative_error(program(x), expected) < error


def test_the_cpu_reads_every_type_as_it_is_stored():
    check_every_type()


@pytest.mark.parametrize("instructions", ["SSE41", "AVX2"])
def test_so_does_a_cpu_with_narrower_vectors(instructions):
    subprocess.run(
        [sys.executable, "-c", f"import {__name__}; {__name__}.check_every_type()"],
        cwd=os.path.dirname(__file__),
        env=os.environ | {"ONEDNN_MAX_CPU_ISA": instructions},
        check=True,
    )
