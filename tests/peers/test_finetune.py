"""man/examples/finetune.py on SmolLM2-135M-Instruct, beside TRL's assistant_only_loss."""

import json
import subprocess
import sys

import datasets
import pytest
import torch
import trl
from huggingface_hub import snapshot_download
from tools import ROOT, report, run, to_lines
from transformers import AutoModelForCausalLM, AutoTokenizer

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CHATS = [
    [("user", "Is it Oslo or Bergen?"), ("assistant", "Oslo")],
    [("system", "Be brief."), ("user", "Hi"), ("assistant", "Ahoy!")]
    + [("user", "What floats?"), ("assistant", "Cork, ice and\nmost wood.")],
]
ROWS = [{"messages": [{"role": role, "content": text} for role, text in chat]} for chat in CHATS]


@pytest.fixture(scope="module")
def model():
    try:
        return snapshot_download(MODEL, allow_patterns=["*.json", "model.safetensors"])
    except OSError as error:
        pytest.skip(f"cannot download {MODEL}: {error}")


def loss_of_trl(model, folder):
    """That of the first step, less the line break after each turn, which only TRL learns."""
    settings = {"use_cpu": True, "bf16": False, "report_to": "none", "save_strategy": "no"}
    args = trl.SFTConfig(folder, assistant_only_loss=True, max_steps=1, **settings)
    weights = AutoModelForCausalLM.from_pretrained(model, dtype=torch.float32)
    trainer = trl.SFTTrainer(weights, args, train_dataset=datasets.Dataset.from_list(ROWS))
    end, line_break = trainer.processing_class.encode("<|im_end|>\n")

    def without_line_breaks(row):
        pairs = zip([None, *row["labels"]], row["labels"])
        return {"labels": [-100 if pair == (end, line_break) else pair[1] for pair in pairs]}

    trainer.train_dataset = trainer.train_dataset.map(without_line_breaks)
    return trainer.train().training_loss


def test_a_file_of_messages_becomes_a_model_with_the_first_loss_of_trl(model, tmp_path):
    chats, tuned = tmp_path / "chats.jsonl", tmp_path / "tuned"
    chats.write_bytes(to_lines(ROWS))
    example = ROOT / "man/examples/finetune.py"
    subprocess.run([sys.executable, example, model, chats, tuned], check=True)
    state = json.loads((tuned / "checkpoint-1/trainer_state.json").read_text())
    first_loss = state["log_history"][0]["loss"]
    assert first_loss == pytest.approx(loss_of_trl(model, tmp_path / "trl"), rel=1e-5)

    documents = run("tok-encode", "--chat", "--tokenizer", tuned, chats)
    batches = run("pack-collate", "--max-tokens=512", stdin=documents)
    assert report("val-eval", "--model", tuned, stdin=batches)["loss"] < 0.9 * first_loss
    templates = [AutoTokenizer.from_pretrained(name).chat_template for name in (model, tuned)]
    assert templates[0] == templates[1]
