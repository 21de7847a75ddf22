"""The form of an operator case. One table of them drives the tests of every back end."""

from dataclasses import dataclass, field

from support import checks, models

# What the named extents of a case's inputs are, in each of its calls.
SIZES = (
    {"N": 2, "M": 3, "T": 5, "H": 9, "W": 8},
    {"N": 1, "M": 4, "T": 7, "H": 12, "W": 11},
)


@dataclass
class Case:
    name: str
    text: str
    weights: dict = field(default_factory=dict)
    opset: int = 20
    # Values for some inputs. The others are seeded.
    inputs: dict = field(default_factory=dict)
    # A function from the inputs to the outputs, for what ONNX Runtime cannot judge.
    oracle: object = None
    # A part of the reason for which a node stays off TensorRT. Without it, none may.
    falls_back: str = ""

    def model(self):
        return models.model(self.text, self.opset, **self.weights)

    def feeds(self):
        return [models.seeded_inputs(self.model(), **sizes) | self.inputs for sizes in SIZES]

    def expected(self):
        if self.oracle:
            return [self.oracle(**inputs) for inputs in self.feeds()]
        return [checks.onnx_runtime(self.model(), inputs) for inputs in self.feeds()]
