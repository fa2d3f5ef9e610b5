"""Every frame is a file that the official safetensors library loads, with the right contents."""

import json
import zlib

import pytest
from safetensors import safe_open
from tools import frames, run

FASTA = "".join(f">p{n}\n{'MKTAYIAKQR' * (n % 37 + 1)}{'W' * (n % 3)}\n" for n in range(500))
ENCODE = "tok-encode --tokenizer esm2"
PACK = f"{ENCODE} | pack-collate --max-tokens 4096"


def through(pipeline):
    data = FASTA.encode()
    for command in pipeline.split("|"):
        data = run(*command.split(), stdin=data)
    return data


def test_documents(tmp_path):
    stream = through(ENCODE)
    found = load_all(stream, "documents", tmp_path)
    documents = [
        tensors["input_ids"][start:end]
        for tensors, _ in found
        for start, end in zip(tensors["offsets"], tensors["offsets"][1:])
    ]
    lines = run("tensor-cat", "--json", stdin=stream).splitlines()
    assert documents == [json.loads(line)["input_ids"] for line in lines]


@pytest.mark.parametrize(
    "pipeline",
    [
        PACK,
        f"{PACK} --dtype int32 --seq-idx --doc-ids --shift-labels",
        f"{PACK} --objective mlm --layout padded",
        f"{PACK} --layout fixed --max-length 512",
        f"{PACK} --pad-sequences-to 4 --pad-to-multiple-of 32 --attention-mask",
        f"{PACK} | seqlen-sched",
        f"{PACK} | cp-shard --cp-size 2",
        f"{PACK} | cp-shard --cp-size 3 --cp-rank 1 --mode striped",
        f"{PACK} | cp-shard --cp-size 2 | cp-shard --cp-size 2 --merge",
    ],
    ids=lambda pipeline: pipeline.removeprefix(PACK).strip(" |") or "thd",
)
def test_batches_and_shards(pipeline, tmp_path):
    stream = through(pipeline)
    found = [{**tensors, "meta": meta} for tensors, meta in load_all(stream, "tensors", tmp_path)]
    lines = run("tensor-cat", "--json", stdin=stream).splitlines()
    assert found == [json.loads(line) for line in lines]


def load_all(stream, kind, folder):
    """Opens each frame as a file of its own. Returns the values and meta of all but `end`."""
    all_frames = frames(stream)
    assert len(all_frames) > 2
    found = []
    for number, frame in enumerate(all_frames):
        path = folder / f"{number}.safetensors"
        path.write_bytes(frame.raw)
        with safe_open(path, "pt") as file:
            metadata, names = file.metadata(), file.keys()
            tensors = {name: file.get_tensor(name).tolist() for name in names}
        blanked = frame.raw[:50] + b"00000000" + frame.raw[58:]
        assert metadata["crc32"] == f"{zlib.crc32(blanked):08x}"
        assert (metadata["trainpipe"], metadata["frame"]) == ("1", str(number))
        if frame is all_frames[-1]:
            assert (metadata["kind"], tensors) == ("end", {})
        else:
            assert metadata["kind"] == kind
            found.append((tensors, json.loads(metadata["meta"])))
    return found
