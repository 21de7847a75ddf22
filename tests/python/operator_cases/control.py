import numpy as np

from support.cases import Case
from support.models import floats

YES, NO = np.array(True), np.array(False)


def padded_sums(first, x, lengths):
    last, sums = first.copy(), np.zeros_like(x)
    for member, length in enumerate(lengths):
        for time, row in enumerate(x[member, :length][::-1]):
            last[member] += row
            sums[member, time] = last[member]
    return [last, sums]


CASES = [
    Case(
        "if_with_captures",
        """(float[N,4] x, bool yes, bool[1] no) => (a, b, c) {
            e = Exp(x)
            a, b = If<
                then_branch = t () => (p, q) { p = MatMul(e, w) q = Softmax(x) },
                else_branch = f () => (p, q) { p = Neg(x) q = Identity(e) }>(yes)
            c = If<
                then_branch = t () => (p) { p = Sqrt(e) },
                else_branch = f () => (p) { s = Shape(x) p = ConstantOfShape(s) }>(no)
        }""",
        weights={"w": floats(4, 4)},
        inputs={"yes": YES, "no": np.array([False])},
    ),
    Case(
        "if_nested_on_a_size_and_on_data",
        """(float[N,4] x) => (y) {
            n = Size(x)
            many = Greater(n, four)
            y = If<
                then_branch = t () => (p) {
                    sum = ReduceSum<keepdims=0>(x)
                    low = Less(sum, zero)
                    p = If<then_branch = t () => (q) { q = Abs(x) },
                           else_branch = f () => (q) { q = Mul(x, sum) }>(low)
                },
                else_branch = f () => (p) { p = Tanh(x) }>(many)
        }""",
        weights={"four": np.int64(4), "zero": np.float32(0)},
    ),
    Case(
        "if_with_a_constant_condition",
        """(float[N,4] x) => (y) {
            y = If<then_branch = t () => (p) { p = Flatten<axis=0>(x) },
                   else_branch = f () => (p) { p = ReduceSum<keepdims=0>(x) }>(no)
        }""",
        weights={"no": NO},
    ),
    Case(
        "if_with_a_condition_that_folds_late",
        """(float[N,4] x) => (y) {
            top = ReduceMax<keepdims=0>(w)
            positive = Greater(top, zero)
            y = If<then_branch = t () => (p) { p = Exp(x) },
                   else_branch = f () => (p) { p = Sin(x) }>(positive)
        }""",
        weights={"w": floats(5000), "zero": np.float32(0)},
    ),
    Case(
        "if_whose_branches_differ_in_shape",
        """(float[N,4] x, bool c) => (y) {
            z = If<then_branch = t () => (p) { p = Concat<axis=0>(x, x) },
                   else_branch = f () => (p) { p = Transpose(x) }>(c)
            y = Exp(z)
        }""",
        falls_back="sizes that depend on the data",
    ),
    Case(
        "if_whose_other_branch_would_not_fit",
        """(float[N] x, float[T] other, bool c) => (y) {
            y = If<then_branch = t () => (p) { p = Add(x, other) },
                   else_branch = f () => (p) { p = Neg(x) }>(c)
        }""",
        inputs={"c": NO},
        falls_back="which an engine cannot check",
    ),
    Case(
        "if_whose_body_holds_float64",
        """(float[N] x, bool c) => (y) {
            e = Exp(x)
            z = If<then_branch = t () => (p) { d = Cast<to=11>(e) r = Sqrt(d) p = Cast<to=1>(r) },
                   else_branch = f () => (p) { p = Neg(e) }>(c)
            y = Tanh(z)
        }""",
        inputs={"c": YES},
        falls_back='it holds node "d" (Cast), and TensorRT has no float64',
    ),
    Case(
        "loop_counted_by_a_size",
        """(float[T,4] x, float[4] first) => (last, rows, numbers) {
            shape = Shape<end=1>(x)
            count = Squeeze(shape)
            last, rows, numbers = Loop<body = b (int64 i, bool c, float[4] s) => (go, t, u, j) {
                go = Identity(c)
                row = Gather(x, i)
                mixed = MatMul(s, w)
                t = Add(mixed, row)
                u = Gelu(t)
                j = Mul(i, count)
            }>(count, yes, first)
        }""",
        weights={"w": floats(4, 4) / 2, "yes": YES},
    ),
    Case(
        "loop_that_stops_on_the_data",
        """(float[N,4] x, int64 limit) => (y, z) {
            start = Abs(x)
            y = Loop<body = b (int64 i, bool c, float[N,4] s) => (go, t) {
                t = Add(s, s)
                top = ReduceMax<keepdims=0>(t)
                go = Less(top, bound)
            }>("", yes, start)
            z = Loop<body = b (int64 i, bool c, float[N,4] s) => (go, t) {
                t = Cos(s)
                go = Identity(c)
            }>(limit, "", x)
        }""",
        weights={"bound": np.float32(100), "yes": YES},
    ),
    Case(
        "loop_with_a_branch_inside",
        """(float[N,4] x) => (y) {
            y = Loop<body = b (int64 i, bool c, float[N,4] s) => (go, t) {
                go = Identity(c)
                early = Less(i, two)
                t = If<then_branch = t () => (p) { p = Add(s, x) },
                       else_branch = f () => (p) { p = Sin(s) }>(early)
            }>(four, "", x)
        }""",
        weights={"two": np.int64(2), "four": np.int64(4)},
    ),
    Case(
        "loop_within_a_branch_within_a_loop",
        """(float[N,4] x) => (y, z, rows) {
            y, z, rows = Loop<body = b (int64 i, bool c, float[N,4] s, float[N,4] r) => (
                go, t, u, v
            ) {
                go = Identity(c)
                t = Sin(r)
                early = Less(i, two)
                u = If<else_branch = f () => (p) { p = LogSoftmax(s) },
                    then_branch = t () => (p) {
                        p = Loop<body = b (int64 j, bool k, float[N,4] a) => (on, e) {
                            on = Identity(k)
                            e = Add(a, s)
                        }>(two, "", s)
                    }>(early)
                v = Mul(t, u)
            }>(four, "", x, x)
        }""",
        weights={"two": np.int64(2), "four": np.int64(4)},
    ),
    Case(
        "loop_with_as_many_rows_as_the_data_says",
        """(float[N] x) => (y) {
            start = Abs(x)
            last, rows = Loop<body = b (int64 i, bool c, float[N] s) => (go, t, u) {
                t = Add(s, s)
                u = Neg(t)
                top = ReduceMax<keepdims=0>(t)
                go = Less(top, bound)
            }>(huge, yes, start)
            y = Add(rows, last)
        }""",
        weights={"bound": np.float32(100), "yes": YES, "huge": np.int64(2**63 - 1)},
        falls_back="sizes that depend on the data",
    ),
    Case(
        "loop_whose_state_grows",
        """(float[1,N] x) => (y) {
            grown = Loop<body = b (int64 i, bool c, float[?,N] s) => (go, t) {
                next = Sin(s)
                t = Concat<axis=0>(s, next)
                n = Shape<end=1>(t)
                go = Less(n, eight)
            }>("", yes, x)
            y = Reshape(grown, shape)
        }""",
        weights={"yes": YES, "eight": np.array([8]), "shape": np.array([2, 4, -1])},
        falls_back="sizes that depend on the data",
    ),
    Case(
        "loop_that_never_runs",
        """(float[3] x, bool start) => (y, rows) {
            y, rows = Loop<body = b (int64 i, bool c, float[3] s) => (go, t, u) {
                go = Identity(c)
                t = Exp(s)
                u = Neg(s)
            }>(three, start, x)
        }""",
        weights={"three": np.int64(3)},
        inputs={"start": NO},
        oracle=lambda x, start: [x, np.zeros((0, 3), np.float32)],
        falls_back="sizes that depend on the data",
    ),
    Case(
        "scan_along_any_axis_in_either_direction",
        """(float[N,T,4] x, float[T,4] v, float[N,4] first) => (last, a, b) {
            last, a, b = Scan<num_scan_inputs=2, scan_input_axes=[-2, 0],
                scan_input_directions=[1, 0], scan_output_axes=[1, -1],
                scan_output_directions=[0, 1],
                body = b (float[N,4] s, float[N,4] p, float[4] q) => (t, u, w) {
                    scaled = Mul(p, q)
                    t = Add(s, scaled)
                    u = Tanh(t)
                    w = Sub(s, q)
                }>(first, x, v)
        }""",
    ),
    Case(
        "scan_whose_body_is_decomposed",
        """(float[T,N,4] x) => (y) {
            y = Scan<num_scan_inputs=1, body = b (float[N,4] row) => (u) {
                u = RMSNormalization(row, scale)
            }>(x)
        }""",
        weights={"scale": floats(4)},
        opset=23,
    ),
    Case(
        "scan_within_a_scan",
        """(float[M,T,2] x, float[2] first) => (last, all) {
            last, all = Scan<num_scan_inputs=1, body = b (float[2] s, float[T,2] rows) => (t, u) {
                t, u = Scan<num_scan_inputs=1, body = c (float[2] a, float[2] row) => (e, f) {
                    d = Add(a, row)
                    e = Mul(d, first)
                    f = Sub(e, s)
                }>(s, rows)
            }>(first, x)
        }""",
        opset=9,
    ),
    Case(
        "scan_of_a_batch_with_lengths",
        """(float[3,2] first, float[3,T,2] x, int64[3] lengths) => (last, sums) {
            last, sums = Scan<num_scan_inputs=1, directions=[1],
                body = b (float[2] s, float[2] row) => (t, u) {
                    t = Add(s, row)
                    u = Identity(t)
                }>(lengths, first, x)
        }""",
        opset=8,
        inputs={"lengths": np.array([5, 2, 0])},
        oracle=padded_sums,
    ),
]
