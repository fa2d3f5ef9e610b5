"""dna-prep beside a plain reading of its manual, on seeded random documents."""

import itertools
import random
import re

from harness import Record, flags, from_lines, run, same, to_lines
from pack import splitmix

DNA = "ACGTUNRYKMSWBVDHacgtunrykmswbvdh-@#"
COMPLEMENT = str.maketrans("ACGTURYKMBVDHacgturykmbvdh", "TGCAAYRMKVBHDtgcaayrmkvbhd")
SPECIAL = "\0\1\2\3"
FIELDS = ["labels", "loss_mask", "completion_mask", "loss_weights", "token_type_ids", "own"]


def in_tags(segment: str) -> list[bool]:
    first, _, rest = segment.partition("|")
    if rest:
        tag = not re.match(r";|._|[dDrR]$", rest)
    else:
        tag = any(c not in DNA for c in first)
    marks = []
    for part in segment.split("|"):
        tag = tag and len(part) < 2048
        marks += [tag] * len(part) + [True]
        tag = not tag
    return marks[:-1]


def prepared(doc: Record, place: int, o: Record) -> Record:
    text = "".join(map(chr, doc["input_ids"]))
    draw = splitmix(splitmix(o["seed"], 5), place) >> 11
    new = {name: list(values) for name, values in doc.items()}
    tags = [False] * len(text)
    for segment in re.finditer(f"[^{SPECIAL}]+", text):
        tags[segment.start() : segment.end()] = in_tags(segment[0])
        movable = [
            t for t in range(*segment.span()) if not tags[t] or not re.search("[|_;]", segment[0])
        ]
        if draw >= o.get("reverse_complement", 0) * 2**53:
            continue
        for (to, source), name in itertools.product(zip(movable, movable[::-1]), doc):
            value = doc[name][source]
            if name in ("input_ids", "labels") and value >= 0:
                value = ord(chr(value).translate(COMPLEMENT))
            new[name][to] = value

    targets = [chr(max(target, 0)) for target in new.get("labels", new["input_ids"])]
    for t, target in enumerate(targets):
        is_tag = tags[t] or chr(new["input_ids"][t]) not in DNA + SPECIAL
        if (o.get("mask_tags") and is_tag) or (o.get("acgt_only") and target not in "ACGTacgt"):
            new.setdefault("loss_mask", [1] * len(text))[t] = 0
    if o.get("mask_tags") or o.get("acgt_only"):
        new.setdefault("loss_mask", [1] * len(text))
    if "lowercase_weight" in o:
        new["loss_weights"] = [
            weight * (o["lowercase_weight"] if target.islower() else 1)
            for weight, target in zip(new.get("loss_weights", [1] * len(text)), targets)
        ]
    if o.get("uppercase") in ("labels", "inputs"):
        new.setdefault("labels", new["input_ids"])
    raised = {"labels": ["labels"], "inputs": ["input_ids"], "all": ["labels", "input_ids"]}
    for name in raised.get(o.get("uppercase", ""), []):
        if name in new:
            new[name] = [ord(chr(token).upper()) if token >= 0 else token for token in new[name]]
    return new


def random_text(rng: random.Random) -> str:
    """A window of DNA with tags, which it may cut."""

    def part() -> str:
        kind = rng.randrange(12)
        if kind < 4:
            return rng.choice(["|d__Bacteria;s__Some name|", "|;p__A|", "|r__Rad|", "|D__a|"])
        if kind < 6:
            return rng.choice([*SPECIAL, "|", "X", "d"])
        length = rng.randrange(2040, 2050) if rng.random() < 0.01 else rng.randrange(200)
        return "".join(rng.choices("ACGTacgt" if kind % 2 else DNA, k=length))

    text = "".join(part() for _ in range(rng.randrange(6)))
    return text[rng.choice([0, rng.randrange(30)]) : len(text) - rng.choice([0, rng.randrange(30)])]


def random_document(rng: random.Random, fields: list[str]) -> Record:
    ids = list(map(ord, random_text(rng)))
    values = {"labels": [-100, *b"ACgtRn"], "loss_weights": [0.5, 2, 3], "own": [5, 6, 7]}
    return {"input_ids": ids} | {
        name: rng.choices(values.get(name, [0, 1]), k=len(ids)) for name in fields
    }


def follows_the_manual() -> None:
    rng = random.Random(1)
    choices: Record = {
        "reverse_complement": [0.5, 1],
        "mask_tags": [True],
        "acgt_only": [True],
        "lowercase_weight": [0, 0.25, 2],
        "uppercase": ["labels", "inputs", "all"],
    }
    for seed in range(40):
        o = {name: rng.choice(values) for name, values in choices.items() if rng.random() < 0.6}
        o["seed"] = seed
        fields = [name for name in FIELDS if rng.random() < 0.3]
        docs = [random_document(rng, fields) for _ in range(50)]
        command = f"dna-prep {flags(o)}"
        stream = run(command, run("tensor-cat --keep own", to_lines(docs)))
        got = from_lines(run("tensor-cat --json", stream))
        for place, (doc, new) in enumerate(zip(docs, got, strict=True)):
            new.pop("meta", None)
            same(new, prepared(doc, place, o), f"{command}: {bytes(doc['input_ids'])!r:.300}")
