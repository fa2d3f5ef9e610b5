"""tok-encode on tables that the csv module and pyarrow wrote, and one arrow-cat for many files."""

import csv
import gzip
import io
import json
import os
import shutil
import subprocess
from pathlib import Path

import pyarrow as pa
import pyarrow.csv
import pytest
from pyarrow import parquet

TEXTS = ["a,b;c", 'say\t"hi"\nand\tgo', " é😀 ", "007", "NA", "x" * 200_000]


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, check=False, **options)
    lines = [json.loads(line) for line in done.stdout.splitlines()]
    return done.returncode, lines, done.stderr.decode()


def encode(*arguments, **options):
    """The exit status, the documents' texts and the messages."""
    status, docs, said = run("tok-encode", "--tokenizer", "bytes", "--json", *arguments, **options)
    return status, [bytes(doc["input_ids"]).decode() for doc in docs], said


def table(**dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows([("id", "text"), *enumerate(TEXTS)])
    return text.getvalue().encode()


def by_pyarrow():
    out = io.BytesIO()
    pyarrow.csv.write_csv(pa.table({"text": TEXTS, "id": range(len(TEXTS))}), out)
    return out.getvalue()


WAYS = {
    "crlf.csv": table(),
    "lf.TSV": table(delimiter="\t", lineterminator="\n"),
    "semicolons.csv": b"sep=;\r\n" + table(delimiter=";"),
    "marked.csv": b"\xef\xbb\xbf" + table(quoting=csv.QUOTE_ALL) + b"\r\n,\r\n",
    "unended.csv": table().rstrip(),
    "pyarrow.csv": by_pyarrow(),
    "packed.csv.gz": gzip.compress(table()),
    "packed.tsv.zst": pa.compress(table(delimiter="\t"), "zstd", asbytes=True),
    "pzstd.csv.zst": b"P*M\x18\0\0\0\0" + pa.compress(table(), "zstd", asbytes=True),
    "joined.csv": b"id,text\r\n" + table(),
}


def test_a_table_gives_its_texts_however_it_was_saved():
    for name, data in WAYS.items():
        Path(name).write_bytes(data)
    assert encode(*WAYS) == (0, TEXTS * len(WAYS), "")


def test_field_prompt_field_and_format():
    Path("rows").write_text("q, r\na, b\n")
    assert encode("--format", "csv", "--prompt-field", "q", "--field", "r", "rows") == (
        0,
        ["ab"],
        "",
    )
    status, _, said = encode("--format", "csv", input=b"text\na\n")
    assert status == 1 and "arrow-cat --text --format csv" in said
    rows = run("arrow-cat", "--text", "--format", "csv", input=b"text\na\n")
    assert rows == (0, [{"text": "a"}], "")


DOUBTS = {
    "quotes are read as ordinary": (b'id\ttext\n1\t"a" b\n2\t"c\n', ['"a" b', '"c']),
    "look like rows of their own": (b'id\ttext\n1\t"a\n2\tb"\n', ["a\n2\tb"]),
    "within cells are CRLF": (b'id\ttext\r\n1\t"a\r\nb"\r\n', ["a\r\nb"]),
    "give empty documents": (b"id\ttext\n1\t\n2\t\n", ["", ""]),
}


@pytest.mark.parametrize("doubt", DOUBTS)
def test_a_doubt_brings_one_warning_that_quiet_ends(doubt):
    data, texts = DOUBTS[doubt]
    Path("a.tsv").write_bytes(data)
    status, got, said = encode("a.tsv")
    assert (status, got, said.count("\n")) == (0, texts, 1)
    assert said.startswith("tok-encode: a.tsv: ") and doubt in said
    assert encode("--quiet", "a.tsv") == (0, texts, "")


DAMAGE = {
    "line 3: a cell that begins with a quote does not end": b'text\na\n"b\nc',
    "no column text; the header, on line 1, has id, body; --field": b"id,body\n1,a\n",
    "has ID, Text; say --field Text": b"ID,Text\n1,a\n",
    "if line 3 is the header, remove the lines above": b'# Report\n,\nid,"text"\r\n1,a\n',
    "more than one column text": b"text,text\na,b\n",
    "run of zero bytes": b"id,text\n1,a" + bytes(512) + b"b\n9,c\n",
    "ended before": gzip.compress(table())[:-20],
}


@pytest.mark.parametrize("cause", DAMAGE)
def test_a_damaged_table_is_an_error_even_under_skip(cause):
    Path("a.csv").write_bytes(DAMAGE[cause])
    status, _, said = encode("--on-error", "skip", "a.csv")
    assert status == 1 and cause in said


def test_bad_rows_are_errors_or_skipped():
    Path("a.csv").write_bytes(b"id,text\n0,a\n1,b,c\n2,\xe9\n3,d\n")
    texts = pa.array([None, b"\xff", b"e"]).view(pa.string())
    parquet.write_table(pa.table({"text": texts}), "b.parquet")
    for name, cause in ("a.csv", "row 1: line 3 has 3 cells"), ("b.parquet", "row 0: text is null"):
        status, _, said = encode(name)
        assert status == 1 and cause in said and "--on-error skip" in said
    skip = ["--json", "--on-error", "skip", "a.csv", "b.parquet"]
    status, docs, said = run("tok-encode", "--tokenizer", "bytes", *skip)
    kept = [(doc["input_ids"], doc.get("doc_id")) for doc in docs]
    assert (status, kept) == (0, [([97], None), ([100], 3), ([101], 6)])
    assert "skipped: 4 of 7" in said


@pytest.fixture
def starts(monkeypatch):
    """A file that gains a byte whenever arrow-cat is started."""
    os.mkdir("bin")
    wrapper = Path("bin/arrow-cat")
    wrapper.write_text(f'#!/bin/sh\necho >>starts\nexec "{shutil.which("arrow-cat")}" "$@"\n')
    wrapper.chmod(0o755)
    monkeypatch.setenv("PATH", str(wrapper.parent.resolve()), prepend=os.pathsep)
    return Path("starts")


def write_shards():
    os.makedirs("d/b")
    for n, name in enumerate(["a.parquet", "b-.parquet", "b/0.parquet", "c\n.parquet"]):
        parquet.write_table(pa.table({"input_ids": [[n]], "text": [str(n)]}), f"d/{name}")
    Path("d/README.md").write_text("About this corpus")
    Path("d/.gitattributes").write_text("*.parquet filter=lfs")


def test_one_helper_serves_all_files_of_a_command(starts):
    write_shards()
    Path("e.jsonl").write_text('{"input_ids": [4], "text": "4"}\n')
    Path("f.csv").write_text("text\n5\n")
    assert encode("d", "e.jsonl", "f.csv") == (0, list("012345"), "")
    for tool in "tensor-cat", "doc-mix":
        status, docs, _ = run(tool, "--json", "d", "e.jsonl", "d/a.parquet")
        assert (status, sorted(doc["input_ids"][0] for doc in docs)) == (0, [0, 0, 1, 2, 3, 4])
    assert starts.read_text() == "\n" * 3


def test_a_later_file_fails_under_its_own_name():
    write_shards()
    os.truncate("d/b/0.parquet", 100)
    status, texts, said = encode("--on-error", "skip", "d")
    assert (status, texts) == (1, ["0", "1"])
    assert "tok-encode: d/b/0.parquet: arrow-cat failed" in said and "cut short" in said


def test_arrow_cat_reads_a_folder_of_shards():
    write_shards()
    assert run("arrow-cat", "--text", "d") == (0, [{"text": text} for text in "0123"], "")


def test_loss_weights_are_read_unasked(tmp_path):
    path = tmp_path / "weighted.parquet"
    parquet.write_table(
        pa.table({"input_ids": [[1, 2], [3]], "loss_weights": [[4, 2], None]}), path
    )
    status, [batch], _ = run("pack-collate", "--max-tokens", "4", "--json", path)
    assert (status, batch["loss_weights"]) == (0, [[4, 2, 1]])


def test_a_column_loss_weights_of_scalars_is_ignored_with_a_warning(tmp_path):
    path = tmp_path / "weighted.parquet"
    parquet.write_table(pa.table({"input_ids": [[1, 2]], "loss_weights": [0.5]}), path)
    status, documents, said = run("tensor-cat", "--json", path)
    assert (status, documents) == (0, [{"input_ids": [1, 2]}])
    assert '"loss_weights" is ignored' in said
