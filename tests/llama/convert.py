"""Download SmolLM2-135M-Instruct and write it as a half-precision GGUF file: `convert.py OUTPUT`."""

import json
import sys
from pathlib import Path

import gguf
import numpy as np
import safetensors
from huggingface_hub import hf_hub_download

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"


def fetch(name: str) -> bytes:
    return Path(hf_hub_download(REPOSITORY, name)).read_bytes()


def write_architecture(writer: gguf.GGUFWriter, config: dict) -> None:
    for add, key in [
        (writer.add_context_length, "max_position_embeddings"),
        (writer.add_embedding_length, "hidden_size"),
        (writer.add_feed_forward_length, "intermediate_size"),
        (writer.add_block_count, "num_hidden_layers"),
        (writer.add_head_count, "num_attention_heads"),
        (writer.add_head_count_kv, "num_key_value_heads"),
        (writer.add_layer_norm_rms_eps, "rms_norm_eps"),
        (writer.add_rope_freq_base, "rope_theta"),
        (writer.add_bos_token_id, "bos_token_id"),
        (writer.add_eos_token_id, "eos_token_id"),
    ]:
        add(config[key])


def write_vocabulary(writer: gguf.GGUFWriter, tokenizer: dict) -> None:
    pieces = {number: piece for piece, number in tokenizer["model"]["vocab"].items()}
    kinds = [gguf.TokenType.NORMAL] * len(pieces)
    for added in tokenizer["added_tokens"]:
        kinds[added["id"]] = gguf.TokenType.CONTROL
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list([pieces[number] for number in range(len(pieces))])
    writer.add_token_types(kinds)
    writer.add_token_merges(tokenizer["model"]["merges"])


def floats(tensor: dict) -> np.ndarray:
    """NumPy has no bfloat16, which is the upper two bytes of a float32."""
    if tensor["dtype"] != "BF16":
        sys.exit(f"{REPOSITORY} holds {tensor['dtype']} weights, and only BF16 can be converted.")
    upper = np.frombuffer(tensor["data"], "<u2")
    return np.column_stack([np.zeros_like(upper), upper]).view("<f4").reshape(tensor["shape"])


def paired(weights: np.ndarray, head_size: int) -> np.ndarray:
    """Rotary embeddings pair the two halves of a head in Transformers, and neighbouring rows in llama.cpp."""
    head, row = np.divmod(np.arange(len(weights)), head_size)
    return weights[head * head_size + row // 2 + row % 2 * (head_size // 2)]


def write_weights(writer: gguf.GGUFWriter, config: dict) -> None:
    names = gguf.TensorNameMap(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for source, tensor in sorted(safetensors.deserialize(fetch("model.safetensors"))):
        name, weights = names[source.removesuffix(".weight")], floats(tensor)
        if name.endswith(("attn_q", "attn_k")):
            weights = paired(weights, config["hidden_size"] // config["num_attention_heads"])
        writer.add_tensor(f"{name}.weight", weights if name.endswith("norm") else weights.astype(np.float16))


def main(output: Path) -> None:
    partial, config = output.with_suffix(".partial"), json.loads(fetch("config.json"))
    writer = gguf.GGUFWriter(partial, "llama")
    write_architecture(writer, config)
    write_vocabulary(writer, json.loads(fetch("tokenizer.json")))
    write_weights(writer, config)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    partial.replace(output)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
