"""trainpipe.packing_check beside models of transformers that see one sequence at a time."""

import copy
import subprocess
import sys
import warnings
from pathlib import Path

import pytest
import torch
from tools import ROOT, json_lines, report, run
from trainpipe import forms
from trainpipe.dataset import Batches
from trainpipe.packing_check import check_packing, checked_form
from trainpipe.trainer import Trainer
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForMaskedLM, TrainingArguments

DOCUMENTS = [[5, 9, 7, 8, 6], [11, 4, 13], [20, 21, 22, 23, 24, 25, 26]]
MLM = "--objective mlm --mask-id 3 --vocab-size 50 --special-ids 3 --mlm-probability 0.5"
SIZES = {"vocab_size": 50, "hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2}
SIZES |= {"num_attention_heads": 2, "num_key_value_heads": 2}
SIZES |= {"bos_token_id": 0, "pad_token_id": 1, "eos_token_id": 2}
ENCODERS = {
    "bert": {},
    "distilbert": {},
    "esm": {"position_embedding_type": "rotary", "mask_token_id": 3},
    "roberta": {},
}
DECODERS = {
    "bloom": {},
    "gpt2": {},
    "lfm2": {"full_attn_idxs": [1]},
    "llama": {},
    "mamba": {},
    "mixtral": {"output_router_logits": True},
}
FLAWED = {"bloom", "distilbert", "lfm2", "mamba", "roberta"}


@pytest.fixture(autouse=True)
def documents(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("docs").write_bytes(json_lines(DOCUMENTS))


def model_of(kind, **settings):
    torch.manual_seed(0)
    config = AutoConfig.for_model(kind, **SIZES, **(ENCODERS | DECODERS)[kind], **settings)
    return (AutoModelForMaskedLM if kind in ENCODERS else AutoModelForCausalLM).from_config(config)


def packed():
    [batch] = Batches("pack-collate --max-tokens 64 docs")
    return batch | {"labels": None}


def train(model, flags="", **settings):
    args = TrainingArguments("out", max_steps=2, use_cpu=True, save_strategy="no", **settings)
    trainer = Trainer(
        model, args, train_dataset=Batches(f"pack-collate --max-tokens 64 {flags} docs")
    )
    return trainer.train()


@pytest.mark.parametrize("kind", DECODERS | ENCODERS)
def test_a_model_is_refused_if_and_only_if_packing_changes_its_logits(kind):
    model = model_of(kind, initializer_range=0.3).eval()
    alone = torch.cat([model(torch.tensor([ids])).logits for ids in DOCUMENTS], 1)
    assert model(**packed()).logits.allclose(alone, atol=1e-3) == (kind not in FLAWED)

    for dtype in (torch.float32, torch.bfloat16, torch.float16):
        with warnings.catch_warnings():
            warnings.filterwarnings("error", "cannot check")
            if kind in FLAWED:
                with pytest.raises(ValueError, match="--layout padded"):
                    check_packing(model.to(dtype), packed())
            else:
                check_packing(model.to(dtype), packed())


def test_a_leak_that_bf16_rounds_out_of_the_logits_is_found():
    model = model_of("lfm2", initializer_range=0.002).to(torch.bfloat16).eval()
    batch, other = packed(), packed()
    other["input_ids"][0, :5] += 30
    assert model(**batch).logits[0, 5:].equal(model(**other).logits[0, 5:])
    with pytest.raises(ValueError, match="see each other"):
        check_packing(model, batch)


def test_the_check_uses_the_keys_of_the_batch():
    """An attention_mask makes transformers overlook where positions restart."""
    [batch] = Batches("pack-collate --max-tokens 64 --attention-mask docs", forms.as_is)
    with pytest.raises(ValueError, match="see each other"):
        check_packing(model_of("llama"), batch)


def test_the_check_leaves_modes_gradients_and_random_state_alone():
    model = model_of("gpt2").train()
    model.transformer.h[0].eval()
    model.lm_head.register_forward_hook(lambda _, __, logits: logits + 0 * torch.rand(1))
    model.lm_head.weight.register_hook(lambda _: pytest.fail("a parameter's hook ran"))
    modes, state = [module.training for module in model.modules()], torch.get_rng_state()
    with warnings.catch_warnings(), torch.inference_mode():
        warnings.simplefilter("error")
        check_packing(model, packed())
    assert [module.training for module in model.modules()] == modes
    assert torch.get_rng_state().equal(state)
    assert all(parameter.grad is None for parameter in model.parameters())
    assert not model.get_input_embeddings()._forward_hooks


def test_training_with_dropout_is_the_same_with_and_without_the_check(monkeypatch):
    checked, unchecked = model_of("gpt2"), model_of("gpt2")
    train(checked, activation_checkpointing=True)
    monkeypatch.setattr("trainpipe.trainer.check_packing", lambda *_: None)
    train(unchecked, activation_checkpointing=True)
    torch.testing.assert_close(checked.state_dict(), unchecked.state_dict(), rtol=0, atol=0)


def test_a_model_that_cannot_be_checked_brings_a_warning():
    mute = model_of("llama")
    for layer in mute.model.layers:
        torch.nn.init.zeros_(layer.self_attn.o_proj.weight)
    for model in (mute, torch.nn.Linear(1, 1)):
        with pytest.warns(UserWarning, match="cannot check.*--layout padded"):
            check_packing(model, packed())


def test_a_model_with_few_positions_is_checked_or_brings_a_warning():
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "cannot check")
        check_packing(model_of("gpt2", n_positions=16), packed())
    with pytest.warns(UserWarning, match="cannot check.*IndexError"):
        check_packing(model_of("gpt2", n_positions=8), packed())


def test_longrope_brings_a_warning():
    rope = {"rope_type": "longrope", "short_factor": [1.0] * 8, "long_factor": [2.0] * 8}
    rope |= {"factor": 2.0, "original_max_position_embeddings": 64, "rope_theta": 1e4}
    with pytest.warns(UserWarning, match="longrope"):
        check_packing(model_of("llama", rope_parameters=rope), packed())


def test_token_dropout_brings_a_warning():
    with pytest.warns(UserWarning, match="token_dropout"):
        check_packing(model_of("esm", token_dropout=True), packed())


@pytest.mark.parametrize(
    ("kind", "flags"), [("bloom", ""), ("mamba", ""), ("lfm2", "--seq-idx"), ("distilbert", MLM)]
)
def test_trainer_refuses_before_the_first_step_and_takes_padded_rows(kind, flags):
    model = model_of(kind)
    before = copy.deepcopy(model.state_dict())
    with pytest.raises(ValueError, match="--layout padded"):
        train(model, flags)
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert train(model, f"{flags.replace('--seq-idx', '')} --layout padded").global_step == 2


@pytest.mark.parametrize("flags", ["", "--pad-sequences-to 4 --pad-to-multiple-of 32"])
@pytest.mark.parametrize("kind", ["bert", "esm"])
def test_packed_masked_batches_give_the_loss_of_padded_ones(kind, flags):
    no_dropout = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}
    model = model_of(kind, initializer_range=0.3, **no_dropout)
    [rows] = Batches(f"pack-collate --max-tokens 64 --layout padded {MLM} docs")
    want = pytest.approx(model(**rows).loss.item(), rel=1e-5)
    [batch] = Batches(f"pack-collate --max-tokens 64 {MLM} {flags} docs", checked_form(model))
    assert model(**batch).loss.item() == want
    assert train(model, f"{MLM} {flags}", learning_rate=0).training_loss == want


def logits_example(kind, flags):
    model = model_of(kind, initializer_range=0.3).eval()
    model.save_pretrained("model")
    batches = run("pack-collate", "--max-tokens=64", *flags.split(), "docs")
    command = [sys.executable, ROOT / "man/examples/logits.py", "model"]
    return model, subprocess.run(command, input=batches, capture_output=True, check=False)


def test_the_logits_example_refuses_a_model_that_leaks():
    _, done = logits_example("bloom", "")
    assert (done.returncode, done.stdout) == (1, b"")
    assert b"--layout padded" in done.stderr


def test_the_logits_example_scores_packed_masked_batches():
    model, done = logits_example("bert", MLM)
    [rows] = Batches(f"pack-collate --max-tokens 64 --layout padded {MLM} docs")
    got = report("val-eval", stdin=done.stdout)["loss"]
    assert got == pytest.approx(model(**rows).loss.item(), rel=1e-5)
