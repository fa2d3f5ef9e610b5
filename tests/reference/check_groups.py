"""Groups of documents stay whole, whatever mixes and packs them."""

import itertools
import random
from collections import Counter
from pathlib import Path

from check_blend import contents, save, steps_of
from harness import Record, flags, from_lines, run, same, to_lines

Unit = tuple[tuple[int, ...], ...]  # the ids of the documents of a group, or of one in no group


def random_documents(
    rng: random.Random, first_id: int, all_grouped: bool = False
) -> tuple[list[Record], list[Unit]]:
    """Every id occurs once, so a sequence shows which document it is of."""
    ids = itertools.count(first_id)
    documents, units = [], []
    for number in range(rng.choice([4, 60, 300])):
        size = rng.choice([0, 1, 2, 2, 2, 4][all_grouped:])
        unit = tuple(tuple(itertools.islice(ids, rng.randint(2, 30))) for _ in range(size or 1))
        units.append(unit)
        for choice, tokens in enumerate(unit):
            document = {"input_ids": tokens, "completion_mask": [0] + [1] * (len(tokens) - 1)}
            # Neighbours may have the same number, as where two files were joined.
            documents.append(document | ({"group": number // 2, "choice": choice} if size else {}))
    return documents, units


def units_of(sequences: list[list[int]], choices: list[int | None]) -> list[Unit]:
    units: list[Unit] = []
    for ids, choice in zip(sequences, choices, strict=True):
        if choice:
            same(len(units[-1]), choice, "the documents of a group before this one")
        units.append((*(units.pop() if choice else ()), tuple(ids)))
    return units


def units_in(batch: Record) -> list[Unit]:
    rows = batch["input_ids"]
    if bounds := batch.get("cu_seq_lens_q"):
        rows = [rows[0][start:end] for start, end in itertools.pairwise(bounds)]
    sequences = [[token for token in row if token] for row in rows]
    choices = batch["meta"].get("fields", {}).get("choice", [None] * len(sequences))
    return units_of(sequences, choices)


def write_blend(case: int, rng: random.Random, epochs: int, all_grouped: bool) -> list[Unit]:
    units = []
    for number, name in enumerate("ab"):
        documents, own = random_documents(rng, 1 + 30000 * number, all_grouped)
        Path(f"{case}{name}.jsonl").write_bytes(to_lines(documents))
        run(f"tensor-cat {case}{name}.jsonl -o {case}{name}.tps")
        units += own
    endings = rng.choice(["tps", "jsonl"]), "tps"
    sources = {n: {"files": [f"{case}{n}.{ending}"]} for n, ending in zip("ab", endings)}
    save({"seed": case, "epochs": epochs, "sources": sources})
    return units


def mixing() -> None:
    for case in range(12):
        rng = random.Random(case)
        units = write_blend(case, rng, 2, False)
        files = f"{case}a.jsonl {case}b.tps"
        for how in "--blend blend.json", f"--epochs 2 {files}":
            got = from_lines(run(f"doc-mix --json {how}"))
            got_units = units_of([d["input_ids"] for d in got], [d.get("choice") for d in got])
            same(Counter(got_units), Counter(units * 2), how)
            assert len(units) < 20 or got_units[: len(units)] != units


def held_out() -> None:
    documents, units = random_documents(random.Random(5), 1)
    run("tensor-cat -o a.tps", to_lines(documents))
    save({"sources": {"a": {"files": ["a.tps"], "held_out": 0.3}}})
    parts = [from_lines(run(f"doc-mix --blend blend.json --json {f}")) for f in ("", "--held-out")]
    trained, held = (
        units_of([d["input_ids"] for d in part], [d.get("choice") for d in part]) for part in parts
    )
    same(sorted(trained + held), units, "all groups")
    assert abs(len(held) - 0.3 * len(units)) <= 1
    batches = from_lines(run("pack-collate --blend blend.json --held-out --max-tokens 128 --json"))
    same([unit for batch in batches for unit in units_in(batch)], held, "the held-out batches")


def packing(source: str) -> None:
    for case in range(40):
        rng = random.Random(case)
        epochs = rng.choice([1, 3])
        options: Record = {
            "layout": rng.choice(["thd", "padded"]),
            "strategy": rng.choice(["greedy", "fill", "best-fit"]),
            "buffer_tokens": rng.choice([300, 2500]),
            "balance": rng.choice(["none", "ranks"]),
            "pad_id": 0,
        }
        units = write_blend(case, rng, epochs, all_grouped=options["strategy"] == "fill")
        options |= rng.choice([{"max_tokens": 128}, {"max_tokens": 128, "batch_size": 5}])
        options |= rng.choice([{}, {"allow_copies": True}])
        if rng.random() < 0.4:
            options |= {"max_length": 25, "overlong": "drop"}
            units = [unit for unit in units if max(map(len, unit)) <= 25]
        command = f"pack-collate {flags(options)} --blend blend.json"
        if source == "file":
            run(f"doc-mix --blend blend.json -o {case}.tps")
            command = command.replace("--blend blend.json", f"{case}.tps")
        steps = steps_of(command, 5, 1)
        batches = [b for step in steps for b in step if not b["meta"].get("repeated")]
        same(Counter(u for b in batches for u in units_in(b)), Counter(units * epochs), command)
        for batch in batches:
            assert len(batch["input_ids"]) * len(batch["input_ids"][0]) <= 128, command
            assert sum(map(len, units_in(batch))) <= options.get("batch_size", 128), command
            copies = len(units_in(batch)) - len({*units_in(batch)})
            assert not copies or "allow_copies" in options, command
        for done in rng.choices(range(1, len(steps) + 1), k=2):
            resume = f"{command} --resume {steps[done - 1][0]['meta']['resume']}"
            same(contents(steps_of(resume, 1, 2)), contents(steps[done:]), resume)
