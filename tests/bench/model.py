"""The rows of val-eval --model. The peer starts with its model loaded and warm."""

import json
import math

import torch
import workloads
from harness import Result, Timing, agree, best, memory, report, time_pipeline, tool
from transformers import AutoModelForCausalLM


def bare_products(model: torch.nn.Module, tokens: int) -> float:
    """The seconds that PyTorch takes for the model's linear layers alone."""
    layers = [layer for layer in model.modules() if isinstance(layer, torch.nn.Linear)]
    inputs = {
        layer.in_features: torch.randn(tokens, layer.in_features, dtype=layer.weight.dtype)
        for layer in layers
    }

    def multiply() -> None:
        for layer in layers:
            layer(inputs[layer.in_features])

    return best(multiply)[0]


def evaluate(precision: str, dtype: torch.dtype, tolerance: float) -> Result:
    folder, documents = workloads.llama(), workloads.passages()
    command = tool("val-eval", "--model", folder, "--precision", precision, documents)
    ids = torch.tensor([json.loads(line) for line in documents.read_text().splitlines()])
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=dtype).requires_grad_(False)
    seconds, loss = best(lambda: model(ids, labels=ids, use_cache=False).loss.item())
    ours = report(command)["loss"]
    agree(math.isclose(ours, loss, rel_tol=tolerance), f"the loss is {ours}, not {loss}")
    tokens = ids.numel()
    return Result(
        time_pipeline("val-eval", tokens, command),
        [
            Timing("transformers", tokens, seconds),
            Timing("its linear layers alone", tokens, bare_products(model, tokens)),
        ],
        memory(command),
    )


def in_f32() -> Result:
    return evaluate("f32", torch.float32, 1e-5)


def in_bf16() -> Result:
    return evaluate("bf16", torch.bfloat16, 1e-2)
