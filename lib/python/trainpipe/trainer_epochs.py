"""Turns num_train_epochs into a number of optimizer steps, by counting batches."""

import math
from collections.abc import Callable
from typing import Any

import torch
import transformers
from accelerate.utils import gather_object

from .dataset import Batches
from .trainer_resume import UNEVEN, saved_place

logger = transformers.logging.get_logger("transformers.trainpipe")
SAME_ORDER = (
    " Every epoch has the same order; to shuffle each anew, use doc-mix --epochs and set "
    "num_train_epochs=1."
)


class Epochs(transformers.TrainerCallback):  # type: ignore[misc, unused-ignore]
    """Computes max_steps for a number of epochs, and keeps state.epoch right.

    A checkpoint may come from steps of another size, so the steps that are left after it are
    counted from the place of its batches, not from its global_step.
    """

    def __init__(self, batches: Batches, epochs: float, args: Any, resumed: Any) -> None:
        if args.should_log:
            logger.warning(
                "Running the pipeline once to count its batches, since max_steps is not set."
                + (SAME_ORDER if epochs > 1 else "")
            )
        self._steps_per_epoch = count_steps(batches, args)
        if not self._steps_per_epoch:
            raise ValueError("the pipeline of train_dataset writes no batch")
        self._offset = 0  # steps done, counted at the present step size, minus global_step
        if resumed and resumed.global_step:
            left = count_steps(batches, args, saved_place(batches, args, resumed))
            done = math.ceil(resumed.epoch) * self._steps_per_epoch - left
            self._offset = done - resumed.global_step
        self.max_steps: int = max(math.ceil(epochs * self._steps_per_epoch) - self._offset, 1)
        self._scheduler: Any = None

    def make_scheduler(self, create: Callable[[int], Any]) -> Any:
        """Lays the schedule over all the data, in steps of the present size."""
        self._scheduler = create(self.max_steps + self._offset)
        return self._scheduler

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        """A checkpoint's learning rate, and its place in the schedule, are those of its own steps."""
        scheduler = self._scheduler
        if state.global_step and isinstance(scheduler, torch.optim.lr_scheduler.LambdaLR):
            scheduler.last_epoch = state.global_step + self._offset - 1
            scheduler.step()

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        state.epoch = (state.global_step + self._offset) / self._steps_per_epoch


def count_steps(batches: Batches, args: Any, place: Any = None) -> int:
    """The optimizer steps to the end of a pass. All ranks must call this together."""
    records = batches.fresh_copy(lambda _: {})
    if place:
        records.load_state_dict(place)
    count = sum(1 for _ in records)
    if len(set(gather_object([count]))) > 1:
        raise ValueError(UNEVEN)
    steps: int = math.ceil(count / args.gradient_accumulation_steps)
    return steps
