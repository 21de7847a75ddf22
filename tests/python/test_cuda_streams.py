"""Products that stream their weights, of 16 bits or packed, against ONNX Runtime in float32."""

import functools
import re
from typing import NamedTuple

import ml_dtypes
import numpy as np
import pytest

import offramp
from support import checks, emulator, models

CUDA = checks.CUDA | {"require_full": True, "reproducible": True}
TYPES = {"float16": np.float16, "bfloat16": ml_dtypes.bfloat16, "float": np.float32}
BOUNDS = {"float16": 3e-3, "bfloat16": 2e-2, "float": 1e-5}

# The emulator multiplies in plain loops.
WIDTH, HIDDEN = (1088, 2016) if checks.HAS_GPU else (64, 96)
ROWS = (1, 2, 3, 7, 13, 32, 50, 150, 600) if checks.HAS_GPU else (1, 5)


class Format(NamedTuple):
    codes: type | None
    block: int = 0
    has_zero_points: bool = False


FORMATS = {
    "plain": Format(None),
    "uint4": Format(ml_dtypes.uint4, 32, has_zero_points=True),
    "int4": Format(ml_dtypes.int4, 32),
    "fp4": Format(ml_dtypes.float4_e2m1fn, 16),
    "int8": Format(np.int8),
    "int8 in blocks": Format(np.int8, 16, has_zero_points=True),
    "uint8": Format(np.uint8, has_zero_points=True),
    "fp8": Format(ml_dtypes.float8_e4m3fn),
}


def draw_codes(dtype, *shape):
    """Each finite code is as likely as any other."""
    bits = np.arange(16 if "4" in np.dtype(dtype).name.split("_")[0] else 256, dtype=np.uint8)
    codes = bits.view(dtype)[np.isfinite(bits.view(dtype).astype(np.float32))]
    return np.random.default_rng(shape).choice(codes, shape)


def weights(name, form, kind, columns, depth, transposed=False):
    """The text that makes them, its constants, and their values."""
    turned = (lambda x: np.ascontiguousarray(x.T)) if transposed else (lambda x: x)
    if form.codes is None:
        values = turned((models.floats(columns, depth) / depth**0.5).astype(TYPES[kind]))
        return "", {name: values}, values.astype(np.float32)
    block = form.block or depth
    codes = draw_codes(form.codes, columns, depth)
    zeros = draw_codes(form.codes, columns, depth // block)
    centred = codes.astype(np.float32)
    if form.has_zero_points:
        centred -= zeros.astype(np.float32).repeat(block, 1)
    scales = (1 + np.abs(models.floats(*zeros.shape))) / centred.std() / depth**0.5 / 2
    scales = scales.astype(TYPES[kind])
    values = (centred * scales.astype(np.float32).repeat(block, 1)).astype(TYPES[kind])
    tables = {"scales": scales} | ({"zeros": zeros} if form.has_zero_points else {})
    constants = {f"{name}_codes": turned(codes)}
    constants |= {
        f"{name}_{key}": turned(x) if form.block else x[:, 0] for key, x in tables.items()
    }
    settings = f"axis={int(bool(form.block) != transposed)}, block_size={form.block}"
    text = f"{name} = DequantizeLinear<{settings}>({', '.join(constants)})"
    return text, constants, turned(values.astype(np.float32))


def twins(text, kind, matrices, **vectors):
    """The model, and the same in float32 with its weights dequantized."""
    makers = " ".join(made for made, _, _ in matrices.values())
    constants = {name: x.astype(TYPES[kind]) for name, x in vectors.items()}
    wide = {name: x.astype(np.float32) for name, x in constants.items()}
    for name, (_, own, values) in matrices.items():
        constants |= own
        wide[name] = values
    return (
        models.model(text.replace("KIND", kind).replace("WEIGHTS", makers), 23, **constants),
        models.model(text.replace("KIND", "float").replace("WEIGHTS", ""), 23, **wide),
    )


@functools.cache
def gated_layer(form, kind, rows="rows"):
    text = f"""(KIND[{rows},{WIDTH}] x) => (KIND[{rows},{WIDTH}] y) {{
        WEIGHTS
        normal = RMSNormalization(x, gain)
        both = Gemm<transB=1>(normal, first, bias)
        gate, up = Split<axis=1, num_outputs=2>(both)
        opening = Sigmoid(gate)
        active = Mul(gate, opening)
        gated = Mul(active, up)
        down = MatMul(gated, second)
        y = Add(x, down)
    }}"""
    matrices = {
        "first": weights("first", FORMATS[form], kind, 2 * HIDDEN, WIDTH),
        "second": weights("second", FORMATS[form], kind, WIDTH, HIDDEN, transposed=True),
    }
    vectors = {"gain": 1 + models.floats(WIDTH) / 4, "bias": models.floats(2 * HIDDEN) / 4}
    return twins(text, kind, matrices, **vectors)


def run(model, calls):
    program = offramp.compile(model, **CUDA)
    reasons = [entry["reason"] for entry in program.report.to_dict()["quantized"]]
    assert not any(reasons)
    return [np.asarray(program(x)) for x in calls]


@functools.cache
def calls_of(form, kind, counts):
    calls = [models.floats(rows, WIDTH).astype(TYPES[kind]) for rows in counts]
    twin = gated_layer(form, kind)[1]
    return calls, [checks.onnx_runtime(twin, {"x": x.astype(np.float32)})[0] for x in calls]


def error_of(form, kind, counts=ROWS, variant="", rows="rows"):
    calls, expected = calls_of(form, kind, counts)
    model = gated_layer(form, kind, rows)[0]
    results = emulator.on_a_gpu(emulator.with_variant, variant, run, model, calls)
    return np.max(list(map(checks.relative_error, results, expected)))


def plan(model, capfd, target="sm90"):
    """Each step's operators, and its variants."""
    offramp.compile(model, **CUDA, target=target)
    steps = re.findall(r"a step does (.*) by one of: (.*)", capfd.readouterr().err)
    return [(operators.split(", "), variants.split(", ")) for operators, variants in steps]


@pytest.mark.parametrize("kind", TYPES)
@pytest.mark.parametrize("form", FORMATS)
def test_a_gated_layer_is_right(form, kind, full):
    if not full and list(FORMATS).index(form) % len(TYPES) != list(TYPES).index(kind):
        pytest.skip("the other pairs of types run with --full")
    assert error_of(form, kind) < BOUNDS[kind]


@pytest.mark.parametrize(("form", "kind"), [("plain", "float16"), ("uint4", "float")])
def test_one_fixed_row_is_right(form, kind):
    assert error_of(form, kind, counts=(1,), rows="1") < BOUNDS[kind]


@pytest.mark.parametrize("variant", ["plain", "dot products"])
def test_generated_kernels_read_packed_weights(variant):
    assert error_of("uint4", "float", counts=(3,), variant=variant) < BOUNDS["float"]


def test_a_call_may_have_no_rows():
    model = gated_layer("uint4", "float16")[0]
    (y,) = emulator.on_a_gpu(run, model, [np.zeros((0, WIDTH), np.float16)])
    assert y.shape == (0, WIDTH)


@pytest.mark.parametrize(
    ("form", "target"), [("plain", "sm90"), ("uint4", "sm90"), ("fp8", "sm80")]
)
def test_a_gated_layer_of_few_rows_is_two_kernels(form, target, debug_log, capfd):
    (first, variants), (second, _) = plan(gated_layer(form, "bfloat16")[0], capfd, target)
    assert {"reduce_mean", "product", "alternate", "sigmoid"} <= set(first)
    assert any(variant.endswith("with its norm") for variant in variants)
    assert second[-2:] == ["product", "add"]
    assert ("unpack" in first) == ("unpack" in second) == (form != "plain")


def sandwiched():
    """A norm of what the last layer gave, a residual that is wanted later, and the next norm."""
    text = f"""(KIND[rows,{WIDTH}] x) => (KIND[rows,{WIDTH}] y) {{
        WEIGHTS
        tamed = RMSNormalization(x, gain)
        residual = Add(x, tamed)
        normal = LayerNormalization(residual, gain, shift)
        up = Gemm<transB=1>(normal, first)
        down = Gemm<transB=1>(up, second)
        y = Add(residual, down)
    }}"""
    matrices = {
        "first": weights("first", FORMATS["plain"], "float16", HIDDEN, WIDTH),
        "second": weights("second", FORMATS["plain"], "float16", WIDTH, HIDDEN),
    }
    vectors = {"gain": 1 + models.floats(WIDTH) / 4, "shift": models.floats(WIDTH, seed=1)}
    return twins(text, "float16", matrices, **vectors)


def test_a_product_also_stores_the_residual_of_its_norm(debug_log, capfd):
    model, twin = sandwiched()
    assert ["product" in operators for operators, _ in plan(model, capfd)] == [True, True]
    calls = [models.floats(rows, WIDTH).astype(np.float16) for rows in ROWS]
    for x, y in zip(calls, emulator.on_a_gpu(run, model, calls), strict=True):
        (expected,) = checks.onnx_runtime(twin, {"x": x.astype(np.float32)})
        assert checks.relative_error(y, expected) < BOUNDS["float16"]


def test_a_norm_of_many_rows_stays_a_kernel_of_its_own(debug_log, capfd):
    steps = plan(gated_layer("plain", "float16", "600")[0], capfd)
    assert ["product" in operators for operators, _ in steps] == [False, True, True]
    assert not any("stream" in variant for _, variants in steps for variant in variants)


def test_one_row_reads_weights_that_are_inputs_with_no_copy(debug_log, capfd):
    text = "(float16[1,1024] x, float16[{},1024] w) => (y) {{ y = Gemm<transB=1>(x, w) }}"
    for columns, work in ((4096, "product"), (4099, "reduce_sum")):
        ((operators, _),) = plan(models.model(text.format(columns)), capfd)
        assert work in operators


@checks.needs_gpu
@pytest.mark.parametrize("form", ["plain", "uint4", "fp8"])
def test_every_variant(form, full, debug_log, capfd):
    steps = plan(gated_layer(form, "float16")[0], capfd, target="")
    offramp.set_log_level("warning")
    names = sorted({name for _, variants in steps for name in variants})
    names = [name for name in names if "stream" in name] + ["wgmma 64x64 by 2", "cuBLASLt 0"]
    errors = {name: error_of(form, "float16", variant=name) for name in names[:: 1 if full else 15]}
    assert not {name: error for name, error in errors.items() if not error < BOUNDS["float16"]}


def tied(form, gathers_codes, words):
    """An embedding whose table is the output layer's too."""
    table = weights("table", FORMATS[form], "float16", words, WIDTH)
    text = """(int64[rows] x) => (KIND[rows,?] y) {
        WEIGHTS
        embedded = Gather(table, x)
        y = Gemm<transB=1>(embedded, table)
    }"""
    model, twin = twins(text, "float16", {"table": table})
    if gathers_codes:
        gathers = """codes = Gather(table_codes, x)
            scales = Gather(table_scales, x)
            embedded = DequantizeLinear<axis=1, block_size=32>(codes, scales)"""
        text = text.replace("embedded = Gather(table, x)", gathers)
        model = twins(text, "float16", {"table": table})[0]
    return model, twin


@pytest.mark.parametrize(("form", "gathers_codes"), [("fp8", 0), ("uint4", 0), ("int4", 1)])
def test_an_embedding_reads_the_packed_table(form, gathers_codes):
    model, twin = tied(form, gathers_codes, words=203)
    x = np.int64([0, 202, -1, 77, 8])
    (y,) = emulator.on_a_gpu(run, model, [x])
    assert checks.relative_error(y, checks.onnx_runtime(twin, {"x": x})[0]) < BOUNDS["float16"]


def bytes_held(model):
    before = emulator.memory_in_use()
    program = offramp.compile(model, **CUDA, shapes={"x": (1,)})
    program(np.int64([3]))
    return emulator.memory_in_use() - before


def test_a_packed_table_is_held_once_and_packed():
    words = (8 << 20) // WIDTH
    small, large = (tied("int4", False, count)[0] for count in (32, words))
    held = emulator.emulated(bytes_held, large) - emulator.emulated(bytes_held, small)
    assert held < words * WIDTH * 0.8
