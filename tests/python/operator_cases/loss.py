import numpy as np

from support.cases import Case
from support.models import floats

CASES = [
    Case(
        "cross_entropy_with_weights_and_an_ignored_class",
        """(float[N,5,T] x, int64[N,T] targets) => (mean, log, each, sum) {
            mean, log = SoftmaxCrossEntropyLoss <ignore_index = 2> (x, targets, weights)
            each = SoftmaxCrossEntropyLoss <reduction = "none"> (x, targets)
            sum = SoftmaxCrossEntropyLoss <reduction = "sum"> (x, targets, weights)
        }""",
        weights={"weights": floats(5) ** 2},
    ),
    Case(
        "an_ignored_target_hides_an_infinite_score",
        """(float[2,2] x, int32[2] targets) => (y) {
            y = NegativeLogLikelihoodLoss <ignore_index = -100> (x, targets)
        }""",
        inputs={
            "x": np.array([[-np.inf, 0], [-2, -3]], np.float32),
            "targets": np.array([-100, 1], np.int32),
        },
        oracle=lambda x, targets: [-x[1, targets[1]]],
    ),
]
