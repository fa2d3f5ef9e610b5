"""Log token embedding variance to TensorBoard from a training loop, before each optimizer step.

    pack-collate ... | python live_tev.py MODEL LOGS > tev.jsonl

The embedding goes down a pipe, so no checkpoint is written. Needs trainpipe, torch and transformers.
"""

import sys

import torch
import trainpipe
from trainpipe.forms import hugging_face
from transformers import AutoModelForCausalLM


def main(name: str, logs: str) -> None:
    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).train()
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
    with trainpipe.write_to([["tev-stat", "--tensorboard", logs]]) as tev:
        for step, batch in enumerate(trainpipe.read(sys.stdin.buffer)):
            model(**hugging_face(batch)).loss.backward()
            tev.write({"embedding": model.get_input_embeddings().weight}, {"step": step})
            optimizer.step()
            optimizer.zero_grad()


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit("usage: live_tev.py MODEL LOGS < batches.tps")
    main(*sys.argv[1:])
