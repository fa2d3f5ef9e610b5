"""A batch as the torch tensors that each kind of trainer expects."""

import sys
import warnings
from typing import Any

import numpy as np
import torch

from . import megatron_args
from .arrays import Array
from .documents import NO_LOSS
from .frame import Record

Batch = dict[str, Any]
INDICES = ("input_ids", "labels", "shift_labels", "position_ids", "token_type_ids")
PADDED_BOUNDS = ("cu_seq_lens_q_padded", "cu_seq_lens_k_padded")
FOR_THE_LOSS = (
    "labels",
    "shift_labels",
    "loss_weights",
    "shift_loss_weights",
    "num_items_in_batch",
)
IGNORED_WEIGHTS = (
    "the loss of a model of transformers ignores loss_weights; "
    "trainpipe.forms.weighted_loss(model, batch, causal=...) applies them"
)


def to_torch(array: Array) -> torch.Tensor:
    if not array.dtype.names:
        return torch.from_numpy(array)
    name = array.dtype.names[0]
    return torch.from_numpy(array.view(f"i{array.itemsize}")).view(getattr(torch, name))


def as_is(record: Record) -> Batch:
    """Every tensor, with scalars as Python's: for Transformer Engine, and for shards."""
    batch = tensors_of(record)
    for_hugging_face = "transformers" in sys.modules and "transformer_engine" not in sys.modules
    if for_hugging_face and "cu_seq_lens_q_padded" in batch and record.meta.get("cp_size", 1) == 1:
        warnings.warn(
            "transformers ignores cu_seq_lens_q_padded, so with as_is its FlashAttention would cut "
            "padded sequences at the wrong places; use trainpipe.forms.flash_attention",
            stacklevel=2,
        )
    if record.meta.get("loss_tokens") == 0 and record.meta.get("cp_size", 1) == 1:
        warnings.warn(
            "a batch has no token with a loss, as in a run of N, so its mean loss is NaN",
            stacklevel=2,
        )
    return batch


def hugging_face(record: Record) -> Batch:
    """Arguments with which a model of transformers sees each sequence alone."""
    batch = for_transformers(record)
    if "cu_seq_lens_q" in batch and record.meta.get("objective") == "mlm":
        raise ValueError(
            "an encoder may attend across packed sequences; use --layout padded, or the form "
            "trainpipe.packing_check.checked_form(model), which tests the model"
        )
    return batch


def flash_attention(record: Record) -> Batch:
    """As hugging_face, for a model that runs FlashAttention, which may be an encoder."""
    batch = for_transformers(record)
    if "cu_seq_lens_q_padded" in record.tensors:
        # An encoder would attend to the padding after a sequence, so the padding becomes a sequence.
        padded, lengths = batch["cu_seq_lens_q"], to_torch(record.tensors["cu_seq_lens_q"]).diff()
        bounds = torch.cat([padded, padded[:-1] + lengths]).unique()
        batch |= {"cu_seq_lens_q": bounds, "cu_seq_lens_k": bounds}
    return batch


def for_isolating_model(record: Record) -> Batch:
    """As hugging_face, for a model that is known to keep packed sequences apart, even an encoder."""
    if record.meta.get("objective") != "mlm" or "cu_seq_lens_q" not in record.tensors:
        return hugging_face(record)
    batch = flash_attention(record)
    del batch["position_ids"]  # they must restart at the padding too
    return batch | {"position_ids": positions(batch)}


def for_transformers(record: Record) -> Batch:
    batch = whole_batch(record, "a model of transformers would see a shard without its context")
    batch.pop("doc_ids", None)
    if "cu_seq_lens_q" in batch:
        # sdpa and eager attention look for the places where positions restart, but only if there
        # is no mask and no cache. FlashAttention takes one list of bounds, which must cover the row.
        bounds = starts(batch)
        for name in ("attention_mask", "pad_between_seqs", *PADDED_BOUNDS):
            batch.pop(name, None)
        batch |= {"cu_seq_lens_q": bounds, "cu_seq_lens_k": bounds, "use_cache": False}
        batch["position_ids"] = positions(batch)
    if "shift_labels" in batch:  # without labels a model computes no loss
        batch["labels"] = shifted(batch["shift_labels"], 1)
        if "loss_weights" in batch:
            batch["shift_loss_weights"] = batch["loss_weights"]
            batch["loss_weights"] = shifted(batch["loss_weights"], 1, fill=0)
    if "loss_weights" in batch:
        warnings.warn(IGNORED_WEIGHTS, stacklevel=3)
    targets = batch.get("shift_labels", batch.get("labels"))
    if targets is not None and targets.eq(NO_LOSS).all():
        if record.meta.get("objective") == "mlm":
            warnings.warn("a batch has no masked token, so its mean loss is NaN", stacklevel=3)
        else:  # makes the loss 0 / 1; to skip the batch would put the ranks out of step
            batch["num_items_in_batch"] = 1
    return batch


def megatron(record: Record) -> Batch:
    """A micro-batch as Megatron-LM's get_batch takes it from a loader of GPT samples."""
    batch = whole_batch(record, "Megatron cuts batches for context parallelism itself")
    if record.meta.get("objective") == "mlm":
        raise ValueError("Megatron's form is for the causal objective")
    targets = targets_of(batch)
    fields = {
        "tokens": batch["input_ids"],
        "labels": targets.clamp(min=0),
        "loss_mask": weights_of(batch),
        "position_ids": positions(batch),
    }
    if "cu_seq_lens_q" in batch:
        bounds = starts(batch).int()
        fields |= {"cu_seqlens": bounds[None], "max_seqlen": bounds.diff().max()[None]}
    # Not an error, since a training script may have a get_batch of its own.
    if (args := megatron_args.running()) and (mismatch := megatron_args.mismatch(fields, args)):
        warnings.warn(f"Megatron's get_batch will hang or misread: {mismatch}", stacklevel=2)
    return fields


def weighted_loss(model: Any, batch: Batch, *, causal: bool) -> torch.Tensor:
    """Runs a model of transformers on a batch in one of its forms, and gives the mean of the
    tokens' losses, each weighted by loss_weights; 0 if no token has a weight."""
    inputs = {name: value for name, value in batch.items() if name not in FOR_THE_LOSS}
    targets = targets_of(batch) if causal else batch["labels"]
    weights = weights_of(batch) if causal else targets.ne(NO_LOSS) * batch.get("loss_weights", 1.0)
    logits = model(**inputs).logits.flatten(0, -2).float()
    losses = torch.nn.functional.cross_entropy(logits, targets.flatten(), reduction="none")
    total = weights.sum()
    loss: torch.Tensor = (losses * weights.flatten()).sum() / total.where(total != 0, 1)
    return loss


def without_loss(record: Record) -> Record:
    """The batch with no token to learn from."""
    names = record.tensors.keys() & {"labels", "shift_labels"}
    masked = {name: np.full_like(record.tensors[name], NO_LOSS) for name in names}
    if "loss_weights" in record.tensors:
        masked["loss_weights"] = np.zeros_like(record.tensors["loss_weights"])
    return record._replace(tensors=record.tensors | masked)


def tensors_of(record: Record) -> Batch:
    return {name: to_value(array) for name, array in record.tensors.items()}


def to_value(array: Array) -> Any:
    if array.dtype == object:  # the fields of documents
        return array.tolist()
    return to_torch(array) if array.ndim else to_torch(array).item()


def whole_batch(record: Record, why_no_shard: str) -> Batch:
    """The tensors of a batch, with ids and labels as the int64 that losses need."""
    if record.kind == "documents" or "input_ids" not in record.tensors:
        raise ValueError("expected batches, such as pack-collate makes of documents")
    if record.meta.get("cp_size", 1) > 1:
        raise ValueError(f"{why_no_shard}; leave out cp-shard, or use trainpipe.forms.as_is")
    batch = tensors_of(record)
    return batch | {name: batch[name].long() for name in INDICES if name in batch}


def starts(batch: Batch) -> torch.Tensor:
    """cu_seq_lens with each sequence's padding included, which causal attention never sees."""
    return batch.get("cu_seq_lens_q_padded", batch["cu_seq_lens_q"])


def positions(batch: Batch) -> torch.Tensor:
    if "position_ids" in batch:
        return batch["position_ids"]
    rows, width = batch["input_ids"].shape
    cells = torch.arange(width).repeat(rows, 1)
    if "cu_seq_lens_q" not in batch:
        return cells
    bounds = starts(batch)
    return cells - bounds[:-1].repeat_interleave(bounds.diff())


def targets_of(batch: Batch) -> torch.Tensor:
    """The token that each position of a causal batch predicts."""
    return batch["shift_labels"] if "shift_labels" in batch else shifted(batch["labels"], -1)


def weights_of(batch: Batch) -> torch.Tensor:
    """The weight of each of targets_of(batch), as float32: 0 where there is no target."""
    scored = targets_of(batch).ne(NO_LOSS).float()
    if "loss_weights" not in batch:
        return scored
    name = "shift_loss_weights" if "shift_loss_weights" in batch else "loss_weights"
    weights: torch.Tensor = batch[name].float()
    return scored * (weights if "shift_labels" in batch else shifted(weights, -1, fill=0))


def shifted(labels: torch.Tensor, by: int, fill: int = NO_LOSS) -> torch.Tensor:
    """Shifts each row right (by=1) or left (by=-1), and puts fill in the vacated column.

    No label crosses into another packed sequence, since those at the boundaries are NO_LOSS.
    """
    moved = labels.roll(by, -1)
    moved[:, 0 if by > 0 else -1] = fill
    return moved
