"""model.py VAL-EVAL...: the model row on a GPU, in bf16, beside transformers.

Starting CUDA takes longer than the row's 8 sequences do, so our rate is that of the sequences that
a longer run adds. DEVICE=cpu and REPEATS try this script without a GPU.
"""

import json
import math
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

DEVICE = os.environ.get("DEVICE", "cuda")
REPEATS = int(os.environ.get("REPEATS", "500"))
SKIPPED = 77


def ours(folder: Path, documents: str, repeats: int) -> tuple[float, float]:
    """The seconds and the loss."""
    flags = ["--device", DEVICE, "--precision", "bf16", "--micro-batch-tokens", "4096"]
    command = [*sys.argv[1:], *flags, "--model", str(folder)]
    start = time.perf_counter()
    output = subprocess.check_output(command, input=documents * repeats, text=True)
    return time.perf_counter() - start, json.loads(output)["loss"]


def main(scratch: str) -> int:
    os.environ["TRAINPIPE_SCRATCH"] = scratch
    sys.path.insert(0, str(Path(__file__).parents[1] / "bench"))
    try:
        import torch
        import workloads
        from transformers import AutoModelForCausalLM
    except ImportError as missing:
        print(missing)
        return SKIPPED

    folder, documents = workloads.llama(), workloads.passages().read_text()
    ids = torch.tensor([json.loads(line) for line in documents.splitlines()], device=DEVICE)
    dtype = torch.bfloat16 if DEVICE == "cuda" else torch.float32
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=dtype)
    torch.nn.Module.to(model, DEVICE).requires_grad_(False)
    times = []
    for _ in range(min(REPEATS, 10)):
        start = time.perf_counter()
        want = model(ids, labels=ids, use_cache=False).loss.item()
        times.append(time.perf_counter() - start)

    short, loss = ours(folder, documents, 1)
    each = (ours(folder, documents, REPEATS + 1)[0] - short) / REPEATS
    print(f"val-eval {ids.numel() / each:.0f} tok/s, after {short:.1f} s for the first 8 sequences")
    print(f"transformers {ids.numel() / min(times):.0f} tok/s; ratio {min(times) / each:.2f}")
    print(f"loss {loss:.4f}, and {want:.4f} in transformers")
    return 0 if math.isclose(loss, want, rel_tol=1e-2) else 1


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        sys.exit(main(temporary))
