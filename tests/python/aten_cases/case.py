"""The form of a case: a function of tensors, and how to draw each of them."""

from collections.abc import Callable
from dataclasses import dataclass

import torch

from support import archive_checks

# What the named extents are in the example that is exported, and then in each call. Images stay
# odd, since the export of a strided pool holds only for the remainders that its example has.
EXAMPLE = {"N": 3, "T": 7, "H": 13, "W": 11}
SIZES = ({"N": 2, "T": 5, "H": 9, "W": 7}, {"N": 4, "T": 8, "H": 11, "W": 15})

CASES = []


@dataclass(frozen=True)
class Input:
    shape: tuple
    draw: Callable

    def of(self, sizes):
        return self.draw([sizes.get(extent, extent) for extent in self.shape])

    def varying(self):
        named = (axis for axis, extent in enumerate(self.shape) if isinstance(extent, str))
        return dict.fromkeys(named, torch.export.Dim.DYNAMIC)


def floats(*shape, deviation=1, dtype=torch.float32):
    return Input(shape, lambda extents: (torch.randn(extents) * deviation).to(dtype))


def integers(*shape, low=0, high):
    return Input(shape, lambda extents: torch.randint(low, high, extents))


def bools(*shape):
    return Input(shape, lambda extents: torch.rand(extents) < 0.5)


def given(values):
    return Input((), lambda _: torch.tensor(values))


def weights(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape))) / 2


class Function(torch.nn.Module):
    def __init__(self, function, parts):
        super().__init__()
        self.parts = parts
        self.function = function

    def forward(self, a, b=None, c=None, d=None):
        inputs = [x for x in (a, b, c, d) if x is not None]
        return self.function(*inputs, *self.parts)


@dataclass(frozen=True)
class Case:
    function: Callable
    inputs: tuple
    # Makes the modules that the function takes after its tensors.
    parts: Callable = tuple
    # Offramp's names for the operators that TensorRT does not get.
    falls_back: frozenset = frozenset()

    @property
    def name(self):
        return self.function.__name__

    def drawn(self, sizes):
        torch.manual_seed(sum(sizes.values()))
        return {name: x.of(sizes) for name, x in zip("abcd", self.inputs, strict=False)}

    def save(self, path, decomposed=False):
        """Writes the archive, and returns the calls that it must reproduce."""
        torch.manual_seed(0)
        module = Function(self.function, torch.nn.ModuleList(self.parts())).eval()
        varying = {name: x.varying() for name, x in zip("abcd", self.inputs, strict=False)}
        program = torch.export.export(module, (), self.drawn(EXAMPLE), dynamic_shapes=varying)
        torch.export.save(program.run_decompositions() if decomposed else program, path)
        return [archive_checks.eager_call(module, self.drawn(sizes)) for sizes in SIZES]


def case(*inputs, parts=tuple, falls_back=()):
    return lambda function: CASES.append(Case(function, inputs, parts, frozenset(falls_back)))
