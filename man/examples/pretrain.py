"""Train a small Hugging Face model on a blend, to its end, and resume if FOLDER holds a checkpoint.

    torchrun --nproc-per-node 4 pretrain.py CONFIG BLEND FOLDER BATCHES_PER_STEP

CONFIG is the config.json of a model. Between runs, the number of ranks and BATCHES_PER_STEP may
change, and BLEND may gain tokens and phases: every document of its feed is still learnt once.
FOLDER gets the finished model. Needs trainpipe, torch, transformers and accelerate.
"""

import os
import sys

import torch
from trainpipe.dataset import Batches
from trainpipe.trainer import Trainer
from transformers import AutoConfig, AutoModelForCausalLM, TrainingArguments, set_seed
from transformers.trainer_utils import get_last_checkpoint


def main(config: str, blend: str, folder: str, batches_per_step: str) -> None:
    os.makedirs(folder, exist_ok=True)
    args = TrainingArguments(
        folder,
        max_steps=100_000,  # only a limit: the blend ends first
        gradient_accumulation_steps=int(batches_per_step),
        learning_rate=3e-3,
        lr_scheduler_type="constant",
        save_steps=10,
        logging_steps=10,
        disable_tqdm=True,
        use_cpu=not torch.cuda.is_available(),
    )
    pack = ["pack-collate", f"--blend={blend}", "--strategy=best-fit", "--balance=ranks"]
    pack += ["--max-tokens=1024", "--max-length=128", f"--batches-per-step={batches_per_step}"]
    pack += [f"--dp-size={args.world_size}", f"--dp-rank={args.process_index}"]
    warm_up = ["seqlen-sched", "--min-length=16", "--warmup-steps=36"]
    batches = Batches([pack, warm_up], mask_repeated=True)
    set_seed(args.seed)
    model = AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(config), dtype="float32")
    trainer = Trainer(model, args, train_dataset=batches, one_pass=True)
    if checkpoint := get_last_checkpoint(folder):
        print(f"resuming from {checkpoint}; to begin anew, name another folder", file=sys.stderr)
    trainer.train(resume_from_checkpoint=checkpoint)
    trainer.save_model()


if __name__ == "__main__":
    if len(sys.argv) != 5:
        sys.exit("usage: pretrain.py CONFIG BLEND FOLDER BATCHES_PER_STEP")
    main(*sys.argv[1:])
