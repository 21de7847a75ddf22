"""The protocol's `generate` and `generate_stream`, with no cluster. transformers is the judge."""

import dataclasses
import json

import numpy as np
import pytest
import torch
import transformers

import offramp
from offramp.ray._serving.plan import Settings, prepare
from offramp.ray._serving.text import Text
from support.byte_tokenizers import byte_fallback, byte_level
from support.gateway import on_a_loop, serving
from support.language_models import language_model

TOKENIZER = byte_level()
# No machine makes so many before a test has done what it does meanwhile.
ENDLESS = {"input_ids": [5], "max_new_tokens": 60_000}


@pytest.fixture(scope="module")
def llama():
    return language_model("llama", vocab_size=256, max_position_embeddings=2**16)


@pytest.fixture(scope="module")
def prepared(llama, tmp_path_factory):
    folder = tmp_path_factory.mktemp("llama")
    llama.save_pretrained(folder)
    transformers.PreTrainedTokenizerFast(tokenizer_object=TOKENIZER).save_pretrained(folder)
    return prepare(folder, {"max_tokens": 2**16, "max_batch": 8}, Settings(), 1, folder)


@pytest.fixture(scope="module")
def generator(prepared):
    return offramp.Generator(prepared[0].path, cache_tokens=2**18, threads=1)


@pytest.fixture
def plan(prepared):
    return prepared[1]


def greedy(llama, text, count):
    ids = torch.tensor([TOKENIZER.encode(text).ids])
    made = llama.generate(ids, attention_mask=torch.ones_like(ids), max_new_tokens=count)
    return made[0, ids.shape[1] :].tolist()


def joined(events, key):
    return [item for event in events for item in event[key]]


@on_a_loop
async def test_text_goes_in_and_out(plan, generator, llama):
    texts = ["Grüße", "a", "日本語 🙂 and more"]
    async with serving(plan, generator) as site:
        bodies = [{"id": x, "text_input": x, "parameters": {"max_new_tokens": 20}} for x in texts]
        whole = [site.post("generate", body) for body in bodies]
        streamed = [site.post("generate_stream", body) for body in bodies]
        for text, one, other in zip(texts, whole, streamed, strict=True):
            ids = greedy(llama, text, 20)
            assert (await one).json() == {
                "model_name": "model",
                "model_version": "1",
                "id": text,
                "text_output": TOKENIZER.decode(ids),
                "output_ids": ids,
                "finish_reason": "length",
            }
            events = (await other).events()
            assert [event["output_ids"] for event in events] == [*([x] for x in ids), []]
            assert "".join(joined(events, "text_output")) == TOKENIZER.decode(ids)
            assert [x.get("finish_reason") for x in events] == [None] * 20 + ["length"]
        assert (await site.metrics())["offramp_generated_tokens"] == 120


@on_a_loop
async def test_parameters_reach_the_generator(plan, generator, llama):
    sampling = {"temperature": 0.9, "top_k": 40, "top_p": 0.9, "seed": 3, "repetition_penalty": 1.2}
    (expected,) = generator.generate([[4, 5]], 12, logprobs=True, **sampling)
    ids = greedy(llama, "a", 30)
    text = TOKENIZER.decode(ids)
    stop = next(x for x in text[3:] if x.isascii())
    async with serving(plan, generator) as site:
        body = {"input_ids": [4, 5], "max_tokens": 12, "logprobs": True, "parameters": sampling}
        answer = (await site.post("generate", body)).json()
        assert answer["output_ids"] == [token.id for token in expected]
        np.testing.assert_allclose(answer["logprobs"], [x.logprob for x in expected], atol=1e-4)

        answer = (await site.post("generate", {"text_input": "a", "eos_token_id": ids[4]})).json()
        assert answer["output_ids"] == ids[: ids.index(ids[4]) + 1]
        assert answer["finish_reason"] == "stop"

        body = {"text_input": "a", "stop": stop, "max_tokens": ENDLESS["max_new_tokens"]}
        answer = (await site.post("generate", body)).json()
        assert (answer["text_output"], answer["finish_reason"]) == (text.split(stop)[0], "stop")
        assert generator.usage.used_tokens == 0


@pytest.mark.parametrize("action", ["generate", "generate_stream"])
@on_a_loop
async def test_requests_join_one_batch_and_leaving_frees_their_pages(
    plan, generator, llama, action
):
    async with serving(plan, generator) as site:
        endless = [site.post(action, ENDLESS) for _ in range(3)]
        await site.until("offramp_running_requests", 3)
        answer = (await site.post("generate", {"text_input": "hello", "max_tokens": 8})).json()
        assert answer["output_ids"] == greedy(llama, "hello", 8)
        assert (await site.metrics())["offramp_cache_used_tokens"] > 180_000
        for client in endless:
            client.leave()
        await site.until("offramp_cache_used_tokens", 0)
        metrics = await site.metrics()
        assert metrics["nv_inference_request_failure:CANCELED"] == 3
        assert metrics["offramp_held_requests"] == 0


@on_a_loop
async def test_a_stream_whose_replica_dies_says_so_and_another_request_starts_again(
    plan, generator
):
    async with serving(plan, generator) as site:
        stream, whole = site.post("generate_stream", ENDLESS), site.post("generate", ENDLESS)
        await site.until("offramp_running_requests", 2)
        await stream.has_begun.wait()
        await site.kill(0)
        assert "died" in (await stream).events()[-1]["error"]
        await site.add_replica(generator)
        await site.until("offramp_running_requests", 1)
        whole.leave()
        await site.until("offramp_cache_used_tokens", 0)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (b"[]", "must be an object"),
        ({}, "exactly one of"),
        ({"text_input": "a", "input_ids": [1]}, "exactly one of"),
        ({"text_input": 1}, "must be text"),
        ({"text_input": ""}, "empty"),
        ({"text_input": "\ud800"}, "not Unicode"),
        ({"text_input": "a" * (2**21 + 1)}, "characters"),
        ({"input_ids": [1] * (2**16 + 1)}, "max_tokens is 65536"),
        ({"input_ids": [256]}, "token 256"),
        ({"input_ids": [1.5]}, "cannot hold"),
        ({"input_ids": [[1]]}, "has shape"),
        ({"input_features": [[1.0], [2.0]]}, "takes token ids"),
        ({"input_features": [[1.0], []]}, "cannot hold"),
        ({"text_input": "a", "id": "a" * 1025}, "1024 characters"),
        ({"text_input": "a", "num_beams": 2}, "no parameter 'num_beams'"),
        ({"text_input": "a", "temperature": -1}, "temperature"),
        ({"text_input": "a", "temperature": "hot"}, "temperature"),
        ({"text_input": "a", "seed": 2**70}, "seed"),
        ({"text_input": "a", "eos_token_id": {}}, "eos_token_id"),
        ({"text_input": "a", "max_tokens": 2**16}, "can never fit"),
        ({"text_input": "a", "max_tokens": 1, "max_new_tokens": 1}, "only one"),
        ({"text_input": "a", "stop": ["a"] * 17}, '"stop" must be'),
        ({"text_input": "a", "stop": ""}, '"stop" must be'),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
@on_a_loop
async def test_a_bad_request_is_refused_before_the_stream_starts(plan, generator, body, message):
    async with serving(plan, generator) as site:
        assert message in (await site.post("generate_stream", body)).error()


@on_a_loop
async def test_without_a_tokenizer_ids_go_in_and_out(plan, generator):
    async with serving(dataclasses.replace(plan, tokenizer=None), generator) as site:
        answer = (await site.post("generate", {"input_ids": [4], "max_tokens": 3})).json()
        assert [answer["output_ids"]] == generator.generate([[4]], 3)
        assert "text_output" not in answer
        assert "--tokenizer" in (await site.post("generate", {"text_input": "a"})).error()
        assert "generate_stream" in (await site.post("infer", {})).error(404)


def test_where_the_tokenizer_comes_from(prepared, llama, tmp_path):
    def plan_of(**settings):
        return prepare(prepared[0].path, {"cache_tokens": 64}, Settings(**settings), 1, tmp_path)[1]

    TOKENIZER.save(str(tmp_path / "words.json"))
    assert json.loads(plan_of(tokenizer=tmp_path / "words.json").tokenizer)["model"]["vocab"]
    assert plan_of().tokenizer is None
    llama.config.save_pretrained(tmp_path)
    with pytest.raises(offramp.Error, match="tokenizer"):
        plan_of(tokenizer=tmp_path)
    with pytest.raises(offramp.OptionError, match="mask would do nothing"):
        plan_of(mask="mask")


def pieces_of(tokenizer, source, stops=()):
    text, pieces = Text(tokenizer.decode, stops), []
    for token in tokenizer.encode(source).ids:
        pieces.append(text.add(token))
        if text.has_stopped:
            break
    return [*pieces, text.finish()]


@pytest.mark.parametrize("tokenizer", [byte_level(), byte_fallback()], ids=["level", "fallback"])
@pytest.mark.parametrize("source", ["a é a 日本語 👩‍👩‍👧 a", "a  a<s> a\n\na", "a \ufffd é \ufffd"])
def test_a_stream_has_only_whole_characters(tokenizer, source):
    pieces = pieces_of(tokenizer, source)
    assert "".join(pieces) == tokenizer.decode(tokenizer.encode(source).ids)
    assert "".join(pieces).count("\ufffd") == source.count("\ufffd")
    assert max(map(len, pieces)) <= 2


@pytest.mark.parametrize(
    ("stops", "expected"),
    [(["aab"], "x a"), (["語", "本語!"], "x aaab 日本"), (["語!?"], "x aaab 日本語!"), (["x"], "")],
)
def test_no_part_of_a_stop_is_given_out(stops, expected):
    assert "".join(pieces_of(TOKENIZER, "x aaab 日本語!", stops)) == expected
