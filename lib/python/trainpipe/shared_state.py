"""What a dataset and its copies in a DataLoader's workers tell each other, in shared memory."""

import json
import os
import weakref

import torch
from torch.utils.data import get_worker_info

from .place import Place

COUNTERS = 5
PLACE_CHARACTERS = 1024  # of JSON, with room for two marks


class SharedState:
    """Counters and a place that one process, the owner, shares with its workers."""

    def __init__(self, values: torch.Tensor | None = None, owner_pid: int | None = None) -> None:
        if values is None:
            values = torch.zeros(COUNTERS + PLACE_CHARACTERS, dtype=torch.int64)
        self._share(values)
        self._owner_pid = owner_pid or os.getpid()
        INSTANCES.add(self)

    def _share(self, values: torch.Tensor) -> None:
        self._values = values.share_memory_()  # type: ignore[no-untyped-call, unused-ignore]
        # The calls of load_state_dict are numbered from 1.
        (
            self.loads,  # the number of the last call
            self.resumed_load,  # the last call from whose place the training loop has resumed
            self.finished_load,  # the last call whose resumed pass is over
            self.worker_has_read,  # 1 if a worker began the last pass, and nothing is loaded since
            self.allows_copies,  # 1 if the last state is of a run that the first release began
        ) = self._values[:COUNTERS]

    @property
    def loaded_place(self) -> Place:
        """The place of the last call of load_state_dict."""
        return Place(*json.loads(bytes(self._values[COUNTERS:].tolist())))

    @loaded_place.setter
    def loaded_place(self, place: Place) -> None:
        text = json.dumps(place).ljust(PLACE_CHARACTERS)
        self._values[COUNTERS:] = torch.tensor(list(text.encode()))

    def unshare(self) -> None:
        """A child process that is no worker, such as another rank, gets counters of its own."""
        if self._owner_pid != os.getpid() and not get_worker_info():
            self._share(self._values.clone())
            self._owner_pid = os.getpid()

    def __reduce__(self) -> tuple[type["SharedState"], tuple[torch.Tensor, int]]:
        self.unshare()  # before a worker is spawned
        return SharedState, (self._values, self._owner_pid)


def unshare_all() -> None:
    """Runs before a fork: a rank's workers must get the rank's counters, not its launcher's."""
    for state in list(INSTANCES):
        state.unshare()


INSTANCES: weakref.WeakSet[SharedState] = weakref.WeakSet()
os.register_at_fork(before=unshare_all)
