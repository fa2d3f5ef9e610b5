"""megatron_peer.py FOLDER CACHE SEQ_LENGTH SAMPLES: times Megatron-Core's start on the files there.

Prints a JSON line. It is a process of its own so that its memory can be told.
"""

import json
import re
import resource
import sys
import time
import warnings
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import torch

warnings.simplefilter("ignore")  # of the GPU libraries that are missing
# Importing megatron.core names torch.jit.script, which the pinned torch lacks. Nothing here calls it.
with mock.patch.object(torch.jit, "script", lambda function: function, create=True):
    from megatron.core.datasets.blended_megatron_dataset_builder import (
        BlendedMegatronDatasetBuilder,
    )
    from megatron.core.datasets.gpt_dataset import GPTDataset, GPTDatasetConfig


def memory(name: str) -> int:
    [kib] = re.findall(rf"{name}:\s*(\d+)", Path("/proc/self/status").read_text())
    return int(kib) * 1024


def main(folder: str, cache: str, seq_length: str, samples: str) -> None:
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))  # it keeps all open
    torch.distributed.init_process_group(
        "gloo", store=torch.distributed.HashStore(), rank=0, world_size=1
    )
    prefixes = [str(path.with_suffix("")) for path in sorted(Path(folder).glob("*.idx"))]
    config = GPTDatasetConfig(
        random_seed=1,
        sequence_length=int(seq_length),
        blend=(prefixes, [1.0] * len(prefixes)),
        split="1,0,0",
        path_to_cache=cache,
        tokenizer=SimpleNamespace(vocab_size=50257, eod=0, pad=None, unique_identifiers={}),
        reset_position_ids=False,
        reset_attention_mask=False,
        eod_mask_loss=False,
        create_attention_mask=False,
    )
    imported, start = memory("VmRSS"), time.perf_counter()
    sizes = [int(samples), 0, 0]
    dataset = BlendedMegatronDatasetBuilder(GPTDataset, sizes, lambda: True, config).build()[0]
    dataset[0]
    seconds, resident = time.perf_counter() - start, memory("VmHWM") - imported
    print(json.dumps({"seconds": seconds, "resident": resident, "samples": len(dataset)}))


if __name__ == "__main__":
    main(*sys.argv[1:])
