"""trainpipe.pairs and man/examples/dpo.py beside TRL's DPOTrainer."""

import json
import math
import subprocess
import sys
import warnings
from pathlib import Path

import datasets
import pytest
import torch
import trl
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from tools import ROOT, to_lines
from trainpipe.dataset import Batches
from trainpipe.pairs import log_probs, preference_pairs
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast

PAIRS = [
    {"prompt": "Name a colour.", "chosen": "Blue.", "rejected": "I would rather not say."},
    {"prompt": "2 + 2?", "chosen": "That makes four.", "rejected": "5"},
    {"prompt": "Say yes", "chosen": "yes", "rejected": "no!"},
]
TEMPLATE = (
    "{% for m in messages %}<start>{{ m.role }}:{{ m.content }}<end>{% endfor %}"
    "{% if add_generation_prompt %}<start>assistant:{% endif %}"
)
ENCODE = "tok-encode --tokenizer policy --eos --prompt-field prompt --choices chosen,rejected"


def write(name, rows):
    Path(name).write_bytes(to_lines(rows))


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    """Two unrelated models, with a tokenizer of single bytes."""
    monkeypatch.chdir(tmp_path)
    write("pairs.jsonl", PAIRS)
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    bytewise = Tokenizer(models.BPE({byte: n for n, byte in enumerate(alphabet)}, []))
    bytewise.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    bytewise.decoder = decoders.ByteLevel()
    bytewise.add_special_tokens(["<start>", "<end>"])
    tokenizer = PreTrainedTokenizerFast(
        tokenizer_object=bytewise, eos_token="<end>", chat_template=TEMPLATE
    )
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    config = LlamaConfig(vocab_size=258, num_hidden_layers=2, initializer_range=0.3, **sizes)
    config.eos_token_id = tokenizer.eos_token_id
    for seed, name in enumerate(["policy", "reference"]):
        torch.manual_seed(seed)
        LlamaForCausalLM(config).save_pretrained(name)
        tokenizer.save_pretrained(name)


def load(name):
    return LlamaForCausalLM.from_pretrained(name)


def first_step_of_trl(rows):
    """The log of one step on all the pairs, and the model after it."""
    settings = {"use_cpu": True, "bf16": False, "report_to": "none", "save_strategy": "no"}
    args = trl.DPOConfig("trl", max_steps=1, logging_steps=1, learning_rate=1e-6, **settings)
    dataset = datasets.Dataset.from_list(rows)
    trainer = trl.DPOTrainer(load("policy"), load("reference"), args, train_dataset=dataset)
    trainer.train()
    log = trainer.state.log_history[0]
    assert abs(log["loss"] - math.log(2)) > 0.05
    return log, trainer.model


@pytest.mark.parametrize(
    "flags",
    [
        "--max-tokens 256",
        "--max-tokens 64 --strategy best-fit --pad-sequences-to 4 --pad-to-multiple-of 64",
        "--batch-size 4 --layout padded",
        "--max-tokens 256 --shift-labels --dtype int32",
    ],
)
def test_the_log_probabilities_and_the_loss_are_those_of_trl(flags):
    batches = list(Batches(f"{ENCODE} pairs.jsonl | pack-collate {flags}", preference_pairs))
    policy, reference = (
        torch.cat([torch.stack(log_probs(model, batch)) for batch in batches], 1)
        for model in (load("policy"), load("reference"))
    )
    chosen, rejected = policy - reference
    loss = -torch.nn.functional.logsigmoid(0.1 * (chosen - rejected)).mean()
    log, _ = first_step_of_trl(PAIRS)
    want = [log["loss"], log["logps/chosen"], log["logps/rejected"]]
    assert [loss.item(), *policy.mean(1).tolist()] == pytest.approx(want, rel=1e-5)


def test_the_example_takes_the_step_that_trl_takes():
    roles = {"prompt": "user", "chosen": "assistant", "rejected": "assistant"}
    chats = [{key: [{"role": roles[key], "content": row[key]}] for key in row} for row in PAIRS]
    write("chats.jsonl", chats)
    command = [sys.executable, ROOT / "man/examples/dpo.py", "policy", "chats.jsonl", "out"]
    printed = json.loads(subprocess.check_output([*command, "reference"]))
    log, model = first_step_of_trl(chats)
    assert printed == {"step": 1, "pairs": 3, "loss": pytest.approx(log["loss"], rel=1e-5)}
    start = load("policy").lm_head.weight
    ours, theirs = load("out").lm_head.weight - start, model.lm_head.weight - start
    assert torch.cosine_similarity(ours.flatten(), theirs.flatten(), 0) > 0.99


def documents(*places):
    """Documents of six tokens, each at a (group, choice)."""
    rows = [{"input_ids": [1, 2, 3, 4, 5, 6], "group": g, "choice": c} for g, c in places]
    write("docs", rows)


def test_neighbouring_pairs_may_have_the_same_group():
    documents((0, 0), (0, 1), (0, 0), (0, 1))
    [batch] = Batches("pack-collate --max-tokens 64 docs", preference_pairs)
    assert batch["num_pairs"] == 2
    assert batch["sequence_index"].tolist() == [[n // 6 for n in range(24)]]


PAIR = [(0, 0), (0, 1)]
WARM_UP = "| seqlen-sched --min-length 4 --max-length 16"


@pytest.mark.parametrize(
    ("places", "flags", "cause"),
    [
        ([(None, None)] * 2, "", "in no preference pair"),
        ([*PAIR, (None, None)], "--pad-to-multiple-of 64", "in no preference pair"),
        ([*PAIR, (0, 2)], "", "3 choices"),
        ([(0, 0), (1, 0)], "", "not 0 and 1 in turn"),
        (PAIR, "--max-length 4 --overlong split", "--overlong drop"),
        (PAIR, WARM_UP, "seqlen-sched"),
        (PAIR, f"--layout padded {WARM_UP} --truncate --keep-multiple-of 2", "seqlen-sched"),
        (PAIR, "--objective mlm --mask-id 0 --vocab-size 9 --layout padded", "causal"),
    ],
)
def test_sequences_that_are_no_whole_pairs_are_refused(places, flags, cause):
    documents(*places)
    with pytest.raises(ValueError, match=cause):
        list(Batches(f"pack-collate docs --max-tokens 64 {flags}", preference_pairs))


def test_an_answer_that_truncation_removed_brings_a_warning_and_a_masked_copy_none():
    pack = f"{ENCODE} pairs.jsonl | pack-collate --max-tokens 256"
    with pytest.warns(UserWarning, match="no token with a loss"):
        list(
            Batches(
                f"{pack.replace('--eos', '')} --max-length 9 --overlong truncate", preference_pairs
            )
        )
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        _, copy = Batches(f"{pack} --batches-per-step 2", preference_pairs, mask_repeated=True)
    assert not torch.stack(log_probs(load("policy"), copy)).any()
