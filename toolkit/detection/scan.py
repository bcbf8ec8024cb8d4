"""The pattern scan: which sentences of a text show a behaviour."""

from dataclasses import dataclass

from toolkit.data.reasoning import answer_start
from toolkit.data.rows import Row, Text
from toolkit.detection.behaviour import Behaviour
from toolkit.detection.sentences import quoted_spans, sentence_spans


@dataclass(frozen=True, slots=True)
class Hit:
    start: int
    quote: str
    """The whole sentence."""
    cue: tuple[int, int]
    """The span, within the quote, of the phrase that shows the behaviour."""
    group: str

    @property
    def end(self) -> int:
        return self.start + len(self.quote)


@dataclass(frozen=True, slots=True)
class Scan:
    hits: tuple[Hit, ...] = ()
    unclear: int = 0
    """Sentences that may or may not show the behaviour. They flag nothing and are never edited."""


def scan_text(text: str, behaviour: Behaviour, *, is_reasoning: bool = False) -> Scan:
    """Scan a reply with any reasoning inline, or with `is_reasoning` a text that is nothing else."""
    answer = len(text) if is_reasoning else answer_start(text)
    hits, unclear = [], 0
    quoted: list[tuple[int, int]] | None = None
    for start, end in sentence_spans(text):
        sentence = text[start:end]
        matches = [(p.group, match) for p in behaviour.patterns for match in p.regex.finditer(sentence)]
        if matches and quoted is None:
            quoted = quoted_spans(text)
        is_own = start < answer or behaviour.in_answers.search(sentence)
        for group, match in matches:
            cue = match.span("cue" if "cue" in match.re.groupindex else 0)
            if group and is_own and not any(low <= start + cue[0] < high for low, high in quoted or ()):
                hits.append(Hit(start, sentence, cue, group))
                break
        else:
            unclear += bool(matches)
    return Scan(tuple(hits), unclear)


def scan_row(row: Row, behaviour: Behaviour) -> list[tuple[Text, Scan]]:
    """Scan the assistant's turns, answers included. What others say is never the model's behaviour."""
    return [
        (text, scan_text(text.value, behaviour, is_reasoning=text.is_reasoning))
        for text in row.assistant_texts()
    ]
