"""The cuda back end's hand-written kernels, at sizes that span many blocks."""

import ml_dtypes
import numpy as np
import onnx
import pytest

import offramp
from support import checks, models


def draw(shape, dtype, seed=0, spread=50):
    """Whole numbers, so that there are ties and sums are exact."""
    low = 0 if np.dtype(dtype).kind in "ub" else -spread
    return np.random.default_rng(seed).integers(low, spread + 1, shape).astype(dtype)


def model_of(nodes, results, inputs, opset=20, **weights):
    """Every extent of an array is a symbol, unless its name ends in an underscore."""
    model = models.model(f"() => ({results}) {{ {nodes} }}", opset, **weights)
    for name, x in inputs.items():
        dtype = onnx.helper.np_dtype_to_tensor_dtype(x.dtype)
        shape = x.shape if name.endswith("_") else [f"{name}{axis}" for axis in range(x.ndim)]
        model.graph.input.append(onnx.helper.make_tensor_value_info(name, dtype, shape))
    return model


def check(model, feeds, oracle=None, **tolerances):
    expected = [oracle(**x) if oracle else checks.onnx_runtime(model, x) for x in feeds]
    checks.check_on_cuda(model, feeds, expected, **tolerances)


@pytest.mark.parametrize(
    ("dtype", "exclusive", "reverse"), [("float32", 0, 0), ("int64", 1, 1), ("float64", 1, 0)]
)
def test_running_sums(dtype, exclusive, reverse):
    shapes = [(1, 70_001, 1), (3, 5000, 2), (2, 700, 33), (900, 5, 1), (2, 0, 3), (0, 4, 1)]
    feeds = [{"x": draw(shape, dtype)} for shape in shapes]
    node = f"y = CumSum<exclusive={exclusive}, reverse={reverse}>(x, axis)"
    check(model_of(node, "y", feeds[0], axis=np.int64(1)), feeds)


def test_a_running_product_overflows_only_where_its_results_do():
    feeds = [{"x": np.tile(np.float32([1e-30, 1e30, 1e30, 1e-30]), 1000)}]
    model = model_of("y = CumProd(x, axis)", "y", feeds[0], opset=26, axis=np.int64(0))
    check(model, feeds, lambda x: [np.cumprod(x, dtype=float).astype(x.dtype)])


@pytest.mark.parametrize(("dtype", "largest"), [("float32", 1), ("int64", 0), ("float16", 0)])
def test_sorting_is_stable(dtype, largest):
    def oracle(x, k_):
        # Ranks, since NaN is the largest in either direction.
        ranks = np.unique(x, return_inverse=True)[1].reshape(x.shape)
        order = np.argsort(-ranks if largest else ranks, 1, stable=True)[:, : k_[0]]
        return [np.take_along_axis(x, order, 1), order]

    feeds = []
    for shape, k in [
        ((1, 20_001, 1), 20_001),
        ((2, 3000, 3), 1500),
        ((1, 9000, 1), 7),
        ((300, 5, 2), 5),
        ((2, 1, 2), 1),
        ((2, 9, 1), 0),
        ((0, 9, 1), 3),
    ]:
        x = draw(shape, dtype, spread=500)
        if "float" in dtype:
            x.flat[::7] = np.resize([np.nan, -0.0, np.inf, -np.nan, -np.inf], x.flat[::7].shape)
        feeds.append({"x": x, "k_": np.int64([k])})
    node = f"y, i = TopK<axis=1, largest={largest}>(x, k_)"
    check(model_of(node, "y, i", feeds[0]), feeds, oracle)


COMBINATIONS = {"add": np.add, "mul": np.multiply, "min": np.minimum, "max": np.maximum}


@pytest.mark.parametrize(
    ("kind", "dtype"),
    [
        ("add", "float32"),
        ("add", ml_dtypes.bfloat16),
        ("add", "int8"),
        ("mul", "int64"),
        ("min", "float64"),
        ("max", "uint16"),
    ],
)
def test_many_updates_meet_in_one_element(kind, dtype):
    def oracle(x, at, updates):
        wide = "float32" if dtype == ml_dtypes.bfloat16 else dtype
        y = x.astype(wide)
        COMBINATIONS[kind].at(y, (at, np.arange(at.shape[1])), updates.astype(wide))
        return [y.astype(dtype)]

    feeds = [
        {
            "x": draw((6, 9), dtype),
            "at": draw(shape, "int32", spread=5),
            "updates": draw(shape, dtype, seed=1) | 1 if kind == "mul" else draw(shape, dtype, 1),
        }
        for shape in [(2000, 7), (0, 9)]
    ]
    node = f'y = ScatterElements<reduction="{kind}">(x, at, updates)'
    check(model_of(node, "y", feeds[0]), feeds, oracle)


def test_an_update_out_of_range_is_an_error_and_touches_no_foreign_memory():
    def oracle(x, at_, updates):
        x = x.copy()
        x[-1, 2], x[0, -3] = updates[:2]
        return [x]

    at = np.int64([[-1, 2], [0, -3], [4, 0], [0, 3], [0, -4], [2**62, 0], [-(2**63), 0]])
    inputs = {"x": draw((4, 3, 701), "int16"), "at_": at, "updates": draw((7, 701), "int16", 1)}
    model = model_of("y = ScatterND(x, at_, updates)", "y", inputs)
    with pytest.raises(offramp.Error, match=r"ScatterND.*an index is out of range"):
        check(model, [inputs], oracle)
    inputs = inputs | {"at_": at[:2], "updates": inputs["updates"][:2]}
    check(model_of("y = ScatterND(x, at_, updates)", "y", inputs), [inputs], oracle)


def test_nonzero():
    shapes = [(7, 101, 203), (1, 1, 1), (2, 0, 3)]
    feeds = [{"x": draw(shape, "int8") > 20} for shape in shapes] + [
        {"x": np.ones((2, 3, 512), "?")}
    ]
    check(model_of("y = NonZero(x)", "y", feeds[0]), feeds)


@pytest.mark.parametrize("in_order", [0, 1])
def test_unique_rows(in_order):
    feeds = [{"x": draw(shape, "float32", spread=4)} for shape in [(5000, 3), (2500, 1), (1, 2)]]
    node = f"a, b, c, d = Unique<axis=0, sorted={in_order}>(x)"
    check(model_of(node, "a, b, c, d", feeds[0]), feeds)


def test_non_max_suppression():
    def inputs(count, limit):
        corners = draw((2, count, 2), "float32", spread=40)
        boxes = np.concatenate([corners, corners + draw(corners.shape, "float32", 1, 20)], 2)
        scores = models.floats(2, 2, count)
        return {"boxes": boxes, "scores": scores, "limit_": np.int64([limit])}

    feeds = [inputs(1100, 2000), inputs(700, 260), inputs(5, 1), inputs(5, 0), inputs(0, 3)]
    node = "y = NonMaxSuppression(boxes, scores, limit_, overlap, least)"
    check(model_of(node, "y", feeds[0], overlap=np.float32([0.25]), least=np.float32([-1])), feeds)


def test_determinants():
    matrices = [models.floats(200, 3, 3), models.floats(2, 45, 45) / 4, np.ones((2, 4, 4), "f")]
    feeds = [{"x": x} for x in [*matrices, models.floats(0, 2, 2)]]
    check(model_of("y = Det(x)", "y", feeds[0]), feeds, lambda x: [np.linalg.det(x)])


@pytest.mark.parametrize("inverse", [0, 1])
def test_fourier_transforms(inverse):
    def oracle(x):
        y = (np.fft.ifft if inverse else np.fft.fft)(x.astype(float) @ [1, 1j])
        return [np.float32(np.stack([y.real, y.imag], -1))]

    feeds = [{"x": models.floats(2, n, 2)} for n in (1, 2, 127, 400, 2 * 17 * 19, 1009, 8192)]
    model = models.model(f"(float[2,T,2] x) => (y) {{ y = DFT<inverse={inverse}>(x) }}")
    check(model, feeds, oracle, atol=1e-4)


@pytest.mark.parametrize("mode", ["avg", "max"])
def test_many_regions(mode):
    corners = np.abs(models.floats(40, 2)) * 20 - 5
    inputs = {
        "x": models.floats(2, 3, 19, 23),
        "boxes": np.concatenate([corners, corners + np.abs(models.floats(40, 2, seed=1)) * 30], 1),
        "images": draw(40, "uint8", spread=1).astype("int64"),
    }
    node = f'y = RoiAlign<mode="{mode}", output_height=3, output_width=4, spatial_scale=0.5>'
    check(model_of(node + "(x, boxes, images)", "y", inputs), [inputs])


def test_a_loop_stacks_more_rows_than_its_last_call_did():
    nodes = """total, rows = Loop(count_, going, x_) <body = step (int64 i, bool on, float[3] sum)
        => (bool still, float[3] next, float[3] row) {
            still = Identity(on)
            number = Cast<to=1>(i)
            next = Add(sum, number)
            row = Identity(sum)
        }>"""
    feeds = [{"count_": np.array(count), "x_": models.floats(3)} for count in (2, 70, 1)]
    check(model_of(nodes, "total, rows", feeds[0], going=np.bool_(True)), feeds)
