"""Blends against the plain reference, and the properties of resume marks and balancing."""

import gzip
import itertools
import json
import math
import os
import random
import resource
import subprocess
import zlib
from collections import Counter
from pathlib import Path

import blend as reference
import token_files
from harness import Record, attempt, flags, from_lines, refuses, run, same, to_lines

FORMATS = "megatron", "int32", "sentences", "datatrove", "olmo", "stream", "jsonl", "gzip"


def ids_of(name: str, doc_id: int, length: int) -> list[int]:
    return [(sum(name.encode()) + 131 * doc_id + 7 * t) % 50000 + 1 for t in range(length)]


def write(stem: str, kind: str, documents: list[list[int]]) -> None:
    if kind in ("megatron", "int32", "sentences"):
        token_files.megatron(stem, "i" if kind == "int32" else "H", documents, 3 * (kind[0] == "s"))
    elif kind == "datatrove":
        token_files.datatrove(f"{stem}.ds", "H", documents)
    elif kind == "olmo":
        Path(f"{stem}.npy").write_bytes(token_files.flat("H", documents))
        token_files.olmo_table(stem, list(map(len, documents)))
    elif kind == "stream":
        run(f"tensor-cat -o {stem}.tps", to_lines(documents))
    elif kind == "gzip":
        Path(f"{stem}.jsonl.gz").write_bytes(gzip.compress(to_lines(documents)))
    else:
        Path(f"{stem}.jsonl").write_bytes(to_lines(documents))


def write_source(folder: str, name: str, lengths: list[int], rng: random.Random) -> Record:
    """The documents in a few files of any formats."""
    os.makedirs(folder)
    documents = [ids_of(name, d, length) for d, length in enumerate(lengths)]
    cuts = sorted(
        {0, len(lengths), *(rng.randrange(len(lengths)) for _ in range(rng.randrange(4)))}
    )
    for part, (start, end) in enumerate(itertools.pairwise(cuts)):
        kind = rng.choice(FORMATS) if any(lengths[start:end]) else "jsonl"
        write(f"{folder}/part{part}", kind, documents[start:end])
    return {"files": [folder], "raw_dtype": "uint16"}


def save(blend: Record, name: str = "blend.json") -> None:
    Path(name).write_text(json.dumps(blend))


def random_blend(case: int) -> tuple[Record, reference.Lengths]:
    rng = random.Random(case)
    blend: Record = {"seed": case, "sources": {}}
    lengths, weighted = {}, rng.random() < 0.75
    for name in rng.sample(["web", "code", "math", "b\u00fccher"], rng.randint(1, 4)):
        longest, count = rng.choice([5, 40, 150]), rng.choice([3, 40, 400])
        lengths[name] = [rng.randint(d < 3, longest) for d in range(count)]
        source = write_source(f"{case}/{name}", name, lengths[name], rng)
        source |= {"weight": rng.choice([1, 0.3, 7])} if weighted else {}
        source |= {"held_out": rng.choice([0.01, 0.4])} if rng.random() < 0.5 else {}
        blend["sources"][name] = source
    blend |= rng.choice([{}, {"epochs": 3}, {"tokens": 9000}, {"tokens": 7000, "epochs": 20}])
    starts = sorted(rng.sample(range(1, 5000), rng.choice([0, 0, 1, 3])))
    names = list(lengths)
    blend["phases"] = [
        {
            "from_tokens": start,
            "weights": {
                n: rng.randint(1, 5) for n in rng.sample(names, rng.randint(1, len(names)))
            },
        }
        for start in starts
    ]
    save(blend)
    return blend, lengths


def same_plan(blend: Record, lengths: reference.Lengths, want: list[tuple[str, int, int]]) -> None:
    starts = [0] + [phase["from_tokens"] for phase in blend.get("phases", [])]
    tokens: Counter[tuple[str, int]] = Counter()
    for name, doc_id, phase in want:
        tokens[name, starts[phase]] += lengths[name][doc_id]
    plan = from_lines(run("doc-mix --blend blend.json --plan"))
    same(
        [(line["source"], line["from_tokens"], line["tokens"]) for line in plan],
        [(name, start, tokens[name, start]) for start in starts for name in lengths],
        f"the plan of {blend}",
    )


def orders() -> None:
    for case in range(60):
        blend, lengths = random_blend(case)
        want = list(reference.order(blend, lengths))
        held = [
            (name, d)
            for name, source in blend["sources"].items()
            for d in reference.held_out(len(lengths[name]), source.get("held_out", 0))
        ]
        for flag, documents in ("", [(name, d) for name, d, _ in want]), ("--held-out", held):
            if documents:
                got = from_lines(run(f"doc-mix --blend blend.json --json {flag}"))
                same(
                    [(doc["source"], doc["doc_id"], doc["input_ids"]) for doc in got],
                    [(name, d, ids_of(name, d, lengths[name][d])) for name, d in documents],
                    f"{blend} {flag}",
                )
        assert not {*held} & {(name, d) for name, d, _ in want}
        same_plan(blend, lengths, want)
        command = "pack-collate --blend blend.json --batch-size 9 --allow-copies"
        packed = from_lines(run(f"{command} --doc-ids --keep source --json"))
        same(
            [pair for b in packed for pair in zip(b["meta"]["fields"]["source"], b["doc_ids"])],
            [(name, d) for name, d, _ in want if lengths[name][d]],
            f"pack-collate on {blend}",
        )


def windows(kind: str) -> None:
    """A source of several windows, whose lengths grow along it, beside 300 that make them small."""
    rng = random.Random(1)
    lengths = {"large": [rng.randint(0, 2 + d // 900) for d in range(30000)]}
    os.mkdir("large")
    for part in range(3):
        ids = range(10000 * part, 10000 * part + 10000)
        write(f"large/{part}", kind, [ids_of("large", d, lengths["large"][d]) for d in ids])
    sources: Record = {"large": {"files": ["large"], "weight": 9000, "held_out": 0.02}}
    for number in range(300):
        lengths[f"s{number}"] = [3, 1, 2]
        write(f"s{number}", "megatron", [[1, 1, 1], [2], [3, 3]])
        sources[f"s{number}"] = {"files": [f"s{number}.idx"], "weight": 1}
    later = [{"from_tokens": n, "weights": {"large": 5, "s7": 1e-3}} for n in (170001, 333333)]
    blend = {"sources": sources, "tokens": 700000, "phases": later}
    save(blend)
    want = list(reference.order(blend, lengths))
    got = from_lines(run("doc-mix --blend blend.json --json"))
    same([(doc["source"], doc["doc_id"]) for doc in got], [(n, d) for n, d, _ in want], "order")
    same_plan(blend, lengths, want)
    command = "pack-collate --blend blend.json --max-tokens 5000 --doc-ids --allow-copies --json"
    batches = from_lines(run(f"{command} --no-position-ids"))
    for step in 1, 33, 35, 90, 139:
        resumed = run(f"{command} --no-position-ids --resume {batches[step - 1]['meta']['resume']}")
        same(from_lines(resumed), batches[step:], f"after step {step}")


def sparse_corpus(folder: str, shards: int, documents: int, length: int) -> None:
    """Links to one Megatron pair, whose ids are a hole in the file."""
    os.makedirs(folder)
    index = token_files.megatron_index("H", [[length]] * documents)
    Path("one.idx").write_bytes(index)
    with open("one.bin", "wb") as ids:
        ids.truncate(2 * documents * length)
    for shard, ending in itertools.product(range(shards), ("bin", "idx")):
        os.symlink(os.path.abspath(f"one.{ending}"), f"{folder}/{shard:05}.{ending}")


def first_batches(command: str, count: int) -> list[Record]:
    with subprocess.Popen(command.split(), stdout=subprocess.PIPE) as tool:
        assert tool.stdout
        return from_lines(b"".join(itertools.islice(tool.stdout, count)))


def shuffle_is_good() -> None:
    sparse_corpus("web", 100, 100_000, 8)
    save({"sources": {"web": {"files": ["web"]}}})
    batches = first_batches(
        "pack-collate --blend blend.json --batch-size 64 --doc-ids --json", 3000
    )
    early = Counter(d // 100_000 for batch in batches[:100] for d in batch["doc_ids"])
    # A uniform shuffle gives 99, with a standard deviation of 14.
    chi_square = sum((early[shard] - 64) ** 2 / 64 for shard in range(100))
    assert len(early) == 100 and chi_square < 200, early
    ids = [set(batch["doc_ids"]) for batch in batches]
    neighbours = sum(d + 1 in batch for batch in ids for d in batch)
    assert neighbours < 0.001 * 64 * 3000, neighbours
    same(len(set().union(*ids)), 64 * 3000, "different documents")


def many_files() -> None:
    write("pair", "megatron", [[1, 2, 3], [4, 5]])
    os.mkdir("all")
    for source, part, ending in itertools.product(range(300), range(10), ("bin", "idx")):
        os.symlink(f"../pair.{ending}", f"all/s{source}-{part}.{ending}")
    save({"sources": {f"s{n}": {"files": [f"all/s{n}-*"]} for n in range(300)}})
    resource.setrlimit(resource.RLIMIT_NOFILE, (200, 200))
    got = from_lines(run("doc-mix --blend blend.json --json --threads 8"))
    same(
        sorted((doc["source"], doc["doc_id"]) for doc in got),
        sorted((f"s{n}", d) for n in range(300) for d in range(20)),
        "documents",
    )


def random_options(rng: random.Random) -> Record:
    layout = rng.choice(["thd", "thd", "padded", "fixed"])
    strategy = rng.choice(["greedy", "fill", "best-fit"][: 2 if layout == "fixed" else 3])
    options: Record = {"layout": layout, "strategy": strategy, "max_tokens": 192, "max_length": 48}
    options |= {"buffer_tokens": rng.choice([700, 2500]), "doc_ids": True}
    if layout == "fixed":
        options |= rng.choice([{}, {"shift_labels": True, "label_next_row": True}])
    else:
        overlong = [{"overlong": policy} for policy in ("truncate", "crop", "drop")]
        options |= rng.choice([{}, {"stride": 30}, *overlong])
    if "shift_labels" not in options and rng.random() < 0.3:
        options |= {"objective": "mlm", "mask_id": 0, "vocab_size": 60000, "special_ids": 0}
        options |= {"rng": rng.choice(["counter", "torch"])}
    options |= {"balance": rng.choice(["none", "ranks", "steps"]), "balance_length": 20}
    return options | rng.choice([{}, {"allow_copies": True}])


def steps_of(command: str, ranks: int, per_rank: int) -> list[list[Record]]:
    """The batches of each step, rank after rank."""
    size = f"--dp-size {ranks} --batches-per-step {per_rank} --json"
    batches = [from_lines(run(f"{command} {size} --dp-rank {rank}")) for rank in range(ranks)]
    same({len(own) % per_rank for own in batches}, {0}, command)
    same(len({len(own) for own in batches}), 1, command)
    steps = [
        [batch for own in batches for batch in own[at : at + per_rank]]
        for at in range(0, len(batches[0]), per_rank)
    ]
    for step in steps:
        same(len({(b["meta"]["step"], b["meta"]["resume"]) for b in step}), 1, f"{command}: marks")
    return steps


def contents(steps: list[list[Record]]) -> list[str]:
    batches = (b for step in steps for b in step if not b["meta"].get("repeated"))
    return sorted(json.dumps({k: v for k, v in b.items() if k != "meta"}) for b in batches)


def resumes(source: str) -> None:
    for case in range(100, 140):
        rng = random.Random(case)
        random_blend(case)
        options = random_options(rng)
        command = f"pack-collate --blend blend.json {flags(options)}"
        if source == "file":
            run(f"doc-mix --blend blend.json -o {case}.tps")
            command = command.replace("--blend blend.json", f"{case}.tps")
        steps = steps_of(command, 2, 2)
        for done in {len(steps), *rng.choices(range(1, len(steps) + 1), k=2)} if steps else ():
            resume = f"{command} --resume {steps[done - 1][0]['meta']['resume']}"
            same(steps_of(resume, 2, 2), steps[done:], resume)
            size = (4, 1) if options["balance"] == "steps" else rng.choice([(1, 1), (3, 2)])
            rest = steps_of(resume, *size)
            same(contents(rest), contents(steps[done:]), f"{resume} in steps of {size}")
            numbers = [step[0]["meta"]["step"] for step in rest]
            same(numbers, list(range(done + 1, done + 1 + len(rest))), resume)


def pieces(batches: list[Record]) -> Counter[tuple[str, int, int]]:
    return Counter(
        (source, doc_id, token)
        for b in batches
        for source, doc_id, start, end in zip(
            b["meta"]["fields"]["source"], b["doc_ids"], b["cu_seq_lens_q"], b["cu_seq_lens_q"][1:]
        )
        for token in b["input_ids"][0][start:end]
    )


def changes(strategy: str) -> None:
    """A run is made longer and given a phase: in its middle, and after its end."""
    rng = random.Random(5)
    lengths = {name: [rng.randint(1, 90) for _ in range(300)] for name in ("web", "code", "math")}
    sources = {name: write_source(name, name, lengths[name], rng) for name in lengths}
    old: Record = {"tokens": 12000, "sources": {"web": sources["web"], "code": sources["code"]}}
    command = "pack-collate --blend blend.json --max-tokens 256 --buffer-tokens 2000 --doc-ids"
    command += f" --keep source --strategy {strategy} --json"
    save(old)
    batches = from_lines(run(command))
    for done, start in (20, 9000), (len(batches), 12000):
        new: Record = old | {
            "tokens": 20000,
            "phases": [{"from_tokens": start, "weights": {"math": 1}}],
        }
        new["sources"] = {"math": sources["math"] | {"weight": 0}} | old["sources"]
        save(new)
        resume = f"{command} --resume {batches[done - 1]['meta']['resume']}"
        want = Counter(
            (name, d, token)
            for name, d, _ in reference.order(new, lengths)
            for token in ids_of(name, d, lengths[name][d])
        )
        same(pieces(batches[:done] + from_lines(run(resume))) == want, True, resume)
        new["phases"][0]["from_tokens"] = sum(pieces(batches[:done]).values()) - 1000
        save(new)
        same(attempt(resume).returncode, 1, "a phase that reaches back")


def extensions() -> None:
    """A run is made longer from each of its last marks, whatever its end did to the batches."""
    accepted = refused = 0
    for case in range(40):
        rng = random.Random(case)
        lengths = {"web": [rng.randint(1, 90) for _ in range(300)]}
        blend: Record = {"sources": {"web": write_source(f"{case}", "web", lengths["web"], rng)}}
        options = random_options(rng) | rng.choice([{}, {"drop_last": True}])
        if "mask_id" in options:  # a masked token of an overlap has no label to tell it by
            options.pop("stride", None)
        command = f"pack-collate --blend blend.json {flags(options)}"
        save(blend | {"tokens": rng.randint(7000, 9000)})
        steps = steps_of(command, 1, 2)
        marks = [f"{command} --resume {step[0]['meta']['resume']}" for step in steps]
        for done in len(steps) - 3, len(steps) - 1:
            same(steps_of(marks[done - 1], 1, 2), steps[done:], marks[done - 1])
        save(blend | {"tokens": 16000})
        whole = contents_by_token(steps_of(command.replace("--drop-last", ""), 1, 2))
        for done in len(steps) - 3, len(steps) - 1, len(steps):
            if attempt(f"{marks[done - 1]} --batches-per-step 2").returncode:
                assert options["balance"] == "steps", marks[done - 1]
                refused += 1
                continue
            accepted += 1
            rest = steps_of(marks[done - 1], 1, 2)
            again = f"{command} --resume {rest[1][0]['meta']['resume']}"
            same(steps_of(again, 1, 2), rest[2:], again)
            got = contents_by_token(steps[:done] + rest)
            assert not got - whole, again
            # At each end --drop-last may take a short batch, and at the last one a step's rest.
            assert (whole - got).total() <= 3 * 192 * ("drop_last" in options), again
    assert refused < accepted / 20, (refused, accepted)


def contents_by_token(steps: list[list[Record]]) -> Counter[int]:
    """The tokens, with those that masking hides, but without padding."""
    batches = (b for step in steps for b in step if not b["meta"].get("repeated"))
    pairs = (
        pair
        for b in batches
        for ids, labels in zip(b["input_ids"], b["labels" if "labels" in b else "input_ids"])
        for pair in zip(ids, labels)
    )
    return Counter(label if label > 0 else token for token, label in pairs if token or label > 0)


def own_tokens_only() -> None:
    """Five ranks read by the index, and give the batches of one rank that reads all."""
    for case in range(25):
        rng = random.Random(case)
        write_source(f"{case}", "x", [rng.randint(0, 120) for _ in range(400)], rng)
        options = random_options(rng) | {"balance": "none", "raw_dtype": "uint16"}
        if "mask_id" not in options:
            options["special_ids"] = ",".join(map(str, range(0, 50000, 29)))
        command = f"pack-collate {flags(options)} {case}"
        same(steps_of(command, 5, 1), steps_of(command, 1, 5), command)


def bytes_read(kind: str) -> None:
    documents = [[d % 50000] * 900 for d in range(4000)]
    write("all", kind, documents)
    name = {"stream": "all.tps", "datatrove": "all.ds"}.get(kind, "all.idx")
    command = f"pack-collate --max-tokens 8192 --dp-size 40 --dp-rank 3 -o out --stats stats {name}"
    counts = subprocess.check_output(["sh", "-c", f"{command} && cat /proc/$$/io"], text=True)
    width = 4 if kind == "int32" else 2
    own = json.loads(Path("stats").read_text())["tokens_out"] * width
    read = int(counts.split()[1])
    assert own < read < 10 * own, (own, read)


def imbalance(steps: list[list[Record]], ranks: int) -> float:
    dearest = mean = 0.0
    for step in steps:
        costs = [
            sum(b - a + (b - a) ** 2 / 24576 for a, b in itertools.pairwise(batch["cu_seq_lens_q"]))
            for batch in step
        ]
        size = len(step) // ranks
        dearest += max(sum(costs[at : at + size]) for at in range(0, len(step), size))
        mean += sum(costs) / ranks
    return dearest / mean


def balance(strategy: str) -> None:
    rng = random.Random(0)
    lengths = [min(max(round(rng.lognormvariate(6.5, 1.5)), 1), 32768) for _ in range(30000)]
    Path("docs.idx").write_bytes(token_files.megatron_index("H", [[n] for n in lengths]))
    with open("docs.bin", "wb") as ids:
        ids.truncate(2 * sum(lengths))
    got, results = {}, {}
    for mode in "none", "ranks", "steps":
        command = (
            f"pack-collate --max-tokens 32768 --strategy {strategy} --balance {mode} --doc-ids"
        )
        command += " --dtype int32 --no-position-ids --dp-size 8 --batches-per-step 4 --drop-last"
        own = []
        for rank in range(8):
            run(f"{command} --dp-rank {rank} --stats stats -o out docs.idx")
            own.append(from_lines(run("tensor-cat --json --select cu_seq_lens_q,doc_ids out")))
        steps = [[b for o in own for b in o[at : at + 4]] for at in range(0, len(own[0]), 4)]
        got[mode], results[mode] = imbalance(steps, 8), steps
        stated = json.loads(Path("stats").read_text())["imbalance"]
        assert math.isclose(stated, got[mode]), (stated, got)
    assert got["none"] > 1.2 and got["ranks"] <= 1.08 and got["steps"] <= 1.03, got
    for plain, dealt in zip(results["none"], results["ranks"], strict=True):
        same(contents([dealt]), contents([plain]), "a step under --balance ranks")
    same(contents(results["steps"]), contents(results["none"]), "all under --balance steps")


def trillion() -> None:
    sparse_corpus("web", 1000, 100_000, 10_000)
    later = [{"from_tokens": 9e11, "weights": {"web": 1}}]
    save({"sources": {"web": {"files": ["web"], "held_out": 0.001}}, "phases": later})
    plan = from_lines(run("doc-mix --blend blend.json --plan"))
    same([line["tokens"] for line in plan], [9 * 10**11, 99 * 10**9], "tokens")
    command = "pack-collate --blend blend.json --max-tokens 8192 --strategy best-fit --doc-ids"
    command += " --dp-size 512 --dp-rank 3 --json"
    batches = first_batches(command, 30)
    resumed = first_batches(f"{command} --resume {batches[19]['meta']['resume']}", 10)
    same(resumed, batches[20:], "after step 20")


def damage() -> None:
    write("docs", "stream", [ids_of("a", d, 60) for d in range(1200)])
    save({"sources": {"a": {"files": ["docs.tps"]}}})
    good, want = Path("docs.tps").read_bytes(), run("doc-mix --blend blend.json")
    rng, refused = random.Random(0), 0
    for at in [*range(0, 700, 7), *rng.sample(range(len(good)), 60), *range(-5400, 0, 47)]:
        changed = bytearray(good)
        changed[at] ^= 1 << rng.randrange(8)
        Path("docs.tps").write_bytes(changed)
        done = attempt("doc-mix --blend blend.json")
        refused += done.returncode == 1 and b"docs.tps" in done.stderr
        assert done.stdout == want or (done.returncode == 1 and b"docs.tps" in done.stderr), at
    assert refused > 250, refused


def ids_in_rows() -> None:
    """The second frame says that its ids are 2-D, under a good checksum of its header."""
    write("docs", "stream", [[1] * 1000] * 77)
    save({"sources": {"a": {"files": ["docs.tps"]}}})
    stream = bytearray(Path("docs.tps").read_bytes().replace(b"[11000]", b"[110,100]"))
    shape = stream.index(b"[110,100]")
    start = stream.rindex(b'{"__metadata__"', 0, shape)
    end = start + int.from_bytes(stream[start - 8 : start], "little")
    same(bytes(stream[end : end + 2]), b"  ", "the padding that makes room")
    del stream[end : end + 2]
    crc = stream.index(b'"header_crc32":"', start) + 16
    stream[crc : crc + 8] = b"%08x" % zlib.crc32(stream[crc + 8 : end])
    Path("docs.tps").write_bytes(stream)
    refuses("doc-mix --blend blend.json", b"", "docs.tps: its index and its frames disagree")
