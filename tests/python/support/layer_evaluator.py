"""Evaluates a TensorRT layer list with NumPy, so that converters' values are checked with no GPU.

It follows NVIDIA's headers, and asserts the limits they state. The GPU tests run the same cases
on real engines, which keeps it honest.
"""

import itertools
import json
import math

import ml_dtypes
import numpy as np

from offramp import _core
from support import sampling_layers
from support.layer_walk import Walk

FLOATS = ("float32", "float16", "bfloat16")


def evaluate(graph_text, inputs):
    """Converts a whole graph, and returns its outputs in order. `inputs` are in order too."""
    text, weights = _core.layer_list(graph_text)
    network = json.loads(text)
    tensors = [x.view(bound["dtype"]) for bound, x in zip(network["inputs"], inputs, strict=False)]
    sizes = {
        size: extent
        for binding, array in zip(network["inputs"], inputs, strict=False)
        for size, extent in zip(binding["sizes"], array.shape, strict=True)
    }
    for carrier in network["inputs"][len(inputs) :]:
        tensors.append(np.zeros((0, sizes[carrier["sizes"][1]]), carrier["dtype"]))
    layers = Layers([tensor.numpy() for tensor in weights])
    outputs = [binding["tensor"] for binding in network["outputs"]]
    with np.errstate(all="ignore"):
        return Walk(network["layers"], layers).run(tensors, outputs)


def is_float(x):
    return x.dtype.name in FLOATS


def in_double(function, *operands):
    assert is_float(operands[0])
    assert all(x.dtype == operands[0].dtype for x in operands)
    return np.asarray(function(*(x.astype(np.float64) for x in operands))).astype(operands[0].dtype)


def axes_of(mask):
    return tuple(axis for axis in range(8) if mask >> axis & 1)


erf = np.vectorize(math.erf, otypes=[float])

ACTIVATIONS = {
    "relu": lambda x: np.maximum(x, 0),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "tanh": np.tanh,
    "gelu_erf": lambda x: x / 2 * (1 + erf(x / math.sqrt(2))),
    "gelu_tanh": lambda x: x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))),
}
UNARY = {"recip": np.reciprocal, "neg": np.negative, "erf": erf}
LOGICAL = {"and": np.logical_and, "or": np.logical_or, "xor": np.logical_xor}
ARITHMETIC = {
    "sum": np.add,
    "prod": np.multiply,
    "max": np.fmax,
    "min": np.fmin,
    "sub": np.subtract,
    "pow": np.power,
    "div": lambda x, y: x / y if is_float(x) else (x - np.fmod(x, y)) // y,
    "floor_div": lambda x, y: np.floor(x / y) if is_float(x) else x // y,
    "equal": np.equal,
    "greater": np.greater,
    "less": np.less,
}
REDUCTIONS = {"sum": np.sum, "prod": np.prod, "avg": np.mean}
# These drop NaN, as TensorRT's do.
REDUCTIONS |= {"max": np.fmax.reduce, "min": np.fmin.reduce}


def windows(x, window, strides, dilations, before, after, fill):
    """Yields each position in the window, with what it sees as the window slides."""
    assert len(window) in (2, 3)
    x = np.pad(x, [(0, 0), (0, 0), *zip(before, after, strict=True)], constant_values=fill)
    travel = [n - (k - 1) * d for n, k, d in zip(x.shape[2:], window, dilations, strict=True)]
    for tap in itertools.product(*map(range, window)):
        steps = zip(tap, dilations, travel, strides, strict=True)
        yield tap, x[(..., *(slice(t * d, t * d + n, s) for t, d, n, s in steps))]


def sample(indices, extent, mode):
    """Brings indices into range as a SampleMode does."""
    if mode == "wrap":
        return indices % extent
    if mode == "reflect":
        period = max(2 * extent - 2, 1)
        return np.minimum(indices % period, -indices % period)
    assert mode != "strict_bounds" or ((indices >= 0) & (indices < extent)).all()
    return np.clip(indices, 0, extent - 1)


def spread_scale(scale, shape, axis):
    """A scale is one number, a vector along `axis`, or one number for each block."""
    assert (scale > 0).all()
    scale = scale.astype(float)
    if scale.size == 1:
        return scale.reshape(())
    if scale.ndim == 1:
        return scale.reshape(-1, *[1] * (len(shape) - axis - 1))
    for index, extent in enumerate(shape):
        scale = np.repeat(scale, extent // scale.shape[index], index)
    return scale


class Layers:
    """One method for each kind of layer: its input tensors, and then its settings."""

    def __init__(self, weights):
        self.weights = weights

    def activation(self, x, *, type):
        return in_double(ACTIVATIONS[type], x)

    def cast(self, x, *, to):
        return x.astype(to)

    def concatenation(self, *parts, axis):
        return np.concatenate(parts, axis, casting="no")

    def constant(self, *, shape, weights):
        return self.weights[weights].reshape(shape)

    def convolution(self, x, w, b, /, *, transposed, filters, window, kernel, bias, groups, **step):
        assert is_float(x)
        w = (self.weights[kernel] if w is None else w).astype(float)
        grouped = (len(x), groups, x.shape[1] // groups)
        before, after = step["pre_padding"], step["post_padding"]
        strides, dilations = step["strides"], step["dilations"]
        data = x.astype(float)
        if transposed:
            # A deconvolution is a convolution of the spread-out input with the mirrored kernel.
            spread = [(n - 1) * s + 1 for n, s in zip(x.shape[2:], strides, strict=True)]
            data = np.zeros((*x.shape[:2], *spread))
            data[(..., *(slice(None, None, s) for s in strides))] = x
            w = w.reshape(groups, grouped[2], filters // groups, *window).swapaxes(1, 2)
            w = np.flip(w, tuple(range(3, w.ndim)))
            crop = [slice(p, -q or None) for p, q in zip(before, after, strict=True)]
            before = after = [(k - 1) * d for k, d in zip(window, dilations, strict=True)]
            strides = [1] * len(window)
        w = w.reshape(groups, filters // groups, grouped[2], *window)
        y = sum(
            np.einsum("ngc...,gfc->ngf...", seen.reshape(*grouped, *seen.shape[2:]), w[(..., *tap)])
            for tap, seen in windows(data, window, strides, dilations, before, after, 0)
        )
        y = y.reshape(len(x), filters, *y.shape[3:])
        if transposed:
            y = y[(..., *crop)]
        if b is not None or bias >= 0:
            y = y + (self.weights[bias] if b is None else b).reshape(-1, *[1] * len(window))
        return y.astype(x.dtype)

    def cumulative_sum(self, x, axis, *, exclusive, reverse):
        turn = slice(None, None, -1 if reverse else 1)
        wide = np.moveaxis(x.astype(float) if is_float(x) else x, axis, 0)[turn]
        sums = np.cumsum(np.concatenate([np.zeros_like(wide[:1]), wide]), 0)
        return np.moveaxis((sums[:-1] if exclusive else sums[1:])[turn], 0, axis).astype(x.dtype)

    def dequantize(self, x, scale, *, to, axis):
        return (x.astype(float) * spread_scale(scale, x.shape, axis)).astype(to)

    def elementwise(self, x, y, *, operation):
        assert (x.ndim, x.dtype) == (y.ndim, y.dtype)
        assert (x.dtype == bool) == (operation in LOGICAL)
        return (LOGICAL | ARITHMETIC)[operation](x, y)

    def gather(self, data, indices, *, mode, axis):
        if mode == "default":
            return np.take(data, indices, axis)
        assert (indices >= 0).all()
        if mode == "element":
            position = list(np.indices(indices.shape))
            position[axis] = indices
            return data[tuple(position)]
        batch = np.indices(indices.shape[:-1])[:axis]
        return data[(*batch, *np.moveaxis(indices, -1, 0))]

    def grid_sample(self, x, grid, **settings):
        return sampling_layers.grid_sample(x, grid, **settings)

    def identity(self, x):
        return x

    def linspace(self, shape, start, steps, *, dtype):
        return (start + np.tensordot(steps, np.indices(shape), 1)).astype(dtype)

    def matrix_multiply(self, x, y):
        assert x.ndim == y.ndim >= 2
        return in_double(np.matmul, x, y)

    def normalization(self, x, scale, bias, *, axes, epsilon):
        def normalize(x, scale, bias):
            over = {"axis": axes_of(axes), "keepdims": True}
            return (x - x.mean(**over)) / np.sqrt(x.var(**over) + epsilon) * scale + bias

        return in_double(normalize, x, scale, bias)

    def pooling(self, x, *, type, window, strides, pre_padding, post_padding, count_padding):
        def seen(data, fill):
            ones = [1] * len(window)
            taps = windows(data, window, strides, ones, pre_padding, post_padding, fill)
            return np.stack([part for _, part in taps])

        if type == "max":
            return in_double(lambda x: np.fmax.reduce(seen(x, -np.inf)), x)
        counts = seen(np.ones(x.shape), count_padding).sum(0)
        return in_double(lambda x: seen(x, 0).sum(0) / counts, x)

    def quantize(self, x, scale, *, to, axis):
        scaled = x.astype(np.float32) / spread_scale(scale, x.shape, axis).astype(np.float32)
        limits = ml_dtypes.finfo(to) if "float" in to else ml_dtypes.iinfo(to)
        scaled = np.clip(scaled, float(limits.min), float(limits.max))
        return (scaled if "float" in to else np.rint(scaled)).astype(to)

    def reduce(self, x, *, operation, axes):
        assert x.dtype != bool
        wide = x.astype(float) if is_float(x) else x
        over = {"axis": axes_of(axes), "keepdims": True}
        if operation in ("max", "min"):
            limits = None if is_float(x) else np.iinfo(x.dtype)
            low, high = (limits.min, limits.max) if limits else (-np.inf, np.inf)
            over["initial"] = low if operation == "max" else high
        return REDUCTIONS[operation](wide, **over).astype(x.dtype)

    def reshape(self, x, computed=None, *, shape):
        return x.reshape(shape if computed is None else computed)

    def resize(self, x, shape, **settings):
        return sampling_layers.resize(x, shape, **settings)

    def scatter(self, data, indices, updates, *, mode, axis):
        assert (indices >= 0).all()
        position = list(
            np.indices(indices.shape) if mode == "element" else np.moveaxis(indices, -1, 0)
        )
        if mode == "element":
            position[axis] = indices
        result = data.copy()
        result[tuple(position)] = updates
        return result

    def select(self, condition, x, y):
        assert condition.ndim == x.ndim == y.ndim
        assert (condition.dtype, x.dtype) == (bool, y.dtype)
        return np.where(condition, x, y)

    def shape(self, x):
        return np.array(x.shape, np.int64)

    def slice(self, x, *computed, start, size, stride, mode):
        *lists, fill = computed
        fixed = (start, size, stride)
        lists = [a if b is None else b for a, b in zip(fixed, lists, strict=True)]
        if 0 in lists[1]:
            return np.empty(lists[1], x.dtype)
        if mode == "fill" and x.size == 0:
            return np.full(lists[1], 0 if fill is None else fill, x.dtype)
        for axis, (first, count, step) in enumerate(zip(*lists, strict=True)):
            indices = first + step * np.arange(count)
            outside = (indices < 0) | (indices >= x.shape[axis])
            x = np.take(x, sample(indices, x.shape[axis], mode), axis)
            if mode == "fill":
                x[(slice(None),) * axis + (outside,)] = 0 if fill is None else fill
        return x

    def softmax(self, x, *, axes):
        def softmax(x):
            e = np.exp(x - x.max(axes_of(axes), keepdims=True, initial=-np.inf))
            return e / e.sum(axes_of(axes), keepdims=True)

        return in_double(softmax, x)

    def top_k(self, x, computed=None, *, largest, k, axes):
        (axis,) = axes_of(axes)
        k = k if computed is None else int(computed)
        assert axis >= x.ndim - 4
        assert k <= min(3840, x.shape[axis])
        keys = x.astype(float) if is_float(x) else x
        assert not np.isnan(keys).any(), "NaN has no place in TensorRT's order"
        descending = -keys if is_float(x) else ~keys
        # TensorRT promises no order among ties. The last comes first here, unlike in ONNX.
        backwards = np.flip(descending if largest else keys, axis)
        order = x.shape[axis] - 1 - np.argsort(backwards, axis, kind="stable")
        indices = np.take(order, range(k), axis)
        return np.take_along_axis(x, indices, axis), indices.astype(np.int32)

    def transpose(self, x, *, order):
        return x.transpose(order)

    def unary(self, x, *, operation):
        if operation == "not":
            assert x.dtype == bool
            return ~x
        function = UNARY.get(operation) or getattr(np, operation)
        if operation in ("abs", "sign", "isnan", "isinf"):
            return function(x)
        return in_double(function, x)
