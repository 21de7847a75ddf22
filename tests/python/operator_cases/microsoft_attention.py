import numpy as np

from support.cases import Case
from support.models import floats

PROJECTION = {"w": floats(12, 48) / 3, "b": floats(48)}
ANGLES = {"cosines": np.cos(floats(32, 8)), "sines": np.sin(floats(32, 8))}


def heads_first(packed):
    """The parts of [batch, tokens, heads, parts, depth], each [batch, heads, tokens, depth]."""
    return packed.transpose(3, 0, 2, 1, 4)


def attend(q, k, v):
    weights = np.exp(q @ k.swapaxes(2, 3) / np.float32(q.shape[3]) ** 0.5)
    y = (weights / weights.sum(3, keepdims=True) @ v).swapaxes(1, 2)
    return y.reshape(*y.shape[:2], -1)


# In every call, W is M + T.
CASES = [
    Case(
        "microsoft_attention_masks",
        """(float[N,T,12] x, int32[N] ends, bool[N,T] keys, bool[N,T,T] pairs,
            float[1,2,T,T] bias) => (plain, right, both, raw, square, narrow) {
            plain = com.microsoft.Attention <num_heads = 2> (x, w, b)
            right = com.microsoft.Attention <num_heads = 2, scale = 0.2> (x, w, b, ends)
            starts = Div(ends, three)
            bounds = Concat <axis = 0> (ends, starts)
            both = com.microsoft.Attention <num_heads = 2> (x, w, b, bounds)
            key_mask = Cast <to = 6> (keys)
            raw = com.microsoft.Attention <num_heads = 2, mask_filter_value = -3.0>
                (x, w, b, key_mask, "", bias)
            pair_mask = Cast <to = 6> (pairs)
            square = com.microsoft.Attention <num_heads = 2, mask_filter_value = -3.0,
                unidirectional = 1> (x, w, b, pair_mask)
            narrow = com.microsoft.Attention <num_heads = 4, qkv_hidden_sizes = [20, 20, 8]>
                (x, w, b)
        }""",
        weights=PROJECTION | {"three": np.int32(3)},
    ),
    Case(
        "microsoft_attention_past",
        """(float[N,T,12] x, float[2,N,2,M,8] past, int32[N] ends) => (y, present) {
            y, present = com.microsoft.Attention <num_heads = 2, unidirectional = 1>
                (x, w, b, ends, past)
        }""",
        weights=PROJECTION,
    ),
    Case(
        "microsoft_multi_head_attention",
        """(float[N,T,16] q, float[N,T,16] k, float[N,T,16] v, float[N,2,M,8] past_k,
            float[N,2,M,8] past_v, float[N,1,T,T] bias, int32[N] ends)
            => (padded, cross, decoded, all_k, all_v) {
            padded = com.microsoft.MultiHeadAttention <num_heads = 2> (q, k, v, b, ends, bias)
            cross = com.microsoft.MultiHeadAttention <num_heads = 2> (q, past_k, past_v, b)
            decoded, all_k, all_v = com.microsoft.MultiHeadAttention
                <num_heads = 2, unidirectional = 1> (q, k, v, b, "", "", past_k, past_v)
        }""",
        weights={"b": floats(48)},
    ),
    Case(
        "microsoft_multi_head_attention_packed",
        """(float[N,T,2,3,4] qkv, float[N,M,8] q, float[N,T,2,2,4] kv) => (own, cross) {
            own = com.microsoft.MultiHeadAttention <num_heads = 2> (qkv)
            cross = com.microsoft.MultiHeadAttention <num_heads = 2> (q, kv)
        }""",
        oracle=lambda qkv, q, kv: [
            attend(*heads_first(qkv)),
            attend(*heads_first(q.reshape(len(q), -1, 2, 1, 4)), *heads_first(kv)),
        ],
    ),
    Case(
        "microsoft_rotary_embedding",
        """(float[N,T,32] x, float[N,3,T,20] heads, int64[N,T] positions, int64[1] start)
            => (halves, shifted, partial) {
            halves = com.microsoft.RotaryEmbedding(x, positions, cosines, sines)
            shifted = com.microsoft.RotaryEmbedding <interleaved = 1> (x, start, cosines, sines)
            partial = com.microsoft.RotaryEmbedding <num_heads = 3, rotary_embedding_dim = 16>
                (heads, positions, cosines, sines)
        }""",
        weights=ANGLES,
    ),
    Case(
        "microsoft_group_query_attention_growing",
        """(float[1,T,64] q, float[1,T,32] k, float[1,T,32] v, float[1,2,M,16] past_k,
            float[1,2,M,16] past_v, float[1,4,T,W] bias) => (y, all_k, all_v, local) {
            length = Shape <start = 3> (bias)
            total = Cast <to = 6> (length)
            last = Sub(total, one)
            y, all_k, all_v = com.microsoft.GroupQueryAttention
                <num_heads = 4, kv_num_heads = 2, do_rotary = 1>
                (q, k, v, past_k, past_v, last, total, cosines, sines)
            local, local_k, local_v = com.microsoft.GroupQueryAttention
                <num_heads = 4, kv_num_heads = 2, local_window_size = 3, softcap = 2.0>
                (q, k, v, past_k, past_v, last, total, "", "", "", bias, sinks)
        }""",
        weights=ANGLES | {"one": np.int32([1]), "sinks": floats(4)},
    ),
    Case(
        "microsoft_group_query_attention_fixed_cache",
        """(float[N,1,128] qkv, float[N,2,H,16] past_k, float[N,2,H,16] past_v, int32[N] last,
            int64[N,1] positions) => (y, all_k, all_v) {
            y, all_k, all_v = com.microsoft.GroupQueryAttention <num_heads = 4, kv_num_heads = 2,
                do_rotary = 1, rotary_interleaved = 1, smooth_softmax = 1>
                (qkv, "", "", past_k, past_v, last, total, cosines, sines, positions)
        }""",
        weights=ANGLES | {"total": np.int32(5)},
    ),
    Case(
        "microsoft_group_query_attention_padded_prompt",
        """(float[N,5,32] q, float[N,5,16] k, float[N,5,16] v, int32[N] last, int64[N,5] positions)
            => (y, all_k, all_v, both_ways) {
            y, all_k, all_v = com.microsoft.GroupQueryAttention
                <num_heads = 2, kv_num_heads = 1, do_rotary = 1, scale = 0.1>
                (q, k, v, "", "", last, total, cosines, sines, positions)
            both_ways, same_k, same_v = com.microsoft.GroupQueryAttention
                <num_heads = 2, kv_num_heads = 1, causal = 0> (q, k, v, "", "", last, total)
        }""",
        weights=ANGLES | {"total": np.int32(5)},
    ),
    Case(
        "microsoft_linear_attention_step",
        """(float[N,8,1] x, float[N,8,2] history, float[N,2,4,4] past, float[N,1,2] decay,
            float[N,1,2] beta) => (y, next_history, state) {
            mixed, next_history = com.microsoft.CausalConvWithState <ndim = 1, activation = "silu">
                (x, w, "", history)
            token = Transpose <perm = [0, 2, 1]> (mixed)
            y, state = com.microsoft.LinearAttention <q_num_heads = 2, kv_num_heads = 2>
                (token, token, token, past, decay, beta)
        }""",
        weights={"w": floats(8, 1, 3)},
    ),
]
