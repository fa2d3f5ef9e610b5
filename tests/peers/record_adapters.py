"""Writes tests/data/adapters/ with peft: LoRA adapters for the conformance models, each with the
losses that peft gives the tokens of IDS. test_adapters.py makes more with the same functions."""

import copy
import json
import os
import shutil
from pathlib import Path
from typing import Any

import peft
import torch
import transformers
from torch.nn.functional import cross_entropy

TESTS = Path(__file__).resolve().parents[1]
MODELS = TESTS / "conformance/cases/models"
IDS = [1, 5, 9, 2, 7, 3, 30, 11, 4, 20, 8, 6]
MASKED = ("bert", "esm", "modernbert", "roberta")

# A name, the base model, and peft's options.
RECORDED: dict[str, tuple[str, dict[str, Any]]] = {
    "patterns": (
        "llama",
        {
            "target_modules": ["q_proj", "v_proj", "down_proj"],
            "use_rslora": True,
            "rank_pattern": {"v_proj": 3, "^model.layers.1.mlp.down_proj": 1, "proj": 7},
            "alpha_pattern": {r"layers\.0\..*_proj": 2.5, "q_proj": 9},
            "modules_to_save": ["norm"],
        },
    ),
    "transposed": (
        "gpt2",
        {
            "target_modules": ["c_attn", "c_proj", "wte"],
            "fan_in_fan_out": True,
            "bias": "lora_only",
        },
    ),
    "tied-head": ("gpt2", {"target_modules": ["lm_head"], "modules_to_save": ["wte"]}),
}


def load_base(name: str, vocab_size: int | None = None) -> Any:
    masked = name in MASKED
    kind = transformers.AutoModelForMaskedLM if masked else transformers.AutoModelForCausalLM
    model = kind.from_pretrained(MODELS / name, dtype=torch.float32, attn_implementation="eager")
    if vocab_size:
        model.resize_token_embeddings(vocab_size, mean_resizing=False)
    return model


def save_adapter(
    folder: Path, base: str, options: dict[str, Any], vocab_size: int | None = None, **saving: Any
) -> Any:
    """Moves every trained parameter, as training would, and returns the model."""
    torch.manual_seed(0)
    config = peft.LoraConfig(**{"r": 2, "lora_alpha": 3, **copy.deepcopy(options)})
    model = peft.get_peft_model(load_base(base, vocab_size), config)
    for weight in model.parameters():
        if weight.requires_grad:
            weight.data += 0.1 * torch.randn_like(weight)
    model.save_pretrained(folder, **saving)
    return model


def load_adapter(folder: Path, base: str, vocab_size: int | None = None) -> Any:
    return peft.PeftModel.from_pretrained(load_base(base, vocab_size), folder)


def losses(model: Any) -> Any:
    """A masked model is scored on its own input."""
    ids = torch.tensor(IDS)
    logits = model.double().eval()(input_ids=ids[None]).logits[0]
    if model.config.model_type not in MASKED:
        logits, ids = logits[:-1], ids[1:]
    return cross_entropy(logits, ids, reduction="none").tolist()


def main() -> None:
    os.chdir(TESTS)
    shutil.rmtree("data/adapters", ignore_errors=True)
    for name, (base, options) in RECORDED.items():
        folder = Path("data/adapters", name)
        save_adapter(folder, base, options, save_embedding_layers=False)
        (folder / "losses.json").write_text(json.dumps(losses(load_adapter(folder, base))) + "\n")
        (folder / "README.md").unlink()
        path = folder / "adapter_config.json"
        config = json.loads(path.read_text()) | {"base_model_name_or_path": f"tiny/{base}"}
        path.write_text(json.dumps(config) + "\n")


if __name__ == "__main__":
    main()
