"""Pretrained models in 8 bits, against their own results in float32, on inputs kept apart."""

import re
from pydoc_data.topics import topics

import numpy as np
import pytest
import torch
from torch.nn import functional

import offramp
from support import architectures, checks, exported

pytestmark = pytest.mark.pretrained

BATCH = 8


@pytest.fixture(autouse=True)
def _only_in_full(full):
    if not full:
        pytest.skip("runs with --full")


def cosines(one, other):
    return (one * other).sum(-1) / np.linalg.norm(one, axis=-1) / np.linalg.norm(other, axis=-1)


def crops(count, seed):
    """Batches of squares from scikit-image's colour photographs, of half their height or more."""
    from skimage import data

    names = "astronaut chelsea coffee rocket hubble_deep_field immunohistochemistry retina"
    photographs = [getattr(data, name)() for name in names.split()] + [data.stereo_motorcycle()[0]]
    random = np.random.default_rng(seed)
    images = []
    for index in range(count):
        photograph = photographs[index % len(photographs)]
        side = int(min(photograph.shape[:2]) * random.uniform(0.5, 1))
        top, left = (random.integers(extent - side + 1) for extent in photograph.shape[:2])
        square = torch.tensor(photograph[top : top + side, left : left + side]).permute(2, 0, 1)
        images.append(
            functional.interpolate(square[None] / 255, 224, mode="bilinear", antialias=True)
        )
    mean, deviation = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    return ((torch.cat(images) - mean) / deviation).split(BATCH)


def test_resnet_in_int8():
    module = architectures.PRETRAINED["resnet"].create()
    samples, held_out = crops(32, seed=0), crops(200, seed=1)
    options = {"precision": "int8", "samples": [{"x": x} for x in samples], "max_error": 0.05}
    program = offramp.compile(module, example_inputs=samples[:1], **options)
    ours = np.concatenate([program(x.numpy()) for x in held_out])
    theirs = np.concatenate([module(x).numpy() for x in held_out])

    floats = [
        layer for layer in program.report.to_dict()["kept_in_float"] if layer["op"] != "matmul"
    ]
    agreement = np.mean(ours.argmax(1) == theirs.argmax(1))
    cosine = cosines(*(x - x.mean(1, keepdims=True) for x in (ours, theirs))).mean()
    print(agreement, cosine, [layer["module"] for layer in floats])
    assert len(floats) <= 12
    assert agreement >= 0.9
    assert cosine >= 0.99


def sentences():
    """Batches of tokens from the prose of Python's own manual."""
    from transformers import AutoTokenizer

    prose = re.sub(r"\s+", " ", " ".join(topics.values()))
    found = sorted(set(re.findall(r"(?<=\. )[A-Z][a-z ,]{40,160}\.", prose)))
    chosen = np.random.default_rng(0).permutation(found)[:264].reshape(-1, BATCH).tolist()
    tokenizer = AutoTokenizer.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")
    return [dict(tokenizer(batch, padding=True, return_tensors="np")) for batch in chosen]


@pytest.mark.parametrize("precision", ["int8", "fp8"])
def test_minilm_in_8_bits(precision):
    path, batches = exported.pretrained_minilm(), sentences()
    program = offramp.compile(path, precision=precision, samples=batches[:8], max_error=0)
    assert len(program.report.to_dict()["quantized"]) == 24
    found = []
    for batch in batches[8:]:
        states = program(**batch), checks.onnx_runtime(path, batch)[0]
        found += list(cosines(*((x * batch["attention_mask"][..., None]).sum(1) for x in states)))
    print(precision, len(found), np.mean(found))
    assert np.mean(found) >= 0.99
