"""Add a PyTorch model's logits to batches, so that val-eval can score any model.

    pack-collate --max-tokens 1024 documents.jsonl | python logits.py gpt2/ | val-eval

If this or an earlier stage fails, the stream lacks its end frame and val-eval fails too.
For a model that transformers does not load, change load(). Needs trainpipe, torch and transformers.
"""

import functools
import sys
from typing import Any

import torch
import trainpipe
from trainpipe.packing_check import checked_form
from transformers import AutoModelForCausalLM, AutoModelForMaskedLM


@functools.cache
def load(name: str, objective: str | None) -> tuple[Any, Any]:
    """The model, and a form that refuses packed batches if the model mixes their sequences."""
    kind = AutoModelForMaskedLM if objective == "mlm" else AutoModelForCausalLM
    model = kind.from_pretrained(name, dtype=torch.float32)
    return model, checked_form(model)


def main(name: str) -> None:
    with trainpipe.Writer(sys.stdout.buffer) as out, torch.no_grad():
        for batch in trainpipe.read(sys.stdin.buffer):
            model, form = load(name, batch.meta.get("objective"))
            logits = model(**form(batch) | {"labels": None}).logits  # the loss is val-eval's work
            # The labels, bounds and meta go along: they tell val-eval what to score.
            out.write(batch.tensors | {"logits": logits}, batch.meta)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit("usage: logits.py MODEL < batches.tps")
    try:
        main(sys.argv[1])
    except ValueError as error:
        sys.exit(f"logits.py: {error}")
