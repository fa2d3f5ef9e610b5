"""val-eval on LoRA adapters beside peft, token by token."""

import json
import subprocess

import pytest
import record_adapters as record
from tools import BIN, run

ATTENTION = {"target_modules": ["q_proj", "v_proj"]}
TIED = {"ensure_weight_tying": True}
CASES = [
    *record.RECORDED.values(),
    ("llama3", {"target_modules": "all-linear"}),
    ("llama3", {"target_modules": ["embed_tokens", "lm_head"]}),
    ("qwen2", {**ATTENTION, "bias": "all", "layers_to_transform": [1]}),
    ("qwen3", {**ATTENTION, "modules_to_save": ["mlp"], "init_lora_weights": "orthogonal"}),
    ("olmo2", {**ATTENTION, "modules_to_save": ["embed_tokens", "lm_head"]}),
    ("gpt_neox", {"target_modules": "all-linear"}),
    ("gpt_neox", {"target_modules": ".*(embed_in|embed_out|lm_head)"}),
    ("gpt2", {"target_modules": "all-linear"}),
    ("gpt2", {"target_modules": ["wte", "wpe"]}),
    ("gpt2", {"target_modules": ["wte", "lm_head"]}),
    ("gpt2", {"target_modules": ["wte"], **TIED}),
    ("llama", {"target_modules": ["embed_tokens"], **TIED}),
    ("llama", {"target_modules": ["lm_head"], **TIED}),
    ("llama", {**ATTENTION, "modules_to_save": ["embed_tokens"], **TIED}),
    ("llama", {**ATTENTION, "modules_to_save": ["lm_head"], **TIED}),
    ("gpt2", {"target_modules": ["c_fc"], "modules_to_save": ["wte"]}),
    ("gpt2", {"target_modules": ["c_fc"], "modules_to_save": ["lm_head"]}),
    ("gpt2", {"target_modules": ["c_fc"], "modules_to_save": ["wte"], **TIED}),
    ("gpt2", {"target_modules": ["c_fc"], "modules_to_save": ["wte", "lm_head"]}),
    ("bert", {"target_modules": ["query", "dense"], "modules_to_save": ["LayerNorm"]}),
    ("bert", {"target_modules": ["value"], "modules_to_save": ["cls"]}),
    ("bert", {"target_modules": ["value"], "modules_to_save": ["decoder"]}),
    ("bert", {"target_modules": ["value"], "bias": "all"}),
    ("esm", {"target_modules": ["key", "word_embeddings"], "modules_to_save": ["lm_head"]}),
    ("phi3", {"target_modules": "all-linear"}),
    ("gemma2", {"target_modules": ["embed_tokens"], "modules_to_save": ["norm"]}),
    ("gemma3", {"target_modules": "all-linear"}),  # which adapts the image encoder too
    ("granite", {"target_modules": ["embed_tokens", "o_proj", "lm_head"]}),
    ("modernbert", {"target_modules": ["Wqkv", "Wi", "tok_embeddings", "decoder"]}),
    ("roberta", {"target_modules": ["query"], "modules_to_save": ["lm_head"]}),
]
BATCH = json.dumps({"input_ids": [record.IDS], "labels": [record.IDS]}).encode()


def check(folder, base, vocab_size=None, model=None):
    lines = run("val-eval", "--model", folder, "--per-token", stdin=BATCH).splitlines()
    want = record.losses(model or record.load_adapter(folder, base, vocab_size))
    assert [json.loads(line)["loss"] for line in lines] == pytest.approx(want, abs=2e-5)


@pytest.mark.parametrize("embeddings", [False, True])
@pytest.mark.parametrize(("base", "options"), CASES, ids=str)
def test_options(tmp_path, base, options, embeddings):
    record.save_adapter(tmp_path, base, options, save_embedding_layers=embeddings)
    check(tmp_path, base)


@pytest.mark.parametrize(
    ("base", "options"),
    [
        ("llama3", ATTENTION),
        ("olmo2", {**ATTENTION, "modules_to_save": ["embed_tokens", "lm_head"]}),
        ("gpt2", {"target_modules": ["wte"]}),
        ("gpt2", {"target_modules": ["c_fc"], "modules_to_save": ["wte"]}),
        ("gpt2", {"target_modules": ["c_fc"], "modules_to_save": ["lm_head"]}),
    ],
    ids=str,
)
def test_resized_vocabulary(tmp_path, base, options):
    record.save_adapter(tmp_path, base, options, 333)
    check(tmp_path, base, 333)


def test_tied_gpt2_as_trained(tmp_path):
    """peft saves the head's factors here, but drops them when it loads the adapter again."""
    trained = record.save_adapter(tmp_path, "gpt2", {"target_modules": ["lm_head"], **TIED})
    check(tmp_path, "gpt2", model=trained)


def test_pickled(tmp_path):
    record.save_adapter(tmp_path, "mistral", ATTENTION, safe_serialization=False)
    check(tmp_path, "mistral")


@pytest.mark.parametrize(
    "option",
    [
        {"use_dora": True},
        {"lora_bias": True},
        {"init_lora_weights": "pissa"},
        {"init_lora_weights": "olora"},
        {"trainable_token_indices": [3]},
        {"layer_replication": [(0, 2), (1, 2)]},
    ],
    ids=str,
)
def test_refusals(tmp_path, option):
    record.save_adapter(tmp_path, "qwen2", ATTENTION | option)
    command = [BIN / "val-eval", "--model", tmp_path]
    done = subprocess.run(command, input=BATCH, capture_output=True, check=False)
    assert done.returncode == 1 and f'"{next(iter(option))}"' in done.stderr.decode()
