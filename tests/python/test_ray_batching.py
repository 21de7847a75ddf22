"""What offramp.ray does with rows and tables, and what it refuses, with no cluster."""

import logging
import subprocess
import sys

import numpy as np
import pyarrow
import pytest
import torch

import offramp
from offramp.ray import _data
from offramp.ray._batching import Batcher
from offramp.ray._files import write_file
from offramp.ray._padding import Padding
from support.models import floats, model
from support.ray_models import EMBEDDER, ENCODER, assert_right, compiled, sentence, tokens


class Recorded:
    def __init__(self, proto, **options):
        self.program, self.signature = compiled(proto, **options)
        self.shapes = []

    def run(self, inputs):
        self.shapes.append(next(iter(inputs.values())).shape)
        return self.program.run(inputs)

    def batcher(self, independent_rows=None):
        self.shapes = []
        return Batcher(self, self.signature, independent_rows)

    def padding_batcher(self, mask="mask", axes=1, fill=0):
        self.shapes = []
        return Batcher(self, self.signature, None, Padding(self.signature, mask, axes, fill))

    def run_table(self, **columns):
        return _data.run_table(self.batcher(), self.signature, pyarrow.table(columns))


@pytest.fixture(scope="module")
def embedder():
    return Recorded(EMBEDDER)


def answer_rightly(batcher, requests, proto=EMBEDDER, max_rows=32):
    answers = batcher.answer(requests, max_rows)
    for request, answer in zip(requests, answers, strict=True):
        assert_right(answer.outputs, request, proto)
    return [answer.call.requests for answer in answers]


def test_requests_merge_by_shape_up_to_the_limit(embedder):
    shapes = [(1, 4), (2, 5), (3, 4), (1, 5), (1, 4), (9, 5), (0, 4)]
    requests = [tokens(*shape, seed) for seed, shape in enumerate(shapes)]
    assert answer_rightly(embedder.batcher(True), requests, max_rows=4) == [2, 2, 2, 2, 1, 1, 1]
    assert sorted(embedder.shapes) == [(0, 4), (1, 4), (3, 5), (4, 4), (9, 5)]


def test_rows_that_are_proved_independent_merge_in_one_call(embedder):
    requests = [tokens(1, 4, seed) for seed in range(3)]
    assert answer_rightly(embedder.batcher(), requests) == [3] * 3
    assert embedder.shapes == [(3, 4)]


@pytest.mark.parametrize(
    ("options", "calls"),
    [
        ({"shapes": {"ids": ((2, 1), (2, 4), (4, 8))}}, [4, 4, 2]),
        ({"shapes": {"ids": (4, 8), "bias": (4, 3)}}, [4, 4, 4]),
        (
            {"profiles": [{"ids": ((1, 1), (8, 4), (32, 4))}, {"ids": ((1, 5), (2, 8), (5, 8))}]},
            [5, 4],
        ),
    ],
    ids=["range", "fixed", "profiles"],
)
def test_rows_are_split_and_padded_to_what_the_program_takes(options, calls):
    program = Recorded(EMBEDDER, **options)
    answer_rightly(program.batcher(True), [tokens(7, 8), tokens(2, 8, seed=1)])
    assert [rows for rows, _ in program.shapes] == calls
    answer_rightly(program.batcher(), [tokens(9, 8)])
    answer_rightly(program.batcher(), [tokens(1, 8)])


def test_a_bad_request_fails_alone(embedder):
    good = [tokens(1, 4), tokens(2, 4, seed=1)]
    bad = {
        "50": tokens(1, 4) | {"ids": np.full((1, 4), 50)},
        "is missing": {"ids": good[0]["ids"]},
        r"\[2, 3\]": good[0] | {"bias": floats(2, 3)},
        r"\[1, 5\]": good[0] | {"bias": floats(1, 5)},
    }
    batcher = embedder.batcher()
    first, *errors, last = batcher.answer([good[0], *bad.values(), good[1]], 32)
    assert_right(first.outputs, good[0])
    assert_right(last.outputs, good[1])
    for message, error in zip(bad, errors, strict=True):
        with pytest.raises(offramp.Error, match=message):
            raise error
    batcher.health.check()


def test_a_fault_in_data_goes_to_its_own_request_and_no_later_one(embedder):
    batcher, bad = embedder.batcher(), tokens(1, 4) | {"ids": np.full((1, 4), 5000)}
    for requests in ([bad], [tokens(1, 4), bad], [bad, tokens(2, 4), bad], [tokens(1, 4)]):
        for request, answer in zip(requests, batcher.answer(requests, 32), strict=True):
            if request is bad:
                assert isinstance(answer, offramp.Error)
                assert "out of range" in str(answer)
            else:
                assert_right(answer.outputs, request)
    batcher.health.check()


def test_a_requests_nan_does_not_hide_anothers_overflow():
    proto = model("(float[batch, 3] x) => (float[batch, 3] y) { y = MatMul(x, w) }", w=floats(3, 3))
    requests = [{"x": np.full((1, 3), value, np.float32)} for value in (np.nan, 1e6, 1)]
    first, second, third = Recorded(proto, precision="fp16").batcher().answer(requests, 32)
    assert np.isnan(first.outputs["y"]).all()
    assert isinstance(second, offramp.Error)
    assert np.isfinite(third.outputs["y"]).all()


def test_a_program_that_fails_on_what_it_once_ran_is_unhealthy(embedder, monkeypatch):
    def fail(_):
        raise offramp.Error("the GPU is lost")

    batcher = embedder.batcher()
    answer_rightly(batcher, [tokens(1, 4)])
    monkeypatch.setattr(embedder, "run", fail)
    (error,) = batcher.answer([tokens(1, 4)], 32)
    # An offramp.Error would tell the client that its request is at fault.
    assert not isinstance(error, offramp.Error)
    assert "the GPU is lost" in str(error)
    with pytest.raises(offramp.Error, match="lost"):
        batcher.health.check()
    monkeypatch.undo()
    answer_rightly(batcher, [tokens(1, 4)])
    batcher.health.check()


@pytest.mark.parametrize(
    "nodes",
    [
        "y = Softmax<axis = 0>(x)",
        "y = CumSum(x, zero)",
        "n = Size(x) count = Cast<to = 1>(n) y = Div(x, count)",
        "m = ReduceMean(x, first) s = Mul(m, slight) y = Add(x, s)",
    ],
)
def test_rows_that_depend_on_each_other_are_not_merged(nodes):
    proto = model(
        f"(float[batch, 3] x) => (float[batch, 3] y) {{ {nodes} }}",
        zero=0,
        first=[0],
        slight=np.float32(1e-4),
    )
    program = Recorded(proto)
    requests = [{"x": floats(2, 3, seed=seed)} for seed in range(3)]
    assert answer_rightly(program.batcher(), requests, proto) == [1] * 3
    with pytest.raises(offramp.Error, match='rows of output "y" are not proved independent'):
        _data.expect_columns(program.signature, None)
    assert_right(program.batcher(False).run_rows(requests, 32)[1], requests[1], proto)


@pytest.mark.parametrize("rows", [1, 4])
def test_a_batch_size_that_an_option_fixes_hides_no_dependence(rows):
    nodes = "n = Size(x) count = Cast<to = 1>(n) y = Div(x, count)"
    proto = model(f"(float[batch, 3] x) => (float[batch, 3] y) {{ {nodes} }}")
    (error,) = Recorded(proto, shapes={"x": (rows, 3)}).batcher().answer([{"x": floats(2, 3)}], 32)
    assert isinstance(error, offramp.Error)


def test_each_input_may_have_its_own_name_for_the_batch_size():
    proto = model(
        "(float[a, 3] x, float[b, 3] w) => (float[a, 3] y, float[b, 3] z) { y = Neg(x) z = Abs(w) }"
    )
    requests = [{"x": floats(rows, 3), "w": floats(2, 3, seed=rows)} for rows in (2, 1, 2)]
    assert answer_rightly(Recorded(proto).batcher(), requests, proto) == [2, 1, 2]


@pytest.mark.parametrize(
    ("output", "nodes", "reason"),
    [
        ("float z", "z = ReduceSum<keepdims = 0>(x)", "first axis is not the batch"),
        ("float[batch, batch] z", "t = Transpose(x) z = MatMul(x, t)", "depends on the other"),
    ],
)
def test_an_output_that_has_no_rows(output, nodes, reason):
    proto = model(f"(float[batch, 3] x) => (float[batch, 3] y, {output}) {{ y = Neg(x) {nodes} }}")
    program = Recorded(proto)
    requests = [{"x": floats(2, 3, seed=seed)} for seed in range(2)]
    assert answer_rightly(program.batcher(True), requests, proto) == [1, 1]
    with pytest.raises(offramp.Error, match=f'output "z" .*{reason}'):
        _data.expect_columns(program.signature, True)
    program.signature = program.signature.with_outputs(["y"])
    assert program.run_table(x=list(floats(2, 3))).column_names == ["y"]


@pytest.fixture(scope="module")
def encoder():
    return Recorded(ENCODER)


def test_requests_of_different_lengths_run_together(encoder):
    requests = [
        sentence(length, length, rows) for length, rows in [(9, 1), (1, 2), (20, 1), (9, 3)]
    ]
    requests[0]["mask"][0, :2] = 0
    assert answer_rightly(encoder.padding_batcher(), requests, ENCODER) == [4] * 4
    # The second call checks that the mask is heeded.
    assert encoder.shapes == [(7, 20), (2, 1)]


def test_the_check_of_padding_grows_rare(encoder):
    batcher = encoder.padding_batcher()
    for _ in range(64):
        batcher.answer([sentence(3), sentence(5)], 32)
    assert encoder.shapes.count((1, 3)) == 7


def test_padding_at_most_doubles_a_call(encoder):
    lengths = np.exp(np.random.default_rng(0).uniform(0, np.log(400), 40)).astype(int).tolist()
    requests = [sentence(length, seed) for seed, length in enumerate([400, *lengths])]
    answers = encoder.padding_batcher().answer(requests, 32)
    calls = {}
    for request, answer in zip(requests, answers, strict=True):
        assert_right(answer.outputs, request, ENCODER)
        calls.setdefault(id(answer.call), []).append(max(16, request["ids"].shape[1]))
    assert len(calls) <= 4
    assert all(len(call) * max(call) <= 2 * sum(call) for call in calls.values())


@pytest.mark.parametrize("token", [50, -51, 2**40])
def test_the_others_stay_together_when_one_has_a_bad_index(encoder, token):
    requests = [sentence(4 + seed, seed) for seed in range(12)]
    requests[7]["ids"][0, 1] = token
    answers = encoder.padding_batcher().answer(requests, 32)
    assert "out of range" in str(answers.pop(7))
    del requests[7]
    for request, answer in zip(requests, answers, strict=True):
        assert_right(answer.outputs, request, ENCODER)
        assert answer.call.requests == 11


def test_a_large_batch_of_bad_requests_costs_few_rows(encoder):
    requests = [sentence(2) | {"ids": np.full((1, 2), 50)}] * 512
    assert all(
        isinstance(x, offramp.Error) for x in encoder.padding_batcher().answer(requests, 512)
    )
    assert sum(rows for rows, _ in encoder.shapes) <= 13 * 512


def test_lengths_that_the_program_refuses_are_not_padded_away():
    batcher = Recorded(ENCODER, shapes={"ids": ((1, 3), (4, 8), (8, 12))}).padding_batcher()
    uneven = sentence(6) | {"mask": np.ones((1, 5), np.int64)}
    good = [sentence(3), sentence(12), sentence(7)]
    *answers, short, long, odd = batcher.answer([*good, sentence(2), sentence(13), uneven], 32)
    assert all(isinstance(error, offramp.Error) for error in (short, long, odd))
    for request, answer in zip(good, answers, strict=True):
        assert_right(answer.outputs, request, ENCODER)


def masked(output, nodes, inputs="float[batch, 2, seq] x, bool[batch, seq] mask"):
    weights = {"one": [1], "two": [2], "zero": np.float32(0), "filters": floats(2, 2, 3)}
    return model(f"({inputs}) => ({output}) {{ {nodes} }}", **weights)


def signals(*lengths, shown=True):
    return [{"x": floats(1, 2, n), "mask": np.full((1, n), shown)} for n in lengths]


@pytest.mark.parametrize(
    "nodes",
    [
        "y = Conv<strides = [2]>(x, filters)",
        "t = Transpose<perm = [0, 2, 1]>(x) y = MatMul(t, x)",
    ],
    ids=["strided", "square"],
)
def test_outputs_are_trimmed_wherever_they_have_the_length(nodes):
    proto = masked("y", nodes)
    assert answer_rightly(Recorded(proto).padding_batcher(), signals(7, 12, 4), proto) == [3] * 3


def test_a_mask_that_marks_the_padding():
    nodes = "m = Unsqueeze(mask, one) e = Exp(x) k = Where(m, zero, e) y = ReduceSum(k, two)"
    proto = masked("y", nodes)
    batcher = Recorded(proto).padding_batcher(fill=1)
    assert answer_rightly(batcher, signals(7, 12, shown=False), proto) == [2] * 2


def test_inputs_whose_lengths_have_different_names():
    inputs = "float[batch, 2, frames] x, bool[batch, seq] mask"
    proto = masked("y, z", "y = Exp(x) z = Not(mask)", inputs)
    batcher = Recorded(proto).padding_batcher(axes={"x": 2})
    assert answer_rightly(batcher, signals(7, 12), proto) == [2] * 2


@pytest.mark.parametrize("nodes", ["y = ReduceMean(x, two)", "y = Concat<axis = 2>(x, x)"])
def test_a_model_that_padding_would_change_still_answers_rightly(nodes, caplog):
    proto = masked("y", nodes)
    batcher = Recorded(proto).padding_batcher()
    logging.getLogger("ray.serve").addHandler(caplog.handler)
    try:
        answer_rightly(batcher, signals(7, 12, 9), proto)
    finally:
        logging.getLogger("ray.serve").removeHandler(caplog.handler)
    assert 'padding changes output "y"' in caplog.text
    assert answer_rightly(batcher, signals(7, 12, 7), proto) == [2, 1, 2]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"mask": "attention"}, "no input 'attention'"),
        ({"axes": 0}, "padded_axis is 0"),
        ({"axes": 2}, "padded_axis is 2"),
        ({"mask": "bias"}, "not free to vary on axis 1"),
        ({"fill": 0.5}, "mask_fill is 0.5"),
    ],
)
def test_padding_that_does_not_fit_the_model(embedder, arguments, message):
    with pytest.raises(offramp.OptionError, match=message):
        embedder.padding_batcher(**{"mask": "ids"} | arguments)


def test_a_table_with_rows_of_different_lengths(embedder):
    rows = [tokens(1, length, seed) for seed, length in enumerate([3, 5, 3, 1])]
    notes = pyarrow.array([{"a": 1}, None, {"a": None}, {"a": 2**60 + 1}])
    table = embedder.run_table(note=notes, **{name: [x[name][0] for x in rows] for name in rows[0]})
    assert table.column_names == ["note", "states", "pooled"]
    assert table["note"].combine_chunks().equals(notes)
    outputs = _data.BlockAccessor.for_block(table).to_numpy(["states", "pooled"])
    for index, inputs in enumerate(rows):
        assert_right({name: x[index][np.newaxis] for name, x in outputs.items()}, inputs)


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"words": [[1]]}, 'input "ids" is not among the columns'),
        ({"ids": [[1, None]]}, 'column "ids" has missing values'),
        ({"ids": [[1.0]]}, 'input "ids" holds float64'),
        ({"ids": [[[1], [1, 2]]]}, "different lengths"),
        ({"ids": [[1]], "pooled": [0]}, 'output "pooled" would replace a column'),
    ],
)
def test_a_table_that_does_not_fit(embedder, columns, message):
    with pytest.raises(offramp.Error, match=message):
        embedder.run_table(bias=list(floats(1, 3)), **columns)


@torch.library.custom_op("tests::stays_in_pytorch", mutates_args=())
def stays_in_pytorch(x: torch.Tensor) -> torch.Tensor:
    return x + 1


stays_in_pytorch.register_fake(torch.empty_like)


class Counting(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(2))

    def forward(self, x):
        return self.total.add_(x) * 2


class FallingBack(torch.nn.Module):
    def forward(self, x):
        return stays_in_pytorch(x)


def test_programs_that_cannot_travel():
    with pytest.raises(offramp.Error, match=r"workers: .* runs in PyTorch"):
        compiled(FallingBack(), example_inputs=torch.ones(2))
    _, signature = compiled(Counting(), example_inputs=torch.ones(2))
    with pytest.raises(offramp.Error, match="has state"):
        _data.expect_columns(signature, None)


def test_random_numbers_are_no_state():
    _, signature = compiled(model("(float[batch, 3] x) => (y) { y = RandomUniformLike(x) }"))
    assert not signature.has_state


def test_a_saved_program_travels_as_it_is(embedder, tmp_path):
    path = tmp_path / "saved.ofr"
    embedder.program.save(path)
    assert write_file(path, {}, tmp_path).path.read_bytes() == path.read_bytes()
    with pytest.raises(offramp.OptionError, match="takes no precision"):
        write_file(path, {"precision": "fp16"}, tmp_path)
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(offramp.Error, match=r"saved\.ofr"):
        write_file(path, {}, tmp_path)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, r"call ray\.init\(\) first"),
        ({"name": "a/b"}, "name is 'a/b'"),
        ({"workers": (2, 1)}, "workers is"),
        ({"max_batch_size": 0}, "max_batch_size is 0"),
        ({"batch_wait": -1}, "batch_wait is -1"),
        ({"batch_wait": np.inf}, "batch_wait is inf"),
        ({"max_queue": 0}, "max_queue is 0"),
        ({"sequence_timeout": 0}, "sequence_timeout is 0"),
        ({"independent_rows": "no"}, "independent_rows is 'no'"),
        ({"worker_options": {"gpus": 1}}, "worker_options has 'gpus', but takes only .*num_gpus"),
    ],
)
def test_a_deployment_that_cannot_be_made(arguments, message):
    with pytest.raises(offramp.Error, match=message):
        offramp.ray.deployment(EMBEDDER, **arguments)


def test_without_ray_the_error_names_the_extra():
    code = "import sys; sys.modules['ray'] = None; import offramp; print('imported'); offramp.ray"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert result.stdout == "imported\n"
    assert "pip install 'offramp[ray]'" in result.stderr
