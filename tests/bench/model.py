"""The rows of val-eval --model. The peer starts with its model loaded and warm."""

import functools
import json
import math
import shutil
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gguf
import torch
import workloads
from harness import CONDA, CPUS, Job, Rival, Skipped, agree, call, limit, processes, report, tool
from transformers import AutoModelForCausalLM, logging

SECONDS = 10  # for each rival: one run takes several


def operations(model: Any, sequences: int, length: int) -> int:
    """Two for each weight and token, and four for each query, earlier key and channel."""
    layers = [layer for layer in model.modules() if isinstance(layer, torch.nn.Linear)]
    weights: int = sum(layer.weight.numel() for layer in layers)
    channels: int = model.config.num_hidden_layers * model.config.hidden_size
    return sequences * length * (2 * weights + 2 * (length + 1) * channels)


def write_gguf(model: Any, path: Path) -> None:
    config, writer = model.config, gguf.GGUFWriter(path, "llama")
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_vocab_size(config.vocab_size)
    writer.add_tokenizer_model("none")
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for theirs, weight in model.named_parameters():
        name = names.get_name(theirs, try_suffixes=[".weight"])
        if weight.dtype == torch.bfloat16 and weight.dim() == 2:
            bf16 = gguf.GGMLQuantizationType.BF16
            writer.add_tensor(name, weight.view(torch.int16).numpy(), raw_dtype=bf16)
        else:
            writer.add_tensor(name, weight.float().numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def llama_cpp(model: Any, precision: str, sequences: int, length: int) -> Rival:
    """With flash attention, its faster way. It times itself, and gives no result to check."""
    path = workloads.kept(f"llama-{precision}.gguf")(lambda path: write_gguf(model, path))()
    flags = f"-p {length} -n 0 -r {sequences} -t {CPUS} -fa 1 -o jsonl".split()
    command = [str(CONDA / "bin/llama-bench"), "-m", str(path), *flags]
    name = "llama.cpp, logits of the last token only"
    return Rival(name, sequences * length, lambda: sum(report(command)["samples_ns"]) / 1e9)


class MeanLoss(torch.nn.Module):  # type: ignore[misc, unused-ignore]
    """A model and its loss, as one graph. OpenVINO runs softmax faster than log_softmax."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, ids: torch.Tensor) -> Any:
        probabilities = self.model(ids, use_cache=False).logits.softmax(-1)
        return -probabilities.gather(-1, ids.roll(-1, 1)[..., None])[:, :-1].log().mean()


def openvino_loss(model: Any, ids: torch.Tensor) -> Callable[[], float]:
    """Compiled for throughput at a fixed shape, with a sequence for each request. Without the
    precision hint, OpenVINO would choose bf16 or f16 where the CPU has those."""
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # it would report usage
    import openvino

    graph = openvino.convert_model(torch.export.export(MeanLoss(model).eval(), (ids[:1],)))
    graph.reshape([1, ids.shape[1]])
    hints = {"PERFORMANCE_HINT": "THROUGHPUT", "INFERENCE_PRECISION_HINT": "f32"}
    compiled = openvino.Core().compile_model(graph, "CPU", hints)
    nodes = [node.get_rt_info() for node in compiled.get_runtime_model().get_ops()]
    precisions = {
        node["runtimePrecision"].astype(str)
        for node in nodes
        if node["layerType"].astype(str) == "FullyConnected"
    }
    agree(precisions == {"f32"}, f"OpenVINO multiplies in {sorted(precisions)}")
    queue = openvino.AsyncInferQueue(compiled)
    losses: list[float] = []
    queue.set_callback(lambda request, _: losses.append(request.get_output_tensor().data.item()))

    def loss() -> float:
        losses.clear()
        for sequence in ids.numpy():
            queue.start_async([sequence[None]])
        queue.wait_all()
        return sum(losses) / len(ids)

    return loss


def evaluate(precision: str, dtype: torch.dtype, tolerance: float, target: float) -> Job:
    folder, documents = workloads.llama(), workloads.passages()
    command = tool("val-eval", "--model", folder, "--precision", precision, documents)
    ids = torch.tensor([json.loads(line) for line in documents.read_text().splitlines()])
    logging.disable_progress_bar()  # type: ignore[no-untyped-call, unused-ignore]
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=dtype).requires_grad_(False)
    ours, tokens = report(command)["loss"], ids.numel()

    def peer(name: str, loss: Callable[[], float], target: float) -> Rival:
        theirs = loss()
        agree(math.isclose(ours, theirs, rel_tol=tolerance), f"loss {ours}; {name} has {theirs}")
        return call(name, tokens, loss, target)

    peers = [
        peer("transformers", lambda: float(model(ids, labels=ids, use_cache=False).loss), target)
    ]
    notes = ["at the scalar level, oneDNN does the products, and still uses vectors"]
    if dtype == torch.float32:
        flops = operations(model, *ids.shape)
        name = f"its {flops / 1e12:.2f} TFLOP in registers (limits.c)"
        peers.append(peer("OpenVINO", openvino_loss(model, ids), 1.4))
        peers.append(processes(name, tokens, limit("multiply", flops), target=0.8))
    if (CONDA / "bin/llama-bench").exists():
        peers.append(llama_cpp(model, precision, *ids.shape))
    else:
        notes.append("SKIPPED llama.cpp, which needs the environment of conda.yml")
    tenfold = [[*command[:-1], str(workloads.passages(10 * len(ids)))]]
    return Job(tokens, [command], peers, notes, tenfold=tenfold, seconds=SECONDS)


def in_f32() -> Job:
    return evaluate("f32", torch.float32, 1e-5, 1.6)


def in_bf16() -> Job:
    if "bf16" not in Path("/proc/cpuinfo").read_text():
        raise Skipped("this CPU has no bf16 instructions")
    return evaluate("bf16", torch.bfloat16, 1e-2, 2)


@functools.cache
def loss_of(*command: str) -> float:
    return float(report(list(command))["loss"])


def on_two_ranks(flag: str) -> Job:
    """Two ranks of one thread share one sequence. Their time includes starting MPI."""
    if not shutil.which("mpirun") or CPUS < 2:
        raise Skipped("it needs mpirun and two cores")
    model, sequence = workloads.llama(), workloads.long_sequence()
    alone = tool("val-eval", "--threads", 1, "--device", "cpu", "--model", model, sequence)
    mpirun = ["env", "OMPI_ALLOW_RUN_AS_ROOT=1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1", "mpirun"]
    shared = [*mpirun, "-n", "2", "--bind-to", "none", *alone, "--mpi", flag, "2"]
    got, want = loss_of(*shared), loss_of(*alone)
    agree(math.isclose(got, want, rel_tol=1e-6), f"the loss is {got}, not {want}")
    one_rank = processes("one rank", 4096, alone, target=1.5)
    return Job(4096, [shared], [one_rank], mpi=True, seconds=SECONDS)
