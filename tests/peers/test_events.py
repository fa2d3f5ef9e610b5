"""--tensorboard, read back by TensorBoard."""

import json
import math
import re
import subprocess
import sys
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tools import BIN, report, run


def scalars(folder):
    events = EventAccumulator(str(folder)).Reload()
    return {
        tag: sorted((event.step, event.value) for event in events.Scalars(tag))
        for tag in events.Tags()["scalars"]
    }


def test_parallel_jobs_share_a_folder(tmp_path):
    name = "wiki é" + "x" * 200
    steps = [0, 1, 127, 128, 300, 2**40, *range(1000, 1020)]

    def evaluate(step):
        record = {"logits": [[[0.0, step % 7]]], "shift_labels": [[0]], "meta": {"dataset": name}}
        flags = ["--step", step, "--tensorboard", tmp_path / "logs"]
        return report("val-eval", *flags, stdin=json.dumps(record).encode())

    with ThreadPoolExecutor(8) as jobs:
        list(jobs.map(evaluate, steps))
    found = scalars(tmp_path / "logs")
    odds = {step: 1 + math.exp(step % 7) for step in sorted(steps)}
    assert found == {
        f"val/{name}_loss": [(step, pytest.approx(math.log(x))) for step, x in odds.items()],
        f"val/{name}_plex": [(step, pytest.approx(x)) for step, x in odds.items()],
        f"val/{name}_acc": [(step, step % 7 == 0) for step in odds],
    }


def test_events_are_there_while_the_input_stays_open(tmp_path):
    command = [BIN / "tev-stat", "--tensorboard", tmp_path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as tool:
        tool.stdin.write(b'{"wte.weight":[[0,0],[2,6]],"meta":{"step":5}}\n')
        tool.stdin.flush()
        tool.stdout.readline()
        assert scalars(tmp_path) == {
            "tev_mean": [(5, 2)],
            "tev_sd": [(5, pytest.approx(math.sqrt(2)))],
        }


def test_the_server_keeps_steps_that_were_written_out_of_order(tmp_path):
    steps = [1000, 1500, 500, 2000, 20]
    for step in steps:
        (tmp_path / f"step{step}").write_text('{"wte.weight":[[0,0],[2,6]]}')
    for some in (steps[:3], steps[3:]):
        run("tev-stat", "--tensorboard", tmp_path / "logs", *(tmp_path / f"step{n}" for n in some))
    command = [sys.executable, "-m", "tensorboard.main", "--logdir", tmp_path / "logs"]
    command += ["--host", "127.0.0.1", "--port", "0", "--load_fast", "true"]
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            address = next(filter(None, (re.search(r"at (http\S+)", x) for x in server.stderr)))[1]
            for _ in range(300):
                if b"tev_mean" in direct.open(f"{address}data/plugin/scalars/tags").read():
                    break
                time.sleep(0.1)
            points = direct.open(f"{address}data/plugin/scalars/scalars?run=.&tag=tev_mean")
            assert [step for _, step, _ in json.load(points)] == sorted(steps)
        finally:
            server.terminate()
