"""Writes checkpoints for the Bats files, without torch."""

import json
import math
import re
from pathlib import Path
from typing import Any

import stream
from stream import Tensor


def load(path: Path) -> dict[str, Tensor]:
    whole = path.read_bytes()
    start = 8 + int.from_bytes(whole[:8], "little")
    header = json.loads(whole[8:start])
    header.pop("__metadata__", None)
    return {
        name: Tensor(entry["dtype"], entry["shape"], whole[start:][slice(*entry["data_offsets"])])
        for name, entry in header.items()
    }


def take(folder: str) -> dict[str, Tensor]:
    """Loads a model's tensors, and removes their files."""
    tensors: dict[str, Tensor] = {}
    for path in list(Path(folder).glob("model*")):
        if path.suffix == ".safetensors":
            tensors |= load(path)
        path.unlink()
    return tensors


def save(folder: str, tensors: dict[str, Tensor], names: dict[str, str]) -> None:
    """Writes model.safetensors, with each name put through all the substitutions in turn."""
    for pattern, replacement in names.items():
        tensors = {re.sub(pattern, replacement, name): tensor for name, tensor in tensors.items()}
    Path(folder, "model.safetensors").write_bytes(stream.safetensors(tensors))


def rename(folder: str, pattern: str, replacement: str) -> None:
    """Replaces a model's files by one model.safetensors whose names went through re.sub."""
    tensors = take(folder)
    assert any(re.search(pattern, name) for name in tensors), f"no name matches {pattern}"
    save(folder, tensors, {pattern: replacement})


def fuse(tensors: dict[str, Tensor], parts: list[str], fused: str, groups: int = 1) -> None:
    """Cuts each of a layer's modules into groups of rows, and stacks them group by group."""
    for name in [name for name in tensors if parts[0] in name]:
        modules = [tensors.pop(name.replace(parts[0], part)) for part in parts]
        data = b"".join(
            module.data[
                len(module.data) * group // groups : len(module.data) * (group + 1) // groups
            ]
            for group in range(groups)
            for module in modules
        )
        shape = [sum(module.shape[0] for module in modules), *modules[0].shape[1:]]
        tensors[name.replace(parts[0], fused)] = Tensor(modules[0].dtype, shape, data)


def configure(folder: str, **changes: Any) -> dict[str, Any]:
    path = Path(folder, "config.json")
    config: dict[str, Any] = json.loads(path.read_text()) | changes
    path.write_text(json.dumps(config))
    return config


def first_kv_heads(folder: str) -> None:
    """Cuts k, v and the norm of k to the fewer key-value heads that config.json gives."""
    tensors, config = take(folder), configure(folder)
    rows = config["hidden_size"] // config["num_attention_heads"] * config["num_key_value_heads"]
    for name, tensor in tensors.items():
        if re.search("k_proj|v_proj|k_norm", name):
            tensor.data = tensor.data[: len(tensor.data) // tensor.shape[0] * rows]
            tensor.shape[0] = rows
    save(folder, tensors, {})


def fuse_experts(folder: str, gate: str, up: str, down: str) -> None:
    """Stacks each layer's experts, whose modules have these names, as transformers 5 holds them."""
    tensors = take(folder)
    for block in [name.split(".0." + gate)[0] for name in tensors if f"experts.0.{gate}" in name]:
        count = sum(name.startswith(block) for name in tensors) // 3
        for fused, parts in ("gate_up_proj", [gate, up]), ("down_proj", [down]):
            weights = [tensors.pop(f"{block}.{e}.{p}.weight") for e in range(count) for p in parts]
            shape = [count, len(parts) * weights[0].shape[0], weights[0].shape[1]]
            data = b"".join(weight.data for weight in weights)
            tensors[f"{block}.{fused}"] = Tensor(weights[0].dtype, shape, data)
    assert any("gate_up_proj" in name for name in tensors)
    save(folder, tensors, {"block_sparse_moe": "mlp"})


def fuse_llama_qkv(folder: str, fused: str) -> dict[str, Tensor]:
    tensors, config = take(folder), configure(folder)
    groups = config.get("num_key_value_heads", config["num_attention_heads"])
    fuse(tensors, [f"self_attn.{part}_proj" for part in "qkv"], fused, groups)
    return tensors


def internlm2(folder: str) -> None:
    """Turns a Llama or a Qwen2 into InternLM2, with `bias` left out if it is the default."""
    config, tensors = configure(folder), fuse_llama_qkv(folder, "attention.wqkv")
    qwen2 = config["model_type"] == "qwen2"
    for layer in range(config["num_hidden_layers"] if qwen2 else 0):
        zeros = Tensor.of("F32", [0.0] * config["hidden_size"])
        tensors[f"model.layers.{layer}.self_attn.o_proj.bias"] = zeros
    bias = {} if qwen2 or config.get("attention_bias") else {"bias": False}
    auto_map = {"AutoModelForCausalLM": "modeling_internlm2.InternLM2ForCausalLM"}
    configure(folder, model_type="internlm2", attention_bias=None, auto_map=auto_map, **bias)
    names = {
        "embed_tokens": "tok_embeddings",
        "input_layernorm": "attention_norm",
        "self_attn.o_proj": "attention.wo",
        "post_attention_layernorm": "ffn_norm",
        "mlp.gate_proj": "feed_forward.w1",
        "mlp.up_proj": "feed_forward.w3",
        "mlp.down_proj": "feed_forward.w2",
        "lm_head": "output",
    }
    save(folder, tensors, names)


def te_llama(folder: str) -> None:
    """Turns a Llama into BioNeMo's."""
    configure(folder, auto_map={"AutoModelForCausalLM": "modeling_llama_te.NVLlamaForCausalLM"})
    tensors = fuse_llama_qkv(folder, "self_attention.layernorm_qkv")
    fuse(tensors, ["mlp.gate_proj.", "mlp.up_proj."], "layernorm_mlp.fc1_")
    tensors["model.layers.0.layernorm_mlp._extra_state"] = Tensor("U8", [0], b"")
    names = {
        "input_layernorm.": "self_attention.layernorm_qkv.layer_norm_",
        "self_attn.o_proj": "self_attention.proj",
        "post_attention_layernorm.": "layernorm_mlp.layer_norm_",
        "mlp.down_proj.": "layernorm_mlp.fc2_",
    }
    save(folder, tensors, names)


def te_esm(folder: str) -> None:
    """Turns an ESM-2 into BioNeMo's, as the options in its config.json ask. The vocabulary is padded
    with large values, so that the loss shows if they are used."""
    config = configure(folder, model_type="nv_esm")
    tensors = {name: tensor for name, tensor in take(folder).items() if "inv_freq" not in name}
    if config.get("fuse_qkv_params", True):
        groups = config["num_attention_heads"] if config.get("qkv_weight_interleaved", True) else 1
        parts = [f"attention.self.{part}" for part in ("query", "key", "value")]
        fuse(tensors, parts, "self_attention.layernorm_qkv", groups)
    rows = config.get("padded_vocab_size", 64) or config["vocab_size"]
    for name, tensor in tensors.items():
        if re.search(r"word_embeddings|lm_head\.(bias|decoder)", name):
            count = (rows - tensor.shape[0]) * math.prod(tensor.shape[1:])
            tensor.data += Tensor.of(tensor.dtype, [9.0] * count).data
            tensor.shape[0] = rows
    names = {
        r"^esm\.": "model.",
        r"\.layer\.": ".layers.",
        r"attention\.self\.(\w+)\.": r"self_attention.layernorm_qkv.\1_",
        "attention.LayerNorm.": "self_attention.layernorm_qkv.layer_norm_",
        "attention.output.dense": "self_attention.proj",
        "LayerNorm.": "layernorm_mlp.layer_norm_",
        "intermediate.dense.": "layernorm_mlp.fc1_",
        "output.dense.": "layernorm_mlp.fc2_",
        "lm_head.layer_norm.": "lm_head.decoder.layer_norm_",
        "lm_head.bias": "lm_head.decoder.bias",
    }
    save(folder, tensors, names)


def torchtitan(folder: str, attention: str) -> None:
    """Turns a Llama into that of torchtitan before 0.4, whose RoPE turns adjacent rows together."""
    tensors, config = take(folder), configure(folder)
    dim = config["head_dim"]
    for name, tensor in tensors.items():
        if re.search("[qk]_proj", name):
            size = len(tensor.data) // tensor.shape[0]
            order = [
                head + half + pair
                for head in range(0, tensor.shape[0], dim)
                for pair in range(dim // 2)
                for half in (0, dim // 2)
            ]
            tensor.data = b"".join(tensor.data[row * size :][:size] for row in order)
    tensors["freqs_cis"] = Tensor.of("F32", [0.0])
    names = {
        r"^model\.": "",
        "embed_tokens": "tok_embeddings",
        "input_layernorm": "attention_norm",
        "self_attn.o_proj": "attention.wo",
        "self_attn.(.)_proj": attention + r".w\1",
        "post_attention_layernorm": "ffn_norm",
        "mlp.gate_proj": "feed_forward.w1",
        "mlp.up_proj": "feed_forward.w3",
        "mlp.down_proj": "feed_forward.w2",
        "lm_head": "output",
    }
    save(folder, tensors, names)


def copies(folder: str, *prefixes: str) -> None:
    """Saves the model under each prefix; all but the last have zeros for weights."""
    tensors = take(folder)
    saved = {
        prefix + name: t if prefix == prefixes[-1] else Tensor(t.dtype, t.shape, bytes(len(t.data)))
        for prefix in prefixes
        for name, t in tensors.items()
    }
    save(folder, saved, {})


def rename_in_adapter(folder: str, pattern: str, replacement: str) -> None:
    path = Path(folder, "adapter_model.safetensors")
    tensors = {re.sub(pattern, replacement, name): t for name, t in load(path).items()}
    path.write_bytes(stream.safetensors(tensors))
