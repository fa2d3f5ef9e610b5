"""Resume marks in the states of Batches, and in the checkpoints of Trainer."""

import io
import itertools
import json
from pathlib import Path

import pytest
import torch
from tools import json_lines, run, torchrun
from torch.utils.data import DataLoader
from torchdata.stateful_dataloader import StatefulDataLoader
from trainpipe import PipelineError, forms
from trainpipe.dataset import Batches
from trainpipe.trainer import Trainer
from transformers import LlamaConfig, LlamaForCausalLM, TrainingArguments

COUNT = 48
PACK = "pack-collate --batch-size 1"


@pytest.fixture(autouse=True)
def documents(tmp_path, monkeypatch):
    """A batch is one document, whose ids are its number."""
    monkeypatch.chdir(tmp_path)
    documents = json_lines([[n] * (n % 5 + 2) for n in range(COUNT)])
    run("tensor-cat", "-o", "docs", stdin=documents)
    Path("blend").write_text(json.dumps({"sources": {"docs": {"files": ["docs"]}}}))


def feed(flags="", source="docs", later=""):
    return Batches(f"{PACK} {flags} {source} {later}", forms.as_is)


def numbers(batches, count=None):
    return [int(batch["input_ids"][0, 0]) for batch in itertools.islice(batches, count)]


def state_after(count, batches):
    """As it comes back from a JSON file and from torch.save."""
    numbers(batches, count)
    torch.save(json.loads(json.dumps(batches.state_dict())), file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), weights_only=True)


def loaded(state, batches):
    batches.load_state_dict(state)
    return batches


@pytest.mark.parametrize("source", ["docs", "--blend blend"])
@pytest.mark.parametrize("later", ["", "| seqlen-sched --min-length 2 --max-length 8 --quiet"])
@pytest.mark.parametrize("steps", [0, 1, 3, 6])
def test_a_state_from_the_end_of_a_step_loads_at_any_size(source, later, steps):
    whole = numbers(feed("", source))
    state = state_after(2 * steps, feed("--dp-size 4 --dp-rank 1 --batches-per-step 2", source))
    for rank in range(2):
        batches = loaded(state, feed(f"--dp-size 2 --dp-rank {rank}", source, later))
        assert numbers(batches) == whole[8 * steps + rank :: 2]
        assert batches.state_dict()["step"] == steps + (COUNT - 8 * steps) // 2


def test_shards_resume_at_another_size():
    shard = "--pad-sequences-to 4", "docs", "| cp-shard --cp-size 2 --cp-rank 0"
    state = state_after(3, feed(*shard))
    batches = loaded(state, feed(f"--batches-per-step 5 {shard[0]}", *shard[1:]))
    assert numbers(batches) == list(range(3, COUNT))


def test_a_state_keeps_its_place_through_loads_and_has_the_same_keys_always():
    state = state_after(6, feed("--batches-per-step 3"))
    state = loaded(state, feed("--batches-per-step 5")).state_dict()
    state = state_after(1, loaded(state, feed("--batches-per-step 2")))  # within step 3
    assert numbers(loaded(state, feed("--batches-per-step 2"))) == list(range(7, COUNT))
    assert state.keys() == feed().state_dict().keys()


@pytest.mark.parametrize("flags", ["", "--batches-per-step 3 --balance ranks"])
def test_a_state_within_a_step_is_refused_where_steps_are_dealt_otherwise(flags):
    state = state_after(4, feed("--batches-per-step 3"))
    with pytest.raises(ValueError, match="within a step"):
        feed(flags).load_state_dict(state)


def test_a_state_without_a_mark_keeps_its_size_until_a_step_has_ended():
    released = {"step": 2, "batches": 1, "dp_size": 1, "batches_per_step": 3, "version": 2}
    for state in (
        released | {"batches": 0},
        feed("--batches-per-step 3 --skip-steps 2").state_dict(),
    ):
        with pytest.raises(ValueError, match="no mark"):
            feed().load_state_dict(state)
    with pytest.raises(ValueError, match="balance none"):
        feed("--batches-per-step 3 --balance steps").load_state_dict(released)
    state = state_after(2, loaded(released, feed("--batches-per-step 3")))
    assert numbers(loaded(state, feed())) == list(range(9, COUNT))


@pytest.mark.parametrize("taken", [1, 3, 4])
@pytest.mark.parametrize(("flags", "source"), [("--max-length 4", "docs"), ("", "--blend blend")])
def test_another_pipeline_is_refused_before_its_first_batch(taken, flags, source):
    state = state_after(taken, feed("--batches-per-step 3"))
    with pytest.raises(PipelineError, match="cannot resume.*only for the data"):
        next(iter(loaded(state, feed(f"--batches-per-step 3 {flags}", source))))


def test_other_saved_batches_are_refused():
    run(*PACK.split(), "-o", "saved", "docs")
    state = state_after(4, Batches("cat saved", forms.as_is))
    assert numbers(loaded(state, Batches("cat saved", forms.as_is))) == list(range(4, COUNT))
    run(*PACK.split(), "-o", "saved", "--blend", "blend")
    with pytest.raises(PipelineError, match="not the one that was taken"):
        next(iter(loaded(state, Batches("cat saved", forms.as_is))))


@pytest.mark.parametrize(("skip", "first"), [(0, 6), (3, 8)])
def test_a_command_may_have_a_mark_of_its_own(skip, first):
    mark = state_after(6, feed("--batches-per-step 3"))["resume"]
    flags = f"--batches-per-step 2 --resume {mark} --skip-steps {skip}"
    for taken in range(4):
        batches = loaded(state_after(taken, feed(flags)), feed(flags))
        assert numbers(batches) == list(range(first + taken, COUNT))
        assert numbers(batches) == list(range(first, COUNT))
    assert numbers(loaded({"step": 4}, feed(flags))) == list(range(10, COUNT))
    with pytest.raises(ValueError, match="before the mark"):
        feed(flags).load_state_dict({"step": 1})
    with pytest.raises(ValueError, match="no resume mark"):
        feed().load_state_dict({"step": 1, "resume": "1"})


def test_a_persistent_worker_takes_up_a_mark():
    batches = feed("--batches-per-step 2")
    loader = DataLoader(batches, None, num_workers=1, persistent_workers=True)
    assert numbers(loader) == list(range(COUNT))
    batches.load_state_dict(state_after(9, feed("--batches-per-step 3")))
    assert numbers(loader, COUNT - 9) == list(range(9, COUNT))


@pytest.mark.parametrize("workers", [0, 1])
def test_stateful_dataloader_resumes_at_another_size(workers):
    first = StatefulDataLoader(feed("--batches-per-step 3"), None, num_workers=workers)
    numbers(first, 6)
    second = StatefulDataLoader(feed("--dp-size 2 --dp-rank 1"), None, num_workers=workers)
    second.load_state_dict(first.state_dict())
    assert numbers(second) == list(range(7, COUNT, 2))


@pytest.mark.parametrize("flags", ["", "--shift-labels"])
def test_the_copies_that_fill_the_last_step_can_lose_their_loss(flags):
    batches = Batches(f"{PACK} --batches-per-step 5 {flags} docs", mask_repeated=True)
    assert [bool(b["labels"].ne(-100).any()) for b in batches] == [True] * COUNT + [False] * 2


class WatchedTrainer(Trainer):
    def training_step(self, model, inputs, *args):
        self.seen += numbers([inputs])
        return super().training_step(model, inputs, *args)


def train(flags, steps, accumulation, resume=None, one_pass=False, source="docs", **settings):
    """The documents that the model gets."""
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 1}
    model = LlamaForCausalLM(LlamaConfig(vocab_size=COUNT, num_hidden_layers=1, **sizes))
    settings = {"save_steps": 1, "use_cpu": True, "disable_tqdm": True} | settings
    args = TrainingArguments(
        "out", max_steps=steps, gradient_accumulation_steps=accumulation, **settings
    )
    batches = Batches(f"{PACK} {flags} {source}")
    trainer = WatchedTrainer(model, args, train_dataset=batches, one_pass=one_pass)
    trainer.seen = []
    trainer.train(resume and f"out/checkpoint-{resume}")
    return trainer.seen


@pytest.mark.parametrize(
    ("before", "after"),
    [((2, 2), (4, 4)), ((1, 2), (1, 5)), ((2, 4), (3, 1)), ((4, 1), (4, 2)), ((2, 3), (2, 2))],
)
def test_trainer_neither_repeats_nor_skips_when_its_step_changes(before, after):
    """Each pair is --batches-per-step and gradient_accumulation_steps."""
    seen = train(f"--batches-per-step {before[0]}", 3, before[1])
    seen += train(f"--batches-per-step {after[0]}", 6, after[1], resume=3)
    assert seen == list(range(3 * before[1] + 3 * after[1]))


def test_trainer_warns_of_checkpoints_within_a_step_and_refuses_them_at_another_size():
    with pytest.warns(UserWarning, match="may lie within a step"):
        train("--batches-per-step 2", 1, 3)
    with pytest.raises(ValueError, match="within a step"):
        train("--batches-per-step 3", 2, 3, resume=1)


@pytest.mark.parametrize(("accumulation", "resume"), [(16, 3), (16, 4), (20, 3), (20, 5)])
def test_trainer_resumes_at_the_end_of_a_pass_and_in_a_later_one(accumulation, resume):
    whole = train("", 7, accumulation)
    assert whole[: 2 * COUNT] == 2 * list(range(COUNT))
    taken = COUNT + (resume - 3) * accumulation
    assert train("", 7, accumulation, resume) == whole[taken:]


def test_one_pass_ends_with_a_checkpoint_from_which_nothing_is_left():
    assert train("", 99, 20, one_pass=True, save_steps=2) == list(range(COUNT))
    saved = Path("out/checkpoint-3/model.safetensors").stat().st_mtime_ns
    assert train("", 99, 20, resume=3, one_pass=True, save_steps=2) == []
    assert Path("out/checkpoint-3/model.safetensors").stat().st_mtime_ns == saved


def test_trainer_resumes_while_it_restores_its_callbacks():
    seen = train("", 2, 2) + train("", 4, 3, resume=2, restore_callback_states_from_checkpoint=True)
    assert seen + train("", 5, 1, resume=4) == list(range(11))


def test_trainer_refuses_a_checkpoint_of_other_data():
    train("", 1, 2)
    with pytest.raises(PipelineError, match="cannot resume"):
        train("", 2, 2, resume=1, source="--blend blend")


def test_a_checkpoint_without_a_place_resumes_by_its_step_with_a_warning():
    train("", 2, 3)
    path = Path("out/checkpoint-2/trainer_state.json")
    state = json.loads(path.read_text())
    del state["stateful_callbacks"]["Resume"]
    path.write_text(json.dumps(state))
    with pytest.warns(UserWarning, match="repeats or skips data"):
        assert train("", 3, 3, resume=2) == [6, 7, 8]
    assert train("", 4, 2, resume=3) == [9, 10]


def test_trainer_warns_of_batches_that_no_rank_takes():
    with pytest.warns(UserWarning, match="no process has --dp-rank 1, so 3 of every 4"):
        train("--dp-size 4 --dp-rank 0", 1, 1)


def test_ranks_with_files_of_their_own_resume():
    Path("docs0").write_bytes(json_lines([[n, n] for n in range(9)]))
    Path("docs1").write_bytes(json_lines([[n, n, n] for n in range(10, 19)]))
    Path("job.py").write_text("""if True:
        import os
        from test_resume import torch, train
        rank = int(os.environ["RANK"])
        seen = train("", 2, 1, source=f"docs{rank}")
        torch.distributed.barrier()
        seen += train("", 4, 2, resume=2, source=f"docs{rank}")
        assert seen == list(range(10 * rank, 10 * rank + 6)), seen""")
    assert "no --dp-size 2, so ranks may train on the same batches" in torchrun(2, "job.py")
    with pytest.warns(UserWarning, match="shared no resume mark"):
        train("", 5, 1, resume=4, source="docs0")
