"""Document fields in Python's reader and writer, and from Parquet and tables."""

import datetime as dt
import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
import trainpipe
from test_arrow_cat import FORMATS, json_lines, output, refused, run, save
from test_stream import by_hand, entry, read, tensor_cat, written
from trainpipe import StreamError

FIELDS = {"z": 'é"\\b\b\f\n\0😀', "n": -3, "f": 0.25, "b": True, "none": None}


def test_the_writer_has_the_bytes_of_the_tools_and_the_reader_the_values():
    fields = [FIELDS | {"n": d} if d in (1, 2, 700) else {} for d in range(1400)]
    ids = [list(range(d % 300)) for d in range(len(fields))]
    lines = "".join(
        json.dumps({"input_ids": i} | f) + "\n" for i, f in zip(ids, fields, strict=True)
    )
    theirs = tensor_cat(lines.encode(), "--keep", ",".join(FIELDS))
    docs = [
        ({"input_ids": i} | ({"doc_fields": f} if f else {}),)
        for i, f in zip(ids, fields, strict=True)
    ]
    assert written(*docs, method="write_documents") == theirs

    frames = read(theirs)
    assert ["doc_fields" in frame.tensors for frame in frames] == [True, True, False, False]
    first = frames[0].tensors
    assert first["doc_fields"].tolist() == fields[: len(first["offsets"]) - 1]
    singles = list(trainpipe.each_document(frames))
    assert singles[2].tensors["doc_fields"].item() == fields[2]
    for records in frames, singles:
        assert written(*(r[:2] for r in records), method="write_documents") == theirs


def test_fields_outlast_padding_and_take_numpy_scalars():
    docs = {
        "input_ids": [5, 0],
        "attention_mask": [1, 0],
        "offsets": [0, 1, 2],
        "doc_fields": [{"a": np.int64(1)}, {"a": np.bool_(False)}],
    }
    lines = tensor_cat(written((docs,), method="write_documents"), "--json")
    assert lines == b'{"input_ids":[5],"a":1}\n{"input_ids":[],"a":false}\n'


@pytest.mark.parametrize("fields", [{"a": [1]}, {1: 2}, {"a\0": 1}, [{}, {}], [None]])
def test_the_writer_refuses_what_is_no_dict_of_scalars_for_each_document(fields):
    with pytest.raises(StreamError, match="fields"):
        written(({"input_ids": [1], "doc_fields": fields},), method="write_documents")


def frame_with(lines):
    """One empty document."""
    tensors = {
        "input_ids": entry([0], [0, 0]),
        "offsets": entry([2], [0, 2]),
        "doc_fields": entry([len(lines), 1], [2, 2 + len(lines)]),
    }
    return by_hand(tensors, bytes(2) + lines, kind="documents") + by_hand(frame="1", kind="end")


@pytest.mark.parametrize(
    "lines",
    [b"", b"{}", b"{}\n{}\n", b"[]\n", b'{"a":[]}\n', b'{"a":"\xff"}\n', b'{"\\u0000":1}\n'],
)
def test_both_readers_refuse_a_bad_tensor(lines):
    with pytest.raises(StreamError, match="fields"):
        read(frame_with(lines))
    done = run("tensor-cat", input=frame_with(lines))
    assert done.returncode == 1
    assert b"fields" in done.stderr


def test_a_field_with_a_reserved_name_is_left_out_of_json():
    done = run("tensor-cat", "--json", input=frame_with(b'{"z":1, "meta":2,"labels":3,"z":4}\n'))
    assert done.stdout == b'{"input_ids":[],"z":4}\n'
    assert b'left out the document field "labels"' in done.stderr


@pytest.mark.parametrize("name", FORMATS)
def test_scalar_columns_of_tokenized_rows_are_fields(name):
    rows = range(2500)
    table = pa.table(
        {
            "input_ids": [[n, n, n] for n in rows],
            "seq_lengths": [[1, 2] if n % 9 else None for n in rows],
            "w": [[1, 2, n] for n in rows],
            "lang": pa.array([["en", "é", None][n % 3] for n in rows]).dictionary_encode(),
            "score": [n / 4 if n % 7 else None for n in rows],
            "ok": [n % 2 == 0 for n in rows],
        }
    )
    keep = ["--keep", "w,score,lang,ok"]
    assert output("tensor-cat", *keep, save(table, name)) == output(
        "tensor-cat", *keep, input=json_lines(table)
    )


def test_a_column_of_structs_is_no_field():
    name = save(pa.table({"input_ids": [[1]], "a": [{"b": 1}]}))
    refused(1, "nor strings, numbers or booleans", "--keep", "a", name)


def encoded(*arguments):
    lines = output("tok-encode", "--tokenizer", "bytes", "--json", *arguments).splitlines()
    own = ("input_ids", "bytes", "meta")
    return [{k: v for k, v in json.loads(line).items() if k not in own} for line in lines]


def test_tok_encode_keeps_columns_of_parquet():
    day = dt.date(2024, 2, 1)
    name = save(pa.table({"text": ["a", "b"], "n": [1, None], "day": [day, day], "other": [0, 0]}))
    assert encoded("--keep", "n,day", name) == [
        {"n": 1, "day": "2024-02-01"},
        {"n": None, "day": "2024-02-01"},
    ]
    done = run("tok-encode", "--tokenizer", "bytes", "--keep", "dai", name)
    assert done.returncode == 1
    assert b"no column dai; the columns are text, n, day, other" in done.stderr


def test_the_cells_of_a_table_stay_text():
    Path("in.csv").write_bytes(b'id;text;tag\r\n007;a;"x;y"\r\n8;b;\r\n')
    assert encoded("--keep", "tag,id", "in.csv") == [
        {"id": "007", "tag": "x;y"},
        {"id": "8", "tag": ""},
    ]
