"""tev-stat beside PyTorch in float64."""

import pytest
import torch
from safetensors.torch import save_file
from tools import report

DTYPES = {
    "F64": torch.float64,
    "F32": torch.float32,
    "F16": torch.float16,
    "BF16": torch.bfloat16,
    "F8_E4M3": torch.float8_e4m3fn,
    "F8_E5M2": torch.float8_e5m2,
}


def check(ours, embedding):
    exact = embedding.double()
    expected = {}
    for prefix, dim in ("tev", 0), ("token_tev", 1):
        deviations = exact.std(dim, correction=0)
        expected[f"{prefix}_mean"] = deviations.mean().item()
        expected[f"{prefix}_sd"] = deviations.std().item()
    assert {name: ours[name] for name in expected} == pytest.approx(expected, rel=1e-5, abs=0)
    assert (ours["rows"], ours["cols"]) == embedding.shape


def test_gpt2_as_published(gpt2_folder, gpt2):
    ours = report("tev-stat", gpt2_folder)
    assert ours["tensor"] == "wte.weight"
    check(ours, gpt2.get_input_embeddings().weight)


def test_gpt2_saved_in_shards(gpt2, tmp_path):
    folder = tmp_path / "checkpoint-500"
    gpt2.save_pretrained(folder, max_shard_size="100MB")
    assert len(list(folder.glob("*.safetensors"))) > 2
    ours = report("tev-stat", folder)
    assert ours["step"] == 500
    check(ours, gpt2.get_input_embeddings().weight)


@pytest.mark.parametrize("name", DTYPES)
@pytest.mark.parametrize("weights", ["gpt2", "odd-shape", "far-from-zero"])
def test_every_type(name, weights, request, tmp_path):
    if weights == "gpt2":
        embedding = request.getfixturevalue("gpt2").get_input_embeddings().weight
    else:
        embedding = torch.randn(5003, 333, generator=torch.Generator().manual_seed(0))
    if weights == "far-from-zero":
        # A mean far above the deviation cancels digits in a sum of squares.
        embedding = embedding * 4 + 200
    embedding = embedding.to(DTYPES[name])
    path = tmp_path / "model.safetensors"
    save_file({"model.embed_tokens.weight": embedding}, path)
    ours = report("tev-stat", path)
    assert ours["dtype"] == name
    check(ours, embedding)
