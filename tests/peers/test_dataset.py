"""trainpipe.dataset and trainpipe.forms, with real models, DataLoader and Accelerate."""

import copy
import io
import itertools
import json
import multiprocessing
import subprocess
import sys
import time
import warnings
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
import trainpipe
from accelerate import Accelerator
from safetensors.torch import save
from tools import json_lines, records, run
from torch.nn.functional import cross_entropy, scaled_dot_product_attention
from torch.utils.data import DataLoader
from torchdata.stateful_dataloader import StatefulDataLoader
from trainpipe import forms
from trainpipe.dataset import Batches
from trainpipe.trainer import Trainer
from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForMaskedLM,
    BertConfig,
    BertForMaskedLM,
    GPT2Config,
    LlamaConfig,
    TrainingArguments,
    modeling_flash_attention_utils,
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


def plain_varlen_attention(q, k, v, cu_seqlens_q, cu_seqlens_k, max_seqlen_q, causal, scale):
    """What FlashAttention's kernel computes. It leaves the cells after the last bound unwritten."""
    assert cu_seqlens_q.dtype == torch.int32 and cu_seqlens_q.equal(cu_seqlens_k)
    assert cu_seqlens_q.diff().max() <= max_seqlen_q
    out = torch.zeros_like(q)
    for start, end in itertools.pairwise(cu_seqlens_q.tolist()):
        heads_first = (x[start:end].transpose(0, 1) for x in (q, k, v))
        attended = scaled_dot_product_attention(*heads_first, is_causal=causal, scale=scale)
        out[start:end] = attended.transpose(0, 1)
    return out


@pytest.fixture
def with_flash_attention(monkeypatch):
    """Switches a model to transformers' FlashAttention code, with a plain kernel beneath."""

    def kernel_options(is_causal, softmax_scale, max_seqlen_q, **_):
        return {"causal": is_causal, "scale": softmax_scale, "max_seqlen_q": max_seqlen_q}

    def switch(model):
        model.config._attn_implementation_internal = "flash_attention_2"
        return model

    found = (None, plain_varlen_attention, None, None, None), (kernel_options, None)
    monkeypatch.setattr(
        modeling_flash_attention_utils, "lazy_import_flash_attention", lambda _: found
    )
    return switch


PADDINGS = ["", "--pad-sequences-to 4", "--pad-sequences-to 4 --pad-to-multiple-of 64"]


@pytest.mark.parametrize("flags", PADDINGS)
@pytest.mark.parametrize("form", [forms.hugging_face, forms.flash_attention])
def test_a_decoder_under_flash_attention_sees_each_sequence_alone(
    with_flash_attention, form, flags
):
    [batch] = Batches(f"pack-collate --max-tokens 512 {flags} docs", form)
    got = with_flash_attention(causal())(**batch).loss
    torch.testing.assert_close(got, one_at_a_time(causal()))


@pytest.mark.parametrize("flags", PADDINGS)
@pytest.mark.parametrize("kind", ["bert", "esm"])
def test_an_encoder_under_flash_attention_sees_each_sequence_alone(
    with_flash_attention, kind, flags
):
    esm = {"position_embedding_type": "rotary", "pad_token_id": 0} if kind == "esm" else {}
    config = AutoConfig.for_model(kind, **SIZES, intermediate_size=32, initializer_range=0.3, **esm)
    model = AutoModelForMaskedLM.from_config(config).eval()
    [rows] = Batches(f"pack-collate --batch-size 23 --layout padded {MLM} docs")
    want = model(**rows).loss
    [batch] = Batches(f"pack-collate --max-tokens 512 {MLM} {flags} docs", forms.flash_attention)
    torch.testing.assert_close(with_flash_attention(model)(**batch).loss, want)


def test_as_is_warns_of_a_batch_without_loss(tmp_path):
    (tmp_path / "gap.fa").write_text(">a\nACGTNNNN\n")
    command = f"tok-encode --tokenizer bytes {tmp_path}/gap.fa | dna-prep --acgt-only"
    with pytest.warns(UserWarning, match="no token with a loss") as caught:
        batches = list(Batches(f"{command} | pack-collate --max-tokens 4", forms.as_is))
    assert (len(batches), len(caught)) == (2, 1)


def test_a_state_is_saved_and_loaded_as_in_bionemo(tmp_path):
    (tmp_path / "three").write_text("[1,2]\n[3,4]\n[5,6]\n")
    command = f"pack-collate --max-tokens 2 {tmp_path}/three"
    first, second = Batches(command, forms.as_is), Batches(command, forms.as_is)
    next(iter(first))
    second.load_state_dict(first.state_dict() | {"num_workers": first.num_workers, "num_ranks": 1})
    assert [batch["input_ids"].tolist() for batch in second] == [[[3, 4]], [[5, 6]]]


def test_as_is_warns_of_padded_sequences_unless_transformer_engine_reads_them(
    with_flash_attention, monkeypatch
):
    batches = Batches("pack-collate --max-tokens 512 --pad-sequences-to 4 docs", forms.as_is)
    with pytest.warns(UserWarning, match="forms.flash_attention"):
        [batch] = batches
    assert abs(with_flash_attention(causal())(**batch).loss - one_at_a_time(causal())) > 1e-3
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        list(Batches("pack-collate --max-tokens 512 docs", forms.as_is))
        monkeypatch.setitem(sys.modules, "transformer_engine", SimpleNamespace())
        torch.testing.assert_close(list(batches), [batch])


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
        "cu_seqlens": torch.tensor([[0, 4, 6]], dtype=torch.int32),
        "max_seqlen": torch.tensor([4], dtype=torch.int32),
    }
    torch.testing.assert_close(batch, want)


WEIGHTED = (
    '{"input_ids":[1,2,3,4],"loss_weights":[9,0.5,2,7],"loss_mask":[1,1,1,0]}\n[5,6]\n'
    '{"input_ids":[7,8],"loss_weights":[9,0.25]}\n'
)
WEIGHT_OF = {2: 0.5, 3: 2.0, 6: 1.0, 8: 0.25}


@pytest.mark.parametrize("layout", ["thd --pad-sequences-to 3", "padded"])
@pytest.mark.parametrize("shift", ["", "--shift-labels"])
def test_each_form_has_the_weights_in_the_cells_of_its_labels(layout, shift):
    Path("docs").write_text(WEIGHTED)
    command = f"pack-collate --batch-size 3 --layout {layout} {shift} docs"

    def weight_of(labels, weights, scored):
        return dict(zip(labels[scored].tolist(), weights[scored].tolist(), strict=True))

    [batch] = Batches(command, forms.megatron)
    assert weight_of(batch["labels"], batch["loss_mask"], batch["loss_mask"] != 0) == WEIGHT_OF
    with pytest.warns(UserWarning, match="ignores loss_weights"):
        [batch] = Batches(command)
    for prefix in {"", "shift_" if shift else ""}:
        labels, weights = batch[f"{prefix}labels"], batch[f"{prefix}loss_weights"]
        assert weight_of(labels, weights, labels != -100) == WEIGHT_OF


TP, PP = {"tensor_model_parallel_size": 2}, {"pipeline_model_parallel_size": 2}
SFT, FULL = {"sft": True}, "--max-tokens 8 --pad-to-multiple-of 8"


@pytest.mark.parametrize(
    ("flags", "args", "remedy"),
    [
        ("--max-tokens 8", TP | SFT, FULL),
        ("--max-tokens 8", PP | SFT, FULL),
        (FULL, TP | SFT | {"micro_batch_size": 2}, "--micro-batch-size 1"),
        ("--batch-size 1 --layout padded", TP, "--max-length 8 --pad-to-multiple-of 8"),
        (FULL, TP, "--dataloader-inter-document-masking"),
        (f"{FULL} --layout padded", TP | SFT, "neither"),
        (FULL, TP | SFT | {"create_attention_mask_in_dataloader": True}, "--no-create-attention"),
        (FULL, SFT | {"context_parallel_size": 2}, "--pad-sequences-to 4"),
        (FULL, {"context_parallel_size": 2}, "--pad-sequences-to 4"),
    ],
)
def test_a_batch_that_would_hang_a_running_megatron_warns(monkeypatch, flags, args, remedy):
    plain = SimpleNamespace(
        tensor_model_parallel_size=1,
        pipeline_model_parallel_size=1,
        context_parallel_size=1,
        micro_batch_size=1,
        seq_length=8,
        create_attention_mask_in_dataloader=False,
    )
    vars(plain).update(args)
    module = SimpleNamespace(get_args=lambda: plain)
    monkeypatch.setitem(sys.modules, "megatron.training.global_vars", module)
    Path("docs").write_text("[1,2,3]\n[4,5]\n")
    with pytest.warns(UserWarning, match=remedy):
        list(Batches(f"pack-collate {flags} docs", forms.megatron))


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


@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_persistent_workers_take_up_each_loaded_state(whole, start):
    batches = copy.deepcopy(Batches(f"pack-collate {FLAGS}", forms.as_is))
    options = {"num_workers": 2, "persistent_workers": True, "multiprocessing_context": start}
    loader = DataLoader(batches, None, **options)
    assert ids(loader) == whole
    batches.load_state_dict({"step": 1, "batches": 1})
    assert ids(loader) == whole[4:]
    assert ids(loader) == whole
    assert ids(itertools.islice(loader, 2)) == whole[:2]
    batches.load_state_dict({"step": 2})
    assert batches.state_dict()["step"] == 2
    assert ids(loader) == whole[6:]


def wait_for_a_worker_to_read(batches):
    with pytest.raises(RuntimeError, match="reads ahead"):
        while batches.state_dict():
            time.sleep(0.01)


@pytest.mark.parametrize("persistent", [False, True])
def test_a_worker_that_reads_ahead_for_an_unused_iterator_keeps_the_state(whole, persistent):
    batches = Batches(f"pack-collate {FLAGS}", forms.as_is)
    loader = DataLoader(
        batches, None, num_workers=1, prefetch_factor=4, persistent_workers=persistent
    )
    batches.load_state_dict({"step": 1})
    unused = iter(loader)
    wait_for_a_worker_to_read(batches)
    del unused
    assert ids(loader) == whole[3:]
    assert ids(loader) == whole


def test_an_unused_iterator_loses_no_place(whole):
    batches = Batches(f"pack-collate {FLAGS}", forms.as_is)
    early = iter(batches)
    batches.load_state_dict({"step": 1})
    iter(batches)
    assert ids(itertools.islice(batches, 2)) == whole[3:5]
    iter(batches)
    state = batches.state_dict()
    released = {"step": 1, "batches": 2, "dp_size": 2, "batches_per_step": 3, "version": 2}
    assert state.items() >= released.items()
    batches.load_state_dict(state)
    assert ids(early) == whole[5:]
    iter(batches)  # after the end of a pass, the place is the start of the next
    assert batches.state_dict()["step"] == 0


def test_a_pass_that_fails_before_its_first_batch_keeps_the_state(whole):
    batches = Batches(f"pack-collate {FLAGS}", forms.as_is)
    batches.load_state_dict({"step": 1})
    Path("docs").rename("away")
    with pytest.raises(trainpipe.PipelineError):
        list(batches)
    Path("away").rename("docs")
    assert ids(batches) == whole[3:]


def test_a_state_loaded_in_mid_pass_is_for_the_next_and_says_so(whole):
    batches = Batches(f"pack-collate {FLAGS}", forms.as_is)
    running = iter(batches)
    next(running)
    batches.load_state_dict({"step": 2})
    with pytest.warns(UserWarning, match="call iter"):
        assert ids(running) == whole[1:]
    assert ids(batches) == whole[6:]

    running = iter(DataLoader(batches, None, num_workers=1))
    next(running)
    batches.load_state_dict({"step": 2})
    with pytest.raises(RuntimeError, match="call iter"):
        list(running)


@pytest.mark.parametrize("workers", [0, 1])
def test_a_pass_after_an_abandoned_resume_starts_over_and_says_so(workers, capfd):
    Path("docs").write_bytes(json_lines([[n] for n in range(200)]))
    batches = Batches("pack-collate --batch-size 1 docs", forms.as_is)
    loader = DataLoader(batches, None, num_workers=workers)
    batches.load_state_dict({"step": 10})
    assert ids(itertools.islice(loader, 70)) == [[[n]] for n in range(10, 80)]
    with warnings.catch_warnings():  # a forked worker inherits this
        warnings.showwarning = lambda message, *_: print(message, flush=True)
        assert ids(loader) == ids(loader) == [[[n]] for n in range(200)]
    assert capfd.readouterr().out.count("call load_state_dict again") == 1


def test_ranks_forked_from_one_process_each_keep_the_state(whole):
    batches = Batches(f"pack-collate {FLAGS}", forms.as_is)
    batches.load_state_dict({"step": 1})
    rank = multiprocessing.get_context("fork").Process(target=list, args=[batches])
    rank.start()
    rank.join()
    assert rank.exitcode == 0
    assert ids(batches) == whole[3:]


@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_a_forked_ranks_persistent_worker_takes_up_its_state(whole, start):
    batches = Batches(f"pack-collate {FLAGS}", forms.as_is)

    def train():
        options = {"num_workers": 1, "persistent_workers": True, "multiprocessing_context": start}
        loader = DataLoader(batches, None, **options)
        assert ids(loader) == whole
        batches.load_state_dict({"step": 1})
        assert ids(loader) == whole[3:]

    rank = multiprocessing.get_context("fork").Process(target=train)
    rank.start()
    rank.join()
    assert rank.exitcode == 0


def test_a_state_saved_by_the_first_release_loads(whole):
    batches = Batches(f"pack-collate {FLAGS}", forms.as_is)
    with pytest.warns(UserWarning, match="first release"):
        batches.load_state_dict({"step": 1, "batches": 2, "dp_size": 2, "batches_per_step": 3})
    assert ids(batches) == whole[5:]


@pytest.mark.parametrize("workers", [0, 1])
def test_a_run_of_the_first_release_keeps_its_order_through_later_states(workers):
    command = "doc-mix --epochs 3 docs | pack-collate --max-tokens 32 --strategy best-fit"
    released = ids(Batches(f"{command} --allow-copies", forms.as_is))
    assert released[2:] != ids(Batches(command, forms.as_is))[2:]
    first, second = Batches(command, forms.as_is), Batches(command, forms.as_is)
    with pytest.warns(UserWarning, match="--allow-copies"):
        first.load_state_dict({"step": 2, "batches": 0, "dp_size": 1, "batches_per_step": 1})
    with pytest.warns(UserWarning, match="--allow-copies"):
        second.load_state_dict(first.state_dict())
    assert ids(DataLoader(second, batch_size=None, num_workers=workers)) == released[2:]
    with pytest.raises(ValueError, match="newer"):
        first.load_state_dict({"step": 2, "version": 3})


@pytest.mark.parametrize(("workers", "persistent"), [(0, False), (2, False), (1, True)])
def test_stateful_dataloader_resumes_within_and_between_passes(whole, workers, persistent):
    def loader(state=None):
        batches = Batches(f"pack-collate {FLAGS}", forms.as_is)
        new = StatefulDataLoader(batches, None, num_workers=workers, persistent_workers=persistent)
        new.load_state_dict(state or {})
        return new

    first = loader()
    assert ids(itertools.islice(first, 4)) == whole[:4]
    second = loader(first.state_dict())
    assert ids(second) == whole[4:]
    assert ids(loader(second.state_dict())) == whole
    assert ids(second) == whole
    iter(first)
    assert ids(loader(first.state_dict())) == whole


def test_a_workers_stages_end_when_the_trainer_is_killed():
    script = """if True:
        import torch
        from trainpipe.dataset import Batches
        batches = Batches("sleep 1000 | sh -c 'echo started >&2'")  # as in test_pipeline.py
        list(torch.utils.data.DataLoader(batches, None, num_workers=2))"""
    with subprocess.Popen([sys.executable, "-c", script], stderr=subprocess.PIPE) as trainer:
        assert b"started\n" in iter(trainer.stderr.readline, b"")
        trainer.kill()
        trainer.communicate(timeout=60)  # returns when no process has that pipe any more


def test_accelerate_may_not_deal_again(whole):
    batches = Batches(f"pack-collate {FLAGS}", forms.as_is)
    accelerator = Accelerator(cpu=True)
    assert ids(accelerator.prepare(batches)) == whole
    with pytest.raises(RuntimeError, match="deal these batches to the ranks again"):
        list(accelerator.prepare(DataLoader(batches, batch_size=None)))
