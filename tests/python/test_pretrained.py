"""Pretrained models, against ONNX Runtime and into real engines."""

import json

import numpy as np
import pytest

import offramp
from support import checks, command, exported, models

pytestmark = pytest.mark.pretrained


def sentences(batch, length):
    ids = np.random.default_rng(length).integers(1000, 30000, size=(batch, length))
    mask = np.arange(length) < np.linspace(length, length // 2, batch)[:, None]
    return {"input_ids": ids, "attention_mask": mask.astype(int), "token_type_ids": 0 * ids}


MODELS = {
    "minilm": (exported.pretrained_minilm, [sentences(1, 7), sentences(3, 50)]),
    "resnet": (exported.pretrained_resnet, [{"x": models.floats(n, 3, 224, 224)} for n in (1, 2)]),
}


@pytest.mark.parametrize("name", MODELS)
def test_matches_onnx_runtime_on_the_cpu(name):
    find, feeds = MODELS[name]
    program = offramp.compile(find(), **checks.CPU)
    assert "onednn" in checks.backends_of(program.report)
    for inputs in feeds:
        (expected,) = checks.onnx_runtime(find(), inputs)
        assert checks.relative_error(program(**inputs), expected) <= 1e-4


@pytest.mark.parametrize("driver", checks.drivers())
@pytest.mark.parametrize("name", MODELS)
def test_compiles_to_one_engine_with_no_gpu_needed(name, driver, tmp_path):
    path = MODELS[name][0]()
    flags = ["--target", "sm89", "--tensorrt-driver", driver, "--json"]
    report = json.loads(command.succeeds("compile", path, "-o", tmp_path / "m.ofr", *flags).stdout)
    assert {node["backend"] for node in report["nodes"]} == {"tensorrt"}
    (region,) = report["regions"]
    assert region["engine_bytes"] > 0.9 * path.stat().st_size  # The weights are in it.
