"""pack-collate against the plain reference, on seeded random cases."""

import json
from pathlib import Path
from random import Random

from harness import Record, flags, from_lines, refuses, run, same, to_lines
from pack import LOSS_MASKS, Packer

MLM = {"objective": "mlm", "mask_id": 3, "vocab_size": 50}


def some(rng: Random, chance: float, **options: object) -> Record:
    return {name: value for name, value in options.items() if rng.random() < chance}


def random_options(rng: Random, layout: str, strategy: str) -> Record:
    o: Record = {"layout": layout, "strategy": strategy}
    tokens, rows = {"max_tokens": rng.randint(24, 64)}, {"batch_size": rng.randint(1, 5)}
    o |= rng.choice([tokens, rows, tokens | rows])
    o |= some(rng, 0.4, pad_to_multiple_of=rng.choice([2, 4]), pad_sequences_to=rng.randint(2, 4))
    o["overlong"] = rng.choice(["split", "split", "truncate", "crop", "drop"])
    if layout == "fixed":
        o["max_length"] = Packer(o).multiple * rng.randint(1, 2)
    elif rng.random() < 0.7:
        o["max_length"] = rng.randint(1, 80 if strategy == "fill" and rng.random() < 0.3 else 16)
        if o["overlong"] == "split":
            o |= some(rng, 0.6, stride=rng.randint(1, o["max_length"]))
    if rng.random() < 0.5:
        o |= MLM | some(rng, 0.5, mlm_probability=rng.choice([0, 0.5, 0.5, 1]))
        o |= some(rng, 0.4, mask_replace_prob=0.4, random_replace_prob=rng.choice([0, 0.2]))
    else:
        o |= some(rng, 0.4, shift_labels=True)
    o |= some(rng, 0.4, attention_mask=True, seq_idx=True, doc_ids=True, no_position_ids=True)
    o |= some(rng, 0.4, keep="extra", special_ids="0,2", pad_id=2, dataset="d", drop_last=True)
    o |= some(rng, 0.4, seed=rng.getrandbits(62), batches_per_step=rng.randint(2, 3))
    o |= some(rng, 0.3, skip_steps=rng.randint(1, 3))
    if rng.random() < 0.5:
        o["dp_size"] = rng.randint(2, 4)
        o["dp_rank"] = rng.randrange(o["dp_size"])
    if strategy == "best-fit":
        o |= some(rng, 0.5, buffer_tokens=rng.randint(1, 150))
    return o


def random_documents(rng: Random) -> list[Record]:
    fields = ["labels", "attention_mask", "special_tokens_mask", "doc_id", *LOSS_MASKS]
    fields = rng.sample(fields, rng.randint(0, 3))
    docs = []
    for _ in range(rng.randint(1, 25)):
        ids = [rng.randrange(50) for _ in range(rng.randint(0, rng.choice([4, 12, 12, 70])))]
        ids = [0] * (rng.random() < 0.4) + ids + [2] * (rng.random() < 0.4)
        doc: Record = {"input_ids": ids, "extra": [rng.randint(1, 9) for _ in ids]}
        for field in (field for field in fields if rng.random() < 0.8):
            values = {"labels": [-100, 7, 8, 9], "special_tokens_mask": [0, 0, 0, 1]}
            column = rng.choices(values.get(field, [0, 1, 1, 1]), k=len(ids))
            doc[field] = rng.randrange(1000) if field == "doc_id" else column
        docs.append(doc)
    return docs


def compare(options: Record, docs: list[Record], as_stream: bool = False) -> int:
    """Returns the number of batches that were compared."""
    command, data = f"pack-collate --json --stats stats {flags(options)}", to_lines(docs)
    if as_stream:
        data = run("tensor-cat --keep extra", data)
    packer = Packer(options)
    want = packer.pack(docs)
    if want is None:
        refuses(f"{command} --quiet", data, "past the end")
        return 0
    got = from_lines(run(command, data))
    for k, (a, b) in enumerate(zip(got, want)):
        assert a["meta"].pop("resume").startswith(f"step{b['meta']['step']}-"), command
        same(a, b, f"{command}: batch {k}")
    same(len(got), len(want), f"{command}: batches")
    stats = json.loads(Path("stats").read_text())
    same({key: stats[key] for key in packer.stats}, packer.stats, command)
    assert stats["tokens_in"] + stats["tokens_repeated"] == sum(
        stats[f"tokens_{fate}"] for fate in ("out", "dropped", "skipped")
    ), command
    return len(got)


def random_cases(layout: str, strategy: str, cases: str = "50") -> None:
    batches = 0
    for case in range(int(cases)):
        rng = Random(f"{layout} {strategy} {case}")
        batches += compare(
            random_options(rng, layout, strategy), random_documents(rng), case % 2 > 0
        )
    assert batches > int(cases)


def allowed_copies(layout: str, strategy: str) -> None:
    """With --allow-copies, documents that repeat are packed like any others."""
    batches = 0
    for case in range(10):
        rng = Random(f"copies {layout} {strategy} {case}")
        options = random_options(rng, layout, strategy) | {"allow_copies": True}
        docs = [{"doc_id": place} | doc for place, doc in enumerate(random_documents(rng))]
        batches += compare(options, rng.choices(docs, k=40), case % 2 > 0)
    assert batches > 10


def long_documents() -> None:
    """Longer than a vector, a block of draws and a frame, with batches that span frames."""
    rng = Random(0)
    docs = [{"input_ids": rng.choices(range(50), k=rng.randint(1, 5000))} for _ in range(30)]
    assert sum(len(doc["input_ids"]) for doc in docs) > 65536
    options = MLM | {"max_tokens": 8192, "max_length": 3000, "stride": 2500, "dp_size": 3}
    assert compare(options | {"dp_rank": 2, "strategy": "best-fit"}, docs, True)
    assert compare({"max_tokens": 4099, "strategy": "fill", "batches_per_step": 7}, docs, True)
