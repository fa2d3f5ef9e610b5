"""A place between two batches of a rank, from which a pipeline can resume."""

import re
from typing import NamedTuple


class Place(NamedTuple):
    step: int = 0  # the steps that are finished
    batches: int = 0  # those taken since
    resume: str = ""  # the mark of the last finished step whose mark is known
    last_mark: str = ""  # the mark of the last batch taken, which is that of its step's end

    def after(self, mark: str, batches_per_step: int) -> "Place":
        """The place after one more batch, which had that mark, or none."""
        if self.batches + 1 < batches_per_step:
            return Place(self.step, self.batches + 1, self.resume, mark)
        return Place(self.step + 1, 0, mark or self.resume, mark)

    @property
    def position(self) -> tuple[int, int]:
        """For telling which of two places comes first."""
        return self.step, self.batches

    @property
    def is_at_mark(self) -> bool:
        """Whether the mark alone says where this is. Else the place depends on the step's size."""
        return not self.batches and self.step == step_of(self.resume)


def step_of(mark: str) -> int:
    """The step whose end a mark names; 0 for no mark."""
    if not mark:
        return 0
    if not (found := re.fullmatch(r"step(\d{1,19})-[\w-]{1,256}", mark, re.ASCII)):
        raise ValueError(f"{mark!r} is no resume mark; a batch has its mark in meta.resume")
    return int(found[1])
