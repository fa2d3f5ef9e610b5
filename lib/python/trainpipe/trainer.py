"""The Trainer of transformers, for batches that are already collated and assigned to ranks."""

import inspect
import warnings
from typing import Any

import transformers

from .dataset import Batches
from .trainer_resume import Passes, Resume

RECURRENT_LAYER_TYPES = {"conv", "hybrid", "linear_attention", "mamba"}


class Trainer(transformers.Trainer):  # type: ignore[misc, unused-ignore]
    """Takes Batches as its train_dataset. The pipeline sets their size; max_steps is required.

    With one_pass, training ends with a checkpoint when the batches do, even before max_steps.
    """

    _checked_packing = False

    def __init__(self, *args: Any, one_pass: bool = False, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.one_pass = one_pass

    def get_train_dataloader(self) -> Any:
        batches = self.train_dataset
        if not isinstance(batches, Batches):
            return super().get_train_dataloader()
        if self.args.n_gpu > 1:
            raise ValueError("DataParallel would cut packed batches apart; start with torchrun")
        self._compare_step_sizes(batches)
        self.args.ignore_data_skip = True  # Resume has the pipeline skip them
        self.pop_callback(Resume)
        self.add_callback(Resume)
        return Passes(batches, self.one_pass)

    def _compare_step_sizes(self, batches: Batches) -> None:
        if self.args.gradient_accumulation_steps % batches.batches_per_step:
            warnings.warn(
                "gradient_accumulation_steps is no multiple of --batches-per-step, so a checkpoint "
                "may lie within a step of pack-collate, and then resumes only at the same size",
                stacklevel=3,
            )
        # Ranks that share a model by tensor, context or sequence parallelism count as one.
        per_rank = self._train_batch_size * self.args.gradient_accumulation_steps
        dp_size = self.get_total_train_batch_size(self.args) // per_rank
        if batches.dp_size < dp_size:
            warnings.warn(
                f"pack-collate has no --dp-size {dp_size}, so ranks may train on the same batches",
                stacklevel=3,
            )

    def training_step(self, model: Any, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        if not self._checked_packing and "cu_seq_lens_q" in inputs:
            self._checked_packing = True
            if leaks_across_sequences(self.model):
                warnings.warn(
                    "this model has recurrent layers or ignores position_ids, so a packed sequence "
                    "may see the one before it; use pack-collate --layout padded",
                    stacklevel=2,
                )
        return super().training_step(model, inputs, *args, **kwargs)


def leaks_across_sequences(model: Any) -> bool:
    for module in model.modules():  # looks inside wrappers, such as PEFT's
        if isinstance(module, transformers.PreTrainedModel):
            layer_types = getattr(module.config.get_text_config(), "layer_types", None) or ()
            takes_positions = "position_ids" in inspect.signature(module.forward).parameters
            return not takes_positions or not RECURRENT_LAYER_TYPES.isdisjoint(layer_types)
    return False
