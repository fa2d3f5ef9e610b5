"""Writes tests/data/deepspeed/ with DeepSpeed 0.20.3 on the CPU, for the offline tests.

Each folder holds the matrix of checkpoints/embedding.safetensors as its embedding, saved after one
step at a learning rate of 0. tests/data/deepspeed-models/ has whole conformance models.
DeepSpeed is not among the pinned peers, since transformers and accelerate behave differently where
it is installed.
"""

import os
import shutil
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import torch
import torch.distributed as dist
from safetensors.torch import load_file
from torch import nn

DATA = Path(__file__).resolve().parents[1] / "data"
FOLDER = DATA / "deepspeed"
MODELS = DATA / "deepspeed-models"
RANKS = 2


class Embedding(nn.Module):  # type: ignore[misc]
    def __init__(self, matrix: Any, frozen: bool = False) -> None:
        super().__init__()
        self.word_embeddings = nn.Embedding.from_pretrained(matrix.clone(), freeze=frozen)

    def forward(self, ids: Any) -> Any:
        return self.word_embeddings(ids)


class Model(nn.Module):  # type: ignore[misc]
    """The parameters before the embedding have odd sizes, so ZeRO-3 pads them."""

    def __init__(self, matrix: Any, frozen: bool = False) -> None:
        super().__init__()
        self.gains = nn.ParameterList([torch.ones(3), torch.ones(5)])
        self.embedding = Embedding(matrix, frozen)
        self.lm_head = nn.Linear(matrix.shape[1], 2, bias=False)

    def forward(self, ids: Any) -> Any:
        return self.lm_head(self.embedding(ids)).sum() * self.gains[0].sum() * self.gains[1].sum()


def save(model: Any, folder: Path, config: dict[str, Any], **options: Any) -> None:
    import deepspeed

    trained = [p for p in model.parameters() if p.requires_grad]
    groups = [{"params": group} for group in (trained[:1], trained[1:]) if group]
    config |= {"train_micro_batch_size_per_gpu": 1, "zero_allow_untested_optimizer": True}
    optimizer = torch.optim.SGD(groups, lr=0)
    engine = deepspeed.initialize(model=model, optimizer=optimizer, config=config, **options)[0]
    if isinstance(model, Model):
        engine.backward(engine(torch.tensor([0])))
        engine.step()
    engine.global_steps = 60
    engine.save_checkpoint(folder, tag="last")


def save_zero(matrix: Any, folder: Path, stage: int, frozen: bool = False) -> None:
    config = {
        "zero_optimization": {"stage": stage, "reduce_bucket_size": 4096},
        "bf16": {"enabled": matrix.dtype == torch.bfloat16},
    }
    save(Model(matrix, frozen), folder, config)


def save_autotp(matrix: Any, folder: Path) -> None:
    """Only the head is split, so each rank has a replica of the embedding."""
    specs = [{"patterns": [".*lm_head.*"], "partition_type": "row"}]
    split = {"use_default_specs": False, "layer_specs": specs}
    config = {"autotp_size": dist.get_world_size(), "partition_config": split}
    save(Model(matrix), folder, {"tensor_parallel": config})


def save_tp(matrix: Any, folder: Path) -> None:
    from deepspeed.runtime.pipe.topology import PipelineParallelGrid, PipeModelDataParallelTopology

    rank, ranks = dist.get_rank(), dist.get_world_size()
    grid = PipelineParallelGrid(PipeModelDataParallelTopology(num_pp=1, num_mp=ranks, num_dp=1))
    save(Model(matrix.tensor_split(ranks)[rank]), folder, {}, mpu=grid)


def save_pipeline(matrix: Any, folder: Path, tp_size: int) -> None:
    """The first layer has no weights, as in Megatron-DeepSpeed."""
    from deepspeed.pipe import PipelineModule
    from deepspeed.runtime.pipe.topology import PipeModelDataParallelTopology

    stages = dist.get_world_size() // tp_size
    grid = PipeModelDataParallelTopology(num_pp=stages, num_mp=tp_size, num_dp=1)
    embedding = Embedding(matrix.tensor_split(tp_size)[dist.get_rank() % tp_size])
    layers = [nn.Identity(), embedding, nn.Linear(matrix.shape[1], 2), nn.Linear(2, 2)]
    topology = grid if tp_size > 1 else None
    save(PipelineModule(layers, stages, topology, partition_method="uniform"), folder, {})


def save_llama(folder: Path) -> None:
    """The norms are frozen, so they lie in the ranks' model files."""
    from record_adapters import load_base

    model = load_base("llama")
    for weight in model.parameters():
        weight.requires_grad = weight.ndim > 1
    save(model, folder, {"zero_optimization": {"stage": 3, "reduce_bucket_size": 4096}})


def save_autotp_model(folder: Path, name: str) -> None:
    from record_adapters import load_base

    config = {"tensor_parallel": {"autotp_size": RANKS}, "bf16": {"enabled": False}}
    save(load_base(name), folder, config)


LAYOUTS: dict[str, Callable[[Any, Path], None]] = {
    "zero2": partial(save_zero, stage=2),
    "zero3": partial(save_zero, stage=3),
    "zero3-frozen": partial(save_zero, stage=3, frozen=True),
    "tp": save_tp,
    "pipeline": partial(save_pipeline, tp_size=1),
    "pipeline-tp": partial(save_pipeline, tp_size=RANKS),
    "autotp": save_autotp,
}


def run_rank(rank: int, rendezvous: str, layout: str, matrix: Any) -> None:
    os.environ["DS_ACCELERATOR"], os.environ["GLOO_SOCKET_IFNAME"] = "cpu", "lo"
    os.environ |= {"LOCAL_RANK": str(rank), "RANK": str(rank), "WORLD_SIZE": str(RANKS)}
    dist.init_process_group("gloo", f"file://{rendezvous}/store", rank=rank, world_size=RANKS)
    import deepspeed

    # It would compile an operator for all-reduce over shared memory.
    with mock.patch("deepspeed.comm.torch.build_shm_op", lambda: None):
        deepspeed.init_distributed("gloo")
    LAYOUTS[layout](matrix, FOLDER / layout)
    if layout == "zero3":
        save_llama(MODELS / "zero3-llama")
    if layout == "autotp":
        save_autotp_model(MODELS / "autotp-qwen2", "qwen2")
    dist.destroy_process_group()


def main() -> None:
    for folder in FOLDER, MODELS:
        shutil.rmtree(folder, ignore_errors=True)
    matrix = load_file(DATA / "checkpoints/embedding.safetensors")["wte.weight"]
    for layout in LAYOUTS:
        values = matrix if layout in ("zero2", "zero3") else matrix.float()
        with tempfile.TemporaryDirectory() as rendezvous:
            torch.multiprocessing.spawn(run_rank, (rendezvous, layout, values), nprocs=RANKS)
    for script in (
        *FOLDER.glob("*/*.py"),
        *MODELS.glob("*/*.py"),
    ):  # DeepSpeed copies its converters there
        script.unlink()


if __name__ == "__main__":
    main()
