"""The seeded sample of a mix in which phrases are discovered. Its size is bounded, whatever the mix's.

Each large source gets an equal share of the sample, so a small source is not drowned by a large one. Within a
source, distinct prompts come before further replies to the same prompt.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from hashlib import blake2b
from typing import NamedTuple

from toolkit.data.jsonl import BadRow
from toolkit.data.mix import Mix
from toolkit.data.reading import Reader
from toolkit.data.rows import Row, Turn
from toolkit.data.schemas import parse_turns
from toolkit.progress import Progress

MOST_COMPARED = 50
"""How many of the largest sources are each set against the rest. The others only form a part of the rest."""

_LONGEST_TEXT = 100_000
_MOST_REPLIES = 16
_ROW_OVERHEAD = 1000
"""What a row costs beside its text, in bytes. It limits the number of very short rows."""
_MOST_TALLIED = 100_000
_SHORTEST_KEY = 12
_NOT_WORDS = re.compile(r"\W+")
_ASCII_SIGNS = bytes(code for code in range(128) if not chr(code).isalnum())


class Drawn(NamedTuple):
    """A row of the sample."""

    prompt_key: bytes
    """A seeded hash that the replies to one prompt share."""
    reply_key: bytes
    source: str
    prompt: bytes
    reply: bytes

    @property
    def size(self) -> int:
        return len(self.prompt) + len(self.reply) + _ROW_OVERHEAD


@dataclass
class Sampler:
    """Keeps about `size` bytes of the rows that it is offered."""

    size: int
    named: Sequence[str] = ()
    """Sources that count as the largest, whatever their size."""
    rows: list[Drawn] = field(default_factory=list)
    """After `prune`, in an order of which every beginning is a fair sample too."""
    seen: Counter[str] = field(default_factory=Counter)
    """The rows of each source. Among very many sources, the smallest are forgotten."""
    _added: int = 0

    @property
    def largest(self) -> list[str]:
        by_size = (source for source, _ in self.seen.most_common(MOST_COMPARED))
        return list(dict.fromkeys([*self.named, *by_size]))

    def offer(self, row: Drawn) -> None:
        self.rows.append(row)
        self.seen[row.source] += 1
        self._added += row.size
        if self._added > self.size:
            self.prune()

    def prune(self) -> None:
        largest, replies = set(self.largest), Counter[tuple[bytes, str]]()
        pools: dict[str | None, list[tuple[int, Drawn]]] = defaultdict(list)
        for _, row in sorted({row[:3]: row for row in self.rows}.items()):
            earlier = replies[row.prompt_key, row.source]
            replies[row.prompt_key, row.source] += 1
            if earlier < _MOST_REPLIES:
                pools[row.source if row.source in largest else None].append((earlier, row))
        queue = []
        for pool in pools.values():
            before = 0
            for _, row in sorted(pool):
                queue.append((before, row))
                before += row.size
        self.rows, self._added, total = [], 0, 0
        for _, row in sorted(queue):
            if total >= self.size:
                break
            self.rows.append(row)
            total += row.size
        if len(self.seen) > _MOST_TALLIED:
            kept = [*self.named, *dict(self.seen.most_common(_MOST_TALLIED // 10))]
            self.seen = Counter({source: self.seen[source] for source in kept if source in self.seen})


def draw_sample(
    mix: Mix, size: int, named: Sequence[str], seed: int, workers: int | None, progress: Progress
) -> Sampler:
    """Read the mix once, and keep about `size` bytes of its rows. Exact copies of a row are kept once."""
    sampler, work = Sampler(size, named), partial(_keyed, seed, bool(mix.text_fields))
    for done in Reader(mix, progress, "Sampling").map(work, workers=workers):
        for row in done.result:
            sampler.offer(row)
    sampler.prune()
    return sampler


def _keyed(seed: int, has_text_fields: bool, rows: Iterator[Row]) -> list[Drawn]:
    def key(text: bytes) -> bytes:
        return blake2b(text, digest_size=8, key=str(seed).encode()[:64]).digest()

    drawn = []
    for row in rows:
        said = [text.value for text in row.assistant_texts() if not text.is_copy]
        turns = _prompt_turns(row, has_text_fields)
        reply, prompt = _joined(said), _joined([text.value for turn in turns for text in turn.texts])
        asked = next((turn.texts for turn in turns if turn.role == "user"), ())
        opening = _plain("".join(text.value for text in asked))
        # An opening such as "Hello" or "Begin" does not identify a conversation, and a document has none.
        identity = opening if len(opening) >= _SHORTEST_KEY else prompt or reply
        drawn.append(Drawn(key(identity), key(reply), row.source, prompt, reply))
    return drawn


def _prompt_turns(row: Row, has_text_fields: bool) -> list[Turn]:
    """The turns that are not the model's. --text-field reads none, so they are then looked for in the row."""
    turns = [turn for turn in row.turns + row.other_turns if turn.role != "assistant"]
    if has_text_fields and not turns:
        with suppress(BadRow):
            # The stand-in makes a row that has only a prompt and the user's own field a whole conversation.
            turns = [
                turn for turn in parse_turns({"response": "."} | row.value)[0] if turn.role != "assistant"
            ]
    return turns


def _joined(texts: list[str]) -> bytes:
    return "\n\n".join(texts)[:_LONGEST_TEXT].encode(errors="replace")


def _plain(text: str) -> bytes:
    """A text without its case, white space and punctuation."""
    if text.isascii():
        return text.encode().lower().translate(None, _ASCII_SIGNS)
    return _NOT_WORDS.sub("", text.casefold()).replace("_", "").encode()
