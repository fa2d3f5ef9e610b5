"""rank-map against Megatron-Core, and under the real torchrun."""

import os
import random
import socket
import subprocess
import sys
import warnings
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import pytest
import torch
from tools import BIN, ROOT, from_lines, json_lines, run

# Importing megatron.core names torch.jit.script, which the pinned torch lacks. No test calls it.
with mock.patch.object(torch.jit, "script", lambda f: f, create=True), warnings.catch_warnings():
    warnings.simplefilter("ignore")
    from megatron.core import parallel_state
    from megatron.core.tensor_parallel import random as megatron_random
    from megatron.core.transformer.transformer_block import get_num_layers_to_build
    from megatron.core.transformer.transformer_config import TransformerConfig
    from megatron.core.transformer.transformer_layer import get_transformer_layer_offset

AXES = ["tp", "cp", "ep", "dp", "pp"]
# Our name for a group: its grid, and its name there.
GROUPS = {name: (0, name) for name in ["tp", "cp", "dp", "pp", "dp-cp", "tp-pp"]}
GROUPS |= {"ep": (1, "ep"), "etp": (1, "tp"), "edp": (1, "dp")}


class Accepted(Exception):
    """Megatron has made all its checks, and asks for its first process group."""


def random_layout(rng):
    tp, cp, pp, ep, etp = (rng.choice([1, 1, 2, 2, 3, 4]) for _ in range(5))
    if rng.random() < 0.4:
        ep, etp = rng.choice([(cp, tp), (tp, cp), (tp * cp, 1)])
    order = rng.sample(AXES, rng.choice([5, 5, 5, 5, 4]))
    if rng.random() < 0.3:
        order.sort(key=lambda axis: axis == "pp")
    world = tp * cp * pp * rng.choice([1, 2, 3, ep, ep * etp, ep * etp]) + (rng.random() < 0.03)
    vpp = rng.choice([1, 1, 1, 1, 2])
    sizes = {"world": world, "tp": tp, "cp": cp, "pp": pp, "vpp": vpp, "ep": ep, "etp": etp}
    return SimpleNamespace(**sizes, order="-".join(order))


def flags(layout):
    return [f"--{k}{'' if k == 'order' else '-size'}={v}" for k, v in vars(layout).items()]


def megatron_grids(layout):
    """The two RankGenerators that initialize_model_parallel makes, or None if it refuses."""
    grids = []
    generator = parallel_state.RankGenerator

    def record(**arguments):
        grids.append(generator(**arguments))
        return grids[-1]

    with (
        mock.patch.multiple(
            torch.distributed,
            is_initialized=lambda: True,
            get_world_size=lambda: layout.world,
            get_rank=lambda: 0,
        ),
        mock.patch.dict(vars(parallel_state)),
        mock.patch.multiple(
            parallel_state, RankGenerator=record, create_group=mock.Mock(side_effect=Accepted)
        ),
        pytest.raises((Accepted, RuntimeError, AssertionError)) as outcome,
    ):
        parallel_state.initialize_model_parallel(
            tensor_model_parallel_size=layout.tp,
            context_parallel_size=layout.cp,
            pipeline_model_parallel_size=layout.pp,
            virtual_pipeline_model_parallel_size=layout.vpp if layout.vpp > 1 else None,
            expert_model_parallel_size=layout.ep,
            expert_tensor_parallel_size=layout.etp,
            order=layout.order,
        )
    return grids if outcome.type is Accepted else None


def megatron_seeds(seed, line):
    tracker = mock.Mock()
    with (
        mock.patch.multiple(
            megatron_random, initialize_rng_tracker=mock.Mock(), _CUDA_RNG_STATE_TRACKER=tracker
        ),
        mock.patch.object(torch.cuda, "manual_seed"),
    ):
        places = {key: line[key] for key in ["tp_rank", "ep_rank", "etp_rank"]}
        megatron_random.model_parallel_cuda_manual_seed(seed, **places)
    names = ["data_parallel", "tensor_parallel", "expert_parallel"]
    return {name: call.args[1] for name, call in zip(names, tracker.add.mock_calls, strict=True)}


def lines(*arguments):
    return from_lines(run("rank-map", "--quiet", *arguments))


def compare(layout, grids, rng):
    seed, rank = rng.randrange(10**6), rng.randrange(layout.world)
    every = lines(*flags(layout), "--seed", seed)
    [one] = lines(*flags(layout), "--seed", seed, "--rank", rank)
    assert [line["rank"] for line in every] == list(range(layout.world))
    assert one["seeds"] == megatron_seeds(seed, one)
    for name, (grid, axes) in GROUPS.items():
        groups = grids[grid].get_ranks(axes)
        assert [one["groups"][name]] == [group for group in groups if rank in group]
        if "-" not in name:
            for group in groups:
                assert [every[r][f"{name}_rank"] for r in group] == list(range(len(group)))
    for grid, more in zip(grids, [[], ["--experts"]], strict=True):
        axes = "-".join(rng.sample(AXES, rng.randint(1, 4)))
        assert lines(*flags(layout), "--groups", axes, *more) == sorted(grid.get_ranks(axes))


def test_random_layouts_are_refused_or_laid_out_as_by_megatron():
    rng = random.Random(0)
    accepted = 0
    for _ in range(1000):
        layout = random_layout(rng)
        print(*flags(layout))
        if grids := megatron_grids(layout):
            compare(layout, grids, rng)
            accepted += 1
        else:
            command = [BIN / "rank-map", *flags(layout)]
            done = subprocess.run(command, capture_output=True, check=False)
            assert (done.returncode, done.stdout) == (2, b"")
    assert 300 < accepted < 700


@pytest.mark.filterwarnings("ignore:full scope is deprecated")
@pytest.mark.parametrize("pp, vpp, layers", [(1, 1, 5), (4, 1, 12), (2, 3, 12), (4, 2, 24)])
def test_layers_are_megatrons(pp, vpp, layers):
    config = TransformerConfig(
        num_layers=layers,
        hidden_size=8,
        num_attention_heads=1,
        pipeline_dtype=torch.float32,
        pipeline_model_parallel_size=pp,
        virtual_pipeline_model_parallel_size=vpp if vpp > 1 else None,
    )

    def layers_of(stage, virtual):
        first = get_transformer_layer_offset(config, virtual, stage)
        return list(range(first, first + get_num_layers_to_build(config, virtual, stage)))

    got = lines("--world-size", pp, "--pp-size", pp, "--vpp-size", vpp, "--layers", layers)
    virtual = range(vpp) if vpp > 1 else [None]
    assert [line["layers"] for line in got] == [
        [layers_of(stage, v) for v in virtual] for stage in range(pp)
    ]


def write_script(path, text):
    path.write_text(f"#!/bin/bash\n{text}\n")
    path.chmod(0o755)


def test_the_torchrun_example_feeds_every_token_once_an_epoch_and_resumes(tmp_path):
    (tmp_path / "docs").write_bytes(json_lines([list(range(d, d + 8)) for d in range(0, 96, 8)]))
    write_script(tmp_path / "trainer", 'exec tensor-cat --json -o "feed$RANK"')
    path = [BIN, tmp_path, Path(sys.executable).parent, os.environ["PATH"]]

    def feeds(done_steps):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        settings = {"GPUS": 4, "CP_SIZE": 2, "EPOCHS": 2, "MAX_TOKENS": 16, "MASTER_PORT": port}
        settings |= {"DONE_STEPS": done_steps, "PATH": os.pathsep.join(map(str, path))}
        command = [ROOT / "man/examples/torchrun.sh", "trainer", "docs"]
        env = {name: str(value) for name, value in settings.items()}
        subprocess.run(command, cwd=tmp_path, env=env, check=True)
        texts = [(tmp_path / f"feed{rank}").read_text() for rank in range(4)]
        return [from_lines(text) for text in texts]

    full = feeds(0)
    tokens = [token for feed in full for shard in feed for token in shard["input_ids"][0]]
    assert sorted(tokens) == sorted(2 * list(range(96)))
    for rank, feed in enumerate(full):
        places = [(shard["meta"]["step"], shard["meta"]["cp_rank"]) for shard in feed]
        assert places == [(step, rank % 2) for step in range(1, 7)]
    assert feeds(4) == [feed[4:] for feed in full]
