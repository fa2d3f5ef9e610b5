"""The Trainer of transformers, for batches that are already collated and assigned to ranks."""

import copy
import functools
import math
import os
import warnings
from typing import Any

import transformers
from transformers.trainer_utils import get_last_checkpoint

from .dataset import Batches
from .documents import NO_LOSS
from .forms import IGNORED_WEIGHTS
from .packing_check import ADVICE, check_packing, warn_unchecked
from .trainer_epochs import Epochs
from .trainer_eval import Evaluation
from .trainer_resume import Passes, Resume

# Accelerate sets this on a model that it has prepared, even if only for evaluation. A later train()
# would then leave out DDP, and each rank would learn alone.
PREPARED = "_is_accelerate_prepared"


class Trainer(transformers.Trainer):  # type: ignore[misc, unused-ignore]
    """Takes Batches as its train_dataset and eval_dataset. The pipeline sets their size.

    With one_pass, training ends with a checkpoint when the batches do, even before max_steps.
    """

    train_dataset: Any
    _checked_packing = False
    _checkpoint: str | None = None  # the one from which train resumes
    _evaluation: Evaluation | None = None  # the one under way

    def __init__(self, *args: Any, one_pass: bool = False, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.one_pass = one_pass

    def _validate_args(self) -> None:
        """Hides Batches from the check that a dataset without a length comes with max_steps."""
        dataset = self.train_dataset
        self.train_dataset = None if isinstance(dataset, Batches) else dataset
        super()._validate_args()
        self.train_dataset = dataset

    def train(self, resume_from_checkpoint: Any = None, *args: Any, **kwargs: Any) -> Any:
        self._checkpoint = resume_from_checkpoint
        if resume_from_checkpoint is True:
            self._checkpoint = get_last_checkpoint(self.args.output_dir)
        return super().train(resume_from_checkpoint, *args, **kwargs)

    def get_train_dataloader(self) -> Any:
        batches = self.train_dataset
        if not isinstance(batches, Batches):
            return super().get_train_dataloader()
        self._refuse_data_parallel()
        self._compare_step_sizes(batches)
        self.args.ignore_data_skip = True  # Resume has the pipeline skip the batches already seen
        self.pop_callback(Resume)
        self.add_callback(Resume)
        return Passes(batches, self.one_pass)

    def _refuse_data_parallel(self) -> None:
        if self.args.n_gpu > 1:
            raise ValueError("DataParallel would cut packed batches apart; start with torchrun")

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

    def set_initial_training_values(self, args: Any, dataloader: Any) -> Any:
        self.pop_callback(Epochs)
        if not isinstance(dataloader, Passes) or args.max_steps > 0:
            return super().set_initial_training_values(args, dataloader)
        resumed = None
        if self._checkpoint:
            path = os.path.join(self._checkpoint, "trainer_state.json")
            resumed = transformers.TrainerState.load_from_json(path)
        count = min(args.num_train_epochs, 1) if self.one_pass else args.num_train_epochs
        epochs = Epochs(dataloader.batches, count, args, resumed)
        self.callback_handler.callbacks.insert(0, epochs)  # the others read state.epoch
        args = copy.copy(args)
        args.max_steps = epochs.max_steps
        _, *values = super().set_initial_training_values(args, dataloader)
        return math.ceil(count), *values

    def create_scheduler(self, num_training_steps: int, optimizer: Any = None) -> Any:
        create = functools.partial(super().create_scheduler, optimizer=optimizer)
        for callback in self.callback_handler.callbacks:
            if isinstance(callback, Epochs) and self.lr_scheduler is None:
                return callback.make_scheduler(create)
        return create(num_training_steps)

    def training_step(self, model: Any, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        self._check_packing(inputs)
        return super().training_step(model, inputs, *args, **kwargs)

    def compute_loss(self, model: Any, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        if "loss_weights" in inputs:
            raise ValueError(f"{IGNORED_WEIGHTS}, in a compute_loss of your own")
        return super().compute_loss(model, inputs, *args, **kwargs)

    def _check_packing(self, inputs: Any) -> None:
        if self._checked_packing or "cu_seq_lens_q" not in inputs:
            return
        state = self.accelerator.state
        if self.get_cp_size() > 1:
            raise ValueError(f"context parallelism attends across packed sequences; {ADVICE}")
        if self.is_fsdp_enabled and state.fsdp_plugin.fsdp_version == 1:
            warn_unchecked("FSDP1 would gather all parameters at once; FSDP2 does not")
        elif self.get_sp_size() > 1:
            warn_unchecked("it runs with sequence parallelism")
        else:
            check_packing(self.model, inputs)
        self._checked_packing = True

    def get_eval_dataloader(self, eval_dataset: Any = None) -> Any:
        dataset: Any = self.eval_dataset if eval_dataset is None else eval_dataset
        if isinstance(dataset, str):
            dataset = self.eval_dataset[dataset]  # type: ignore[index, unused-ignore]
        if isinstance(dataset, Batches):
            return Evaluation(dataset)
        return super().get_eval_dataloader(eval_dataset)

    def get_test_dataloader(self, test_dataset: Any) -> Any:
        if isinstance(test_dataset, Batches):
            return Evaluation(test_dataset)
        return super().get_test_dataloader(test_dataset)

    def evaluation_loop(
        self, dataloader: Any, *args: Any, metric_key_prefix: str = "eval", **kwargs: Any
    ) -> Any:
        kwargs["metric_key_prefix"] = metric_key_prefix
        if not isinstance(dataloader, Evaluation):
            return super().evaluation_loop(dataloader, *args, **kwargs)
        self._refuse_data_parallel()
        if self.args.batch_eval_metrics:
            raise ValueError("batch_eval_metrics must know the last batch, which Batches do not")
        self._evaluation = dataloader
        was_prepared = getattr(self.model, PREPARED, False)
        try:
            output = super().evaluation_loop(dataloader, *args, **kwargs)
        finally:
            self._evaluation = None
        if not was_prepared and self.accelerator.distributed_type.value.startswith("MULTI_"):
            setattr(self.model, PREPARED, False)
        output.metrics[f"{metric_key_prefix}_loss"] = dataloader.mean_loss()
        return output

    def prediction_step(self, model: Any, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        if self._evaluation is None:
            return super().prediction_step(model, inputs, *args, **kwargs)
        self._check_packing(inputs)
        arguments = dict(inputs)
        if getattr(getattr(self.model, "config", None), "output_router_logits", False):
            arguments["output_router_logits"] = False  # or the model adds its router's loss
        loss, *outputs = super().prediction_step(model, arguments, *args, **kwargs)
        if loss is not None:
            self._evaluation.add(inputs, loss)
        if outputs[0] is not None:  # the ranks' rows are gathered, and may differ in number
            outputs = self.accelerator.pad_across_processes(outputs, dim=0, pad_index=NO_LOSS)
        return loss, *outputs

    def _get_num_items_in_batch(self, *args: Any, **kwargs: Any) -> Any:
        """Without this number, every model's loss is the mean over the rank's own batch."""
        if self._evaluation is not None:
            return None
        return super()._get_num_items_in_batch(*args, **kwargs)
