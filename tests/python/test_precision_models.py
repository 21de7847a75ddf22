"""Lower precisions on PyTorch's models."""

import json
import re

import numpy as np
import pytest
import torch

import offramp
from offramp import _core
from support import architectures, archive_checks, checks


def computations(path, **options):
    """Each node's operator, fields and result type."""
    text = _core.optimized_text(str(path), json.dumps(options))
    lines = re.findall(r"^ *%\d+ = (?!input|constant)(.*?)\(.*\) : (\w+)", text, re.MULTILINE)
    return [(re.sub(r"\bs\d+", "s", op), dtype) for op, dtype in lines]


@pytest.mark.parametrize("name", ["resnet", "bert", "vit"])
def test_the_graph_is_that_of_an_fp16_export(name, full, tmp_path):
    if name != "resnet" and not full:
        pytest.skip("runs with --full")
    model = architectures.SEEDED[name]
    module, inputs = model.create(), model.inputs(2, 9)
    torch.export.save(torch.export.export(module, (), inputs), tmp_path / "fp32.pt2")
    halved = {key: x.half() if x.is_floating_point() else x for key, x in inputs.items()}
    torch.export.save(torch.export.export(module.half(), (), halved), tmp_path / "fp16.pt2")

    converted = computations(tmp_path / "fp32.pt2", precision="fp16")
    exported = computations(tmp_path / "fp16.pt2")
    program = offramp.compile(tmp_path / "fp32.pt2", backends=["reference"], precision="fp16")
    ends = [port for port in program.inputs + program.outputs if port.dtype == np.float32]
    assert len(converted) == len(exported) + len(ends)
    assert [x for x in converted if not x[0].startswith("cast")] == [
        x for x in exported if not x[0].startswith("cast")
    ]


class Counter(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.full((2,), 4096.0))
        self.head = torch.nn.Linear(2, 2)

    def forward(self, x):
        self.total += x
        return self.total.clone(), self.head(x)


def test_state_and_pinned_modules_stay_in_fp32():
    x = torch.ones(2)
    options = {"precision": "fp16", "fp32_modules": ["head"], "samples": {"x": x}}
    program = offramp.compile(Counter(), example_inputs=(x,), **checks.CPU, **options)
    assert [program(x)[0][0].item() for _ in range(3)] == [4097, 4098, 4099]
    reasons = {node["reason"] for node in program.report.to_dict()["kept_in_fp32"]}
    assert reasons == {"it updates the model's state", 'it is pinned by fp32_modules "head"'}


def cosine(one, other):
    one, other = one.astype(float).ravel(), other.astype(float).ravel()
    return one @ other / np.linalg.norm(one) / np.linalg.norm(other)


@pytest.mark.pretrained
@pytest.mark.parametrize("name", ["t5", "bert", "vit"])
def test_pretrained_models_stay_close(name, full):
    if not full:
        pytest.skip("runs with --full")
    model = architectures.PRETRAINED[name]
    module = model.create()
    inputs, expected = archive_checks.eager_call(
        module, model.inputs(1 if name == "vit" else 2, 12)
    )
    program = offramp.compile(model.export(module), **checks.CPU, precision="fp16")
    for ours, theirs in zip(program.run(inputs).values(), expected, strict=True):
        print(name, 1 - cosine(ours, theirs), checks.relative_error(ours, theirs))
        assert np.isfinite(ours).all()
        assert cosine(ours, theirs) >= 0.999


@pytest.mark.pretrained
def test_a_model_that_overflows_needs_no_samples(full, tmp_path):
    if not full:
        pytest.skip("runs with --full")
    model = architectures.PRETRAINED["t5"]
    module = architectures.from_hub("T5ForConditionalGeneration", "google/flan-t5-small").eval()
    ended = model.inputs(2, 12)
    ended["input_ids"][:, 5] = module.config.eos_token_id
    inputs, (expected, _) = archive_checks.eager_call(module.requires_grad_(False), ended)
    exported = model.export(module)

    torch.export.save(exported, tmp_path / "t5.pt2")

    # The file has no example, and so gets seeded inputs alone.
    for source in (exported, tmp_path / "t5.pt2"):
        program = offramp.compile(source, **checks.CPU, precision="fp16")
        logits = next(iter(program.run(inputs).values()))
        assert checks.relative_error(logits, expected) <= 0.01
