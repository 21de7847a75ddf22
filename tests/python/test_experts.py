"""Mixtures of experts: grouped products, and the rewrites that route each token by itself."""

import collections
import functools

import pytest
import torch
from torch import nn

import offramp
from offramp import _core
from offramp._torch.dynamo import backend as dynamo_backend
from offramp._torch.grouped import traced_in_any_float
from support import archive_checks, checks, experts
from support.experts import WIDTH, Block, Experts, stirred

TOKENS = torch.export.Dim("tokens", min=1, max=4096)
KINDS = list(experts.CONFIGURATIONS)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return self.function(*inputs)


export = traced_in_any_float()(torch.export.export)


def exported(module, width=WIDTH, dtype=torch.float32):
    example = torch.randn(3, width, dtype=dtype)
    return export(module, (example,), dynamic_shapes=[{0: TOKENS}])


def operators_of(program):
    return collections.Counter(node["op"] for node in program.report.to_dict()["nodes"])


def check_routed(module, tmp_path, products=2):
    """Its experts are routed, and its tokens provably independent."""
    program = offramp.compile(exported(module), **checks.CPU)
    assert operators_of(program)["routed_linear"] == products
    program.save(tmp_path / "model.ofr")
    assert not _core.dependent_rows_in_file(tmp_path / "model.ofr")
    loaded = offramp.load(tmp_path / "model.ofr")
    for tokens in (1, 9):
        x = torch.randn(tokens, WIDTH)
        torch.testing.assert_close(loaded(x), module(x))


@pytest.mark.parametrize("implementation", ["grouped_mm", "batched_mm"])
@pytest.mark.parametrize("kind", KINDS)
def test_the_experts_of_transformers_are_routed(kind, implementation, tmp_path):
    check_routed(stirred(Block(kind, implementation)), tmp_path)


@pytest.mark.parametrize("form", experts.FORMS, ids=lambda form: form.__name__)
def test_other_spellings_are_routed(form, tmp_path):
    module = stirred(Experts(form))
    check_routed(module, tmp_path)
    x = torch.randn(1, WIDTH)
    program = offramp.compile(module, example_inputs=(x,), backends=["reference"])
    assert operators_of(program)["routed_linear"] == 2
    assert operators_of(program)["top_k"] == 1
    torch.testing.assert_close(program(x), module(x))


def test_under_autocast():
    module = stirred(Experts(torch.autocast("cpu", torch.bfloat16)(experts.by_stretched_products)))
    program = offramp.compile(exported(module), **checks.CPU)
    assert operators_of(program)["routed_linear"] == 2
    x = torch.randn(9, WIDTH)
    assert checks.relative_error(program(x).numpy(), module(x).numpy()) < 0.02


def test_a_sort_stays_if_the_sorted_rows_are_mixed():
    module = stirred(Experts(experts.mixing_sorted_rows))
    program = offramp.compile(exported(module), **checks.CPU)
    assert operators_of(program)["top_k"] == 2
    x = torch.randn(9, WIDTH)
    torch.testing.assert_close(program(x), module(x))


def test_under_torch_compile():
    """In float32, transformers then calls its own operator in place of `_grouped_mm`."""
    module = stirred(Block("mixtral", "grouped_mm"))
    reports = []
    options = checks.CPU | {"on_report": reports.append}
    x = torch.randn(5, WIDTH)
    torch.testing.assert_close(
        torch.compile(module, backend=dynamo_backend, options=options)(x), module(x)
    )
    (nodes,) = (report.to_dict()["nodes"] for report in reports)
    assert [node["backend"] for node in nodes if node["op"] == "routed_linear"] == ["onednn"] * 2
    assert not [node for node in nodes if "histogram" in node["op"] or "opaque" in node["op"]]


def run_file(options, path, calls):
    program = offramp.compile(path, **options, checked=True)
    if options != checks.CPU:
        assert set(checks.backends_of(program.report)) == set(options["backends"])
    names = [port.name for port in program.inputs]
    return [list(program.run(dict(zip(names, call, strict=True))).values()) for call in calls]


def results_on(backend, program, calls, tmp_path):
    torch.export.save(program, tmp_path / "model.pt2")
    arrays = [[x.numpy() for x in call] for call in calls]
    return checks.call_on(backend, run_file, tmp_path / "model.pt2", arrays)


def check_function(backend, function, calls, tmp_path):
    program = export(Function(function), calls[0])
    for call, actual in zip(calls, results_on(backend, program, calls, tmp_path), strict=True):
        checks.assert_same(actual, function(*call))


@checks.on_each_backend
def test_each_form_of_a_grouped_product(backend, tmp_path, full):
    experts.skip_slow_emulation(unless=full or backend == "CPU")

    def products(rows, groups, ends):
        return (
            torch._grouped_mm(rows, groups, ends),
            torch._grouped_mm(groups.mT, rows.mT, ends),
            torch._grouped_mm(groups, groups.mT),
            torch._grouped_mm(rows.mT.contiguous(), rows, ends),
        )

    rows, groups = torch.randn(16, 8), torch.randn(3, 8, 12)
    ends = torch.tensor([[4, 4, 16], [0, 12, 16]], dtype=torch.int32)
    check_function(backend, products, [(rows, groups, each) for each in ends], tmp_path)


@pytest.mark.parametrize("backend", ["CPU", "CUDA"])
def test_histograms(backend, tmp_path, full):
    experts.skip_slow_emulation(unless=full or backend == "CPU")

    def histograms(x, y):
        return x.histc(7, -1, 1.5), x.histc(1, 0, 1), y.histc(5), y[:0].histc(3), y.double().histc()

    x = torch.randn(4, 50)
    x[0, :5] = torch.tensor([torch.nan, torch.inf, -torch.inf, -1, 1.5])
    check_function(backend, histograms, [(x, torch.randn(30)), (x, torch.ones(30))], tmp_path)
    with pytest.raises(offramp.Error, match="range of a histogram is not finite"):
        check_function(backend, histograms, [(x, x[0])], tmp_path)


def given_choices(form):
    layer = stirred(Experts(form))
    inputs = (torch.randn(3, WIDTH), torch.tensor([[0, 7], [3, 3], [1, 2]]), torch.rand(3, 2))
    return functools.partial(form, layer), inputs


@pytest.mark.parametrize("backend", ["CPU", "CUDA"])
@pytest.mark.parametrize("form", [experts.by_einsum, experts.by_sorting_twice])
def test_an_expert_that_is_not_there_is_a_fault(form, backend, tmp_path):
    function, (x, choice, shares) = given_choices(form)
    program = export(Function(function), (x, choice, shares))
    with pytest.raises(offramp.Error, match=r"out of range for .*8"):
        results_on(backend, program, [(x, choice + 1, shares)], tmp_path)


@pytest.mark.parametrize(("form", "shift"), [(experts.by_einsum, -4), (experts.with_strays, 5)])
def test_numbers_that_the_model_provides_for_are_no_fault(form, shift, tmp_path):
    function, (x, choice, shares) = given_choices(form)
    check_function("CPU", lambda *y: [function(*y)], [(x, choice + shift, shares)], tmp_path)


@pytest.mark.parametrize("backend", ["reference", "onednn"])
def test_experts_that_are_not_chosen_do_not_count(backend):
    module = stirred(Experts(experts.by_einsum))
    x = torch.randn(2, WIDTH)
    expected = module(x)
    is_idle = torch.ones(8, dtype=torch.bool)
    is_idle[module.router(x).topk(2).indices] = False
    module.gate_up[is_idle] = torch.nan
    program = offramp.compile(module, example_inputs=(x,), backends=[backend])
    torch.testing.assert_close(program(x), expected)


@checks.on_gpu_backends
@pytest.mark.parametrize("kind", ["qwen3_moe", "gpt_oss"])
def test_a_layer_on_the_gpu(kind, backend, tmp_path, full):
    experts.skip_slow_emulation(unless=full or kind == "qwen3_moe")
    module = stirred(Block(kind, "grouped_mm"))
    calls = [(torch.randn(tokens, WIDTH),) for tokens in (1, 7, 150)]
    results = results_on(backend, exported(module), calls, tmp_path)
    for call, actual in zip(calls, results, strict=True):
        checks.assert_same(actual, [module(*call)])


@pytest.mark.parametrize("tokens", [2, 9])
def test_the_layers_of_tensorrt(tokens, tmp_path):
    """It gathers the weights for a few tokens, and else has all experts take all of them."""
    module = stirred(Experts(experts.by_einsum))
    x = torch.randn(tokens, WIDTH)
    torch.export.save(export(module, (x,)), tmp_path / "model.pt2")
    calls = [archive_checks.eager_call(module, {"x": x})]
    archive_checks.check_layer_list(tmp_path / "model.pt2", calls)
    archive_checks.check_one_engine(tmp_path / "model.pt2", calls)


def test_with_both_gpu_back_ends_cuda_has_the_experts():
    options = checks.TENSORRT | {"backends": ["tensorrt", "cuda"], "min_block_size": 100}
    program = offramp.compile(exported(stirred(Experts(experts.by_einsum))), **options)
    nodes = program.report.to_dict()["nodes"]
    assert [node["backend"] for node in nodes if node["op"] == "routed_linear"] == ["cuda"] * 2
