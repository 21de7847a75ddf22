"""PyTorch's pointwise operators, reductions and factories, where OpInfo's samples do not go: mixed
types, half precision, special values and dynamic sizes."""

import itertools
import math
import operator

import pytest
import torch
import torch.nn.functional as F

import offramp
from support import checks
from support.torch_functions import assert_matches, check_everywhere, export

DYNAMIC = [{0: torch.export.Dim.DYNAMIC}]
SPECIAL = torch.tensor([0.0, -0.0, 1, -1, 0.5, -2.5, 8, 1e-20, 1e20, math.inf, -math.inf, math.nan])


def placements(program):
    return [(node["op"], node["backend"]) for node in program.report.to_dict()["nodes"]]


def test_an_integer_tensor_times_a_float_is_float32(tmp_path):
    check_everywhere(tmp_path, lambda x: x * 0.5, [torch.tensor([1, 2, 3])])


def test_indices_stay_int64_on_their_way_to_a_scatter(tmp_path):
    def function(x):
        best, top = x.argmax(1, keepdim=True), x.topk(2).indices
        return best, top, x.scatter(1, best, 0.0), x.scatter(1, top, -1.0)

    check_everywhere(tmp_path, function, [torch.randn(3, 5)])


def test_promotion_among_tensors_numbers_and_rank_0(tmp_path):
    dtypes = [torch.bool, torch.uint8, torch.int32, torch.int64, torch.half, torch.float]
    vectors = [torch.tensor([1, 2, 7]).to(dtype) for dtype in dtypes]
    singles = [torch.tensor(3).to(dtype) for dtype in dtypes]

    def function(*tensors):
        others = [*tensors, True, 3, 2.5]
        pairs = list(itertools.product(tensors[: len(dtypes)], others))
        pairs += itertools.product(tensors[len(dtypes) :: 2], others[-5:])
        return [x * y for x, y in pairs] + [x < y for x, y in pairs[::4]]

    check_everywhere(tmp_path, function, vectors + singles)


def test_promotion_of_types_that_tensorrt_lacks(tmp_path):
    dtypes = [torch.int8, torch.uint8, torch.int16, torch.half, torch.bfloat16, torch.double]
    inputs = [torch.tensor([1, 100, 127]).to(dtype) for dtype in dtypes]

    def function(*tensors):
        return [x + y for x, y in itertools.combinations(tensors, 2)]

    program = offramp.compile(export(tmp_path, function, inputs), **checks.CPU)
    assert_matches(program, function, inputs)


def test_a_size_is_promoted_as_a_python_number(tmp_path):
    def function(x):
        n = x.shape[0]
        return x * n, x.int() + n, x.int() / n, x.half() - n, x < n, x.new_full((2,), n)

    check_everywhere(tmp_path, function, [torch.rand(3) * 9], [torch.rand(7) * 9], dynamic=DYNAMIC)


@pytest.mark.parametrize("dtype", [torch.half, torch.bfloat16], ids=str)
def test_a_number_is_not_rounded_to_a_half_type(tmp_path, dtype):
    def function(x):
        return x * 1e5, x / 1e-5, x + 0.0007, x == 0.001, F.silu(x), x.rsqrt()

    check_everywhere(tmp_path, function, [torch.tensor([0.001, 0.25, 0.5], dtype=dtype)])


def test_a_number_is_copied_with_all_its_digits(tmp_path):
    def function(x):
        return x.clone().copy_(0.1) == x

    inputs = [torch.tensor([0.1, 0.2], dtype=torch.float64)]
    program = offramp.compile(export(tmp_path, function, inputs), backends=["reference"])
    assert_matches(program, function, inputs)


def test_half_precision_is_accumulated_in_float32(tmp_path):
    def function(x):
        return x.mean(), x.std(), x.norm(), x.logsumexp(0)

    check_everywhere(tmp_path, function, [torch.linspace(0, 900, 300).half()])


def test_bool_arithmetic(tmp_path):
    def function(x, y):
        return x * y, x + y, x.maximum(y), x.minimum(y), x + True, x * 2, x.sum(), x.cumsum(0)

    inputs = [torch.tensor([False, False, True, True]), torch.tensor([False, True, False, True])]
    check_everywhere(tmp_path, function, inputs)


def test_the_three_divisions_of_integers(tmp_path):
    def function(x, y):
        quotients = [torch.div(x, y, rounding_mode=mode) for mode in (None, "floor", "trunc")]
        return *quotients, x // 2, x % y, x.fmod(y), 7 // y

    x = torch.tensor([[-7], [-1], [0], [7]], dtype=torch.int32)
    check_everywhere(tmp_path, function, [x, torch.tensor([2, -2, 7], dtype=torch.int32)])


def test_integer_division_on_both_sides_of_a_fallback(tmp_path):
    def function(x):
        half = x // 2
        return half, half.neg() // 2

    inputs = [torch.tensor([-7, -1, 0, 7], dtype=torch.int32)]
    path = export(tmp_path, function, inputs)
    program = offramp.compile(path, **checks.TENSORRT, fallback_ops=["neg"])
    assert checks.backends_of(program.report) == ["tensorrt", "reference", "tensorrt"]
    assert_matches(program, function, inputs)


def test_large_integers_never_pass_through_a_float(tmp_path):
    def function(x):
        return (
            x % 196613,
            x // 196613,
            x + (2**62 - 1),
            x == 5950571286963681281,
            x.clamp(2**60 + 1),
        )

    check_everywhere(tmp_path, function, [torch.tensor([5950571286963681280, -3])])


def test_floor_division_of_floats_is_exact(tmp_path):
    def function(x, y):
        return x // y, x % y, x.fmod(y), x // 0.1

    inputs = [torch.tensor([[1.0], [-1.0], [0.0], [1e9]]), torch.tensor([0.1, -0.1, 0.0, math.inf])]
    program = offramp.compile(export(tmp_path, function, inputs), **checks.TENSORRT)
    assert {op for op, backend in placements(program) if backend != "tensorrt"} >= {"rem", "mod"}
    assert_matches(program, function, inputs)


def test_float_remainders_by_a_power_of_two_stay_on_tensorrt(tmp_path):
    check_everywhere(tmp_path, lambda x: (x // 2, x % 4, x % -1, x.fmod(2)), [SPECIAL])


def test_special_values_of_one_operand(tmp_path):
    functions = [torch.sign, torch.trunc, torch.frac, torch.log2, torch.rsqrt, torch.logit]
    functions += [torch.nan_to_num, torch.isfinite, F.softplus, F.logsigmoid, F.elu]
    functions += [F.softshrink, F.hardshrink, lambda x: x**-0.5, lambda x: x.cummax(0)[:]]
    # Versions of PyTorch disagree on the angle of -0.
    functions += [lambda x: torch.angle(x + 0.0)]
    check_everywhere(tmp_path, lambda x: [function(x) for function in functions], [SPECIAL])


def test_special_values_of_two_operands(tmp_path):
    functions = [torch.atan2, torch.hypot, torch.logaddexp, torch.xlogy]
    functions += [torch.fmax, torch.fmin, torch.isclose, operator.ge, operator.ne]
    inputs = [SPECIAL[:, None].clone(), SPECIAL]
    check_everywhere(tmp_path, lambda x, y: [function(x, y) for function in functions], inputs)


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32, torch.float64])
def test_a_nan_has_a_sign(tmp_path, dtype):
    def function(x, y):
        return y.signbit(), x.copysign(y)

    signed = torch.cat([SPECIAL, -SPECIAL]).to(dtype)
    inputs = [SPECIAL[:, None].to(dtype), signed]
    path = export(tmp_path, function, inputs)
    # On a GPU, PyTorch too takes every NaN in float16 for positive.
    on_gpu = checks.HAS_GPU and dtype != torch.float16
    for options in (checks.CPU, checks.TENSORRT, checks.CUDA) if on_gpu else [checks.CPU]:
        assert_matches(offramp.compile(path, **options), function, inputs)


@pytest.mark.parametrize("mode", ["nearest", "nearest-exact"])
def test_nearest_resizing_breaks_ties_as_pytorch_at_any_size(tmp_path, mode):
    def function(x, like):
        # Its kernels round "nearest-exact" differently. This is the one for small images.
        return F.interpolate(x[None, None, None], (1, like.shape[0]), mode=mode)

    sizes = (5, 7), (26, 22), (14, 46), (2, 82), (6, 74), (2, 41), (4, 94), (28, 24)
    calls = [[torch.arange(float(before)), torch.zeros(after)] for before, after in sizes]
    check_everywhere(tmp_path, function, *calls, dynamic=DYNAMIC * 2)


def test_the_logarithm_of_a_power_is_whole(tmp_path):
    inputs = [2.0 ** torch.arange(-30, 30), 10.0 ** torch.arange(10)]
    check_everywhere(tmp_path, lambda x, y: (x.log2().floor(), y.log10().floor()), inputs)


def test_a_sum_and_a_length_have_rank_0(tmp_path):
    def function(x):
        return x.sum(), torch.scalar_tensor(x.shape[0], dtype=torch.int64)

    check_everywhere(tmp_path, function, [torch.randn(4)], [torch.randn(9)], dynamic=DYNAMIC)


def test_reductions_and_scans_along_a_dynamic_axis(tmp_path):
    def function(x):
        moments = x.mean(0), x.var(0), x.norm(dim=0)
        places = torch.searchsorted(x[:, 0].abs().cumsum(0), x[0].abs() * 3)
        return *moments, *x.max(0), *x.cummin(0), x.logcumsumexp(0), *x.topk(2, 0), places

    calls = [torch.randn(4, 3)], [torch.randn(27, 3)]
    check_everywhere(
        tmp_path, function, *calls, dynamic=[{0: torch.export.Dim("n", min=3, max=30)}]
    )


def test_factories_of_a_dynamic_size(tmp_path):
    def function(x):
        n = x.shape[0]
        ranges = torch.arange(n), torch.arange(n, 0, -2), torch.arange(0.5, n, 0.25)
        return *ranges, torch.eye(n, 3), x.new_ones(n, 2), torch.full_like(x, -math.inf)

    check_everywhere(tmp_path, function, [torch.randn(4)], [torch.randn(9)], dynamic=DYNAMIC)


def test_a_range_of_floats_up_to_a_dynamic_size(tmp_path):
    def function(x):
        return torch.arange(1.2, x.shape[0], 2.2)

    path = export(tmp_path, function, [torch.zeros(15)], dynamic=DYNAMIC)
    program = offramp.compile(path, **checks.TENSORRT)
    assert ("iota", "tensorrt") in placements(program)
    for length in (15, 10, 21, 32):
        assert_matches(program, function, [torch.zeros(length)])


def test_a_size_crosses_regions_and_is_saved(tmp_path):
    def function(x):
        return x.sum() * x.shape[0] + torch.arange(x.shape[0])

    path = export(tmp_path, function, [torch.randn(4)], dynamic=DYNAMIC)
    program = offramp.compile(path, **checks.TENSORRT, fallback_ops=["iota"])
    assert [op for op, backend in placements(program) if backend != "tensorrt"] == ["iota"]
    program.save(tmp_path / "saved.ofr")
    loaded = offramp.load(tmp_path / "saved.ofr")
    for length in (2, 4, 50):
        assert_matches(loaded, function, [torch.randn(length)])


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (torch.poisson, "poisson"),
        (lambda x: F.rrelu(x, training=True), "rrelu.*random"),
        (lambda x: x.repeat(3000, 1).logcumsumexp(0), "at most 4096 elements"),
    ],
)
def test_refusals(tmp_path, function, message):
    with pytest.raises(offramp.Error, match=message):
        offramp.explain(export(tmp_path, function, [torch.ones(2, 2)]))
