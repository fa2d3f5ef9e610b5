"""The Trainer of transformers, for batches that are already collated and dealt to ranks."""

import warnings
from typing import Any

import transformers

from .dataset import Batches


class Trainer(transformers.Trainer):  # type: ignore[misc, unused-ignore]
    """Takes Batches as its train_dataset. The pipeline sets their size; max_steps is required."""

    def get_train_dataloader(self) -> Any:
        batches = self.train_dataset
        if not isinstance(batches, Batches):
            return super().get_train_dataloader()
        if self.args.n_gpu > 1:
            raise ValueError("DataParallel would cut packed batches apart; start with torchrun")
        if self.args.world_size > 1 and batches.dp_size == 1:
            warnings.warn(
                "pack-collate has no --dp-size, so all ranks may train on the same batches",
                stacklevel=2,
            )
        self.args.ignore_data_skip = True  # Resume has the pipeline skip them
        self.pop_callback(Resume)
        self.add_callback(Resume(batches))
        return batches


class Resume(transformers.TrainerCallback):  # type: ignore[misc, unused-ignore]
    def __init__(self, batches: Batches) -> None:
        self.batches = batches

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if state.global_step:
            taken = state.global_step * args.gradient_accumulation_steps
            self.batches.load_state_dict({"step": self.batches.skip_steps, "batches": taken})
