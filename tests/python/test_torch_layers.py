"""ATen's indexing, joining, products, layers and losses, as exported and on each back end."""

import functools

import pytest
import torch
from torch import nn
from torch.nn import functional

import offramp
from aten_cases import CASES
from aten_cases.case import Case, floats
from support import archive_checks, checks

every_case = pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)

# The others run with --full.
QUICK = {
    "advanced_index",
    "boolean_index",
    "convolutions",
    "index_writes",
    "joins",
    "matrix_products",
    "norms",
    "pads",
    "pools_of_fixed_images",
}


@pytest.fixture(scope="module")
def saved(request, tmp_path_factory):
    @functools.cache
    def save(case, decomposed=False):
        is_quick = case.name in QUICK and not decomposed
        if not (is_quick or request.config.getoption("--full")):
            pytest.skip("runs with --full")
        path = tmp_path_factory.mktemp(case.name) / "model.pt2"
        return path, case.save(path, decomposed)

    return save


@every_case
def test_on_the_cpu(case, saved):
    path, calls = saved(case)
    archive_checks.check_calls(offramp.compile(path, backends=["reference"]), calls)


@every_case
def test_decomposed_to_core_aten(case, saved):
    if case.name == "recurrent_layers":
        pytest.skip("PyTorch's decomposition gives an LSTM's last states an axis too many")
    path, calls = saved(case, decomposed=True)
    archive_checks.check_calls(offramp.compile(path, **checks.CPU), calls)


@every_case
def test_on_tensorrt(case, saved):
    path, calls = saved(case)
    if not case.falls_back:
        archive_checks.check_layer_list(path, calls)
        archive_checks.check_one_engine(path, calls)
        return
    program = offramp.compile(path, **checks.TENSORRT)
    assert case.falls_back <= archive_checks.left_off_tensorrt(program)
    assert "tensorrt" in checks.backends_of(program.report)
    archive_checks.check_calls(program, calls)


REFUSED = {
    "drops elements at random": (lambda x: functional.dropout(x, 0.5, training=True), tuple),
    "updates its running statistics": (
        lambda x: functional.batch_norm(x, torch.zeros(4), torch.ones(4), training=True),
        tuple,
    ),
    "projections": (lambda x, lstm: lstm(x)[0], lambda: [nn.LSTM(4, 4, proj_size=2)]),
    "must hold floats": (
        lambda x: functional.interpolate(x[None].byte(), 2, mode="bilinear"),
        tuple,
    ),
}


@pytest.mark.parametrize("reason", REFUSED)
def test_what_would_be_wrong_is_refused(reason, tmp_path):
    function, parts = REFUSED[reason]
    Case(function, (floats(2, 4, 4),), parts).save(tmp_path / "model.pt2")
    with pytest.raises(offramp.Error, match=reason):
        offramp.explain(tmp_path / "model.pt2", backends=["reference"])
