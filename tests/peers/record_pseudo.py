"""Writes tests/data/pseudo: what transformers gives for tests/cli/pseudo.bats on the tiny
conformance models. Run it in the environment of `make test-peers`."""

import json
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from masked_marginals import marginals, variant_score
from tools import ROOT
from transformers import AutoModelForCausalLM, AutoModelForMaskedLM, AutoTokenizer

MODELS = ROOT / "tests/conformance/cases/models"
OUT = ROOT / "tests/data/pseudo"
META: dict[str, Any] = {"special_ids": [0, 1, 2, 3, 32], "mask_id": 32}
DOCUMENTS = [[0, 20, 15, 3, 5, 2], [0, *((t * t + 3 * t) % 25 + 4 for t in range(13)), 2]]
MAX_LENGTH = 9
PROTEINS = {"short": "MKTAYIAKQRQISFVK", "long": "MSEQNNTEMTFQIQRIYTKDISFEAPNAPHVFQKDW" * 2}
VARIANTS = [("short", "M1A"), ("long", "S2G:W72R:K34E"), ("short", "K16R:A4G"), ("short", "T3T")]


def load(family: str, kind: Any = AutoModelForMaskedLM) -> Any:
    return kind.from_pretrained(MODELS / family, dtype=torch.float32).requires_grad_(False)


def write(name: str, lines: Iterable[object]) -> None:
    text = "".join(json.dumps(line, separators=(",", ":")) + "\n" for line in lines)
    (OUT / f"{name}.jsonl").write_text(text)


def token_lines(
    doc_id: int, places: Iterable[int], targets: list[int], rows: Any
) -> Iterator[object]:
    for at, token, row in zip(places, targets, rows.tolist()):
        rounded = [round(x, 5) for x in row]
        line = {"doc_id": doc_id, "offset": at, "token": token}
        yield line | {"loss": -rounded[token], "log_probs": rounded}


def pseudo_lines(model: Any) -> Iterator[object]:
    for doc_id, ids in enumerate(DOCUMENTS):
        places = [at for at, token in enumerate(ids) if token not in META["special_ids"]]
        rows = marginals(model, ids, places, META["mask_id"], MAX_LENGTH)
        yield from token_lines(doc_id, places, [ids[at] for at in places], rows)


def record_masked() -> None:
    """Two masks, a random token and an unchanged one, with token types for BERT."""
    ids, places, targets = [0, 32, 7, 32, 9, 11, 12, 2], [1, 3, 4, 6], [5, 8, 20, 12]
    labels = [dict(zip(places, targets)).get(at, -100) for at in range(len(ids))]
    types = [0, 0, 0, 0, 1, 1, 1, 1]
    write("masked", [{"input_ids": ids, "labels": labels, "token_type_ids": types}])
    for family, more in [("esm", {}), ("bert", {"token_type_ids": torch.tensor([types])})]:
        rows = load(family)(torch.tensor([ids]), **more).logits[0, places].log_softmax(-1)
        write(f"masked-{family}", token_lines(0, places, targets, rows))


def main() -> None:
    OUT.mkdir(exist_ok=True)
    write("documents", ({"input_ids": ids, "meta": META} for ids in DOCUMENTS))
    for family in "esm", "bert", "roberta", "modernbert":
        write(family, pseudo_lines(load(family)))
    record_masked()
    ids = DOCUMENTS[0]
    rows = load("gemma2", AutoModelForCausalLM)(torch.tensor([ids])).logits[0].log_softmax(-1)
    write("gemma2", token_lines(0, range(1, len(ids)), ids[1:], rows))

    model, tokenizer = load("esm"), AutoTokenizer.from_pretrained("facebook/esm2_t6_8M_UR50D")
    (OUT / "proteins.fasta").write_text("".join(f">{n} a test\n{p}\n" for n, p in PROTEINS.items()))
    with open(OUT / "variants.csv", "w") as table:
        print("protein,mutant,expected", file=table)
        for name, mutant in VARIANTS:
            score = variant_score(model, tokenizer, PROTEINS[name], mutant, max_length=48)
            print(f"{name},{mutant},{score:.5f}", file=table)


if __name__ == "__main__":
    main()
