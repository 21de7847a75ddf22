"""Operators that the importer lacks: decomposed, left to PyTorch, or added by the user."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch import Tensor, nn
from torch.export import Dim
from torch.testing import assert_close

import offramp
from support import checks

DEVICE = "cuda" if checks.HAS_GPU else "cpu"
ROWS = ({0: Dim.DYNAMIC},)


def scale_operator(name):
    """Each test that registers something has an operator of its own."""

    @torch.library.custom_op(f"tests::{name}", mutates_args=())
    def scale(x: Tensor, bias: Tensor, factor: float, rows: int) -> Tensor:
        return x * factor + bias * rows

    scale.register_fake(lambda x, bias, factor, rows: torch.empty_like(x))
    return scale


unknown_scale = scale_operator("unknown_scale")


@torch.library.custom_op("tests::positives", mutates_args=())
def positives(x: Tensor) -> tuple[Tensor, Tensor]:
    return x[x > 0], (x > 0).sum()


@positives.register_fake
def _(x):
    count = torch.library.get_ctx().new_dynamic_size()
    return x.new_empty(count), x.new_empty((), dtype=torch.int64)


@torch.library.custom_op("tests::accumulate", mutates_args=["total"])
def accumulate(total: Tensor, x: Tensor) -> None:
    total += x


@torch.library.custom_op("tests::unreliable", mutates_args=())
def unreliable(x: Tensor) -> Tensor:
    if x[0] < 0:
        raise ValueError("it is negative")
    return x[: int(x[0])].clone()


unreliable.register_fake(torch.empty_like)


class Around(nn.Module):
    """An operator between two layers, with a weight and a size among its arguments."""

    def __init__(self, operator):
        super().__init__()
        torch.manual_seed(0)
        self.operator = operator
        self.first, self.second = nn.Linear(4, 4), nn.Linear(4, 2)
        self.bias = nn.Parameter(torch.randn(4))
        self.requires_grad_(False).eval()

    def forward(self, x):
        return self.second(self.operator(self.first(x), self.bias, 1.5, x.shape[0]))


class Formula(nn.Module):
    def __init__(self, formula):
        super().__init__()
        self.formula = formula

    def forward(self, x):
        return self.formula(x)


def compile_around(model, device="cpu", **options):
    example = torch.randn(2, 4, device=device)
    return offramp.compile(model, example_inputs=example, dynamic_shapes=ROWS, **options)


def assert_right(program, model, device="cpu"):
    for rows in (3, 6, 3, 3):
        x = torch.randn(rows, 4, device=device)
        assert_close(program(x), model(x))


def nodes_on(backend, program):
    return [node for node in program.report.to_dict()["nodes"] if node["backend"] == backend]


@pytest.fixture(scope="module", params=["cpu", pytest.param("cuda", marks=checks.needs_gpu)])
def left_to_pytorch(request):
    model = Around(unknown_scale).to(request.param)
    program = compile_around(model, request.param, **checks.TENSORRT)
    return program, model, request.param


def test_an_unknown_operator_runs_in_pytorch_between_two_engines(left_to_pytorch):
    program, model, device = left_to_pytorch
    assert checks.backends_of(program.report) == ["tensorrt", "pytorch", "tensorrt"]
    (node,) = nodes_on("pytorch", program)
    assert node["reason"] == "tests::unknown_scale has no importer, decomposition or lowering"
    assert __file__.rpartition("/")[2] in node["source"]
    assert_right(program, model, device)


def test_threads_share_such_a_program(left_to_pytorch):
    program, model, device = left_to_pytorch

    def work(_):
        with torch.cuda.stream(torch.cuda.Stream() if device == "cuda" else None):
            for _ in range(10):
                assert_right(program, model, device)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))


def test_such_a_program_cannot_be_saved(left_to_pytorch, tmp_path):
    with pytest.raises(offramp.Error, match="tests::unknown_scale runs in PyTorch"):
        left_to_pytorch[0].save(tmp_path / "m.ofr")
    assert list(tmp_path.iterdir()) == []


def test_require_full_names_the_operator():
    with pytest.raises(offramp.Error, match="tests::unknown_scale has no importer"):
        compile_around(Around(unknown_scale), require_full=True)


def test_a_file_is_not_handed_to_pytorch_unasked(tmp_path):
    exported = torch.export.export(Around(unknown_scale), (torch.randn(2, 4),))
    torch.export.save(exported, tmp_path / "m.pt2")
    with pytest.raises(offramp.Error, match=r"(?s)unknown_scale.*pass torch\.export\.load"):
        offramp.compile(tmp_path / "m.pt2")


def test_what_pytorch_can_decompose_does_not_run_there():
    library = torch.library.Library("tests", "FRAGMENT")
    library.define("composite(Tensor x) -> Tensor")
    library.impl("composite", lambda x: x.relu() + 1, "CompositeImplicitAutograd")
    model = Formula(torch.ops.tests.composite)
    program = compile_around(model, **checks.TENSORRT)
    checks.assert_one_engine(program)
    assert_right(program, model)


def with_sizes_from_data(x):
    values, count = positives(x)
    return values * 2, count + 1


def with_a_write(x):
    total = x * 2
    accumulate(total, x)
    return total + 1


def within_a_branch(x):
    return torch.cond(x.sum() > 0, lambda x: unknown_scale(x, x, 2.0, 1), lambda x: x - 1, (x,))


@pytest.mark.parametrize("formula", [with_sizes_from_data, with_a_write, within_a_branch])
def test_awkward_operators_in_pytorch(formula):
    torch.manual_seed(0)
    program = compile_around(Formula(formula))
    assert len(nodes_on("pytorch", program)) == 1
    assert_right(program, formula)
    assert_close(program(x := -torch.ones(2, 4)), formula(x))


def test_a_functional_export_is_left_as_it_was():
    x = torch.randn(2, 4)
    exported = torch.export.export(Formula(with_a_write), (x,)).run_decompositions({})
    before = str(exported)
    assert_close(offramp.compile(exported)(x), with_a_write(x))
    assert str(exported) == before


def test_a_call_that_the_importer_refuses_is_left_to_pytorch_alone():
    model = Formula(lambda x: x[:9].cummax(0).values + x.cummax(0).values[-9:])
    x = torch.randn(5000)
    program = offramp.compile(model, example_inputs=x)
    assert len(nodes_on("pytorch", program)) == 1
    assert torch.equal(program(x), model(x))


def test_a_failure_in_pytorch_names_the_node_and_the_next_call_works():
    program = offramp.compile(Formula(unreliable), example_inputs=torch.ones(2))
    with pytest.raises(offramp.Error, match=r"tests::unreliable.*ValueError: it is negative"):
        program(torch.tensor([-1.0, 0]))
    with pytest.raises(offramp.Error, match=r"has shape \[1\], but it declares float32\[2\]"):
        program(torch.tensor([1.0, 0]))
    assert program(torch.tensor([2.0, 5])).tolist() == [2, 5]


def test_a_lowering_joins_the_engine():
    model = Around(scale_operator("lowered"))
    offramp.register_lowering(
        "tests::lowered", lambda x, bias, factor, rows: x * factor + bias * rows
    )
    program = compile_around(model, **checks.TENSORRT)
    checks.assert_one_engine(program)
    assert_right(program, model)


LOADING = """
import sys, numpy as np, offramp
try:
    offramp.load(sys.argv[1])
except offramp.Error as error:
    print(error)
def scale(inputs, outputs, stream, factor, rows):
    outputs[0][...] = inputs[0] * factor + inputs[1] * rows
offramp.register_kernel("tests::on_host", scale)
np.save(sys.argv[2], offramp.load(sys.argv[1])(np.ones((3, 4), "float32")))
"""


def test_a_kernel_gets_the_buffers_and_its_program_can_be_saved(tmp_path):
    def scale(inputs, outputs, stream, factor, rows):
        assert not inputs[0].flags.writeable
        np.add(inputs[0] * factor, inputs[1] * rows, out=outputs[0])

    model = Around(scale_operator("on_host"))
    offramp.register_kernel("tests::on_host", scale)
    program = compile_around(model, **checks.TENSORRT)
    assert checks.backends_of(program.report) == ["tensorrt", "custom", "tensorrt"]
    assert_right(program, model)

    program.save(tmp_path / "m.ofr")
    command = [sys.executable, "-c", LOADING, tmp_path / "m.ofr", tmp_path / "y.npy"]
    printed = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    assert "no kernel is registered for tests::on_host" in printed
    checks.assert_same([np.load(tmp_path / "y.npy")], [model(torch.ones(3, 4))])


@checks.needs_gpu
def test_a_kernel_on_the_gpu_gets_the_callers_stream():
    streams = set()

    def scale(inputs, outputs, stream, factor, rows):
        streams.add(stream)
        with torch.cuda.stream(torch.cuda.ExternalStream(stream)):
            x, bias, y = map(torch.from_dlpack, [*inputs, *outputs])
            torch.add(x * factor, bias * rows, out=y)

    model = Around(scale_operator("on_gpu")).cuda()
    offramp.register_kernel("tests::on_gpu", scale, device="cuda")
    program = compile_around(model, "cuda", min_block_size=2)
    assert len(nodes_on("custom", program)) == 1
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        assert_right(program, model, "cuda")
    assert streams == {stream.cuda_stream}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("scale", print), "must look like"),
        (("tests::scale", 3), "a function is needed"),
        (("tests::scale", print, "tpu"), "the device is 'tpu'"),
    ],
)
def test_a_bad_registration_is_refused(arguments, message):
    with pytest.raises(offramp.Error, match=message):
        offramp.register_kernel(*arguments)
