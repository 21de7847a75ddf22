"""Bad operands of the operators that move, index, reduce and select are refused with a reason."""

import numpy as np
import pytest

import offramp
from support import checks, models

# The nodes, on a float x of shape [2, 3]; their other operands; a part of the message.
BAD_OPERANDS = [
    ("y = Reshape(x, a)", [[4, 2]], "element counts"),
    ("y = Reshape(x, a)", [[-1, -1]], "more than one -1|element counts"),
    ("y = Reshape(x, a)", [[-2, -3]], "extent of a reshape|must lie in"),
    ("y = Reshape<allowzero=1>(x, a)", [[0, -1]], "any extent|element counts"),
    ("y = Squeeze(x, a)", [[0]], "squeezed axis|element counts"),
    ("y = Unsqueeze(x, a)", [[1, -3]], "distinct"),
    ("y = Expand(x, a)", [[2, 2]], "extents"),
    ("y = Tile(x, a)", [[2]], "cannot be repeated"),
    ("y = Tile(x, a)", [[1, -1]], "extent of a broadcast|must lie in"),
    ("y = Slice(x, a, b, c, d)", [[0], [1], [0], [0]], "step on axis 0 is 0|zero"),
    ("y = Slice(x, a, b, c)", [[0], [1], [2]], "out of range|in range"),
    ("y = Slice(x, a, b)", [[0, 0], [1]], "2 axes, but 1 entries"),
    ("y, z = Split<axis=1>(x, a)", [[1, 1]], "lengths of the parts"),
    ("y, z = Split<axis=1>(x, a)", [[4, -1]], "slice|must lie in"),
    ("y, z = Split<axis=1>(x)", [], "lengths of the parts"),
    ("y = Transpose<perm=[0,0]>(x)", [], "not an order"),
    ("y = DepthToSpace<blocksize=2>(x)", [], "rank 4"),
    ("r = Reshape(x, a) y = SpaceToDepth<blocksize=2>(r)", [[1, 1, 2, 3]], "blocks|counts"),
    ("r = Reshape(x, a) y = DepthToSpace<blocksize=0>(r)", [[1, 1, 2, 3]], "positive"),
    ("y = ReverseSequence(x, a)", [[1, 3, 1]], "out of range"),
    ("y = Pad(x, a)", [[1, 1]], "needs 4 pads"),
    ("y = Pad(x, a)", [[-2, 0, -1, 0]], "padded extent|slice"),
    ('y = Pad<mode="edge">(x, a)', [[-2, 0, 1, 0]], "padding with the input's values"),
    ('y = Pad<mode="mirror">(x, a)', [[0, 0, 0, 0]], "is not one of"),
    ("y = Gather(x, a)", [[2]], "index 2 is out of range"),
    ("y = GatherElements(x, a)", [[[0, 0, 0, 0]]], "extent of indices"),
    ("y = GatherND(x, a)", [[0, 3]], "index 3 is out of range"),
    ("y = GatherND(x, a)", [[0, 0, 0]], "cannot take 3 coordinates"),
    ("y = GatherND<batch_dims=-1>(x, a)", [[0]], "batch axes"),
    ("y = ScatterND(x, a, x)", [[[0], [-3]]], "index -3 is out of range"),
    ("y = ScatterND(x, a, x)", [[[0]]], "extents of an operand"),
    ("y = ScatterElements(x, a, x)", [[[0, 0, 0], [1, 1, 2]]], "index 2 is out of range"),
    ("y = TensorScatter<axis=1>(x, x, a)", [[0, 1]], "index 3 is out of range"),
    ("y = TensorScatter(x, x)", [], "along axis 0"),
    ("y = OneHot(x, a, b)", [-1, [0, 1]], "length of a range|must lie in"),
    ("y = Trilu(a)", [[1, 2]], "needs matrices"),
    ("y = ReduceSum(x, a)", [[2]], "out of range|in range"),
    ("y = ReduceSum(x, a)", [[1, -1]], "distinct"),
    ("y = CumSum(x, a)", [[0, 1]], "one axis"),
    ("e = Slice(x, a, a) y = ArgMax(e)", [[0]], "searched axis"),
    ("y = Range(a, b, a)", [0, 5], "step is 0|zero"),
    ("y = EyeLike(a)", [[1, 2]], "must be a matrix"),
    ("y, i = TopK(x, a)", [[4]], "elements to keep"),
    ("y = Compress(x, a)", [[0, 0, 0, 0, 0, 0, 1]], "index 6 is out of range"),
    ("y = NonMaxSuppression(x, x)", [], "rank 3"),
    ("y = RandomUniformLike<low = 2.0>(x)", [], "its range is from 2 to 1"),
]


@pytest.mark.parametrize("at_run_time", [False, True], ids=["constant", "input"])
@pytest.mark.parametrize(("nodes", "operands", "message"), BAD_OPERANDS)
def test_bad_operands(nodes, operands, message, at_run_time):
    arrays = {name: np.array(values) for name, values in zip("abcd", operands, strict=False)}
    inputs, weights = (arrays, {}) if at_run_time else ({}, arrays)
    declared = "".join(
        f", int64{list(x.shape) if x.ndim else ''} {name}" for name, x in inputs.items()
    )
    model = models.model(f"(float[2,3] x{declared}) => (y) {{ {nodes} }}", 24, **weights)
    with pytest.raises(offramp.Error, match=message):
        offramp.compile(model, **checks.CPU).run({"x": models.floats(2, 3)} | inputs)


@pytest.mark.parametrize("target", ["count, open", "count, count, three"])
def test_an_extent_that_comes_to_zero_is_refused_where_onnx_would_copy_another(target):
    model = models.model(
        f"""(float[3, n, n] x) => (y) {{
            count = Shape<start = 2>(x)
            target = Concat<axis = 0>({target})
            y = Reshape(x, target)
        }}""",
        open=[-1],
        three=[3],
    )
    program = offramp.compile(model, backends=["reference"])
    assert len(program(models.floats(3, 2, 2))) == 2
    with pytest.raises(offramp.Error, match=r"at least 1|must not come to 0"):
        program(models.floats(3, 0, 0))
