"""Keeps the place of a Trainer's batches in its checkpoints."""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import transformers
from accelerate.utils import gather_object

from .dataset import Batches
from .forms import Batch, for_isolating_model, hugging_face
from .frame import Record

UNEVEN = (
    "the ranks have different numbers of batches, so some would wait forever; give all the same "
    "input, and pack-collate --dp-size and --dp-rank"
)


def trainer_form(form: Callable[[Record], Batch]) -> Callable[[Record], Batch]:
    """Trainer checks its model, so the default form need not refuse packed masked batches."""
    return for_isolating_model if form is hugging_face else form


@dataclass
class Passes:
    """What Trainer iterates over, once for each of its epochs."""

    batches: Batches
    one_pass: bool
    resuming: bool = False
    finished: bool = False  # Trainer would take one more step after a checkpoint at max_steps

    def __iter__(self) -> Iterator[Batch]:
        epoch = self._one_epoch()
        while not self.finished and (batch := self._next_in_trainer_form(epoch)) is not None:
            yield batch

    def _next_in_trainer_form(self, epoch: Iterator[Batch]) -> Batch | None:
        form, self.batches.form = self.batches.form, trainer_form(self.batches.form)
        try:
            return next(epoch, None)
        finally:
            self.batches.form = form

    def _one_epoch(self) -> Iterator[Batch]:
        # A checkpoint may lie at the very end of a pass, and Trainer stops after an empty epoch.
        go_on, self.resuming = self.resuming and not self.one_pass, False
        for batch in self.batches:
            go_on = False
            yield batch
        if go_on:
            yield from self.batches


class Resume(transformers.TrainerCallback):  # type: ignore[misc, unused-ignore]
    """Has an entry in trainer_state.json, so the place is saved if and only if the step is.

    It takes no arguments, since restore_callback_states_from_checkpoint makes it anew.
    """

    def on_train_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self.passes: Passes = kwargs["train_dataloader"]
        self.saved_step = state.global_step
        self.one_feed: bool | None = None  # whether all ranks have the same marks
        if state.global_step:
            self.passes.batches.load_state_dict(saved_place(self.passes.batches, args, state))
            self.passes.resuming = True
            self.passes.finished = state.global_step >= state.max_steps

    def on_optimizer_step(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        """Only now has the model learnt from every batch taken. A checkpoint on SIGTERM may come
        later, when Trainer has already fetched those of the next step."""
        place = self.passes.batches.state_dict()
        if self.one_feed is None:
            self.one_feed = compare_ranks(self.passes.batches, place)
        if not self.one_feed and args.world_size > 1:
            place |= {"resume": "", "last_mark": ""}  # all ranks will load the first one's place
        state.stateful_callbacks[type(self).__name__] = {
            "batches": place,
            "global_step": state.global_step + 1,
            "one_feed": self.one_feed,
            "world_size": args.world_size,
        }

    def on_save(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self.saved_step = state.global_step

    def on_epoch_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if self.passes.one_pass:
            control.should_training_stop = True
            control.should_save |= (
                args.save_strategy != "no" and self.saved_step < state.global_step
            )


def saved_place(batches: Batches, args: Any, state: Any) -> Any:
    """The state of the batches in a checkpoint's TrainerState."""
    saved = state.stateful_callbacks.get(Resume.__name__, {})
    if saved.get("global_step") != state.global_step:
        warnings.warn(
            "this checkpoint lacks the place of its batches, so they are counted from its "
            "step. That repeats or skips data if the pipeline, the number of ranks or "
            "gradient_accumulation_steps has changed, or if the first pass had ended",
            stacklevel=2,
        )
        taken = state.global_step * args.gradient_accumulation_steps
        return {"step": batches.skip_steps, "batches": taken}
    if not saved["one_feed"] and saved["world_size"] != args.world_size:
        warnings.warn(
            f"the {saved['world_size']} ranks of this checkpoint shared no resume mark, so "
            f"each of these {args.world_size} skips as many batches as one of those took. "
            "That repeats or skips data",
            stacklevel=2,
        )
    return saved["batches"]


def compare_ranks(batches: Batches, place: dict[str, Any]) -> bool:
    """Warns if part of each step goes to no rank. True if all ranks are at one mark of one feed.
    All ranks must call this together."""
    dp_ranks, marks = zip(*gather_object([(batches.dp_rank, place["last_mark"])]), strict=True)
    if missing := set(range(batches.dp_size)).difference(dp_ranks):
        warnings.warn(
            f"pack-collate has --dp-size {batches.dp_size}, but no process has --dp-rank "
            f"{min(missing)}, so {len(missing)} of every {batches.dp_size} batches are lost",
            stacklevel=2,
        )
    return len(set(marks)) == 1 and marks[0] != ""
