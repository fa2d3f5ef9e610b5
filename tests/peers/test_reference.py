"""val-eval --reference against torch, on the logits of transformers."""

import json

import pytest
import torch
import transformers
from tools import ROOT, json_lines, run
from torch.nn.functional import cross_entropy, kl_div

MODELS = ROOT / "tests/conformance/cases/models"
DOCUMENTS = [[(7 * t * t + d) % 67 for t in range(length)] for d, length in enumerate([48, 5, 30])]


def logits_of(folder, documents):
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    with torch.no_grad():
        return torch.cat([model(torch.tensor([ids[:-1]])).logits[0] for ids in documents]).double()


def compare(folder, reference, documents):
    ours, theirs = logits_of(folder, documents), logits_of(reference, documents)
    targets = torch.tensor([token for ids in documents for token in ids[1:]])
    losses = [cross_entropy(logits, targets, reduction="none") for logits in (ours, theirs)]
    kl = kl_div(ours.log_softmax(1), theirs.log_softmax(1), reduction="none", log_target=True)
    agreed = (ours.argmax(1) == theirs.argmax(1)).double()
    columns = {"reference_loss": losses[1], "kl": kl.sum(1), "top1_agreement": agreed}
    command = ["val-eval", "--model", folder, "--reference", reference]
    tokens = run(*command, "--per-token", stdin=json_lines(documents)).splitlines()
    report = json.loads(run(*command, stdin=json_lines(documents)))
    for key, want in columns.items():
        assert [json.loads(line)[key] for line in tokens] == pytest.approx(want.tolist(), abs=1e-4)
        assert report[key] == pytest.approx(float(want.mean()), abs=1e-5)
    diffs = losses[0] - losses[1]
    assert report["loss_diff"] == pytest.approx(float(diffs.mean()), abs=1e-5)
    assert report["loss_diff_stderr"] == pytest.approx(float(diffs.std()) / len(diffs) ** 0.5, 1e-4)


@pytest.mark.parametrize(("model", "reference"), [("llama", "gpt2"), ("gpt_neox", "mistral")])
def test_models_of_different_families(model, reference):
    compare(MODELS / model, MODELS / reference, DOCUMENTS)


def test_close_models_whose_vocabulary_takes_several_tiles(tmp_path):
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 4}
    config = transformers.LlamaConfig(
        vocab_size=100_003, num_hidden_layers=1, initializer_range=0.4, **sizes
    )
    torch.manual_seed(0)
    model = transformers.LlamaForCausalLM(config).requires_grad_(False)
    model.save_pretrained(tmp_path / "reference")
    for weight in model.parameters():
        weight += 0.01 * torch.randn_like(weight)
    model.save_pretrained(tmp_path / "model")
    compare(tmp_path / "model", tmp_path / "reference", DOCUMENTS)
