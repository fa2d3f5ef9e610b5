"""Finds out, by running a model, whether it keeps packed sequences apart.

The test is exact in any precision. If nothing flows from one sequence to another, the gradient of
one's logits with respect to the other's embeddings is 0. A leak makes it nonzero, even where the
leak is so small that rounding to bf16 would hide it in the logits.
"""

import contextlib
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import torch

from .forms import Batch, for_isolating_model, positions
from .frame import Record

# The test row has three sequences. Its width is a multiple of 16, as FP8 kernels require.
START, END, WIDTH = 8, 24, 32
ADVICE = "use pack-collate --layout padded"


def checked_form(
    model: Any, form: Callable[[Record], Batch] = for_isolating_model
) -> Callable[[Record], Batch]:
    """A form that calls check_packing at the first packed batch. By default it is
    forms.hugging_face, except that it accepts packed masked batches."""
    checked = False

    def form_with_check(record: Record) -> Batch:
        nonlocal checked
        batch = form(record)
        if not checked and "cu_seq_lens_q" in batch:
            check_packing(model, batch)
            checked = True
        return batch

    return form_with_check


def check_packing(model: Any, batch: Batch) -> None:
    """Raises ValueError unless the model treats each sequence of such a packed batch as if alone.

    Only the batch's keys are used. The model's gradients and mode, and the random generators, are
    left as they were. Ranks that share a sharded model must call this together.
    """
    if isinstance(model, torch.nn.parallel.DistributedDataParallel):
        model = model.module  # DDP would expect gradients to reduce
    try:
        with eval_mode(model):
            flaw = find_flaw(model, batch)
    except (AssertionError, AttributeError, LookupError, RuntimeError, TypeError) as error:
        warn_unchecked(f"{type(error).__name__}: {error}")
        return
    except ValueError as error:  # some layers of transformers know that they would leak
        raise ValueError(f"this model refuses a packed batch ({error}); {ADVICE}") from error
    if flaw:
        raise ValueError(f"this model {flaw}; {ADVICE}")
    config = getattr(model, "config", None)
    rope = getattr(config, "rope_parameters", None) or getattr(config, "rope_scaling", None) or {}
    if rope.get("rope_type", rope.get("type")) == "longrope":
        warnings.warn(
            "with longrope, transformers gives all sequences of a batch, packed or padded, the "
            "long factors if one is longer than original_max_position_embeddings",
            stacklevel=2,
        )
    if getattr(config, "token_dropout", False):
        warnings.warn(
            "token_dropout scales embeddings by the share of masks in the whole packed row, not "
            f"in each sequence; for the exact loss, {ADVICE}",
            stacklevel=2,
        )


def warn_unchecked(why: str) -> None:
    warnings.warn(
        f"cannot check that this model keeps packed sequences apart ({why}). BLOOM, Mamba and "
        f"LFM2 do not, among others; if in doubt, {ADVICE}",
        stacklevel=3,
    )


@contextlib.contextmanager
def eval_mode(model: Any) -> Iterator[None]:
    """Turns dropout off, and afterwards restores each module's mode and the random generators."""
    modes = [(module, module.training) for module in model.modules()]
    device = device_of(model)
    devices = [] if device.type == "cpu" else [device]
    with torch.random.fork_rng(devices, device_type=device.type), torch.inference_mode(False):
        model.eval()
        try:
            yield
        finally:
            for module, training in modes:
                module.training = training


def find_flaw(model: Any, batch: Batch) -> str:
    """What the model does wrong with packed sequences, or an empty string."""
    influence = influence_on_middle(model, arguments(model, batch, [0, START, END, WIDTH]))
    if influence[:START].any() or influence[END:].any():
        return "lets packed sequences see each other"
    if not influence[START + 1 : END - 1].any():
        raise RuntimeError("no token's logits depend on another token")
    if "position_ids" in batch and shifts_positions(model, batch):
        return "does not number positions from 0, as packed batches do"
    return ""


def influence_on_middle(model: Any, inputs: Batch) -> torch.Tensor:
    """For each token, whether it affects the first or last logits of the middle sequence."""
    # The gradient is taken for this offset alone, so no parameter's gradient or hook is touched.
    offset = torch.zeros(WIDTH, 1, requires_grad=True)

    def add_offset(_module: Any, _args: Any, embeddings: torch.Tensor) -> torch.Tensor:
        # The slope is there because LayerNorm would cancel an offset that all channels share.
        slope = torch.linspace(-1, 1, embeddings.shape[-1])
        return embeddings + (offset * slope).to(embeddings)

    with torch.enable_grad(), model.get_input_embeddings().register_forward_hook(add_offset):
        logits = model(**inputs).logits.reshape(WIDTH, -1)
        [gradient] = torch.autograd.grad(logits[[START, END - 1]].float().square().mean(), offset)
    return gradient.abs().flatten() > 0


def shifts_positions(model: Any, batch: Batch) -> bool:
    """Whether position_ids from 0 change the first hidden state of a lone sequence, as in RoBERTa."""
    inputs = arguments(model, batch, [0, END - START]) | {"output_hidden_states": True}
    with torch.no_grad():
        given, own = model(**inputs), model(**inputs | {"position_ids": None})
    return not torch.equal(given.hidden_states[0], own.hidden_states[0])


def arguments(model: Any, batch: Batch, bounds: list[int]) -> Batch:
    """A row with these bounds, which is the same on all ranks, under the keys of the batch."""
    cu_seq_lens = torch.tensor(bounds, dtype=torch.int32)
    lengths = cu_seq_lens.diff()
    ids = torch.arange(bounds[-1])[None] % 7 + 4  # most vocabularies begin with special tokens
    ids %= getattr(model.get_input_embeddings(), "num_embeddings", WIDTH)
    row: Batch = {
        "input_ids": ids,
        "attention_mask": torch.ones_like(ids),
        "token_type_ids": torch.zeros_like(ids),
        "seq_idx": torch.arange(len(lengths), dtype=torch.int32).repeat_interleave(lengths)[None],
        "use_cache": batch.get("use_cache"),
    }
    for side in "qk":
        row |= {f"cu_seq_lens_{side}": cu_seq_lens, f"max_length_{side}": int(lengths.max())}
    row["position_ids"] = positions(row)
    device = device_of(model)
    return {
        name: value.to(device) if torch.is_tensor(value) else value
        for name, value in row.items()
        if name in batch
    }


def device_of(model: Any) -> torch.device:
    device: torch.device = model.get_input_embeddings().weight.device
    return device
