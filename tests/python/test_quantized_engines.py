"""Quantized models reach TensorRT as they are, and not as the floats that they stand for."""

import pytest

import offramp
from operator_cases.quantization import CASES
from support import checks

OPERATORS = {
    "int8_matmul": ["dequantize", "dequantize", "matmul", "quantize"],
    "float8_matmul": ["dequantize", "dequantize", "matmul", "quantize"],
    "int4_weights_in_blocks": ["dequantize", "matmul"],
    "weights_that_the_model_quantizes": ["dequantize", "matmul", "quantize"],
}


@pytest.mark.parametrize(("name", "operators"), OPERATORS.items())
def test_tensorrt_takes_quantization_whole(name, operators):
    (case,) = (case for case in CASES if case.name == name)
    report = offramp.explain(case.model(), **checks.TENSORRT, require_full=True).to_dict()
    assert sorted(node["op"] for node in report["nodes"]) == operators
