"""Writes tests/data/torchtitan/ with torchtitan 0.4.0 on the CPU, for the offline tests.

Two ranks save a small Llama and Qwen3 as a distributed checkpoint, with an optimizer's state. Beside
each are its config.json for transformers, and the losses of IDS under torchtitan's own forward pass.
torchtitan is not among the pinned peers, since it needs older datasets and pyarrow.
"""

import dataclasses
import json
import os
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any
from unittest import mock

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import Shard, distribute_tensor
from torch.nn.functional import cross_entropy, scaled_dot_product_attention

FOLDER = Path(__file__).resolve().parents[1] / "data/torchtitan"
IDS = [1, 5, 9, 2, 7, 3, 30, 11, 4, 20, 8, 6]
SIZES = {"n_layers": 1, "dim": 16, "n_heads": 4, "n_kv_heads": 2, "hidden_dim": 10}
VOCAB_SIZE, THETA = 31, 100.0


def attend(q: Any, k: Any, v: Any, scale: float | None = None, **_: Any) -> Any:
    """Stands in for the kernels, which need a GPU."""
    q, k, v = (x.transpose(0, 1) for x in (q, k, v))
    out = scaled_dot_product_attention(q, k, v, is_causal=True, scale=scale, enable_gqa=True)
    return out.transpose(0, 1)


def build(family: str) -> tuple[Any, dict[str, Any]]:
    """The family's debug model at smaller sizes, and its config for transformers."""
    # This module is for pipelines of experts, and needs a later torch.
    sys.modules["torchtitan.models.common.dist_moe.runtime"] = mock.MagicMock()
    from torchtitan.models.llama3 import flavors as llama
    from torchtitan.models.qwen3 import flavors as qwen3

    dim, head_dim = SIZES["dim"], 4 if family == "llama" else 6
    flavors = llama if family == "llama" else qwen3
    config = flavors._debugmodel("flex", seq_len=64, parallelism=flavors.ParallelismConfig())
    rope = dataclasses.replace(config.layers[0].attention.rope, dim=head_dim, theta=THETA)
    shared = {**SIZES, "rope": rope, "attn_backend": "flex", "enable_sp": False}
    if family == "llama":
        rope.scaling = "none"
        config.layers = llama._build_llama3_layers(**shared)
    else:
        config.layers = qwen3._build_qwen3_layers(**shared, head_dim=head_dim)
    config.dim = config.norm.normalized_shape = dim
    config.tok_embeddings.embedding_dim = config.lm_head.in_features = dim
    config.vocab_size = VOCAB_SIZE
    config.tok_embeddings.num_embeddings = config.lm_head.out_features = VOCAB_SIZE
    model = config.build()
    torch.manual_seed(0)
    for weight in model.parameters():
        weight.data.normal_(float(weight.ndim == 1), 0.4)
    for layer in model.layers.values():
        layer.attention.inner_attention.forward = attend
    return model, {
        "model_type": family,
        "vocab_size": VOCAB_SIZE,
        "hidden_size": dim,
        "intermediate_size": SIZES["hidden_dim"],
        "num_hidden_layers": SIZES["n_layers"],
        "num_attention_heads": SIZES["n_heads"],
        "num_key_value_heads": SIZES["n_kv_heads"],
        "head_dim": head_dim,
        "rope_theta": THETA,
        "rms_norm_eps": config.norm.eps,
        "tie_word_embeddings": config.enable_weight_tying,
    }


def work_as_rank(rank: int, meeting: str) -> None:
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    os.chdir(FOLDER)  # .metadata records the path that it is given
    dist.init_process_group("gloo", f"file://{meeting}/store", rank=rank, world_size=2)
    mesh = init_device_mesh("cpu", (2,))
    for family in "llama", "qwen3":
        model, config = build(family)
        # Llama is split along the dimension of its outputs, and Qwen3 along that of its inputs.
        state: dict[str, Any] = {
            name: distribute_tensor(x, mesh, [Shard(max(x.ndim - 1 - (family == "llama"), 0))])
            for name, x in model.state_dict().items()
        }
        state["optimizer"] = {"state.norm.weight.exp_avg": 2 * state["norm.weight"]}
        state["train_state"] = {"step": 10, "ntokens_seen": torch.tensor(640)}
        dcp.save(state, checkpoint_id=f"{family}/step-10")
        if rank == 0:
            ids = torch.tensor(IDS)
            logits = model(ids, torch.arange(len(ids)))
            losses = cross_entropy(logits[:-1].double(), ids[1:], reduction="none").tolist()
            Path(family, "losses.json").write_text(json.dumps(losses) + "\n")
            Path(family, "config.json").write_text(json.dumps(config) + "\n")
    dist.destroy_process_group()


def main() -> None:
    shutil.rmtree(FOLDER, ignore_errors=True)
    FOLDER.mkdir()
    with tempfile.TemporaryDirectory() as meeting:
        torch.multiprocessing.spawn(work_as_rank, (meeting,), nprocs=2)


if __name__ == "__main__":
    main()
