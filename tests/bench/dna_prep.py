"""The rows of dna-prep: `cat dna.tps | dna-prep | cat`, against cat in its place."""

import gzip
from pathlib import Path

import torch
from harness import Job, agree, processes, records, run, sample, tool
from workloads import kept

BASES = 250_000_000
MASKS = ["--reverse-complement", "1", "--mask-tags", "--acgt-only"]
FLAGS = {"masks": MASKS, "weights": [*MASKS, "--lowercase-weight", "0.1", "--uppercase", "labels"]}


@kept("chromosome.tps")
def chromosome(path: Path) -> None:
    """The metagenomes end to end, repeated. Half of the lines are lower case, as in a soft-masked
    human chromosome."""
    lines = gzip.decompress(sample("metagenomes.fasta.gz").read_bytes()).splitlines()
    bases = b"".join(
        line.lower() if n // 5 % 2 else line for n, line in enumerate(lines) if line[:1] != b">"
    )
    fasta = path.with_suffix(".fasta")
    fasta.write_bytes(b">chromosome\n" + (bases * (BASES // len(bases) + 1))[:BASES] + b"\n")
    run(tool("tok-encode", "--tokenizer", "bytes", "--eos", fasta), output=path)
    fasta.unlink()


@kept("windows.tps")
def windows(path: Path) -> None:
    run(tool("doc-mix", "--split", 8192, "--wrap", chromosome()), output=path)


INPUTS = {"windows": windows, "chromosome": chromosome}


def job(shape: str, work: str) -> Job:
    path = INPUTS[shape]()
    command = tool("dna-prep", *FLAGS[work])
    before, after = torch.zeros(2, 128, dtype=torch.int64)
    for docs in records(tool("tensor-cat", path)):
        before += torch.bincount(docs["input_ids"], minlength=128)
    scored = written = 0
    for docs in records([*command, str(path)]):
        after += torch.bincount(docs["input_ids"], minlength=128)
        scored += int(docs["loss_mask"].count_nonzero())
        written += sum(tensor.nbytes for tensor in docs.values())
    bases, complements = list(b"ACGTacgt"), list(b"TGCAtgca")
    agree(torch.equal(before[bases], after[complements]), "the bases are not complemented")
    agree(scored == before[bases].sum(), "the mask does not keep ACGT alone")
    size = path.stat().st_size
    source, cat = ["cat", str(path)], ["cat"]
    return Job(
        size,
        [source, command, cat],
        [
            processes("cat in its place", size, source, cat, cat, target=0.5),
            processes("tensor-cat in its place", size, source, tool("tensor-cat"), cat),
        ],
        [f"{' '.join(FLAGS[work])}; it writes {written / size:.2f} times the bytes that it reads"],
    )
