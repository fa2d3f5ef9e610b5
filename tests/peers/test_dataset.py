"""trainpipe.dataset and trainpipe.forms, with real models, DataLoader and Accelerate."""

import io
import itertools
import json
from pathlib import Path

import pytest
import torch
import trainpipe
from accelerate import Accelerator
from safetensors.torch import save
from tools import json_lines, records, run
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader
from trainpipe import forms
from trainpipe.dataset import Batches
from trainpipe.trainer import Trainer
from transformers import (
    AutoModelForCausalLM,
    BertConfig,
    BertForMaskedLM,
    GPT2Config,
    LlamaConfig,
    TrainingArguments,
)

DOCUMENTS = [[(7 * n + t * t) % 47 + 3 for t in range(n * 5 % 13 + 1)] for n in range(23)]
MLM = "--objective mlm --mask-id 1 --vocab-size 50 --special-ids 1 --mlm-probability 0.5"
SIZES = {"vocab_size": 50, "hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}


@pytest.fixture(autouse=True)
def documents(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("docs").write_bytes(json_lines(DOCUMENTS))


def causal(config=LlamaConfig, attention="sdpa"):
    """With weights large enough for context to matter."""
    torch.manual_seed(0)
    sizes = config(
        **SIZES, intermediate_size=32, initializer_range=0.3, bos_token_id=0, eos_token_id=0
    )
    return AutoModelForCausalLM.from_config(sizes, attn_implementation=attention).eval()


def with_gradients(model, loss):
    return loss, torch.autograd.grad(loss, list(model.parameters()))


def one_at_a_time(model):
    rows = [torch.tensor(ids) for ids in DOCUMENTS]
    losses = [cross_entropy(model(x[None]).logits[0, :-1], x[1:], reduction="none") for x in rows]
    return torch.cat(losses).mean()


@pytest.mark.parametrize(("config", "attention"), [(LlamaConfig, "sdpa"), (GPT2Config, "eager")])
@pytest.mark.parametrize(
    "flags",
    [
        "",
        "--dtype int32 --attention-mask --doc-ids --seq-idx",
        "--shift-labels --no-position-ids --pad-sequences-to 4 --pad-to-multiple-of 64",
        "--layout padded --shift-labels --dtype int32",
    ],
)
def test_loss_and_gradients_are_those_of_one_sequence_at_a_time(config, attention, flags):
    model = causal(config, attention)
    [batch] = Batches(f"pack-collate --max-tokens 512 {flags} docs")
    got = with_gradients(model, model(**batch).loss)
    torch.testing.assert_close(got, with_gradients(model, one_at_a_time(model)))


def test_the_bounds_for_flash_attention_cover_the_padding():
    Path("docs").write_text("[1,2,3]\n[4]\n")
    [batch] = Batches("pack-collate --max-tokens 8 --pad-sequences-to 2 docs")
    assert batch["cu_seq_lens_q"].tolist() == batch["cu_seq_lens_k"].tolist() == [0, 4, 6]
    assert (batch["cu_seq_lens_q"].dtype, repr(batch["max_length_q"])) == (torch.int32, "4")


def test_a_batch_without_labels_has_a_loss_of_zero():
    Path("docs").write_text("[5]\n[6]\n")
    [batch] = Batches("pack-collate --max-tokens 8 docs")
    model = causal()
    loss, gradients = with_gradients(model, model(**batch).loss)
    assert loss == 0
    assert not any(gradient.any() for gradient in gradients)


def test_trainer_survives_a_step_without_labels():
    Path("docs").write_text("[5]\n[6]\n")
    args = TrainingArguments("out", max_steps=1, use_cpu=True, save_strategy="no")
    trainer = Trainer(causal(), args, train_dataset=Batches("pack-collate --max-tokens 8 docs"))
    assert trainer.train().training_loss == 0
    torch.testing.assert_close(trainer.model.state_dict(), causal().state_dict())


def test_trainer_resumes_a_pipeline_that_skips_steps():
    def train(checkpoint):
        args = TrainingArguments("out", max_steps=2, save_steps=1, use_cpu=True)
        batches = Batches("pack-collate --max-tokens 16 --skip-steps 3 docs")
        trainer = Trainer(causal(), args, train_dataset=batches)
        trainer.train(checkpoint)
        return trainer.model.state_dict()

    torch.testing.assert_close(train(None), train("out/checkpoint-1"), rtol=0, atol=0)


def test_an_encoder_sees_each_padded_row_alone():
    model = BertForMaskedLM(BertConfig(**SIZES, intermediate_size=32, initializer_range=0.3)).eval()
    [batch] = Batches(f"pack-collate --batch-size 23 --layout padded --dtype int32 {MLM} docs")
    alone = [
        model(ids[None, : len(doc)]).logits[0] for ids, doc in zip(batch["input_ids"], DOCUMENTS)
    ]
    want = cross_entropy(torch.cat(alone), batch["labels"][batch["attention_mask"] == 1])
    torch.testing.assert_close(model(**batch).loss, want)


@pytest.mark.parametrize("flags", ["", "--shift-labels --no-position-ids --dtype int32"])
def test_the_form_of_megatron(flags):
    Path("docs").write_text("[1,2,3]\n[4,5]\n")
    [batch] = Batches(
        f"pack-collate --max-tokens 8 --pad-sequences-to 2 {flags} docs", forms.megatron
    )
    want = {
        "tokens": torch.tensor([[1, 2, 3, 0, 4, 5]]),
        "labels": torch.tensor([[2, 3, 0, 0, 5, 0]]),
        "loss_mask": torch.tensor([[1.0, 1, 0, 0, 1, 0]]),
        "position_ids": torch.tensor([[0, 1, 2, 3, 0, 1]]),
        "cu_seqlens": torch.tensor([0, 4, 6], dtype=torch.int32),
        "max_seqlen": 4,
    }
    torch.testing.assert_close(batch, want)


@pytest.mark.parametrize(
    ("command", "form", "cause"),
    [
        (f"pack-collate --max-tokens 64 {MLM} docs", forms.hugging_face, "--layout padded"),
        (f"pack-collate --max-tokens 64 {MLM} docs", forms.megatron, "causal"),
        ("pack-collate --max-tokens 64 docs | cp-shard --cp-size 2", forms.hugging_face, "context"),
        ("pack-collate --max-tokens 64 docs | cp-shard --cp-size 2", forms.megatron, "itself"),
        ("pack-collate --max-tokens 64 docs | cp-shard --cp-size 2", forms.as_is, "one record for"),
        ("tensor-cat docs", forms.hugging_face, "expected batches"),
    ],
)
def test_what_would_train_wrongly_is_refused(command, form, cause):
    with pytest.raises((ValueError, trainpipe.PipelineError), match=cause):
        list(Batches(command, form))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float8_e4m3fn, torch.float8_e5m2], ids=str)
def test_floats_that_numpy_lacks(dtype):
    weights = torch.tensor([[1.5, -2], [0.25, 8]], requires_grad=True).to(dtype).T
    with trainpipe.Writer(file := io.BytesIO()) as writer:
        writer.write({"w": weights, "one": weights[0, 0]})
    line = json.loads(run("tensor-cat", "--json", stdin=file.getvalue()))
    assert line == {"w": [[1.5, 0.25], [-2, 8]], "one": 1.5}
    [record] = trainpipe.read(io.BytesIO(save({"w": weights.contiguous()})))
    torch.testing.assert_close(forms.as_is(record)["w"], weights)


FLAGS = (
    f"--max-tokens 16 --layout padded {MLM} --dp-size 2 --dp-rank 1 --batches-per-step 3 -- docs"
)


def ids(batches):
    return [batch["input_ids"].tolist() for batch in batches]


@pytest.fixture
def whole():
    found = ids(records(run("pack-collate", *FLAGS.split())))
    assert len(found) >= 9
    return found


@pytest.mark.parametrize("skipped", [0, 1])
def test_resuming_after_any_batch_gives_the_same_batches(whole, skipped):
    command = f"pack-collate --skip-steps {skipped} {FLAGS}"
    for taken in range(3 * skipped, len(whole) + 1):
        first, second = Batches(command, forms.as_is), Batches(command, forms.as_is)
        list(itertools.islice(first, taken - 3 * skipped))
        state = first.state_dict()
        assert (state["step"], state["batches"]) == divmod(taken, 3)
        second.load_state_dict(state)
        assert second.state_dict() == state
        assert ids(second) == whole[taken:]
        assert ids(second) == whole[3 * skipped :]


def test_pack_collate_does_the_skipping(whole):
    batches = Batches(f"pack-collate {FLAGS} | tee sent.tps", forms.as_is)
    batches.load_state_dict({"step": 2})
    list(batches)
    assert ids(records(Path("sent.tps").read_bytes())) == whole[6:]
    with pytest.raises(ValueError, match="dp_size 4"):
        batches.load_state_dict({"step": 2, "dp_size": 4})


def test_saved_batches_resume_too(whole):
    run("pack-collate", "-o", "saved.tps", *FLAGS.split())
    batches = Batches("cat saved.tps", forms.as_is)
    batches.load_state_dict({"step": 4})
    assert ids(batches) == whole[4:]
    batches.load_state_dict({"step": 99})
    with pytest.raises(trainpipe.PipelineError, match="cannot resume"):
        list(batches)


@pytest.mark.parametrize(("workers", "start"), [(2, "fork"), (1, "spawn")])
def test_workers_neither_repeat_batches_nor_give_a_stale_state(whole, workers, start):
    batches = Batches(f"pack-collate {FLAGS}", forms.as_is)
    loader = DataLoader(batches, None, num_workers=workers, multiprocessing_context=start)
    batches.load_state_dict({"step": 1})
    assert ids(loader) == whole[3:]
    with pytest.raises(RuntimeError, match="reads ahead"):
        batches.state_dict()
    assert ids(loader) == whole


def test_accelerate_may_not_deal_again(whole):
    batches = Batches(f"pack-collate {FLAGS}", forms.as_is)
    accelerator = Accelerator(cpu=True)
    assert ids(accelerator.prepare(batches)) == whole
    with pytest.raises(RuntimeError, match="deal these batches to the ranks again"):
        list(accelerator.prepare(DataLoader(batches, batch_size=None)))
