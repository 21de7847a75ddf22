"""The cuda back end's kernels for experts, at each height of a tile, against float32 on the CPU."""

import numpy as np
import pytest
import torch

import offramp
from support import checks, emulator, experts, models

CUDA = checks.CUDA | {"require_full": True}
COUNT, CHOSEN = 12, 3

# The emulator multiplies in plain loops.
WIDTH, INNER = (320, 192) if checks.HAS_GPU else (64, 32)
TOKENS = (1, 2, 19, 45, 60, 90, 170, 700) if checks.HAS_GPU else (1, 90)
BOUNDS = {"float32": 1e-5, "float16": 3e-3, "bfloat16": 2e-2}


class Layer(torch.nn.Module):
    """It is given its choices, so that no rounding can change them."""

    def __init__(self, width, inner):
        super().__init__()
        self.gate_up = torch.nn.Parameter(torch.randn(COUNT, 2 * inner, width) / width**0.5)
        self.bias = torch.nn.Parameter(torch.randn(COUNT, 2 * inner))
        self.down = torch.nn.Parameter(torch.randn(COUNT, inner, width) / inner**0.5)

    def forward(self, x, choice):
        return mixture(x, choice, self.gate_up, self.bias, self.down)


class Stateless(torch.nn.Module):
    def forward(self, x, choice, gate_up, bias, down):
        return mixture(x, choice, gate_up, bias, down)


def mixture(x, choice, gate_up, bias, down):
    inner = experts.gated(torch.einsum("ti,taoi->tao", x, gate_up[choice]) + bias[choice])
    return torch.einsum("tao,taoi->tai", inner, down[choice])


def drawn(tokens, width, dtype):
    """A few experts get most of the pairs, and the last none."""
    choice = (torch.rand(tokens, CHOSEN) ** 3 * (COUNT - 1)).long()
    return torch.randn(tokens, width).to(dtype), choice


def exported(module, *example):
    varying = [{0: torch.export.Dim("tokens", min=1, max=max(TOKENS))}] * 2
    return torch.export.export(module, example, dynamic_shapes=varying + [None] * len(example[2:]))


def errors_of(dtype, precision=None, takes_weights=False, width=WIDTH, inner=INNER):
    torch.manual_seed(0)
    dtype = getattr(torch, dtype)
    layer = Layer(width, inner).to(dtype).requires_grad_(False)
    weights = list(layer.parameters()) if takes_weights else []
    model = exported(Stateless() if takes_weights else layer, *drawn(2, width, dtype), *weights)
    options = {"precision": precision} if precision else {}
    program = offramp.compile(model, **CUDA, **options)
    assert [node["op"] for node in program.report.to_dict()["nodes"]].count("routed_linear") == 2
    packed = offramp.compile(model, backends=["reference"], **options) if precision else None
    wide = [x.float() for x in layer.parameters()]
    errors = []
    for tokens in TOKENS:
        x, choice = drawn(tokens, width, dtype)
        y = program(x, choice, *weights)
        assert torch.equal(y, program(x, choice, *weights))
        expected = packed(x, choice) if packed else mixture(x.float(), choice, *wide)
        errors.append(checks.relative_error(y.float().numpy(), expected.float().numpy()))
    return errors


@pytest.mark.parametrize("takes_weights", [False, True])
@pytest.mark.parametrize("dtype", BOUNDS)
def test_each_type(dtype, takes_weights, full):
    experts.skip_slow_emulation(unless=full or (dtype == "float32" and takes_weights))
    assert np.max(emulator.on_a_gpu(errors_of, dtype, None, takes_weights)) < BOUNDS[dtype]


@pytest.mark.parametrize(("width", "inner"), [(40, 24), (21, 13)])
def test_extents_that_fill_no_tile(width, inner, full):
    experts.skip_slow_emulation(unless=full)
    errors = emulator.on_a_gpu(errors_of, "float16", None, False, width, inner)
    assert np.max(errors) < BOUNDS["float16"]


@pytest.mark.parametrize("precision", ["int4", "fp4", "int8_weights", "fp8_weights"])
def test_packed_weights(precision, full):
    experts.skip_slow_emulation(unless=full or precision == "int4")
    assert np.max(emulator.on_a_gpu(errors_of, "bfloat16", precision)) < BOUNDS["bfloat16"]


@checks.needs_gpu
@pytest.mark.parametrize("precision", [None, "int8_weights"])
def test_with_every_multiprocessor_busy(precision):
    """Only then do the tensor cores fall far enough behind their warps to show a race."""
    layer = Layer(1024, 512).bfloat16().requires_grad_(False)
    x, choice = drawn(4096, 1024, torch.bfloat16)
    options = {"precision": precision} if precision else {}
    program = offramp.compile(layer, example_inputs=(x, choice), **CUDA, **options)
    x, choice, layer = x.cuda().float(), choice.cuda(), layer.cuda().float()
    y = program(x.bfloat16(), choice).float()
    for expert in range(COUNT):
        inner = experts.gated(x @ layer.gate_up[expert].T + layer.bias[expert])
        expected = (inner @ layer.down[expert])[:, None].expand_as(y)
        assert ((y - expected).norm(dim=2) < 0.04 * expected.norm(dim=2))[choice == expert].all()


def test_a_layer_takes_few_kernels(debug_log, capfd):
    module = experts.stirred(experts.Block("qwen3_moe", "grouped_mm")).bfloat16()
    example = torch.zeros(16, experts.WIDTH, dtype=torch.bfloat16)
    offramp.compile(module, example_inputs=(example,), **CUDA, target="sm90")
    steps = [line for line in capfd.readouterr().err.splitlines() if "a step does" in line]
    expected = [
        "",
        "top_of_row",
        "sorted_pairs",
        "routed_product, alternate",
        "routed_product",
        "sum",
    ]
    assert len(steps) == len(expected), steps
    assert all(part in step for part, step in zip(expected, steps, strict=True)), steps


def top_of_rows(model, x):
    return offramp.compile(model, **CUDA)(x)


@pytest.mark.parametrize(("length", "kept"), [(5, 5), (70, 8), (512, 10)])
def test_the_top_of_a_short_row_is_that_of_a_stable_sort(length, kept):
    text = f"(float[N,{length}] x) => (values, places) {{ values, places = TopK(x, k) }}"
    x = np.round(models.floats(6, length) * 2)
    x[1, 2:4], x[2], x[3, :2] = np.nan, -np.inf, (-0.0, np.inf)
    expected = torch.from_numpy(x).sort(descending=True, stable=True)
    actual = emulator.on_a_gpu(top_of_rows, models.model(text, k=np.int64([kept])), x)
    checks.assert_same(actual, [part[:, :kept] for part in expected])
