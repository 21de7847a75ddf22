"""One method for each kind of layer in the schema, with that kind's settings as its keywords."""

import math
from collections.abc import Sequence
from typing import Any

from offramp import _core
from offramp._tensorrt.library import checked, trt

Dims = Sequence[int]

TYPE_NAMES = {
    "bool": "BOOL",
    "int4": "INT4",
    "int8": "INT8",
    "int32": "INT32",
    "int64": "INT64",
    "uint8": "UINT8",
    "float4_e2m1fn": "FP4",
    "float8_e4m3fn": "FP8",
    "float16": "HALF",
    "bfloat16": "BF16",
    "float32": "FLOAT",
}
OUR_TYPES = {theirs: ours for ours, theirs in TYPE_NAMES.items()}


def data_type(dtype: str) -> Any:
    return _member(trt.DataType, TYPE_NAMES[dtype])


def _member(enum: Any, name: str) -> Any:
    return getattr(enum, name.upper())


def to_weights(tensor: _core.Tensor) -> Any:
    count = math.prod(tensor.shape)
    if count == 0:
        return trt.Weights(data_type(tensor.dtype))
    return trt.Weights(data_type(tensor.dtype), tensor.address, count)


class Adder:
    """Adds one layer, whose input tensors it is given."""

    def __init__(
        self, network: Any, weights: Sequence[_core.Tensor], name: str, inputs: Sequence[Any]
    ) -> None:
        self._net = network
        self._weights = weights
        self._name = name
        self._in = inputs

    def activation(self, type: str) -> Any:
        return self._set(self._net.add_activation(self._in[0], _member(trt.ActivationType, type)))

    def cast(self, to: str) -> Any:
        return self._set(self._net.add_cast(self._in[0], data_type(to)))

    def concatenation(self, axis: int) -> Any:
        return self._set(self._net.add_concatenation(self._in), axis=axis)

    def constant(self, shape: Dims, weights: int) -> Any:
        return self._set(self._net.add_constant(trt.Dims(shape), self._find_weights(weights)))

    def convolution(
        self,
        transposed: bool,
        filters: int,
        window: Dims,
        kernel: int,
        bias: int,
        strides: Dims,
        dilations: Dims,
        pre_padding: Dims,
        post_padding: Dims,
        groups: int,
    ) -> Any:
        add = self._net.add_deconvolution_nd if transposed else self._net.add_convolution_nd
        layer = self._set(
            add(self._in[0], filters, window, self._find_weights(kernel), self._find_weights(bias)),
            stride_nd=strides,
            dilation_nd=dilations,
            pre_padding=pre_padding,
            post_padding=post_padding,
            num_groups=groups,
        )
        return self._with_inputs_from(1, layer)

    def cumulative_sum(self, exclusive: bool, reverse: bool) -> Any:
        operation = trt.CumulativeOperation.SUM
        return self._set(self._net.add_cumulative(*self._in, operation, exclusive, reverse))

    def dequantize(self, to: str, axis: int) -> Any:
        return self._set(self._net.add_dequantize(*self._in, data_type(to)), axis=axis)

    def elementwise(self, operation: str) -> Any:
        member = _member(trt.ElementWiseOperation, operation)
        return self._set(self._net.add_elementwise(*self._in, member))

    def gather(self, mode: str, axis: int) -> Any:
        layer = self._net.add_gather_v2(*self._in, _member(trt.GatherMode, mode))
        if mode == "nd":
            return self._set(layer, num_elementwise_dims=axis)
        return self._set(layer, axis=axis)

    def grid_sample(self, interpolation: str, mode: str, align_corners: bool) -> Any:
        return self._set(
            self._net.add_grid_sample(*self._in),
            interpolation_mode=_member(trt.InterpolationMode, interpolation),
            sample_mode=_member(trt.SampleMode, mode),
            align_corners=align_corners,
        )

    def identity(self) -> Any:
        return self._set(self._net.add_identity(self._in[0]))

    def linspace(self, dtype: str) -> Any:
        layer = self._net.add_fill((1,), trt.FillOperation.LINSPACE, data_type(dtype))
        return self._with_inputs_from(0, self._set(layer))

    def matrix_multiply(self) -> Any:
        plain = trt.MatrixOperation.NONE
        return self._set(self._net.add_matrix_multiply(self._in[0], plain, self._in[1], plain))

    def normalization(self, axes: int, epsilon: float) -> Any:
        add = getattr(self._net, "add_normalization_v2", None) or self._net.add_normalization
        return self._set(add(*self._in, axes), epsilon=epsilon)

    def pooling(
        self,
        type: str,
        window: Dims,
        strides: Dims,
        pre_padding: Dims,
        post_padding: Dims,
        count_padding: bool,
    ) -> Any:
        return self._set(
            self._net.add_pooling_nd(self._in[0], _member(trt.PoolingType, type), window),
            stride_nd=strides,
            pre_padding=pre_padding,
            post_padding=post_padding,
            average_count_excludes_padding=not count_padding,
        )

    def quantize(self, to: str, axis: int) -> Any:
        return self._set(self._net.add_quantize(*self._in, data_type(to)), axis=axis)

    def reduce(self, operation: str, axes: int) -> Any:
        member = _member(trt.ReduceOperation, operation)
        return self._set(self._net.add_reduce(self._in[0], member, axes, keep_dims=True))

    def reshape(self, shape: Dims) -> Any:
        layer = self._set(self._net.add_shuffle(self._in[0]), zero_is_placeholder=False)
        if len(self._in) == 1:
            layer.reshape_dims = trt.Dims(shape)
        return self._with_inputs_from(1, layer)

    def resize(
        self,
        interpolation: str,
        transformation: str,
        rounding: str,
        cubic_coefficient: float,
        exclude_outside: bool,
        upper_for_single_pixel: bool,
    ) -> Any:
        selector = "upper" if upper_for_single_pixel else "formula"
        layer = self._set(
            self._net.add_resize(self._in[0]),
            resize_mode=_member(trt.InterpolationMode, interpolation),
            coordinate_transformation=_member(trt.ResizeCoordinateTransformation, transformation),
            nearest_rounding=_member(trt.ResizeRoundMode, rounding),
            cubic_coeff=cubic_coefficient,
            exclude_outside=exclude_outside,
            selector_for_single_pixel=_member(trt.ResizeSelector, selector),
        )
        return self._with_inputs_from(1, layer)

    def scatter(self, mode: str, axis: int) -> Any:
        layer = self._net.add_scatter(*self._in, _member(trt.ScatterMode, mode))
        return self._set(layer, axis=axis)

    def select(self) -> Any:
        return self._set(self._net.add_select(*self._in))

    def shape(self) -> Any:
        return self._set(self._net.add_shape(self._in[0]))

    def slice(self, start: Dims, size: Dims, stride: Dims, mode: str) -> Any:
        layer = self._net.add_slice(self._in[0], start, size, stride)
        return self._with_inputs_from(1, self._set(layer, mode=_member(trt.SampleMode, mode)))

    def softmax(self, axes: int) -> Any:
        return self._set(self._net.add_softmax(self._in[0]), axes=axes)

    def top_k(self, largest: bool, k: int, axes: int) -> Any:
        operation = trt.TopKOperation.MAX if largest else trt.TopKOperation.MIN
        layer = self._net.add_topk(self._in[0], operation, k, axes)
        return self._with_inputs_from(1, self._set(layer))

    def transpose(self, order: Dims) -> Any:
        layer = self._net.add_shuffle(self._in[0])
        return self._set(layer, first_transpose=trt.Permutation(order), zero_is_placeholder=False)

    def unary(self, operation: str) -> Any:
        return self._set(self._net.add_unary(self._in[0], _member(trt.UnaryOperation, operation)))

    def condition(self) -> Any:
        self._infer_shapes()
        return self._set(self._set(self._net.add_if_conditional()).set_condition(self._in[0]))

    def conditional_input(self, condition: int) -> Any:
        self._infer_shapes()
        conditional = self._earlier(condition, trt.IConditionLayer).conditional
        return self._set(conditional.add_input(self._in[0]))

    def conditional_output(self, condition: int) -> Any:
        self._infer_shapes()
        conditional = self._earlier(condition, trt.IConditionLayer).conditional
        return self._set(conditional.add_output(*self._in))

    def recurrence(self, loop: int) -> Any:
        owner = self._set(self._net.add_loop()) if loop < 0 else self._loop(loop)
        return self._set(owner.add_recurrence(self._in[0]))

    def trip_limit(self, loop: int, limit: str) -> Any:
        kind = _member(trt.TripLimit, limit)
        return self._set(self._loop(loop).add_trip_limit(self._in[0], kind))

    def last_value(self, recurrence: int) -> Any:
        self._infer_shapes()
        state = self._earlier(recurrence, trt.IRecurrenceLayer)
        state.set_input(1, self._in[0])
        return self._set(state.loop.add_loop_output(state.get_output(0), trt.LoopOutput.LAST_VALUE))

    def stacked_rows(self, loop: int) -> Any:
        layer = self._loop(loop).add_loop_output(self._in[0], trt.LoopOutput.CONCATENATE, 0)
        return self._with_inputs_from(1, self._set(layer))

    def _infer_shapes(self) -> None:
        """TensorRT fails on a conditional in a loop unless it meets it before the loop closes."""
        for tensor in self._in:
            checked(tensor.shape.__len__() >= 0, f'infer a shape for the layer "{self._name}"')

    def _earlier(self, position: int, kind: type) -> Any:
        layer = self._net.get_layer(position)
        layer.__class__ = kind  # The bindings leave the downcast to their caller.
        return layer

    def _loop(self, position: int) -> Any:
        return self._earlier(position, trt.IRecurrenceLayer).loop

    def _set(self, layer: Any, **attributes: Any) -> Any:
        checked(layer, f'add the layer "{self._name}"')
        for name, value in attributes.items():
            setattr(layer, name, value)
        return layer

    def _with_inputs_from(self, first: int, layer: Any) -> Any:
        for index, tensor in enumerate(self._in):
            if index >= first and tensor is not None:
                layer.set_input(index, tensor)
        return layer

    def _find_weights(self, index: int) -> Any:
        if index < 0:
            return trt.Weights(self._in[0].dtype)
        return to_weights(self._weights[index])
