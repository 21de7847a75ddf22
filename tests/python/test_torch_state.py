"""What a module keeps in Python from one call to the next: it is reproduced, or refused by name."""

import copy
import dataclasses
import itertools
import random

import numpy as np
import pytest
import torch
from torch import nn
from torch.testing import assert_close

import offramp
from support import checks
from support.torch_archives import decomposed_by_pytorch, numbered

CALLS = 0
LOG = []
TOTAL = torch.zeros(3)


class Holder(nn.Module):
    """Its `forward` is `step`. What `buffers` names is registered, and the rest are attributes."""

    def __init__(self, step, buffers="", **attributes):
        super().__init__()
        self.step = step
        for name, value in attributes.items():
            if name in buffers.split():
                self.register_buffer(name, value)
            else:
                setattr(self, name, value)

    def forward(self, x):
        return self.step(self, x)


def compiled(model):
    return offramp.compile(model, example_inputs=torch.ones(3), **checks.CPU)


def assert_follows(program, model):
    with torch.no_grad():
        for scale in range(1, 5):
            assert_close(program(numbered(3) * scale), model(numbered(3) * scale))


def accumulate(self, x):
    self.h = self.h + x
    return self.h


def delay(self, x):
    old, self.h = self.h, x
    return old


def give_the_old(self, x):
    old, self.h = self.h, x * 2
    return old


def swap(self, x):
    self.h, self.g = self.g + x, self.h
    return self.h * 2


def in_a_list(self, x):
    self.hs[0] = self.hs[0] * 2 + x
    return self.hs[0] + 1


def in_place(self, x):
    self.h.add_(1)
    return self.h * x


@pytest.mark.parametrize("is_nested", [False, True])
@pytest.mark.parametrize("buffers", ["h g", ""])
@pytest.mark.parametrize("step", [accumulate, delay, swap, in_a_list, in_place])
def test_a_tensor_that_is_assigned_to_is_state(step, buffers, is_nested):
    holder = Holder(step, buffers, h=torch.zeros(3), g=torch.ones(3), hs=[torch.ones(3)])
    h, hs = holder.h, holder.hs
    model = nn.Sequential(holder) if is_nested else holder
    program = compiled(model)
    assert (holder.h is h, holder.hs is hs, h.tolist()) == (True, True, [0, 0, 0])
    assert_follows(program, model)


def test_a_global_tensor_is_state():
    model = Holder(lambda _, x: TOTAL.add_(1) * x)
    program = compiled(model)
    assert not TOTAL.any()
    assert_follows(program, model)


def remember(self, x):
    self.last = (x.sum(), self.h.add_(x))
    return x + self.h


def cache(self, x):
    if self.table is None:
        self.table = torch.arange(3.0).mul_(2)
    return x * self.table


@pytest.mark.parametrize("step", [remember, cache])
def test_what_changes_no_later_call_is_allowed(step):
    model = Holder(step, "h", h=torch.zeros(3), table=None)
    program = compiled(model)
    assert (model.table, hasattr(model, "last")) == (None, False)
    assert_follows(program, model)


@pytest.mark.filterwarnings("ignore:.*weight_norm")
def test_a_weight_that_a_hook_computes_is_no_state(tmp_path):
    model = torch.nn.utils.weight_norm(nn.Linear(3, 2))
    program = offramp.compile(model, example_inputs=torch.ones(3), **checks.CPU)
    assert_follows(program, model)
    program.save(tmp_path / "m.ofr")
    assert b"state:" not in (tmp_path / "m.ofr").read_bytes()


@dataclasses.dataclass(slots=True)
class Tally:
    count: int = 0


def count(self, x):
    self.n += 1
    return x * self.n


def count_late(self, x):
    self.n += 1
    return x * (self.n > 100)


def count_in_an_object(self, x):
    self.tally.count += 1
    return x * self.tally.count


def count_in_an_array(self, x):
    self.array[0] += 1
    return x * float(self.array[0])


def count_in_a_class(self, x):
    Tally.shared = getattr(Tally, "shared", 0) + 1
    return x * Tally.shared


def count_globally(_, x):
    global CALLS
    CALLS += 1
    return x * CALLS


def count_in_a_closure():
    calls = 0

    def step(_, x):
        nonlocal calls
        calls += 1
        return x * calls

    return step


def log(_, x):
    LOG.append(x)
    return sum(LOG)


def keep_the_first(self, x):
    return x - self.seen.setdefault("first", x)


def start_late(self, x):
    if self.none is None:
        self.none = torch.zeros(3)
        return x + self.none
    old, self.none = self.none, self.none + 1
    return x + old


def grow(self, x):
    self.h = torch.cat([self.h, x])
    return self.h.sum()


def once(self, x):
    was, self.n = self.n, 1
    return x if was else -x


def new_data(self, x):
    self.h.data = self.h + x
    return self.h * 1


def transpose(self, x):
    return self.square.t_() @ x


@pytest.mark.parametrize(
    ("step", "name"),
    [
        (count, r"self\.n\b"),
        (count_late, r"self\.n\b"),
        (count_in_an_object, r"self\.tally\.count"),
        (count_in_an_array, r"self\.array"),
        (count_in_a_class, r"Tally\.shared"),
        (count_globally, "CALLS"),
        (count_in_a_closure(), "calls"),
        (lambda self, x: x * next(self.numbers), r"next\(self\.numbers\)"),
        (lambda _, x: x * random.random(), "generator of random"),
        (log, "LOG"),
        (keep_the_first, r"self\.seen\['first'\]"),
        (start_late, r"self\.none"),
        (grow, r"self\.h\b"),
        (once, r"self\.n\b"),
        (new_data, r"\.data of self\.h\b"),
        (transpose, 'the strides of "square"'),
    ],
)
def test_other_state_is_refused_and_left_as_it_was(step, name):
    state = {"n": 0, "tally": Tally(), "array": np.zeros(1), "seen": {}, "none": None}
    tensors = {"h": torch.zeros(3), "square": numbered(3, 3)}
    model = Holder(step, "h square", numbers=itertools.count(), **copy.deepcopy(state | tensors))
    with pytest.raises(offramp.Error, match=name):
        compiled(model)
    assert {key: getattr(model, key) for key in state} == state
    assert_close(dict(model.named_buffers()), tensors)
    assert (CALLS, LOG, hasattr(Tally, "shared")) == (0, [], False)


def test_an_argument_that_is_changed_must_be_returned():
    def step(self, past):
        past["h"] = past["h"] + 1
        return past if self.returns else past["h"]

    example = ({"h": torch.ones(3)},)
    program = offramp.compile(Holder(step, returns=True), example_inputs=example)
    assert_close(program(*example), {"h": torch.full((3,), 2.0)})
    with pytest.raises(offramp.Error, match=r"changes its argument, at args\[0\]\['h'\]"):
        offramp.compile(Holder(step, returns=False), example_inputs=example)


@pytest.mark.parametrize("form", ["export", "file", "decomposed"])
@pytest.mark.parametrize(
    ("step", "message"),
    [
        (accumulate, None),
        (give_the_old, 'assigns to the buffer "h" and keeps its old value'),
        (grow, "another shape or type"),
        (new_data, '"h" is given other memory'),
        (transpose, 'the strides of "square"'),
    ],
)
def test_what_an_export_shows(step, message, form, tmp_path):
    def create():
        tensors = {"h": torch.zeros(3), "g": torch.ones(3), "square": numbered(3, 3)}
        lacking = decomposed_by_pytorch if form == "decomposed" else torch.abs
        return Holder(lambda self, x: (step(self, x), lacking(x)), "h g square", **tensors)

    source = torch.export.export(create(), (torch.ones(3),))
    if form == "file":
        torch.export.save(source, source := tmp_path / "m.pt2")
    if message is None:
        assert_follows(offramp.compile(source, **checks.CPU), create())
    else:
        with pytest.raises(offramp.Error, match=f"{message}|cannot decompose"):
            offramp.compile(source, **checks.CPU)


class Scripted(nn.Module):
    __constants__ = ("kind",)

    def __init__(self, kind):
        super().__init__()
        self.kind, self.n, self.sizes = kind, 0, [1]
        self.register_buffer("h", torch.zeros(3))
        self.plain = torch.zeros(3)

    def forward(self, x):
        old = self.h
        if self.kind == "assigns":
            self.h = self.h + x
        elif self.kind == "adds":
            self.h += x
        elif self.kind == "adds a number":
            self.plain.add_(1)
        elif self.kind == "delays":
            self.h = x * 2
            x = old
        elif self.kind == "counts":
            self.n += 1
        elif self.kind == "appends":
            self.sizes.append(2)
        return x + self.h + self.plain + self.n + len(self.sizes)


@pytest.mark.parametrize(
    ("kind", "name"),
    [
        *((kind, None) for kind in ("assigns", "adds", "adds a number")),
        *(("delays", "h"), ("counts", "n"), ("appends", "sizes")),
    ],
)
def test_torchscript(kind, name):
    script = torch.jit._script.script(Scripted(kind))
    if name is None:
        assert_follows(compiled(script), Scripted(kind))
    else:
        for model in (script, nn.Sequential(script)):
            with pytest.raises(offramp.Error, match=rf"keeps state in self\.{name}\b"):
                compiled(model)
    assert (script.n, script.h.any(), script.plain.any()) == (0, False, False)
