"""Evaluation and epochs in trainpipe.trainer, and trainpipe.sft beside TRL's own SFTTrainer."""

import json
import math
import warnings
from pathlib import Path

import datasets
import pytest
import torch
import trl
from peft import LoraConfig
from safetensors.torch import load_file
from tokenizers import Tokenizer, models
from tools import json_lines, report, run, to_lines, torchrun
from torch.distributed.fsdp import fully_shard
from torch.nn.functional import cross_entropy
from torch.nn.parallel import DistributedDataParallel
from trainpipe.dataset import Batches
from trainpipe.forms import weighted_loss
from trainpipe.packing_check import check_packing
from trainpipe.sft import SFTTrainer
from trainpipe.trainer import Trainer
from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForMaskedLM,
    PreTrainedTokenizerFast,
    TrainingArguments,
)

# 11 batches of one, so that no number of ranks or accumulation divides them. One has no label.
DOCUMENTS = [[n + 3, *((7 * n + t * t) % 47 + 3 for t in range(n * 5 % 13))] for n in range(11)]
MLM = "--objective mlm --mask-id 1 --vocab-size 50 --special-ids 1 --mlm-probability 0.5"
SIZES = {"vocab_size": 50, "hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 2}
SIZES |= {"num_attention_heads": 2, "initializer_range": 0.3}
QUIET = {"use_cpu": True, "bf16": False, "disable_tqdm": True, "report_to": "none"}


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("docs").write_bytes(json_lines(DOCUMENTS))
    Path("few").write_bytes(json_lines(DOCUMENTS[2:5]))
    model_of("llama").save_pretrained("model")
    words = Tokenizer(models.WordLevel({str(n): n for n in range(50)}, "0"))
    PreTrainedTokenizerFast(tokenizer_object=words, eos_token="2").save_pretrained("model")


def model_of(kind):
    torch.manual_seed(0)
    auto = AutoModelForMaskedLM if kind == "bert" else AutoModelForCausalLM
    return auto.from_config(AutoConfig.for_model(kind, **SIZES))


def val_eval(file, flags="--batch-size 1", model="model"):
    batches = run("pack-collate", *flags.split(), file)
    return pytest.approx(report("val-eval", "--model", model, stdin=batches)["loss"], rel=1e-5)


@pytest.mark.filterwarnings("ignore:.*ignores loss_weights")
@pytest.mark.parametrize(
    ("kind", "flags"),
    [("llama", ""), ("llama", "--shift-labels"), ("bert", f"--layout padded {MLM}")],
)
def test_weighted_loss_is_that_of_val_eval_and_trainer_refuses_to_ignore_it(kind, flags):
    rows = [{"input_ids": ids, "loss_weights": [t % 5 / 4 for t in ids]} for ids in DOCUMENTS]
    Path("weighted").write_bytes(to_lines(rows))
    model = model_of(kind).eval()
    model.save_pretrained(kind)
    flags = f"--batch-size 11 {flags} weighted"
    want = report("val-eval", "--model", kind, stdin=run("pack-collate", *flags.split()))
    assert want["weighted_loss"] != pytest.approx(want["loss"], rel=1e-3)
    [batch] = batches = Batches(f"pack-collate {flags}")
    loss = weighted_loss(model, batch, causal=kind == "llama")
    assert loss.item() == pytest.approx(want["weighted_loss"], rel=1e-5)
    arguments = TrainingArguments("out", max_steps=1, **QUIET)
    with pytest.raises(ValueError, match="ignores loss_weights"):
        Trainer(model, arguments, train_dataset=batches).train()


def evaluator(model=None, **kwargs):
    return Trainer(model or model_of("llama"), TrainingArguments("out", **QUIET), **kwargs)


@pytest.mark.parametrize(
    "flags",
    [
        "--batch-size 1",
        "--max-tokens 24 --batches-per-step 3 --pad-to-multiple-of 8",
        "--batch-size 4 --layout padded --shift-labels",
        "--batch-size 3 --layout fixed --max-length 8 --shift-labels --label-next-row",
    ],
)
def test_the_eval_loss_is_that_of_val_eval(flags):
    batches = Batches(f"pack-collate {flags} docs")
    assert evaluator(eval_dataset=batches).evaluate()["eval_loss"] == val_eval("docs", flags)
    assert evaluator().predict(batches).metrics["test_loss"] == val_eval("docs", flags)


def test_the_masked_eval_loss_is_the_mean_over_masked_tokens():
    model = model_of("bert").eval()
    [rows] = Batches(f"pack-collate --batch-size 11 --layout padded {MLM} docs")
    want = cross_entropy(model(**rows).logits.flatten(0, 1), rows["labels"].flatten()).item()
    batches = Batches(f"pack-collate --batch-size 3 --batches-per-step 3 {MLM} docs")
    assert evaluator(model).evaluate(batches)["eval_loss"] == pytest.approx(want, rel=1e-5)


def test_evaluation_refuses_a_model_that_leaks_and_warns_of_lost_batches():
    with pytest.raises(ValueError, match="--layout padded"):
        evaluator(model_of("bloom")).evaluate(Batches("pack-collate --batch-size 2 docs"))
    with pytest.warns(UserWarning, match="no process has --dp-rank 1"):
        evaluator().evaluate(Batches("pack-collate --batch-size 2 --dp-size 2 --dp-rank 0 docs"))


class WatchedTrainer(Trainer):
    def training_step(self, model, inputs, *args):
        self.seen.append(int(inputs["input_ids"][0, 0]) - 3)
        return super().training_step(model, inputs, *args)


def train(epochs, accumulation, resume=None, evaluate=False, one_pass=False, **settings):
    settings = QUIET | {"save_steps": 1, "logging_steps": 1, "learning_rate": 0.01} | settings
    args = TrainingArguments(
        "out", num_train_epochs=epochs, gradient_accumulation_steps=accumulation, **settings
    )
    batches = Batches("pack-collate --batch-size 1 docs")
    sets = {"same": batches, "few": Batches("pack-collate --batch-size 2 few")}
    trainer = WatchedTrainer(
        model_of("llama"),
        args,
        train_dataset=batches,
        eval_dataset=sets if evaluate else None,
        one_pass=one_pass,
    )
    trainer.seen = []
    trainer.train(f"out/checkpoint-{resume}" if type(resume) is int else resume)
    return trainer


def logged(trainer, key):
    return [line[key] for line in trainer.state.log_history if key in line]


@pytest.mark.parametrize(("epochs", "accumulation"), [(2, 1), (3, 4), (1.5, 3)])
def test_epochs_give_the_steps_and_the_schedule_of_a_dataset_with_a_length(epochs, accumulation):
    settings = {"warmup_steps": 0.25, "lr_scheduler_type": "cosine", "save_strategy": "no"}
    ours = train(epochs, accumulation, **settings)
    args = TrainingArguments(**ours.args.to_dict() | {"output_dir": "theirs"})
    args.per_device_train_batch_size, args.train_sampling_strategy = 1, "sequential"
    rows = [{"input_ids": ids, "labels": ids} for ids in DOCUMENTS]
    theirs = WatchedTrainer(model_of("llama"), args, train_dataset=rows)
    theirs.seen = []
    theirs.train()
    assert ours.seen == theirs.seen
    assert logged(ours, "learning_rate") == logged(theirs, "learning_rate")
    assert (ours.state.epoch, ours.state.max_steps) == (epochs, theirs.state.max_steps)
    torch.testing.assert_close(
        ours.model.state_dict(), theirs.model.state_dict(), atol=1e-4, rtol=0
    )


@pytest.mark.parametrize("step", [2, 3, 4, 6])
def test_epochs_resume_within_a_pass_and_at_its_end(step):
    whole = train(2, 4)
    resumed = train(2, 4, step)
    assert resumed.seen == whole.seen[step // 3 * 11 + step % 3 * 4 :]
    assert logged(resumed, "learning_rate") == logged(whole, "learning_rate")
    assert logged(resumed, "epoch") == logged(whole, "epoch")
    torch.testing.assert_close(resumed.model.state_dict(), whole.model.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize(("step", "taken", "accumulation"), [(2, 8, 2), (3, 11, 1), (4, 15, 5)])
def test_epochs_resume_with_another_step_size_and_end_with_the_data(step, taken, accumulation):
    train(3, 4)
    resumed = train(3, accumulation, step)
    assert resumed.seen == (3 * list(range(11)))[taken:]
    per_epoch, left = math.ceil(11 / accumulation), math.ceil(-taken % 11 / accumulation)
    steps = step + left + (33 - taken) // 11 * per_epoch
    assert (resumed.state.global_step, resumed.state.epoch) == (steps, 3)
    rates = [0.01 * to_go / (3 * per_epoch) for to_go in range(steps - step, 0, -1)]
    assert logged(resumed, "learning_rate")[step:] == pytest.approx(rates)


def test_epochs_resume_from_the_last_checkpoint_and_can_be_raised():
    train(1, 4, save_strategy="epoch")
    assert train(2, 2, True).seen == list(range(11))


def test_one_pass_makes_the_schedule_one_epoch_long():
    assert logged(train(3, 6, one_pass=True), "learning_rate") == [0.01, 0.005]


@pytest.mark.parametrize(("strategy", "steps"), [("epoch", [3, 6]), ("steps", [2, 4, 6])])
def test_a_dict_of_sets_is_evaluated_during_training_without_moving_its_place(strategy, steps):
    trainer = train(2, 4, evaluate=True, eval_strategy=strategy, eval_steps=2)
    assert trainer.seen == 2 * list(range(11))
    for name, file in (("same", "docs"), ("few", "few")):
        want = [val_eval(file, model=f"out/checkpoint-{step}") for step in steps]
        assert logged(trainer, f"eval_{name}_loss") == want
    assert train(2, 4, 4).seen == list(range(4, 11))


def sft(kind, dataset, folder, lora=True, held_out=None, **settings):
    """Two epochs. SGD keeps the scale of the gradients, which Adam would hide."""
    settings |= {"num_train_epochs": 2, "learning_rate": 0.1, "optim": "sgd", "max_grad_norm": 0}
    args = trl.SFTConfig(folder, logging_steps=1, save_steps=2, **QUIET, **settings)
    peft_config = LoraConfig(r=2, target_modules="all-linear") if lora else None
    return kind(
        "model", args, train_dataset=dataset, eval_dataset=held_out, peft_config=peft_config
    )


def trl_on_one_rank(batch_size, lora=True):
    rows = datasets.Dataset.from_dict({"input_ids": DOCUMENTS})
    settings = {"per_device_train_batch_size": batch_size, "train_sampling_strategy": "sequential"}
    trainer = sft(trl.SFTTrainer, rows, "theirs", lora, **settings)
    trainer.train()
    return trainer


@pytest.mark.parametrize(
    ("flags", "lora"), [("", True), ("--layout padded", True), ("--shift-labels", False)]
)
def test_sft_trainer_learns_what_trl_does(flags, lora):
    batches = Batches(f"pack-collate --batch-size 2 {flags} docs")
    ours = sft(SFTTrainer, batches, "ours", lora, {"docs": batches}, gradient_accumulation_steps=2)
    assert ours.evaluate()["eval_docs_loss"] == val_eval("docs")
    ours.train()
    theirs = trl_on_one_rank(4, lora)
    assert logged(ours, "loss") == pytest.approx(logged(theirs, "loss"), rel=1e-4)
    torch.testing.assert_close(ours.model.state_dict(), theirs.model.state_dict())


@pytest.mark.parametrize("kind", [Trainer, SFTTrainer])
def test_the_eval_loss_leaves_out_the_routers_loss_which_training_keeps(kind):
    experts = {"num_key_value_heads": 2, "output_router_logits": True, "router_aux_loss_coef": 0.5}
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model("mixtral", **SIZES, **experts))
    model.save_pretrained("model")
    batches = Batches("pack-collate --batch-size 11 docs")
    args = trl.SFTConfig("out", max_steps=1, **QUIET)
    trainer = kind(AutoModelForCausalLM.from_pretrained("model"), args, train_dataset=batches)
    loss = trainer.evaluate(batches)["eval_loss"]
    assert loss == val_eval("docs")
    assert trainer.train().training_loss > loss + 0.5


def test_batches_without_a_label_do_not_count_in_trls_metrics():
    def metrics(flags):
        batches = Batches(f"pack-collate --batch-size 3 {flags} docs")
        found = sft(SFTTrainer, batches, "ours", held_out=batches).evaluate()
        return found["eval_mean_token_accuracy"], found["eval_entropy"]

    assert metrics("--batches-per-step 9") == pytest.approx(metrics(""))


def test_sft_trainer_takes_fixed_rows_and_skip_prepare_dataset():
    flags = "--layout fixed --max-length 8 --batch-size 99"
    batches, skip = Batches(f"pack-collate {flags} docs"), {"skip_prepare_dataset": True}
    ours = sft(SFTTrainer, batches, "ours", held_out=batches, dataset_kwargs=skip)
    ours.train()
    assert logged(ours, "loss")[0] == val_eval("docs", flags)


@pytest.mark.parametrize("option", [{"assistant_only_loss": True}, {"max_length": 8}], ids=str)
def test_sft_trainer_refuses_options_that_it_would_ignore(option):
    with pytest.raises(ValueError, match="no effect on Batches"):
        sft(SFTTrainer, Batches("pack-collate --batch-size 2 docs"), "ours", **option)


def on_each_rank():
    rank = TrainingArguments("out", **QUIET).process_index
    pack = f"pack-collate --dp-size 2 --dp-rank {rank}"
    found = {}

    def count_labels(prediction):
        return {"labels": int((prediction.label_ids != -100).sum())}

    sets = {
        "docs": Batches(f"{pack} --batch-size 1 docs"),
        "few": Batches(f"{pack} --batch-size 2 --layout padded few"),
    }
    found |= evaluator(eval_dataset=sets, compute_metrics=count_labels).evaluate()
    with pytest.raises(ValueError, match="different numbers of batches"):
        evaluator().evaluate(Batches(f"pack-collate --batch-size 1 {['docs', 'few'][rank]}"))

    batches = Batches(f"{pack} --batch-size 1 --batches-per-step 2 docs", mask_repeated=True)
    for folder, checkpoint in (("ours", None), ("resumed", "ours/checkpoint-2")):
        trainer = sft(SFTTrainer, batches, folder, gradient_accumulation_steps=2)
        found |= trainer.evaluate(batches, metric_key_prefix="sft")
        trainer.train(checkpoint)
        torch.distributed.barrier()

    for wrap in (with_fsdp2, DistributedDataParallel):
        assert first_gradient(wrap, checked=True) == first_gradient(wrap, checked=False)
    Path(f"found{rank}").write_text(json.dumps(found))


def with_fsdp2(model):
    for module in (*model.model.layers, model):
        fully_shard(module)
    return model


def first_gradient(wrap, checked):
    model = wrap(model_of("llama"))
    [batch] = Batches("pack-collate --max-tokens 512 docs")
    if checked:
        with warnings.catch_warnings():
            warnings.filterwarnings("error", "cannot check")
            check_packing(model, batch)
        assert all(parameter.grad is None for parameter in model.parameters())
    model(**batch).loss.backward()
    return [
        torch.nn.utils.get_total_norm(parameter.grad).item() for parameter in model.parameters()
    ]


def test_two_ranks_evaluate_and_train_as_one_does():
    Path("job.py").write_text("import test_trainer; test_trainer.on_each_rank()")
    assert "cannot check" not in torchrun(2, "job.py")
    for rank in range(2):
        found = json.loads(Path(f"found{rank}").read_text())
        assert found["eval_docs_loss"] == val_eval("docs")
        assert found["sft_loss"] == val_eval("docs")
        assert found["eval_few_loss"] == val_eval("few")
        assert found["eval_docs_labels"] == sum(len(ids) - 1 for ids in DOCUMENTS)
        assert found["eval_few_labels"] == sum(len(ids) - 1 for ids in DOCUMENTS[2:5])
    trl_on_one_rank(4)
    ours, resumed, theirs = (
        load_file(f"{folder}/checkpoint-6/adapter_model.safetensors")
        for folder in ("ours", "resumed", "theirs")
    )
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(ours, resumed, rtol=0, atol=0)
