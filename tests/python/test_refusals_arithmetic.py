"""The arithmetic operators refuse what is malformed or unsupported, and say why."""

import pytest

import offramp
from support import models

INPUTS = """float[2,6,4] x, float[3,4] m, float[4] v, float[6] c, float s, int32[4] i, int8[3,4] q,
    uint8 zero, int64[2,4] targets, bool flag"""

REFUSALS = {
    "Add(x, m)": "extents on axis 1",
    "Add(v, v, v)": "input 2 is not supported",
    "Relu(v, v)": "input 1 is not supported",
    "Gemm <transB = 1> (m, m, s, s)": "input 3 is not supported",
    'com.microsoft.FusedGemm <transB = 1, activation = "Abs"> (m, m)': "activation .* not supp",
    'com.microsoft.FusedGemm <transB = 1, activation = "Relu", activation_alpha = 1.0> (m, m)': (
        '"activation_alpha" is not supported'
    ),
    "Add(v, i)": "must have one type",
    "BitwiseAnd(v, v)": "not defined on float32",
    'BitShift <direction = "UP"> (i, i)': "LEFT or RIGHT",
    "BitCast <to = 7> (v)": "differ in width",
    'Cast <to = 24, round_mode = "odd"> (v)': "not one of up, down, nearest",
    "Cast <to = 8> (v)": "STRING",
    "Clip(x, v)": "element counts",
    "Where(v, v, v)": "condition must be bool",
    "Elu(i)": "must hold floats",
    "Celu <alpha = 0.0> (v)": "must not be zero",
    "PRelu(v, m)": "more than 1 axes",
    "Hardmax <axis = 3> (x)": "out of range",
    "Softmax(s)": "out of range",
    "BatchNormalization(x, c, c, c)": "takes 5 inputs",
    "BatchNormalization(x, c, c, c, v)": "statistics and of channels",
    "BatchNormalization <training_mode = 1> (s, c, c, c, c)": "must have a batch",
    "GroupNormalization <num_groups = 0> (x, c, c)": "into 0 groups",
    "GroupNormalization <num_groups = 4> (x, c, c)": "whole groups",
    "InstanceNormalization(v, v, v)": "a batch and channels",
    "InstanceNormalization(x, v, v)": "parameters and of channels",
    "LayerNormalization(x, c)": "extents on axis 2",
    "LpNormalization <p = 3> (x)": "must be 1 or 2",
    "LRN <size = 0> (x)": "size must be from 1",
    "MeanVarianceNormalization(x)": "out of range",
    "MatMul(m, m)": "inner extents",
    "Gemm(x, m)": "must be a matrix",
    "Det(m)": "square matrix",
    "Det(v)": "not a matrix",
    'Einsum <equation = "ij,jk"> (m)': "2 terms for 1 operand",
    'Einsum <equation = "ijk..."> (m)': "does not fit",
    'Einsum <equation = "i.j"> (m)': "only letters",
    'Einsum <equation = "ij->k"> (m)': "in no operand",
    'Einsum <equation = "ij->ii"> (m)': "repeated",
    'Einsum <equation = "ii"> (m)': "axes with one label",
    'Einsum <equation = "i,i"> (v, c)': "axes with one label",
    "QuantizeLinear(m, c)": "extents of an operand",
    "QuantizeLinear(m, m)": "operand 1 must be",
    "QuantizeLinear <block_size = -1> (m, m)": "must not be negative",
    "QuantizeLinear <block_size = 2> (m, m)": "extents of an operand",
    "QuantizeLinear <output_dtype = 3> (m, s, zero)": "operand 2 must be int8",
    "DequantizeLinear <axis = 2> (q, v)": "out of range",
    "MatMulInteger(m, m)": "int8 or uint8",
    "MatMulInteger(q, q, zero)": "zero point",
    "NegativeLogLikelihoodLoss(m, targets)": "do not fit the scores",
    "NegativeLogLikelihoodLoss(x, targets, v)": "weights and classes",
    'SoftmaxCrossEntropyLoss <reduction = "max"> (x, targets)': "not one of none, sum, mean",
}


@pytest.mark.parametrize(("node", "message"), REFUSALS.items())
def test_refusal(node, message):
    with pytest.raises(offramp.Error, match=message):
        offramp.explain(models.model(f"({INPUTS}) => (y) {{ y = {node} }}", opset=27))
