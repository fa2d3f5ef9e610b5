"""arrow-cat on files from pyarrow, against what the C tools make of the same rows in JSON lines."""

import json
import os
import shutil
import signal
import subprocess
import sys
from itertools import pairwise
from pathlib import Path
from random import Random

import pyarrow as pa
import pytest
from conftest import ROOT
from pyarrow import parquet
from trainpipe.stream import Writer

ARROW_CAT = [sys.executable, "-m", "trainpipe.arrow_cat"]


def run(*command, **options):
    return subprocess.run(command, capture_output=True, check=False, **options)


def output(*command, **options):
    done = run(*command, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def refused(status, cause, *arguments, **options):
    done = run(*ARROW_CAT, *arguments, **options)
    [line] = done.stderr.decode().splitlines()
    assert (done.returncode, line[:11]) == (status, "arrow-cat: ")
    assert cause in line
    assert b'"kind":"end"' not in done.stdout


def save(table, name="data.parquet"):
    if name.endswith(".parquet"):
        parquet.write_table(table, name, row_group_size=700, write_page_checksum=True)
    else:
        new = pa.ipc.new_file if name.endswith(".feather") else pa.ipc.new_stream
        with new(name, table.schema) as writer:
            writer.write_table(table, max_chunksize=1500)
    return name


def json_lines(table):
    return "".join(json.dumps(row) + "\n" for row in table.to_pylist()).encode()


IDS = [[n * 31 + t for t in range(n * 7 % 90)] for n in range(3000)]
TABLE = pa.table(
    {
        "url": ["ignored"] * len(IDS),
        "input_ids": pa.array(IDS, pa.list_(pa.int32())),
        "labels": [
            None if 2000 < n < 2003 else [-100, *ids][: len(ids)] for n, ids in enumerate(IDS)
        ],
        "attention_mask": pa.array(
            [[x % 5 and 1 for x in ids] for ids in IDS], pa.list_(pa.int8())
        ),
        "completion_mask": [[x % 3 == 0 for x in ids] for ids in IDS],
        "bytes": [None if n == 2500 else n for n in range(len(IDS))],
        "doc_id": pa.array(range(len(IDS), 0, -1), pa.uint16()),
    }
)
FORMATS = ["data.parquet", "data.feather", "data.arrow"]


@pytest.mark.parametrize("name", FORMATS)
def test_the_stream_is_that_of_the_same_json_lines(name):
    ours = output(*ARROW_CAT, "--", save(TABLE, name))
    assert ours == output("tensor-cat", input=json_lines(TABLE))


def test_each_kind_of_list_with_field_and_keep():
    kinds = [pa.large_list(pa.uint16()), pa.list_(pa.float64(), 2), pa.list_view(pa.int64())]
    rows = {"ids": [[1, 2], [3, 4]], "weights": [[0.5, 1.0], [2.0, 0.25]], "other": [[0], [0]]}
    tables = [pa.table(rows | {"ids": pa.array(rows["ids"], kind)}) for kind in kinds]
    names = [save(table, f"{n}.arrow") for n, table in enumerate(tables)]
    flags = ["--field", "ids", "--keep", "weights"]
    ours = output("tensor-cat", "--json", input=output(*ARROW_CAT, *flags, *names))
    assert ours == output("tensor-cat", "--json", *flags, input=json_lines(pa.table(rows)) * 3)


@pytest.mark.parametrize("names", [["a", "b"], [-1, 2**62], [0.5, 3.0]])
def test_a_doc_id_that_is_no_count_is_ignored_with_one_warning(names):
    table = pa.table({"input_ids": [[], []], "doc_id": names})
    done = run(*ARROW_CAT, save(table), save(table))
    assert done.stdout == output("tensor-cat", input=json_lines(table) * 2)
    assert done.stderr == b"arrow-cat: doc_id is ignored where it is not a whole number from 0 up\n"


def test_text_from_standard_input():
    texts = ['"é"\\\n\0\u2028😀', "", "plain"]
    name = save(pa.table({"body": pa.array(texts).dictionary_encode(), "n": [1, 2, 3]}))
    lines = output(*ARROW_CAT, "--text", "--field", "body", input=Path(name).read_bytes())
    assert [json.loads(line) for line in lines.splitlines()] == [{"body": text} for text in texts]


def test_a_folder_is_read_in_the_order_of_its_state():
    os.mkdir("set")
    for name, token in (("a", 1), ("b", 2), ("cache", 3)):
        save(pa.table({"input_ids": [[token]]}), f"set/{name}.arrow")
    state = json.dumps({"_data_files": [{"filename": "b.arrow"}, {"filename": "a.arrow"}]})
    Path("set/state.json").write_text(state)
    assert output(*ARROW_CAT, "set") == output("tensor-cat", input=b"[2]\n[1]\n")
    os.remove("set/a.arrow")
    refused(1, "set/a.arrow: No such file", "set")
    Path("set/state.json").write_text(state[:-5])
    refused(1, "set: state.json is cut short", "set")


GOOD = [[1]] * 1100
BAD_ROWS = {
    "row 1100: input_ids is null": {"input_ids": [*GOOD, None]},
    "row 1100: input_ids holds a null": {"input_ids": [*GOOD, [1, None]]},
    "row 1100: input_ids holds 4294967297": {"input_ids": [*GOOD, [2**32 + 1]]},
    "row 1: labels is not as long": {"input_ids": [[1], [2], [3]], "labels": [None, [], [2, 3]]},
    "not lists of numbers": {"input_ids": [[[1]]]},
    "no column input_ids; the columns are ids, url": {"ids": [[1]], "url": ["a"]},
    "use tok-encode": {"text": ["a"]},
}


@pytest.mark.parametrize("cause", BAD_ROWS)
def test_bad_rows(cause):
    refused(1, cause, save(pa.table(BAD_ROWS[cause])))


def test_the_name_of_a_column_cannot_steer_the_terminal():
    refused(1, "?[2J?", save(pa.table({"\x1b[2J\x9b": [1]})))


def test_bad_text():
    refused(1, "are sequence; --field names", "--text", save(pa.table({"sequence": ["a"]})))
    refused(1, "row 1: text is null", "--text", save(pa.table({"text": ["a", None]})))
    refused(1, "not text", "--text", save(pa.table({"text": [1]})))
    refused(1, "UTF-8", "--text", save(pa.table({"text": pa.array([b"\xff"]).view(pa.string())})))


@pytest.mark.parametrize("name", FORMATS)
def test_a_file_without_its_end(name):
    os.truncate(save(TABLE, name), os.path.getsize(name) - 8)
    refused(1, f"{name}: cut short", name)


def test_other_bad_files():
    refused(1, "neither Parquet nor Arrow", input=b"[1]\n")
    refused(1, "empty", input=b"")
    refused(1, "more data follows", input=Path(save(TABLE, "a.arrow")).read_bytes() * 2)
    data = bytearray(Path(save(TABLE.select(["input_ids"]))).read_bytes())
    data[1000] ^= 1
    refused(1, "checksum", input=data)


def test_bad_usage():
    refused(2, "--nonsense", "--nonsense")
    refused(2, "--keep offsets", "--keep", "offsets")


def test_without_pyarrow():
    Path("pyarrow.py").write_text("raise ModuleNotFoundError('No module named pyarrow')")
    refused(1, "pip install pyarrow", "data.parquet")


def test_a_reader_that_leaves_brings_a_silent_death():
    source, sink = os.pipe()
    os.close(source)
    done = subprocess.run(
        [*ARROW_CAT, save(TABLE)], stdout=sink, stderr=subprocess.PIPE, check=False
    )
    os.close(sink)
    assert (done.returncode, done.stderr) == (-signal.SIGPIPE, b"")


def test_a_full_disk():
    done = run("sh", "-c", '"$@" >/dev/full', "sh", *ARROW_CAT, save(TABLE))
    assert done.returncode == 1
    assert done.stderr == b"arrow-cat: standard output: No space left on device\n"


def test_the_installed_package_has_the_command_and_the_version_of_the_tools(monkeypatch):
    shutil.copytree(ROOT / "lib/python", "source")
    offline = ["--no-index", "--no-deps", "--no-build-isolation", "--no-cache-dir"]
    output(sys.executable, "-m", "pip", "install", *offline, "--target", "site", "./source")
    monkeypatch.setenv("PYTHONPATH", "site")
    _, version = output("site/bin/arrow-cat", "--version").split()
    assert version + b"," in output("tensor-cat", "--version").split()
    assert Path("site/trainpipe/py.typed").exists()


def packed_row(docs, marks, rng):
    """The documents end to end, with padding here and there if there is an attention_mask."""
    masked = "numbers" in marks or rng.random() < 0.5
    cells, lengths = [], []
    count_padding = rng.random() < 0.5
    for number, doc in enumerate(docs, 1):
        before, after = ([(0, 0, 0)] * rng.randrange(3) * masked for _ in range(2))
        mask = number if "numbers" in marks else 1
        cells += before + [(id, position, mask) for position, id in enumerate(doc)] + after
        lengths.append(len(doc) + len(before + after) * count_padding)
    ids, positions, masks = ([cell[i] for cell in cells] for i in range(3))
    return {
        "input_ids": ids,
        "seq_lengths": lengths if "lengths" in marks else None,
        "position_ids": positions if "positions" in marks else None,
        "attention_mask": masks if masked else None,
    }


@pytest.mark.parametrize("marks", ["lengths", "positions", "numbers", "lengths positions numbers"])
def test_packed_rows_give_their_documents(marks):
    rng, docs = Random(0), [ids for ids in IDS if ids]
    edges = [0, *sorted(rng.choices(range(len(docs)), k=900)), len(docs)]
    groups = [docs[first:last] for first, last in pairwise(edges)]
    table = pa.Table.from_pylist(
        [
            packed_row(group, marks, rng) | {"doc_id": n, "bytes": 9}
            for n, group in enumerate(groups)
        ]
    )
    plain = [
        {"input_ids": doc, "doc_id": n, "bytes": 0 if d else 9}
        for n, group in enumerate(groups)
        for d, doc in enumerate(group or [[]])
    ]
    want = output("tensor-cat", input=json_lines(pa.Table.from_pylist(plain)))
    assert output(*ARROW_CAT, save(table)) == want
    assert output("tensor-cat", input=json_lines(table)) == want


@pytest.mark.parametrize(
    ("marks", "cause"),
    [
        ({"seq_lengths": [[1, 1], [2, 2]]}, "seq_lengths adds up to 4 for 3 tokens"),
        ({"seq_lengths": [[1, 1], [4, -1]]}, "seq_lengths holds -1"),
        ({"seq_lengths": [[1, 1], [3, None]]}, "seq_lengths holds a null"),
        ({"position_ids": [[0, 0], [0, 1]]}, "position_ids is not as long"),
        ({"attention_mask": [[1, 2], [2, 0, 1]]}, "attention_mask holds 1"),
        ({"seq_lengths": [[1, 1], [1, 2]], "labels": [[1, 2], [3, 4, -5]]}, "labels holds -5"),
        ({"seq_lengths": [[1, 1], [1, 2]], "position_ids": [[0, 1], [0, 1, 0]]}, "these disagree"),
    ],
)
def test_a_bad_packed_row_is_named(marks, cause):
    refused(1, f"row 1: {cause}", save(pa.table({"input_ids": [[1, 2], [3, 4, 5]]} | marks)))


@pytest.mark.parametrize(
    "name", ["label_mask", "shift_labels", "cu_seqlens", "position_ids", "input_pos", "lengths"]
)
def test_masks_and_boundaries_that_are_not_read_bring_the_warning_of_json_lines(name):
    table = pa.table({"input_ids": [[1, 2, 3]], name: [[1, 2, 1]]})
    ours, theirs = run(*ARROW_CAT, save(table)), run("tensor-cat", input=json_lines(table))
    assert name.encode() in ours.stderr
    assert ours.stderr.split(b": ", 1)[1] == theirs.stderr.split(b": ", 1)[1]


def test_a_frame_whose_position_ids_restart_brings_a_warning():
    with open("rows.tps", "wb") as file, Writer(file) as writer:
        writer.write_documents({"input_ids": [1, 2, 3], "position_ids": [0, 1, 0]})
    done = run("tensor-cat", "--keep", "position_ids", "--json", "rows.tps")
    assert b"position_ids restart" in done.stderr
    lines = output("tensor-cat", "--json", input=done.stdout).splitlines()
    assert [json.loads(line)["input_ids"] for line in lines] == [[1, 2], [3]]
