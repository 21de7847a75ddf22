"""What Offramp does so that a module exports for a whole range, or says why it does not."""

import inspect
import math
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn
from torch.export import Dim
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.testing import assert_close

import offramp
from offramp._torch import assertions
from support import architectures, checks
from support.torch_archives import module_of, numbered

ROWS = {"x": ([1, 4], [2, 4], [9, 4])}


def compiled(model, *example, **options):
    module = model if isinstance(model, nn.Module) else module_of(model)
    return offramp.compile(module.eval(), example_inputs=example, **options)


def check(model, program, *shapes):
    for shape in shapes:
        with torch.no_grad():
            assert_close(program(x := torch.randn(shape)), model(x), rtol=1e-4, atol=1e-4)


def line_of(function, words):
    lines, first = inspect.getsourcelines(function)
    return f"test_torch_export.py:{first + next(i for i, x in enumerate(lines) if words in x)}"


def test_shapes_alone_make_axes_vary_from_an_example_of_one():
    def function(items, *, scale):
        return items[0]["x"].sum(1) * scale

    example = {"items": [{"x": numbered(1, 1)}], "scale": numbered(1)}
    profiles = [{"items.0.x": ([0, 1], [1, 1], [2, 5])}, {"items.0.x": (8, 7)}]
    program = offramp.compile(module_of(function), example_inputs=example, profiles=profiles)
    for shape in (0, 3), (1, 1), (2, 5), (8, 7):
        call = example | {"items": [{"x": numbered(*shape)}]}
        assert_close(program(**call), function(**call))


@pytest.mark.parametrize(
    "options",
    [{"dynamic_shapes": ({0: Dim("batch")},)}, {"shapes": {"input": (5, 4)}}],
    ids=["dynamic_shapes", "one shape"],
)
def test_the_example_grows_as_needed(options):
    model = nn.Linear(4, 2)
    check(model, compiled(model, numbered(1, 4), **options), (5, 4))


def test_shapes_go_with_keywords_that_have_no_parameter():
    def function(x, **more):
        return x * more["scale"] + more["shift"]

    example = {"shift": numbered(4), "x": numbered(2, 4), "scale": 3}
    program = offramp.compile(module_of(function), example_inputs=example, shapes=ROWS)
    call = example | {"x": numbered(5, 4)}
    assert_close(program(**call), function(**call))


def test_a_residual_network_takes_every_size():
    """In the example its last stage has one pixel."""
    model = architectures.SEEDED["resnet"].create()
    shapes = {"x": ([1, 3, 8, 8], [1, 3, 64, 64], [4, 3, 300, 300])}
    program = compiled(model, torch.randn(1, 3, 32, 32), shapes=shapes)
    sides = [(height, width) for height in (8, 33, 62, 67) for width in (31, 32, 65, 70)]
    check(model, program, (3, 3, 40, 40), *((1, 3, *x) for x in sides))


def test_a_detection_transformer_takes_odd_sizes():
    model = architectures.SEEDED["detr"].create()
    shapes = {"pixel_values": ([1, 3, 32, 32], [1, 3, 64, 64], [1, 3, 400, 400])}
    program = compiled(model, torch.randn(1, 3, 64, 64), shapes=shapes)
    check(model, program, (1, 3, 250, 333), (1, 3, 33, 70))


def test_needless_guards_stay_away_when_an_operator_is_decomposed():
    offramp.register_lowering("export::twice", lambda x: x * 2)
    twice = torch.library.custom_op(
        "export::twice", lambda x: x * 2, mutates_args=(), schema="(Tensor x) -> Tensor"
    )
    twice.register_fake(torch.empty_like)
    layer = nn.GRU(4, 4, batch_first=True)

    def function(self, x):
        return twice(self.layer(nn.functional.max_pool2d(x, (3, 1), (2, 1)))[0])

    model = module_of(function, unused=torch.ones(1))
    model.layer = layer
    program = compiled(
        model, torch.randn(2, 8, 4), shapes={"x": ([2, 5, 4], [2, 8, 4], [2, 30, 4])}
    )
    check(model, program, (2, 5, 4), (2, 9, 4), (2, 12, 4))


def test_padding_to_a_multiple_stays_simple_through_many_layers():
    def function(x):
        for _ in range(6):
            pad = max((math.ceil(x.shape[2] / 2) - 1) * 2 + 3 - x.shape[2], 0)
            x = nn.functional.avg_pool1d(nn.functional.pad(x, (pad // 2, pad - pad // 2)), 3, 2)
        return x

    shapes = {"x": ([1, 2, 3], [1, 2, 200], [1, 2, 999])}
    program = compiled(function, numbered(1, 2, 200), shapes=shapes)
    check(function, program, *((1, 2, length) for length in (3, 64, 65, 999)))


def test_a_slice_of_a_selection_takes_any_count():
    def function(x):
        return x[x > 0][:2], x[x > 0][-1:], x[int(x.sum()) :]

    program = compiled(function, numbered(6))
    for values in [-1, 0, 0, 0, 0, 0], [1, 0, 0, 0, 0, 0], [1, 1, 1, 1, 1, 9]:
        assert_close(program(x := torch.tensor(values).float()), function(x))


def test_an_extent_of_one_still_broadcasts():
    def function(x):
        return x[:, ::8] + x

    program = compiled(function, numbered(2, 5), dynamic_shapes=({1: Dim.AUTO},))
    check(function, program, (2, 3), (2, 8))
    with pytest.raises(offramp.Error):
        program(numbered(2, 16))


def test_a_write_keeps_the_guard_that_makes_a_reshape_copy():
    def function(x):
        y = x[::4].clone()
        y.t().reshape(-1).add_(1)
        return y

    program = compiled(function, numbered(9, 3), dynamic_shapes=({0: Dim.AUTO},))
    check(function, program, (5, 3), (20, 3))
    with pytest.raises(offramp.Error, match="needs"):
        program(numbered(4, 3))


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU, nn.RNN])
def test_a_recurrent_layer_has_a_free_length(kind):
    model = kind(4, 6, 2, batch_first=kind is not nn.GRU, bidirectional=True)
    program = compiled(
        model, torch.randn(1, 5, 4), shapes={"input": ([1, 1, 4], [1, 5, 4], [9, 50, 4])}
    )
    check(model, program, (1, 1, 4), (2, 9, 4), (3, 1, 4))


def converts(x):
    count = len(x)
    return (
        x.reshape(count, -1) / float(count) + int(x.sum()),
        x[: int(count / 2)],
        torch.as_tensor([count, 2]),
        x.new_tensor(count),
    )


def recurs(x):
    state, rows, columns = x.new_zeros(4), [], [x[0, :, None]]
    for index in range(len(x)):
        gate = x[index].sigmoid()
        state = state * gate + index
        rows.append(state)
        columns.append(gate[:, None])
    return state, torch.stack(rows, dim=-1), torch.cat(columns, 1)


def writes_rows(x):
    y, total = x.new_ones(2, len(x), 4), x[0]
    for index in range(x.shape[0]):
        total = total + x[index]
        y[:, index] = total
    return y


def samples(x):
    pooled = nn.functional.max_pool1d(x.T, 3, 2, padding=1), nn.MaxPool1d((1,))(x.T)
    spaced = torch.linspace(-1, 3, x.shape[0]), torch.linspace(0, 9, x.shape[0], dtype=torch.long)
    return pooled, spaced, x.take_along_dim(x[:, :1].argsort(0), 0)


@pytest.mark.parametrize("function", [converts, samples, recurs, writes_rows])
def test_pythons_built_ins_leave_a_size_free(function):
    code = function.__code__
    check(function, compiled(function, numbered(3, 4), shapes=ROWS), (1, 4), (2, 4), (9, 4))
    assert function.__code__ is code


def test_threads_compile_at_once_and_leave_pytorch_as_it_was():
    originals = ShapeEnv.evaluate_sym_node, torch._assert.__code__, recurs.__code__
    with ThreadPoolExecutor(2) as pool:
        programs = list(pool.map(lambda _: compiled(recurs, numbered(3, 4), shapes=ROWS), range(2)))
    for program in programs:
        check(recurs, program, (5, 4))
    assert originals == (ShapeEnv.evaluate_sym_node, torch._assert.__code__, recurs.__code__)


def test_another_thread_gets_no_stand_in():
    with assertions.as_nodes(), ThreadPoolExecutor(1) as pool:
        failure = pool.submit(torch._check_tensor_all_with, KeyError, torch.tensor(False))
        assert isinstance(failure.exception(), KeyError)


def test_a_state_space_model_has_a_free_length(full):
    if not full:
        pytest.skip("runs with --full")
    settings = {"vocab_size": 100, "hidden_size": 16, "state_size": 4, "num_hidden_layers": 2}
    model = architectures.seeded(
        None, architectures.from_configuration, "MambaModel", **settings
    ).create()
    example = {"input_ids": architectures.tokens(1, 5), "use_cache": False}
    shapes = {"input_ids": ([1, 1], [1, 5], [4, 64])}
    program = offramp.compile(model, example_inputs=example, shapes=shapes)
    for sizes in (1, 1), (2, 9), (1, 30):
        call = example | {"input_ids": architectures.tokens(*sizes)}
        assert_close(program(**call), model(**call), rtol=1e-4, atol=1e-4)


def test_a_loop_is_placed_on_tensorrt():
    checks.assert_one_engine(compiled(recurs, numbered(3, 4), shapes=ROWS, **checks.TENSORRT))


def counts_steps(x):
    steps = []
    for index in range(len(x)):
        steps.append(x[index])
    return x * len(steps)


def counts_in_a_list(x):
    total = [0]
    for _ in range(x.shape[0]):
        total[0] += 1
    return x * total[0]


def keeps_the_last(x):
    last = x[0]
    for index in range(x.shape[0]):
        last = x[index]
    return last


def reads_its_rows(x):
    y = x.clone()
    alias = y[:]
    for index in range(1, x.shape[0]):
        y[index] = alias[index - 1] * 2
    return y


@pytest.mark.parametrize(
    "function", [counts_steps, counts_in_a_list, keeps_the_last, reads_its_rows]
)
def test_a_loop_that_is_no_scan_fixes_its_length(function):
    with pytest.raises(offramp.OptionError, match=f"(?s)size == 3.*{line_of(function, 'range')}"):
        compiled(function, numbered(3, 4), shapes=ROWS)
    check(function, compiled(function, numbered(3, 4), dynamic_shapes=({0: Dim.AUTO},)), (3, 4))


def branches(x):
    if x.shape[0] > 4:
        return -x
    return x if x.sum() > 0 else x.numpy()


def test_a_failure_names_the_line_and_the_mend():
    with pytest.raises(
        offramp.Error, match=f"(?s)size > 4.*{line_of(branches, '> 4')}.*torch.cond"
    ):
        compiled(branches, numbered(6, 4), shapes=ROWS)
    with pytest.raises(offramp.Error, match=f"(?s)violated.*{line_of(branches, '> 4')}.*hint"):
        compiled(branches, numbered(6, 4), dynamic_shapes=({0: Dim("n", max=9)},))
    with pytest.raises(offramp.Error, match=f"(?s)the data.*{line_of(branches, 'sum')}.*where"):
        compiled(branches, numbered(3, 4))


def checks_all(x):
    torch._check_tensor_all(x < 50, lambda: "too large")
    return x + 1


def checks_a_count(x):
    torch._check(x[x < 50].numel() == x.numel())
    return x + 1


def asserts(x):
    torch._assert((x < 50).all(), "too large")
    return x + 1


def raises(x):
    if x.dim() == 2 and ((x >= 50).any() or not x.isfinite().all()):
        raise ValueError("too large")
    return x + 1


@pytest.mark.parametrize("function", [checks_all, checks_a_count, asserts, raises])
def test_an_assertion_is_checked_at_the_call(function, tmp_path):
    compiled(function, numbered(3, 4), shapes=ROWS).save(tmp_path / "m.ofr")
    program = offramp.load(tmp_path / "m.ofr")
    complaint = "needs" if function is checks_a_count else r"too large.*test_torch_export.py:\d"
    with pytest.raises(offramp.Error, match=complaint):
        program(numbered(2, 4) * 100)
    check(function, program, (2, 4), (5, 4))


@checks.on_gpu_backends
def test_an_assertion_in_an_export_stays_on_its_back_end(backend):
    checks.call_on(backend, fails_only_on_large_values)


def fails_only_on_large_values(options):
    exported = torch.export.export(module_of(checks_all), (numbered(4),))
    program = offramp.compile(exported, **options, require_full=True)
    assert program(numbered(4).numpy()).tolist() == [-2, -1, 0, 1]
    with pytest.raises(offramp.Error, match="assertion"):
        program(numbered(4).numpy() + 100)


def is_same(one, other):
    return one is other


def asks_for_identity(x, y):
    return x * 2 if is_same(x, y) else x - y


def test_a_module_that_asks_whether_two_inputs_are_one(tmp_path):
    x, y = numbered(3), numbered(3)
    for example, other in ((x, y), (x, x)), ((x, x), (x, y)):
        compiled(asks_for_identity, *example).save(tmp_path / "m.ofr")
        program = offramp.load(tmp_path / "m.ofr")
        assert_close(program(*example), asks_for_identity(*example))
        with pytest.raises(offramp.Error, match='asks whether "x" is "y"'):
            program(*other)


def test_a_question_of_identity_that_changes_nothing_refuses_nothing():
    def function(x, y):
        return (x if is_same(x, y) else y) + 1

    x, y = numbered(3), numbered(3) * 2
    program = compiled(function, x, x, dynamic_shapes=({0: Dim.AUTO},) * 2)
    assert_close([program(x, x), program(x, y)], [x + 1, y + 1])


def test_an_export_that_asked_about_one_refuses_one():
    def forward(x):
        return x * 2 if x.shape[0] > 1 else x.contiguous() + 100

    sizes = ({0: Dim("rows"), 1: Dim("columns")},)
    exported = torch.export.export(module_of(forward), (numbered(3, 4),), dynamic_shapes=sizes)
    program = offramp.compile(exported)
    check(forward, program, (2, 1))
    with pytest.raises(offramp.Error, match=line_of(forward, "> 1")):
        program(numbered(1, 4))


def test_an_exported_decoder_still_takes_one_token():
    llama = architectures.SEEDED["llama"]
    model, call = llama.create(), llama.inputs(1, 1)
    assert_close(offramp.compile(llama.export(model))(**call).logits, model(**call).logits)
