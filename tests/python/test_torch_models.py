"""Whole architectures, from the file that `torch.export.save` writes by default."""

import functools

import numpy as np
import pytest
import torch

import offramp
from support import architectures, archive_checks, checks, command

# The others run with --full.
QUICK = {"llama", "resnet"}

# The batch size and the length of each call. Neither is that of the example.
SIZES = [(1, 5), (3, 12)]

every_model = pytest.mark.parametrize(
    "model",
    [
        *(pytest.param(x, id=name) for name, x in architectures.SEEDED.items()),
        *(
            pytest.param(x, id=f"pretrained {name}", marks=pytest.mark.pretrained)
            for name, x in architectures.PRETRAINED.items()
        ),
    ],
    scope="module",
)


@pytest.fixture(scope="module")
def saved(model, request, tmp_path_factory):
    """The archive, and the calls that it must reproduce."""
    is_quick = any(model is architectures.SEEDED[name] for name in QUICK)
    if not (is_quick or request.config.getoption("--full")):
        pytest.skip("runs with --full")
    module = model.create()
    path = tmp_path_factory.mktemp("model") / "model.pt2"
    torch.export.save(model.export(module), path)
    yield path, [archive_checks.eager_call(module, model.inputs(*sizes)) for sizes in SIZES]
    path.unlink()


def assert_close(actual, expected):
    actual = list(actual.values()) if isinstance(actual, dict) else actual
    for ours, theirs in zip(actual, expected, strict=True):
        assert checks.relative_error(ours, theirs) <= 1e-4


@every_model
def test_the_native_binary_matches_pytorch(saved, tmp_path):
    path, calls = saved
    native = functools.partial(command.succeeds, program=command.NATIVE)
    native("compile", path, "-o", tmp_path / "m.ofr", "--backends", "onednn")
    for inputs, expected in calls:
        np.savez(tmp_path / "in.npz", **inputs)
        files = ["--inputs", tmp_path / "in.npz", "-o", tmp_path / "out.npz"]
        native("run", tmp_path / "m.ofr", *files)
        assert_close(dict(np.load(tmp_path / "out.npz")), expected)
    (tmp_path / "m.ofr").unlink()


@every_model
def test_one_engine_serves_every_size(saved, model):
    path, calls = saved
    archive_checks.check_one_engine(path, calls, assert_close)
    if model in architectures.SEEDED.values():
        archive_checks.check_layer_list(path, calls, assert_close)


PROMPT = [1, 42, 17, 80, 9]


def greedy(step):
    """32 tokens after the prompt. `step` gets all so far, and how many of them it has seen."""
    tokens = list(PROMPT)
    done = 0
    while len(tokens) < len(PROMPT) + 32:
        logits = step(tokens, done)
        done = len(tokens)
        tokens.append(int(logits[0, -1].argmax()))
    return tokens


def with_a_static_cache(module):
    """The module, an example, and its dynamic shapes."""
    import transformers
    from transformers.integrations.executorch import TorchExportableModuleWithStaticCache

    module.generation_config = transformers.GenerationConfig(
        use_cache=True,
        cache_implementation="static",
        cache_config={"batch_size": 1, "max_cache_len": 64},
    )
    length = torch.export.Dim.DYNAMIC
    example = {"input_ids": torch.tensor([PROMPT]), "cache_position": torch.arange(len(PROMPT))}
    dynamic = {"input_ids": {1: length}, "cache_position": {0: length}}
    return TorchExportableModuleWithStaticCache(module), example, dynamic


@pytest.mark.parametrize(
    "llama",
    [
        pytest.param(architectures.SEEDED["llama"], id="seeded"),
        pytest.param(architectures.PRETRAINED["llama"], id="SmolLM2", marks=pytest.mark.pretrained),
    ],
)
def test_generation_on_a_static_cache(llama, full, tmp_path):
    if not (full or llama is architectures.SEEDED["llama"]):
        pytest.skip("runs with --full")
    module = llama.create()
    expected = greedy(lambda tokens, _: module(torch.tensor([tokens]), use_cache=False).logits)
    assert len(set(expected[len(PROMPT) :])) > 4
    decoder, example, dynamic = with_a_static_cache(module)
    exported = torch.export.export(decoder, (), example, dynamic_shapes=dynamic)
    torch.export.save(exported, tmp_path / "model.pt2")
    shapes = {"input_ids": ([1, 1], [1, 5], [1, 63]), "cache_position": ([1], [5], [63])}
    program = offramp.compile(
        tmp_path / "model.pt2", shapes=shapes, **checks.TENSORRT, require_full=True
    )
    checks.assert_one_engine(program)
    proven = offramp.compile(decoder, example_inputs=example, dynamic_shapes=dynamic, **checks.CPU)
    assert generate(proven) == expected
    if not checks.HAS_GPU:
        program = offramp.compile(tmp_path / "model.pt2", shapes=shapes, **checks.CPU)
    assert generate(program) == expected


def generate(program):
    context = program.context()

    def step(tokens, done):
        fresh = {
            "input_ids": np.array([tokens[done:]]),
            "cache_position": np.arange(done, len(tokens)),
        }
        (logits,) = context.run(fresh).values()
        return logits

    return greedy(step)
