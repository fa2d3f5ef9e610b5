"""Batches of preference pairs, for DPO and its kin."""

import warnings
from typing import Any

import torch

from .documents import NO_LOSS
from .forms import FOR_THE_LOSS, Batch, hugging_face, starts, targets_of, weights_of
from .frame import Record

CHOSEN, REJECTED = 0, 1
NOT_FOR_THE_MODEL = (*FOR_THE_LOSS, "sequence_index", "num_pairs")


def preference_pairs(record: Record) -> Batch:
    """The form forms.hugging_face, with num_pairs and with sequence_index [rows, width], which is
    2 * n in the chosen sequence of pair n, 2 * n + 1 in the rejected one, and beyond in filler."""
    if record.meta.get("objective") == "mlm":
        raise ValueError("preference pairs need the causal objective")
    batch = hugging_face(record)
    rows, width = batch["input_ids"].shape
    lengths = starts(batch).diff() if "cu_seq_lens_q" in batch else torch.full([rows], width)
    index = torch.arange(len(lengths)).repeat_interleave(lengths).view(rows, width)
    sequences = len(lengths) - bool("cu_seq_lens_q" in batch and record.meta.get("filler"))
    require_pairs(record.meta, sequences)
    with_loss = len(index[targets_of(batch) != NO_LOSS].unique())
    if with_loss < sequences and not record.meta.get("repeated"):
        warnings.warn(
            "a sequence of a pair has no token with a loss, so its log-probability is 0; if "
            "--overlong truncate cut its answer off, use --overlong drop",
            stacklevel=2,
        )
    return batch | {"sequence_index": index, "num_pairs": sequences // 2}


def require_pairs(meta: dict[str, Any], sequences: int) -> None:
    if "seq_len" in meta:
        raise ValueError("seqlen-sched cuts answers short or from their prompts; leave it out")
    fields = meta.get("fields", {})
    groups, choices = (fields.get(name, [])[:sequences] for name in ("group", "choice"))
    if len(choices) < sequences or None in choices:
        raise ValueError(
            "a sequence is in no preference pair; make pairs with tok-encode --prompt-field prompt "
            "--choices chosen,rejected"
        )
    if max(choices) > REJECTED:
        raise ValueError(f"a group has {max(choices) + 1} choices, but a preference pair has two")
    if choices != [CHOSEN, REJECTED] * (sequences // 2) or groups[::2] != groups[1::2]:
        raise ValueError(
            f"the sequences have the choices {choices}, not 0 and 1 in turn for each group. If "
            "pack-collate split a long document, give it --overlong drop or truncate"
        )


def log_probs(model: Any, batch: Batch) -> tuple[torch.Tensor, torch.Tensor]:
    """The summed log-probabilities of the chosen and of the rejected answers, each [num_pairs]."""
    inputs = {name: value for name, value in batch.items() if name not in NOT_FOR_THE_MODEL}
    targets = targets_of(batch)
    scored = targets != NO_LOSS
    logits = model(**inputs).logits[scored].float()
    per_token = -torch.nn.functional.cross_entropy(logits, targets[scored], reduction="none")
    per_token = per_token * weights_of(batch)[scored]
    sums = per_token.new_zeros(2 * batch["num_pairs"])
    sums = sums.index_add(0, batch["sequence_index"][scored], per_token)
    return sums[CHOSEN::2], sums[REJECTED::2]
