"""The tools' streams against the second reader and writer, whole and damaged."""

import json
import math
import os
from concurrent.futures import ThreadPoolExecutor
from random import Random

import stream
from harness import from_lines, refuses, run, same, to_lines
from stream import Frame, Tensor


def written_batches() -> None:
    for flag, ints in [("", "I64"), ("--dtype int32", "I32")]:
        command = f"pack-collate --max-tokens 4 --pad-sequences-to 2 --seq-idx {flag}"
        frames = stream.read(run(command, b"[5,6,7]\n[8]\n"))
        same([f.tensors["input_ids"].flat() for f in frames], [[5, 6, 7, 0], [8, 0]], command)
        same([(f.kind, f.meta["step"]) for f in frames], [("tensors", 1), ("tensors", 2)], command)
        want = {name: (ints, [1, 4]) for name in ("input_ids", "labels", "position_ids")}
        want |= {f"cu_seq_lens_{end}": ("I32", [2]) for end in ("q", "k", "q_padded", "k_padded")}
        want |= {"seq_idx": ("I32", [1, 4]), "pad_between_seqs": ("BOOL", [])}
        got = {name: (t.dtype, t.shape) for name, t in frames[0].tensors.items()}
        same([got.pop(f"max_length_{side}")[1] for side in "qk"], [[], []], command)
        same(got, want, command)


def types_of_json() -> None:
    record = {"a": [[1]], "b": [True], "c": [1, 0.5], "seq_idx": [[0]], "cu_seq_lens_q": [0, 1]}
    (frame,) = stream.read(run("tensor-cat", to_lines([record])))
    got = {name: tensor.dtype for name, tensor in frame.tensors.items()}
    same(got, {"a": "I64", "b": "BOOL", "c": "F32", "seq_idx": "I32", "cu_seq_lens_q": "I32"}, "")


def frames_of_documents() -> None:
    def counts(data: bytes, command: str = "tensor-cat") -> list[int]:
        frames = stream.read(run(command, data))
        for frame in frames:
            offsets = frame.tensors["offsets"]
            same((frame.kind, offsets.dtype, offsets.flat()[0]), ("documents", "I64", 0), command)
            same(frame.tensors["input_ids"].shape, offsets.flat()[-1:], command)
        return [frame.tensors["offsets"].shape[0] - 1 for frame in frames]

    same(counts(to_lines([[7] * 1024] * 130)), [64, 64, 2], "exactly 65,536 tokens")
    same(counts(to_lines([[7] * 1000] * 130)), [66, 64], "past 65,536 tokens")
    same(counts(to_lines([[7] * 70000, [7]])), [1, 1], "one long document")
    same(counts(b"[]\n" * 65537), [65536, 1], "65,536 documents")
    same(counts((b"a" * 1000 + b"\n") * 130, "tok-encode --tokenizer bytes --lines"), [66, 64], "")
    plain, labelled = {"input_ids": [1]}, {"input_ids": [1], "labels": [1]}
    same(counts(to_lines([plain, plain, labelled, plain])), [2, 1, 1], "a change of fields")
    metas = [plain | {"meta": {"dataset": name}} for name in "aab"]
    same(counts(to_lines([*metas, plain])), [2, 2], "a change of meta")


def foreign_streams() -> None:
    for offset, dtype in enumerate(["U8", "I8", "U16", "I16", "U32", "I32", "U64", "I64"]):
        tensors = {"loss_mask": Tensor.of("BOOL", [1, 1, 0, 1, 1])}
        tensors["input_ids"] = Tensor.of(dtype, [5, 6, 7, 8, 127])
        tensors["offsets"] = Tensor.of("I64", [0, 3, 3, 5])
        tensors["doc_id"] = Tensor.of("I64", [9, 4, 2**40])
        data = stream.write([Frame("documents", tensors, {"pad_id": 3})], offset, {"new": "key"})
        command = "pack-collate --json --batch-size 2 --layout padded --doc-ids"
        (batch,) = from_lines(run(command, data))
        same(batch["input_ids"], [[5, 6, 7], [8, 127, 3]], dtype)
        same(batch["labels"], [[-100, 6, -100], [-100, 127, -100]], dtype)
        same(batch["doc_ids"], [9, 2**40], dtype)


def every_type() -> None:
    tensors = {dtype: Tensor.of(dtype, [0, 1, 1], [3, 1]) for dtype in stream.CODES}
    tensors |= {"scalar": Tensor.of("I64", [-(2**63)], []), "none": Tensor("F32", [0, 2], b"")}
    tensors["large"] = Tensor.of("U64", [2**64 - 1])
    frames = [Frame("tensors", tensors, {"k": 'é\n"'})] * 2
    same(stream.read(run("tensor-cat", stream.write(frames, 3))), frames, "stream")
    plain = stream.safetensors(tensors, {"meta": json.dumps(frames[0].meta)}, 5)
    same(stream.read(run("tensor-cat", plain * 2)), frames, "plain safetensors files")
    (line,) = from_lines(run("tensor-cat --json --select scalar,large", plain))
    same(line, {"scalar": -(2**63), "large": [2**64 - 1], "meta": frames[0].meta}, "JSON")


def header_lengths() -> None:
    """Lengths whose first bytes are those of text, gzip or a byte-order mark."""
    header = b'{"x":{"dtype":"U8","shape":[1],"data_offsets":[0,1]}}'
    for start in [b"[", b">", b"{", b"@", b"\n\x01", b"\x1f\x8b", b"\xef\xbb", b"\xff\xfe"]:
        data = start.ljust(8, b"\0") + header.ljust(int.from_bytes(start, "little")) + b"\x07"
        same(from_lines(run("tensor-cat --json", data))[0]["x"], [7], repr(start))


def floats() -> None:
    rng = Random(0)
    edges = [0.0, -0.0, math.inf, -math.inf, math.nan, 1e-45, 3.4028234e38, 0.1, 2.0**24, 1e19]
    for tensor in [
        Tensor.of("F32", edges),
        Tensor.of("F32", [1, 2, 3]),
        Tensor("F32", [20000], rng.randbytes(80000)),
        Tensor("F64", [5000], rng.randbytes(40000)),
        *(Tensor(dtype, [5000], rng.randbytes(10000)) for dtype in ("F16", "BF16")),
        *(Tensor(dtype, [256], bytes(range(256))) for dtype in ("F8_E4M3", "F8_E5M2")),
    ]:
        text = run("tensor-cat --json", stream.safetensors({"x": tensor}))
        values = from_lines(text)[0]["x"]
        if tensor.dtype != "F64":
            values = Tensor.of("F32", values).flat()
            back = stream.read(run("tensor-cat", text))[0].tensors["x"]
            same(repr(back.flat()), repr(tensor.flat()), f"{tensor.dtype}, read back")
        same(repr(values), repr(tensor.flat()), f"{tensor.dtype}, read by Python")


def damage(how: str) -> None:
    whole = run("tensor-cat", b'{"x":[[1,2]]}\n')
    same(run("tensor-cat", whole), whole, "undamaged")

    def check(at: int) -> None:
        flipped = whole[:at] + bytes([whole[at] ^ 1 << at % 8]) + whole[at + 1 :]
        refuses(f"tensor-cat -o out{at}", whole[:at] if how == "cut" else flipped, "stdin: ")

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(check, range(len(whole))))
    same(os.listdir(), [], "files left")


def bad_frames() -> None:
    def documents(ids: list[int], offsets: list[int], **more: Tensor) -> bytes:
        tensors = {"input_ids": Tensor.of("I64", ids), "offsets": Tensor.of("I64", offsets)}
        return stream.write([Frame("documents", tensors | more, {})])

    frames = [Frame("tensors", {"x": Tensor.of("U8", [1])}, {})]
    for data, message in [
        (stream.write(frames, keys={"trainpipe": "2"}), "version"),
        (stream.write(frames, keys={"kind": "other"}), "kind"),
        (stream.write(frames, keys={"frame": "1"}), "out of order"),
        (stream.write(frames, keys={"meta": "[1]"}), "meta"),
        (stream.write(frames) + b"rubbish after the end", "frame"),
        (documents([1, 2], [0, 3]), "offsets"),
        (documents([1, 2], [1, 2]), "offsets"),
        (documents([1, 2], [0, 2, 1, 2]), "offsets"),
        (documents([1, -2], [0, 2]), "input_ids"),
        (documents([2**31], [0, 1]), "input_ids"),
        (documents([1, 2], [0, 2], labels=Tensor.of("I64", [1])), "labels"),
        (documents([1, 2], [0, 2], doc_id=Tensor.of("I64", [1, 2])), "doc_id"),
        (stream.safetensors({"x": Tensor("I64", [2], b"12345678")}), "disagree"),
        (stream.safetensors({"x": Tensor("U8", [1] * 9, b"1")}), "at most 8"),
        ((100 * 2**20 + 1).to_bytes(8, "little") + b"{}", "safetensors"),
    ]:
        refuses("tensor-cat --check", data, message)


def odd_headers() -> None:
    def plain(*members: str) -> bytes:
        header = ("{" + ",".join(members) + "}").encode()
        return len(header).to_bytes(8, "little") + header + b"\xff"

    x = '"x":{"dtype":"U8","shape":[1],"data_offsets":[0,1]}'
    for data, message in [
        (plain(x.replace("}", ',"dtype":"I8"}')), '"dtype" appears twice'),
        (plain(x.replace("}", ',"shape":[]}')), '"shape" appears twice'),
        (plain(x, '"__metadata__":{}', '"__metadata__":{}'), '"__metadata__" appears twice'),
        (plain(x, '"__metadata__":{"meta":"{}","meta":"{}"}'), '"meta" appears twice'),
        (plain(x, '"__metadata__":{"meta":{"pad_id":3}}'), "not a string"),
    ]:
        refuses("tensor-cat", data, message)
    vast = plain(x, '"none":{"dtype":"BF16","shape":[4096,14336,0],"data_offsets":[0,0]}')
    same(from_lines(run("tensor-cat --json --select x", vast)), [{"x": [255]}], "beside a vast one")
    refuses("tensor-cat --json", vast, "none")


def promise(size: str, message: str) -> None:
    """A header that announces `size` bytes of data, and three of them."""
    entry = {"dtype": "U8", "shape": [int(size)], "data_offsets": [0, int(size)]}
    header = json.dumps({"x": entry}).encode()
    refuses("tensor-cat", len(header).to_bytes(8, "little") + header + b"abc", message)
