"""Writes small ONNX models in ONNX's own text syntax."""

import numpy as np
import onnx
import onnx.parser


def model(text, opset=20, **weights):
    """`text` is `(inputs) => (outputs) { nodes }`. The keywords become initializers."""
    header = f'<ir_version: 10, opset_import: ["" : {opset}, "com.microsoft" : 1]> test '
    result = onnx.parser.parse_model(header + text)
    for name, value in weights.items():
        result.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(value), name))
    return result


def floats(*shape, seed=0, dtype=np.float32):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)


def seeded_inputs(proto, **sizes):
    """Inputs for a model: normal floats, integers from 1 to 4, and even odds for bools."""
    inputs = {}
    for seed, declared in enumerate(proto.graph.input):
        tensor = declared.type.tensor_type
        shape = [sizes[d.dim_param] if d.dim_param else d.dim_value for d in tensor.shape.dim]
        dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
        values = floats(*shape, seed=seed)
        if dtype.kind in "iu":
            values = 1 + np.abs(values * 100) % 4
        inputs[declared.name] = np.asarray(values > 0 if dtype.kind == "b" else values, dtype)
    return inputs
