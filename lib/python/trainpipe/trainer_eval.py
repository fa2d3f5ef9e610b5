"""Evaluation on Batches, in which every token with a label counts once."""

import warnings
from collections.abc import Iterator
from typing import Any

import torch
from accelerate.utils import gather_object

from .dataset import Batches
from .documents import NO_LOSS
from .forms import Batch
from .frame import Record
from .trainer_resume import UNEVEN, compare_ranks, trainer_form

LABELS = ("shift_labels", "labels")


class Evaluation:
    """What Trainer iterates over to evaluate, and the sums of this rank's losses and tokens."""

    def __init__(self, batches: Batches) -> None:
        self._form = trainer_form(batches.form)
        self._batches = batches.fresh_copy(self._without_repeats)
        self._sums = [0.0, 0]

    def _without_repeats(self, record: Record) -> Batch:
        """The copies that fill the last step stay, to keep the ranks in step, but lose labels."""
        batch = self._form(record)
        if not record.meta.get("repeated"):
            return batch
        return batch | {key: torch.full_like(batch[key], NO_LOSS) for key in LABELS if key in batch}

    def __iter__(self) -> Iterator[Batch]:
        compare_ranks(self._batches, self._batches.state_dict())
        self._sums = [0.0, 0]
        batches = iter(self._batches)
        while True:
            batch = next(batches, None)
            if len(set(gather_object([batch is None]))) > 1:
                raise ValueError(UNEVEN)
            if batch is None:
                return
            yield batch

    def add(self, batch: Batch, mean_loss: torch.Tensor) -> None:
        labels = next(batch[key] for key in LABELS if key in batch)
        if tokens := int(labels.ne(NO_LOSS).sum()):  # else the mean may be NaN
            self._sums[0] += float(mean_loss) * tokens
            self._sums[1] += tokens

    def mean_loss(self) -> Any:
        """Over the tokens of all ranks, which must call this together."""
        loss, tokens = map(sum, zip(*gather_object([self._sums]), strict=True))
        if not tokens:
            warnings.warn("no token of the evaluation batches has a label", stacklevel=2)
        return loss / tokens if tokens else float("nan")
