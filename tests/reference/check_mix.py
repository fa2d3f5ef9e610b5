"""doc-mix against the plain reference, and against what its manual promises."""

import gzip
import re
import subprocess
from collections import Counter
from itertools import accumulate, pairwise
from pathlib import Path
from random import Random

import stream
from check_pack import some
from harness import Record, attempt, flags, from_lines, run, same, to_lines
from mix import mix
from pack import LOSS_MASKS
from stream import Frame, Tensor

FIELDS = {"labels": [-100, 7, 8], "token_type_ids": [0, 1, 2], "extra": [-3, 5, 2**40]}
FIELDS |= {mask: [0, 1] for mask in [*LOSS_MASKS, "special_tokens_mask"]}


def random_file(rng: Random, sized: bool) -> list[Record]:
    fields, chance = rng.sample([*FIELDS, "doc_id"], rng.choice([0, 0, 1, 3, 8])), rng.random()
    docs = []
    for d in range(rng.randint(1, 40)):
        ids = rng.choices(range(200), k=rng.randint(d == 0, rng.choice([3, 12, 70])))
        doc: Record = {"input_ids": ids} | some(rng, 1 if sized else 0.5, bytes=rng.randrange(99))
        for field in (field for field in fields if rng.random() < 1.5 * chance):
            per_token = field in FIELDS
            doc[field] = rng.choices(FIELDS[field], k=len(ids)) if per_token else rng.randrange(999)
        docs.append(doc)
    return docs


def other_writer(docs: list[Record], rng: Random) -> bytes:
    """A stream as another program might write it: a frame a document, any type and alignment."""
    frames = []
    for doc in docs:
        tensors = {"offsets": Tensor.of("I32", [0, len(doc["input_ids"])])}
        for name, value in doc.items():
            dtype = rng.choice(["I32", "I32", "U16", "I64"]) if name == "input_ids" else "I64"
            tensors[name] = Tensor.of(dtype, value if isinstance(value, list) else [value])
        frames.append(Frame("documents", tensors, {}))
    return stream.write(frames, offset=rng.choice([0, 0, 3]))


def save(files: list[list[Record]], rng: Random) -> str:
    for k, docs in enumerate(files):
        data, encoding = to_lines(docs), rng.choice(["lines", "stream", "stream", "other_writer"])
        if "cluster" in docs[0] and encoding == "other_writer":
            encoding = "stream"
        if encoding != "lines":
            data = (
                run("tensor-cat --keep extra,cluster", data)
                if encoding == "stream"
                else other_writer(docs, rng)
            )
        Path(f"f{k}").write_bytes(gzip.compress(data) if rng.random() < 0.2 else data)
    return " ".join(f"f{k}" for k in range(len(files)))


def compare(files: list[list[Record]], options: Record, rng: Random) -> None:
    command = f"doc-mix --keep extra {flags(options)}"
    written = run(f"{command} --threads 1 {save(files, rng)}")
    got, want = from_lines(run("tensor-cat --json", written)), mix(files, options)
    for k, (a, b) in enumerate(zip(got, want)):
        same(a, b, f"{command}: document {k}")
    same(len(got), len(want), f"{command}: documents")
    assert written == run(f"{command} --threads 3 {save(files, rng)}"), command
    assert written == run("tensor-cat", written), f"{command}: frames close in the wrong places"


def random_cases(kind: str) -> None:
    for case in range(60):
        rng = Random(f"{kind} {case}")
        sized = rng.random() < 0.5
        files = [random_file(rng, sized) for _ in range(rng.randint(1, 7))]
        options = some(rng, 0.5, seed=rng.getrandbits(63), epochs=rng.randint(1, 4))
        options |= some(rng, 1 if kind == "blend" else 0.4, tokens=rng.randint(1, 5000))
        options |= some(rng, 0.3, split=rng.randint(1, 20))
        if kind == "blend":
            weights = ["1", *rng.choices(["0", "1", "1", "0.1", "0.7", "3e1"], k=len(files) - 1)]
            options["weights"] = ",".join(rng.sample(weights, len(weights)))
        compare(files, options, rng)


def windows_and_clusters() -> None:
    for case in range(60):
        rng = Random(f"windows {case}")
        files = [random_file(rng, True) for _ in range(rng.randint(1, 3))]
        options = some(rng, 0.6, seed=rng.getrandbits(63), epochs=rng.randint(1, 4))
        if rng.random() < 0.7:
            options["split"] = rng.randint(3, 20)
            options |= some(rng, 0.7, overlap=rng.randint(0, options["split"] - 3), wrap=True)
            options |= some(rng, 0.7, special_ids=",".join(map(str, range(0, 200, 2))))
        if rng.random() < 0.6:
            options["one_per"] = "cluster"
            for doc in (doc for file in files for doc in file):
                doc["cluster"] = rng.choice([1, 2, 2.5, "a", "é", "UniRef50_A0A086W9Y8"])
        if rng.random() < 0.3:
            options |= {"weights": ",".join("312"[: len(files)]), "tokens": rng.randint(1, 3000)}
        compare(files, options, rng)


def many_frames() -> None:
    """Frames that fill with tokens and with documents, in and out."""
    rng = Random(0)
    long = [{"input_ids": rng.choices(range(200), k=rng.randint(1, 9000))} for _ in range(50)]
    compare([long[:30], long[30:]], {"weights": "1,2", "tokens": 1_300_000}, rng)
    short = [{"input_ids": [d % 200] * (d % 3 == 0)} for d in range(70_000)]
    Path("short").write_bytes(run("tensor-cat", to_lines(short)))
    frames = stream.read(run("doc-mix short"))
    same([frame.tensors["doc_id"].shape for frame in frames], [[65536], [4464]], "frames")
    ids = [doc_id for frame in frames for doc_id in frame.tensors["doc_id"].flat()]
    same(ids, [doc["doc_id"] for doc in mix([short], {})], "doc_id")


def uniform() -> None:
    """All 24 orders of four documents in two files are equally likely, whatever came before."""
    Path("a").write_text("[1]\n[2]\n[3]\n")
    Path("b").write_text("[4]\n")
    ids = [doc["doc_id"] for doc in from_lines(run("doc-mix --json --epochs 14401 a b"))]
    orders = [tuple(ids[at : at + 4]) for at in range(0, len(ids), 4)]
    pairs = Counter(pairwise(orders))
    same(len(pairs), 24 * 24, "pairs of orders")
    chi_squared = sum((seen - 25) ** 2 / 25 for seen in pairs.values())
    assert 440 < chi_squared < 710, chi_squared  # four deviations around 575


def write_lengths(name: str, token: int, lengths: list[int]) -> None:
    offsets = list(accumulate(lengths, initial=0))
    ids = Tensor("I32", [offsets[-1]], token.to_bytes(4, "little") * offsets[-1])
    frame = Frame("documents", {"offsets": Tensor.of("I64", offsets), "input_ids": ids}, {})
    Path(name).write_bytes(stream.write([frame]))


def worst_miss(command: str, shares: list[float]) -> tuple[float, str]:
    """The most tokens by which a file misses its share of any part of the output, and stderr.

    The documents of file k consist of the id k.
    """
    done = attempt(f"{command} -o out")
    assert done.returncode == 0, done.stderr
    drawn, leads = [0] * len(shares), [[0.0] for _ in shares]
    with open("out", "rb") as out:
        while size := out.read(8):
            header = from_lines(out.read(int.from_bytes(size, "little")))[0]
            if header.pop("__metadata__")["kind"] == "end":
                break
            data = memoryview(out.read(header["input_ids"]["data_offsets"][1]))
            offsets = data[slice(*header["offsets"]["data_offsets"])].cast("q")
            ids = data[slice(*header["input_ids"]["data_offsets"])].cast("H")
            for start, end in pairwise(offsets):
                drawn[ids[start]] += end - start
                for k, share in enumerate(shares):
                    leads[k].append(drawn[k] - share * sum(drawn))
    assert sum(drawn) >= 20_000_000
    return max(max(lead) - min(lead) for lead in leads), done.stderr.decode()


def accuracy() -> None:
    rng = Random(0)
    write_lengths("a", 0, [rng.randint(1, 2000) for _ in range(500)])
    write_lengths("b", 1, [rng.choice([50, 900, 80_000]) for _ in range(40)])
    write_lengths("c", 2, [rng.randint(1, 20_000) for _ in range(30)])
    write_lengths("genomes", 1, [1_000_000, 300, 700_000])
    blend, shares = "doc-mix --weights 6,3,1 --tokens 20000000", [0.6, 0.3, 0.1]
    for files in "a b c", "--split 8192 a genomes c":
        miss, said = worst_miss(f"{blend} {files}", shares)
        assert miss < 100_000 and "off its share" not in said, (miss, said)
    miss, said = worst_miss(f"{blend} a genomes c", shares)
    told = re.search(r"up to (\d+) tokens off its share.*--split", said)
    assert told and abs(int(told[1]) - miss) <= 1, (miss, said)
    assert miss <= 0.7 * 1_000_000 + 0.3 * (2000 + 20_000), miss


def held(command: str, field: str, after: int = 1) -> int:
    """A size in the status of a tool, in bytes, once it has written so much and waits for more."""
    with subprocess.Popen(command.split(), stdout=subprocess.PIPE) as process:
        assert process.stdout
        same(len(process.stdout.read(after)), after, command)
        status = Path(f"/proc/{process.pid}/status").read_text()
        process.kill()
    return int(re.findall(rf"{field}:\s*(\d+)", status)[0]) * 1024


def memory() -> None:
    """Also where no two neighbours have the same meta or fields, so each has a frame."""
    plain = b"[1,2,3]\n" * 70_000
    varied = to_lines(
        {"input_ids": [1, 2, 3], "meta": {"n": d}} | ({"loss_mask": [0, 1, 1]} if d % 2 else {})
        for d in range(70_000)
    )
    # Else malloc keeps some megabytes that the reader has freed, more or fewer by chance.
    command = "env MALLOC_MMAP_THRESHOLD_=131072 doc-mix --quiet --threads 1"
    for lines in plain, varied:
        for data in lines, run("tensor-cat", lines):
            Path("docs").write_bytes(data)
            few, many = (held(command + " docs" * n, "RssAnon") for n in (1, 6))
            assert (many - few) / 350_000 <= 32, (few, many)
