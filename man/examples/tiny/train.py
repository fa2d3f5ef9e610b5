"""Train the demo's model: a Llama of 123,200 weights that reads an invented harbour log as bytes.

    python man/examples/tiny/train.py

Rewrites the checkpoints and held-out.txt beside this file, in about a minute. The training entries
and the held-out ones come from the same grammar, and no entry is in both. Needs torch and
transformers.
"""

import copy
import random
import re
from pathlib import Path

import torch
from transformers import LlamaConfig, LlamaForCausalLM

HERE = Path(__file__).parent
SAVED_STEPS = (0, 40, 800)
CONTEXT = 128
OPENING = 0  # the id that tok-encode --tokenizer bytes --bos puts first

GRAMMAR = {
    "entry": "<When> <event>.|<When> <event>, and <event>.|<When> <event>; <remark>.",
    "When": "At dawn|At noon|Before dusk|After dark|On the ebb|At high water|Late on <day>",
    "day": "Monday|Tuesday|Wednesday|Thursday|Friday|Saturday|Sunday",
    "event": "the <boat> <moved> <place>|the <boat> landed <count> crates of <cargo>"
    "|<person> <worked> the <gear>|<weather> came in from the <quarter>",
    "boat": "ferry|pilot boat|old trawler|grain barge|red tug|mail packet|lifeboat|dredger",
    "moved": "anchored off|sailed for|came back from|drifted past|tied up at|ran aground near",
    "place": "the lighthouse|the outer bank|Gull Rock|the coal pier|the river mouth|Seal Island",
    "count": "two|three|five|eight|twelve|twenty|forty",
    "cargo": "herring|salt|apples|rope|lamp oil|mackerel|timber|wool",
    "person": "the keeper|a deckhand|the harbour master|the cook|our carpenter",
    "worked": "mended|painted|lost|tested|cleaned|replaced",
    "gear": "fog bell|north buoy|winch|signal lamp|tide gauge|long ladder",
    "weather": "thick fog|light rain|a heavy swell|sleet|a warm breeze|a squall",
    "quarter": "north|south|east|west|open sea",
    "remark": "nobody was hurt|the glass is falling|all is quiet|we shall see|the gulls approved",
}


def expand(symbol: str, rng: random.Random) -> str:
    choice = rng.choice(GRAMMAR[symbol].split("|"))
    return re.sub(r"<(\w+)>", lambda found: expand(found[1], rng), choice)


def as_batch(entries: list[str]) -> dict[str, torch.Tensor]:
    rows = [torch.tensor([OPENING, *entry.encode()][:CONTEXT]) for entry in entries]
    labels = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_value=-100)
    return {"input_ids": labels.clamp(min=0), "labels": labels}


def main() -> None:
    rng = random.Random(0)
    torch.manual_seed(0)
    entries = list(dict.fromkeys(expand("entry", rng) for _ in range(20_000)))
    rng.shuffle(entries)
    held_out, training = entries[:60], entries[60:]
    (HERE / "held-out.txt").write_text("\n".join(held_out) + "\n")

    config = LlamaConfig(
        vocab_size=256,
        hidden_size=64,
        intermediate_size=192,
        num_hidden_layers=2,
        num_attention_heads=4,
        max_position_embeddings=CONTEXT,
        tie_word_embeddings=True,
        bos_token_id=OPENING,
        eos_token_id=OPENING,
    )
    model = LlamaForCausalLM(config)
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
    for step in range(max(SAVED_STEPS) + 1):
        if step in SAVED_STEPS:
            folder = HERE / f"checkpoint-{step}"
            copy.deepcopy(model).to(torch.bfloat16).save_pretrained(folder)
            (folder / "generation_config.json").unlink()
        model(**as_batch(rng.sample(training, 32))).loss.backward()
        optimizer.step()
        optimizer.zero_grad()


if __name__ == "__main__":
    main()
