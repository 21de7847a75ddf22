"""The cuda back end's fusion plans, and each of its variants, against PyTorch.

With no GPU, the kernels for sm90 are only compiled, and those that every GPU has are emulated.
"""

import copy
import functools
import os
import re
import tempfile
from pathlib import Path
from unittest import mock

import pytest
import torch
from torch import nn
from torch.nn import functional

import offramp
from support import checks, emulator

CUDA = checks.CUDA | {"require_full": True, "reproducible": True}


class Layers(nn.Module):
    def __init__(self, function, *parts):
        super().__init__()
        self.function = function
        self.parts = nn.ModuleList(parts)

    def forward(self, *inputs):
        return self.function(*self.parts, *inputs)


def normal(*shape):
    return torch.randn(shape).half()


def attend(x, **settings):
    query, key, value = x.unflatten(-1, (3, 2, -1)).permute(2, 0, 3, 1, 4)
    y = functional.scaled_dot_product_attention(query, key, value, **settings)
    return y.transpose(1, 2).flatten(2)


def products():
    """Ragged edges everywhere, more tiles than a GPU has room for, and depth enough to split."""
    return Layers(
        lambda deep, tall, odd, x, y, z: (functional.gelu(deep(x)), tall(y) + z, odd(y[:77])),
        nn.Linear(1096, 200),
        nn.Linear(200, 264),
        nn.Linear(200, 261),
    ), (normal(150, 1096), normal(20_001, 200), normal(20_001, 264))


def gated_products():
    """Weights so large that the tiles are taken in bands, of which the last is short."""
    return Layers(
        lambda gate, up, x: functional.silu(gate(x)) * up(x),
        nn.Linear(520, 4200, bias=False),
        nn.Linear(520, 4200, bias=False),
    ), (normal(2100, 520),)


def batched_products():
    """Either layout of the right operand, and either operand shared."""

    def function(x, y, z, residual):
        return x @ y + residual, (x @ z.mT).relu(), x[:1] @ y, x @ y[0]

    shapes = (50, 150, 136), (50, 136, 200), (50, 328, 136), (50, 150, 200)
    return Layers(function), tuple(normal(*shape) for shape in shapes)


def convolutions():
    return Layers(
        lambda stem, wide, strided, x: strided(wide(stem(x).relu())[..., 1:]).relu(),
        nn.Conv2d(3, 24, 7, 2, 3),
        nn.Conv2d(24, 72, (3, 2), padding=(2, 1), dilation=(2, 1)),
        nn.Conv2d(72, 40, 3, (1, 2), (1, 0)),
    ), (normal(3, 3, 30, 44),)


def attentions():
    def function(x, narrow, shown, bias, query, cache):
        grouped = functional.scaled_dot_product_attention(query, cache, -cache, enable_gqa=True)
        masked = attend(narrow, attn_mask=shown), attend(narrow, attn_mask=bias)
        return attend(x), attend(x, is_causal=True), *masked, grouped

    masks = torch.rand(2, 1, 70, 70) < 0.8, normal(1, 2, 70, 70)
    decoding = normal(2, 6, 1, 128), normal(2, 2, 300, 128)
    return Layers(function), (normal(2, 197, 384), normal(2, 70, 240), *masks, *decoding)


def long_attentions():
    """More tiles than a GPU has room for, groups that do not fill a tile, and scores that rise."""

    def function(query, cache, rising, deep):
        grouped = functional.scaled_dot_product_attention(
            query, cache, cache.flip(-1), is_causal=True, enable_gqa=True
        )
        return grouped, attend(rising), attend(deep, is_causal=True)

    grouped = normal(5, 14, 700, 96), normal(5, 2, 700, 96)
    rising = normal(1, 900, 384) / 4 + torch.linspace(0.2, 4, 900)[:, None].half()
    return Layers(function), (*grouped, rising, normal(2, 300, 1536))


def windows():
    return Layers(
        lambda same, strided, x: functional.max_pool2d(strided(functional.silu(same(x))), 3, 1, 1),
        nn.Conv2d(16, 16, 3, padding=1, groups=16),
        nn.Conv2d(16, 16, 5, 2, 2, groups=16),
    ), (normal(2, 16, 5, 28),)


def reductions():
    return Layers(
        lambda norm, x, y, z: (norm(x + y), x + y, z.mean(1), z.softmax(1)), nn.LayerNorm(328)
    ), (normal(5, 328), normal(5, 328), normal(3, 70, 24))


def overwrites():
    def function(cache, rows, x):
        return cache.index_copy(2, rows, x * 2), cache.index_copy(2, rows[:1], x[:, :, :1])

    return Layers(function), (normal(2, 3, 90, 40), torch.randperm(90)[:70], normal(2, 3, 70, 40))


def encoder_layer():
    def function(first, qkv, out, second, up, down, x):
        x = x + out(attend(qkv(first(x))))
        return x + down(functional.gelu(up(second(x))))

    widths = [(64, 192), (64, 64), (64, 256), (256, 64)]
    qkv, out, up, down = (nn.Linear(*pair) for pair in widths)
    layers = nn.LayerNorm(64), qkv, out, nn.LayerNorm(64), up, down
    return Layers(function, *layers), (normal(2, 40, 64),)


def excited_block():
    def function(expand, depthwise, squeeze, excite, project, x):
        y = functional.silu(depthwise(functional.silu(expand(x))))
        gate = excite(functional.silu(squeeze(y.mean((2, 3), keepdim=True)))).sigmoid()
        return (project(y * gate) + x).mean((2, 3))

    pairs = [(16, 48), (48, 4), (4, 48), (48, 16)]
    expand, *others = (nn.Conv2d(*pair, 1) for pair in pairs)
    depthwise = nn.Conv2d(48, 48, 3, padding=1, groups=48)
    return Layers(function, expand, depthwise, *others), (normal(2, 16, 8, 8),)


@functools.cache
def prepared(model, dtype=torch.float16):
    """The archive's bytes, the inputs, and what PyTorch gives in float32."""
    torch.manual_seed(0)
    module, inputs = model()

    def to(dtype, tensors):
        return tuple(x.to(dtype) if x.is_floating_point() else x for x in tensors)

    module, inputs = module.to(dtype).requires_grad_(False), to(dtype, inputs)
    expected = copy.deepcopy(module).float()(*to(torch.float32, inputs))
    with tempfile.NamedTemporaryFile(suffix=".pt2") as file:
        torch.export.save(torch.export.export(module, inputs), file.name)
        archive = Path(file.name).read_bytes()
    return archive, inputs, [expected] if torch.is_tensor(expected) else list(expected)


def compiled(archive, variant="", **options):
    with tempfile.NamedTemporaryFile(suffix=".pt2") as file:
        Path(file.name).write_bytes(archive)
        with mock.patch.dict(os.environ, OFFRAMP_CUDA_VARIANT=variant):
            return offramp.compile(file.name, **CUDA, **options)


def errors_of(archive, inputs, expected, variant):
    program = compiled(archive, variant)
    outputs = program.run({port.name: x for port, x in zip(program.inputs, inputs, strict=True)})
    return [
        float((torch.as_tensor(ours).float() - theirs).abs().max() / theirs.abs().max())
        for ours, theirs in zip(outputs.values(), expected, strict=True)
    ]


def plan(model, capfd, target="sm90"):
    """Each step's operators, and its variants."""
    compiled(prepared(model)[0], target=target)
    steps = re.findall(r"a step does (.*) by one of: (.*)", capfd.readouterr().err)
    return [
        (operators.replace(", cast", ""), variants.split(", ")) for operators, variants in steps
    ]


def test_an_encoder_layer_is_seven_kernels(debug_log, capfd):
    steps = [operators for operators, _ in plan(encoder_layer, capfd)]
    assert steps[0] == steps[4]
    assert steps[0].count("reduce_mean") == 2
    assert steps[1:4] + steps[5:] == [
        "product, add",
        "fused_attention",
        "product, add, add",
        "product, add, gelu",
        "product, add, add",
    ]


def test_a_block_of_convolutions_stays_channels_last(debug_log, capfd):
    assert [operators for operators, _ in plan(excited_block, capfd)] == [
        "transpose",
        "product, add, sigmoid, mul",
        "depthwise, add, sigmoid, mul",
        "reduce_mean",
        "mul, reduce_sum, add, sigmoid, mul",
        "mul, reduce_sum, add, sigmoid",
        "mul",
        "product",
        "add, add, reduce_mean",
    ]


def test_a_residual_and_its_norm_are_one_kernel(debug_log, capfd):
    steps = [operators for operators, _ in plan(reductions, capfd)]
    assert len(steps) == 3
    assert any(operators.startswith("add, reduce_mean") for operators in steps)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32], ids=str)
@pytest.mark.parametrize("model", [encoder_layer, excited_block], ids=lambda model: model.__name__)
def test_blocks_match_pytorch(model, dtype):
    errors = emulator.on_a_gpu(errors_of, *prepared(model, dtype), "")
    assert max(errors) < 4 * torch.finfo(dtype).eps + 1e-5


def weights_as_inputs():
    """As under torch.compile."""

    def function(x, *weights):
        for filters, statistics in zip(weights[::2], weights[1::2], strict=True):
            mean, variance, scale, shift = statistics
            x = functional.conv2d(x, filters, padding=1)
            x = functional.batch_norm(x, mean, variance + 9, scale, shift).relu()
        return x

    weights = [x for _ in range(3) for x in (normal(16, 16, 3, 3) / 4, normal(4, 16))]
    return Layers(function), (normal(1, 16, 4, 4), *weights)


def test_weights_that_are_inputs_are_prepared_together(debug_log, capfd):
    steps = [operators for operators, _ in plan(weights_as_inputs, capfd)]
    assert 3 in [x.count("transpose") for x in steps]
    assert [x.count("sqrt") for x in steps if "sqrt" in x] == [3]
    errors = emulator.on_a_gpu(errors_of, *prepared(weights_as_inputs, torch.float16), "")
    assert max(errors) < 4 * torch.finfo(torch.float16).eps


@pytest.mark.parametrize("generation", ["sm75", "sm80"])
def test_an_earlier_generations_kernels_can_be_chosen(generation, debug_log, capfd, monkeypatch):
    monkeypatch.setenv("OFFRAMP_CUDA_GENERATION", generation)
    steps = plan(encoder_layer, capfd)
    assert not any("wgmma" in variant for _, variants in steps for variant in variants)
    assert any(operators == "fused_attention" for operators, _ in steps) == (generation == "sm80")
    if checks.HAS_GPU:
        assert max(errors_of(*prepared(encoder_layer), "")) < 4e-3


def long_rows():
    def function(x):
        return x.amax(), x.sum((0, 2)), functional.layer_norm(x, x.shape[1:]), (x > 0).sum()

    return Layers(function), (normal(2, 2, 66_000) + 0.1,)


def test_long_rows_are_reduced_in_parts(debug_log, capfd):
    assert sum("reduce_max" in operators for operators, _ in plan(long_rows, capfd)) == 2
    assert max(emulator.on_a_gpu(errors_of, *prepared(long_rows), "")) < 2e-3


@pytest.mark.parametrize("target", ["sm75", "sm80", "sm86", "sm89", "sm100", "sm120"])
def test_kernels_compile_for_other_gpus(target, debug_log, capfd):
    steps = [operators for operators, _ in plan(encoder_layer, capfd, target)]
    assert ("fused_attention" in steps) == (target != "sm75")


PARTS = 4
ON_TENSOR_CORES = [
    products,
    gated_products,
    batched_products,
    convolutions,
    attentions,
    long_attentions,
]


@pytest.mark.parametrize("part", range(PARTS))
@pytest.mark.parametrize(
    "model",
    [*ON_TENSOR_CORES, windows, reductions, overwrites],
    ids=lambda model: model.__name__,
)
def test_every_way(model, part, full, debug_log, capfd):
    if part > 0 and not full:
        pytest.skip("the other variants run with --full")
    variants = sorted(
        {
            variant
            for _, variants in plan(model, capfd, "" if checks.HAS_GPU else "sm90")
            for variant in variants
        }
    )[part::PARTS]
    offramp.set_log_level("warning")
    failures = {}
    for variant in variants if full else variants[-2:]:
        if not checks.HAS_GPU and model in ON_TENSOR_CORES:
            assert compiled(prepared(model)[0], variant, target="sm90").report.to_dict()["regions"]
            continue
        errors = emulator.on_a_gpu(errors_of, *prepared(model), variant)
        if not all(error < 2e-3 for error in errors):
            failures[variant] = errors
    assert not failures
