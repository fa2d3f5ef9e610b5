"""The inputs. Each is made on first use, from a fixed seed, and kept in TRAINPIPE_SCRATCH."""

import functools
import json
import math
import struct
from collections.abc import Callable
from pathlib import Path

from harness import SCRATCH, Command, run, sample, tool

GPT2_VOCABULARY = 50257
LLAMA_VOCABULARY = 49152
SHARD_TOKENS = 10**9
MASK_REPEATS = 10
MASK_BUDGET = 16384
MASK_FLAGS = ("--max-tokens", MASK_BUDGET, "--objective", "mlm")
EMBEDDING = "model.embed_tokens.weight"


def kept(name: str) -> Callable[[Callable[[Path], None]], Callable[[], Path]]:
    """Turns a function that writes a file into one that returns its path, writing it once."""

    def decorate(write: Callable[[Path], None]) -> Callable[[], Path]:
        @functools.wraps(write)
        def path() -> Path:
            whole = SCRATCH / name
            if not whole.exists():
                SCRATCH.mkdir(parents=True, exist_ok=True)
                partial = SCRATCH / f"partial-{name}"
                write(partial)
                partial.rename(whole)
            return whole

        return path

    return decorate


def tenfold(command: Command) -> list[Command]:
    """The command, with its last argument replaced by one file that holds those lines ten times."""

    @kept(f"tenfold-{Path(command[-1]).name}")
    def repeated(path: Path) -> None:
        run(["cat", *command[-1:] * 10], output=path)

    return [[*command[:-1], str(repeated())]]


@kept("pack.jsonl")
def documents(path: Path) -> None:
    """60,000 documents: lengths lognormal(5.7, 0.9) within 8..4096, ids log-uniform."""
    import numpy as np
    import orjson

    random = np.random.default_rng(0)
    with open(path, "wb") as file:
        for length in random.lognormal(5.7, 0.9, 60_000).clip(8, 4096).astype(int):
            ids = np.exp(random.uniform(0, math.log(GPT2_VOCABULARY), length)).astype(int)
            file.write(orjson.dumps({"input_ids": ids.tolist()}) + b"\n")


@kept("feed.tps")
def stream(path: Path) -> None:
    """Those documents four times, as a tensor stream: several of best-fit's buffers."""
    run(tool("tensor-cat", *[documents()] * 4), output=path)


@kept("shard.idx")
def shard_index(path: Path) -> None:
    """Megatron's index of SHARD_TOKENS uint16 ids, in documents of lengths lognormal(6.5, 1.5)."""
    import numpy as np

    lengths = np.ceil(np.random.default_rng(0).lognormal(6.5, 1.5, SHARD_TOKENS // 1000))
    bounds = np.unique(np.minimum(np.cumsum([0, *lengths]), SHARD_TOKENS)).astype("<i8")
    count = len(bounds) - 1
    header = struct.pack("<9sQBQQ", b"MMIDIDX", 1, 8, count, count + 1)  # 8 stands for uint16
    arrays = np.diff(bounds).astype("<i4"), 2 * bounds[:-1], np.arange(count + 1, dtype="<i8")
    path.write_bytes(header + b"".join(array.tobytes() for array in arrays))


@kept("shard.bin")
def shard_ids(path: Path) -> None:
    """A sparse file: every id is 0."""
    with open(path, "wb") as file:
        file.truncate(2 * SHARD_TOKENS)


def megatron_shard() -> list[Path]:
    return [shard_index(), shard_ids()]


@kept("shard.tps")
def stream_shard(path: Path) -> None:
    """The same documents as a tensor stream."""
    run(tool("tensor-cat", "-o", path, megatron_shard()[0]))


def links(files: list[Path], count: int) -> Path:
    """A folder of so many shards, each of which is a link to each of the files."""

    @kept(f"links-{count}-{files[0].suffix[1:]}")
    def folder(path: Path) -> None:
        path.mkdir()
        for number in range(count):
            for file in files:
                (path / f"{number:04}{file.suffix}").symlink_to(f"../{file.name}")

    return folder()


def blend(folder: Path, tokens: int) -> Path:
    """A blend of so many tokens, whose one source is a folder of links."""
    path = SCRATCH / f"{folder.name}-{tokens}.json"
    sources = {"web": {"files": [folder.name]}}
    path.write_text(json.dumps({"seed": 1, "tokens": tokens, "sources": sources}))
    return path


@kept("mask.jsonl")
def proteins(path: Path) -> None:
    """The UniRef90 sample ten times, as ESM-2 ids in JSON lines."""
    files = [sample("uniref90.fasta.gz")] * MASK_REPEATS
    run(tool("tok-encode", "--tokenizer", "esm2", "--json", *files), output=path)


@kept("batches.tps")
def batches(path: Path) -> None:
    """What the mask row writes."""
    run(tool("pack-collate", *MASK_FLAGS, proteins()), output=path)


@kept("tev.safetensors")
def embedding(path: Path) -> None:
    """A bf16 embedding of Llama 3 8B's shape, normal(0, 0.02)."""
    import torch
    from safetensors.torch import save_file

    weight = torch.empty(128256, 4096, dtype=torch.bfloat16)
    weight.normal_(0, 0.02, generator=torch.Generator().manual_seed(0))
    save_file({EMBEDDING: weight}, path)


@kept("score.safetensors")
def logits(path: Path) -> None:
    """bf16 logits [4096, 50257], normal(0, 3). All are scored, against labels drawn from them."""
    import torch
    from safetensors.torch import save_file

    random = torch.Generator().manual_seed(0)
    values = torch.empty(4096, GPT2_VOCABULARY, dtype=torch.bfloat16)
    values.normal_(0, 3, generator=random)
    labels = [
        torch.multinomial(rows.float().softmax(-1), 1, generator=random)
        for rows in torch.split(values, 256)
    ]
    tensors = {"logits": values, "shift_labels": torch.cat(labels).flatten()}
    save_file(tensors, path, {"meta": json.dumps({"objective": "causal"})})


@kept("llama-135m")
def llama(path: Path) -> None:
    """A Llama of SmolLM2-135M's shape, with random bf16 weights."""
    import torch
    from transformers import LlamaConfig, LlamaForCausalLM

    torch.manual_seed(0)
    config = LlamaConfig(
        vocab_size=LLAMA_VOCABULARY,
        hidden_size=576,
        intermediate_size=1536,
        num_hidden_layers=30,
        num_attention_heads=9,
        num_key_value_heads=3,
        max_position_embeddings=8192,
        tie_word_embeddings=True,
    )
    LlamaForCausalLM(config).to(torch.bfloat16).save_pretrained(path)


@kept("long-sequence.jsonl")
def long_sequence(path: Path) -> None:
    """One document of 4096 uniform ids."""
    import numpy as np

    path.write_text(
        json.dumps(np.random.default_rng(0).integers(LLAMA_VOCABULARY, size=4096).tolist()) + "\n"
    )


def passages(count: int = 8) -> Path:
    """Documents of 512 uniform ids. All differ, as val-eval computes a shared prefix only once."""

    @kept(f"passages-{count}.jsonl")
    def write(path: Path) -> None:
        import numpy as np

        rows = np.random.default_rng(0).integers(LLAMA_VOCABULARY, size=(count, 512))
        path.write_text("".join(json.dumps(row.tolist()) + "\n" for row in rows))

    return write()
