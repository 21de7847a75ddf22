import numpy as np

from support import checks, models
from support.cases import Case
from support.models import floats

INPUTS, HIDDEN = 3, 4


def weights(gates, directions=1, dtype=np.float32):
    shapes = {
        "w": (gates * HIDDEN, INPUTS),
        "r": (gates * HIDDEN, HIDDEN),
        "b": (2 * gates * HIDDEN,),
    }
    return {name: floats(directions, *shape, dtype=dtype) / 2 for name, shape in shapes.items()}


def batch_first_lstm(x, h, c):
    """ONNX Runtime has only the other layout."""
    model = models.model(
        """(float[T,N,3] x, float[2,N,4] h, float[2,N,4] c) => (y, last_h, last_c) {
            y, last_h, last_c = LSTM<hidden_size=4, direction="bidirectional">(x, w, r, b, "", h, c)
        }""",
        **weights(4, 2),
    )
    given = {"x": x.swapaxes(0, 1), "h": h.swapaxes(0, 1), "c": c.swapaxes(0, 1)}
    y, last_h, last_c = checks.onnx_runtime(model, given)
    return [y.transpose(2, 0, 1, 3), last_h.swapaxes(0, 1), last_c.swapaxes(0, 1)]


def rnn_in_double(x):
    w, r, b = (value[0] for value in weights(1, dtype=np.float64).values())
    h = np.zeros((x.shape[1], HIDDEN))
    for row in x:
        h = np.tanh(row @ w.T + h @ r.T + b[:HIDDEN] + b[HIDDEN:])
    return [h[None]]


LENGTHS = {"lengths": np.array([5, 2, 0], np.int32)}

CASES = [
    Case(
        "lstm_of_dynamic_length_and_batch",
        "(float[T,N,3] x) => (y, h, c) { y, h, c = LSTM<hidden_size=4>(x, w, r, b) }",
        weights=weights(4),
        opset=7,
    ),
    Case(
        "lstm_with_every_operand",
        """(float[T,3,3] x, int32[3] lengths, float[2,3,4] h0, float[2,3,4] c0) => (y, h, c) {
            y, h, c = LSTM<hidden_size=4, direction="bidirectional", clip=0.8>(
                x, w, r, b, lengths, h0, c0, p)
        }""",
        weights=weights(4, 2) | {"p": floats(2, 12)},
        inputs=LENGTHS,
    ),
    Case(
        "lstm_coupled_with_other_activations",
        """(float[T,N,3] x) => (h) {
            "", h = LSTM<hidden_size=4, input_forget=1, direction="reverse",
                activations=["HardSigmoid", "Softsign", "ScaledTanh"],
                activation_alpha=[0.3, 1.5], activation_beta=[0.4, 0.7]>(x, w, r, b)
        }""",
        weights=weights(4),
    ),
    Case(
        "lstm_batch_first",
        """(float[N,T,3] x, float[N,2,4] h, float[N,2,4] c) => (y, last_h, last_c) {
            y, last_h, last_c = LSTM<direction="bidirectional", layout=1>(x, w, r, b, "", h, c)
        }""",
        weights=weights(4, 2),
        oracle=batch_first_lstm,
    ),
    Case(
        "lstm_of_one_step",
        """(float[1,N,3] x, float[1,N,4] h0, float[1,N,4] c0) => (y, h, c) {
            y, h, c = LSTM<hidden_size=4>(x, w, r, b, "", h0, c0)
        }""",
        weights=weights(4),
    ),
    Case(
        "gru_with_the_reset_first_and_last",
        """(float[T,3,3] x, int32[3] lengths) => (y, h, z, k) {
            y, h = GRU<hidden_size=4, direction="reverse", clip=1.0>(x, w, r, b, lengths)
            z, k = GRU<hidden_size=4, linear_before_reset=1>(x, w, r, b, "", h)
        }""",
        weights=weights(3),
        inputs=LENGTHS,
    ),
    Case(
        "gru_with_weights_as_inputs",
        """(float[T,N,M] x, float[1,12,M] w, float[1,12,4] r) => (y) {
            y = GRU<hidden_size=4>(x, w, r)
        }""",
    ),
    Case(
        "rnn_with_each_activation",
        """(float[T,N,3] x) => (a, c, d) {
            a = RNN<hidden_size=4, direction="bidirectional", activations=["Relu", "Softplus"]>(
                x, w, r, b)
            c = RNN<hidden_size=4, direction="bidirectional", activations=["LeakyRelu", "Elu"],
                activation_alpha=[0.2, 0.6]>(x, w, r, b)
            d = RNN<hidden_size=4, direction="bidirectional",
                activations=["Affine", "ThresholdedRelu"],
                activation_alpha=[0.5, 0.3], activation_beta=[0.1]>(x, w, r, b)
        }""",
        weights=weights(1, 2),
    ),
    Case(
        "rnn_in_float64",
        '(double[T,N,3] x) => (h) { "", h = RNN(x, w, r, b) }',
        weights=weights(1, dtype=np.float64),
        oracle=rnn_in_double,
        falls_back="float64",
    ),
]
