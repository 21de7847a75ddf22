import numpy as np

from support.cases import Case
from support.models import floats
from support.variants import by_onnx_reference, variants

SIGNALS = "float[N,H,W,1] real, float[N,H,W,2] both"
NUMBERS = {"one": 1, "three": 3, "seven": 7, "sixteen": 16, "last": -2}

# ONNX Runtime's transforms lose several digits, so NumPy's judge these.
CASES = [
    by_onnx_reference(case)
    for case in [
        variants(
            "dft_of_varying_lengths",
            SIGNALS,
            "DFT(real)",
            "DFT<onesided=1>(real, , one)",
            "DFT<inverse=1>(both, , one)",
            "DFT<inverse=1, onesided=1>(both)",
            weights=NUMBERS,
        ),
        variants(
            "dft_cut_or_padded_in_opset_17",
            SIGNALS,
            "DFT(both, seven)",
            "DFT<axis=2, onesided=1>(real, sixteen)",
            "DFT<axis=0, inverse=1>(both, three)",
            "DFT<inverse=1, onesided=1>(both, seven)",
            weights=NUMBERS,
            opset=17,
        ),
        variants(
            "dft_along_a_computed_axis",
            "float[N,H,W,2] x, int64 axis, int64 length",
            "DFT(x, length, axis)",
            inputs={"axis": np.array(1), "length": np.array(10)},
            falls_back="sizes that depend on the data",
        ),
        variants(
            "dft_of_a_large_prime_length",
            "float[N,4099,1] x",
            "scaled = Div(x, root)",
            "DFT<onesided=1>(scaled)",
            weights={"root": np.float32(64)},
        ),
        variants(
            "stft",
            "float[N,H,1] real, float[N,W,2] both",
            "STFT(real, one, window)",
            "STFT<onesided=0>(both, three, , seven)",
            "STFT(real, three)",
            weights=NUMBERS | {"window": floats(6)},
        ),
        variants(
            "windows_of_a_varying_length",
            "float[W] x",
            "length = Size(x)",
            "HannWindow(length)",
            "HammingWindow<periodic=0>(length)",
            "BlackmanWindow<output_datatype=10>(length)",
        ),
        variants(
            "mel_spectrogram",
            "float[N,257] power",
            "filters = MelWeightMatrix(bands, length, rate, low, high)",
            "MatMul(power, filters)",
            weights={
                "bands": 80,
                "length": 512,
                "rate": 16000,
                "low": np.float32(20),
                "high": np.float32(7600),
            },
        ),
    ]
]
CASES.append(
    Case(
        "stft_of_a_signal_with_no_last_axis",
        "(float[N,H] x) => (y) { y = STFT(x, three, window) }",
        weights=NUMBERS | {"window": floats(6)},
    )
)
