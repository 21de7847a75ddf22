"""PyTorch formulas, and inputs that hold NaN, infinities, signed zeros and the ends of each range.

A family is one model with an output for each formula, since engines are costly.
"""

import collections
import functools
import itertools
import math
from dataclasses import dataclass

import numpy as np
import torch
from torch.nn import functional

import offramp

NAN, INF = math.nan, math.inf


@dataclass
class Family:
    inputs: object  # A function from a float type to the tensors.
    formulas: dict
    in_float32: bool = False  # As PyTorch computes them on a GPU, and not always on the CPU.


def numbers(dtype):
    most = torch.finfo(dtype).max
    values = [NAN, INF, -INF, 0.0, -0.0, 1, -1, 0.5, -0.5, 2, -2.5, 3, 200, -200, most, -most]
    return torch.tensor(values, dtype=dtype)


def pairs(dtype):
    """Every two of the numbers."""
    return [x.contiguous() for x in torch.meshgrid(numbers(dtype), numbers(dtype), indexing="ij")]


def rows(width):
    """Rows with one or two special values, at the start, in the middle or at the end."""

    def inputs(dtype):
        places = (0, width // 2, width - 1)
        marks = [{at: value} for at in places for value in (NAN, INF, -INF)]
        marks += [{0: a, width - 1: b} for a, b in itertools.product((NAN, INF, -INF), repeat=2)]
        marks += [dict.fromkeys(range(width), value) for value in (NAN, INF, -INF, 1)]
        marks += [{at: -0.0 if at % 2 else 0.0 for at in range(width)}, {}]
        x = torch.randint(-8, 9, (len(marks), width), generator=torch.Generator().manual_seed(0))
        x = (x / 4).to(dtype)
        for row, mark in zip(x, marks, strict=True):
            row[list(mark)] = torch.tensor(list(mark.values()), dtype=dtype)
        return [x]

    return inputs


def images(dtype):
    (x,) = rows(64)(dtype)
    return [torch.stack([x, *[x.nan_to_num(0, 1, -1)] * 7], 1).reshape(-1, 8, 8, 8)]


def wholes(_dtype):
    values = [0, -1, 255, 257, 2049, -2051, 2**24 + 1, -(2**24) - 3, 2**31 - 200]
    return [torch.tensor([*values, 2**31 + 1, 2**40 + 1, -(2**53) - 1]), torch.tensor(values).int()]


def fractions(dtype):
    return [torch.tensor([0.3, -0.7, 1.001, 2.5, -100.9, 1e-5, 0.0, 126.5], dtype=dtype)]


def named(library, names):
    return {name: getattr(library, name) for name in names.split()}


def constant(value, x, *shape):
    return torch.full(shape, value, dtype=x.dtype)


UNARY = named(
    torch,
    """abs neg sign relu floor ceil round trunc frac reciprocal sqrt rsqrt exp exp2 expm1 log log2
    log1p erf sigmoid tanh asin acos atan sinh cosh asinh acosh atanh square isnan isinf isfinite
    nan_to_num logical_not""",
) | {f.__name__: lambda x, f=f: f(x.where(x.abs() != torch.finfo(x.dtype).max, 0)) for f in
     (torch.sin, torch.cos, torch.tan)}  # fmt: skip

ACTIVATIONS = named(
    functional,
    """relu6 hardtanh hardsigmoid leaky_relu elu selu celu silu mish softplus softsign
    logsigmoid tanhshrink""",
) | {
    "hardswish": lambda x: functional.hardswish(x.where(x.abs() < 1e30, NAN)),
    "gelu": lambda x: functional.gelu(x.where(x.abs() < 1e30, NAN)),
    "gelu by tanh": lambda x: functional.gelu(x.where(x.abs() < 1e30, NAN), approximate="tanh"),
    "threshold": lambda x: functional.threshold(x, 0.5, 7),
    "clamp": lambda x: x.clamp(-1, 2),
    "clamp below": lambda x: x.clamp(min=0),
    "clamp above": lambda x: x.clamp(max=0),
    "clamp by infinities": lambda x: x.clamp(-INF, INF),
    "relu by where": lambda x: torch.where(x > 0, x, 0),
    "relu by the other where": lambda x: torch.where(x < 0, 0, x),
}

BINARY = named(torch, "add sub mul div maximum minimum fmax fmin eq ne lt le gt ge logaddexp") | {
    "pow": torch.pow,
    "larger by where": lambda x, y: torch.where(x > y, x, y),
    "smaller by where": lambda x, y: torch.where(x < y, x, y),
    "not less": lambda x, y: ~(x < y),
    "clamp": lambda x, y: x.clamp(y, y + 1),
    "times a comparison": lambda x, y: x * (y > 0),
    "masked": lambda x, y: x.masked_fill(y > 0, 0),
    "added and taken off": lambda x, y: (x.float() + y.float()) - y.float(),
    "multiplied and divided": lambda x, y: x.float() * y.float() / y.float(),
}

IDENTITIES = {
    "0 * x": lambda x: 0 * x,
    "x * zeros": lambda x: x * torch.zeros_like(x),
    "x - x": lambda x: x - x,
    "x - a view of x": lambda x: x - x.reshape(2, -1).t().reshape(-1, 2).t().reshape(-1),
    "x + -x": lambda x: x + -x,
    "x / x": lambda x: x / x,
    "0 / x": lambda x: torch.zeros_like(x) / x,
    "x / 0": lambda x: x / 0,
    "x * inf": lambda x: x * INF,
    "x - inf": lambda x: x - INF,
    "x + nan": lambda x: x + NAN,
    "x == x": lambda x: x == x,
    "x != x": lambda x: x != x,
    "x <= x": lambda x: x <= x,
    "abs(x) < inf": lambda x: x.abs() < INF,
    "abs(x) >= 0": lambda x: x.abs() >= 0,
    "x >= -inf": lambda x: x >= -INF,
    "isnan(x - x)": lambda x: (x - x).isnan(),
    "exp(log(x))": lambda x: (x / 4).float().log().exp(),
    "log(exp(x))": lambda x: x.float().exp().log(),
    "sqrt(x) squared": lambda x: (x / 4).sqrt().square(),
    "sqrt(x * x)": lambda x: (x.float() * x.float()).sqrt(),
    "1 / (x + 0)": lambda x: 1 / (x + 0),
    "1 / (0 - x)": lambda x: 1 / (0 - x),
    "1 / (0 * x)": lambda x: 1 / (0 * x),
    "1 / -x": lambda x: 1 / -x,
    "abs(x) > -1": lambda x: x.abs() > -1,
    "x * x >= 0": lambda x: x * x >= 0,
    **{f"x ** {p}": lambda x, p=p: x.float() ** p for p in (0, 2, 3, -1, -2, 0.5, -0.5, 1.5)},
    "1 ** x": lambda x: 1**x,
    "2 ** x": lambda x: 2**x,
}

REDUCTIONS = {
    **{
        name: lambda x, f=f: f(x, -1)
        for name, f in named(
            torch, "amax amin argmax argmin sum mean logsumexp softmax log_softmax cumsum nansum"
        ).items()
    },
    "amax of columns": lambda x: x.t().contiguous().amax(0),
    "max of all": lambda x: x.max(),
    "max with indices": lambda x: tuple(x.max(-1)),
    "min with indices": lambda x: tuple(x.min(-1)),
    "any": lambda x: x.bool().any(-1),
    "var": lambda x: x.var(-1),
    "largest magnitude": lambda x: torch.linalg.vector_norm(x, INF, -1),
    "layer_norm": lambda x: functional.layer_norm(x, x.shape[-1:]),
    "rms_norm": lambda x: functional.rms_norm(x, x.shape[-1:], eps=1e-3),
    "times zeros": lambda x: x @ constant(0, x, x.shape[1], 8),
    "relu of a product": lambda x: (x @ constant(0.5, x, x.shape[1], 8) + 1).relu(),
}

ORDERS = {
    "sort": lambda x: tuple(x.sort(stable=True)),
    "sort downwards": lambda x: tuple(x.sort(stable=True, descending=True)),
    "topk": lambda x: x.topk(2).values,
    "top one": lambda x: x.topk(1).values,
    "least k": lambda x: x.topk(2, largest=False).values,
    "kthvalue": lambda x: x.kthvalue(2).values,
    "median": lambda x: x.median(-1).values,
}

RUNNING = {
    "cummax": lambda x: tuple(x.cummax(-1)),
    "cummin": lambda x: tuple(x.cummin(-1)),
    "cumprod": lambda x: x.cumprod(-1),
    "prod": lambda x: x.prod(-1),
    "triu": lambda x: x.triu(-20),
}


def convolved(x, groups=1):
    filters = constant(0.25, x, 8, 8 // groups, 3, 3)
    return functional.conv2d(x, filters, constant(1, x, 8), groups=groups)


WINDOWS = {
    "max_pool": lambda x: functional.max_pool2d(x, 2),
    "padded max_pool": lambda x: functional.max_pool2d(x, 3, 2, 1),
    "max_pool1d": lambda x: functional.max_pool1d(x.flatten(2), 4),
    "max_pool3d": lambda x: functional.max_pool3d(x[:, None], 2),
    "dilated max_pool": lambda x: functional.max_pool2d(x, 2, 1, dilation=2),
    "max_pool with indices": lambda x: functional.max_pool2d(x[:18], 2, return_indices=True),
    "global max_pool": lambda x: functional.adaptive_max_pool2d(x, 1),
    "avg_pool": lambda x: functional.avg_pool2d(x, 3, 2, 1),
    "nearest": lambda x: functional.interpolate(x, scale_factor=2),
    "relu of a convolution": lambda x: convolved(x).relu(),
    "a deconvolution": lambda x: functional.conv_transpose2d(
        x, constant(1, x, 8, 8, 2, 2), None, 2
    ),
    "relu6 of a depthwise one": lambda x: functional.relu6(convolved(x, 8)),
    "pool of a convolution": lambda x: functional.max_pool2d((convolved(x) * 2).relu(), 2),
}

INTEGER_CASTS = {
    "int64 by float32": lambda x, _: x.float().long(),
    "int32 by float32": lambda _, y: y.float().int(),
    "to a wider integer": lambda _, y: (y + 2).float().long(),
    "by float16": lambda x, _: x.clamp(-9999, 9999).half().long(),
    "by bfloat16": lambda x, _: x.bfloat16().long(),
    "by bfloat16 to float32": lambda x, _: (x + 2).bfloat16().float().long(),
    "by float32 and a view": lambda x, _: (x + 4).float().reshape(2, -1).long(),
    "by a floor": lambda x, _: (x + 6).float().floor().long(),
    "by a sum": lambda x, _: ((x + 8).float() + 1).long(),
    "by int32": lambda x, _: x.int().long(),
    "by int32 to float32": lambda x, _: (x + 2).int().float(),
    "by int8": lambda x, _: x.to(torch.int8).long(),
    "by uint8": lambda x, _: x.to(torch.uint8).long(),
    "by bool": lambda x, _: x.bool().long(),
    "to float16": lambda x, _: x.half(),
    "equal as floats": lambda x, _: (x + 10).float() == (x + 9).float(),
}


def rounding_of(x, dtype):
    """What rounding took off, scaled to where no tolerance hides it."""
    return (x.float() - x.to(dtype).float()) * 4096


FLOAT_CASTS = {
    "by int32": lambda x: x.int().to(x.dtype),
    "by int64": lambda x: x.long().to(x.dtype),
    "by int8": lambda x: x.to(torch.int8).to(x.dtype),
    "by int32 to bool": lambda x: x.int().bool(),
    "by bool": lambda x: x.bool().to(x.dtype),
    "by float16": lambda x: rounding_of(x, torch.float16),
    "by bfloat16": lambda x: rounding_of(x, torch.bfloat16),
    "overflowing float16": lambda x: (x.float() * 1e4).half().float(),
    "underflowing float16": lambda x: (x.float() / 1e4).half().bool(),
    "by bfloat16 to float16": lambda x: x.bfloat16().half().float().frac() * 4096,
}


def large_factors(dtype):
    """Their products are 400,000."""
    return [torch.full(shape, 100, dtype=dtype) for shape in ((2, 8, 40), (2, 40, 8), (8, 8))]


SCALED_PRODUCTS = {
    "addmm": lambda a, b, c: torch.addmm(c, a[0], b[0], alpha=0.001),
    "addmm by weights": lambda a, _, c: torch.addmm(c, a[0], constant(100, a, 40, 8), alpha=0.001),
    "addmv": lambda a, b, c: torch.addmv(c[0], a[0], b[0, :, 0], alpha=0.001),
    "addbmm": lambda a, b, c: torch.addbmm(c, a, b, alpha=0.001),
    "baddbmm": lambda a, b, c: torch.baddbmm(c, a, b, beta=0, alpha=0.001),
    "addr": lambda _, b, c: torch.addr(c, c[0] * 5, b[0, 0] * 8, alpha=0.001),
    "a tiny alpha": lambda a, b, c: torch.addmm(c, a[0] * 100, b[0] * 100, beta=0, alpha=1e-8),
    "terms that cancel": lambda a, b, _: torch.cat([a, -a], -1) @ torch.cat([b, b], -2),
    "a large beta": lambda a, b, c: torch.addmm(c, a[0], b[0], beta=-3996),
}


def scenes(tokens):
    """Queries, keys, values and a padding mask, with something else amiss in each sample."""

    def inputs(dtype):
        random = torch.Generator().manual_seed(0)
        q, k, v = (torch.randint(-4, 5, (3, 13, 2, tokens, 16), generator=random) / 4).to(dtype)
        seen = (torch.arange(tokens) < tokens - 2).repeat(13, 1, 1, 1)
        k[1, 0, -1], k[2, 1, -1, 0], k[3, 0, 1, 0], q[4, 0, 1, 0] = NAN, INF, NAN, NAN
        v[5, 0, -1, 3], v[6, 0, -1, 3], q[6, 0, 0, 0] = INF, NAN, NAN
        seen[7], seen[8, ..., :2] = False, False
        # The last key scores 20,000, the first -20,000, and then they lie 80,000 apart.
        q[9:12], k[9:12] = 50, 0
        k[9, :, -1], k[10, :, 0], k[11, :, 0], k[11, :, -1] = 100, -100, -200, 200
        # Scores of 25,600 overflow float16 before they are scaled.
        q[12], k[12] = 80, 60
        k[12, :, 1] = 80
        return [q, k, v, seen]

    return inputs


def causal(x):
    return torch.ones(x.shape[-2], x.shape[-2], dtype=torch.bool).tril()


def bias_of(shown, low, x):
    return torch.where(shown, 0, low).to(x.dtype)


def lowest(x):
    return torch.finfo(x.dtype).min


TURNS = itertools.count()


def attention(hide, guard=lambda weights: weights):
    # Scores that several formulas shared would keep each of them from being recognised.
    turn = next(TURNS)

    def formula(q, k, v, seen):
        return guard(hide((q.roll(turn, -1) / 4) @ k.mT, seen).softmax(-1)) @ v

    return formula


def without_nan(weights):
    return torch.where(weights.isnan(), 0, weights)


def slopes(scores):
    return (torch.arange(scores.shape[-1]) / 8 % 2).to(scores.dtype)


def filled(low):
    return lambda s, seen: s.masked_fill(~seen, low)


def lowered(low):
    return lambda s, seen: s + bias_of(seen, low, s)


def causally(hide):
    return lambda s, _: hide(s, causal(s))


def causally_too(hide):
    return lambda s, seen: hide(s, causal(s) & seen)


ATTENTIONS = {
    "unmasked": attention(lambda s, _: s),
    "filled": attention(filled(-INF)),
    "filled with -10000": attention(filled(-1e4)),
    "lowered": attention(lowered(-INF)),
    "causally filled": attention(causally(filled(-INF))),
    "causally filled with -10000": attention(causally(filled(-1e4))),
    "causally lowered": attention(causally(lowered(-INF))),
    "causally lowered by 10000": attention(causally(lowered(-1e4))),
    "causally lowered by the most": attention(lambda s, _: s + bias_of(causal(s), lowest(s), s)),
    "filled twice": attention(causally_too(filled(-INF))),
    "biased and filled": attention(lambda s, seen: filled(lowest(s))(s + slopes(s), seen)),
    "guarded": attention(lambda s, _: s, without_nan),
    "lowered and guarded": attention(causally_too(lowered(-INF)), without_nan),
    "by baddbmm": lambda q, k, v, _: (
        torch.baddbmm(v[0, 0, :, 0], q[:, 0], k[:, 0].mT, alpha=0.25).softmax(-1) @ v[:, 0]
    ),
    "fused": lambda q, k, v, _: functional.scaled_dot_product_attention(q[9:], k[9:], v[9:]),
    "fused and causal": lambda q, k, v, _: functional.scaled_dot_product_attention(
        q[:2], k[:2], v[:2], is_causal=True
    ),
    "fused and masked": lambda q, k, v, seen: functional.scaled_dot_product_attention(
        q[5:], k[5:], v[5:].nan_to_num(0, 0, 0), seen[5:]
    ),
}

# PyTorch's operator keeps its scores in float32, as a fused kernel does.
LARGE_SCORES = {
    "unmasked": lambda q, k, v, _: functional.scaled_dot_product_attention(
        q[9:], k[9:], v[9:], scale=1
    ),
    "biased": lambda q, k, v, _: functional.scaled_dot_product_attention(
        q[10:], k[10:], v[10:], v[:1, :1, None, :, 0], scale=1
    ),
    "of a depth that none fuses": lambda q, k, v, _: functional.scaled_dot_product_attention(
        q[9:, ..., :13], k[9:, ..., :13], v[9:, ..., :13], scale=1
    ),
}

FAMILIES = {
    "unary": Family(lambda dtype: [numbers(dtype)], UNARY),
    "activations": Family(lambda dtype: [numbers(dtype)], ACTIVATIONS),
    "binary": Family(pairs, BINARY),
    "identities": Family(lambda dtype: [numbers(dtype)], IDENTITIES),
    **{f"reductions of {n}": Family(rows(n), REDUCTIONS) for n in (3, 40, 1500)},
    **{f"orders of {n}": Family(rows(n), ORDERS) for n in (3, 40, 1500)},
    "running": Family(rows(8), RUNNING),
    "windows": Family(images, WINDOWS),
    "integer casts": Family(wholes, INTEGER_CASTS),
    "float casts": Family(fractions, FLOAT_CASTS),
    "scaled products": Family(large_factors, SCALED_PRODUCTS, in_float32=True),
    **{f"attention over {n}": Family(scenes(n), ATTENTIONS) for n in (6, 200)},
}

FOR_FUSED_KERNELS = {
    "large scores": Family(scenes(200), LARGE_SCORES),
    "long enough for cuDNN": Family(
        scenes(512),
        {
            name: ATTENTIONS[name]
            for name in ("unmasked", "causally filled", "causally lowered", "fused and causal")
        },
    ),
}


class Formulas(torch.nn.Module):
    def __init__(self, formulas):
        super().__init__()
        self.formulas = formulas

    def forward(self, *inputs):
        results = {}
        for name, formula in self.formulas.items():
            given = formula(*inputs)
            for index, y in enumerate(given if isinstance(given, tuple) else [given]):
                results[f"{name} #{index}" if index else name] = y
        return results


def differences(actual, expected):
    """Where two tensors differ by more than rounding does."""
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    if not expected.is_floating_point():
        return (actual != expected).numpy()
    slack = max(4 * torch.finfo(expected.dtype).eps, 1e-4)
    return ~np.isclose(actual.double(), expected.double(), slack, slack, equal_nan=True)


@functools.cache
def prepared(name, dtype):
    """The exported family, its inputs, and eager PyTorch's results."""
    family = (FAMILIES | FOR_FUSED_KERNELS)[name]
    module = Formulas(family.formulas)
    inputs = tuple(family.inputs(dtype))
    # On the CPU, PyTorch's bfloat16 products let a NaN into the rows beside it.
    if family.in_float32 or dtype == torch.bfloat16:
        wide = [x.float() if x.is_floating_point() else x for x in inputs]
        expected = {key: y.to(dtype) for key, y in module(*wide).items()}
    else:
        expected = module(*inputs)
    return torch.export.export(module, inputs), inputs, expected


def mismatches(results, expected):
    """For each formula that is wrong: where first, what it gives there, and what it should."""
    found = {}
    for (name, theirs), result in zip(expected.items(), results, strict=True):
        ours = torch.as_tensor(result).cpu()
        for place in np.argwhere(differences(ours, theirs))[:1].tolist():
            found[name] = place, ours[tuple(place)].item(), theirs[tuple(place)].item()
    return found


def run(name, dtype, options):
    """The operators on each back end, and the mismatches."""
    exported, inputs, expected = prepared(name, dtype)
    program = offramp.compile(exported, **options)
    placed = collections.defaultdict(list)
    for node in program.report.to_dict()["nodes"]:
        placed[node["backend"]].append(node["op"])
    return placed, mismatches(program(*inputs).values(), expected)
