import math

import ml_dtypes
import numpy as np

from support.cases import Case
from support.models import floats
from support.variants import variants

AFFINE = {"gamma": floats(8), "beta": floats(8, seed=1), "bias": floats(8, seed=2)}


def codes(*shape, below=256, dtype=np.uint8):
    return np.random.default_rng(shape).integers(below, size=shape).astype(dtype)


BYTE_LAYER = {
    "w": codes(6, 8),
    "scales": np.linspace(0.01, 0.02, 8, dtype=np.float32),
    "zeros": codes(8),
    "step": np.float32(1 / 64),
    "zero": np.uint8(2),
    "bias": AFFINE["bias"],
}


def diffusion_elementwise(x, skip):
    left, right = np.split(x + AFFINE["bias"], 2, axis=-1)
    gelu = right * (1 + np.vectorize(math.erf)(right / 2**0.5)) / 2
    return [x + AFFINE["bias"] + skip, (left * gelu).astype(np.float32)]


def skip_norm_statistics(x, skip):
    total = x + skip + AFFINE["bias"]
    mean, inverse = total.mean(-1, keepdims=True), (total.var(-1, keepdims=True) + 0.1) ** -0.5
    return [(total - mean) * inverse * AFFINE["gamma"] + AFFINE["beta"], mean, inverse]


def group_norms(x, skip, planes):
    def normalized(x):
        groups = x.reshape(len(x), -1, 2, 4)
        groups = groups - groups.mean((1, 3), keepdims=True)
        groups /= np.sqrt(groups.var((1, 3), keepdims=True) + 1e-5)
        return groups.reshape(x.shape) * AFFINE["gamma"] + AFFINE["beta"]

    total = x + skip[:, None, None] + AFFINE["bias"]
    y = normalized(total)
    first = normalized(planes.transpose(0, 2, 3, 1)).transpose(0, 3, 1, 2)
    return [normalized(x), y / (1 + np.exp(-y)), total, first]


def channels_last_convolution(x):
    windows = np.lib.stride_tricks.sliding_window_view(x, (2, 3), (1, 2))[:, ::2]
    return [np.einsum("nhwcij,mijc->nhwm", windows, floats(8, 2, 3, 4)) + AFFINE["bias"]]


def mixture(name, attributes, first_width):
    text = f"""(float[N,T,8] x) => (y) {{
        rows = Flatten <axis = 2> (x)
        logits = MatMul(rows, router)
        y = com.microsoft.MoE <{attributes}> (x, logits, first, first_bias, second, second_bias)
    }}"""
    weights = {
        "router": floats(8, 4),
        "first": floats(4, first_width, 8),
        "first_bias": floats(4, first_width),
        "second": floats(4, 8, 12) / 4,
        "second_bias": floats(4, 8),
    }
    return Case(f"microsoft_experts_{name}", text, weights)


GATED_EXPERTS = {
    "gate": floats(4, 12, 8),
    "up": floats(4, 12, 8, seed=1),
    "down": floats(4, 8, 12) / 16,
}


def gated_experts(x, logits):
    """ONNX Runtime has these forms only on the GPU."""
    gate, up = (np.einsum("ti,eoi->teo", x, GATED_EXPERTS[name]) for name in ("gate", "up"))
    each = np.einsum("teo,eio->tei", gate / (1 + np.exp(-gate)) * up, GATED_EXPERTS["down"])
    shares = np.exp(logits) / np.exp(logits).sum(1, keepdims=True)
    is_chosen = logits >= np.sort(logits)[:, -2:-1]
    return [np.einsum("tei,te->ti", each, shares * is_chosen)] * 3


CASES = [
    Case(
        "microsoft_experts_gated",
        """(float[T,8] x, float[T,4] logits) => (silu, apart, in_halves) {
            silu = com.microsoft.MoE <k = 2, activation_type = "silu">
                (x, logits, gate, "", down, "", up)
            apart = com.microsoft.MoE <k = 2, activation_type = "swiglu">
                (x, logits, gate, "", down, "", up)
            both = Concat <axis = 1> (gate, up)
            in_halves = com.microsoft.MoE <k = 2, activation_type = "swiglu", swiglu_fusion = 2>
                (x, logits, both, "", down)
        }""",
        weights=GATED_EXPERTS,
        oracle=gated_experts,
    ),
    mixture("relu", "k = 1", 12),
    mixture("gelu", 'k = 2, activation_type = "gelu"', 12),
    mixture("silu", 'k = 3, activation_type = "silu", normalize_routing_weights = 1', 12),
    mixture(
        "swiglu",
        'k = 2, activation_type = "swiglu", swiglu_fusion = 1, swiglu_limit = 2.0, '
        "activation_alpha = 1.702, activation_beta = 1.0",
        24,
    ),
    Case(
        "microsoft_gelu",
        """(float[N,T,8] x) => (exact, biased, fast, fast_biased, quick, swish) {
            exact = com.microsoft.Gelu(x)
            biased = com.microsoft.BiasGelu(x, bias)
            fast = com.microsoft.FastGelu(x)
            fast_biased = com.microsoft.FastGelu(x, bias)
            quick = com.microsoft.QuickGelu(x)
            swish = com.microsoft.QuickGelu <alpha = 1.0> (x)
        }""",
        weights={"bias": AFFINE["bias"]},
    ),
    Case(
        "microsoft_fused_conv",
        """(float[N,8,H,W] x) => (summed, clipped, leaky, hard) {
            summed = com.microsoft.FusedConv <activation = "Relu"> (x, w, bias, x)
            clipped = com.microsoft.FusedConv
                <activation = "Clip", activation_params = [0.0, 6.0], strides = [2, 1]> (x, w)
            leaky = com.microsoft.FusedConv
                <activation = "LeakyRelu", activation_params = [0.1]> (x, w)
            hard = com.microsoft.FusedConv
                <activation = "HardSigmoid", activation_params = [0.2, 0.5]> (x, w)
        }""",
        weights={"w": floats(8, 8, 1, 1), "bias": AFFINE["bias"]},
    ),
    variants(
        "microsoft_fused_gemm",
        "float[N,4] x",
        *(
            f"com.microsoft.FusedGemm <transB = 1, alpha = 0.5, activation = {rest}> (x, w, bias)"
            for rest in (
                *(f'"{kind}"' for kind in ("Relu", "Sigmoid", "Softplus", "Softsign", "Tanh")),
                '"Elu", activation_alpha = 2.0',
                '"HardSigmoid", activation_alpha = 0.3, activation_beta = 0.4, beta = 2.0',
                '"LeakyRelu", activation_alpha = 0.1',
                '"Selu", activation_alpha = 1.5, activation_gamma = 1.1',
                '"ThresholdedRelu", activation_alpha = 0.2',
            )
        ),
        weights={"w": floats(8, 4), "bias": AFFINE["bias"]},
    ),
    Case(
        "microsoft_gemm_fast_gelu",
        "(float[N,T,4] x) => (y) { y = com.microsoft.GemmFastGelu(x, w, bias) }",
        weights={"w": floats(4, 8), "bias": AFFINE["bias"]},
        oracle=lambda x: [
            (y := x @ floats(4, 8) + AFFINE["bias"])
            * (1 + np.tanh((2 / math.pi) ** 0.5 * (y + 0.044715 * y**3)))
            / 2
        ],
    ),
    Case(
        "microsoft_diffusion_elementwise",
        """(float[N,T,8] x, float[N,T,8] skip) => (added, gated) {
            added = com.microsoft.BiasAdd(x, bias, skip)
            gated = com.microsoft.BiasSplitGelu(x, bias)
        }""",
        weights={"bias": AFFINE["bias"]},
        oracle=diffusion_elementwise,
    ),
    Case(
        "microsoft_fused_matmul",
        """(float[N,2,T,4] a, float[T,N,2,4] b, float[4] v) => (scores, gram, moved, column) {
            scores = com.microsoft.FusedMatMul <transB = 1, alpha = 0.5> (a, a)
            gram = com.microsoft.FusedMatMul <transA = 1, transBatchB = 1> (a, b)
            moved = com.microsoft.FusedMatMul <transBatchA = 1, transBatchB = 1, transB = 1> (b, b)
            column = com.microsoft.FusedMatMul <transB = 1> (a, v)
        }""",
    ),
    Case(
        "microsoft_nhwc_conv",
        """(float[N,H,W,4] x) => (y) {
            y = com.microsoft.NhwcConv <kernel_shape = [2, 3], strides = [2, 1]> (x, w, bias)
        }""",
        weights={"w": floats(8, 2, 3, 4), "bias": AFFINE["bias"]},
        oracle=channels_last_convolution,
    ),
    Case(
        "microsoft_skip_norms",
        """(float[N,T,8] x, float[N,T,8] skip, float[T,8] shared)
            => (full, total, bare, root, root_total, simple) {
            full, "", "", total = com.microsoft.SkipLayerNormalization(x, skip, gamma, beta, bias)
            bare = com.microsoft.SkipLayerNormalization <epsilon = 0.1> (x, shared, gamma)
            root, "", "", root_total =
                com.microsoft.SkipSimplifiedLayerNormalization(x, skip, gamma, bias)
            simple = SimplifiedLayerNormalization <epsilon = 0.1> (x, gamma)
        }""",
        weights=AFFINE,
    ),
    Case(
        "microsoft_skip_norm_statistics",
        """(float[N,T,8] x, float[N,T,8] skip) => (y, mean, inverse) {
            y, mean, inverse =
                com.microsoft.SkipLayerNormalization <epsilon = 0.1> (x, skip, gamma, beta, bias)
        }""",
        weights=AFFINE,
        oracle=skip_norm_statistics,
    ),
    Case(
        "microsoft_embed_layer_norm",
        """(int32[N,T] ids, int32[N,T] segments, bool[N,T] real, int32[1,T] positions)
            => (bert, lengths, placed, none, total) {
            mask = Cast <to = 6> (real)
            bert, lengths = com.microsoft.EmbedLayerNormalization
                (ids, segments, words, places, kinds, gamma, beta, mask)
            placed, none, total = com.microsoft.EmbedLayerNormalization
                (ids, "", words, places, "", gamma, beta, "", positions)
        }""",
        weights=AFFINE | {"words": floats(6, 8), "places": floats(16, 8), "kinds": floats(5, 8)},
    ),
    Case(
        "microsoft_group_norm",
        """(float[N,H,W,8] x, float[N,8] skip, float[N,8,H,W] planes)
            => (plain, activated, total, first) {
            plain = com.microsoft.GroupNorm <groups = 2, activation = 0> (x, gamma, beta)
            activated, total = com.microsoft.SkipGroupNorm <groups = 2, activation = 1>
                (x, gamma, beta, skip, bias)
            first = com.microsoft.GroupNorm <groups = 2, activation = 0, channels_last = 0>
                (planes, gamma, beta)
        }""",
        weights=AFFINE,
        oracle=group_norms,
    ),
    variants(
        "microsoft_dynamic_quantize_matmul",
        "float[N,T,6] x",
        "com.microsoft.DynamicQuantizeMatMul(x, w, scales, zeros, bias)",
        "com.microsoft.DynamicQuantizeMatMul(x, w, step)",
        weights=BYTE_LAYER,
    ),
    variants(
        "microsoft_matmul_integer_to_float",
        "uint8[N,T,6] x",
        "com.microsoft.MatMulIntegerToFloat(x, w, step, scales, zero, zeros, bias)",
        "com.microsoft.MatMulIntegerToFloat(x, w, step, step)",
        weights=BYTE_LAYER,
    ),
    variants(
        "microsoft_quantize_linear",
        "float[N,8] x",
        "com.microsoft.QuantizeLinear(x, step, zero)",
        "q = com.microsoft.QuantizeLinear(x, scales, zeros)",
        "com.microsoft.DequantizeLinear <axis = 1> (q, scales, zeros)",
        weights=BYTE_LAYER,
    ),
    Case(
        "microsoft_matmul_n_bits_symmetric",
        """(float[N,T,256] x) => (y) {
            y = com.microsoft.MatMulNBits <K = 256, N = 512, block_size = 64> (x, w, scales)
        }""",
        weights={"w": codes(512, 4, 32), "scales": np.abs(floats(512, 4)) / 64},
    ),
    Case(
        "microsoft_matmul_n_bits",
        """(float[N,40] x) => (packed, real, two, eight) {
            packed = com.microsoft.MatMulNBits <K = 40, N = 8, block_size = 16>
                (x, w4, scales, zeros, "", bias)
            real = com.microsoft.MatMulNBits <K = 40, N = 8, block_size = 16>
                (x, w4, scales, real_zeros)
            two = com.microsoft.MatMulNBits <K = 40, N = 8, block_size = 16, bits = 2>
                (x, w2, scales)
            eight = com.microsoft.MatMulNBits <K = 40, N = 8, block_size = 16, bits = 8>
                (x, w8, scales)
        }""",
        weights={f"w{bits}": codes(8, 3, 2 * bits) for bits in (2, 4, 8)}
        | {"scales": floats(8, 3) / 64, "zeros": codes(8, 2), "real_zeros": floats(8, 3) + 8}
        | {"bias": AFFINE["bias"]},
    ),
    Case(
        "microsoft_gather_block_quantized",
        """(int64[N,T] ids) => (symmetric, shifted, nibbles) {
            symmetric = com.microsoft.GatherBlockQuantized <block_size = 16> (bytes, ids, scales)
            shifted = com.microsoft.GatherBlockQuantized <block_size = 16>
                (bytes, ids, scales, zeros)
            nibbles = com.microsoft.GatherBlockQuantized <block_size = 16> (small, ids, scales)
        }""",
        weights={
            "bytes": codes(6, 24),
            "scales": floats(6, 3),
            "zeros": codes(6, 2),
            "small": codes(6, 40, below=16, dtype=ml_dtypes.int4),
        },
    ),
    variants(
        "microsoft_matmul_bnb4",
        "float[N,21] x",
        *(
            f"com.microsoft.MatMulBnb4 <K = 21, N = 5, block_size = 16, quant_type = {kind}>"
            "(x, w, scales)"
            for kind in (0, 1)
        ),
        weights={"w": codes(53), "scales": floats(7)},
    ),
    variants(
        "microsoft_quantized_channels_last",
        "uint8[N,H,W,6] x",
        "com.microsoft.NhwcMaxPool <kernel_shape = [2, 1]> (x)",
        "com.microsoft.QLinearGlobalAveragePool <channels_last = 1> (x, step, zero, odd, zero)",
        "com.microsoft.QLinearConv <channels_last = 1> (x, step, zero, w, step, zero, odd, zero)",
        weights=BYTE_LAYER | {"w": codes(8, 6, 1, 1, below=5), "odd": np.float32(0.0131)},
    ),
]
