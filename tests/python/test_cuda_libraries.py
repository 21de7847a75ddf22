"""cuBLASLt and cuDNN on the problems that they take, and at sizes that are new to them."""

import copy
import os
import random
from unittest import mock

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

import offramp
from support import checks, models

pytestmark = checks.needs_gpu

IMAGES = ((1, 5, 5, 64), (2, 16, 16, 64), (9, 40, 40, 64))


def channels_last(nodes):
    """A transpose would otherwise take the epilogue from the library."""
    return f"image = Transpose<perm=[0,3,1,2]>(x) {nodes} y = Transpose<perm=[0,2,3,1]>(z)"


# The variant, the nodes, the shapes of their weights, and the least, usual and largest input.
CASES = {
    "product": (
        "cuBLASLt 0",
        "sums = MatMul(x, w) y = Add(sums, b)",
        {"w": (512, 128), "b": (128,)},
        ((1, 1, 512), (4, 32, 512), (16, 128, 512)),
    ),
    "batched product": (
        "cuBLASLt 0",
        "t = Transpose<perm=[0,2,1]>(x) scores = MatMul(x, t) y = MatMul(scores, x)",
        {},
        ((1, 1, 32), (4, 64, 32), (16, 128, 32)),
    ),
    "convolution": (
        "cuDNN 0",
        channels_last("c = Conv<pads=[1,1,1,1]>(image, w, b) more = Add(c, image) z = Relu(more)"),
        {"w": (64, 64, 3, 3), "b": (64,)},
        IMAGES,
    ),
    "grouped convolution": (
        "cuDNN 0",
        channels_last("sums = Conv<group=8, strides=[2,2]>(image, w, b) z = Relu(sums)"),
        {"w": (64, 8, 3, 3), "b": (64,)},
        IMAGES,
    ),
    "convolution with no bias": (
        "",
        channels_last("sums = Conv(image, w) z = Relu(sums)"),
        {"w": (64, 64, 3, 3)},
        IMAGES,
    ),
}


@pytest.mark.parametrize(("precision", "limit"), [("fp32", 1e-5), ("tf32", 3e-3), ("fp16", 3e-3)])
@pytest.mark.parametrize("case", CASES)
def test_no_call_asks_a_library_to_choose(case, precision, limit, debug_log, capfd, tmp_path):
    variant, nodes, weights, shapes = CASES[case]
    ranges = list(zip(shapes[0], shapes[2], strict=True))
    axes = [f"n{axis}" if low < high else str(low) for axis, (low, high) in enumerate(ranges)]
    model = models.model(
        f"(float[{','.join(axes)}] x) => (y) {{ {nodes} }}",
        **{name: models.floats(*shape) / 8 for name, shape in weights.items()},
    )
    options = checks.CUDA | {"require_full": True, "precision": precision}
    with mock.patch.dict(os.environ, OFFRAMP_CUDA_VARIANT=variant):
        offramp.compile(model, **options, shapes={"x": shapes}).save(tmp_path / "model.ofr")
    program = offramp.load(tmp_path / "model.ofr")
    capfd.readouterr()

    source = random.Random(0)
    drawn = [[source.randint(low, high) for low, high in ranges] for _ in range(30)]
    for shape in [*shapes, *drawn]:
        x = models.floats(*shape)
        (expected,) = checks.onnx_runtime(model, {"x": x})
        assert checks.relative_error(np.asarray(program(x)), expected) < limit, shape
    log = capfd.readouterr().err
    assert "a library is asked within a call" not in log
    assert "borrows the kernel" in log or (precision, variant) == ("fp16", "")


class Block(nn.Module):
    def __init__(self, convolution):
        super().__init__()
        self.convolution = convolution

    def forward(self, x, residual):
        return (self.convolution(x).movedim(1, -1) + residual).relu()


class Attention(nn.Module):
    def __init__(self, causal):
        super().__init__()
        self.causal = causal

    def forward(self, query, key, value):
        return functional.scaled_dot_product_attention(
            query, key, value, is_causal=self.causal, enable_gqa=True
        )


LIMITS = {torch.float16: 2e-3, torch.bfloat16: 2e-2, torch.float32: 1e-5, torch.float64: 1e-12}


def results_of(variant, module, inputs, capfd):
    """Ours, from a variant that really ran, and PyTorch's in float64."""
    with mock.patch.dict(os.environ, OFFRAMP_CUDA_VARIANT=variant):
        program = offramp.compile(module.eval(), example_inputs=inputs, **checks.CUDA)
    ours = program(*inputs)
    assert not variant or f"runs as {variant}\n" in capfd.readouterr().err
    with torch.no_grad():
        return ours.double(), copy.deepcopy(module).double()(*(x.double() for x in inputs))


@pytest.mark.parametrize("dtype", LIMITS, ids=str)
@pytest.mark.parametrize(
    ("kind", "settings", "image"),
    [
        (nn.Conv2d, {"kernel_size": 3, "padding": (1, 2), "dilation": 2}, (9, 11)),
        (nn.Conv2d, {"kernel_size": (3, 2), "stride": (2, 1), "groups": 4}, (9, 11)),
        (nn.Conv3d, {"kernel_size": (3, 2, 3), "padding": 1}, (4, 5, 6)),
    ],
)
def test_convolutions_keep_their_precision(kind, settings, image, dtype, debug_log, capfd):
    torch.manual_seed(0)
    convolution = kind(32, 64, **settings)
    x = torch.randn(2, 32, *image)
    inputs = x.to(dtype), torch.randn(convolution(x).movedim(1, -1).shape).to(dtype)
    # Ours serves float64.
    variant = {torch.bfloat16: "cuDNN 0 with no epilogue", torch.float64: ""}.get(dtype, "cuDNN 0")
    ours, theirs = results_of(variant, Block(convolution).to(dtype), inputs, capfd)
    assert (ours - theirs).abs().max() < LIMITS[dtype] * theirs.abs().max()


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32], ids=str)
@pytest.mark.parametrize("value", [torch.inf, torch.nan])
def test_the_relu_of_cudnn_passes_special_values_on(value, dtype, debug_log, capfd):
    module = Block(nn.Conv2d(32, 32, 3, padding=1)).to(dtype)
    x = torch.ones(2, 32, 8, 8, dtype=dtype)
    residual = torch.full((2, 8, 8, 32), value, dtype=dtype)
    ours, theirs = results_of("cuDNN 0", module, (x, residual), capfd)
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize(
    ("key_heads", "queries", "causal", "dtype"),
    [
        (4, 600, False, torch.float16),
        (2, 600, True, torch.bfloat16),
        (4, 200, True, torch.float16),
        (2, 1, False, torch.float16),
    ],
    ids=str,
)
def test_attention(key_heads, queries, causal, dtype, debug_log, capfd):
    torch.manual_seed(0)
    shapes = [(2, 4, queries, 64), *[(2, key_heads, 600, 64)] * 2]
    inputs = tuple(torch.randn(shape).to(dtype) for shape in shapes)
    ours, theirs = results_of("cuDNN", Attention(causal), inputs, capfd)
    assert (ours - theirs).abs().max() < LIMITS[dtype] * theirs.abs().max()
