"""Seeded random PyTorch modules, with the calls to make of them. Print one to see its source."""

import math
import random
from dataclasses import dataclass

import torch

from support.random_steps import MODULE_STEPS, PYTHON_STEPS, STEPS

NAMES = {"torch": torch, "F": torch.nn.functional, "inf": math.inf, "nan": math.nan}
LAYOUTS = ("contiguous", "permuted", "skipping", "offset", "expanded")
CALLS = 4


def elements(seed, count, is_finite=True):
    draw = random.Random(seed)
    odd = [] if is_finite else [math.nan, math.inf, -math.inf, -0.0]
    return torch.tensor(draw.choices([n / 2 for n in range(-6, 9)] * 2 + odd, k=count))


@dataclass(frozen=True)
class Operand:
    """How to make one argument of one call."""

    shape: tuple[int, ...]
    layout: str
    order: tuple[int, ...]
    seed: int
    is_finite: bool

    def make(self, device):
        """The tensor, and all of its storage."""
        count = math.prod(self.shape)
        whole = elements(self.seed, 2 * count + 3, self.is_finite).to(device)
        if self.layout == "permuted":
            stored = whole[:count].view([self.shape[axis] for axis in self.order])
            return stored.permute([self.order.index(x) for x in sorted(self.order)]), whole
        if self.layout == "expanded" and count:
            return whole[: count // self.shape[0]].view(self.shape[1:]).expand(self.shape), whole
        start, step = {"skipping": (0, 2), "offset": (3, 1)}.get(self.layout, (0, 1))
        return whole[start : start + count * step : step].view(self.shape), whole


@dataclass(frozen=True)
class Call:
    operands: tuple[Operand, ...]
    indices: tuple[int, int]
    is_aliased: bool = False  # Its first two arguments are one tensor.

    def make(self, device="cpu"):
        """The arguments, and their storages."""
        tensors, storages = zip(*(x.make(device) for x in self.operands), strict=True)
        if self.is_aliased:
            tensors = (tensors[0], tensors[0], *tensors[2:])
        return (*tensors, torch.tensor(self.indices, device=device)), storages


@dataclass(frozen=True)
class RandomModule:
    source: str
    form: str  # What Offramp is given: the "module", an "export", or a "file".
    example: Call
    varies: tuple[bool, ...]  # For each argument, whether its first extent does.
    calls: tuple[Call, ...]

    def create(self, device="cpu"):
        names = NAMES | {"elements": lambda *args: elements(*args).to(device)}
        exec(self.source, names)
        return names["Model"]()

    def __str__(self):
        calls = "\n".join(map(str, (self.example, *self.calls)))
        return f"{self.source}\n# {self.form}, {self.varies}\n{calls}"


@dataclass(eq=False)
class Variable:
    name: str
    value: torch.Tensor
    family: object  # The same for all that may share memory.
    is_writable: bool = True  # No two of its elements may share an address.
    is_input: bool = False

    def __str__(self):
        return self.name


class Draft:
    """Runs each statement as it is written, on two examples, and so keeps only valid ones. An
    extent that differs between the two is one that varies."""

    def __init__(self, draw, has_module, examples):
        self.draw, self.has_module = draw, has_module
        self.setup, self.lines, self.results = [], [], []
        self.spaces = [NAMES | {"elements": elements, "self": torch.nn.Module()} for _ in examples]
        self.prepare("self.inner = torch.nn.Module()")
        self.variables = []
        for space, example in zip(self.spaces, examples, strict=True):
            *tensors, space["index"] = example.make()[0]
            space.update((f"x{number}", x) for number, x in enumerate(tensors))
        self.parameters = [f"x{number}" for number in range(len(tensors))]
        for name in self.parameters:
            self._add(name, family=object(), is_input=True)

    def choice(self, *choices):
        return self.draw.choice(choices)

    def chance(self, probability):
        return self.draw.random() < probability

    def below(self, limit):
        return self.draw.randrange(max(limit, 1))

    def number(self):
        return self.choice(*[-2, -1, 0, 0.5, 1, 2, 3] * 5, "inf", "nan")

    def axis(self, x):
        rank = max(x.value.dim(), 1)
        return self.draw.randrange(-rank, rank)

    def order(self, x):
        return self.draw.sample(range(x.value.dim()), x.value.dim())

    def fixed_axis(self, x):
        axes = [axis for axis, (one, other) in enumerate(self._extents(x)) if one == other]
        return self.choice(*axes) if axes else None

    def pick(self, rank=0, writable=False):
        """The later ones are likelier, which makes chains."""
        fit = [x for x in self.variables if x.value.dim() >= rank and x.is_writable >= writable]
        return self.draw.choices(fit, range(1, len(fit) + 1))[0]

    def partner(self, x):
        return self.choice(*(y for y in self.variables if self._extents(y) == self._extents(x)))

    def operand_for(self, x):
        """PyTorch leaves undefined a write whose operand overlaps its target."""
        y = self.partner(x)
        return f"{y}.clone()" if y.family is x.family else y.name

    def prepare(self, statement):
        self._execute(statement)
        self.setup.append(statement)

    def run(self, statement):
        self._execute(statement)
        self.lines.append(statement)

    def define(self, expression, like=None, repeats=False):
        name = f"v{len(self.lines)}"
        self.run(f"{name} = {expression}")
        if like is None:
            self._add(name, family=object())
        else:
            is_writable = like.is_writable and not repeats
            self._add(name, family=like.family, is_writable=is_writable, is_input=like.is_input)

    def give(self, expression):
        name = f"r{len(self.lines)}"
        self.run(f"{name} = {expression}")
        self.results.append(name)

    def add_tensor(self, holder, shape, is_buffer, value=None):
        name = f"t{len(self.setup)}"
        value = value or f"elements({self.below(99)}, {math.prod(shape)}).view({shape})"
        persistent = self.chance(0.8)
        self.prepare(
            f"{holder}.register_buffer('{name}', {value}, {persistent})"
            if is_buffer
            else f"{holder}.{name} = {value}"
        )
        return f"{holder}.{name}"

    def add_state(self, shape):
        """A buffer or an attribute, maybe with another over the same storage. Each call returns
        what it finds in them, which is how they are checked."""
        names = [self.add_tensor(self.choice("self", "self.inner"), shape, self.chance(0.85))]
        if self.chance(0.35):
            view = self.choice("[0]", "[..., 1:]", ".transpose(0, -1)", ".view(-1)[::2]", "")
            names.append(self.add_tensor("self", (), self.chance(0.85), names[0] + view))
        family = object()
        for name in names:
            self.give(f"{name}.clone()")
            self.define(name)
            self.variables[-1].family = family

    def source(self):
        kept = [x.name for x in self.variables if not x.name.startswith("x") and self.chance(0.6)]
        results = ", ".join([*self.results, *kept, self.variables[-1].name])
        return "\n".join(
            [
                "class Model(torch.nn.Module):",
                "    def __init__(self):",
                *(f"        {line}" for line in ("super().__init__()", *self.setup)),
                f"    def forward(self, {', '.join(self.parameters)}, index):",
                *(f"        {line}" for line in (*self.lines, f"return [{results}]")),
            ]
        )

    def _add(self, name, **traits):
        self.variables.append(Variable(name, self.spaces[0][name], **traits))

    def _extents(self, x):
        return list(zip(*(space[x.name].shape for space in self.spaces), strict=True))

    def _execute(self, statement):
        code = compile(statement, "<draft>", "exec")
        for space in self.spaces:
            exec(code, space)


def generate(seed):
    draw = random.Random(seed)
    form = draw.choices(("module", "export", "file"), (76, 12, 12))[0]
    is_dynamic = draw.random() < 0.3
    shapes = []
    for _ in range(draw.choice((1, 2, 2, 3))):
        fresh = tuple(draw.choices((0, 1, 2, 3, 4, 5), (1, 8, 12, 12, 12, 5), k=draw.randint(1, 4)))
        shapes.append(draw.choice(shapes) if shapes and draw.random() < 0.6 else fresh)
    varies = [is_dynamic and shape == shapes[0] for shape in shapes]
    orders = [tuple(draw.sample(range(len(shape)), len(shape))) for shape in shapes]
    usual = [draw.choices(LAYOUTS, (80, 12, 4, 4, 0))[0] for _ in shapes]
    is_finite = draw.random() < 0.5

    def call(batch, layouts=usual, indices=(0, 0), is_aliased=False):
        operands = tuple(
            Operand((batch, *x[1:]) if v else x, layout, order, draw.getrandbits(30), is_finite)
            for x, v, layout, order in zip(shapes, varies, layouts, orders, strict=True)
        )
        return Call(operands, indices, is_aliased)

    example = call(7)
    draft = Draft(draw, form == "module", [example, call(6)])
    for _ in range(draw.choice((0, 0, 1, 1, 2))):
        draft.add_state(draw.choice((shapes[-1], (3, 4))) if all(shapes[-1]) else (2, 3))
    steps = (
        STEPS | {"module": PYTHON_STEPS | MODULE_STEPS, "export": PYTHON_STEPS, "file": {}}[form]
    )
    wanted = len(draft.lines) + draw.randint(3, 12)
    while len(draft.lines) < wanted:
        try:
            draw.choices(list(steps), list(steps.values()))[0](draft)
        except (IndexError, RuntimeError, ValueError):
            continue

    calls = [call(7)]
    for number in range(1, CALLS):
        layouts = [draw.choice(LAYOUTS) if draw.random() < 0.12 else x for x in usual]
        indices = draw.choice(((0, 0), (0, 0), (1, 0), (0, 1)))
        if number == CALLS - 1 and draw.random() < 0.5:
            indices = tuple(draw.choice((0, -1, -2, 3, 5, 9, -9)) for _ in range(2))
        is_aliased = shapes[:1] == shapes[1:2] and draw.random() < 0.015
        batch = draw.choices((0, 1, 2, 3, 5, 8), (1, 30, 15, 15, 15, 15))[0]
        calls.append(call(batch, layouts, indices, is_aliased))
    return RandomModule(draft.source(), form, example, (*varies, False), tuple(calls))
