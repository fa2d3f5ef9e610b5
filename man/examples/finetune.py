"""Fine-tune a chat model for one epoch, with a loss on the assistant's turns alone.

    python finetune.py MODEL CHATS FOLDER
    torchrun --nproc-per-node 2 finetune.py MODEL CHATS FOLDER

MODEL is the folder of a model with a chat template, such as SmolLM2-135M-Instruct. Each line of
CHATS is JSON with the key messages. FOLDER gets the model; if it holds a checkpoint, that resumes.
Needs trainpipe, torch, transformers and accelerate.
"""

import os
import sys

import torch
from trainpipe.dataset import Batches
from trainpipe.trainer import Trainer
from transformers import AutoModelForCausalLM, AutoTokenizer, TrainingArguments
from transformers.trainer_utils import get_last_checkpoint


def main(name: str, chats: str, folder: str) -> None:
    os.makedirs(folder, exist_ok=True)
    args = TrainingArguments(
        folder,
        num_train_epochs=1,
        learning_rate=2e-5,
        logging_steps=10,
        logging_first_step=True,
        use_cpu=not torch.cuda.is_available(),
    )
    encode = ["tok-encode", "--chat", f"--tokenizer={name}", chats]
    mix = ["doc-mix", "--quiet", f"--seed={args.seed}"]
    pack = ["pack-collate", "--max-tokens=2048", "--overlong=drop", "--strategy=best-fit"]
    pack += [f"--dp-size={args.world_size}", f"--dp-rank={args.process_index}"]
    trainer = Trainer(
        AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32),
        args,
        train_dataset=Batches([encode, mix, pack], mask_repeated=True),
        processing_class=AutoTokenizer.from_pretrained(name),  # to be saved with the model
    )
    if checkpoint := get_last_checkpoint(folder):
        print(f"resuming from {checkpoint}; to begin anew, name another folder", file=sys.stderr)
    trainer.train(resume_from_checkpoint=checkpoint)
    trainer.save_model()


if __name__ == "__main__":
    if len(sys.argv) != 4:
        sys.exit("usage: finetune.py MODEL CHATS FOLDER")
    main(*sys.argv[1:])
