"""val-eval --protocol pseudo and variants.mk, against transformers on the real ESM-2."""

import csv
import subprocess

import pytest
import torch
from huggingface_hub import snapshot_download
from masked_marginals import marginals, variant_score
from tools import ROOT, from_lines, report, run
from transformers import AutoModelForMaskedLM, AutoTokenizer

ESM2 = "facebook/esm2_t6_8M_UR50D"


@pytest.fixture(scope="module")
def esm2():
    folder = snapshot_download(ESM2, allow_patterns=["*.json", "*.txt", "model.safetensors"])
    model = AutoModelForMaskedLM.from_pretrained(folder)
    return folder, model, AutoTokenizer.from_pretrained(folder)


@pytest.mark.parametrize("max_length", [1024, 41])
def test_marginals_and_pseudo_perplexity(esm2, proteins, max_length):
    folder, model, tokenizer = esm2
    chosen = [protein for protein in proteins if 50 <= len(protein) <= 90][:2]
    fasta = "".join(f">p{i}\n{protein}\n" for i, protein in enumerate(chosen)).encode()
    documents = run("tok-encode", "--tokenizer", folder, "--keep", "name", stdin=fasta)
    job = ["val-eval", "--model", folder, "--protocol", "pseudo", "--max-length", max_length]
    output = run(*job, "--per-token", "--log-probs", stdin=documents)
    lines, losses = from_lines(output), []
    for i, ids in enumerate(tokenizer(chosen)["input_ids"]):
        places = list(range(1, len(ids) - 1))
        want = marginals(model, ids, places, tokenizer.mask_token_id, max_length, batch_size=16)
        ours = [line for line in lines if line["name"] == f"p{i}"]
        assert [line["offset"] for line in ours] == places
        got = torch.tensor([line["log_probs"] for line in ours])
        torch.testing.assert_close(got, want, atol=1e-3, rtol=0)
        losses.append(-want[range(len(places)), ids[1:-1]])
    perplexity = float(torch.cat(losses).mean().exp())
    assert report(*job, stdin=documents)["perplexity"] == pytest.approx(perplexity, abs=1e-3)


def test_variants_of_a_short_and_a_long_protein(esm2, proteins, tmp_path):
    folder, model, tokenizer = esm2
    chosen = {"short": next(p for p in proteins if 100 < len(p) < 200)}
    chosen["long"] = next(p for p in proteins if len(p) > 1500)
    (tmp_path / "in.fasta").write_text("".join(f">{name}\n{p}\n" for name, p in chosen.items()))
    rows = [
        (name, ":".join(f"{protein[at - 1]}{at}{to}" for at, to in changes))
        for name, protein in chosen.items()
        for changes in [[(1, "W")], [(len(protein) // 2, "P"), (len(protein), "D")]]
    ]
    (tmp_path / "in.csv").write_text("id,mutant\n" + "".join(f"{n},{m}\n" for n, m in rows))
    settings = [f"MODEL={folder}", "FASTA=in.fasta", "CSV=in.csv", "PROTEIN_COLUMN=id"]
    makefile = ROOT / "man/examples/variants.mk"
    subprocess.run(["make", "-f", makefile, *settings], cwd=tmp_path, check=True)
    with open(tmp_path / "variant-scores/scores.csv") as file:
        got = [float(row["score"]) for row in csv.DictReader(file)]
    context = model.config.max_position_embeddings
    want = [variant_score(model, tokenizer, chosen[name], m, context) for name, m in rows]
    assert got == pytest.approx(want, abs=1e-3)
