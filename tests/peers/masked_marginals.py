"""Masked marginals in transformers: the usual loop, and the same in batches."""

from typing import Any

import torch


def window(ids: list[int], at: int, max_length: int) -> tuple[list[int], int]:
    """The window of ids[at] between the document's first and last token, and its place there."""
    room = max_length - 2
    start = max(1, min(at - room // 2, len(ids) - 1 - room))
    return [ids[0], *ids[1:-1][start - 1 :][:room], ids[-1]], at - start + 1


def marginals(
    model: Any,
    ids: list[int],
    places: list[int],
    mask_id: int,
    max_length: int = 1024,
    batch_size: int = 1,
) -> Any:
    """The log-probabilities [places, vocabulary] at each place, when it alone is masked."""
    found = []
    for first in range(0, len(places), batch_size):
        rows, masked = zip(*(window(ids, at, max_length) for at in places[first:][:batch_size]))
        inputs, index = torch.tensor(rows), (torch.arange(len(rows)), torch.tensor(masked))
        inputs[index] = mask_id
        with torch.inference_mode():
            found.append(model(input_ids=inputs).logits[index].log_softmax(-1))
    return torch.cat(found)


def variant_score(
    model: Any, tokenizer: Any, protein: str, mutant: str, max_length: int = 1024
) -> float:
    """ProteinGym's formula, for positions that count from 1."""
    ids, score = tokenizer(protein)["input_ids"], 0.0
    for change in mutant.split(":"):
        (row,) = marginals(model, ids, [int(change[1:-1])], tokenizer.mask_token_id, max_length)
        before, after = tokenizer.convert_tokens_to_ids([change[0], change[-1]])
        score += float(row[after] - row[before])
    return score
