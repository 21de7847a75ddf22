"""How arrays and tensors of each library go into a call and come out of it."""

import subprocess
import sys
from types import MappingProxyType

import ml_dtypes
import numpy as np
import pytest
import torch
from torch import nn
from torch.testing import assert_close

import offramp
from support import checks, models

DEVICE = "cuda" if checks.HAS_GPU else "cpu"
X = models.floats(3, 2)


@pytest.fixture(scope="module")
def negate():
    return offramp.compile(models.model("(float[N,2] x) => (y) { y = Neg(x) }"))


class Foreign:
    """An array of a library that Offramp knows only through DLPack."""

    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **settings):
        return self.array.__dlpack__(**settings)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()

    def __array_namespace__(self):
        return Foreign

    def copy(self):
        return Foreign(self.array.copy())

    @staticmethod
    def from_dlpack(value):
        return Foreign(np.from_dlpack(value))


class Tagged(torch.Tensor):
    pass


def python_functions_in(call):
    """Those of Offramp's that run in a call like the one before it."""
    names = []

    def note(frame, event, _):
        if event == "call" and frame.f_globals["__name__"].startswith("offramp"):
            names.append(frame.f_code.co_qualname)

    call()
    sys.setprofile(note)
    try:
        call()
    finally:
        sys.setprofile(None)
    return names


@pytest.mark.parametrize("x", [X, torch.from_numpy(X).to(DEVICE)], ids=["numpy", "torch"])
def test_a_call_leaves_python_at_once(x):
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("total", torch.zeros(3, 2))

        def forward(self, items, *, scale):
            return {"sum": [self.total.add_(items[0]["x"]) * scale]}

    examples = {"items": [{"x": torch.zeros(3, 2)}], "scale": 2}
    program = offramp.compile(Model(), example_inputs=examples)
    context, inputs = program.context(), {"items.0.x": x}
    assert python_functions_in(lambda: program([{"x": x}], scale=2)) == ["Program.__call__"]
    assert python_functions_in(lambda: program.run(inputs)) == ["Program.run"]
    assert python_functions_in(lambda: context.run(inputs)) == ["Context.run"]
    total = program([{"x": x}], scale=2)["sum"][0]
    assert_close(torch.as_tensor(total).cpu(), torch.from_numpy(X) * 10)


@pytest.mark.parametrize("array", [X, X[::-1]], ids=["contiguous", "reversed"])
def test_an_array_of_any_dlpack_library_comes_back_as_such(negate, array):
    checks.assert_same([negate(Foreign(array)).array], [-array])


@pytest.mark.parametrize(
    "change",
    [
        torch._neg_view,
        nn.Parameter,
        lambda x: x.requires_grad_() * 2,
        lambda x: x.as_subclass(Tagged),
        lambda x: x[:0],
        lambda x: x[1:],
    ],
    ids=["negated", "parameter", "with gradients", "subclass", "empty", "offset"],
)
def test_a_tensor_is_read_as_pytorch_reads_it(negate, change):
    x = change(torch.tensor(X, device=DEVICE))
    y = negate(x)
    assert (type(y), y.requires_grad) == (torch.Tensor, False)
    assert y.tolist() == (-x).tolist()


@pytest.mark.parametrize(
    "x",
    [
        torch.ones(3, 2).to_sparse(),
        torch.ones(3, 2, device="meta"),
        None,
    ],
    ids=["sparse", "meta", "none"],
)
def test_what_has_no_elements_to_read_is_refused_by_name(negate, x):
    with pytest.raises(offramp.Error, match='input "x": '):
        negate(x)


def test_arrays_may_be_read_only_or_of_the_other_byte_order_and_come_in_any_mapping(negate):
    for x in (X.astype(">f4"), np.broadcast_to(X, X.shape)):
        checks.assert_same(negate.run(MappingProxyType({"x": x})), [-X])


@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        (X.tolist(), X.copy(), 'input "x": it is a list, not an array'),
        (X[::-1], X.copy(), 'input "x": it is not contiguous'),
        (torch.ones(2, 3).T, X.copy(), 'input "x": it is not contiguous'),
        (torch._neg_view(torch.ones(3, 2)), X.copy(), 'input "x": it is a negated view'),
        (X.astype(ml_dtypes.int4), X.copy(), "NumPy does not pack int4"),
        (X, np.broadcast_to(X.copy(), X.shape), 'output "y": it is read-only'),
    ],
)
def test_a_buffer_that_would_need_a_copy_cannot_be_bound(negate, x, y, message):
    with pytest.raises(offramp.Error, match=message):
        negate.context().bind({"x": x}, {"y": y})


def test_a_bound_tensor_keeps_the_memory_that_it_had(negate):
    x, y = torch.tensor(X), torch.empty(3, 2)
    context = negate.context()
    context.bind({"x": x}, {"y": y})
    x.data = torch.zeros(3, 2)
    assert_close(context.run()["y"], -torch.from_numpy(X))


@checks.needs_gpu
@pytest.mark.parametrize("context_stream", ["own", "current", "another"])
@pytest.mark.parametrize("is_default", [True, False])
def test_a_context_reads_what_the_current_stream_has_yet_to_write(
    negate, is_default, context_stream
):
    current = torch.cuda.default_stream() if is_default else torch.cuda.Stream()
    streams = {"own": None, "current": current, "another": torch.cuda.Stream()}
    context = negate.context(streams[context_stream])
    with torch.cuda.stream(current):
        for count in range(1, 5):
            x = torch.zeros(2, 8, device="cuda")
            torch.cuda._sleep(10_000_000)
            x += count
            y = context.run({"x": x.T if count % 2 else x.view(8, 2)})["y"]
            context.wait()
            assert y.tolist() == [[-count] * 2] * 8


WITHOUT_THE_TABLE = """
import sys, torch, offramp
del torch.Tensor.__dlpack_c_exchange_api__
program = offramp.load(sys.argv[1])
x = torch.randn(4, 4, device=sys.argv[2])
for part in (x.view(8, 2)[1:], x[:, :2]):
    assert torch.equal(program(part), -part)
"""


def test_pytorch_needs_no_table_of_c_functions_as_its_oldest_supported_version_has_none(
    negate, tmp_path
):
    negate.save(tmp_path / "m.ofr")
    subprocess.run(
        [sys.executable, "-c", WITHOUT_THE_TABLE, tmp_path / "m.ofr", DEVICE], check=True
    )
