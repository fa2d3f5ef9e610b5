"""pack-collate, plainly: label, cut, group, pad, assign to ranks. Options are named as its flags are."""

import math
from itertools import accumulate
from typing import NamedTuple

from harness import Record

NO_LOSS = -100
LOSS_MASKS = ("loss_mask", "completion_mask", "assistant_masks")


class Token(NamedTuple):
    id: int
    label: int
    kept: int  # its value in the field of --keep
    doc_id: int
    pos: int  # in its document


Piece = list[Token]
Batch = list[Piece]


def splitmix(seed: int, n: int) -> int:
    z = (seed + (n + 1) * 0x9E3779B97F4A7C15) % 2**64
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    z = (z ^ z >> 27) * 0x94D049BB133111EB % 2**64
    return z ^ z >> 31


def lowbias32(x: int) -> int:
    x = (x ^ x >> 16) * 0x7FEB352D % 2**32
    x = (x ^ x >> 15) * 0x846CA68B % 2**32
    return x ^ x >> 16


def round_up(n: int, multiple: int) -> int:
    return n + -n % multiple


class Packer:
    def __init__(self, options: Record) -> None:
        o = self.o = options
        self.layout: str = o.get("layout", "thd")
        self.strategy: str = o.get("strategy", "greedy")
        self.causal = o.get("objective") != "mlm"
        self.seed: int = o.get("seed", 42)
        self.specials = [int(id) for id in o.get("special_ids", "").split(",") if id]
        self.each: int = o.get("pad_sequences_to", 1)
        self.multiple = math.lcm(self.each, o.get("pad_to_multiple_of", 1))
        self.budget: int = o.get("max_tokens", 2**30) // self.multiple * self.multiple
        self.rows: int = o.get("batch_size", 2**30)
        self.limit: int = o.get("max_length", 2**30 if self.strategy == "fill" else self.budget)
        counts = ("in", "repeated", "out", "dropped", "skipped")
        self.stats = {f"tokens_{name}": 0 for name in counts}
        self.stats |= {"padding": 0, "loss_tokens": 0, "batches": 0}

    def mask(self, place: int, token: Token, special: bool) -> Token:
        if self.causal:
            return token
        if special or token.label == NO_LOSS:
            return token._replace(label=NO_LOSS)
        id, label = self.draw(place, token.pos, token.id, token.label)
        return token._replace(id=id, label=label)

    def draw(self, place: int, position: int, id: int, label: int) -> tuple[int, int]:
        key = splitmix(splitmix(self.seed, 0), place)
        draw = lowbias32((lowbias32(position ^ key % 2**32) + (key >> 32)) % 2**32) >> 1
        chance = self.o.get("mlm_probability", 0.15) * 2**31
        masked = self.o.get("mask_replace_prob", 0.8)
        if draw >= int(chance):
            return id, NO_LOSS
        if draw < int(chance * masked):
            return self.o["mask_id"], label
        if draw < int(chance * (masked + self.o.get("random_replace_prob", 0.1))):
            return splitmix(key, position) % self.o["vocab_size"], label
        return id, label

    def pieces(self, place: int, doc: Record) -> list[Piece]:
        tokens: Piece = []
        is_special: list[bool] = []
        for t, id in enumerate(doc["input_ids"]):
            at = {name: values[t] for name, values in doc.items() if isinstance(values, list)}
            if not at.get("attention_mask", 1):
                continue
            label = at.get("labels", id) if all(at.get(m, 1) for m in LOSS_MASKS) else NO_LOSS
            special = id in self.specials or at.get("special_tokens_mask", 0)
            is_special.append(bool(special))
            token = Token(id, label, at.get("extra", 0), doc.get("doc_id", place), len(tokens))
            tokens.append(self.mask(place, token, is_special[-1]))
        self.stats["tokens_in"] += len(tokens)
        limit = self.limit
        if len(tokens) <= limit:
            return [tokens] if tokens else []
        if self.o.get("overlong") == "drop":
            self.stats["tokens_dropped"] += len(tokens)
            return []
        if self.o.get("overlong") in ("truncate", "crop"):
            self.stats["tokens_dropped"] += len(tokens) - limit
            opening = tokens[:1] if is_special[0] and limit > 1 else []
            closing = tokens[-1:] if is_special[-1] and limit > 1 else []
            body = tokens[len(opening) : len(tokens) - len(closing)]
            room, start = limit - len(opening) - len(closing), 0
            if self.o["overlong"] == "crop":
                start = splitmix(splitmix(self.seed, 6), place) * (len(body) - room + 1) >> 64
            opening = [token._replace(pos=start) for token in opening]
            return [opening + body[start : start + room] + closing]
        if self.layout == "fixed":  # only the ends of rows cut
            return [tokens]
        pieces, start, seen = [], 0, 0
        while seen < len(tokens):
            again = [token._replace(label=NO_LOSS) for token in tokens[start:seen]]
            self.stats["tokens_repeated"] += len(again)
            pieces.append(again + tokens[seen : start + limit])
            start, seen = start + self.o.get("stride", limit), start + limit
        return pieces

    def fits(self, batch: Batch, more: int) -> bool:
        """Whether the batch keeps within both limits with one more sequence of that length."""
        lengths = [*map(len, batch), more]
        if self.layout == "fixed":
            return sum(lengths) <= min(self.rows, self.budget // self.limit) * self.limit
        cost = sum(round_up(n, self.each) for n in lengths)
        if self.layout == "padded":
            cost = len(lengths) * round_up(max(lengths), self.multiple)
        return len(lengths) <= self.rows and cost <= self.budget

    def in_order(self, pieces: list[Piece]) -> list[Batch]:
        batches: list[Batch] = [[]]
        for piece in pieces:
            while piece:
                n = len(piece)
                if self.layout == "fixed":
                    n = min(n, self.limit - sum(map(len, batches[-1])) % self.limit)
                while self.strategy == "fill" and n > 1 and not self.fits(batches[-1], n):
                    n -= 1
                if self.fits(batches[-1], n):
                    batches[-1].append(piece[:n])
                    piece = piece[n:]
                else:
                    batches.append([])
        return [batch for batch in batches if batch]

    def best_fit(self, pieces: list[Piece]) -> list[Batch]:
        pieces = sorted(pieces, key=lambda piece: -round_up(len(piece), self.each))
        if self.layout == "padded":
            return self.in_order(pieces)
        batches: list[Batch] = []
        for piece in pieces:
            if able := [batch for batch in batches if self.fits(batch, len(piece))]:
                max(able, key=lambda b: sum(round_up(len(p), self.each) for p in b)).append(piece)
            else:
                batches.append([piece])
        return batches

    def drop(self, batch: Batch) -> None:
        self.stats["tokens_dropped"] += sum(map(len, batch))

    def group(self, pieces: list[Piece]) -> list[Batch]:
        shuffled = self.strategy == "best-fit"
        buffers: list[list[Piece]] = [[]]
        for piece in pieces:
            held = sum(map(len, buffers[-1])) if shuffled else 0
            if held and held + len(piece) > self.o.get("buffer_tokens", 2**25):
                buffers.append([])
            buffers[-1].append(piece)
        result = []
        for number, buffer in enumerate(buffers):
            batches = self.best_fit(buffer) if shuffled else self.in_order(buffer)
            last = batches and buffer is buffers[-1] and "drop_last" in self.o
            if last and self.fits(batches[-1], self.limit if self.layout == "fixed" else 1):
                self.drop(batches.pop())
            seed = splitmix(splitmix(self.seed, 1), number)
            for i in range(len(batches) - 1, 0, -1) if shuffled else []:
                j = splitmix(seed, i) * (i + 1) >> 64
                batches[i], batches[j] = batches[j], batches[i]
            result += batches
        return result

    def collate(self, batch: Batch) -> Record:
        o, rows, filler = self.o, list(batch), 0
        if self.layout == "fixed":
            joined = [token for piece in batch for token in piece]
            rows = [joined[at : at + self.limit] for at in range(0, len(joined), self.limit)]
            spans, filler = [self.limit] * len(rows), -len(joined) % self.limit
        elif self.layout == "padded":
            spans = [round_up(max(map(len, rows)), self.multiple)] * len(rows)
        else:
            spans = [round_up(len(row), self.each) for row in rows]
            if filler := -sum(spans) % self.multiple:
                rows, spans = [*rows, []], [*spans, filler]
        pad = Token(o.get("pad_id", 0), NO_LOSS, 0, -1, 0)
        padded = [row + [pad] * (span - len(row)) for row, span in zip(rows, spans)]
        out: Record = {"input_ids": [[token.id for token in row] for row in padded]}
        labels = [[token.label for token in row] for row in padded]
        if "shift_labels" in o:
            labels = out["shift_labels"] = [[*row[1:], NO_LOSS] for row in labels]
        else:
            labels = out["labels"] = [[NO_LOSS, *r[1:]] if self.causal else r for r in labels]
        if "keep" in o:
            out["extra"] = [[token.kept for token in row] for row in padded]
        if "attention_mask" in o or self.layout == "padded":
            out["attention_mask"] = [[int(token is not pad) for token in row] for row in padded]
        if "seq_idx" in o:
            out["seq_idx"] = [[i] * span for i, span in enumerate(spans)]
        if self.layout == "thd":
            if "no_position_ids" not in o:
                out["position_ids"] = [list(range(span)) for span in spans]
            out = {name: [[x for row in value for x in row]] for name, value in out.items()}
            for side in "qk":
                out[f"cu_seq_lens_{side}"] = [0, *accumulate(len(row) or filler for row in rows)]
                out[f"max_length_{side}"] = max(spans)
                if self.each > 1:
                    out[f"cu_seq_lens_{side}_padded"] = [0, *accumulate(spans)]
                    out["pad_between_seqs"] = True
        if "doc_ids" in o:
            out["doc_ids"] = [piece[0].doc_id for piece in batch] + [-1] * bool(filler)
        loss_tokens = sum(label != NO_LOSS for row in labels for label in row)
        meta = {"objective": o.get("objective", "causal"), "loss_tokens": loss_tokens}
        meta |= {"pad_id": pad.id} | ({"filler": filler} if filler else {})
        if "max_length" in o or "max_tokens" in o:
            meta["max_length"] = o.get("max_length", self.budget)
        if "doc_ids" in o and any(offsets := [piece[0].pos for piece in batch]):
            meta["doc_offsets"] = offsets + [0] * bool(filler)
        meta |= {k: o[k] for k in ("pad_to_multiple_of", "pad_sequences_to", "dataset") if k in o}
        self.stats["padding"] += sum(spans) - sum(map(len, batch))
        self.stats["loss_tokens"] += loss_tokens
        self.stats["batches"] += 1
        return out | {"meta": meta}

    def pack(self, docs: list[Record]) -> list[Record] | None:
        """The batches of this rank, or None if --skip-steps is past the end."""
        batches = self.group([p for i, doc in enumerate(docs) for p in self.pieces(i, doc)])
        ranks, skip = self.o.get("dp_size", 1), self.o.get("skip_steps", 0)
        per_step = ranks * self.o.get("batches_per_step", 1)
        while "drop_last" in self.o and len(batches) % per_step:
            self.drop(batches.pop())
        own, rest = len(batches), len(batches) % per_step
        batches += [batches[own - rest + i % rest] for i in range(-own % per_step)]
        if skip > len(batches) // per_step:
            return None
        records = []
        for k, batch in enumerate(batches):
            tokens, step = sum(map(len, batch)), k // per_step + 1
            if k % ranks != self.o.get("dp_rank", 0) or step <= skip:
                self.stats["tokens_skipped"] += tokens if k < own else 0
                continue
            records.append(self.collate(batch))
            records[-1]["meta"] |= {"step": step} | ({"repeated": True} if k >= own else {})
            self.stats["tokens_out"] += tokens
            self.stats["tokens_repeated"] += tokens if k >= own else 0
        return records
