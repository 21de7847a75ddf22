"""cuBLASLt and cuDNN at sizes that are new to them."""

import os
import random
from unittest import mock

import numpy as np
import pytest

import offramp
from support import checks, models

pytestmark = checks.needs_gpu

IMAGES = ((1, 64, 5, 5), (2, 64, 16, 16), (9, 64, 40, 40))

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
        "sums = Conv<pads=[1,1,1,1]>(x, w, b) more = Add(sums, x) y = Relu(more)",
        {"w": (64, 64, 3, 3), "b": (64,)},
        IMAGES,
    ),
    "grouped convolution": (
        "cuDNN 0",
        "sums = Conv<group=8, strides=[2,2]>(x, w, b) y = Relu(sums)",
        {"w": (64, 8, 3, 3), "b": (64,)},
        IMAGES,
    ),
    "convolution with no bias": (
        "",
        "sums = Conv(x, w) y = Relu(sums)",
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
