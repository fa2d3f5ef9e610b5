"""val-eval beside PyTorch's losses, on given logits and through man/examples/logits.py."""

import math
import subprocess
import sys

import pytest
import torch
from safetensors.torch import save
from tools import ROOT, json_lines, records, report, run
from torch.nn.functional import cross_entropy
from transformers import BertConfig, BertForMaskedLM


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16], ids=str)
@pytest.mark.parametrize("vocabulary", [33, 1000, 50257])
@pytest.mark.parametrize("objective", ["causal", "mlm"])
def test_logits_of_each_type(dtype, vocabulary, objective):
    random = torch.Generator().manual_seed(0)
    logits = (torch.randn(3, 67, vocabulary, generator=random) * 4).to(dtype)
    # Every third position has a tie for the lead.
    logits[:, ::3, vocabulary // 2] = logits[:, ::3].amax(-1)
    guesses = logits.argmax(-1)
    chance = torch.rand(3, 67, generator=random)
    targets = guesses.where(chance < 0.5, torch.randint(vocabulary, (3, 67), generator=random))
    targets[chance > 0.8] = -100
    labels = targets
    if objective == "causal":
        targets[:, -1] = -100
        labels = targets.roll(1, -1)

    file = save({"logits": logits, "labels": labels})
    ours = report("val-eval", "--objective", objective, stdin=file)

    scored = targets != -100
    losses = cross_entropy(logits[scored].double(), targets[scored], reduction="none")
    correct = (guesses == targets).sum().item()
    assert (ours["tokens"], ours["correct"]) == (len(losses), correct)
    assert ours["acc"] == pytest.approx(correct / len(losses))
    assert ours["loss"] == pytest.approx(losses.mean().item(), rel=1e-6)
    assert math.log(ours["perplexity"]) == pytest.approx(losses.mean().item(), rel=1e-6)


def example(model, batches):
    command = [sys.executable, ROOT / "man/examples/logits.py", model]
    return subprocess.run(command, input=batches, capture_output=True, check=False)


def score(model, batches):
    done = example(model, batches)
    assert done.returncode == 0, done.stderr.decode()
    return report("val-eval", stdin=done.stdout)


@pytest.fixture(scope="module")
def passages(web_pages):
    return [ids[: 20 + 23 * number] for number, ids in enumerate(web_pages[:9])]


@pytest.fixture(scope="module")
def one_at_a_time(passages, gpt2):
    """The summed loss and the right guesses of GPT-2 when it sees each passage alone."""
    loss, correct = 0.0, 0
    for passage in passages:
        ids = torch.tensor([passage])
        output = gpt2(ids, labels=ids)
        loss += output.loss.item() * (len(passage) - 1)
        correct += (output.logits[0, :-1].argmax(-1) == ids[0, 1:]).sum().item()
    return loss, correct


@pytest.mark.parametrize(
    "flags",
    [
        "--layout thd",
        "--layout padded",
        "--shift-labels --pad-sequences-to 8 --pad-to-multiple-of 64 --attention-mask",
    ],
)
def test_gpt2_through_the_example(passages, one_at_a_time, gpt2_folder, flags):
    batches = run("pack-collate", "--max-tokens", 512, *flags.split(), stdin=json_lines(passages))
    ours = score(gpt2_folder, batches)
    loss, correct = one_at_a_time
    tokens = sum(len(passage) - 1 for passage in passages)
    assert 1 < ours["batches"] < len(passages)
    assert (ours["tokens"], ours["correct"]) == (tokens, correct)
    assert ours["loss"] == pytest.approx(loss / tokens, rel=1e-5)


def masked_proteins(layout):
    fasta = "".join(f">p{n}\n{'MKTAYIAKQR' * n}\n" for n in range(1, 9)).encode()
    documents = run("tok-encode", "--tokenizer", "esm2", stdin=fasta)
    flags = ["--objective", "mlm", "--batch-size", 8, "--layout", layout]
    return run("pack-collate", *flags, stdin=documents)


@pytest.fixture
def encoder(tmp_path):
    """A small random BERT, saved in tmp_path, with weights large enough for context to matter."""
    torch.manual_seed(0)
    sizes = {"hidden_size": 24, "intermediate_size": 48, "num_hidden_layers": 2}
    model = BertForMaskedLM(BertConfig(vocab_size=33, initializer_range=0.5, **sizes)).eval()
    model.save_pretrained(tmp_path)
    return model


def test_an_encoder_through_the_example(encoder, tmp_path):
    batches = masked_proteins("padded")
    [batch] = records(batches)
    assert score(tmp_path, batches)["loss"] == pytest.approx(encoder(**batch).loss.item(), rel=1e-5)


@pytest.mark.usefixtures("encoder")
def test_a_cut_before_the_example_fails_val_eval_after_it(tmp_path):
    without_end_frame = masked_proteins("padded")[:-128]
    done = example(tmp_path, without_end_frame)
    scored = subprocess.run(["val-eval"], input=done.stdout, capture_output=True, check=False)
    assert b"logits" in done.stdout
    assert (done.returncode, scored.returncode, scored.stdout) == (1, 1, b"")
