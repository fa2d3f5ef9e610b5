"""val-eval --config on what torch writes of a transformers model, and hub names beside
huggingface_hub."""

import json
import os
import subprocess
import sys
import warnings
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from record_adapters import IDS, MODELS, load_base, losses
from tools import BIN, run
from torch.distributed.checkpoint.filesystem import SerializationFormat
from torch.distributed.checkpoint.state_dict import get_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import Shard, distribute_tensor

BATCH = json.dumps({"input_ids": [IDS], "labels": [IDS]}).encode()
FAMILIES = ["llama", "gpt2", "qwen3", "bert"]
DISTRIBUTED = ["fsdp", "columns", "no-collectives", "safetensors", "hf-writer"]


def check(path, family):
    flags = ["--model", path, "--config", MODELS / family / "config.json", "--per-token"]
    got = [json.loads(line)["loss"] for line in run("val-eval", *flags, stdin=BATCH).splitlines()]
    assert got == pytest.approx(losses(load_base(family)), abs=2e-5)


@pytest.mark.parametrize("family", FAMILIES)
def test_torch_save(tmp_path, family):
    model = load_base(family)
    state = torch.compile(model).state_dict()
    ema = {name: 2 * x for name, x in state.items()}
    torch.save({"model": state, "model_ema": ema, "step": 3}, tmp_path / "checkpoint.pt")
    check(tmp_path, family)
    check(tmp_path / "checkpoint.pt", family)


def save_as_rank(rank, folder):
    warnings.simplefilter("ignore")
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=3)
    mesh = init_device_mesh("cpu", (3,))
    for family in FAMILIES:
        model, at = load_base(family), f"{folder}/{family}"
        columns = {
            name: distribute_tensor(x.clone(), mesh, [Shard(x.ndim - 1)])
            for name, x in model.state_dict().items()
        }
        fully_shard(model, mesh=mesh)
        rows, optimizer = get_state_dict(model, torch.optim.Adam(model.parameters(), lr=0))
        dcp.save({"app": {"model": rows, "optim": optimizer}}, checkpoint_id=f"{at}-fsdp")
        dcp.save(columns, checkpoint_id=f"{at}-columns")
        dcp.save({"model": rows}, checkpoint_id=f"{at}-no-collectives", use_collectives=False)
        kind = SerializationFormat.SAFETENSORS
        writer = dcp.FileSystemWriter(f"{at}-safetensors", serialization_format=kind)
        dcp.save({name: x.clone() for name, x in rows.items()}, storage_writer=writer)
        writer = dcp.HuggingFaceStorageWriter(f"{at}-hf-writer", save_distributed=True)
        dcp.save(columns, storage_writer=writer)
    dist.destroy_process_group()


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """Three ranks, so that shards are uneven."""
    folder = tmp_path_factory.mktemp("ranks")
    torch.multiprocessing.spawn(save_as_rank, (folder,), nprocs=3)
    return folder


@pytest.mark.parametrize("kind", DISTRIBUTED)
@pytest.mark.parametrize("family", FAMILIES)
def test_distributed(saved, family, kind):
    check(saved / f"{family}-{kind}", family)


@pytest.mark.parametrize(
    "variables",
    [
        {},
        {"XDG_CACHE_HOME": "~/x"},
        {"XDG_CACHE_HOME": "~/x", "HF_HOME": "$HOME/h"},
        {"HF_HOME": "~/h", "HUGGINGFACE_HUB_CACHE": "${HOME}/old/$UNSET"},
        {"HUGGINGFACE_HUB_CACHE": "~/old", "HF_HUB_CACHE": "relative"},
        {"HF_HOME": ""},
        {"TRANSFORMERS_CACHE": "~/no-longer-read"},
    ],
    ids=str,
)
def test_the_cache_is_where_huggingface_hub_has_it(tmp_path, variables):
    def output(*command):
        env = {"HOME": str(tmp_path), **variables}
        return subprocess.check_output(command, env=env, cwd=tmp_path, text=True)

    ask = "import huggingface_hub.constants as c; print(c.HF_HUB_CACHE)"
    repo = tmp_path / Path(output(sys.executable, "-c", ask).strip()) / "models--a--b"
    (repo / "refs").mkdir(parents=True)
    (repo / "refs/main").write_text("c0ffee")
    (repo / "snapshots").mkdir()
    (repo / "snapshots/c0ffee").symlink_to(MODELS / "gpt2")
    assert json.loads(output(BIN / "tev-stat", "a/b"))["source"] == "a/b"


def test_a_downloaded_model_by_its_name():
    from huggingface_hub import snapshot_download

    name = "EleutherAI/pythia-14m"
    folder = snapshot_download(name, allow_patterns=["*.json", "*.safetensors"])
    ids = [run("tok-encode", "--tokenizer", x, stdin=b"To be, or not") for x in (name, folder)]
    reports = [json.loads(run("val-eval", "--model", x, stdin=ids[0])) for x in (name, folder)]
    assert ids[0] == ids[1] and reports[0] == reports[1] | {"model": name}
