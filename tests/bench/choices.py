"""The row choices: multiple choice beside lm-eval. That takes minutes, so each side runs once."""

import gzip
import json
import sys
import tempfile
import time
from pathlib import Path

from harness import CPUS, ROOT, Table, agree, children_time, run, sample, tool
from huggingface_hub import snapshot_download

sys.path.append(str(ROOT / "tests/peers"))
import lm_eval_task

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def choices() -> Table:
    file = sample("arc-easy-5shot.jsonl.gz")
    with gzip.open(file) as lines:
        questions = [json.loads(line) for line in lines]
    folder = snapshot_download(MODEL, allow_patterns=["*.json", "model.safetensors"])
    fields = ["--prompt-field", "prompt", "--choices", "choices", "--keep", "answer"]
    encode = tool("tok-encode", "--tokenizer", folder, *fields, file)
    score = tool("val-eval", "--model", folder, "--device", "cpu", "--answer-field", "answer")
    with tempfile.TemporaryDirectory() as scratch:
        wall, cpu = time.perf_counter(), children_time()
        run(encode, score, output=Path(scratch, "report"))
        our_times = time.perf_counter() - wall, children_time() - cpu
        ours = json.loads(Path(scratch, "report").read_text())

    model = lm_eval_task.load(folder)
    wall, cpu = time.perf_counter(), time.process_time()
    theirs, samples = lm_eval_task.evaluate(model, questions)
    their_times = time.perf_counter() - wall, time.process_time() - cpu

    for key in "acc", "acc_stderr", "acc_norm", "acc_norm_stderr":
        agree(abs(ours[f"choice_{key}"] - theirs[key]) < 1e-9, f"{key}: {ours}, but {theirs}")
    total = sum(lm_eval_task.losses(samples))
    agree(abs(ours["loss_sum"] / total - 1) < 1e-5, f"the losses add up to {total}, not {ours}")
    accuracies = [f"{theirs['acc']:.4f}", f"{theirs['acc_norm']:.4f}"]
    return Table(
        f"{len(questions)} questions of ARC-Easy, 5-shot, with {MODEL} in float32; {CPUS} cores",
        [
            ["", "time", "CPU time", "acc", "acc_norm"],
            ["ours", *(f"{t:.1f} s" for t in our_times), *accuracies],
            ["lm-eval", *(f"{t:.1f} s" for t in their_times), *accuracies],
            ["ratio", *(f"{t / o:.1f}x" for t, o in zip(their_times, our_times)), "", ""],
        ],
        ["ours is the whole pipeline; lm-eval has its model loaded, and takes batches of 8"],
    )
