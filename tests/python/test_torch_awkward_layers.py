"""Uses of layers and indices that a TensorRT front end easily gets wrong."""

import numpy as np
import pytest
import torch
from torch.nn import functional

import offramp
from aten_cases.case import Case, floats, given, weights
from support import archive_checks, checks


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.pt2"


@pytest.fixture
def in_one_engine(path):
    """Checks a function on the CPU and on TensorRT, and returns the outputs of its first call."""

    def check(function, *inputs):
        calls = Case(function, inputs).save(path)
        program = offramp.compile(path, backends=["reference"])
        archive_checks.check_calls(program, calls)
        archive_checks.check_layer_list(path, calls)
        archive_checks.check_one_engine(path, calls)
        return list(program.run(calls[0][0]).values())

    return check


def test_a_negative_axis(in_one_engine):
    (joined,) = in_one_engine(lambda x, y: torch.cat([x, y], -1), floats(10, 1), floats(10, 2))
    assert joined.shape == (10, 3)


def test_a_dynamic_reshape(in_one_engine):
    (y,) = in_one_engine(lambda x: x.reshape(x.shape[0], 4, -1), floats("N", 16, 38, 38))
    assert y.shape[1:] == (4, 4 * 38 * 38)


def test_a_dynamic_slice(in_one_engine):
    table = weights(1, 512, 768)
    in_one_engine(lambda x: x + table[:, : x.shape[1]], floats("N", "T", 768))


@pytest.mark.parametrize("side", [4, 5])
def test_ceil_mode(side, in_one_engine):
    def pools(x):
        return [
            functional.avg_pool2d(x, 2, 2, padding, ceil_mode=True, count_include_pad=counted)
            for padding in (0, 1)
            for counted in (False, True)
        ]

    in_one_engine(pools, floats("N", 2, side, side))


def test_align_corners_is_off_unless_given(in_one_engine):
    def resized(x):
        settings = [{}, {"align_corners": False}, {"align_corners": True}]
        return [functional.interpolate(x, scale_factor=2, mode="bilinear", **s) for s in settings]

    omitted, off, on = in_one_engine(resized, floats("N", 2, "H", "W"))
    assert np.array_equal(omitted, off)
    assert not np.allclose(omitted, on)


def test_a_mask_index(path):
    calls = Case(lambda x: x[x < 0.5], (given([0.9, 0.1, 0.7, 0.2]),)).save(path)
    program = offramp.compile(path, **checks.TENSORRT)
    assert archive_checks.left_off_tensorrt(program) == {"nonzero"}
    checks.assert_same(program.run(calls[0][0]), [np.float32([0.1, 0.2])])
    checks.assert_same(program.run({"a": np.ones(4, np.float32)}), [np.float32([])])


def test_an_index_write(in_one_engine):
    def write(cache, indices, values):
        cache = cache.clone()
        cache[:, :, indices] = values
        return cache

    in_one_engine(write, floats(2, "N", 16, 8), given([3, 4, 9]), floats(2, "N", 3, 8))


def spelled_out_norm(x):
    centred = x - x.mean(-1, keepdim=True)
    return centred / torch.sqrt(centred.pow(2).mean(-1, keepdim=True) + 1e-12)


@pytest.mark.parametrize(
    "norm",
    [lambda x: functional.layer_norm(x, (256,), eps=1e-12), spelled_out_norm],
    ids=["whole", "spelled out"],
)
def test_a_float16_norm_does_not_overflow(norm, path):
    calls = Case(norm, (floats("N", 256, deviation=100, dtype=torch.float16),)).save(path)
    calls = [(x, [norm(torch.tensor(x["a"]).float()).half().numpy()]) for x, _ in calls]
    archive_checks.check_calls(offramp.compile(path, backends=["reference"]), calls)
    archive_checks.check_layer_list(path, calls)
    archive_checks.check_one_engine(path, calls)


def test_regions_have_no_cycles(path):
    def halves(x):
        first, second = x.chunk(2, 1)
        return torch.cat([first.relu(), second.softmax(1), first], 1)

    calls = Case(halves, (floats("N", 8),)).save(path)
    program = offramp.compile(path, **checks.TENSORRT, fallback_ops=["softmax"])
    assert archive_checks.left_off_tensorrt(program) - {"slice"} == {"softmax"}
    assert checks.backends_of(program.report)[-2:] == ["reference", "tensorrt"]
    archive_checks.check_calls(program, calls)


def test_a_constant_operand(in_one_engine):
    constant = weights(64, 64) / 4
    in_one_engine(lambda x: x @ constant, floats(12, 128, 64))
