import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator

from support.cases import Case
from support.models import floats


class Specified(Case):
    """Judged by ONNX's own evaluator, since ONNX Runtime lags behind on these operators."""

    def model(self):
        model = super().model()
        model.opset_import.append(onnx.helper.make_opsetid("ai.onnx.preview", 1))
        return model

    def expected(self):
        return [ReferenceEvaluator(self.model()).run(None, inputs) for inputs in self.feeds()]


def hiding(rows, *shape):
    """A float mask that leaves nothing to see in some rows."""
    mask = floats(*shape)
    mask[..., rows, :] = -np.inf
    return mask


def fusable_inputs():
    """Masks that hide whole tiles of a fused kernel: the first, all, and scattered keys."""
    keep = floats(3, 1, 1, 256) > 0
    keep[0, ..., :192] = keep[1] = False
    return {"keep": keep, "v": floats(3, 2, 256, 64, dtype=np.float16) / 16}


# In every call, W is M + T.
CASES = [
    Specified(
        "attention_dynamic",
        """(float[N,4,T,8] q, float[N,2,M,8] k, float[N,2,M,6] v, bool[N,1,1,M] keep,
            float[4,T,M] bias) => (plain, causal, padded, biased) {
            plain = Attention(q, k, v)
            causal = Attention <is_causal = 1, scale = 0.5> (q, k, v)
            padded = Attention(q, k, v, keep)
            biased = Attention <is_causal = 1, softcap = 1.5> (q, k, v, bias)
        }""",
        opset=23,
    ),
    Specified(
        "attention_dynamic_heads_and_depth",
        "(float[N,M,T,H] q, float[N,1,W,H] k, float[N,1,W,M] v) => (y) { y = Attention(q, k, v) }",
        opset=23,
    ),
    Specified(
        "attention_growing_cache",
        """(float[N,T,32] q, float[N,T,16] k, float[N,T,16] v, float[T,W] mask,
            float[N,2,M,8] past_k, float[N,2,M,8] past_v) => (y, all_k, all_v, weights, local) {
            y, all_k, all_v, weights = Attention
                <q_num_heads = 4, kv_num_heads = 2, is_causal = 1, qk_matmul_output_mode = 3>
                (q, k, v, mask, past_k, past_v)
            local, local_k, local_v = Attention
                <q_num_heads = 4, kv_num_heads = 2, left_window_size = 2, right_window_size = 1>
                (q, k, v, "", past_k, past_v)
        }""",
        opset=25,
    ),
    Specified(
        "attention_external_cache",
        """(float[N,2,M,8] q, float[N,2,H,8] k, float[N,2,H,8] v, float[M,T] short,
            int64[N] lengths) => (causal, local) {
            causal = Attention <is_causal = 1> (q, k, v, short, "", "", lengths)
            local = Attention <left_window_size = 1> (q, k, v, "", "", "", lengths)
        }""",
        opset=25,
    ),
    Specified(
        "attention_blind_rows",
        """(float[N,2,6,8] q, float[N,2,3,8] k, float[N,2,3,8] v) => (masked, beyond, composed) {
            masked = Attention(q, k, v, mask)
            beyond = Attention <left_window_size = 1> (q, k, v)
            composed = Attention <is_causal = 1> (q, k, v, keep)
        }""",
        weights={"mask": hiding([0, 4], 6, 3), "keep": np.tile([False, True, True], (6, 1))},
        opset=25,
    ),
    Specified(
        "attention_float16_fused",
        """(float16[3,4,256,64] q, float16[3,2,256,64] k, float16[3,2,256,64] v,
            bool[3,1,1,256] keep) => (padded, local) {
            padded = Attention(q, k, v, keep)
            local = Attention <is_causal = 1, left_window_size = 40> (q, k, v)
        }""",
        inputs=fusable_inputs(),
        opset=25,
    ),
    Case(
        "attention_float16_large_products",
        "(float16[1,1,2,64] q, float16[1,1,2,4] v) => (y) { y = Attention(q, q, v) }",
        inputs={"q": np.repeat(np.float16([[[[40], [-40]]]]), 64, axis=3)},
        opset=23,
        oracle=lambda q, v: [v],
    ),
    Specified(
        "attention_float64",
        "(double[N,2,T,4] x) => (y) { y = Attention <is_causal = 1> (x, x, x) }",
        opset=23,
        falls_back="float64",
    ),
    Specified(
        "rotary_embedding_dynamic",
        """(float[N,2,T,8] x, float[N,T,24] flat, int64[N,T] positions, float[N,T,4] c,
            float[N,T,4] s) => (halves, partial) {
            halves = RotaryEmbedding(x, c, s)
            partial = RotaryEmbedding <num_heads = 3, interleaved = 1, rotary_embedding_dim = 6>
                (flat, cosines, sines, positions)
        }""",
        weights={"cosines": floats(5, 3), "sines": floats(5, 3, seed=1)},
        opset=23,
    ),
    Specified(
        "flex_attention_dynamic",
        """(float[N,4,T,8] q, float[N,2,M,8] k, float[N,2,M,6] v) => (plain, modified) {
            plain = ai.onnx.preview.FlexAttention(q, k, v)
            modified = ai.onnx.preview.FlexAttention (q, k, v) <
                score_mod = capped (float[N,4,T,M] s) => (float[N,4,T,M] t) { t = Tanh(s) },
                prob_mod = sharp (float[N,4,T,M] p) => (float[N,4,T,M] r) { r = Mul(p, p) }>
        }""",
        opset=26,
    ),
    Specified(
        "linear_attention_dynamic",
        """(float[N,T,16] q, float[N,T,8] k, float[N,T,6] v, float[N,2,4,3] past, float[N,T,8] g,
            float[N,T,1] b) => (y, state, plain, plain_state) {
            decay = Tanh(g)
            beta = Sigmoid(b)
            y, state = LinearAttention <q_num_heads = 4, kv_num_heads = 2>
                (q, k, v, past, decay, beta)
            plain, plain_state = LinearAttention
                <q_num_heads = 4, kv_num_heads = 2, update_rule = "linear", scale = 0.3> (q, k, v)
        }""",
        opset=27,
    ),
    Specified(
        "causal_convolution_dynamic",
        """(float[N,4,T] x, float[N,4,5] past) => (fresh, first_state, resumed, state) {
            fresh, first_state = CausalConvWithState(x, w)
            resumed, state = CausalConvWithState <activation = "silu"> (x, w, bias, past)
        }""",
        weights={"w": floats(4, 1, 6), "bias": floats(4)},
        opset=27,
    ),
]
