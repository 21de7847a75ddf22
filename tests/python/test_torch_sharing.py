"""Calls and weights that share memory, or lie in it otherwise than the example did."""

import zipfile

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

import offramp
from offramp import _core
from offramp._calling import convention_of
from offramp._memory import MemoryRules
from support import checks
from support.torch_archives import (
    LEFT_TO_PYTORCH,
    VARIES,
    decomposed_by_pytorch,
    module_of,
    numbered,
    save,
)

DEVICE = "cuda" if checks.HAS_GPU else "cpu"
FORMS = ["module", "export", "file"]


def compiled(model, form, folder, *example, dynamic=None):
    module = model if isinstance(model, torch.nn.Module) else module_of(model)
    if form == "module":
        return offramp.compile(module, example_inputs=example, dynamic_shapes=dynamic)
    exported = torch.export.export(module, example, dynamic_shapes=dynamic)
    if form == "export":
        return offramp.compile(exported)
    torch.export.save(exported, folder / "m.pt2")
    return offramp.compile(folder / "m.pt2")


def assert_as_eager(program, function, make):
    """`make` gives the arguments, anew each time."""
    ours, theirs = make(), make()
    assert_close((program(*ours), ours), (function(*theirs), theirs))


def rows():
    return (numbered(3, 4).to(DEVICE),)


def columns():
    return (numbered(4, 3).to(DEVICE).T,)


@pytest.mark.parametrize(
    "lacking", [decomposed_by_pytorch, LEFT_TO_PYTORCH], ids=["decomposed", "run"]
)
@pytest.mark.parametrize("form", ["module", "export"])
def test_writes_through_views_that_no_schema_declares(form, lacking, tmp_path):
    def function(x):
        F.dropout(x, 0.5, training=False).add_(1)
        F.alpha_dropout(x, 0.5).mul_(2)
        x.type_as(x)[0].neg_()
        torch.atleast_3d(x)[1].zero_()
        torch.einsum("ij->ji", x)[0].add_(3)
        x.unsafe_split(2)[1].sub_(5)
        return x * 1, lacking(x.abs() + 1)

    assert_as_eager(compiled(function, form, tmp_path, *rows()), function, rows)


def test_a_write_to_contiguous_reaches_only_a_contiguous_input(tmp_path):
    def function(x):
        return x.contiguous().add_(1)

    compiled(function, "module", tmp_path, *rows()).save(tmp_path / "m.ofr")
    program = offramp.load(tmp_path / "m.ofr")
    for make in (rows, columns):
        assert_as_eager(program, function, make)
    array = np.zeros((4, 3), np.float32).T
    assert (program(array).min(), array.max()) == (1, 0)


def through(derive):
    def function(x):
        y = x * 2
        derive(y).add_(1)
        return y

    return function


DEPENDS_ON_STRIDES = {
    "reshape": lambda x: x.reshape(-1).add_(1),
    "flatten of a result": through(torch.flatten),
    "to": lambda x: x.to(memory_format=torch.contiguous_format).add_(1),
    "as_strided": lambda x: (x + 1).as_strided((2, 2), (1, 2)),
    "contiguous, and then the input": lambda x: x.contiguous().add_(1) + x,
    "with a missing operator": lambda x: LEFT_TO_PYTORCH(through(torch.ravel)(x)),
    "contiguous of a result": through(lambda y: y.contiguous()),
    "is_contiguous": lambda x: x + x.is_contiguous(),
}


@pytest.mark.parametrize("layouts", [(rows, columns), (columns, rows)], ids=["rows", "columns"])
@pytest.mark.parametrize(
    ("name", "form"),
    [(name, "module") for name in DEPENDS_ON_STRIDES]
    + [(name, "file") for name in list(DEPENDS_ON_STRIDES)[:5]],
)
def test_other_strides_are_refused_where_they_matter(name, form, layouts, tmp_path):
    function, (example, other) = DEPENDS_ON_STRIDES[name], layouts
    program = compiled(function, form, tmp_path, *example())
    assert_as_eager(program, function, example)
    (x,) = other()
    for call in (
        program,
        lambda x: program.run({"x": x}),
        lambda x: program.context().run({"x": x}),
    ):
        with pytest.raises(offramp.Error, match='input "x" is not laid out as the example was'):
            call(x)
    assert_close((x,), other())


@pytest.mark.parametrize("form", FORMS)
def test_other_strides_are_taken_where_they_do_not_matter(form, tmp_path):
    def function(x):
        y = (x * 2).relu_().reshape(-1).add_(1)
        return y, x.flatten() + x.contiguous().sum()

    assert_as_eager(compiled(function, form, tmp_path, *rows()), function, columns)


def test_an_offset_into_the_storage_is_the_examples(tmp_path):
    def function(x):
        return x.as_strided((2,), (1,), 1) * 1

    program = compiled(function, "module", tmp_path, numbered(4))
    with pytest.raises(offramp.Error, match="storage offset 0"):
        program(numbered(5)[1:])


def test_a_written_storage_with_gaps_is_not_addressed_as_a_dense_one(tmp_path):
    def function(x):
        return x.index_fill_(0, torch.tensor([0]), 3).as_strided((3,), (1,)) * 1

    with pytest.raises(offramp.Error, match="as_strided"):
        compiled(function, "module", tmp_path, numbered(8)[::2])


def test_wrong_strides_after_dropout_are_not_trusted(tmp_path):
    function = through(lambda y: F.dropout(y[:, 1:], training=False).flatten())
    assert_as_eager(compiled(function, "module", tmp_path, *rows()), function, rows)
    try:
        program = compiled(function, "export", tmp_path, *rows())
    except offramp.Error as error:
        if "a result of dropout" not in str(error):
            raise
    else:  # Later versions of PyTorch record them rightly.
        assert_as_eager(program, function, rows)


def test_a_copy_that_a_size_of_one_makes_a_view(tmp_path):
    function = through(lambda y: y.t().contiguous())
    for source, options in (
        (module_of(function), {"example_inputs": numbered(3, 4), "dynamic_shapes": (VARIES,)}),
        (save(tmp_path, function, numbered(3, 4), dynamic=(VARIES,)), {}),
    ):
        program = offramp.compile(source, **options)
        assert_close(program(numbered(2, 4)), function(numbered(2, 4)))
        with pytest.raises(offramp.Error, match="at least 2"):
            program(numbered(1, 4))


@pytest.mark.parametrize("form", FORMS)
def test_a_written_input_may_overlap_no_other(form, tmp_path):
    def function(x, y, z):
        x.add_(1)
        return y + z

    program = compiled(function, form, tmp_path, *(numbered(4) for _ in range(3)))
    whole, other = numbered(8).to(DEVICE), numbered(4).to(DEVICE)
    for x, y in (other, other), (whole[:4], whole[3:7]), (array := np.zeros(4, "f"), array[::-1]):
        with pytest.raises(offramp.Error, match='writes input "x", which shares memory with "y"'):
            program(x, y, x * 1)
    assert_as_eager(program, function, lambda: ((w := whole.clone())[:4], w[4:], w[4:]))
    if form == "module":
        assert_as_eager(program, function, lambda: ((w := whole.clone())[::2], w[1::2], other))

    # As from C++, where the rules that need strides are not there to see it first.
    convention, _ = convention_of(program._model, None)
    caller = _core.Caller(program._model, convention, MemoryRules((), {}, None, []))
    with pytest.raises(offramp.Error, match="shares memory with another"):
        caller.run(dict.fromkeys("xyz", array))


def test_one_example_may_stand_for_two_inputs(tmp_path):
    def function(x, y):
        return x.add_(1) - LEFT_TO_PYTORCH(y)

    program = compiled(function, "module", tmp_path, *[torch.ones(3)] * 2)
    assert_as_eager(program, function, lambda: (numbered(3), numbered(3) + 9))


def test_an_export_that_took_two_inputs_for_one_needs_them_equal(tmp_path):
    program = compiled(lambda x, y: x - y * 2, "export", tmp_path, *[torch.ones(3)] * 2)
    assert_close(program(numbered(3), numbered(3)), -numbered(3))
    with pytest.raises(offramp.Error, match="one tensor as both"):
        program(numbered(3), torch.ones(3))


@pytest.mark.parametrize("writes", ["buffer", "input"])
def test_an_input_may_not_be_a_buffer_if_either_is_written(writes, tmp_path):
    def forward(self, x):
        (self.h if writes == "buffer" else x).add_(1)
        return x + self.h

    model = module_of(forward, h=torch.zeros(3, device=DEVICE))
    program = compiled(model, "module", tmp_path, model.h)
    with pytest.raises(offramp.Error, match='shares memory with the module\'s "h"'):
        program(model.h[:])
    assert_close(program(model.h.clone()), torch.ones(3, device=DEVICE))


def with_a_view(kind, finish=torch.abs):
    def forward(self, x):
        self.whole.add_(x)
        return finish(self.part * 1)

    model = module_of(forward, whole=numbered(4).to(DEVICE) + 4)
    if kind == "constant":
        model.part = model.whole[1:]
    elif kind == "parameter":
        model.part = torch.nn.Parameter(model.whole[1:], requires_grad=False)
    elif kind == "bits":
        model.part = model.whole.view(torch.int32)
    else:
        model.register_buffer("part", model.whole[1:], persistent=kind == "buffer")
    return model


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("kind", ["buffer", "parameter", "not persistent", "constant", "bits"])
def test_weights_over_one_storage(kind, form, tmp_path):
    x = torch.ones(4, device=DEVICE)
    if kind == "bits" or (form == "file" and kind in ("constant", "not persistent")):
        with pytest.raises(offramp.Error, match=r'writes "whole".*"part"'):
            compiled(with_a_view(kind), form, tmp_path, x)
        return
    program, model = compiled(with_a_view(kind), form, tmp_path, x), with_a_view(kind)
    for _ in range(3):
        assert_close(program(x), model(x))


def test_weights_over_one_storage_cannot_be_decomposed(tmp_path):
    with pytest.raises(offramp.Error, match=r'"whole", which shares memory with "part".*bessel_j0'):
        compiled(
            with_a_view("constant", LEFT_TO_PYTORCH),
            "module",
            tmp_path,
            torch.ones(4, device=DEVICE),
        )


def test_a_repeating_weight_that_was_saved_from_a_gpu_is_refused(tmp_path):
    model = module_of(lambda self, x: x * self.w, w=numbered(3, 1).to(DEVICE).expand(3, 4))
    path = tmp_path / "m.pt2"
    torch.export.save(torch.export.export(model, rows()), path)
    with zipfile.ZipFile(path) as archive:
        entries = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, contents in entries.items():
            is_config = name.endswith("weights_config.json")
            archive.writestr(name, contents.replace(b'"cpu"', b'"cuda"') if is_config else contents)
    with pytest.raises(offramp.Error, match="skips or repeats elements"):
        offramp.compile(path)
