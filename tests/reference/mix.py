"""doc-mix, plainly, from the text of its manual page. Options are named as its flags are."""

import math
from collections.abc import Iterator
from fractions import Fraction
from itertools import count

from harness import Record
from pack import LOSS_MASKS, splitmix

NOT_FIELDS = ("doc_id", "bytes", "meta", "cluster")

Pieces = list[Record]  # of one document


def one_per(documents: list[Pieces], o: Record, k: int, p: int) -> list[Record]:
    """The pieces of source k in pass p, before they are shuffled."""
    if "one_per" in o:
        clusters: dict[object, list[Pieces]] = {}
        for document in documents:
            clusters.setdefault(document[0][o["one_per"]], []).append(document)
        s = splitmix(splitmix(splitmix(o.get("seed", 42), 7), k), p)
        documents = [m[splitmix(s, c) * len(m) >> 64] for c, m in enumerate(clusters.values())]
    return [piece for document in documents for piece in document]


def passes(documents: list[Pieces], o: Record, k: int) -> Iterator[tuple[Record, int]]:
    """Each piece in turn, and how many passes are complete once it is written."""
    seed = o.get("seed", 42)
    for p in count():
        if not p or "one_per" in o:
            corpus = one_per(documents, o, k, p)
        s = splitmix(splitmix(splitmix(seed, 2), k), p)
        for i in range(len(corpus) - 1, 0, -1):
            j = splitmix(s, i) * (i + 1) >> 64
            corpus[i], corpus[j] = corpus[j], corpus[i]
        for i, doc in enumerate(corpus, 1):
            yield doc | {"pass": p}, p + (i == len(corpus))


def order(corpora: list[list[Pieces]], weights: list[float], o: Record) -> list[Record]:
    total = 0.0
    for weight in weights:  # sum() rounds otherwise
        total += weight
    shares = [math.floor(weight / total * 2**40 + 0.5) for weight in weights]
    live = {k: passes(d, o, k) for k, d in enumerate(corpora) if d and shares[k]}
    upcoming = {k: next(source) for k, source in live.items()}
    drawn = [0] * len(corpora)
    out = []
    while live:
        due = [(2 * drawn[k] + len(doc["input_ids"]), k) for k, (doc, _) in upcoming.items()]
        _, k = min((Fraction(middle, shares[k]), k) for middle, k in due)
        (doc, complete), upcoming[k] = upcoming[k], next(live[k])
        out.append(doc)
        drawn[k] += len(doc["input_ids"])
        if complete == o.get("epochs", None if "tokens" in o else 1):
            break
        if sum(drawn) >= o.get("tokens", math.inf):
            break
    return out


def pieces(doc: Record, o: Record) -> Pieces:
    ids = doc["input_ids"]
    if len(ids) <= o.get("split", math.inf):
        return [doc]
    specials = [int(id) for id in o.get("special_ids", "").split(",") if id]
    marks = doc.get("special_tokens_mask", [0] * len(ids))
    opening, closing = (
        [t] if "wrap" in o and (ids[t] in specials or marks[t]) else [] for t in (0, len(ids) - 1)
    )
    body = [t for t in range(len(ids)) if t not in opening + closing]
    room = o["split"] - len(opening + closing)
    windows = [body[:room]]
    while windows[-1][-1] != body[-1]:
        windows.append(body[len(windows) * (room - o.get("overlap", 0)) :][:room])
    fields = [name for name in doc if name not in NOT_FIELDS]
    return [
        doc
        | {name: [doc[name][t] for t in opening + window + closing] for name in fields}
        | ({"bytes": 0} if number and "bytes" in doc else {})
        for number, window in enumerate(windows)
    ]


def has_copies(docs: list[Record]) -> bool:
    numbered = [(doc["doc_id"], *doc["input_ids"]) for doc in docs if "doc_id" in doc]
    return len(set(numbered)) < len(numbered)


def mix(files: list[list[Record]], o: Record) -> list[Record]:
    """The documents that it writes, with only the meta that it adds."""
    everything = [doc for file in files for doc in file]
    fields = {name for doc in everything for name in doc if name not in NOT_FIELDS}
    any_split = any(len(doc["input_ids"]) > o.get("split", math.inf) for doc in everything)
    repeats_tokens = any_split and (o.get("overlap") or "wrap" in o)
    sized = all("bytes" in doc for doc in everything) and not repeats_tokens
    places = count()

    def completed(doc: Record) -> Record:
        ids = doc["input_ids"]
        whole = {name: [int(name in LOSS_MASKS)] * len(ids) for name in fields}
        whole |= {"labels": ids} if "labels" in fields else {}
        kept = {name: doc[name] for name in doc if name != "meta" and (sized or name != "bytes")}
        return {"doc_id": next(places), **whole, **kept}

    corpora = [[pieces(completed(doc), o) for doc in file] for file in files]
    if "weights" not in o:
        corpora = [[document for corpus in corpora for document in corpus]]
    first = [piece for k, corpus in enumerate(corpora) for piece in one_per(corpus, o, k, 0)]
    meta: Record = {}
    if any_split or "one_per" in o or len(first) > 65536 or has_copies(everything):
        tokens = sum(len(doc["input_ids"]) for doc in first)
        meta = {"epoch_documents": len(first), "epoch_tokens": tokens}
    if any_split:
        meta["pieces"] = True
    if repeats_tokens:
        meta["overlap"] = o.get("overlap", 0)
    if "special_ids" in o:
        meta["special_ids"] = [int(id) for id in o["special_ids"].split(",")]
    if "weights" in o:
        meta["repeats"] = "blend"
    elif o.get("epochs", None if "tokens" in o else 1) != 1 or has_copies(everything):
        meta["repeats"] = "epochs"
    out = order(corpora, [float(weight) for weight in o.get("weights", "1").split(",")], o)
    numbered = meta.get("repeats") == "epochs" and "epoch_documents" in meta
    for doc in out:
        epoch = doc.pop("pass")
        if meta:
            doc["meta"] = meta | ({"mix_epoch": epoch} if numbered else {})
    return out
