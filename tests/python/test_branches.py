"""An If whose branches differ in rank, or one of whose branches does not suit the shapes."""

import numpy as np
import onnx.parser
import pytest

import offramp
from support import calls, checks, models
from support.models import floats

NUMBERS = {"zero": np.array([0]), "one": np.array([1]), "last": np.array([-1])}


def squeezed(result, x, axis):
    """As PyTorch's older exporter writes `x.squeeze(axis)`."""
    return f"""
        {result}_shape = Shape({x})
        {result}_extent = Gather({result}_shape, {axis})
        {result}_is_one = Equal({result}_extent, one)
        {result} = If<then_branch = t () => (p) {{ p = Squeeze({x}, {axis}) }},
                      else_branch = f () => (q) {{ q = Identity({x}) }}>({result}_is_one)
    """


def detector(axis="T"):
    """Only a length that the convolution makes 1 suits what follows."""
    return models.model(
        f"""(float[N,2,{axis}] x) => (y) {{
            frames = Conv<strides=[4]>(x, filters)
            {squeezed("frame", "frames", "last")}
            y = Gemm(frame, weights)
        }}""",
        filters=floats(3, 2, 4),
        weights=floats(3, 5),
        **NUMBERS,
    )


@checks.on_each_backend
def test_a_squeeze_that_the_rest_of_the_model_needs(backend):
    calls.check(backend, detector(), [{"x": floats(n, 2, t)} for n, t in [(1, 4), (3, 7)]])


def test_that_leaves_one_engine_and_refuses_other_lengths():
    feeds = [{"x": floats(2, 2, 5)}]
    expected = [checks.onnx_runtime(detector(), feeds[0])]
    program = checks.check_on_tensorrt(detector(), feeds, expected)
    with pytest.raises(offramp.Error, match=r"takes 4\.\.7 on axis 2"):
        program.run({"x": floats(1, 2, 8)})


@checks.on_each_backend
def test_an_output_whose_rank_follows_an_input(backend):
    model = models.model(
        f"(float[N,3] x) => (y) {{ e = Exp(x) {squeezed('s', 'e', 'zero')} y = Neg(s) }}", **NUMBERS
    )
    calls.check(backend, model, [{"x": floats(n, 3)} for n in (2, 1, 4, 1)])
    checks.assert_one_engine(offramp.compile(model, **checks.TENSORRT))


@checks.on_each_backend
def test_ranks_that_follow_the_data_and_then_agree_or_do_not(backend):
    model = models.model(
        """(float[N,3] x, bool c) => (total, y) {
            e = If<then_branch = t () => (p) { p = ReduceMax<keepdims=0>(x, zero) },
                   else_branch = f () => (q) { q = Unsqueeze(x, zero) }>(c)
            y = Relu(e)
            total = ReduceSum<keepdims=0>(y)
        }""",
        **NUMBERS,
    )
    calls.check(backend, model, [{"x": floats(2, 3), "c": np.array(c)} for c in (True, False)])
    assert offramp.compile(model, **checks.CPU).outputs[1].shape == ("...",)


def test_a_rank_that_leaves_a_function_and_a_branch():
    model = models.model(
        """(float[N,T] x, bool c) => (y) {
            e = If<then_branch = t () => (p) { p = local.drop(x) },
                   else_branch = f () => (q) { n = Neg(x) q = local.drop(n) }>(c)
            y = Softmax<axis=0>(e)
        }"""
    )
    function = f"""<domain: "local", opset_import: ["" : 20]> drop (a) => (b) {{
        zero = Constant<value_ints=[0]>()
        one = Constant<value_ints=[1]>()
        {squeezed("b", "a", "zero")}
    }}"""
    model.functions.append(onnx.parser.parse_function(function))
    model.opset_import.add(domain="local", version=1)
    feeds = [{"x": floats(n, 3), "c": np.array(c)} for n in (1, 2) for c in (True, False)]
    calls.check("CPU", model, feeds)


def test_many_squeezes_take_linear_time():
    steps = "".join(
        f"u{i} = Unsqueeze(x{i}, last) b{i} = Expand(u{i}, n{i})"
        f"{squeezed(f's{i}', f'b{i}', 'last')}"
        f"x{i + 1} = Gemm(s{i}, weights)"
        for i in range(30)
    )
    counts = ", ".join(f"int64[1] n{i}" for i in range(30))
    text = f"(float[2,3] x0, {counts}) => (x30) {{ {steps} }}"
    model = models.model(text, weights=floats(3, 3) / 2, **NUMBERS)
    calls.check("CPU", model, [{"x0": floats(2, 3)} | {f"n{i}": np.array([1]) for i in range(30)}])


ILL_TYPED = """(float[2,{}] x, bool c) => (y) {{
    y = If<then_branch = t () => (p) {{ p = MatMul(x, four) }},
           else_branch = f () => (q) {{ q = MatMul(x, six) }}>(c)
}}"""
MATRICES = {"four": floats(4, 3), "six": floats(6, 3)}


def _call(options, model, inputs):
    try:
        return dict(offramp.compile(model, **options).run(inputs))
    except offramp.Error as error:
        return str(error)


@checks.on_each_backend
@pytest.mark.parametrize("extent", [4, 6])
def test_a_branch_that_does_not_suit_the_shapes_fails_only_when_taken(backend, extent):
    model = models.model(ILL_TYPED.format(extent), **MATRICES)
    inputs = {"x": floats(2, extent), "c": np.array(extent == 4)}
    expected = checks.onnx_runtime(models.model(ILL_TYPED.format("T"), **MATRICES), inputs)
    calls.check(backend, model, [inputs], [expected])
    message = checks.call_on(backend, _call, model, inputs | {"c": np.array(extent != 4)})
    assert "it takes a branch that fails" in message
    assert "(MatMul)" in message


def test_compiling_warns_of_that(capfd):
    offramp.compile(models.model(ILL_TYPED.format(4), **MATRICES), **checks.CPU, no_cache=True)
    assert "it takes a branch that fails" in capfd.readouterr().err


def test_a_weight_that_a_branch_must_know_is_not_left_for_a_refit():
    model = models.model(
        """(float[3,2] x, bool c) => (y) {
            y = If<then_branch = t () => (p) { a = Cast<to=7>(axis) p = CumSum(x, a) },
                   else_branch = f () => (q) { q = Mul(x, axis) }>(c)
        }""",
        axis=np.float32(1),
    )
    program = offramp.compile(model, **checks.CPU, refittable=True)
    inputs = {"x": floats(3, 2), "c": np.array(True)}
    checks.assert_same(program.run(inputs), checks.onnx_runtime(model, inputs))


def test_a_model_fails_if_both_branches_do():
    with pytest.raises(offramp.Error, match=r"\(If\).*\(MatMul\)"):
        offramp.compile(models.model(ILL_TYPED.format(5), **MATRICES), **checks.CPU)
