"""Real data and the real GPT-2, loaded once."""

import gzip
import json
import os
import sys
from pathlib import Path

import pytest
from huggingface_hub import snapshot_download
from tools import BIN, GPT2, ROOT
from transformers import AutoModelForCausalLM, AutoTokenizer

# For the pipelines and the examples that tests start.
os.environ["PATH"] = f"{BIN}:{ROOT / 'tests/bin'}:{os.environ['PATH']}"
os.environ["TRAINPIPE_PYTHON"] = sys.executable
os.environ["PYTHONPATH"] = str(ROOT / "lib/python")
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"  # TRL's trainers would report their use


def sample(name):
    folder = os.environ.get("TRAINPIPE_DATA")
    if not folder:
        pytest.skip(f"set TRAINPIPE_DATA to a folder with {name}")
    return Path(folder, name)


@pytest.fixture(scope="session")
def uniref():
    return sample("uniref90.fasta.gz")


@pytest.fixture(scope="session")
def proteins(uniref):
    with gzip.open(uniref, "rt") as file:
        return ["".join(record.split("\n")[1:]) for record in file.read().split("\n>")]


@pytest.fixture(scope="session")
def web_pages(request):
    """GPT-2's ids for each page of the DCLM sample."""
    with gzip.open(sample("dclm.jsonl.gz")) as file:
        texts = [json.loads(line)["text"] for line in file]
    tokenizer = AutoTokenizer.from_pretrained(request.getfixturevalue("gpt2_folder"))
    return tokenizer(texts, verbose=False)["input_ids"]


@pytest.fixture(scope="session")
def gpt2_folder():
    files = ["config.json", "model.safetensors", "tokenizer.json", "vocab.json", "merges.txt"]
    return Path(snapshot_download(GPT2, allow_patterns=files))


@pytest.fixture(scope="session")
def gpt2(gpt2_folder):
    return AutoModelForCausalLM.from_pretrained(gpt2_folder).requires_grad_(False)
