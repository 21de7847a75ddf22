"""GPTQ, AWQ, fp8 and compressed-tensors in safetensors stay packed, and give transformers' results.

transformers reads the last two itself. The first two need kernels for a GPU, so they are written
here from known codes, and the model with those weights in floats is the judge.
"""

import copy
import json
import re

import numpy as np
import pytest
import safetensors.torch
import torch
import transformers
from compressed_tensors import ModelCompressor
from compressed_tensors import quantization as ct
from compressed_tensors.quantization.utils import calculate_qparams
from torch import nn
from transformers.integrations.finegrained_fp8 import replace_with_fp8_linear

import offramp
from offramp._quantized.loaded import packed_layers
from offramp._transformers.models import load as opened
from support import checks, packed

PROMPT = list(range(9, 20))
SIZES = {"vocab_size": 64, "hidden_size": 128, "num_attention_heads": 2, "num_hidden_layers": 1}


def seeded(config):
    torch.manual_seed(0)
    return transformers.AutoModelForCausalLM.from_config(config).eval().requires_grad_(False)


def llama():
    return seeded(transformers.LlamaConfig(**SIZES, intermediate_size=320, attention_bias=True))


def gpt2():
    return seeded(transformers.GPT2Config(**SIZES, max_position_embeddings=32))


def mixtral():
    sizes = {"intermediate_size": 128, "num_local_experts": 4, "num_key_value_heads": 2}
    return seeded(transformers.MixtralConfig(**SIZES, **sizes))


def words_of(codes, bits):
    """Each column as one stream of bits, from the lowest up."""
    stream = (codes.T.numpy()[..., None] >> np.arange(bits) & 1).reshape(codes.shape[1], -1)
    words = np.packbits(np.ascontiguousarray(stream), axis=1, bitorder="little").view(np.int32)
    return torch.from_numpy(words.T.copy())


def in_groups(weight, bits, owners):
    """Codes [depth, columns], their tables [groups, columns], and the weight that they make."""
    table = (int(owners.max()) + 1, len(weight))
    codes = torch.randint(1 << bits, weight.T.shape)
    zeros = torch.randint(1, 1 << bits, table)
    scales = ((torch.rand(table) + 1) / (24 << bits)).half()
    return codes, zeros, scales, ((codes - zeros[owners]) * scales[owners].float()).T


def gptq(bits=4, is_reordered=False, version=1):
    def write(weight):
        depth = weight.shape[1]
        owners = (torch.randperm(depth) if is_reordered else torch.arange(depth)) // 128
        codes, zeros, scales, weight = in_groups(weight, bits, owners)
        stored = words_of((zeros - int(version == 1)).T, bits).T
        tensors = {"qweight": words_of(codes, bits), "qzeros": stored, "scales": scales}
        return tensors | {"g_idx": owners.int()}, weight

    form = "gptq" if version == 1 else "gptq_v2"
    return write, {
        "quant_method": "gptq",
        "bits": bits,
        "group_size": 128,
        "checkpoint_format": form,
    }


def awq():
    def interleaved(codes):
        return words_of(codes.unflatten(1, (-1, 4, 2)).transpose(2, 3).flatten(1).T, 4).T

    def write(weight):
        codes, zeros, scales, weight = in_groups(weight, 4, torch.arange(weight.shape[1]) // 64)
        tensors = {"qweight": interleaved(codes), "qzeros": interleaved(zeros), "scales": scales}
        return tensors, weight

    return write, {"quant_method": "awq", "bits": 4, "group_size": 64, "version": "gemm"}


def float8():
    def write(weight):
        scales = (torch.rand([-(-extent // 128) for extent in weight.shape]) + 1) / 4000
        spread = scales.kron(torch.ones(128, 128))[: len(weight), : weight.shape[1]]
        codes = (weight / spread).clamp(-448, 448).to(torch.float8_e4m3fn)
        return {"weight": codes, "weight_scale_inv": scales}, codes.float() * spread

    return write, {"quant_method": "fp8", "weight_block_size": [128, 128]}


def save(model, form, folder):
    """Gives the model with the same weights in floats."""
    write, settings = form
    model.save_pretrained(folder)
    path = folder / "model.safetensors"
    floats, tensors = safetensors.torch.load_file(path), {}
    for key, weight in floats.items():
        if weight.dim() != 2 or not re.search(r"\.\d+\.", key) or key.endswith(".gate.weight"):
            tensors[key] = weight
            continue
        turned = torch.t if ".c_" in key else torch.clone  # GPT-2 keeps its weights transposed.
        parts, weight = write(turned(weight))
        floats[key] = turned(weight)
        tensors |= {key.removesuffix("weight") + x: parts[x].contiguous() for x in parts}
    judge = type(model).from_pretrained(None, config=model.config, state_dict=floats)
    path.unlink()
    safetensors.torch.save_file(tensors, path)
    config = model.config.to_dict() | {"quantization_config": settings}
    (folder / "config.json").write_text(json.dumps(config))
    return judge


def check_generator(source, judge, folder, bound=1e-4):
    stored = (folder / "model.safetensors").stat().st_size
    generator = offramp.Generator(source, max_tokens=32, **checks.CPU)
    packed.assert_packed(generator, folder, 1.1 * stored, layers=4)
    (tokens,) = generator.generate([PROMPT], 3, logprobs=True, eos_token_id=[])
    logits = judge(torch.tensor([PROMPT + [token.id for token in tokens]])).logits[0, -4:-1]
    for token, expected in zip(tokens, logits.log_softmax(-1), strict=True):
        assert token.id == expected.argmax()
        assert abs(token.logprob - expected[token.id]) < bound


@pytest.mark.parametrize(
    ("make", "form"),
    [(llama, gptq(is_reordered=True)), (mixtral, awq()), (llama, float8())],
    ids=["gptq", "awq", "fp8"],
)
def test_a_folder_generates(make, form, tmp_path):
    check_generator(tmp_path, save(make(), form, tmp_path), tmp_path)


def logits_of(model):
    return model(torch.tensor([PROMPT]), use_cache=False).logits.detach()


@pytest.mark.parametrize(
    ("make", "form"),
    [
        (llama, gptq(2)),
        (llama, gptq(3)),
        (gpt2, gptq(version=2)),
        (mixtral, gptq(8)),
        (llama, awq()),
    ],
)
def test_each_width_is_read(make, form, tmp_path):
    judge = save(make(), form, tmp_path)
    torch.testing.assert_close(logits_of(opened(tmp_path)), logits_of(judge))


def test_fp8_is_read_as_transformers_reads_it(tmp_path):
    save(mixtral(), float8(), tmp_path)
    config = transformers.FineGrainedFP8Config(dequantize=True)
    judge = transformers.AutoModelForCausalLM.from_pretrained(tmp_path, quantization_config=config)
    torch.testing.assert_close(logits_of(opened(tmp_path)), logits_of(judge))


def test_the_layers_that_transformers_makes_for_fp8(tmp_path):
    """It makes them only where there is a GPU, for kernels that no export can follow."""
    judge = save(mixtral(), float8(), tmp_path)
    model, source = copy.deepcopy(judge), opened(tmp_path)
    replace_with_fp8_linear(model, ["lm_head"], transformers.FineGrainedFP8Config(), True)
    for name, weights in source.named_modules():
        if hasattr(weights, "codes"):
            name = name.replace(".packed", ".weight").replace(".parametrizations", "")
            path, _, name = name.removesuffix(".0").rpartition(".")
            for key, x in (
                (name, weights.codes),
                (f"{name}_scale_inv", weights.scales[..., ::128, :]),
            ):
                setattr(model.get_submodule(path), key, nn.Parameter(x, requires_grad=False))
    check_generator(model.eval(), judge, tmp_path)


class InWords(nn.Module):
    """As the libraries for GPTQ and AWQ load a layer."""

    def __init__(self, form):
        super().__init__()
        tensors, weight = form[0](torch.empty(256, 256))
        for name, tensor in (tensors | {"bias": torch.randn(256)}).items():
            self.register_buffer(name, tensor.contiguous())
        self.kernel = lambda x: torch.from_numpy(x.float().numpy() @ weight.T.numpy())

    def forward(self, x):
        return self.kernel(x) + self.bias


@pytest.mark.parametrize("form", [gptq(is_reordered=True), gptq(8, version=2), awq()])
def test_layers_that_a_library_has_loaded(form, tmp_path):
    torch.manual_seed(0)
    model, x = nn.Sequential(InWords(form), InWords(form)), torch.randn(3, 256)
    program = offramp.compile(model, example_inputs=(x,), **checks.CPU)
    packed.assert_packed(program, tmp_path, sum(x.nbytes for x in model.buffers()), layers=2)
    assert checks.relative_error(program(x).numpy(), model(x).numpy()) < 1e-5
    assert [type(layer) for layer in model] == [InWords] * 2


def test_a_gptq_layer_goes_to_the_matrix_units(capfd):
    model, x = nn.Sequential(InWords(gptq(is_reordered=True))), torch.randn(3, 256).half()
    packed.assert_streamed_on_sm90(model, capfd, example_inputs=(x,))


def test_weights_in_a_kernels_own_order_are_refused():
    model = nn.Sequential(InWords(gptq()))
    model[0].qweight = model[0].qweight.flip(0)
    with pytest.raises(offramp.Error, match=r"layer '0'.*neither as GPTQ nor as AWQ"):
        offramp.compile(model, example_inputs=(torch.randn(3, 256),), **checks.CPU)


@pytest.mark.parametrize(
    ("part", "change", "message"),
    [
        ("qzeros", None, "up_proj' has no 'qzeros'"),
        ("g_idx", lambda x: x + 1, "g_idx must name one of 1 groups"),
        ("qweight", lambda x: x[:, :8], "scales or zero points for"),
    ],
)
def test_a_damaged_checkpoint_is_refused(part, change, message, tmp_path):
    save(llama(), gptq(), tmp_path)
    tensors = safetensors.torch.load((tmp_path / "model.safetensors").read_bytes())
    key = f"model.layers.0.mlp.up_proj.{part}"
    old = tensors.pop(key)
    tensors |= {key: change(old).contiguous()} if change else {}
    safetensors.torch.save_file(tensors, tmp_path / "model.safetensors")
    with pytest.raises(offramp.Error, match=message):
        offramp.Generator(tmp_path, **checks.CPU)


def compress(preset, folder):
    """As llm-compressor does, with scales from each group's range."""
    model = seeded(transformers.LlamaConfig(**SIZES, intermediate_size=256))
    config = ct.QuantizationConfig(config_groups={preset: ["Linear"]}, ignore=["lm_head"])
    ct.apply_quantization_config(model, config)
    for layer in filter(lambda x: hasattr(x, "weight_scale"), model.modules()):
        rows, columns = layer.weight_scale.shape if layer.weight_scale.dim() == 2 else (1, 1)
        tiles = layer.weight.unflatten(1, (columns, -1)).unflatten(0, (rows, -1))
        factor = getattr(layer, "weight_global_scale", None)
        if factor is not None:
            factor.fill_(1000)
        settings = layer.quantization_scheme.weights
        found = calculate_qparams(tiles.amin((1, 3)), tiles.amax((1, 3)), settings, factor)
        for name, value in zip(("weight_scale", "weight_zero_point"), found, strict=True):
            getattr(layer, name).copy_(value.reshape_as(getattr(layer, name)))
        if hasattr(layer, "input_scale"):
            layer.input_scale.fill_(0.01)
    compressor = ModelCompressor.from_pretrained_model(model)
    compressor.compress_model(model)
    model.save_pretrained(folder)
    compressor.update_config(folder)
    return transformers.AutoModelForCausalLM.from_pretrained(folder)


PRESETS = ["W4A16", "W4A16_ASYM", "W8A16", "W8A8", "FP8", "FP8_DYNAMIC", "FP8_BLOCK"]


@pytest.mark.parametrize("preset", PRESETS)
def test_compressed_tensors_are_read_as_transformers_reads_them(preset, tmp_path):
    model = compress(preset, tmp_path)
    with packed_layers(model):
        results = [logits_of(model), logits_of(opened(tmp_path))]
    expected = logits_of(model)
    with packed_layers(model):  # Its first call has expanded the weights.
        results.append(logits_of(model))
    for result in results:
        torch.testing.assert_close(result, expected)


def test_fp4_is_read_as_transformers_reads_it(tmp_path):
    model = compress("NVFP4A16", tmp_path)
    model.hf_quantizer.compressor.decompress_model(model)
    ours, theirs = (x.model.layers[0].mlp.down_proj.weight for x in (opened(tmp_path), model))
    torch.testing.assert_close(ours.bfloat16(), theirs)


@pytest.mark.parametrize(("preset", "is_loaded"), [("W4A16_ASYM", True), ("FP8_DYNAMIC", False)])
def test_compressed_tensors_generate(preset, is_loaded, tmp_path):
    model = compress(preset, tmp_path)
    logits_of(model)  # The library then expands the weights, and wraps each module.
    check_generator(model if is_loaded else tmp_path, model, tmp_path, bound=1e-3)
