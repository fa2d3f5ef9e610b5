"""The row of tok-encode --chat. We start Python and parse JSON; the peer starts loaded."""

import gzip
import itertools
import json
import os
import random
import sys
from pathlib import Path

import trl
from harness import ROOT, Job, agree, call, records, sample, tool
from huggingface_hub import snapshot_download
from transformers import PreTrainedTokenizerFast
from workloads import kept, tenfold

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CONVERSATIONS = 50_000
PEER_CONVERSATIONS = 5_000  # it holds them all in memory
PEER_BATCH = 1_000


@kept("chats.jsonl")
def chats(path: Path) -> None:
    """2 to 8 turns, cut from the DCLM sample: questions of 5 to 60 words, answers of 10 to 150."""
    with gzip.open(sample("dclm.jsonl.gz")) as pages:
        words = [word for page in pages for word in json.loads(page)["text"].split(" ")]
    draw = random.Random(0)

    def message(role: str, least: int, most: int) -> dict[str, str]:
        start = draw.randrange(len(words) - most)
        return {"role": role, "content": " ".join(words[start : start + draw.randint(least, most)])}

    with open(path, "w") as file:
        for _ in range(CONVERSATIONS):
            pairs = range(draw.randint(1, 4))
            turns = [(message("user", 5, 60), message("assistant", 10, 150)) for _ in pairs]
            print(json.dumps({"messages": list(itertools.chain(*turns))}), file=file)


def encode() -> Job:
    os.environ["PATH"] = f"{ROOT / 'tests/bin'}:{os.environ['PATH']}"  # for chat-render
    os.environ["TRAINPIPE_PYTHON"] = sys.executable
    with open(chats()) as file:
        some = [json.loads(line)["messages"] for line in itertools.islice(file, PEER_CONVERSATIONS)]
    folder = snapshot_download(MODEL, allow_patterns=["*token*"])
    tokenizer = PreTrainedTokenizerFast.from_pretrained(folder)
    marked = Path(trl.__file__).with_name("chat_templates") / "smollm2_training.jinja"
    tokenizer.chat_template = marked.read_text()

    def with_transformers() -> tuple[list[list[int]], list[list[int]]]:
        ids, mask = [], []
        for start in range(0, len(some), PEER_BATCH):
            batch = tokenizer.apply_chat_template(
                some[start : start + PEER_BATCH], return_assistant_tokens_mask=True
            )
            ids += batch["input_ids"]
            mask += batch["assistant_masks"]
        return ids, mask

    ids, marks = (list(itertools.chain(*lists)) for lists in with_transformers())
    mask = [mark and ids[t - 1] != tokenizer.eos_token_id for t, mark in enumerate(marks)]
    command = tool("tok-encode", "--chat", "--tokenizer", folder, chats())
    frames = list(records(command))
    for name, wanted in ("input_ids", ids), ("assistant_masks", mask):
        ours = itertools.chain.from_iterable(frame[name].tolist() for frame in frames)
        agree(list(itertools.islice(ours, len(wanted))) == wanted, f"the {name} differ")
    return Job(
        CONVERSATIONS,
        [command],
        [call("batched apply_chat_template", len(some), with_transformers, 8)],
        [
            "the peer needs TRL's marked template, which also gives loss to the newline after a turn",
            "our memory is the tool's alone, without a chat-render for each thread",
        ],
        tenfold=tenfold(command),
    )
