"""tok-encode --choices | val-eval --answer-field, against lm-evaluation-harness."""

import gzip
import itertools
import json
import shutil
import subprocess

import lm_eval_task
import pytest
import torch
import transformers
from conftest import sample
from huggingface_hub import snapshot_download
from lm_eval.loggers import EvaluationTracker
from tools import ROOT, from_lines, run, to_lines

FIELDS = ["--prompt-field", "prompt", "--choices", "choices", "--keep", "answer"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A small random Llama with SmolLM2's tokenizer."""
    folder = tmp_path_factory.mktemp("model")
    source = snapshot_download("HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=["*token*"])
    shutil.copytree(source, folder, dirs_exist_ok=True)
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 4}
    config = transformers.LlamaConfig(
        vocab_size=49152, num_hidden_layers=2, initializer_range=0.3, **sizes
    )
    torch.manual_seed(0)
    transformers.LlamaForCausalLM(config).save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def questions():
    with gzip.open(sample("arc-easy-5shot.jsonl.gz")) as file:
        questions = [json.loads(line) for line in itertools.islice(file, 24)]
    questions[1]["prompt"] += " "
    questions[2]["prompt"] = ""
    questions[3]["choices"][1] = " caf\u00e9 \u4e2d\u6587"
    return questions


def scored(folder, text, *flags):
    documents = run("tok-encode", "--tokenizer", folder, *FIELDS, stdin=text)
    output = run("val-eval", "--model", folder, "--answer-field=answer", *flags, stdin=documents)
    return from_lines(output)


@pytest.mark.parametrize("window", [2048, 170, 40])
def test_likelihoods_and_accuracies(folder, questions, window):
    metrics, samples = lm_eval_task.evaluate(
        lm_eval_task.load(folder, max_length=window), questions
    )
    flags = [to_lines(questions), "--max-length", window]
    got = [report["loss_sum"] for report in scored(folder, *flags, "--per-document")]
    assert got == pytest.approx(lm_eval_task.losses(samples), rel=1e-5)
    [report] = scored(folder, *flags)
    assert report["groups"] == len(questions)
    for key in "acc", "acc_stderr", "acc_norm", "acc_norm_stderr":
        assert report[f"choice_{key}"] == pytest.approx(metrics[key], abs=1e-12)


def test_questions_come_back_from_logged_samples(folder, questions, tmp_path):
    _, samples = lm_eval_task.evaluate(lm_eval_task.load(folder), questions[:4])
    tracker = EvaluationTracker(output_path=str(tmp_path / "results.json"))
    tracker.date_id = "today"
    tracker.save_results_samples("questions", samples)
    [logged] = tmp_path.rglob("samples_*.jsonl")
    got = subprocess.check_output(["jq", "-ncf", ROOT / "man/examples/questions.jq", logged])
    want = [{key: q[key] for key in ("prompt", "choices", "answer")} for q in questions[:4]]
    assert from_lines(got) == want
