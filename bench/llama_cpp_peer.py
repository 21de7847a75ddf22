"""Times a model of Llama's kind with llama.cpp's own llama-bench, on as many threads as PyTorch."""

import json
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import torch

# Its nearest type for each of Offramp's precisions.
KINDS = {"fp32": "F32", "bf16": "BF16", "fp16": "F16", "int8": "Q8_0", "int4": "Q4_0"}


def write_gguf(model: Any, path: Path) -> None:
    """It has no tokenizer, and the heads keep their order, which suits only timing."""
    import gguf

    config = model.config
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_context_length(config.max_position_embeddings)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_vocab_size(config.vocab_size)
    writer.add_tokenizer_model("none")
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, weight in model.named_parameters():
        writer.add_tensor(names.get_name(name, [".weight"]), weight.float().cpu().numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def measure(
    model: Any, precision: str, length: int, steps: int, prompt: int
) -> tuple[str, float, float]:
    """Its type, and the milliseconds for a token around `length` and for a prompt."""
    with tempfile.TemporaryDirectory() as folder:
        whole, converted = Path(folder, "whole.gguf"), Path(folder, "converted.gguf")
        write_gguf(model, whole)
        quantize = ["llama-quantize", str(whole), str(converted), KINDS[precision]]
        subprocess.run(quantize, check=True, capture_output=True)

        def milliseconds(flags: str) -> float:
            command = f"llama-bench -o json -ngl 0 -r 2 -t {torch.get_num_threads()} {flags} -m"
            printed = subprocess.check_output([*command.split(), converted])
            return float(json.loads(printed)[0]["avg_ns"]) / 1e6

        token = milliseconds(f"-p 0 -n {steps} -d {length - steps // 2}") / steps
        return KINDS[precision], token, milliseconds(f"-p {prompt} -n 0")
