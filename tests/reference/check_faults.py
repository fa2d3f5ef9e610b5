"""The tools when the machine fails them: its disk, its memory, or the processes around them.

faults.c is the library that FAULTS_LIBRARY names.
"""

import json
import os
import shutil
import signal
import subprocess
import zlib
from collections.abc import Iterator
from itertools import count
from pathlib import Path
from subprocess import PIPE, Popen

import stream
from harness import PATIENCE, run, same, to_lines

TESTS = Path(__file__).resolve().parent.parent
MODEL = TESTS / "conformance/cases/models/llama"
FILE_CALLS = "writev fdatasync linkat unlink rename"
ALLOCATORS = "malloc calloc realloc aligned_alloc mmap pthread_create"
MEMORY_WORDS = "memory", "cannot start a thread"
Files = dict[str, bytes]

# Every kind of output. The last word is the input.
WRITERS = {
    "records": "pack-collate --max-tokens 4096 -o out/a.tps.zst --stats out/stats docs",
    "ranks": "cp-shard --cp-size 2 --threads 2 -o out/a{rank}.tps --stats out/stats batches",
    "megatron": "tensor-cat --to megatron -o out/a docs",
    "validation": "val-eval -o out/a.jsonl --plot out/a.svg logits",
    "variance": "tev-stat -o out/a.jsonl --plot out/a.svg weights",
}

# Every tool, and every library that allocates for one.
ALLOCATING = [
    "tok-encode --tokenizer tokenizer.json -o out/a.tps.gz text.zst",
    "tok-encode --tokenizer bytes --decode -o out/a docs",
    "doc-mix -o out/a.jsonl.zst docs.gz",
    "pack-collate --max-tokens 512 --strategy best-fit -o out/a --stats out/stats docs",
    "seqlen-sched --min-length 4 --max-length 128 -o out/a batches",
    "cp-shard --cp-size 2 -o out/a{rank} batches",
    WRITERS["megatron"],
    WRITERS["validation"],
    f"tev-stat -o out/a {MODEL}",
    "rank-map --world-size 4 --tp-size 2 -o out/a",
]


def write_inputs() -> None:
    docs = to_lines([(7 * d + t) % 50 for t in range(1 + d * 37 % 97)] for d in range(40))
    Path("docs").write_bytes(docs)
    Path("docs.gz").write_bytes(zlib.compress(docs, wbits=31))
    Path("batches").write_bytes(run("pack-collate --max-tokens 2048 --pad-sequences-to 4 docs"))
    Path("logits").write_text('{"logits":[[[0.5,1]]],"shift_labels":[[1]]}\n')
    Path("weights").write_text('{"wte.weight":[[0.5,1],[2,4]]}\n')
    Path("text.zst").write_bytes(run("zstd", b'{"text":"ab a,b"}\n{"text":"b"}\n'))
    split = {"type": "Split", "pattern": {"Regex": r"\w+"}, "behavior": "Isolated"}
    model = {"type": "WordLevel", "unk_token": "?", "vocab": {"?": 0, "a": 1, "b": 2, "ab": 3}}
    Path("tokenizer.json").write_text(json.dumps({"pre_tokenizer": split, "model": model}))


def files() -> Files:
    return {path.name: path.read_bytes() for path in Path("out").iterdir()}


def named_files() -> Files:
    return {name: data for name, data in files().items() if not name.startswith(".trainpipe-")}


def has_unnamed_files() -> bool:
    """Without them, SIGKILL leaves temporary files."""
    try:
        os.close(os.open(".", os.O_TMPFILE | os.O_WRONLY))
    except OSError:
        return False
    return True


def files_after_sigkill() -> Files:
    return files() if has_unnamed_files() else named_files()


def start_from(old: Files) -> None:
    shutil.rmtree("out", ignore_errors=True)
    os.mkdir("out")
    for name, data in old.items():
        Path("out", name).write_bytes(data)


def old_and_new(command: str) -> tuple[Files, Files]:
    """Files for the command to replace, and what it writes when all goes well."""
    start_from({})
    run(command)
    new = files()
    assert new
    return dict.fromkeys(new, b"old"), new


def complains(command: str, status: int, said: str, *causes: str) -> None:
    where = f"{command}: exit {status}: {said}"
    assert status == 1 and said.startswith(command.split()[0] + ": "), where
    assert said.count("\n") == 1 and any(cause in said for cause in causes), where


def sweep(command: str, old: Files, step: int = 1, **fault: str) -> Iterator[tuple[int, str, str]]:
    """Puts the fault in each call in turn. Gives the status, the message, and which run it was."""
    env = os.environ | {f"FAULT_{name.upper()}": value for name, value in fault.items()}
    env["LD_PRELOAD"] = env["FAULTS_LIBRARY"]
    env["ASAN_OPTIONS"] = env.get("ASAN_OPTIONS", "") + ":verify_asan_link_order=0"
    for at in count(1, step):
        start_from(old)
        done = subprocess.run(
            [*command.split(), "--quiet"],
            env=env | {"FAULT_AT": str(at)},
            capture_output=True,
            text=True,
            timeout=PATIENCE,
            check=False,
        )
        where = f"{command}: {fault}, call {at}: {done.stderr}"
        if "fault\n" not in done.stderr:
            assert at > 1 and done.returncode == 0, where
            return
        yield done.returncode, done.stderr.replace("fault\n", "", 1), where


def unmixed(got: Files, old: Files, new: Files, where: str) -> None:
    assert got.items() <= old.items() or got.items() <= new.items(), f"{where}: {got!r:.900}"


def replacing(check: str) -> None:
    write_inputs()
    for command in WRITERS.values():
        globals()[check](command)


def failed_calls(command: str) -> None:
    old, new = old_and_new(command)
    syncs = 0
    for calls in "writev linkat", "fdatasync":
        for status, said, where in sweep(command, old, calls=calls):
            complains(command, status, said, "No space left")
            same(files(), old, where)
            syncs += calls == "fdatasync"
    same(syncs, len(new), "files that were synced before any was named")
    for status, said, where in sweep(command, old, calls="unlink rename", network="1"):
        complains(command, status, said, "No space left")
        unmixed(files(), old, new, where)


def signalled_calls(command: str) -> None:
    old, new = old_and_new(command)
    term, kill = str(int(signal.SIGTERM)), str(int(signal.SIGKILL))
    for status, said, where in sweep(command, old, calls=FILE_CALLS, signal=term, network="1"):
        # Another thread may still be on its way out when the job is done.
        assert (status, files()) in [(-signal.SIGTERM, old), (-signal.SIGTERM, new), (0, new)], (
            where
        )
        same(said, "", where)
    for _, _, where in sweep(command, old, calls="writev fdatasync", signal=kill):
        same(files_after_sigkill(), old, where)
    for _, _, where in sweep(command, old, calls="unlink rename", signal=kill):
        unmixed(named_files(), old, new, where)


def full_disk() -> None:
    """The kernel's own refusals: each file in turn is /dev/full, or a byte over its size limit."""
    write_inputs()
    for command in WRITERS.values():
        old, new = old_and_new(command)
        for name in new:
            others = {other: data for other, data in old.items() if other != name}
            start_from(others)
            Path("out", name).symlink_to("/dev/full")
            done = subprocess.run(command.split(), capture_output=True, text=True, check=False)
            Path("out", name).unlink()
            complains(command, done.returncode, done.stderr, f"out/{name}: No space left")
            same(files(), others, command)
            start_from(old)
            limit = ["prlimit", f"--fsize={len(new[name]) - 1}", *command.split()]
            done = subprocess.run(limit, capture_output=True, text=True, check=False)
            complains(command, done.returncode, done.stderr, "File too large")
            same(files(), old, command)


def interrupted() -> None:
    """Signals from outside, to a tool that is in the middle of its input."""
    write_inputs()
    numbers = signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGKILL
    for number in numbers[:-1]:
        signal.signal(number, signal.SIG_DFL)  # a background job or nohup would ignore some
    for whole in WRITERS.values():
        old, _ = old_and_new(whole)
        *command, path = whole.split()
        # More than a pipe holds, so the tool has begun.
        data = Path(path).read_bytes()
        data = data * (3_000_000 // len(data)) if len(data) > 999 else data + b" " * 3_000_000
        for number in numbers:
            start_from(old)
            with Popen(command, stdin=PIPE, stderr=PIPE) as tool:
                assert tool.stdin and tool.stderr
                tool.stdin.write(data)
                tool.stdin.flush()
                tool.send_signal(number)
                same((tool.wait(PATIENCE), tool.stderr.read()), (-number, b""), whole)
            left = files_after_sigkill() if number == signal.SIGKILL else files()
            same(left, old, f"{whole}: {number.name}")


def starve(command: str, calls: str, step: int = 1) -> None:
    old, new = old_and_new(command)
    refused = 0
    for status, said, where in sweep(command, old, step, calls=calls):
        if status:
            complains(where, status, said, *MEMORY_WORDS)
            refused += 1
        same(files(), old if status else new, where)
    assert refused, command


def failed_allocations() -> None:
    write_inputs()
    for command in ALLOCATING:
        starve(f"{command} --threads 3", ALLOCATORS)
    Path("short").write_text("[1,2,3,4,5]\n")
    score = f"val-eval --device cpu --model {MODEL} --threads 1 -o out/a short"
    starve(score, ALLOCATORS)
    # The scalar level multiplies with oneDNN, which calls malloc many thousand times, and does not
    # check all its other allocations.
    os.environ["TRAINPIPE_ISA"] = "scalar"
    starve(score, "malloc", 499)


def changed_input() -> None:
    """The tool has mapped its input, and is held up by a full pipe, when the file changes."""
    ids = stream.Tensor.of("U16", ([5, 6, 7] * 33 + [9]) * 40).data * 400
    raw = "--raw-dtype uint16 --eos-id 9"
    docs = run(f"tensor-cat {raw}", ids)
    others = run(f"tensor-cat {raw}", ids.replace(b"\7", b"\3"))
    for command, data, changes in [
        (f"tensor-cat {raw}", ids, [b"", ids[:-1000]]),
        (f"pack-collate --max-tokens 4096 {raw}", ids, [ids[:2_500_000], ids[:-1000]]),
        ("doc-mix --quiet", docs, [b"", others]),
        ("seqlen-sched --quiet", run("pack-collate --max-tokens 4096", docs), [b""]),
        (
            "tok-encode --tokenizer bytes --lines",
            b"some words\n" * 300_000,
            [b"", b"s" * 3_299_900],
        ),
    ]:
        for changed in changes:
            Path("in").write_bytes(data)
            with Popen([*command.split(), "--threads=3", "in"], stdout=PIPE, stderr=PIPE) as tool:
                assert tool.stdout
                first = os.read(tool.stdout.fileno(), 1)
                with open("in", "r+b") as file:
                    file.write(changed)
                    file.truncate()
                rest, said = tool.communicate(timeout=PATIENCE)
            complains(command, tool.returncode, said.decode(), "shrank or changed")
            assert first and b'"kind":"end"' not in rest[-200:], command


def growing_input() -> None:
    """What is appended to a mapped file is neither read nor a fault."""
    data = b"[5,6,7,9]\n" * 300_000
    Path("in").write_bytes(data)
    with Popen(["tensor-cat", "in"], stdout=PIPE) as tool:
        assert tool.stdout
        first = os.read(tool.stdout.fileno(), 1)
        with open("in", "ab") as file:
            file.write(b"[1]\n")
        rest, _ = tool.communicate(timeout=PATIENCE)
    same((tool.returncode, first + rest), (0, run("tensor-cat", data)), "appended to")


def dead_producer() -> None:
    """The first tool of a pipeline is killed, after the others have done some of their work."""
    start_from({})
    commands = [
        "tok-encode --tokenizer bytes --lines",
        "pack-collate --max-tokens 4096 --pad-sequences-to 4 --stats out/pack",
        "seqlen-sched --quiet --stats out/sched",
        "cp-shard --cp-size 2 -o out/a{rank}",
    ]
    tools: list[Popen[bytes]] = []
    for command in commands:
        source = tools[-1].stdout if tools else PIPE
        tools.append(Popen(command.split(), stdin=source, stdout=PIPE, stderr=PIPE))
    assert tools[0].stdin
    tools[0].stdin.write(b"a line of twenty-four...\n" * 120_000)
    tools[0].stdin.flush()
    tools[0].kill()
    for command, tool in list(zip(commands, tools))[1:]:
        assert tool.stderr
        complains(command, tool.wait(PATIENCE), tool.stderr.read().decode(), "cut short")
    same(files(), {}, "files")
