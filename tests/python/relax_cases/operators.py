"""Every operator, a family to a module."""

import numpy as np
import tvm
from tvm import relax, tirx, topi
from tvm.relax import const, op
from tvm.relax.op import nn

from relax_cases.modules import case, weight

BATCHES = [{"n": 2}, {"n": 3}]


def integers(values):
    return const(values, "int64")


@case(BATCHES, x=("n", 3, 4))
def unary(builder, x):
    small = op.multiply(op.tanh(x), const(0.9))
    large = op.add(op.abs(x), const(1.5))
    halves = op.multiply(op.floor(op.multiply(x, const(4.0))), const(0.5))
    anywhere = [op.asinh, op.atan, op.ceil, op.cos, op.cosh, op.erf, op.exp, op.negative]
    anywhere += [op.sigmoid, op.sign, op.sin, op.sinh, op.square, op.trunc]
    special = op.divide(x, nn.relu(x))
    special = op.where(op.less(x, const(-1.0)), op.subtract(special, special), special)
    return [
        *(f(x) for f in anywhere),
        *(f(small) for f in (op.acos, op.asin, op.atanh, op.tan)),
        *(f(large) for f in (op.acosh, op.log, op.rsqrt, op.sqrt)),
        *(f(special) for f in (op.isfinite, op.isinf, op.isnan)),
        op.round(halves),
    ]


@case(BATCHES, x=("n", 3, 4))
def activations(builder, x):
    return [
        *(f(x) for f in (nn.gelu, nn.gelu_tanh, nn.relu, nn.selu, nn.silu, nn.softmax)),
        nn.softmax(x, 1),
        nn.log_softmax(x, 0),
        nn.leakyrelu(x, 0.2),
        nn.prelu(x, weight(3), 1),
        nn.softplus(x, 2.0, 1.0),
        nn.dropout(x),
        op.clip(x, -0.5, 0.25),
        op.clip(x, 0, 6),
        op.clip(x, 1, -1),
    ]


@case(BATCHES, x=("n", 3, 4), y=(3, 1))
def arithmetic(builder, x, y):
    binary = [op.add, op.subtract, op.multiply, op.divide, op.maximum, op.minimum]
    binary += [op.floor_divide, op.log_add_exp]
    binary += [op.greater, op.greater_equal, op.less, op.less_equal]
    return [
        *(f(x, y) for f in binary),
        op.power(op.abs(x), y),
        op.power(x, const(2.0)),
        op.subtract(const(1.0), x),
        op.astype(op.multiply(x, const(3.0)), "int32"),
        op.astype(x, "float16"),
    ]


@case(i=("int32", (4, 5)), j=("int32", (5,)), p=("bool", (4, 5)), q=("bool", (5,)))
def integers_and_truths(builder, i, j, p, q):
    odd, two = op.bitwise_or(j, const(1, "int32")), const(2, "int32")
    binary = [op.divide, op.floor_divide, op.floor_mod, op.mod, op.bitwise_and, op.bitwise_xor]
    return [
        *(f(i, odd) for f in binary),
        *(f(op.floor_mod(i, two), op.floor_mod(j, two)) for f in (op.equal, op.not_equal)),
        *(f(p, q) for f in (op.logical_and, op.logical_or, op.logical_xor)),
        op.left_shift(i, two),
        op.right_shift(i, two),
        op.bitwise_not(i),
        op.logical_not(p),
        op.sum(p, [0]),
        op.prod(p, [0]),
        op.floor(i),
        op.clip(i, -3, 7),
        op.mean(op.astype(i, "int64"), [1]),
        op.where(p, i, j),
    ]


@case(BATCHES, x=("n", 3, 4))
def reductions(builder, x):
    reducing = [op.sum, op.prod, op.max, op.min, op.mean, op.variance, op.std]
    return [
        *(f(x) for f in reducing),
        *(f(x, [-1, 0], keepdims=True) for f in reducing),
        op.sum(x, []),
        op.argmax(x),
        op.argmax(x, 1, keepdims=True),
        op.argmin(x, keepdims=True),
        op.argmin(x, -1),
    ]


@case(x=(2, 3, 4))
def scans_and_sorting(builder, x):
    return [
        op.cumsum(x),
        op.cumsum(x, 1, exclusive=True),
        op.cumprod(x, -1),
        op.sort(x, 1, descending=True),
        op.argsort(x),
        op.topk(x, 2),
        op.topk(x, 2, axis=1, ret_type="indices", largest=False, dtype="int64"),
    ]


@case(BATCHES, line=("n", 4, 7), image=("n", 4, 6, 7), volume=("n", 4, 4, 5, 4))
def convolutions(builder, line, image, volume):
    return [
        nn.conv1d(line, weight(6, 2, 3), 2, (1, 2), groups=2),
        nn.conv1d(line, weight(3, 7, 2), data_layout="NWC", kernel_layout="WIO"),
        nn.conv2d(image, weight(6, 2, 3, 2), (2, 1), (0, 1, 2, 3), (1, 2), groups=2),
        nn.conv2d(image, weight(3, 2, 7, 5), padding=1, data_layout="NHWC", kernel_layout="HWIO"),
        nn.conv2d(image, weight(5, 3, 2, 7), data_layout="NHWC", kernel_layout="OHWI"),
        nn.conv3d(volume, weight(3, 4, 2, 3, 2), (1, 2, 1), (0, 1, 1, 1, 0, 2)),
        nn.conv3d(volume, weight(2, 2, 2, 4, 3), data_layout="NDHWC", kernel_layout="DHWIO"),
    ]


@case(line=(2, 4, 7), image=(2, 4, 6, 7), volume=(1, 4, 4, 5, 4))
def transposed_convolutions(builder, line, image, volume):
    return [
        nn.conv1d_transpose(line, weight(4, 3, 3), 2, (1, 0), 1),
        nn.conv2d_transpose(image, weight(4, 3, 3, 2), (2, 3), (0, 1, 2, 0), (1, 2), groups=2),
        nn.conv2d_transpose(image, weight(4, 3, 2, 2), dilation=(2, 1)),
        nn.conv3d_transpose(volume, weight(4, 2, 2, 3, 2), 2, (0, 1, 0), (1, 0, 1)),
    ]


def layouts_by_permuting(builder, x):
    first = op.permute_dims(x, [0, 3, 1, 2])
    kernel = op.permute_dims(weight(3, 2, 5, 4), [3, 2, 0, 1])
    return [
        op.permute_dims(nn.conv2d_transpose(first, kernel, 2), [0, 2, 3, 1]),
        nn.conv2d(first, weight(3, 4, 2, 2)),
        nn.max_pool2d(first, 2),
        op.reshape(
            op.permute_dims(op.reshape(first, (2, 2, 2, 5, 6)), [0, 3, 1, 4, 2]), (2, 1, 10, 12)
        ),
    ]


# TVM has no CPU code for these.
@case(x=(2, 5, 6, 4), judge=layouts_by_permuting)
def layouts(builder, x):
    hinted = op.builtin.stop_lift_params(op.hint_on_device(x, tvm.cpu()))
    return [
        nn.conv2d_transpose(x, weight(3, 2, 5, 4), 2, data_layout="NHWC", kernel_layout="HWOI"),
        nn.conv2d(x, weight(3, 4, 2, 2), data_layout="NHWC", out_layout="NCHW"),
        nn.max_pool2d(x, 2, layout="NHWC", out_layout="NCHW"),
        nn.pixel_shuffle(op.permute_dims(hinted, [0, 3, 1, 2]), 2),
    ]


@case(BATCHES, line=("n", 2, 7), image=("n", 3, 6, 7), volume=("n", 2, 4, 5, 4))
def pooling(builder, line, image, volume):
    return [
        nn.max_pool1d(line, 2, 2, 1, ceil_mode=True),
        nn.max_pool2d(image, (3, 2), 2, (1, 0, 0, 1), ceil_mode=True),
        nn.max_pool2d(image, 2, dilation=2, layout="NHWC"),
        nn.max_pool3d(volume, 2, (1, 2, 2), 1),
        *(
            nn.avg_pool2d(image, 3, 2, padding, ceil_mode=ceil_mode, count_include_pad=counted)
            for padding in (0, 1)
            for ceil_mode in (False, True)
            for counted in (False, True)
        ),
        nn.avg_pool1d(line, 2, 2, 1, dilation=2, count_include_pad=False),
        nn.avg_pool3d(volume, 2, padding=(1, 0, 1, 0, 1, 0), layout="NDHWC"),
        nn.adaptive_avg_pool1d(line, 3),
        *(nn.adaptive_avg_pool2d(image, size) for size in (1, (3, 7), (4, 5), (1, 9), None)),
        nn.adaptive_avg_pool2d(image, (1, 2), layout="NHWC"),
        nn.adaptive_avg_pool3d(volume, (2, 3, 1)),
    ]


@case(image=(1, 2, 4, 6), volume=(1, 2, 3, 4, 2))
def resizing(builder, image, volume):
    def resize(method, coordinates, size=(7, 4), **options):
        return op.image.resize2d(
            image, size, method=method, coordinate_transformation_mode=coordinates, **options
        )

    common = ["half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel"]
    roundings = ["floor", "ceil", "round_prefer_floor", "round_prefer_ceil", ""]
    return [
        *(resize(method, mode) for method in ("linear", "cubic") for mode in common),
        *(resize("nearest_neighbor", mode, (8, 3)) for mode in [*common, "tf_half_pixel_for_nn"]),
        *(resize("nearest_neighbor", "asymmetric", (8, 4), rounding_method=x) for x in roundings),
        resize("nearest_neighbor", "pytorch_half_pixel", (1, 5)),
        resize("cubic", "half_pixel", cubic_alpha=-0.5, cubic_exclude=1),
        resize("linear", "half_pixel", layout="NHWC"),
        resize("linear", "tf_crop_and_resize", roi=(0.1, 0.3, 1.2, 0.9), extrapolation_value=9.0),
        op.image.resize3d(volume, (5, 2, 3)),
    ]


@case(image=(2, 3, 4, 5), theta=(2, 2, 3))
def sampling(builder, image, theta):
    grid = op.image.affine_grid(theta, (3, 6), align_corners=False)
    return [
        grid,
        op.image.grid_sample(image, grid),
        op.image.grid_sample(image, grid, "nearest", padding_mode="border", align_corners=True),
    ]


@case(BATCHES, a=("n", 3, 4), b=("n", 4, 5), v=(4,))
def products(builder, a, b, v):
    return [
        op.matmul(a, b),
        op.matmul(a, weight(4, 2)),
        op.matmul(weight(2, 1, 3, 4), b),
        op.matmul(a, v),
        op.matmul(v, b),
        op.matmul(op.astype(a, "float16"), op.astype(b, "float16"), out_dtype="float32"),
        op.outer(v, weight(3)),
        op.einsum([a, b], "nij,njk->kni"),
    ]


@case(q=(2, 3, 2, 8), k=(2, 5, 2, 8), v=(2, 5, 2, 4))
def attention(builder, q, k, v):
    return [
        nn.attention(q, k, v),
        nn.attention(q, k, v, scale=tirx.FloatImm("float32", 0.2), causal_mask="TopLeft"),
        nn.attention(q, k, v, causal_mask="BottomRight"),
        nn.attention(q, k, v, weight(1, 2, 3, 5), causal_mask="BottomRight"),
        nn.attention(q, k, v, weight(2, 1, 1, 5)),
    ]


@case(BATCHES, x=("n", 4, 3, 6))
def norms(builder, x):
    def statistics(count):
        return [*(weight(count, seed=seed) for seed in range(3)), op.abs(weight(count))]

    return [
        nn.layer_norm(x, weight(6), weight(6, seed=2), -1),
        nn.layer_norm(x, weight(3, 6), weight(3, 6, seed=2), [2, 3], 1e-2),
        nn.layer_norm(x, weight(4, 6), weight(4, 6, seed=2), [1, 3]),
        nn.rms_norm(x, weight(3, 6), [2, 3]),
        nn.group_norm(x, weight(4), weight(4, seed=2), 2, 1, [2, 3]),
        nn.group_norm(x, weight(6), weight(6, seed=2), 3, -1, [1, 2]),
        nn.instance_norm(x, weight(4), weight(4, seed=2), 1, [2, 3]),
        nn.batch_norm(x, *statistics(4), 1, training=False)[0],
        nn.batch_norm(x, *statistics(6), 3, center=False, scale=False, training=False)[0],
        nn.batch_norm(x, *statistics(4), 1, momentum=0.3),
    ]


def norms_with_neutral_parameters(builder, x):
    ones, zeros = op.ones((3, 4), "float32"), op.zeros((3, 4), "float32")
    return [
        nn.layer_norm(x, ones, weight(3, 4), [1, 2]),
        nn.layer_norm(x, weight(3, 4), zeros, [1, 2]),
        nn.layer_norm(x, ones, zeros, [1, 2]),
    ]


# TVM's CPU code overlooks these two flags, against its own documentation.
@case(x=(2, 3, 4), judge=norms_with_neutral_parameters)
def norms_without_scale_or_centre(builder, x):
    return [
        nn.layer_norm(x, weight(3, 4), weight(3, 4), [1, 2], center=center, scale=scale)
        for center, scale in [(True, False), (False, True), (False, False)]
    ]


@case(BATCHES, x=("n", 4, 1, 6), row=(1, 3))
def movement(builder, x, row):
    n = x.ty.shape[0]
    return [
        nn.batch_flatten(x),
        op.flatten(x),
        op.reshape(x, (n * 2, -1)),
        op.expand_dims(x, [1, 3]),
        op.expand_dims(row, -1),
        op.squeeze(row),
        op.squeeze(x, [1, -2]),
        op.permute_dims(x),
        op.permute_dims(x, [0, -1, 1, 2]),
        op.layout_transform(x, lambda n, c, h, w: (n, h, w, c)),
        op.concat([x, op.negative(x)], -2),
        op.stack([row, op.negative(row)], 1),
        op.broadcast_to(row, (n, 2, 3)),
        op.tile(row, [2, 1, 2]),
        op.tile(x, [2]),
        op.repeat(x, 2, 1),
        op.repeat(row, 2),
        op.flip(x, 0),
        op.meshgrid([op.flatten(row), weight(2)]),
    ]


@case([{"n": 3}, {"n": 6}], x=("n", 4, 7))
def slices_and_pads(builder, x):
    widths = [0, 0, 1, 2, 3, 0]
    return [
        op.split(x, 2, 1),
        op.split(x, 3, -1),
        op.split(x, [1, 5], 2),
        op.split(x, [2], 0),
        op.strided_slice(x, [1, 2], [1, -5], [3, 100]),
        op.strided_slice(x, [0, 2], [1, 5], [x.ty.shape[0], 0], [2, -2]),
        op.strided_slice(x, [0], [-1], [-100], [-1]),
        nn.pad(x, widths, pad_value=1.5),
        *(nn.pad(x, widths, mode) for mode in ("reflect", "replicate", "circular")),
    ]


@case(x=(3, 4, 5), i=("int64", (2, 3)))
def indexing(builder, x, i):
    rows, updates = op.floor_mod(i, const(3, "int64")), op.strided_slice(x, [1], [0], [2])
    places = op.broadcast_to(integers([[3], [1]]), (3, 2, 5))
    coordinates = [integers([0, 2]), integers([1, -1]), integers([4, 0])]
    return [
        op.take(x, rows, 1),
        op.take(x, integers(2), 0),
        *(op.take(x, i, 1, mode) for mode in ("wrap", "clip", "nan")),
        op.gather_elements(x, places, 1),
        op.gather_nd(x, op.permute_dims(rows)),
        op.index_tensor(x, [rows]),
        op.index_tensor(x, [rows, integers([1, 0, 3])]),
        op.index_put(x, coordinates, weight(2)),
        op.index_put(x, coordinates, weight(2), accumulate=True),
        op.scatter_elements(x, places, updates, 1),
        op.scatter_nd(x, integers([[2, 1], [0, 3]]), weight(2, 5)),
        op.slice_scatter(x, updates, 1, 4, 2, 1),
        op.one_hot(op.subtract(rows, integers(1)), tirx.const(2.0), tirx.const(-1.0), 3, 1),
        op.tril(x, -1),
        op.triu(x, 1),
    ]


@case(BATCHES, x=("n", 3))
def generators(builder, x):
    n = x.ty.shape[0]
    return [
        op.arange(1, n * 3, 2),
        op.add(op.arange(0.5, 2.0, 0.5, "float32"), x),
        op.eye(n, 4, 1),
        op.eye_like(x, -1),
        op.full((n, 2), op.sum(x)),
        op.full_like(x, const(2.5), "int32"),
        op.ones((n,), "int64"),
        op.ones_like(x),
        op.zeros((2, n), "float32"),
        op.zeros_like(x),
        op.shape_to_tensor(op.shape_of(x)),
        op.size(x),
    ]


@case(x=(2, 3, 4))
def quantization(builder, x):
    scales, zeros = const(np.float32([0.02, 0.05, 0.01])), const(np.zeros(3, np.int8))
    whole = const(0.03), const(0, "int8")
    return [
        op.dequantize(op.quantize(x, scales, zeros, 1), scales, zeros, 1),
        op.dequantize(op.quantize(x, *whole), *whole),
    ]


@case(BATCHES, x=("n", 3, 4))
def formulas_in_tir(builder, x):
    before, after = [0, 1, 2], [0, 2, 0]
    return [
        builder.emit_te(topi.maximum, x, const(0.1)),
        builder.emit_te(topi.minimum, x, 0.5),
        builder.emit_te(topi.add, x, weight(3, 1)),
        builder.emit_te(topi.nn.pad, x, before, after, 0.5),
        builder.emit_te(topi.nn.mirror_pad, x, before, after, "REFLECT"),
        builder.emit_te(topi.nn.replicate_pad, x, before, after),
        builder.emit_te(topi.nn.circular_pad, x, before, after),
        builder.emit_te(topi.tile, x, [2, 2, 1, 3]),
        builder.emit_te(topi.flip, x, 0),
    ]


@case([{"n": 3, "h": 5}, {"n": 2, "h": 8}], x=("n", 2, "h", 6))
def symbolic_extents(builder, x):
    n, _, h, _ = x.ty.shape
    m = tirx.Var("m", "int64")
    flat = builder.match_cast(op.reshape(x, (-1, 3)), relax.TensorType([m, 3], "float32"))
    return [
        op.reshape(flat, (m // 2, 6)),
        op.strided_slice(x, [2], [h % 3], [tirx.max(h - n, 4)]),
        op.split(x, 2, 2),
        op.image.resize2d(x, (h * 2, 3), method="nearest_neighbor"),
        op.image.resize2d(x, (h + 1, 3)),
        nn.max_pool2d(x, 2, 2, ceil_mode=True),
        nn.adaptive_avg_pool2d(x, (3, 2)),
    ]
