"""The row marginals: all masked marginals of some proteins, beside transformers."""

import gzip
import json
import sys

import torch
from harness import ROOT, SCRATCH, Job, agree, call, run, sample, tool
from huggingface_hub import snapshot_download
from transformers import AutoModelForMaskedLM, AutoTokenizer

sys.path.append(str(ROOT / "tests/peers"))
import masked_marginals

MODEL = "facebook/esm2_t6_8M_UR50D"
PROTEINS, RESIDUES, BATCH_SIZE = 4, 130, 16


def marginals() -> Job:
    with gzip.open(sample("uniref90.fasta.gz"), "rt") as file:
        proteins = ["".join(record.split("\n")[1:]) for record in file.read().split("\n>")]
    proteins = [protein[:RESIDUES] for protein in proteins if len(protein) >= RESIDUES][:PROTEINS]
    folder = snapshot_download(MODEL, allow_patterns=["*.json", "*.txt", "model.safetensors"])
    SCRATCH.mkdir(parents=True, exist_ok=True)
    fasta, documents, lines = (SCRATCH / f"marginals.{end}" for end in ["fasta", "tps", "jsonl"])
    fasta.write_text("".join(f">{i}\n{protein}\n" for i, protein in enumerate(proteins)))
    run(tool("tok-encode", "--tokenizer", folder, fasta), output=documents)
    flags = ["--device", "cpu", "--protocol", "pseudo", "--per-token", "--log-probs"]
    score = tool("val-eval", "--model", folder, *flags, documents)

    model = AutoModelForMaskedLM.from_pretrained(folder)
    tokenizer = AutoTokenizer.from_pretrained(folder)
    encoded, places = tokenizer(proteins)["input_ids"], list(range(1, RESIDUES + 1))

    def theirs(batch_size: int) -> torch.Tensor:
        options = {"mask_id": tokenizer.mask_token_id, "batch_size": batch_size}
        return torch.cat([masked_marginals.marginals(model, p, places, **options) for p in encoded])

    run(score, output=lines)
    ours = torch.tensor([json.loads(line)["log_probs"] for line in lines.read_text().splitlines()])
    error = float((ours - theirs(BATCH_SIZE)).abs().max())
    agree(error < 1e-3, f"the log-probabilities differ by {error}")
    masked = PROTEINS * RESIDUES
    return Job(
        masked,
        [score],
        [
            call("transformers, a position at a time", masked, lambda: theirs(1), target=2),
            call(f"transformers, batches of {BATCH_SIZE}", masked, lambda: theirs(BATCH_SIZE)),
        ],
        [
            f"masked tokens of {PROTEINS} proteins of {RESIDUES} residues; they differ by {error:.0e}"
        ],
    )
