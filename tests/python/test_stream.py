"""Reading and writing, against the C tools and against frames made by hand."""

import io
import json
import os
import subprocess
import zlib

import numpy as np
import pytest
import trainpipe
from conftest import ROOT
from safetensors.numpy import save
from trainpipe import StreamError


def tensor_cat(data, *flags):
    command = ["tensor-cat", *flags]
    return subprocess.run(command, input=data, stdout=subprocess.PIPE, check=True).stdout


def read(data):
    return list(trainpipe.read(io.BytesIO(data)))


def written(*records, method="write"):
    file = io.BytesIO()
    with trainpipe.Writer(file) as writer:
        for record in records:
            getattr(writer, method)(*record)
    return file.getvalue()


def by_hand(tensors=None, data=b"", **marks):
    """A frame with a right checksum, whatever else is wrong with it."""
    marks = {"trainpipe": "1", "crc32": "00000000", "frame": "0", "kind": "tensors"} | marks
    header = json.dumps({"__metadata__": marks, **(tensors or {})}, separators=(",", ":")).encode()
    frame = len(header).to_bytes(8, "little") + header + data
    return frame[:50] + b"%08x" % zlib.crc32(frame) + frame[58:]


def entry(shape, span, dtype="U8"):
    return {"dtype": dtype, "shape": shape, "data_offsets": span}


LINE = {"b": [True, False], "f": [[0.5], [-2.0]], "n": 7, "meta": {"z": "é\n", "a": [1, {"k": 2}]}}


def test_a_record_has_the_bytes_and_values_that_tensor_cat_gives_it():
    theirs = tensor_cat(json.dumps(LINE, ensure_ascii=False).encode())
    tensors = {"n": 7, "f": np.array(LINE["f"], ">f4"), "b": LINE["b"]}
    assert written((tensors, LINE["meta"])) == theirs
    [(tensors, meta, _)] = read(theirs)
    assert {name: array.tolist() for name, array in tensors.items()} | {"meta": meta} == LINE
    assert all(array.flags.writeable and array.flags.aligned for array in tensors.values())


def test_every_type_and_odd_shape_survives_tensor_cat():
    types = ["?", "u1", "u2", "u4", "u8", "i1", "i2", "i4", "i8", "f2", "f4", "f8"]
    tensors = {name: np.arange(6).astype(name).reshape(2, 3).T for name in types}
    tensors |= {"none": np.zeros((2, 0)), "f8_e5m2": np.uint8([0x3C]).view(trainpipe.F8_E5M2)}
    stream = written((tensors, {"step": np.int64(3)}))
    assert tensor_cat(stream) == stream
    [(found, meta, _)] = read(stream)
    assert meta == {"step": 3}
    for name, array in tensors.items():
        np.testing.assert_array_equal(found[name], array, strict=True)


def test_bf16():
    stream = written(({"x": np.uint16([0x3FC0, 0xC120]).view(trainpipe.BF16)},))
    assert json.loads(tensor_cat(stream, "--json")) == {"x": [1.5, -10.0]}
    assert trainpipe.to_float32(read(stream)[0].tensors["x"]).tolist() == [1.5, -10.0]


def test_documents_make_the_frames_that_tensor_cat_makes():
    docs = [{"input_ids": list(range(n * 997 % 9001)), "doc_id": n} for n in range(40)]
    docs += [{"input_ids": [4, 5, 6], "attention_mask": [1, 1, 0], "labels": [-100, 5, 6]}]
    docs += [{"input_ids": [7], "loss_mask": [1]}] * 2
    metas = [{"dataset": "a" if n < 42 else "b"} for n in range(len(docs))]
    lines = "\n".join(json.dumps(doc | {"meta": meta}) for doc, meta in zip(docs, metas))
    theirs = tensor_cat(lines.encode())
    assert written(*zip(docs, metas), method="write_documents") == theirs
    found = [one.tensors for one in trainpipe.each_document(read(theirs))]
    assert [{name: x.tolist() for name, x in one.items()} for one in found[:40]] == docs[:40]


def test_a_frame_holds_at_most_65536_documents():
    empty = {"input_ids": [], "offsets": np.zeros(70_001, int)}
    assert written((empty,), method="write_documents") == tensor_cat(b"[]\n" * 70_000)


def test_the_writer_does_not_borrow_documents():
    ids, file = np.int32([1]), io.BytesIO()
    with trainpipe.Writer(file) as writer:
        writer.write_documents({"input_ids": ids})
        ids[0] = 2
    assert tensor_cat(file.getvalue(), "--json") == b'{"input_ids":[1]}\n'


def test_streams_and_plain_files_follow_one_another():
    stream = tensor_cat(b'{"x":[1]}')
    plain = save({"x": np.array([2])}, {"meta": '{"step":4,"dataset":null}'})
    found = [(x["x"].item(), meta) for x, meta, _ in read(plain + stream + stream + plain)]
    assert found == [(2, {"step": 4}), (1, {}), (1, {}), (2, {"step": 4})]


def test_every_cut_and_every_changed_byte_is_refused():
    stream = tensor_cat(b'[1,2,3]\n{"x":[1.5]}')
    for at in range(len(stream)):
        with pytest.raises(StreamError, match="cut short|without an end frame|is empty"):
            read(stream[:at])
        with pytest.raises(StreamError):
            read(stream[:at] + bytes([stream[at] ^ 1]) + stream[at + 1 :])


@pytest.mark.parametrize(
    ("name", "cause"),
    [("no-end", "end frame"), ("lost-frame", "frames are lost"), ("cut-then-whole", "another")],
)
def test_the_conformance_streams(name, cause):
    with pytest.raises(StreamError, match=f"{name}.tps: frame .*{cause}"):
        list(trainpipe.read(ROOT / f"tests/conformance/cases/streams/{name}.tps"))


def documents_by_hand(ids, offsets):
    size = len(ids)
    tensors = {
        "input_ids": entry([size], [0, size], "I8"),
        "offsets": entry([len(offsets)], [size, size + len(offsets)]),
    }
    return by_hand(tensors, bytes(ids + offsets), kind="documents")


REFUSED = {
    "tensor-cat makes one": b'{"input_ids":[1]}\n',
    "not a tensor stream": (10**8 + 1).to_bytes(8, "little") + b"{",
    "unknown version": by_hand(trainpipe="2"),
    "unknown kind": by_hand(kind="other"),
    "the number 00": by_hand(frame="00"),
    "only strings": by_hand(meta=1),
    "meta is not a JSON object": by_hand(meta="[]"),
    "nested more than 64": by_hand(meta='{"a":' + "[" * 64 + "]" * 64 + "}"),
    "9 dimensions": by_hand({"x": entry([1] * 9, [0, 1])}, b"a"),
    "not valid safetensors": by_hand({"x": entry([1], [1, 2])}, b"ab"),
    "data_offsets": by_hand({"x": 3}),
    "cut short": by_hand({"x": entry([2**60], [0, 2**60])}),
    "offsets must rise": documents_by_hand([1, 2], [0, 2, 1, 2]),
    "document 2: input_ids holds -1": documents_by_hand([1, 255], [0, 1, 1, 2]),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_a_bad_frame_is_refused_with_its_cause(cause):
    with pytest.raises(StreamError, match=cause):
        read(REFUSED[cause] + by_hand(frame="1", kind="end"))


def test_the_size_of_a_frame_is_limited_only_in_a_pipe(monkeypatch):
    stream = written(({"x": np.zeros(1000, "u1")},))
    monkeypatch.setenv("TRAINPIPE_MAX_RECORD", "1000")
    assert len(read(stream)) == 1
    source, sink = os.pipe()
    os.write(sink, stream)
    os.close(sink)
    with open(source, "rb") as pipe, pytest.raises(StreamError, match="TRAINPIPE_MAX_RECORD"):
        next(trainpipe.read(pipe))


@pytest.mark.parametrize(
    ("method", "tensors", "cause"),
    [
        ("write", {"x": ["a"]}, "cannot hold"),
        ("write", {"__metadata__": 1}, "cannot be named"),
        ("write_documents", {"input_ids": [2**31]}, "holds 2147483648"),
        ("write_documents", {"input_ids": [1.5]}, "holds 1.5"),
        ("write_documents", {"input_ids": [1], "labels": [-1]}, "holds -1"),
        ("write_documents", {"input_ids": [1], "loss_mask": [2]}, "not 0 or 1"),
        ("write_documents", {"input_ids": [1], "loss_weights": [1e39]}, "not a finite number"),
        ("write_documents", {"input_ids": [1], "weights": [1, 2]}, "as long as"),
    ],
)
def test_a_failed_writer_leaves_no_end_frame(method, tensors, cause):
    file = io.BytesIO()
    with pytest.raises(StreamError, match=cause), trainpipe.Writer(file) as writer:
        writer.write({"x": 1})
        getattr(writer, method)(tensors)
    assert file.getvalue() == tensor_cat(b'{"x":1}')[:-128]
