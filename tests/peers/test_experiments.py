"""man/examples/training.mk, and Trainer on two ranks."""

import subprocess
import sys

import pytest
import torch
from safetensors.torch import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tools import ROOT, from_lines, records, report, run
from transformers import AutoConfig, AutoModelForCausalLM, set_seed

EXAMPLES = ROOT / "man/examples"
MODEL = EXAMPLES / "tiny/checkpoint-40"
ENCODE = ["--tokenizer=bytes", "--bos", "--lines"]
TEXT = EXAMPLES / "tiny/held-out.txt"


@pytest.fixture(autouse=True)
def one_thread(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")


def make(out, *arguments):
    settings = [f"PYTHON={sys.executable}", f"OUT={out}"]
    subprocess.run(["make", "-f", EXAMPLES / "training.mk", *settings, *arguments], check=True)


def lines(path):
    return from_lines(path.read_text())


def trained_by_hand(steps, batches_per_step):
    """The embedding after the example's training, in a plain loop over one sequence at a time."""
    documents = run("doc-mix", "--seed=42", "--epochs=100", stdin=run("tok-encode", *ENCODE, TEXT))
    flags = ["--max-tokens=256", "--max-length=128", "--strategy=best-fit"]
    batches = records(run("pack-collate", *flags, stdin=documents))
    set_seed(42)
    model = AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(MODEL), dtype="float32")
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3, weight_decay=0)
    for step in range(steps):
        rows = [
            row
            for batch in batches[step * batches_per_step :][:batches_per_step]
            for row in batch["input_ids"].split(batch["cu_seq_lens_q"].diff().tolist(), dim=1)
        ]
        tokens = sum(row.numel() - 1 for row in rows)
        for row in rows:
            model(row, labels=row, num_items_in_batch=tokens).loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
    return model.get_input_embeddings().weight


def assert_embedding(checkpoint, want):
    got = load_file(checkpoint / "model.safetensors")["model.embed_tokens.weight"]
    torch.testing.assert_close(got, want, atol=1e-4, rtol=0)


def test_trainer_learns_and_resumes(tmp_path):
    make(tmp_path, "train", "STEPS=5")
    first = (tmp_path / "run/checkpoint-5/model.safetensors").stat().st_mtime_ns
    make(tmp_path, "train", "STEPS=10")
    assert (tmp_path / "run/checkpoint-5/model.safetensors").stat().st_mtime_ns == first
    assert_embedding(tmp_path / "run/checkpoint-10", trained_by_hand(10, 2))
    losses = {line["step"]: line["loss"] for line in lines(tmp_path / "scores/val.jsonl")}
    assert losses[10] < losses[5] < 5.5


def test_trainer_on_two_ranks_loses_no_batch(tmp_path):
    launch = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    example = [EXAMPLES / "trainer.py", MODEL / "config.json", TEXT, tmp_path, "5"]
    subprocess.run([sys.executable, *launch, "--nproc-per-node=2", *example], check=True)
    assert_embedding(tmp_path / "checkpoint-5", trained_by_hand(5, 4))


def test_live_variance_is_taken_before_each_step(tmp_path):
    make(tmp_path, "tev")
    reports = lines(tmp_path / "live-tev.jsonl")
    start = load_file(MODEL / "model.safetensors")["model.embed_tokens.weight"].double()
    assert reports[0]["tev_mean"] == pytest.approx(start.std(0, correction=0).mean().item())
    assert len({line["tev_mean"] for line in reports}) == len(reports) > 5
    events = EventAccumulator(str(tmp_path / "live-logs")).Reload().Scalars("tev_mean")
    assert [(event.step, event.value) for event in events] == [
        (step, pytest.approx(line["tev_mean"])) for step, line in enumerate(reports)
    ]


def test_logits_score_as_the_built_in_model_does(tmp_path):
    make(tmp_path, "logits")
    [ours] = lines(tmp_path / "logits.jsonl")
    documents = run("tok-encode", *ENCODE, TEXT)
    want = report("val-eval", "--model", MODEL, "--stride", 128, stdin=documents)
    assert (ours["tokens"], ours["loss"]) == (want["tokens"], pytest.approx(want["loss"], rel=1e-5))
