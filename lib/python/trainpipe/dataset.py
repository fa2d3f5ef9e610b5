"""A pipeline as a torch dataset that can resume."""

import argparse
import contextlib
import os
import sys
from collections.abc import Callable, Iterator, Mapping

import torch
from torch.utils.data import IterableDataset, get_worker_info

from .forms import Batch, hugging_face
from .frame import Record
from .pipeline import Command, PipelineError, read_from, stages_of


class Batches(IterableDataset[Batch]):  # type: ignore[misc, unused-ignore]
    """The batches that a pipeline writes, each put in a form. Every pass runs it anew.

    The stages work ahead in their own processes, so this needs no DataLoader. It bears one that has
    batch_size=None.
    """

    def __init__(self, command: Command, form: Callable[[Record], Batch] = hugging_face) -> None:
        self.form = form
        self._stages = stages_of(command)
        tools = [os.path.basename(words[0]) for words in self._stages]
        self._packer = tools.index("pack-collate") if "pack-collate" in tools else None
        options = dealing([] if self._packer is None else self._stages[self._packer][1:])
        self.dp_size: int = options.dp_size
        self.batches_per_step: int = options.batches_per_step
        self.skip_steps: int = options.skip_steps
        self._first = self.skip_steps * self.batches_per_step
        self._taken = self._first
        self._resuming = False
        # A DataLoader's worker iterates over a copy. The passes begun by any copy are counted in
        # shared memory, so that each can tell when its own place is out of date.
        self._passes = torch.zeros((), dtype=torch.int64).share_memory_()
        self._known_passes = 0

    def __iter__(self) -> Iterator[Batch]:
        if (worker := get_worker_info()) and worker.id > 0:
            return iter(())  # each would only repeat the first worker's batches
        if not (self._resuming and self._up_to_date()):
            self._taken = self._first
        self._resuming = False
        self._known_passes = int(self._passes.add_(1))
        return self._batches(self._taken)

    def _batches(self, start: int) -> Iterator[Batch]:
        stages, place = list(self._stages), 0
        if self._packer is not None:
            steps = start // self.batches_per_step
            stages[self._packer] = with_options(stages[self._packer], "--skip-steps", str(steps))
            place = steps * self.batches_per_step
        with contextlib.closing(read_from(stages)) as records:
            for record in records:
                step = place // self.batches_per_step + 1
                if self._packer is not None and record.meta.get("step", step) != step:
                    raise PipelineError(
                        f"got a batch of step {record.meta['step']} in step {step}: "
                        "the stages after pack-collate must write one record for each they read"
                    )
                place += 1
                if place > start:
                    self._taken = place
                    yield self.form(record)
        if place < start:
            raise PipelineError(f"cannot resume after {start} batches: there are only {place}")

    def state_dict(self) -> dict[str, int]:
        """The steps that are finished, and the batches taken since."""
        if not self._up_to_date() and not get_worker_info():
            raise RuntimeError(
                "a DataLoader's worker reads ahead, so the place is unknown here; use no workers, "
                'or resume with load_state_dict({"step": FINISHED_STEPS})'
            )
        step, batches = divmod(self._taken, self.batches_per_step)
        return {"step": step, "batches": batches} | self._step_size()

    def load_state_dict(self, state: Mapping[str, int]) -> None:
        """Makes the next pass go on from there. Only "step" is required."""
        for name, ours in self._step_size().items():
            if state.get(name, ours) != ours:
                raise ValueError(
                    f"the state is for {name} {state[name]}, but the pipeline has {ours}"
                )
        self._taken = state["step"] * self.batches_per_step + state.get("batches", 0)
        self._resuming = True
        self._known_passes = int(self._passes)

    def set_epoch(self, epoch: int) -> None:
        """Every pass is the same. This exists because Accelerate's loaders call it first."""
        ranks = torch.distributed.get_world_size() if torch.distributed.is_initialized() else 1
        caller = sys._getframe(1).f_globals.get("__name__", "")
        if caller.startswith("accelerate.") and max(ranks, self.dp_size) > 1:
            raise RuntimeError(
                "Accelerate would deal these batches to the ranks again, and lose some; iterate "
                "over them without a DataLoader, or use trainpipe.trainer.Trainer"
            )

    def _up_to_date(self) -> bool:
        return self._known_passes == int(self._passes)

    def _step_size(self) -> dict[str, int]:
        return {"dp_size": self.dp_size, "batches_per_step": self.batches_per_step}


def dealing(words: list[str]) -> argparse.Namespace:
    """The options of pack-collate that say which batches make a step."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    for name, default in (("--dp-size", 1), ("--batches-per-step", 1), ("--skip-steps", 0)):
        parser.add_argument(name, type=int, default=default)
    return parser.parse_known_args(words)[0]


def with_options(words: list[str], *options: str) -> list[str]:
    """Puts options last, where they override earlier ones."""
    end = words.index("--") if "--" in words else len(words)
    return [*words[:end], *options, *words[end:]]
