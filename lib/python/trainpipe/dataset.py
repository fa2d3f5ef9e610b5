"""A pipeline as a torch dataset that can resume."""

import argparse
import contextlib
import copy
import functools
import itertools
import multiprocessing
import os
import sys
import threading
import traceback
import warnings
from collections.abc import Callable, Generator, Iterator, Mapping
from typing import Any

import torch
from torch.utils.data import IterableDataset, get_worker_info

from .forms import Batch, hugging_face, without_loss
from .frame import Record
from .pipeline import Command, PipelineError, read_from, stages_of
from .place import Place, step_of
from .shared_state import SharedState

# A DataLoader's worker prefetches even for an iterator that is never used, and is not told its
# prefetch_factor. So it takes the training loop to have resumed only after this many batches.
MAX_PREFETCH = 64
# Names the order of batches. Version 1, which its states omit, let copies share a batch.
STATE_VERSION = 2


class Batches(IterableDataset[Batch]):  # type: ignore[misc, unused-ignore]
    """The batches that a pipeline writes, each put in a form. Every pass runs it anew.

    The stages work ahead in their own processes, so this needs no DataLoader. It works in one with
    batch_size=None. With mask_repeated, the copies that fill the last step have no loss.
    """

    num_workers = 0  # as on a DataLoader; BioNeMo's recipes save it beside the state

    def __init__(
        self,
        command: Command,
        form: Callable[[Record], Batch] = hugging_face,
        *,
        mask_repeated: bool = False,
    ) -> None:
        self.form = form
        self.mask_repeated = mask_repeated
        self._stages = stages_of(command)
        tools = [os.path.basename(words[0]) for words in self._stages]
        self._packer = tools.index("pack-collate") if "pack-collate" in tools else None
        options = step_options([] if self._packer is None else self._stages[self._packer][1:])
        self.dp_size: int = options.dp_size
        self.dp_rank: int = options.dp_rank
        self.batches_per_step: int = options.batches_per_step
        self.skip_steps: int = options.skip_steps
        self._balance = f"{options.balance} {options.balance_length}".strip()
        self._first = Place(max(self.skip_steps, step_of(options.resume)), resume=options.resume)
        self._reset()

    def _reset(self) -> None:
        self._place = self._first
        self._at_end = False
        self._restored: Place | None = None  # the place that a StatefulDataLoader has loaded
        self._shared_state = SharedState()

    def fresh_copy(self, form: Callable[[Record], Batch]) -> "Batches":
        """The same records in another form, unmasked, from the start and with their own place."""
        other = copy.copy(self)
        other.form, other.mask_repeated = form, False
        other._reset()
        return other

    @property
    def _shared(self) -> SharedState:
        self._shared_state.unshare()
        return self._shared_state

    def __iter__(self) -> Iterator[Batch]:
        """A pass begins when its first batch is asked for; an unused iterator loses no place."""
        if (worker := get_worker_info()) and worker.id > 0:
            return iter(())  # each would only repeat the first worker's batches
        restored, self._restored = self._restored, None
        if self._at_end or in_stateful_dataloader():
            self._place = self._next_start() if restored is None else restored
        return self._pass(restored)

    def _next_start(self) -> Place:
        shared = self._shared
        return self._first if shared.resumed_load == shared.loads else shared.loaded_place

    def _pass(self, restored: Place | None) -> Iterator[Batch]:
        shared, in_worker = self._shared, get_worker_info() is not None
        if in_worker:
            exit_with_parent(os.getpid())
        load = int(shared.loads)
        start = self._next_start() if restored is None else restored
        if restored is None and shared.resumed_load == load != shared.finished_load:
            shared.finished_load.fill_(load)
            warnings.warn(
                "the resumed pass was left before its end, so this one starts from the beginning; "
                "to resume, call load_state_dict again",
                stacklevel=2,
            )
        shared.worker_has_read.fill_(in_worker)
        self._place, self._at_end = start, False
        with contextlib.closing(self._records(start)) as records:
            for count, (record, place) in enumerate(records, 1):
                masked = self.mask_repeated and record.meta.get("repeated")
                batch = self.form(without_loss(record) if masked else record)
                if int(shared.loads) != load:
                    report_late_load(in_worker)
                elif count == (MAX_PREFETCH + 1 if in_worker else 1):
                    shared.resumed_load.fill_(load)
                self._place = place
                yield batch
        if shared.loads == load:
            shared.resumed_load.fill_(load)
            shared.finished_load.fill_(load)
        self._at_end = True

    def _records(self, start: Place) -> Generator[tuple[Record, Place], None, None]:
        """Each record after start, and the place after it."""
        stages, place = list(self._stages), Place()
        if self._packer is not None:
            options = ["--resume", start.resume] if start.resume else []
            options += ["--skip-steps", str(0 if start.is_at_mark else start.step)]
            options += ["--allow-copies"] if self._shared.allows_copies else []
            stages[self._packer] = with_options(stages[self._packer], *options)
            place = Place(start.step, resume=start.resume)
        with contextlib.closing(read_from(stages)) as records:
            wanted = self._records_after(records, place, start)
            try:
                first = list(itertools.islice(wanted, 1))
            except PipelineError as error:
                if start == self._first:
                    raise
                raise PipelineError(
                    f"cannot resume after step {start.step}: {error}. A state holds only for the "
                    "data and the packing options with which it was saved"
                ) from None
            yield from itertools.chain(first, wanted)

    def _records_after(
        self, records: Iterator[Record], place: Place, start: Place
    ) -> Iterator[tuple[Record, Place]]:
        """Counts the records, which begin at place, and leaves out those up to start."""
        for record in records:
            step = place.step + 1
            if self._packer is not None and record.meta.get("step", step) != step:
                raise PipelineError(
                    f"got a batch of step {record.meta['step']} in step {step}: "
                    "the stages after pack-collate must write one record for each they read"
                )
            place = place.after(record.meta.get("resume", ""), self.batches_per_step)
            if place.position > start.position:
                yield record, place
            elif place.position == start.position and start.last_mark not in ("", place.last_mark):
                raise PipelineError("the last batch before the place is not the one that was taken")
        if place.position < start.position:
            raise PipelineError(f"the batches end after step {place.step}")

    def state_dict(self) -> dict[str, Any]:
        """The place after the last batch taken, as numbers and strings under the same keys always."""
        if self._shared.worker_has_read and not get_worker_info():
            raise RuntimeError(
                "a DataLoader's worker reads ahead, so the place is unknown here; use no workers, "
                'or resume with load_state_dict({"step": FINISHED_STEPS})'
            )
        version = 1 if self._shared.allows_copies else STATE_VERSION
        return self._place._asdict() | {"version": version} | self._step_options()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Makes the next pass resume from the state. Only "step" is required."""
        place = self._place_of(state)
        self._follow_version(state)
        self._place, self._at_end = place, False
        if in_stateful_dataloader():
            self._restored = place
        else:
            self._shared.loaded_place = place
            self._shared.loads.add_(1)
        self._shared.worker_has_read.zero_()

    def _place_of(self, state: Mapping[str, Any]) -> Place:
        """Refuses a state that would repeat or lose batches of this pipeline."""
        mark = state.get("resume") or self._first.resume
        place = Place(state["step"], state.get("batches", 0), mark, state.get("last_mark", ""))
        if place.step < step_of(mark):
            raise ValueError(f"the state's step {place.step} lies before the mark {mark}")
        if self._packer is None or not place.is_at_mark:
            self._require_same_steps(state)
        steps, batches = divmod(place.batches, self.batches_per_step)
        return place._replace(step=int(place.step + steps), batches=int(batches))

    def _require_same_steps(self, state: Mapping[str, Any]) -> None:
        if "dp_size" in state:  # states were saved without this key before there was --balance
            state = {"balance": "none", **state}
        for name, ours in self._step_options().items():
            if state.get(name, ours) != ours:
                why = "lies within a step" if state.get("batches") else "has no mark to resume from"
                raise ValueError(
                    f"the state is for {name} {state[name]}, but the pipeline has {ours}, and the "
                    f"state {why}. Resume as it was saved; a state from the end of a later step of "
                    "pack-collate then loads at any size"
                )

    def _follow_version(self, state: Mapping[str, Any]) -> None:
        """A state without a version is the first release's, unless it was written by hand."""
        version = state.get("version", 1 if "dp_size" in state else STATE_VERSION)
        if not 1 <= version <= STATE_VERSION:
            raise ValueError(f"the state has version {version}, which needs a newer trainpipe")
        self._shared.allows_copies.fill_(version == 1)
        if version == 1:
            warnings.warn(
                "this run began with trainpipe's first release, in whose order copies of a "
                "document may share a batch; "
                + (
                    "it resumes in that order, by pack-collate --allow-copies"
                    if self._packer is not None
                    else "if a stage runs pack-collate, give that --allow-copies to keep the order"
                ),
                stacklevel=3,
            )

    def set_epoch(self, epoch: int) -> None:
        """Every pass is the same. This exists because Accelerate's loaders call it first."""
        ranks = torch.distributed.get_world_size() if torch.distributed.is_initialized() else 1
        caller = sys._getframe(1).f_globals.get("__name__", "")
        if caller.startswith("accelerate.") and max(ranks, self.dp_size) > 1:
            raise RuntimeError(
                "Accelerate would deal these batches to the ranks again, and lose some; iterate "
                "over them without a DataLoader, or use trainpipe.trainer.Trainer"
            )

    def _step_options(self) -> dict[str, Any]:
        return {
            "dp_size": self.dp_size,
            "batches_per_step": self.batches_per_step,
            "balance": self._balance,
        }


def in_stateful_dataloader() -> bool:
    """Whether torchdata's loader is the caller. A state that it loads holds for one iterator, used
    or not: after a state from the end of a pass it drops one unused, to start the next pass."""
    frames = traceback.walk_stack(sys._getframe())
    modules = (frame.f_globals.get("__name__", "") for frame, _ in frames)
    return any(module.startswith("torchdata.stateful_dataloader") for module in modules)


def report_late_load(in_worker: bool) -> None:
    message = "load_state_dict came after this pass had begun; call iter() again to resume"
    if in_worker:  # not a warning: that would show even if the loop never uses this iterator again
        raise RuntimeError(message)
    warnings.warn(message, stacklevel=3)


@functools.cache
def exit_with_parent(worker_pid: int) -> None:
    """torch's worker notices its parent's death only between batches, and a resume may take hours
    to yield one. The cache makes this start one thread for each worker."""

    def watch() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=watch, name=f"trainpipe-{worker_pid}", daemon=True).start()


def step_options(words: list[str]) -> argparse.Namespace:
    """The options of pack-collate that say which batches make a rank's step, and which is first."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    defaults = {
        "--dp-size": 1,
        "--dp-rank": 0,
        "--batches-per-step": 1,
        "--balance": "none",
        "--balance-length": "",
        "--skip-steps": 0,
        "--resume": "",
    }
    for name, default in defaults.items():
        parser.add_argument(name, type=type(default), default=default)
    return parser.parse_known_args(words)[0]


def with_options(words: list[str], *options: str) -> list[str]:
    """Puts options last, where they override earlier ones."""
    end = words.index("--") if "--" in words else len(words)
    return [*words[:end], *options, *words[end:]]
