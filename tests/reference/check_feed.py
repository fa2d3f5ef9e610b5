"""What a data-parallel job relies on, for doc-mix | pack-collate on seeded random cases."""

from collections import Counter
from pathlib import Path
from random import Random

from check_mix import held, write_lengths
from check_pack import some
from harness import Record, flags, from_lines, run, same, to_lines

PAD, MASK, FIRST_ID = 0, 1, 2


def corpus(rng: Random, longest: int) -> list[Record]:
    """Each token has a number of its own, as its id and in a field that masking leaves alone."""
    docs: list[Record] = []
    first = FIRST_ID
    for _ in range(rng.randint(1, 60)):
        ids = list(range(first, first + rng.randint(not docs, rng.choice([5, 20, longest]))))
        docs.append({"input_ids": ids, "serial": ids})
        first += len(ids)
    return docs


def random_options(rng: Random, layout: str, strategy: str) -> Record:
    o: Record = {"layout": layout, "strategy": strategy, "max_tokens": 4 * rng.randint(8, 24)}
    o |= some(rng, 0.4, batch_size=rng.randint(2, 6), pad_sequences_to=2, pad_to_multiple_of=4)
    o |= some(rng, 1 if layout == "fixed" else 0.5, max_length=4 * rng.randint(2, 8))
    o |= some(rng, 0.5, batches_per_step=rng.randint(2, 3), seed=rng.getrandbits(62))
    if strategy == "best-fit":
        o |= some(rng, 0.7, buffer_tokens=rng.randint(50, 900))
    if rng.random() < 0.5:
        o |= {"objective": "mlm", "mask_id": MASK, "vocab_size": 9999, "special_ids": MASK}
        o["rng"] = rng.choice(["counter", "torch"])
    return o


def serials(batch: Record) -> list[int]:
    return [serial for row in batch["serial"] for serial in row if serial != PAD]


def check_case(rng: Random, o: Record, ranks: int) -> tuple[int, int]:
    """Returns the numbers of steps and of repeated batches."""
    docs, epochs = corpus(rng, 120), rng.randint(1, 3)
    mixed = run(
        f"doc-mix --keep serial --epochs {epochs} --seed {rng.randrange(99)}", to_lines(docs)
    )
    Path("mixed").write_bytes(mixed)
    command = f"pack-collate --json --doc-ids --keep serial {flags(o)} --dp-size {ranks}"
    feeds = [from_lines(run(f"{command} --dp-rank {rank} mixed")) for rank in range(ranks)]

    each = o.get("batches_per_step", 1)
    steps = len(feeds[0]) // each
    for feed in feeds:
        want = [step for step in range(1, steps + 1) for _ in range(each)]
        same([batch["meta"]["step"] for batch in feed], want, f"{command}: steps")

    dealt = [batch for turn in zip(*feeds) for batch in turn]
    fresh = [batch for batch in dealt if not batch["meta"].get("repeated")]
    arrived = [serial for batch in fresh for serial in serials(batch)]
    tokens = [serial for doc in docs for serial in doc["serial"]]
    same(Counter(arrived), Counter(tokens * epochs), f"{command}: tokens")
    if o["strategy"] != "best-fit":  # whose buffers reach across epochs
        for at in range(0, len(arrived), len(tokens)):
            same(sorted(arrived[at : at + len(tokens)]), tokens, f"{command}: one epoch")
    last = fresh[(steps - 1) * each * ranks :]
    for k, batch in enumerate(dealt[len(fresh) :]):
        original = last[k % len(last)]
        same(batch, original | {"meta": original["meta"] | {"repeated": True}}, command)

    # A resumed job may read a pipe where the first read a file.
    for done in range(steps + 1):
        rank, source = rng.randrange(ranks), rng.choice(["mixed", "-"])
        resumed = f"{command} --dp-rank {rank} --skip-steps {done} {source}"
        got = from_lines(run(resumed, mixed if source == "-" else b""))
        same(got, feeds[rank][done * each :], resumed)
    return steps, len(dealt) - len(fresh)


def properties(layout: str, strategy: str) -> None:
    results = []
    for ranks in 1, 2, 3, 5, 8, 64:
        rng = Random(f"{layout} {strategy} {ranks}")
        results.append(check_case(rng, random_options(rng, layout, strategy), ranks))
    steps, repeats = map(sum, zip(*results))
    assert steps > 2 * len(results) and repeats, results


def mapped_pages() -> None:
    """Batches that are built from a mapped file do not leave all its pages resident."""
    write_lengths("one", 5, [1000] * 60)
    Path("docs").write_bytes(Path("one").read_bytes() * 400)
    for strategy in "greedy", "best-fit --buffer-tokens 5000000":
        command = f"pack-collate --max-tokens 8192 --strategy {strategy} --dp-size 8 --dp-rank 3"
        peak = held(f"{command} docs docs", "VmHWM", after=130_000_000)
        assert peak < 64_000_000, (command, peak)
