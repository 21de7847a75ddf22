"""The engine behind Generator, judged by transformers."""

import gc
import os
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers

import offramp
from offramp import _core
from support import checks, emulator, models
from support.language_models import VOCABULARY, language_model

ROOT = Path(__file__).parents[2]


def prompt_of(length, seed=0):
    return np.random.default_rng(seed).integers(3, VOCABULARY, length).tolist()


def expected(model, prompt, max_new_tokens=12, **settings):
    ids = torch.tensor([prompt])
    result = model.generate(
        ids, attention_mask=torch.ones_like(ids), max_new_tokens=max_new_tokens, **settings
    )
    return result[0, 1 if model.config.is_encoder_decoder else len(prompt) :].tolist()


@pytest.fixture(scope="module")
def model():
    return language_model("llama", max_position_embeddings=1024)


@pytest.fixture(scope="module")
def generator(model):
    return offramp.Generator(model, max_tokens=1024, max_batch=8)


@pytest.fixture(scope="module")
def saved(generator, tmp_path_factory):
    path = tmp_path_factory.mktemp("generator") / "model.ofr"
    generator.save(path)
    return path


def test_more_prompts_than_seats_of_any_lengths(model, generator):
    prompts = [prompt_of(n, n) for n in (1, 700, 2, 63, 64, 65, 128, 5, 129, 530, 17)]
    assert generator.generate(prompts, 12) == [expected(model, prompt) for prompt in prompts]
    assert generator.generate([]) == []
    assert generator.generate(np.array([[5, 6]]), 0) == [[]]


@pytest.mark.parametrize(
    "settings",
    [{"repetition_penalty": 1.7}, {"repetition_penalty": 0.5}, {"no_repeat_ngram_size": 2}],
    ids=str,
)
def test_penalties_count_the_prompt_even_if_it_is_cached(model, generator, settings):
    prompts = [prompt_of(70), prompt_of(70), prompt_of(4, 1)]
    wanted = [expected(model, prompt, 40, **settings) for prompt in prompts]
    assert generator.generate(prompts, 40, **settings) == wanted
    assert generator.generate(prompts, 40) == [expected(model, prompt, 40) for prompt in prompts]


@pytest.mark.parametrize("min_new_tokens", [None, 6])
def test_a_stop_token_ends_a_request_and_is_returned(model, generator, min_new_tokens):
    prompts = [prompt_of(9), prompt_of(9, 1)]
    settings = {"eos_token_id": expected(model, prompts[0])[3], "min_new_tokens": min_new_tokens}
    results = generator.generate(prompts, 12, **settings)
    assert results == [expected(model, prompt, **settings) for prompt in prompts]
    assert (len(results[0]) <= 4) == (min_new_tokens is None)


def error_of_log_probabilities(model, generator):
    prompt = prompt_of(7)
    tokens = list(generator.stream(prompt, 8, temperature=0.7, seed=1, logprobs=True))
    ids = [token.id for token in tokens]
    with torch.no_grad():
        scores = model(torch.tensor([prompt + ids])).logits[0, 6:-1].log_softmax(-1)
    return (torch.tensor([token.logprob for token in tokens]) - scores[range(8), ids]).abs().mean()


def test_log_probabilities(model, generator):
    assert error_of_log_probabilities(model, generator) < 2e-5


def test_a_seed_holds_whatever_else_runs(generator):
    prompt, settings = prompt_of(5), {"max_new_tokens": 30, "temperature": 1.5}
    (alone,) = generator.generate([prompt], seed=7, **settings)
    with generator.stream(prompt_of(300), 500, temperature=1.0):
        assert generator.generate([prompt_of(90), prompt], seed=7, **settings)[1] == alone
    assert generator.generate([prompt], seed=8, **settings) != [alone]
    first, second = generator.generate([prompt, prompt], **settings)
    assert first != second


def test_draws_follow_the_warpers_of_transformers(model, generator):
    prompt, count = prompt_of(3), 4000
    with torch.no_grad():
        scores = model(torch.tensor([prompt])).logits[:, -1]
    for warper in (
        transformers.TemperatureLogitsWarper(1.5),
        transformers.TopKLogitsWarper(12),
        transformers.TopPLogitsWarper(0.8),
    ):
        scores = warper(None, scores)
    wanted = scores[0].softmax(-1).numpy()
    settings = {"temperature": 1.5, "top_k": 12, "top_p": 0.8}
    drawn = [next(generator.stream(prompt, 1, seed=seed, **settings)) for seed in range(count)]
    shares = np.bincount(drawn, minlength=VOCABULARY) / count
    assert np.all(np.abs(shares - wanted) <= 4 * np.sqrt(wanted / count))


def test_threads_share_a_cache_that_is_too_small_for_all(model, saved):
    generator = offramp.Generator(saved, cache_tokens=256)
    prompts = [prompt_of(64) + prompt_of(1 + 9 * n, n) for n in range(12)]
    with ThreadPoolExecutor(6) as pool:
        results = list(pool.map(lambda prompt: list(generator.stream(prompt, 12)), prompts))
    assert results == [expected(model, prompt) for prompt in prompts]
    assert generator.usage[:4] == (0, 0, 256, 0)
    with pytest.raises(offramp.Error, match="needs a cache of 320 tokens"):
        generator.stream(prompt_of(250), 12)


def test_a_conversation_is_not_read_again(model, saved):
    generator = offramp.Generator(saved)
    first = prompt_of(100)
    second = first + generator.generate([first], 40)[0] + prompt_of(5)
    assert generator.generate([second], 12) == [expected(model, second)]
    assert generator.usage.reused_tokens == 128
    changed = [1, *second[1:]]
    assert generator.generate([changed], 12) == [expected(model, changed)]
    assert generator.usage.reused_tokens == 128


def test_a_dropped_stream_frees_its_pages(generator):
    stream = generator.stream(prompt_of(5), 1000)
    next(stream)
    del stream
    assert generator.usage.used_tokens == 0
    with generator.stream(prompt_of(5), 1000) as stream:
        next(stream)
    assert list(stream) == []


@pytest.mark.parametrize(
    ("prompts", "settings", "message"),
    [
        ([[1], [2, VOCABULARY]], {}, "prompt at index 1: it has the token 131 at index 1"),
        ([[-1]], {}, "the token -1"),
        ([[2**70]], {}, "no token id"),
        ([[1.5]], {}, "no token id"),
        ([[]], {}, "it is empty"),
        ([1, 2], {}, "must be a list of token ids"),
        (["Hello"], {}, "tokenizer"),
        ([np.zeros(3, np.float32)], {}, "takes token ids"),
        ([[1] * 1000], {}, "can never fit"),
        ([[1]], {"max_new_tokens": 2**63 - 1}, "can never fit"),
        ([[1]], {"max_new_tokens": -1}, "max_new_tokens is -1"),
        ([[1]], {"temperature": float("nan")}, "temperature is nan"),
        ([[1]], {"top_p": 0}, "top_p is 0"),
        ([[1]], {"top_k": "all"}, "cannot be the value of top_k"),
        ([[1]], {"repetition_penalty": 0}, "repetition_penalty is 0"),
        ([[1]], {"eos_token_id": [500]}, "eos_token_id has the token 500"),
        ([[1]], {"decoder_input_ids": [1]}, "only for a model with an encoder"),
        ([[1]], {"num_beams": 2}, "there is no setting num_beams"),
        ([[1]], {"min_new_tokens": 2, "eos_token_id": range(VOCABULARY)}, "all tokens are banned"),
    ],
)
def test_a_bad_request_fails_alone(model, generator, prompts, settings, message):
    other = generator.stream(prompt_of(3), 12)
    with pytest.raises(offramp.Error, match=message):
        generator.generate(prompts, **settings)
    assert list(other) == expected(model, prompt_of(3))


@pytest.mark.parametrize(
    "options",
    [
        {"shapes": {"tokens": [1]}},
        {"backends": ["tensorrt"]},
        {"seed": 0},
        {"max_batch": 5000},
        {"cache_tokens": 0},
        {"cache_precision": "int2"},
    ],
    ids=str,
)
def test_options_that_mean_nothing_here_are_refused(model, options):
    ((name, value),) = options.items()
    with pytest.raises(offramp.OptionError, match=value[0] if name == "backends" else name):
        offramp.Generator(model, **options)


@pytest.mark.parametrize(
    ("options", "tolerance"),
    [
        ({"precision": "fp16"}, 0.02),
        ({"precision": "int8"}, 0.1),
        ({"precision": "int4", "samples": [prompt_of(40), prompt_of(300, 1)]}, 1),
        ({"cache_precision": "fp8"}, 0.5),
    ],
    ids=["fp16", "int8", "int4", "fp8 cache"],
)
def test_lower_precisions_stay_near_the_model(options, tolerance):
    model = language_model("llama", hidden_size=64, intermediate_size=128)
    generator = offramp.Generator(model, **options)
    assert bool(generator.report.to_dict()["quantized"]) == ("int" in options.get("precision", ""))
    assert 0 < error_of_log_probabilities(model, generator) < tolerance


def test_files_of_the_other_kind(saved, tmp_path):
    with pytest.raises(offramp.Error, match="open it with Generator"):
        offramp.load(saved)
    with pytest.raises(offramp.OptionError, match="already compiled"):
        offramp.Generator(saved, precision="fp16")
    plain = models.model("(float[1] x) => (y) { y = Neg(x) }")
    offramp.compile(plain, **checks.CPU).save(tmp_path / "plain.ofr")
    with pytest.raises(offramp.Error, match="open it with load"):
        offramp.Generator(tmp_path / "plain.ofr")


def test_an_encoder_decoder_follows_its_generation_config(tmp_path):
    model = language_model("bart")
    prompts = [prompt_of(70), [*prompt_of(69), 4], prompt_of(3)]
    plain = expected(model, prompts[0])
    model.generation_config.update(
        eos_token_id=2,
        forced_bos_token_id=0,
        forced_eos_token_id=2,
        suppress_tokens=plain[:1],
        begin_suppress_tokens=list(range(10, 60)),
        no_repeat_ngram_size=3,
        min_length=5,
    )
    offramp.Generator(model).save(tmp_path / "model.ofr")
    generator = offramp.Generator(tmp_path / "model.ofr")
    assert generator.generate(prompts, 12) == [expected(model, prompt) for prompt in prompts]
    start = torch.tensor([[1, 8, 9]])
    assert generator.generate(prompts[:1], 12, decoder_input_ids=[1, 8, 9]) == [
        expected(model, prompts[0], decoder_input_ids=start)[2:]
    ]


def generates_on_a_gpu(path, prompts, settings):
    generator = offramp.Generator(path, cache_tokens=512)
    assert {node["backend"] for node in generator.report.to_dict()["nodes"]} == {"cuda"}
    return generator.generate(prompts, 6, **settings)


def test_steps_are_queued_ahead_on_a_gpu(model, saved):
    prompts = [prompt_of(3), prompt_of(66, 1), prompt_of(1, 2)]
    settings = {"repetition_penalty": 1.3, "min_new_tokens": 2}
    settings["eos_token_id"] = expected(model, prompts[0], **settings)[3]
    wanted = [expected(model, prompt, 6, **settings) for prompt in prompts]
    assert emulator.on_a_gpu(generates_on_a_gpu, saved, prompts, settings) == wanted


def test_its_thread_ends_with_it(saved):
    def count_threads():
        gc.collect()
        return len(os.listdir("/proc/self/task"))

    offramp.Generator(saved, threads=1).generate([[1]], 2)
    before = count_threads()
    for _ in range(3):
        next(offramp.Generator(saved, threads=1).stream([1], 1000))
    assert count_threads() <= before


def test_fork_interrupt_and_exit_while_requests_run(saved):
    script = """
        import os, signal, sys, threading, offramp
        signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
        generator = offramp.Generator(sys.argv[1])
        wanted = generator.generate([[5]], 4)
        inherited = generator.stream([6], 1000)
        if os.fork() == 0:
            try:
                next(inherited)
            except offramp.Error:
                sys.exit(generator.generate([[5]], 4) != wanted)
            sys.exit(2)
        assert os.wait()[1] == 0

        def interrupt():
            while generator.usage.waiting == 0:
                pass
            os.kill(os.getpid(), signal.SIGINT)

        threading.Thread(target=interrupt).start()
        try:
            generator.generate([[7]] * 5000, 1000)
        except KeyboardInterrupt:
            assert generator.usage.waiting == 0
            assert generator.generate([[5]], 4) == wanted
            print("interrupted")
        threading.Thread(target=generator.generate, args=([[7]] * 500, 1000), daemon=True).start()
        while generator.usage.waiting == 0:
            pass
    """
    result = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(script), saved],
        env=os.environ | {"CUDA_VISIBLE_DEVICES": ""},
        capture_output=True,
        text=True,
        check=False,
        timeout=60,
    )
    assert (result.returncode, result.stdout) == (0, "interrupted\n"), result.stderr


def test_a_saved_generator_runs_from_cpp(model, saved, tmp_path):
    library, program = Path(_core.__file__).parent, tmp_path / "generate"
    flags = f"-std=c++20 -I{ROOT}/include -L{library} -Wl,-rpath,{library} -lofframp -o {program}"
    source = ROOT / "examples/cpp/generate.cpp"
    subprocess.run([os.environ.get("CXX", "c++"), source, *flags.split()], check=True)
    printed = subprocess.check_output([program, saved, "5", "6", "7"], text=True)
    assert list(map(int, printed.split())) == expected(model, [5, 6, 7], 16)
