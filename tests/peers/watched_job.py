"""watched_job.py LOG FATAL_STEP SCRIPT ARGUMENT...: runs a script that uses Trainer.

Each batch that reaches the model is a JSON line in LOG.RANK. In FATAL_STEP the rank gets SIGKILL.
"""

import json
import os
import runpy
import signal
import sys
from typing import Any

import transformers

log, fatal_step, *sys.argv = sys.argv[1:]
training_step = transformers.Trainer.training_step


def watched_step(trainer: Any, model: Any, batch: Any, *args: Any) -> Any:
    step = trainer.state.global_step + 1
    line = {
        name: batch[name].flatten().tolist() for name in ("input_ids", "labels", "position_ids")
    }
    with open(f"{log}.{trainer.args.process_index}", "a") as file:
        print(json.dumps(line | {"step": step}), file=file)
    if step == int(fatal_step):
        os.kill(os.getpid(), signal.SIGKILL)
    return training_step(trainer, model, batch, *args)


transformers.Trainer.training_step = watched_step  # type: ignore[method-assign, assignment, unused-ignore]
runpy.run_path(sys.argv[0], run_name="__main__")
