import ml_dtypes
import numpy as np

from support.cases import Case

EDGES = np.array([-np.inf, -500, -1.5, -0.0, 0.5, 2.5, 460, np.inf, np.nan], np.float32)


def every_pair(dtype):
    """A column and a row of the type's awkward values."""
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    values = {low, low + 1, -37, -2, -1, 0, 1, 2, 7, 8, 31, 32, 62, 63, 64, high // 3, high}
    row = np.array(sorted(value for value in values if value >= low), dtype)
    return {"x": row[:, None], "y": row[None]}


def pair_case(name, dtype, outputs, oracle, **settings):
    count = len(every_pair(dtype)["x"])
    names = [f"out{index}" for index in range(len(outputs))]
    nodes = " ".join(f"{result} = {node}" for result, node in zip(names, outputs, strict=True))
    text = f"({dtype}[{count},1] x, {dtype}[1,{count}] y) => ({', '.join(names)}) {{ {nodes} }}"
    return Case(
        f"{name}_{dtype}", text, opset=28, inputs=every_pair(dtype), oracle=oracle, **settings
    )


def bitwise_case(dtype, **settings):
    nodes = [f"Bitwise{op}(x, y)" for op in ("And", "Or", "Xor")] + ["BitwiseNot(x)"]
    nodes += [f'BitShift <direction = "{side}"> (x, y)' for side in ("LEFT", "RIGHT")]
    return pair_case(
        "bitwise", dtype, nodes, lambda x, y: [x & y, x | y, x ^ y, ~x, x << y, x >> y], **settings
    )


def wrapping_case(dtype):
    nodes = ["Add(x, y)", "Sub(x, y)", "Mul(x, y)", "Max(x, y)", "LessOrEqual(x, y)", "Abs(x)"]
    nodes += ["Sub(out0, out2)", "Where(out4, x, y)"]

    def oracle(x, y):
        chained = (x + y) - x * y
        return [x + y, x - y, x * y, np.maximum(x, y), x <= y, abs(x), chained, np.minimum(x, y)]

    return pair_case("wrapping", dtype, nodes, oracle)


def integer_power(x, y):
    whole = np.power(x, np.where(y < 0, y & 1, y))
    return [np.where((y < 0) & ((x < -1) | (x > 1) | (x == 0)), 0, whole)]


def powers_of_two(x):
    exponents = np.log2(x.astype(float))
    held = exponents.clip(-127, 127)
    nearest = np.where(held == exponents, np.floor(held - np.log2(1.5)) + 1, np.nan)
    return [np.exp2(e).astype(np.float32) for e in (np.ceil(held), np.floor(held), nearest)]


CASES = [
    *map(bitwise_case, ["int8", "uint8", "int32", "int64"]),
    bitwise_case("uint64", falls_back="TensorRT has no uint64"),
    *map(wrapping_case, ["int8", "uint8"]),
    pair_case("power", "int32", ["Pow(x, y)"], integer_power),
    Case(
        "power_with_mixed_types",
        """(int64[N,3] i, float16[N,3] h) => (cube, odd, root) {
            cube = Pow(i, three)  s = Sign(h)  odd = Pow(s, large)  a = Abs(h)  root = Pow(a, half)
        }""",
        weights={"three": np.int32(3), "large": np.int64(2049), "half": np.float32(0.5)},
        oracle=lambda i, h: [i**3, np.sign(h), np.sqrt(abs(h))],
    ),
    Case(
        "integer_division",
        """(int32[4] x) => (truncated, floored, mod, rem) {
            truncated = Div(x, two)  mod = Mod(x, two)  rem = Mod <fmod = 1> (x, two)
            even = Sub(x, mod)  floored = Div(even, two)
        }""",
        weights={"two": np.int32(2)},
        inputs={"x": np.array([-7, -1, 0, 7], np.int32)},
        oracle=lambda x: [np.int32(x / 2), x // 2, x % 2, np.fmod(x, 2)],
    ),
    Case(
        "integer_division_around_a_fallback",
        """(int32[4] x) => (y) {
            mod = Mod(x, two)  even = Sub(x, mod)  floored = Div(even, two)
            short = Cast <to = 5> (floored)  back = Cast <to = 6> (short)  y = Div(back, two)
        }""",
        weights={"two": np.int32(2)},
        inputs={"x": np.array([-7, -1, 0, 7], np.int32)},
        falls_back="TensorRT has no int16",
    ),
    Case(
        "large_integers_pass_through_no_float",
        "(int64[2] x) => (mod, quotient) { mod = Mod(x, prime)  quotient = Div(x, prime) }",
        weights={"prime": np.int64(196613)},
        inputs={"x": np.array([5950571286963681280, -5950571286963681281])},
        oracle=lambda x: [x % 196613, np.sign(x) * (abs(x) // 196613)],
    ),
    Case(
        "remainder_of_floats",
        "(float[3] x, float[N,3] y) => (z) { z = Mod <fmod = 1> (x, y) }",
        inputs={"x": np.array([1e30, -7.5, 3e9], np.float32)},
        falls_back="no exact remainder of floats",
    ),
    Case(
        "variadic_with_broadcasting",
        """(float[N,1,3] a, float[M,1] b, float c) => (sum, mean, least, most) {
            sum = Sum(a, b, c)  mean = Mean(a, b, c)  least = Min(a, b, c)  most = Max(c)
        }""",
        oracle=lambda a, b, c: [a + b + c, (a + b + c) / 3, np.minimum(np.minimum(a, b), c), c],
    ),
    Case(
        "clip_with_every_kind_of_bound",
        """(float[N,7] x, float given) => (none, below, above, both, crossed) {
            none = Clip(x)  below = Clip(x, given)  above = Clip(x, "", high)
            both = Clip(x, low, given)  crossed = Clip(x, high, low)
        }""",
        weights={"low": np.float32(-0.5), "high": np.float32(0.25)},
    ),
    Case(
        "clip_by_attributes",
        """(float[N,7] x) => (y, z) {
            y = Clip <min = -0.5, max = 0.5> (x)  z = Clip <max = 0.0> (x)
        }""",
        opset=7,
    ),
    Case(
        "tests_of_special_values",
        """(float[9] x) => (nan, inf, up, down, at_most, same, truth) {
            nan = IsNaN(x)  inf = IsInf(x)  up = IsInf <detect_negative = 0> (x)
            down = IsInf <detect_positive = 0> (x)  at_most = LessOrEqual(x, half)
            same = Equal(nan, inf)  truth = Cast <to = 9> (x)
        }""",
        weights={"half": np.float32(0.5)},
        inputs={"x": EDGES},
    ),
    Case(
        "casts_through_bytes_wrap",
        """(int64[5] i, float[N,3] x, uint8[N] u) => (signed, unsigned, back, cut, real, bits) {
            signed = Cast <to = 3> (i)  unsigned = Cast <to = 2> (i)
            back = Cast <to = 7> (unsigned)  cut = Cast <to = 3> (x)  real = Cast <to = 10> (u)
            bits = BitCast <to = 2> (signed)
        }""",
        opset=26,
        inputs={"i": np.array([-129, -1, 200, 256, 2**40 + 130])},
        oracle=lambda i, x, u: [
            *(i.astype("i1"), i.astype("u1"), i % 256),
            *(x.astype("i1"), u.astype("f2"), i.astype("u1")),
        ],
    ),
    Case(
        "cast_through_float8_saturates",
        "(float[9] x) => (y) { narrow = Cast <to = 17> (x)  y = Cast <to = 1> (narrow) }",
        inputs={"x": EDGES},
        oracle=lambda x: [x.clip(-448, 448).astype(ml_dtypes.float8_e4m3fn).astype(np.float32)],
    ),
    Case(
        "cast_to_powers_of_two",
        """(float[8] x) => (up, down, nearest) {
            a = Cast <to = 24> (x)  b = Cast <to = 24, round_mode = "down"> (x)
            c = Cast <to = 24, round_mode = "nearest", saturate = 0> (x)
            up = Cast <to = 1> (a)  down = Cast <to = 1> (b)  nearest = Cast <to = 1> (c)
        }""",
        opset=24,
        inputs={"x": np.array([1e-42, 0.3, 1, 1.4, 1.6, 3e38, np.inf, np.nan], np.float32)},
        oracle=powers_of_two,
        falls_back="TensorRT has no float64",
    ),
]
