"""Add a Hugging Face model's logits to batches, so that val-eval can score any model.

    set -o pipefail
    pack-collate --max-tokens 1024 documents.jsonl -o batches.tps
    tensor-cat --json batches.tps | python logits.py openai-community/gpt2 | val-eval

Reads batches as JSON lines and writes one plain safetensors file for each. Neither format can
show that its writer stopped early, hence pipefail. Needs torch, transformers and safetensors.
"""

import functools
import json
import sys
from typing import Any

import torch
from safetensors.torch import save
from transformers import AutoModelForCausalLM, AutoModelForMaskedLM


@functools.cache
def load(name: str, objective: str) -> Any:
    kind = AutoModelForMaskedLM if objective == "mlm" else AutoModelForCausalLM
    return kind.from_pretrained(name, dtype=torch.float32)


def model_inputs(batch: dict[str, torch.Tensor], objective: str) -> dict[str, Any]:
    """What the model needs so that no sequence sees another. Labels are val-eval's business."""
    if "cu_seq_lens_q" not in batch:
        names = ("input_ids", "attention_mask", "token_type_ids")
        return {name: batch[name] for name in names if name in batch}
    if objective == "mlm":
        sys.exit("logits.py: an encoder attends across packed sequences; use --layout padded")
    # Packed sequences stay apart only with positions, without a cache and without attention_mask.
    return {
        "input_ids": batch["input_ids"],
        "position_ids": batch["position_ids"],
        "use_cache": False,
    }


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit("usage: logits.py MODEL < batches.jsonl")
    for line in sys.stdin:
        record = json.loads(line)
        meta = record.pop("meta")
        if "cp_size" in meta:
            sys.exit("logits.py: a shard lacks its context; join them with cp-shard --merge")
        batch = {
            name: torch.tensor(value, dtype=torch.int32 if name.startswith("cu_seq_lens") else None)
            for name, value in record.items()
        }
        model = load(sys.argv[1], meta["objective"])
        with torch.inference_mode():
            batch["logits"] = model(**model_inputs(batch, meta["objective"])).logits
        # The labels, cu_seq_lens and meta go along: they tell val-eval what to score.
        sys.stdout.buffer.write(save(batch, {"meta": json.dumps(meta)}))
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    main()
