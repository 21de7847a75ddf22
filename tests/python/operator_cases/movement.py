import numpy as np

from support.cases import Case
from support.models import floats

END = 2**63 - 1


def ints(**lists):
    return {name: np.array(values, np.int64) for name, values in lists.items()}


def blocks_to_depth(x):
    n, c, h, w = x.shape
    blocks = x.reshape(n, c, h // 2, 2, w // 2, 2).transpose(0, 1, 3, 5, 2, 4)
    return [blocks.reshape(n, c * 4, h // 2, w // 2)]


CASES = [
    Case(
        "reshape_with_open_and_copied_extents",
        """(float[N,16,38,38] x, float[T] t) => (a, b, c, d) {
            a = Reshape(x, copy_then_open)
            b = Reshape(x, open_first)
            flat = Flatten<axis=-2>(x)
            c = Transpose(flat)
            length = Shape(t)
            computed = Concat<axis=0>(one, length, open)
            d = Reshape<allowzero=1>(t, computed)
        }""",
        weights=ints(copy_then_open=[0, 4, -1], open_first=[-1, 0, 19], one=[1], open=[-1]),
    ),
    Case(
        "reshape_to_a_run_time_shape",
        "(float[N,4,6] x, int64[3] shape) => (y) { r = Reshape(x, shape) y = Relu(r) }",
        inputs=ints(shape=[0, -1, 3]),
        falls_back="depend on the data",
    ),
    Case(
        "movement_in_opset_7",
        """(float[N,1,6,1] x) => (a, b, c, d, e) {
            a = Squeeze<axes=[3,1]>(x)
            b = Unsqueeze<axes=[0,3]>(a)
            c = Slice<starts=[1,-4], ends=[1000,-1], axes=[0,2]>(x)
            d, e = Split<axis=2, split=[2,4]>(x)
        }""",
        opset=7,
    ),
    Case(
        "squeeze_and_unsqueeze_on_run_time_axes",
        """(float[N,1,M,1] x, int64[2] drop, int64[3] add) => (a, b) {
            a = Squeeze(x, drop)
            b = Unsqueeze(a, add)
        }""",
        inputs=ints(drop=[-1, 1], add=[4, 0, -3]),
        falls_back="depend on the data",
    ),
    Case(
        "concat_on_a_negative_axis",
        """(float[10,1] a, float[10,2] b, float[10,0] empty, float[10,T] c) => (y, z) {
            y = Concat<axis=-1>(a, b)
            z = Concat<axis=-1>(c, empty, b, c)
        }""",
    ),
    Case(
        "split_by_count_and_by_lengths",
        """(float[N,H] x) => (a, b, c, d, e) {
            a, b, c = Split<axis=-1, num_outputs=3>(x)
            width = Shape<start=1>(x)
            rest = Sub(width, two)
            lengths = Concat<axis=0>(two, rest)
            d, e = Split<axis=1>(x, lengths)
        }""",
        weights=ints(two=[2]),
    ),
    Case(
        "slices_of_varying_extents",
        """(float[H,W] x) => (strided, backwards, beyond, nothing, tail) {
            strided = Slice(x, s0, e0, both, steps)
            backwards = Slice(x, s1, e1, both, back)
            beyond = Slice(x, s2, e2)
            nothing = Slice(x, e3, s3)
            tail = Slice(x, s4, e4, s4)
        }""",
        weights=ints(s0=[1, -7], e0=[-1, END], s1=[END, -2], e1=[-END, 1], s2=[-99, 3], e2=[99, 10])
        | ints(s3=[2], e3=[5], s4=[-1], e4=[END], both=[1, 0], steps=[2, 3], back=[-1, -3]),
    ),
    Case(
        "slice_of_a_table_by_a_size",
        """(float[N,T,768] x) => (y) {
            length = Shape<start=1, end=2>(x)
            rows = Slice(table, zero, length, one)
            y = Add(x, rows)
        }""",
        weights={"table": floats(1, 512, 768)} | ints(zero=[0], one=[1]),
    ),
    Case(
        "slice_with_run_time_bounds",
        """(float[H,3,W] x, int32[2] starts, int32[2] ends, int32[2] axes, int32[2] steps) => (y) {
            y = Slice(x, starts, ends, axes, steps)
        }""",
        inputs={
            name: np.int32(values)
            for name, values in {
                "starts": [-2, 1],
                "ends": [-100, 100],
                "axes": [-1, 0],
                "steps": [-2, 3],
            }.items()
        },
        falls_back="depend on the data",
    ),
    Case(
        "roll_and_flip",
        """(float[N,T] x) => (rolled, flipped) {
            tail = Slice(x, shift, end, last)
            head = Slice(x, zero, shift, last)
            rolled = Concat<axis=1>(tail, head)
            flipped = Slice(x, last, start, last, last)
        }""",
        weights=ints(shift=[-2], end=[END], zero=[0], last=[-1], start=[-END]),
        oracle=lambda x: [np.roll(x, 2, 1), np.flip(x, 1)],
    ),
    Case(
        "expand_and_tile",
        """(float[N,1,3] x, bool[T] flags, int64[2,1,2,2,2] many) => (a, b, c, d, e) {
            a = Expand(x, wider)
            length = Shape(flags)
            shape = Concat<axis=0>(length, one)
            b = Expand(x, shape)
            repeats = Concat<axis=0>(two, length, two)
            c = Tile(x, repeats)
            d = Tile(flags, two)
            e = Tile(many, twice)
        }""",
        weights=ints(wider=[2, 1, 4, 1], one=[1], two=[2], twice=[2] * 5),
    ),
    Case(
        "depth_and_space",
        """(float[N,8,H,W] x) => (a, b, c) {
            a = DepthToSpace<blocksize=2>(x)
            b = DepthToSpace<blocksize=2, mode="CRD">(x)
            c = SpaceToDepth<blocksize=2>(b)
        }""",
    ),
    Case(
        "space_to_depth_by_channel",
        '(float[N,3,4,6] x) => (y) { y = SpaceToDepth<blocksize=2, mode="CRD">(x) }',
        opset=28,
        oracle=blocks_to_depth,
    ),
    Case(
        "reverse_sequence",
        """(float[T,3,2] x, float[3,T] batch_first, int64[3] lengths) => (a, b) {
            a = ReverseSequence(x, lengths)
            b = ReverseSequence<batch_axis=0, time_axis=1>(batch_first, lengths)
        }""",
        inputs=ints(lengths=[5, 1, 3]),
    ),
    *(
        Case(
            f"movement_of_{dtype}",
            f"""({dtype}[N,4,3] x) => (joined, padded, picked, written, peak, top, where) {{
                turned = Transpose<perm=[0,2,1]>(x)
                flat = Flatten(turned)
                part = Slice(flat, one, nine, one)
                twice = Tile(part, repeats)
                joined = Concat<axis=1>(flat, twice)
                padded = Pad(flat, pads, fill)
                picked = Gather<axis=1>(x, at)
                first = Slice(flat, zero, one)
                written = ScatterND(flat, last_row, first)
                peak = ReduceMax(x, one)
                top, where = TopK(flat, nine)
            }}""",
            weights=ints(zero=[0], one=[1], nine=[9], repeats=[1, 2], pads=[0, 1, 1, 0])
            | ints(at=[-1, 0], last_row=[[-1]])
            | {"fill": np.array(200).astype(dtype)},
            inputs={"x": (np.arange(24).reshape(2, 4, 3) * 37).astype(dtype)},
        )
        for dtype in ("int8", "uint8")
    ),
    Case(
        "rank_above_eight",
        """(float[N,384] x) => (y) {
            high = Reshape(x, ten_axes)
            turned = Transpose<perm=[0,7,8,9,3,1,2,4,5,6]>(high)
            peak = ReduceMax(turned, axes)
            centred = Sub(turned, peak)
            part = Slice(centred, one, end, three)
            joined = Concat<axis=3>(part, turned)
            y = Flatten(joined)
        }""",
        weights=ints(ten_axes=[-1, 2, 2, 1, 2, 2, 2, 2, 2, 3], axes=[4, 5, 6, 9])
        | ints(one=[1], end=[END], three=[3]),
    ),
]
