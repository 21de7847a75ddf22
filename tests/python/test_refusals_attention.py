"""Attention and ONNX Runtime's own operators refuse what is malformed or unsupported, by name."""

import pytest

import offramp
from support import models

INPUTS = """float[2,4,3,8] q, float[2,3,5,8] k, float[2,3,16] x, float[2,0,3,8] headless,
    float[3,7] wide, float[2,3,6] angles, float[16,48] w, int32[2] last, int32 total,
    int64[2] lengths, uint8[4,1,8] codes, float[4] scales, int32[8] bounds"""
GROUPED = "com.microsoft.GroupQueryAttention <num_heads = 2, kv_num_heads = 2"
LINEAR = "LinearAttention <q_num_heads = 2, kv_num_heads"
BITS = "com.microsoft.MatMulNBits <K = 16, N = 4"

REFUSALS = {
    "Attention(q, k, k)": "whole groups and the query heads",
    "Attention(q, headless, headless)": "number of key heads",
    "Attention(q, x, x)": "must all have rank 3 or all 4",
    "Attention(x, x, x)": "q_num_heads is missing",
    "Attention <q_num_heads = 0, kv_num_heads = 1> (x, x, x)": "cannot be 0 heads",
    "Attention <q_num_heads = 3, kv_num_heads = 1> (x, x, x)": "whole heads",
    "Attention(q, q, q, wide)": "the mask's length",
    'Attention(q, q, q, "", q)': "input 5 is missing",
    'Attention(q, q, q, "", q, q, lengths)': "cannot be combined",
    "Attention <left_window_size = -2> (q, q, q)": "left_window_size cannot be -2",
    "Attention <qk_matmul_output_mode = 4> (q, q, q)": "qk_matmul_output_mode cannot be 4",
    "Attention <softmax_precision = 6> (q, q, q)": "softmax cannot be in int32",
    "RotaryEmbedding(q, angles, angles)": "two for each angle",
    "RotaryEmbedding <rotary_embedding_dim = 12> (q, angles, angles)": "features that turn",
    "RotaryEmbedding(x, angles, angles)": "cannot be 0 heads",
    f"{LINEAR} = 2> (x, x, x)": "needs a decay",
    f'{LINEAR} = 0, update_rule = "linear"> (x, x, x)': "do not share 0 key heads",
    f'{LINEAR} = 2, update_rule = "other"> (x, x, x)': "no update rule",
    "CausalConvWithState(x, w)": "need rank 3",
    "com.microsoft.CausalConvWithState <dilation = 2> (x, x)": "dilation is supported only",
    "com.microsoft.Attention <num_heads = 2, do_rotary = 1> (x, w)": "do_rotary",
    "com.microsoft.Attention <num_heads = 2, qkv_hidden_sizes = [48]> (x, w)": "three sizes",
    'com.microsoft.Attention <num_heads = 2> (x, w, "", bounds)': "number of key lengths",
    'com.microsoft.Attention <num_heads = 2> (x, w, "", "", q)': "the past must be",
    "com.microsoft.MultiHeadAttention <num_heads = 2> (x)": "input 1 is missing",
    f'{GROUPED}, k_quant_type = "PER_TENSOR"> (x, x, x, "", "", last, total)': "quantized cache",
    f'{GROUPED}, local_window_size = 0> (x, x, x, "", "", last, total)': "cannot be 0",
    f"{GROUPED}> (x, x, x, w, w, last, total)": "must have rank 4",
    "com.microsoft.BiasSplitGelu(wide, wide)": "two equal halves",
    f"{BITS}, block_size = 0> (x, codes, scales)": "cannot hold 0 codes",
    f"{BITS}, block_size = 16, bits = 3> (x, codes, scales)": "3 bits",
    f"{BITS}, block_size = 32> (x, codes, scales)": "element counts",
    f'{BITS}, block_size = 16> (x, codes, scales, "", bounds)': "g_idx",
}


@pytest.mark.parametrize(("node", "message"), REFUSALS.items())
def test_refusal(node, message):
    with pytest.raises(offramp.Error, match=message):
        offramp.explain(models.model(f"({INPUTS}) => (y) {{ y = {node} }}", opset=27))
