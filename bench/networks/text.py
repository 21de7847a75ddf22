"""Transformers that read text: short and long, whole and padded."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from networks.network import TOKENS, Inputs, LanguageModel, Network
from networks.parts import Encoder, stirred


def _bert(**sizes: Any) -> Any:
    import transformers

    return Encoder(
        transformers.BertModel(transformers.BertConfig(**sizes), add_pooling_layer=False)
    )


def _encoder(kind: str, **settings: Any) -> Any:
    import transformers

    config = transformers.AutoConfig.for_model(kind, **settings)
    return Encoder(transformers.AutoModel.from_config(config))


def _t5_encoder() -> Any:
    import transformers

    config = transformers.T5Config(d_model=768, d_ff=3072, num_layers=12, num_heads=12)
    return Encoder(transformers.T5EncoderModel(config))


def _smollm2_135m() -> Any:
    import transformers

    config = transformers.LlamaConfig(
        vocab_size=49152,
        hidden_size=576,
        intermediate_size=1536,
        num_hidden_layers=30,
        num_attention_heads=9,
        num_key_value_heads=3,
        rms_norm_eps=1e-5,
        rope_theta=100000,
        tie_word_embeddings=True,
    )
    return stirred(transformers.LlamaForCausalLM(config))


def _text(batch: int, length: int = TOKENS) -> Any:
    return torch.randint(30000, (batch, length))


def _padded(length: int) -> Callable[[int], Inputs]:
    """Rows that are from a quarter to wholly full, and their mask."""

    def draw(batch: int) -> Inputs:
        mask = torch.arange(length) < torch.randint(length // 4, length + 1, (batch, 1))
        return _text(batch, length) * mask, mask.long()

    return draw


_minilm = partial(
    _bert, hidden_size=384, num_hidden_layers=6, num_attention_heads=12, intermediate_size=1536
)
_deberta = partial(
    _encoder,
    "deberta-v2",
    hidden_size=768,
    num_hidden_layers=12,
    num_attention_heads=12,
    intermediate_size=3072,
    relative_attention=True,
    position_buckets=256,
    pos_att_type=["p2c", "c2p"],
    share_att_key=True,
    position_biased_input=False,
)

NETWORKS = {
    "bert-base": Network(_bert, _text),
    "gpt2": Network(partial(_encoder, "gpt2", use_cache=False), _text),
    "minilm": Network(_minilm, _text, (256,)),
    "bert-padded": Network(_bert, _padded(512), (64,)),
    "modernbert": Network(partial(_encoder, "modernbert"), _padded(4096), (4,)),
    "t5-encoder": Network(_t5_encoder, _padded(512), (16,)),
    "deberta": Network(_deberta, _padded(384), (16,)),
    "llama": LanguageModel(_smollm2_135m, partial(_text, length=TOKENS + 1), (1,)),
}
