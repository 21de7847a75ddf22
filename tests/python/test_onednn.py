"""What the onednn back end could get wrong by fusing nodes, sharing memory and approximating."""

import math
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest

import offramp
from support import checks, models

SPECIAL = np.array([np.nan, np.inf, -np.inf, 0, -0.0, 1e-40, -1e-40, 3e38, -3e38], np.float32)


def on_onednn(model, **options):
    program = offramp.compile(model, **checks.CPU, **options)
    assert checks.backends_of(program.report) == ["onednn"]
    return program


def assert_identical(actual, expected):
    """The signs of zeros count too."""
    np.testing.assert_array_equal(actual, expected)
    numbers = ~np.isnan(expected)
    np.testing.assert_array_equal(np.signbit(actual[numbers]), np.signbit(expected[numbers]))


def normal_share(x):
    return np.vectorize(math.erfc)(-x / math.sqrt(2)) / 2


FUNCTIONS = {
    "Exp": (np.exp, 1e-44),
    "Tanh": (np.tanh, 1e-44),
    "Erf": (np.vectorize(math.erf), 1e-44),
    "Sigmoid": (lambda x: 1 / (1 + np.exp(-x)), 1e-44),
    "Gelu": (lambda x: x * normal_share(x), 2e-7),
    'Gelu<approximate="tanh">': (
        lambda x: x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))),
        2e-7,
    ),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_functions_are_accurate_over_the_whole_range(name):
    function, slack = FUNCTIONS[name]
    sizes = np.concatenate([np.geomspace(1e-30, 1e30, 2000), np.linspace(0, 110, 20000)])
    x = np.concatenate([SPECIAL, sizes, -sizes]).astype(np.float32)
    program = on_onednn(models.model(f"(float[N] x) => (float[N] y) {{ y = {name}(x) }}"))
    with np.errstate(all="ignore"):
        expected = function(x.astype(float)).astype(np.float32)
    np.testing.assert_allclose(program(x), expected, rtol=5e-7, atol=slack)


@pytest.mark.parametrize(
    "tail",
    [
        "y = Relu(c)",
        "y = Clip(c, low, high)",
        "y = HardSwish(c)",
        "y = Gelu(c)",
        "s = Sigmoid(c) y = Mul(c, s)",
        "s = Add(c, x) y = Relu(s)",
        "y = MaxPool<kernel_shape=[1, 2], pads=[0, 1, 0, 1]>(c)",
        "y = AveragePool<kernel_shape=[1, 2]>(c)",
        "y = ReduceMax(c)",
    ],
)
def test_nan_and_infinities_pass_what_follows_a_convolution(tail):
    model = models.model(
        f"(float[1, 1, 1, W] x) => (float[1, 1, 1, V] y) {{ c = Conv(x, w) {tail} }}",
        w=np.ones((1, 1, 1, 1), np.float32),
        low=np.float32(0),
        high=np.float32(6),
    )
    x = np.repeat(np.append(SPECIAL[:5], np.float32([-1, 2, 7])), 3).reshape(1, 1, 1, -1)
    expected = offramp.compile(model, backends=["reference"])(x)
    np.testing.assert_allclose(on_onednn(model)(x), expected, rtol=1e-6)


@pytest.mark.parametrize("gate", ["g = Sigmoid(c)", "g = HardSigmoid<alpha=0.16666667>(c)"])
@pytest.mark.parametrize("factor", ["c", "x"])
@pytest.mark.parametrize("shown", ["x", "c", "g"])
def test_a_gate_joins_a_product_only_if_nothing_else_needs_its_parts(gate, factor, shown):
    model = models.model(
        f"""(float[3, 20] x) => (float[3, 20] y, float[3, 20] z) {{
            p = MatMul(x, w) c = Add(b, p) {gate} y = Mul(g, {factor}) z = Neg({shown})
        }}""",
        w=models.floats(20, 20),
        b=models.floats(20),
    )
    feed = {"x": models.floats(3, 20)}
    checks.assert_same(on_onednn(model).run(feed), checks.onnx_runtime(model, feed))


@pytest.mark.parametrize(("dtype", "code"), [(np.float16, 10), (ml_dtypes.bfloat16, 16)])
def test_a_cast_within_a_region_rounds_as_numpy_does(dtype, code):
    text = f"(float[N] x) => (float[N] y) {{ h = Cast<to={code}>(x) y = Cast<to=1>(h) }}"
    with np.errstate(all="ignore"):
        exact = np.arange(1 << 16, dtype=np.uint16).view(dtype).astype(np.float32)
        ties = exact[:-1] / 2 + exact[1:] / 2
        x = np.concatenate([exact, ties, np.nextafter(ties, 0), np.nextafter(ties, 2 * ties)])
        x = np.concatenate([x, SPECIAL, np.float32([65519.996, 65520, -65520])])
        expected = x.astype(dtype).astype(np.float32)
    assert_identical(on_onednn(models.model(text))(x), expected)


BLOCK = models.model(
    """(float[N, 8, H, W] x) => (float[N, 8, H, W] c, float[N, 8, H, W] y, float[N, P, 16] z) {
        c = Conv<pads=[1, 1, 1, 1]>(x, w)
        r = Relu(c)
        m = GlobalAveragePool(r)
        g = HardSigmoid(m)
        e = Mul(r, g)
        y = Add(e, x)
        flipped = Slice(y, last, first, width, back)
        both = Concat<axis=1>(flipped, r)
        flat = Reshape(both, rows)
        tokens = Transpose<perm=[0, 2, 1]>(flat)
        normal = LayerNormalization(tokens, b, b)
        product = MatMul(normal, v)
        biased = Add(product, b)
        shares = Softmax<axis=1>(biased)
        z = Add(shares, tokens)
    }""",
    w=models.floats(8, 8, 3, 3) / 8,
    v=models.floats(16, 16) / 4,
    b=models.floats(16),
    last=[-1],
    first=[-1000],
    width=[3],
    back=[-1],
    rows=[0, 0, -1],
)


@pytest.mark.parametrize("threads", [1, 3])
def test_shapes_may_come_and_go_on_several_threads(threads):
    program = on_onednn(BLOCK, threads=threads)
    shapes = [(1 + size % 2, 8, size, 20 - size) for size in range(1, 19)] + [(2, 8, 50, 47)]
    feeds = [{"x": models.floats(*shape)} for shape in shapes]
    expected = [checks.onnx_runtime(BLOCK, feed) for feed in feeds]

    def check(context):
        for feed, outputs in 2 * list(zip(feeds, expected, strict=True)):
            checks.assert_same(context.run(feed), outputs)

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(check, [program.context(), program.context()]))


def test_a_square_is_not_overwritten_while_its_transpose_is_read():
    text = """(float[40, 40] x) => (float[40, 40] y) {
        p = MatMul(x, x) t = Transpose(p) s = Sub(p, t) y = MatMul(s, x)
    }"""
    model, feed = models.model(text), {"x": models.floats(40, 40) / 4}
    checks.assert_same(on_onednn(model).run(feed), checks.onnx_runtime(model, feed))


def test_a_long_chain_is_cut_into_formulas():
    links = " ".join(f"a{i} = Mul(x{i}, k) x{i + 1} = Sub(x0, a{i})" for i in range(50))
    model = models.model(f"(float[700] x0) => (float[700] x50) {{ {links} }}", k=np.float32(0.5))
    feed = {"x0": models.floats(700)}
    checks.assert_same(on_onednn(model).run(feed), checks.onnx_runtime(model, feed))


@pytest.mark.parametrize("causal", [0, 1])
def test_attention_over_many_blocks_of_queries(causal):
    text = f"""(float[2, 4, 300, 8] q, float[2, 2, 300, 8] k, float[2, 2, 300, 5] v,
                bool[2, 1, 300, 300] m) => (float[2, 4, 300, 5] y) {{
        y = Attention<is_causal={causal}, softcap=3.0>(q, k, v, m)
    }}"""
    model = models.model(text, opset=23)
    feed = models.seeded_inputs(model)
    feed["m"][..., 0] = True
    checks.assert_same(on_onednn(model).run(feed), checks.onnx_runtime(model, feed))


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("source", ["Identity(x)", "Conv(x, w)"])
def test_resizing_stays_in_the_region(mode, source):
    model = models.model(
        f"""(float[2, 5, 7, 6] x) => (y) {{
            c = {source} y = Resize<mode="{mode}">(c, , scales) }}""",
        w=models.floats(5, 5, 1, 1),
        scales=np.float32([1, 1, 2.5, 0.5]),
    )
    feed = {"x": models.floats(2, 5, 7, 6)}
    checks.assert_same(on_onednn(model).run(feed), checks.onnx_runtime(model, feed))


@pytest.mark.parametrize("axis", [0, 1, 2])
@pytest.mark.parametrize(("name", "dtype"), [("float", np.float32), ("float16", np.float16)])
def test_a_gather_of_a_view(axis, name, dtype):
    text = f"""({name}[4, 5, 6] x, int32[2, N] i) => (y) {{
        t = Transpose<perm=[2, 0, 1]>(x) y = Gather<axis={axis}>(t, i) }}"""
    program = on_onednn(models.model(text))
    x, indices = models.floats(4, 5, 6).astype(dtype), np.int32([[3, -1, 0], [1, 1, -4]])
    np.testing.assert_array_equal(program(x, indices), x.transpose(2, 0, 1).take(indices, axis))
    with pytest.raises(offramp.Error, match="the index 6 is out of range"):
        program(x, 2 * indices)


@pytest.mark.parametrize(("layer", "gates"), [("RNN", 1), ("GRU", 3), ("LSTM", 4)])
def test_a_recurrent_layer_is_one_region(layer, gates):
    model = models.model(
        f"""(float[T, N, 5] x, float[2, N, 16] h) => (y, last) {{
            y, last = {layer}<hidden_size=16, direction="bidirectional">(x, w, r, , , h) }}""",
        w=models.floats(2, 16 * gates, 5) / 3,
        r=models.floats(2, 16 * gates, 16) / 4,
    )
    program = on_onednn(model)
    for steps, batch in [(1, 1), (2, 3), (7, 20)]:
        feed = {"x": models.floats(steps, batch, 5), "h": models.floats(2, batch, 16)}
        checks.assert_same(program.run(feed), checks.onnx_runtime(model, feed))


@pytest.mark.parametrize("count", [0, 1, 4, 5])
def test_states_may_change_places_in_a_loop_with_a_branch(count):
    model = models.model(
        """(float[T, 3] x, float[3] a, float[3] b) => (p, q, rows) {
            p, q, rows = Scan<num_scan_inputs=1, body=step(float[3] u, float[3] v, float[3] row)
                => (float[3] same, float[3] next, float[3] out) {
                total = ReduceSum<keepdims=0>(row) is_low = Less(total, zero)
                next = If(is_low) <
                    then_branch=low() => (float[3] sum) { sum = Add(u, row) },
                    else_branch=high() => (float[3] product) { product = Mul(u, a) }>
                same = Identity(v) out = Identity(u)
            }>(a, b, x) }""",
        zero=np.float32(0),
    )
    x, (a, b) = models.floats(5, 3)[:count], models.floats(2, 3)
    u, v, rows = a, b, np.empty_like(x)
    for time, row in enumerate(x):
        u, v, rows[time] = v, u + row if row.sum() < 0 else u * a, u
    for got, expected in zip(on_onednn(model)(x, a, b), (u, v, rows), strict=True):
        np.testing.assert_array_equal(got, expected)
