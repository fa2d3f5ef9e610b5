"""man/examples/pretrain.py on real text: killed on 4 ranks, resumed on 2, and then annealed."""

import collections
import gzip
import itertools
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import sample
from tools import ROOT, from_lines, run
from transformers.trainer_utils import get_last_checkpoint

EXAMPLES = ROOT / "man/examples"
MIN_LENGTH, MAX_LENGTH, WARMUP_STEPS, SAVE_STEPS = 16, 128, 36, 10  # those of the example
FATAL_STEP = 14
SOURCES = {
    "web": {"files": ["web.tps"], "weight": 3, "held_out": 0.05},
    "news": {"files": ["news.tps"], "weight": 1, "held_out": 0.05},
}
BLEND = {"seed": 1, "tokens": 200_000, "sources": SOURCES}
ANNEALED = BLEND | {
    "tokens": 300_000,
    "sources": SOURCES | {"books": {"files": ["books.tps"], "weight": 0, "held_out": 0.05}},
    "phases": [{"from_tokens": 200_000, "weights": {"web": 1, "news": 1, "books": 2}}],
}


def write_sources(folder):
    """Divides the short pages of the DCLM sample among the sources, and returns each one's ids."""
    with gzip.open(sample("dclm.jsonl.gz")) as file:
        pages = [line for line in file if len(line) < 4000]
    ids = {}
    for n, name in enumerate(ANNEALED["sources"]):
        encode = ["--tokenizer=bytes", "--bos", "-o", folder / f"{name}.tps"]
        run("tok-encode", *encode, stdin=b"".join(pages[n::3]))
        ids[name] = [[0, *json.loads(page)["text"].encode()] for page in pages[n::3]]
    return ids


def train(folder, name, blend, ranks, batches_per_step, fatal_step=0):
    """Runs the example, and returns the batches that the model got on all ranks."""
    (folder / "blend.json").write_text(json.dumps(blend))
    command = [sys.executable, "-m", "torch.distributed.run", "--standalone"]
    command += ["--local-addr=127.0.0.1", f"--nproc-per-node={ranks}"]
    command += [Path(__file__).with_name("watched_job.py"), name, str(fatal_step)]
    command += [EXAMPLES / "pretrain.py", EXAMPLES / "tiny/checkpoint-0/config.json"]
    command += ["blend.json", "run", str(batches_per_step)]
    env = os.environ | {"OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""}
    status = subprocess.run(command, cwd=folder, env=env, check=False).returncode
    assert bool(status) == bool(fatal_step)
    return [batch for log in folder.glob(f"{name}.*") for batch in from_lines(log.read_text())]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("pretrain")


@pytest.fixture(scope="module")
def sources(folder):
    return write_sources(folder)


@pytest.fixture(scope="module")
def runs(folder, sources):
    """The batches of each run, without those of the steps that the kill undid."""
    killed = train(folder, "killed", BLEND, 4, 1, FATAL_STEP)
    assert max(batch["step"] for batch in killed) == FATAL_STEP
    return [
        [batch for batch in killed if batch["step"] <= SAVE_STEPS],
        train(folder, "resumed", BLEND, 2, 4),
        train(folder, "annealed", ANNEALED, 2, 4),
    ]


def sequences(batch):
    """Those with a loss: the copies that fill the last step of a run have none."""
    if set(batch["labels"]) == {-100}:
        return []
    ids, positions = batch["input_ids"], batch["position_ids"]
    assert batch["labels"] == [token if at else -100 for token, at in zip(ids, positions)]
    starts = [i for i, position in enumerate(positions) if position == 0]
    return [ids[start:end] for start, end in itertools.pairwise([*starts, len(ids)])]


def spans(documents):
    """Documents are cut only at multiples of MIN_LENGTH, so every cutting has the same spans."""
    return collections.Counter(
        tuple(ids[start : start + MIN_LENGTH])
        for ids in documents
        for start in range(0, len(ids), MIN_LENGTH)
    )


def test_the_model_learns_each_document_of_the_plan_once(folder, sources, runs):
    feed = from_lines(run("doc-mix", "--blend", folder / "blend.json", "--json"))
    names = [(line["source"], line["doc_id"]) for line in feed]
    assert len(set(names)) == len(names)
    learnt = [ids for batch in itertools.chain(*runs) for ids in sequences(batch)]
    assert spans(learnt) == spans(sources[source][doc_id] for source, doc_id in names)

    fed, planned = collections.Counter(), collections.Counter()
    for source, doc_id in names:
        fed[source] += len(sources[source][doc_id])
    for line in from_lines(run("doc-mix", "--blend", folder / "blend.json", "--plan")):
        planned[line["source"]] += line["tokens"]
    assert fed == planned
    assert fed.keys() == sources.keys() and fed.total() >= ANNEALED["tokens"]


def test_steps_count_on_and_grow(runs):
    last = 0
    for batches, size in zip(runs, [4, 8, 8], strict=True):
        sizes = collections.Counter(batch["step"] for batch in batches)
        assert sizes == {last + 1 + n: size for n in range(len(sizes))}
        last = max(sizes)


def test_the_length_warms_up_across_the_restarts(runs):
    longest = collections.defaultdict(int)
    for batch in itertools.chain(*runs):
        longest[batch["step"]] = max(longest[batch["step"]], max(batch["position_ids"]) + 1)
    for step, length in longest.items():
        linear = MIN_LENGTH + (MAX_LENGTH - MIN_LENGTH) * min(step, WARMUP_STEPS) // WARMUP_STEPS
        assert length == 2 ** (linear.bit_length() - 1), step
    for batches in runs:  # each run must have a part in the warm-up
        assert len({longest[batch["step"]] for batch in batches}) > 1


def test_each_source_is_scored_on_its_held_out_documents(folder, sources, runs):
    model = get_last_checkpoint(folder / "run")
    assert model.endswith(f"-{max(batch['step'] for batch in runs[-1])}")
    held_out = ["--blend", folder / "blend.json", "--held-out"]
    weights = Path(model, "model.safetensors").read_bytes()
    assert (folder / "run/model.safetensors").read_bytes() == weights
    reports = from_lines(run("val-eval", "--model", folder / "run", *held_out))
    targets = collections.Counter()
    for line in from_lines(run("doc-mix", *held_out, "--json")):
        targets[line["source"]] += len(line["input_ids"]) - 1
    assert {line["dataset"]: line["tokens"] for line in reports} == targets
    assert targets.keys() == sources.keys()
    assert all(line["loss"] < 4 for line in reports)  # an untrained model's is ln 256, or 5.5
