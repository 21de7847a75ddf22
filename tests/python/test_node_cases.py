"""ONNX's own node cases. Each passes, is refused, or is listed here with its cause."""

import random
import re

import pytest

import offramp
from support import checks, node_cases, verdicts

# What a model may be refused for, by a part of the message.
REFUSALS = re.compile(
    "the element type (STRING|FLOAT6)"
    '|unsupported operators? "(ai.onnx.preview.training|Image|TfIdf)'
    "|Offramp computes only with numbers"
    "|affine_grid_3d_align_corners_expanded.*rank"
)
NOISE = "it expects NumPy's float32 rounding noise, to 1e-7, where the true value is 0"
TIE = "an input is a tie between two steps, and TensorRT's division is not correctly rounded"
# These depart from the specification's text, which ONNX Runtime and PyTorch follow.
DISPUTED = {
    "maxunpool_export_with_output_shape",
    "resize_downsample_scales_cubic_align_corners",
    "resize_downsample_scales_linear_align_corners",
}
DIFFER_ON_THE_CPU = {"dft_inverse": NOISE, "dft_inverse_opset19": NOISE}
DIFFER_ON_A_GPU = {"dynamicquantizelinear": TIE, "dynamicquantizelinear_expanded": TIE}
BATCHES = 4


def test_on_the_cpu():
    passed, unexpected = 0, {}
    for name in sorted(node_cases.all_cases().keys() - DIFFER_ON_THE_CPU.keys() - DISPUTED):
        try:
            passed += verdicts.node_case_on_the_cpu(name)["passed"]
        except offramp.Error as error:
            if not REFUSALS.search(str(error)):
                unexpected[name] = error
        except AssertionError as error:
            unexpected[name] = error
    assert unexpected == {}
    assert passed >= 1829


@pytest.mark.parametrize("name", DIFFER_ON_THE_CPU)
def test_those_that_differ_on_the_cpu_differ_by_noise_alone(name):
    case = node_cases.all_cases()[name]
    outputs = offramp.compile(case.model, **checks.CPU).run(case.feed())
    checks.assert_same(outputs, case.outputs, rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize("name", sorted(DISPUTED))
def test_the_disputed_agree_with_onnx_runtime(name):
    case = node_cases.all_cases()[name]
    outputs = offramp.compile(case.model, **checks.CPU).run(case.feed())
    checks.assert_same(outputs, checks.onnx_runtime(case.model, case.feed()))


def places_wholly(name, backend=checks.TENSORRT):
    model = node_cases.all_cases()[name].with_constant_parameters().model
    try:
        return bool(offramp.explain(model, **backend, require_full=True).to_dict()["nodes"])
    except offramp.Error:
        return False


def test_most_place_wholly_on_tensorrt():
    assert sum(map(places_wholly, node_cases.all_cases())) >= 1420


@pytest.mark.parametrize("driver", checks.drivers())
@pytest.mark.parametrize("batch", range(BATCHES))
def test_on_tensorrt(batch, driver, full):
    differ = DISPUTED.union(DIFFER_ON_A_GPU if checks.HAS_GPU else ())
    names = sorted(node_cases.all_cases().keys() - differ)
    if not full:
        names = random.Random(0).sample(names, 400)
    for name in filter(places_wholly, names[batch::BATCHES]):
        print(name)
        assert verdicts.node_case_on_tensorrt(name, driver) == {"passed": 1}


@pytest.mark.parametrize("batch", range(BATCHES))
def test_on_cuda(batch, full):
    names = sorted(node_cases.all_cases().keys() - DISPUTED)
    if not full:
        names = random.Random(0).sample(names, 12)
    for name in names[batch::BATCHES]:
        if places_wholly(name, checks.CUDA | {"target": "sm89"}):
            print(name)
            assert verdicts.node_case_on_cuda(name) == {"passed": 1}
