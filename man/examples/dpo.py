"""Train a chat model on preference pairs for one epoch, by direct preference optimization (DPO).

    python dpo.py MODEL PAIRS FOLDER [REFERENCE]

MODEL is the folder of a model with a chat template, and so is REFERENCE, which defaults to MODEL.
Each line of PAIRS is JSON with messages under prompt, chosen and rejected. FOLDER gets the model,
and standard output a JSON line for each step. A pair is dropped if its two sequences have more
than 2048 tokens together. Needs trainpipe, torch and transformers.
"""

import json
import sys
from typing import Any

import torch
from trainpipe.dataset import Batches
from trainpipe.packing_check import checked_form
from trainpipe.pairs import log_probs, preference_pairs
from transformers import AutoModelForCausalLM, AutoTokenizer, BatchEncoding

BETA = 0.1
LEARNING_RATE = 1e-6
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def load(name: str) -> Any:
    """The model stays in eval mode, since dropout would make the policy's log-ratios noisy."""
    model: Any = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    return model.to(DEVICE)


def main(name: str, pairs: str, folder: str, reference_name: str = "") -> None:
    policy, reference = load(name), load(reference_name or name).requires_grad_(False)
    optimizer = torch.optim.AdamW(policy.parameters(), LEARNING_RATE, weight_decay=0)
    encode = ["tok-encode", "--chat", f"--tokenizer={name}", "--prompt-field=prompt"]
    encode += ["--choices=chosen,rejected", pairs]
    pack = ["pack-collate", "--max-tokens=2048", "--overlong=drop"]
    form = checked_form(policy, checked_form(reference, preference_pairs))
    step = 0
    for step, batch in enumerate(Batches([encode, ["doc-mix", "--quiet"], pack], form), 1):
        batch = BatchEncoding(batch).to(DEVICE).data
        chosen, rejected = log_probs(policy, batch)
        reference_chosen, reference_rejected = log_probs(reference, batch)
        margins = BETA * ((chosen - reference_chosen) - (rejected - reference_rejected))
        loss = -torch.nn.functional.logsigmoid(margins).mean()
        loss.backward()  # type: ignore[no-untyped-call, unused-ignore]
        torch.nn.utils.clip_grad_norm_(policy.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        print(json.dumps({"step": step, "pairs": len(margins), "loss": loss.item()}), flush=True)
    if not step:
        sys.exit("no pair was short enough to train on")
    policy.save_pretrained(folder)
    AutoTokenizer.from_pretrained(name).save_pretrained(folder)


if __name__ == "__main__":
    if len(sys.argv) not in (4, 5):
        sys.exit("usage: dpo.py MODEL PAIRS FOLDER [REFERENCE]")
    main(*sys.argv[1:])
