"""torchao's weights stay packed, and give its results."""

from unittest import mock

import pytest
import torch
import torchao.quantization as ao
import transformers
from torch import nn
from torchao.kernel import intmm
from torchao.prototype.quantization.int4.int4_opaque_tensor import Int4OpaqueTensor
from torchao.quantization import quant_api

import offramp
from support import checks, packed


def by(config):
    def quantize(module):
        # It refuses to round inputs to fp8 where there is no GPU, though the CPU can.
        with mock.patch.object(quant_api, "_check_hardware_support"):
            ao.quantize_(module, config)

    return quantize


def by_tinygemm(module):
    if checks.HAS_GPU:
        config = ao.Int4WeightOnlyConfig(32, int4_packing_format="tile_packed_to_4d")
        return ao.quantize_(module.cuda(), config)
    for layer in module.modules():
        if isinstance(layer, nn.Linear):
            weight = Int4OpaqueTensor.from_hp(layer.weight, [1, 32])
            layer.weight = nn.Parameter(weight, requires_grad=False)
    return None


# With the bits that a weight may take.
SCHEMES = {
    "int8": (by(ao.Int8WeightOnlyConfig()), 8),
    "int8 in groups": (by(ao.Int8WeightOnlyConfig(granularity=ao.PerGroup(64))), 8.5),
    "int8 inputs": (by(ao.Int8DynamicActivationInt8WeightConfig()), 8),
    "fp8": (by(ao.Float8WeightOnlyConfig()), 8),
    "fp8 inputs": (by(ao.Float8DynamicActivationFloat8WeightConfig()), 8),
    "int4": (by(ao.IntxWeightOnlyConfig(torch.int4, ao.PerGroup(32))), 5),
    "int4 with int8 inputs": (
        by(ao.Int8DynamicActivationIntxWeightConfig(torch.int4, ao.PerGroup(32))),
        5,
    ),
    "int4 with offsets": (by_tinygemm, 5),
}
WIDTH = 1024 if checks.HAS_GPU else 256
WEIGHTS = 2 * WIDTH * WIDTH


def quantized(name, dtype=torch.bfloat16):
    torch.manual_seed(0)
    module = nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.ReLU(), nn.Linear(WIDTH, WIDTH, bias=False))
    module = module.to(dtype).eval().requires_grad_(False)
    SCHEMES[name][0](module)
    return module, torch.randn(2, 3, WIDTH).to(module[0].bias)


def error(actual, expected):
    actual, expected = (torch.as_tensor(x).double().cpu() for x in (actual, expected))
    return float((actual - expected).abs().max() / expected.abs().max())


@pytest.mark.parametrize("name", SCHEMES)
def test_a_module_stays_packed(name, full, tmp_path):
    if not full and name in ("int8", "int8 in groups", "fp8", "int4"):
        pytest.skip("other tests here compile its like; --full runs it")
    module, x = quantized(name)
    exported = torch.export.export(module, (x,), dynamic_shapes=({0: torch.export.Dim.AUTO},))
    program = offramp.compile(exported, **checks.CPU)
    packed.assert_packed(program, tmp_path, WEIGHTS * SCHEMES[name][1] / 8, layers=2)
    x = torch.cat([x, -x])
    assert error(program(x), module(x)) < 0.03
    assert packed.keepers_on_a_gpu(exported)
    if checks.HAS_GPU:
        assert error(offramp.compile(exported)(x), module(x)) < 0.03


@pytest.mark.parametrize("name", ["fp8", "int4"])
def test_float32_is_as_close_as_ever(name):
    module, x = quantized(name, torch.float32)
    assert error(offramp.compile(module, example_inputs=(x,), **checks.CPU)(x), module(x)) < 1e-5


@pytest.mark.parametrize("name", ["int8 inputs", "fp8 inputs"])
def test_the_gpu_multiplies_the_codes(name, tmp_path):
    module, x = quantized(name, torch.float32)
    exported = torch.export.export(module[0], (x,))
    torch.export.save(exported.run_decompositions(), tmp_path / "m.pt2")
    reasons, (y,) = checks.call_on(
        "CUDA", packed.results_of, tmp_path / "m.pt2", {"input": x.numpy()}
    )
    assert reasons == [""]
    assert error(y, module[0](x)) < 1e-3


def test_the_matrix_units_read_them(capfd):
    module, x = quantized("int4 with offsets")
    packed.assert_streamed_on_sm90(module, capfd, example_inputs=(x,))


def test_a_product_of_bytes_as_a_gpu_traces_it():
    module, x = quantized("int8 inputs", torch.float32)
    expected = module(x)

    def as_on_a_gpu(left, right, scales):
        return intmm.out_dtype(torch.ops.aten.mm.default, torch.int32, left, right) * scales

    with mock.patch.object(intmm, "_int_scaled_matmul_cpu", as_on_a_gpu):
        program = offramp.compile(module, example_inputs=(x,), **checks.CPU)
    assert packed.reasons(program) == ["", ""]
    assert error(program(x), expected) < 1e-5


def test_the_kernel_that_torchao_takes_from_mslk():
    """That library is for GPUs alone, so this declares its operator."""
    library = torch.library.Library("mslk", "FRAGMENT")
    if not hasattr(torch.ops.mslk, "bf16i4bf16_rowwise"):
        operands = "Tensor X, Tensor W, Tensor w_scale_group, Tensor w_zero_group"
        library.define(f"bf16i4bf16_rowwise({operands}) -> Tensor")
        library.impl("bf16i4bf16_rowwise", lambda x, w, *_: x.new_empty(len(x), len(w)), "Meta")
    torch.manual_seed(0)
    codes = torch.randint(-8, 8, (96, 128), dtype=torch.int8)
    scales, offsets = torch.randn(2, 4, 96).bfloat16()
    weight = ao.Int4Tensor(
        codes[:, ::2] & 15 | codes[:, 1::2] << 4, scales, offsets, [1, 32], codes.shape
    )
    layer, x = nn.Linear(128, 96, bias=False), torch.randn(3, 128).bfloat16()
    layer.weight = nn.Parameter(weight, requires_grad=False)
    program = offramp.compile(layer, example_inputs=(x,), **checks.CPU)
    assert packed.reasons(program) == [""]
    weights = codes.view(96, 4, 32) * scales.T[..., None].float() + offsets.T[..., None]
    assert error(program(x), x.float() @ weights.flatten(1).T) < 0.01


def test_a_file_with_plain_tensors_needs_no_pytorch(tmp_path):
    module, x = quantized("int8")
    torch.export.save(torch.export.export(module, (x,)).run_decompositions({}), tmp_path / "m.pt2")
    program = offramp.compile(tmp_path / "m.pt2", **checks.CPU)
    packed.assert_packed(program, tmp_path, WEIGHTS, layers=2)
    assert error(program(x), module(x)) < 0.03


def test_a_file_with_subclasses_is_loaded_by_pytorch(tmp_path):
    module, x = quantized("int4")
    torch.export.save(torch.export.export(module, (x,)), tmp_path / "m.pt2")
    with pytest.raises(offramp.Error, match=r"torch\.export\.load"):
        offramp.compile(tmp_path / "m.pt2", **checks.CPU)
    program = offramp.compile(torch.export.load(tmp_path / "m.pt2"), **checks.CPU)
    assert packed.reasons(program) == ["", ""]


def test_torch_compile_keeps_them_packed_and_sees_new_ones():
    module, x = quantized("int4 with offsets")
    reports = []
    torch._dynamo.reset()
    options = {"on_report": reports.append} | ({} if checks.HAS_GPU else checks.CPU)
    compiled = torch.compile(module, backend="offramp", options=options)
    with torch.no_grad():
        assert error(compiled(x), module(x)) < 0.03
        assert [layer["reason"] for layer in reports[0].to_dict()["quantized"]] == ["", ""]
        module[2].weight.qdata.copy_(module[0].weight.qdata)
        assert error(compiled(x), module(x)) < 0.03


def test_a_generator_keeps_them_packed():
    torch.manual_seed(0)
    sizes = {"vocab_size": 256, "hidden_size": 128, "intermediate_size": 256}
    config = transformers.LlamaConfig(**sizes, num_attention_heads=2, num_hidden_layers=1)
    model, prompt = transformers.LlamaForCausalLM(config).eval(), list(range(9, 20))
    SCHEMES["int8"][0](model)
    generator = offramp.Generator(model, **checks.CPU)
    assert packed.reasons(generator) == [""] * 5
    expected = model.generate(torch.tensor([prompt]), max_new_tokens=4, do_sample=False)
    assert generator.generate([prompt], 4) == expected[:, len(prompt) :].tolist()
