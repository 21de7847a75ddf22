"""Small seeded models of any of transformers' architectures, whose tokens depend on context."""

import inspect

import torch
import transformers

VOCABULARY = 131
WINDOW = 9

# Each size, and what the architectures call it.
_SIZES = [
    (VOCABULARY, "vocab_size decoder_vocab_size vocab_size_per_layer_input"),
    (32, "hidden_size n_embd n_embed d_model word_embed_proj_dim embedding_size emb_dim"),
    (48, "intermediate_size n_inner ffn_dim d_ff dff encoder_ffn_dim decoder_ffn_dim"),
    (48, "ffn_hidden_size intermediate_size_mlp shared_intermediate_size"),
    (16, "moe_intermediate_size shared_expert_intermediate_size kv_lora_rank q_lora_rank"),
    (2, "num_hidden_layers n_layer n_layers num_layers encoder_layers decoder_layers"),
    (2, "num_decoder_layers num_key_value_heads num_experts_per_tok n_group"),
    (4, "num_attention_heads n_head n_heads num_heads attention_heads"),
    (4, "encoder_attention_heads decoder_attention_heads rotary_dim qk_rope_head_dim"),
    (4, "num_local_experts num_experts n_routed_experts"),
    (8, "head_dim d_kv qk_nope_head_dim v_head_dim num_mel_bins"),
    (8, "linear_key_head_dim linear_value_head_dim state_size mamba_d_state mamba_n_heads"),
    (2, "linear_num_key_heads linear_num_value_heads"),
    (1, "first_k_dense_replace topk_group"),
    (WINDOW, "sliding_window window_size attention_chunk_size"),
    (256, "max_position_embeddings n_positions max_seq_len max_target_positions"),
    (70, "max_source_positions"),
    (0, "pad_token_id"),
    (1, "bos_token_id decoder_start_token_id"),
    (2, "eos_token_id"),
    (False, "tie_word_embeddings"),  # Tied to random weights, a token would predict itself.
]


def language_model(kind, attention=None, **settings):
    """`kind` is a configuration's `model_type`. The model never stops by itself."""
    config_class = transformers.CONFIG_MAPPING[kind]
    known = inspect.signature(config_class).parameters
    sizes = {name: size for size, names in _SIZES for name in names.split() if name in known}
    config = config_class(**sizes | settings)
    if not config.is_encoder_decoder:
        maker = transformers.AutoModelForCausalLM
    elif config_class in transformers.MODEL_FOR_SPEECH_SEQ_2_SEQ_MAPPING:
        maker = transformers.AutoModelForSpeechSeq2Seq
    else:
        maker = transformers.AutoModelForSeq2SeqLM
    torch.manual_seed(0)
    model = maker.from_config(config, attn_implementation=attention).eval()
    _make_lively(model)
    model.generation_config = transformers.GenerationConfig(
        pad_token_id=0, decoder_start_token_id=1 if config.is_encoder_decoder else None
    )
    return model


@torch.no_grad()
def _make_lively(model):
    """As transformers initializes them, small models repeat one token, whatever came before."""
    # A tied embedding must not outweigh what the layers add.
    is_tied = model.get_output_embeddings().weight is model.get_input_embeddings().weight
    for weight in model.parameters():
        if weight.dim() > 1:
            weight.normal_(std=0.3 if is_tied else 0.18)
        else:
            weight.add_(torch.randn_like(weight), alpha=0.02)
    for part in model.modules():
        if isinstance(part, torch.nn.Embedding):
            part.weight.normal_(std=0.2 if is_tied else 0.5)


def prompts_of(*lengths):
    generator = torch.Generator().manual_seed(1)
    return [torch.randint(3, VOCABULARY, [n], generator=generator).tolist() for n in lengths]
