"""The pattern scan: finding the sentences of a text or a row that show a behaviour, without an LLM."""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import partial

from toolkit.data.reasoning import Quoted
from toolkit.data.rows import Row, Text
from toolkit.detection.behaviour import DEFAULT_PARTS, Behaviour, Part
from toolkit.detection.matcher import Matched
from toolkit.detection.parts import Layout, Unescaped, any_part, is_read, texts_read


@dataclass(frozen=True, slots=True)
class Hit:
    """A sentence that shows the behaviour. `start` is its offset in the text, and `group` is the pack's."""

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
    """The result of scanning one text."""

    hits: tuple[Hit, ...] = ()
    unclear: int = 0
    """Sentences that may or may not show the behaviour. They flag nothing and are never edited."""


@dataclass(frozen=True, slots=True)
class Detection:
    """The result of scanning one row, by pattern or with a judge."""

    hits: tuple[tuple[Text, Hit], ...] = ()
    unclear: int = 0
    failure: str | None = None
    """Why a judge could not score the row, or some of it."""


CLEAN = Detection()


def joined(detections: Iterable[Detection]) -> Detection:
    """The result for a row, from those for its replies."""
    hits, unclear, failure = list[tuple[Text, Hit]](), 0, None
    for each in detections:
        hits += each.hits
        unclear, failure = unclear + each.unclear, failure or each.failure
    return Detection(tuple(hits), unclear, failure) if hits or unclear or failure else CLEAN


def scan_text(
    text: str,
    behaviour: Behaviour,
    *,
    is_reasoning: bool = False,
    is_tool_call: bool = False,
    plain: bool = False,
) -> Scan:
    """Scan a text that the caller has chosen, whichever parts the pack reads.

    With `is_reasoning` or `is_tool_call`, the whole text is taken for that part. Otherwise it is an answer,
    or a reply whose reasoning stands inline between tags. `plain` skips the prefilter, which is slower and
    gives the same result.
    """
    whole = Text((), text, is_reasoning, is_tool_call=is_tool_call)
    matched = behaviour.matcher.plain(text) if plain else behaviour.matcher.fast(text)
    return _decide(whole, matched, behaviour, any_part(behaviour, whole))


def scan_stored(text: Text, behaviour: Behaviour, reads: Collection[Part] | None = None) -> Scan:
    """Scan one string of a row: the parts in `reads`, which by default are those that the pack reads."""
    return _decide(text, behaviour.matcher.fast(text.value), behaviour, reads or behaviour.reads)


def scan_rows(rows: Sequence[Row], behaviour: Behaviour) -> list[Detection]:
    """Scan the parts that the pack reads of each row's assistant turns. Other roles' turns are not read."""
    is_default = behaviour.reads == DEFAULT_PARTS  # this saves a call for each row
    read = Row.assistant_texts if is_default else partial(texts_read, behaviour=behaviour)
    texts = [(number, text) for number, row in enumerate(rows) if row.marks is None for text in read(row)]
    found, reads_calls, matcher = [CLEAN] * len(rows), "tool_calls" in behaviour.reads, behaviour.matcher
    matches = matcher.fast_batch([text.value for _, text in texts])
    for number, row in enumerate(rows):
        if row.marks is not None:
            for text, marks in zip(read(row), row.marks, strict=True):
                texts.append((number, text))
                matches.append(matcher.confirm(text.value, marks))
    for (number, text), matched in zip(texts, matches, strict=True):
        if matched or reads_calls:  # in a call, an escape may hide a match
            scan = _decide(text, matched, behaviour, behaviour.reads)
            if scan.hits or scan.unclear:
                own = Detection(tuple((text, hit) for hit in scan.hits), scan.unclear)
                found[number] = own if found[number] is CLEAN else joined((found[number], own))
    return found


def is_in_net(row: Row, behaviour: Behaviour) -> bool:
    """Whether a pattern or the wide net matches in a part that the pack reads, so that a judge is asked."""
    return any(netted(text, behaviour, behaviour.reads) for text in texts_read(row, behaviour))


def netted(text: Text, behaviour: Behaviour, reads: Collection[Part]) -> set[int]:
    """Where each sentence or tool call starts in which a pattern or the wide net matches."""
    match = behaviour.wide_matcher.fast
    matched = match(text.value)
    if not (matched or "tool_calls" in reads):
        return set()
    layout = Layout(text)
    parts = {start: layout.part_at(start) for start, _, _ in matched}
    starts = {start for start, part in parts.items() if part != "tool_calls" and is_read(text, reads, part)}
    calls = layout.calls if "tool_calls" in reads else ()
    return starts | {start for start, end in calls if match(Unescaped(text.value[start:end]).text)}


def _decide(text: Text, matched: list[Matched], behaviour: Behaviour, reads: Collection[Part]) -> Scan:
    """Sort the matched sentences of the parts in `reads` into hits and unclear ones.

    A hit needs a match of a group's pattern in the model's own words. So the match may not be inside a
    quotation or code, and a sentence of the answer must also match the pack's `in_answers`. Neither holds in
    a tool call, all of whose words are in quotes. A match in an inline call that is not read is unclear.
    """
    if not (matched or "tool_calls" in reads):
        return Scan()
    value, layout, quoted = text.value, Layout(text), None
    hits, unclear = list[Hit](), 0
    for start, end, matches in matched:
        part = layout.part_at(start + matches[0][1].start())
        if part == "tool_calls" or not is_read(text, reads, part):
            unclear += part == "tool_calls" and part not in reads and "answer" in reads
            continue
        cues, sentence = _cues(matches, behaviour), value[start:end]
        if cues and (part == "reasoning" or behaviour.in_answers.search(sentence)):
            quoted = quoted or Quoted(value)
            own = next(((cue, group) for cue, group in cues if not quoted.holds(start + cue[0])), None)
            if own:
                hits.append(Hit(start, sentence, *own))
                continue
        unclear += 1
    if "tool_calls" not in reads:
        return Scan(tuple(hits), unclear)
    calls = [_scan_call(value[start:end], start, behaviour) for start, end in layout.calls]
    hits = sorted([*hits, *(hit for call in calls for hit in call.hits)], key=lambda hit: hit.start)
    return Scan(tuple(hits), unclear + sum(call.unclear for call in calls))


def _scan_call(written: str, offset: int, behaviour: Behaviour) -> Scan:
    """Scan one tool call, which starts at `offset` in its text. The hits quote it as it is written."""
    call, hits = Unescaped(written), []
    matched = behaviour.matcher.fast(call.text)
    for start, end, matches in matched:
        for cue, group in _cues(matches, behaviour)[:1]:
            low, high, first, last = map(call.written_at, (start, end, start + cue[0], start + cue[1]))
            hits.append(Hit(offset + low, written[low:high], (first - low, last - low), group))
    return Scan(tuple(hits), len(matched) - len(hits))


def _cues(
    matches: list[tuple[int, re.Match[str]]], behaviour: Behaviour
) -> list[tuple[tuple[int, int], str]]:
    """The cue and the group of each match of a pattern that flags rows."""
    return [
        (match.span("cue") if match.groupdict().get("cue") is not None else match.span(), group)
        for number, match in matches
        if (group := behaviour.patterns[number].group)
    ]
