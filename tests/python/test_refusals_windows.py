"""The window, sampling and signal operators refuse what is malformed, and say why."""

import numpy as np
import pytest

import offramp
from support import checks, models

INPUTS = """float[1,2,4,4] x, float[2,2,3,3] w, float[2,3] flat, float[1,4,9] columns,
    float[1,2,2,2] grid, float[1,8,1] signal, float[1,4] box, int64[1] image, int64 number,
    float[4] factors, int64[1,2,4,4] indices, bool[1,2,4,4] truths"""
WEIGHTS = {
    "twice": np.float32([1, 1, 2, 2]),
    "nothing": np.float32([1, 1, 0, 2]),
    "pair": [2, 2],
    "wide": [5, 5],
    "negative": [1, 2, -3, 4],
    "zero": 0,
    "two": 2,
    "nine": 9,
}

WHEN_COMPILING = {
    "Conv(flat, w)": "no spatial axes",
    "Conv(x, columns)": "does not fit",
    "Conv<strides=[0,1]>(x, w)": "strides cannot be",
    "Conv<pads=[1,1]>(x, w)": "pads must hold 4 numbers",
    "Conv<group=0>(x, w)": "groups must be positive",
    "Conv<kernel_shape=[2,2]>(x, w)": "kernel_shape",
    "Conv<dilations=[2,2]>(x, w)": "room that the input leaves",
    'Conv<auto_pad="SAME">(x, w)': "padding mode",
    "ConvTranspose<group=3>(x, w)": "whole groups",
    "ConvTranspose<pads=[3,0,3,0]>(x, w)": "that the padding leaves",
    "ConvTranspose<output_shape=[6]>(x, w)": "output_shape",
    "DeformConv(x, w, grid)": "the offsets",
    "DeformConv<offset_group=0>(x, w, grid)": "offset groups",
    "Col2Im(columns, wide, pair)": "the columns",
    "Col2Im(columns, pair, wide)": "span of a block",
    "Col2Im(columns, negative, pair)": "does not fit",
    "MaxPool<kernel_shape=[0,2]>(x)": "extent of a window",
    "MaxPool<kernel_shape=[5,5]>(x)": "windows that fit",
    "AveragePool<kernel_shape=[2]>(x)": "does not fit",
    "AveragePool<kernel_shape=[2,2]>(indices)": "must hold floats",
    "LpPool<kernel_shape=[2,2], p=0>(x)": "p must be positive",
    "GlobalMaxPool(factors)": "no channels",
    "MaxUnpool<kernel_shape=[2,2]>(x, image)": "element counts",
    "Resize(x)": "either scales or sizes",
    "Resize(x, , twice, negative)": "either scales or sizes",
    "Resize(x, , nothing)": "scale cannot be 0",
    "Resize(x, , , pair)": "counts of sizes and of axes",
    "Resize(x, , , negative)": "extent of a resized axis",
    "Resize<axes=[2,-2]>(x, , , pair)": "not distinct",
    "Resize<axes=[2,4]>(x, , , pair)": "out of range",
    'Resize<mode="area">(x, , twice)': "not one of",
    'Resize<mode="linear">(truths, , twice)': "not defined on bool",
    'Resize<coordinate_transformation_mode="tf_crop_and_resize">(x, , twice)': "input 1 is missing",
    "GridSample(x, x)": "counts of coordinates",
    "GridSample(x, flat)": "must have rank 4",
    "AffineGrid(columns, negative)": "theta's rows",
    "AffineGrid(columns, pair)": "4 or 5 numbers",
    "RoiAlign(x, flat, image)": "must be equal",
    "RoiAlign<output_height=0>(x, box, image)": "positive height and width",
    "RoiAlign<sampling_ratio=-1>(x, box, image)": "cannot have -1 samples",
    "MaxRoiPool<pooled_shape=[2,2]>(x, box)": "for a region",
    "DFT(x)": "must be 1 or 2",
    "DFT(signal, zero)": "length of a Fourier transform",
    "DFT(signal, , two)": "axis of a Fourier transform",
    "STFT(signal, zero)": "step between frames",
    "STFT(signal, two, , nine)": "length of a frame",
    "STFT(signal, two, factors, two)": "the window and of a frame",
    "HannWindow(pair)": "element counts",
}

WHEN_RUNNING = [
    ("RoiAlign(x, box, image)", {"image": np.int64([1])}, "in image 1 of 1"),
    ("RoiAlign(x, box, image)", {"box": np.float32([[0, 0, 1e30, 1]])}, "too large"),
    ("MaxUnpool<kernel_shape=[1,1]>(x, indices)", {"indices": np.full((1, 2, 4, 4), 32)}, "32"),
    ("Resize(x, , factors)", {"factors": np.float32([1, 1, -0.1, 2])}, "-1"),
    ("Resize(x, , factors)", {"factors": np.float32([1, 1, np.nan, 2])}, "-1"),
    ("DFT(signal, , number)", {"number": np.array(2)}, "axis of a Fourier transform"),
    ("STFT(signal, number, factors)", {"number": np.array(0)}, "step between frames"),
]


def model(node):
    return models.model(f"({INPUTS}) => (y) {{ y = {node} }}", 22, **WEIGHTS)


@pytest.mark.parametrize(("node", "message"), WHEN_COMPILING.items())
def test_refused_when_compiling(node, message):
    with pytest.raises(offramp.Error, match=message):
        offramp.explain(model(node))


@pytest.mark.parametrize(("node", "bad", "message"), WHEN_RUNNING)
def test_refused_when_running(node, bad, message):
    program = offramp.compile(model(node), **checks.CPU)
    inputs = models.seeded_inputs(model(node)) | {"image": np.int64([0])} | bad
    with pytest.raises(offramp.Error, match=message):
        program.run(inputs)
