"""The row feed/start: how long one rank of a large run waits for its first batch, and after a
resume near the end, beside the time in which Megatron-Core builds its indexes of the same files."""

import json
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import marks
import workloads
from harness import SCRATCH, Command, Table, agree, report, stats, tool

RANKS, MAX_TOKENS = 512, 8192
SHARDS = [10, 1000]
MEMORY = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
# On 1000 shards Megatron takes minutes, 12 GB of memory, and 8 GB of temporary files.
MEGATRON_SHARDS = [10, 100, 1000] if MEMORY > 20e9 else [10, 100]
TOKENS_LEFT = 200_000_000  # after the mark
ROUNDS = 5


def pack(blend: Path, *flags: object) -> Command:
    sizes = ["--max-tokens", MAX_TOKENS, "--dp-size", RANKS, "--dp-rank", 3]
    return tool("pack-collate", "--blend", blend, "--strategy", "best-fit", *sizes, *flags)


def first_batch(command: Command) -> tuple[float, int, Any]:
    """The seconds until the first batch is read, the peak resident bytes by then, and its meta."""
    start = time.perf_counter()
    with subprocess.Popen([*command, "--quiet"], stdout=subprocess.PIPE) as process:
        assert process.stdout
        entries = json.loads(process.stdout.read(int.from_bytes(process.stdout.read(8), "little")))
        meta = json.loads(entries.pop("__metadata__")["meta"])
        process.stdout.read(max(entry["data_offsets"][1] for entry in entries.values()))
        seconds = time.perf_counter() - start
        [kib] = re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())
        process.terminate()
    return seconds, int(kib) * 1024, meta


def planned_tokens(blend: Path) -> int:
    """The feed ends with a whole document, so this is a place between two."""
    return int(report(tool("doc-mix", "--blend", blend, "--plan"))["tokens"])


def late_mark(folder: Path, tokens: int) -> str:
    """A mark near the end of the feed, as if a run had got there. Checks what is left after it."""
    blend = workloads.blend(folder, tokens)
    done = planned_tokens(workloads.blend(folder, tokens - TOKENS_LEFT))
    step = done // (RANKS * MAX_TOKENS)
    mark = marks.moved(first_batch(pack(blend))[2]["resume"], step, done)
    left, read = planned_tokens(blend) - done, stats(pack(blend, "--resume", mark))["tokens_in"]
    agree(read == left, f"{read} tokens after the mark, not {left}")
    agree(first_batch(pack(blend, "--resume", mark))[2]["step"] == step + 1, "the resumed step")
    return mark


def cells(seconds: float, resident: int) -> list[str]:
    return [f"{seconds:.3f} s", f"{resident / 1e6:.0f} MB"]


def ours(files: list[Path], shards: int) -> list[str]:
    folder, tokens = workloads.links(files, shards), shards * workloads.SHARD_TOKENS
    line = []
    for flags in [], ["--resume", late_mark(folder, tokens)]:
        runs = [first_batch(pack(workloads.blend(folder, tokens), *flags)) for _ in range(ROUNDS)]
        line += cells(min(run[0] for run in runs), max(run[1] for run in runs))
    return line


def megatron(shards: int) -> list[str]:
    """The first run builds the indexes, and the second finds them in the cache, as a resume does."""
    folder = workloads.links(workloads.megatron_shard(), shards)
    samples = shards * workloads.SHARD_TOKENS // MAX_TOKENS
    peer = [sys.executable, str(Path(__file__).with_name("megatron_peer.py")), str(folder)]
    with tempfile.TemporaryDirectory(dir=SCRATCH) as cache:
        runs = [report([*peer, cache, str(MAX_TOKENS), str(samples)]) for _ in range(2)]
        size = sum(path.stat().st_size for path in Path(cache).iterdir())
    agree(runs[0]["samples"] >= samples, f"Megatron has {runs[0]['samples']} of {samples} samples")
    first, resume = (cells(run["seconds"], run["resident"]) for run in runs)
    return [*first, *resume, f"{size / 1e6:.0f} MB"]


def start() -> Table:
    formats = {".bin and .idx": workloads.megatron_shard(), ".tps": [workloads.stream_shard()]}
    lines = [["", "shards", "first batch", "RSS", "resume", "RSS", "index built"]]
    for name, files in formats.items():
        lines += [[f"ours, {name}", str(n), *ours(files, n), "none"] for n in SHARDS]
    lines += [["Megatron-Core", str(n), *megatron(n)] for n in MEGATRON_SHARDS]
    return Table(
        f"rank 3 of {RANKS}, best-fit; a shard is a link to one file of 10^9 tokens",
        lines,
        [
            f"ours: the whole process, best of {ROUNDS}; it resumes {TOKENS_LEFT:,} tokens from the end",
            "Megatron-Core: a BlendedDataset of a GPTDataset for each shard, to its first sample, once",
            "its imports are not counted, and it resumes from the index that it built",
        ],
    )
