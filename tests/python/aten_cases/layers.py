import torch
import torch.ao.quantization.fx._decomposed  # Registers the quantized_decomposed operators.
import torchvision
from torch import nn
from torch.nn import functional

from aten_cases.case import bools, case, floats, given, integers, weights

SCALE = weights(4).abs() + 0.5
SHIFT = weights(4).flip(0)
ZERO_POINTS = torch.tensor([0, 3, -2, 1])
INTEGER_FILTERS = (weights(2, 3, 2, 2) * 9).long()


def each_of(x, *parts):
    return [part(x) for part in parts]


@case(
    floats("N", 4, "H", "W"),
    parts=lambda: [
        nn.Conv2d(4, 6, (3, 2), stride=2, padding=(1, 0), groups=2),
        nn.Conv2d(4, 2, 2, padding="same", dilation=(1, 3), bias=False),
        nn.Conv2d(4, 2, 3, padding="valid"),
        nn.ConvTranspose2d(4, 6, 3, stride=2, padding=1, output_padding=1, groups=2),
        nn.ConvTranspose2d(4, 2, 2, stride=(3, 1), output_padding=(2, 0)),
    ],
)
def convolutions(x, *parts):
    return each_of(x, *parts)


@case(
    floats(4, "H", "W"),
    parts=lambda: [nn.Conv2d(4, 2, 3), nn.Conv1d(1, 2, 3, 2), nn.ConvTranspose3d(4, 2, 2)],
)
def convolutions_of_other_ranks(x, unbatched, line, volume):
    return unbatched(x), line(x[:, :1]), volume(x[:, None])


@case(floats("N", 2, "H", "W"))
def pools(x):
    return (
        functional.max_pool2d(x, 3, 2, 1),
        *functional.max_pool2d(x, 2, 1, dilation=2, return_indices=True),
        functional.avg_pool2d(x, (3, 2), 2, padding=1, count_include_pad=False),
        functional.avg_pool2d(x[0], 2, divisor_override=3),
        functional.avg_pool3d(x, 2),
        functional.adaptive_avg_pool2d(x, 1),
        functional.adaptive_avg_pool2d(x, (3, 5)),
    )


@case(floats("N", 2, 7, 6))
def pools_of_fixed_images(x):
    pooled, indices = functional.max_pool2d(x, 2, ceil_mode=True, return_indices=True)
    return (
        functional.max_unpool2d(pooled, indices, 2, output_size=(7, 6)),
        functional.avg_pool2d(x, 3, 2, 1, ceil_mode=True, divisor_override=2),
        functional.max_pool1d(x[0], 2),
        functional.adaptive_avg_pool2d(x, (None, 3)),
        functional.adaptive_avg_pool1d(x[0], 9),
        functional.adaptive_avg_pool3d(x, (1, 3, 4)),
        *functional.adaptive_max_pool2d(x.round(), (3, 4), return_indices=True),
        *functional.adaptive_max_pool1d(x[0], 2, return_indices=True),
    )


@case(integers("N", 2, 6, 5, low=-(2**58), high=2**58), falls_back={"convolution"})
def windows_of_integers(x):
    return (
        functional.avg_pool2d(x, 3, 2, 1, ceil_mode=True),
        functional.avg_pool2d(x, 2, 2, 1, ceil_mode=True, count_include_pad=False),
        functional.conv_transpose2d(x % 9, INTEGER_FILTERS, stride=2),
    )


@case(floats("N", 4, "T", 4))
def norms(x):
    return (
        functional.batch_norm(x, SHIFT, SCALE, SCALE, SHIFT),
        functional.batch_norm(x, None, None, training=True),
        functional.instance_norm(x, weight=SCALE),
        functional.instance_norm(x, SHIFT, SCALE, use_input_stats=False),
        functional.group_norm(x, 2, SCALE, SHIFT),
        functional.layer_norm(x, (4,), SCALE, SHIFT, 1e-3),
        functional.layer_norm(x, x.shape[2:]),
        functional.rms_norm(x, (4,), SCALE),
        functional.rms_norm((x / 100).half(), (4,)),
        *torch.native_layer_norm(x, (4,), None, SHIFT, 1e-5),
        torch._weight_norm(x[0, :, :2], SCALE[:, None, None], 0),
    )


@case(floats("N", "T", 4))
def softmaxes(x):
    return (
        x.softmax(1),
        x.log_softmax(-1),
        x.half().softmax(0, dtype=torch.float32),
        x.sum().softmax(0),
        torch._safe_softmax(x.masked_fill(x < 0.5, -torch.inf), -1),
        functional.dropout(x, 0.5, training=False) + functional.dropout1d(x, 0.5, training=False),
    )


@case(floats("N", 4, "T", 8), floats("N", 2, "H", 8), bools("N", 1, "T", "H"))
def attention(query, key, mask):
    attend = functional.scaled_dot_product_attention
    blinding = mask & mask[..., :1]
    return (
        attend(query, key, key.sin(), blinding, enable_gqa=True),
        attend(query[:, :2], key, key[..., :3], mask[0, 0] * 2.0, scale=0.2),
        attend(query[:, 0], key[:, 0], key[:, 1], is_causal=True),
        attend(query[0, 0], key[0, 0], key[0, 1]),
        attend(query[:, :, None], key[:, None], key[:1, None], mask[:, None]),
    )


@case(floats("N", 2, "H", "W"))
def upsampling(x):
    resize = functional.interpolate
    return (
        resize(x, scale_factor=2),
        resize(x, scale_factor=(1.5, 0.7)),
        resize(x, scale_factor=3, mode="nearest-exact"),
        resize(x, (5, 17), mode="bilinear"),
        resize(x, scale_factor=1.5, mode="bilinear"),
        resize(x, scale_factor=1.5, mode="bicubic", align_corners=True),
        resize(x[0], x.shape[2], mode="linear"),
        resize(x[None], scale_factor=2, mode="trilinear"),
    )


@case(floats("N", 1, 14, 26))
def upsampling_of_fixed_images(x):
    resize = functional.interpolate
    modes = ("nearest", "nearest-exact", "bilinear", "bicubic")
    return (
        # In float32, 23 * (14 / 46) falls short of 7.
        *(resize(x, (46, 22), mode=mode) for mode in modes),
        *(resize(x, scale_factor=(1.7, 0.6), mode=mode) for mode in modes),
        # An extent that stays as it is, though its factor is not 1.
        *(resize(x, scale_factor=(1.05, 1.3), mode=mode) for mode in modes[1:]),
        *(resize(x, (5, 30), mode=mode, antialias=True) for mode in modes[2:]),
        resize(x, (1, 9), mode="bicubic", align_corners=True, antialias=True),
        *(resize(x, scale_factor=(1.05, 0.3), mode=mode, antialias=True) for mode in modes[2:]),
    )


@case(floats("N", 2, "H", "W"), floats("N", 2, 3, deviation=0.7))
def grids(x, theta):
    grid = functional.affine_grid(theta, (x.shape[0], 2, 4, 5), align_corners=False)
    return (
        functional.grid_sample(x, grid, align_corners=False),
        functional.grid_sample(x, grid, "nearest", "border", align_corners=True),
        functional.grid_sample(x, grid, "bicubic", "reflection", align_corners=False),
    )


@case(
    floats("N", 5, 3),
    parts=lambda: [
        nn.LSTM(3, 4, 2, batch_first=True, bidirectional=True),
        nn.GRU(3, 4, batch_first=True),
        nn.RNN(3, 4, nonlinearity="relu", bias=False, batch_first=True),
    ],
)
def recurrent_layers(x, *parts):
    return each_of(x, *parts)


@case(floats("N", 3), parts=lambda: [nn.LSTMCell(3, 4), nn.GRUCell(3, 4), nn.RNNCell(3, 4)])
def recurrent_cells(x, *parts):
    return each_of(x, *parts)


@case(floats("N", 4, 8, deviation=3))
def quantization(x):
    library = torch.ops.quantized_decomposed

    def round_trip(kind, x, *scheme, extra=()):
        codes = getattr(library, f"quantize_per_{kind}")(x, *scheme)
        return getattr(library, f"dequantize_per_{kind}")(codes, *scheme, *extra)

    rows = SCALE[:, None] / 9, ZERO_POINTS[:, None]
    groups = [row.repeat(1, 2) for row in rows]
    return (
        round_trip("tensor", x, 0.03, 0, -127, 127, torch.int8),
        round_trip("tensor", x, 0.03, 100, 0, 255, torch.uint8),
        round_trip("channel", x, SCALE.double() / 9, ZERO_POINTS, 1, -20, 20, torch.int8),
        round_trip("token", x[0], *rows, -128, 127, torch.int8, extra=[torch.float32]),
        round_trip("channel_group", x[0], *groups, -8, 7, torch.int8, 4, extra=[torch.float32]),
        torch.fake_quantize_per_tensor_affine(x[0], 0.1, 3, 0, 15),
    )


BOXES = given([[0, 1, 1, 6, 5.5], [1, 0.5, 2, 4, 7], [0, 1, 1.5, 6, 5], [1, 6, 5, 1, 1]])


@case(floats("N", 2, "H", "W"), BOXES)
def regions(x, boxes):
    return torchvision.ops.roi_align(x, boxes, (2, 3), 0.5, 2, aligned=True)


@case(floats(4), BOXES, falls_back={"non_max_suppression"})
def suppression(scores, boxes):
    return boxes[torchvision.ops.nms(boxes[:, 1:], scores, 0.5)]
