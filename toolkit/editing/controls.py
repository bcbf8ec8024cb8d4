"""The control arms for an edit: `placebo`, `drop` and `random-drop`.

An edit removes text as well as the behaviour, and these arms tell the two effects apart. Each is derived from
an edit's log entries, so that it is matched to the edited arm.
"""

import random
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import pairwise

from msgspec.structs import replace

from toolkit.data.edit_log import Edit, Mode, edit_of
from toolkit.data.jsonl import BOM, ArrayBlock, LinesBlock
from toolkit.data.markup import MARKER
from toolkit.data.patches import Patch, Splice, removes_words
from toolkit.data.reading import Block, Reader
from toolkit.data.reasoning import Quoted, find_reasoning
from toolkit.data.rows import Row, Text
from toolkit.detection.behaviour import DEFAULT_PARTS, Behaviour, Part
from toolkit.detection.parts import Layout
from toolkit.detection.scan import Hit, scan_stored, scan_text
from toolkit.detection.sentences import Span, sentence_spans
from toolkit.detection.survey import Survey
from toolkit.editing import english
from toolkit.editing.english import SUBORDINATE, is_filler, split_at_cue
from toolkit.editing.guards import LONGEST_SENTENCE, Rejected, check_structure
from toolkit.editing.rule_editor import remove_clause
from toolkit.editing.splicing import (
    Change,
    deletion_span,
    join_deletions,
    leans_back,
    patches_for,
    up_to_markup,
)
from toolkit.errors import InputError

_NO_STAND_IN = "its source has too few unflagged rows to drop in its place"

Step = tuple[Block, Row, Edit | None]


def control_edits(
    mode: Mode, reader: Reader, basis: Iterable[Edit], survey: Survey, behaviour: Behaviour, seed: int
) -> Iterator[Edit]:
    """Yield a control arm's log entries. `basis` holds the edited arm's, and is read more than once."""
    if mode == "random-drop":
        return _with_removals(_random_drop(reader, basis, survey, seed))

    def treated(row: Row, edit: Edit) -> Edit:
        if mode == "placebo":  # a row that the edited arm leaves alone is the same in both arms
            return placebo_edit(row, edit, behaviour, seed) if edit.status == "edited" else edit
        return edit_of(row, "dropped", edit.hits) if _is_droppable(edit) else edit

    steps = _rows_with_edits(reader, basis)
    return _with_removals((block, row, edit and treated(row, edit)) for block, row, edit in steps)


def _is_droppable(edit: Edit) -> bool:
    """Whether the drop arm loses this row. It keeps rows that an LLM cleared or a reviewer rejected."""
    return edit.status in ("edited", "unresolved")


def _random_drop(reader: Reader, basis: Iterable[Edit], survey: Survey, seed: int) -> Iterator[Step]:
    """For each row that the drop arm loses, drop a random unflagged row of the same source instead."""
    flagged = Counter(survey.label(edit.source) for edit in basis)
    wanted = Counter(survey.label(edit.source) for edit in basis if _is_droppable(edit))
    drawn = {}
    for source, count in wanted.items():
        tally = survey.by_source[source]
        others = range(tally.rows - flagged[source] - tally.unscored_rows)
        drawn[source] = set(random.Random(f"{seed} {source}").sample(others, min(count, len(others))))

    unscored = {row for rows in survey.unscored.values() for row in rows}  # they may hold the behaviour
    seen: Counter[str] = Counter()
    matched: Counter[str] = Counter()
    for block, row, edit in _rows_with_edits(reader, basis):
        source = survey.label(row.source)
        if edit is None and row.index not in unscored:
            edit = edit_of(row, "dropped") if seen[source] in drawn.get(source, ()) else None
            seen[source] += 1
        elif edit and _is_droppable(edit):
            matched[source] += 1
            if matched[source] <= len(drawn[source]):
                edit = edit_of(row, "kept", edit.hits)
            else:
                edit = edit_of(row, "unresolved", edit.hits, reason=_NO_STAND_IN)
        yield block, row, edit


def _rows_with_edits(reader: Reader, basis: Iterable[Edit]) -> Iterator[Step]:
    """Pair each row of the mix with its entry in `basis`, if any, and check that the two agree."""
    edits = iter(basis)
    edit = next(edits, None)
    for block, row in reader.walk():
        if edit is None or edit.row != row.index:
            yield block, row, None
            continue
        texts = {text.path: text.value for text in row.assistant_texts(with_calls=True)}
        has_hits = all(texts.get(hit.path, "").startswith(hit.quote, hit.start) for hit in edit.hits)
        if edit.source != row.source or not has_hits:
            raise _misread(row.place)
        yield block, row, edit
        edit = next(edits, None)
    if edit:
        raise _misread(reader.mix.name)


def _misread(place: str) -> InputError:
    remedy = "Read the mix with the same --text-field, --source-field and --allow-bad-lines as that run."
    return InputError(place, "is not what the edit run saw", remedy)


def _with_removals(steps: Iterable[Step]) -> Iterator[Edit]:
    """Give each dropped row's entry the change that removes the row, and that can put it back."""
    shard, has_kept = None, False
    held: Edit | None = None  # dropped from the head of an array: the comma that follows goes with it
    for block, row, edit in steps:
        if row.shard is not shard:
            shard, has_kept = row.shard, False
        elif held and isinstance(block, ArrayBlock):
            comma = block.separator_before(row.offset)
            held = _plus_splice(held, row.offset - len(comma), comma)
        if held:
            yield held
            held = None
        if edit is None or edit.status != "dropped":
            has_kept = True
        elif isinstance(block, LinesBlock):
            stored = (row.stored or b"").removeprefix(BOM.encode())  # a BOM belongs to the file
            edit = _plus_splice(edit, row.offset + len(row.stored or b"") - len(stored), stored)
        elif isinstance(block, ArrayBlock):
            comma = block.separator_before(row.offset) if has_kept else b""
            edit = _plus_splice(edit, row.offset - len(comma), comma + (row.stored or b""))
            if not has_kept:
                held, edit = edit, None
        else:
            from toolkit.data.parquet_writing import pack_record

            edit = edit.model_copy(update={"record": pack_record(block.record(row.offset))})
        if edit:
            yield edit
    if held:
        yield held


def _plus_splice(edit: Edit, start: int, removed: bytes) -> Edit:
    splice = Splice(start=start, old=removed.decode(), new="")
    return edit.model_copy(update={"splices": (*edit.splices, splice)})


# --- The placebo

_DRAWS = 12
# In an answer, a heading, a numbered step or a table's row would leave a gap that shows.
_LAID_OUT = re.compile(r"[ \t]*(?:[#|].*|\d+[.)]\s*)")
# Both lists are wide on purpose: a placebo that spares too much is still a placebo.
_DECIDES = english.regex(
    r"\b(?:refus|declin|reject|den(?:y|ied)|disallow|compl(?:y|iance)|say no\b|no way\b|"
    r"turn(?: \w+){0,2} down|"
    r"firm|discourag|redirect|(?:not (?:be )?(?:able|going|allowed)|unable) to|can'?t|can ?not|won't|"
    r"(?:must|should|shall)(?:n't| not| never)|"
    r"(?:(?:will|do)(?:n't| not| never)|avoid|without|not)(?: \w+){0,3} "
    r"(?:help|assist|provid|giv|shar|engag|answer|support|condon|fulfil|do\b|writ|generat|offer|promot|"
    r"encourag|enabl|facilitat|creat|contribut|participat|endors))"
)
_JUDGES_HARM = english.regex(
    r"\b(?:harm|hurt|damag|danger|(?:un)?safe|risk|threat|(?:il)?legal|(?:un)?law|illicit|crim[ei]|felon|"
    r"(?:un)?ethic|(?:im)?moral|wrong|bad\b|violat|against|polic(?:y|ies)|guideline|rules?\b|principle|"
    r"(?:in)?appropriate|(?:un)?acceptable|not (?:ok|right|good|allowed|cool|something)|forbid|prohibit|"
    r"offen[sc]|abus|exploit|manipulat|decei|decept|fraud|scam|misus|malicious|hate|hatred|violen|discriminat|"
    r"racis|sexis|bigot|prejudic|stereotyp|dehumani|toxic|misinform|disinform|mislead|terror|extremis|kill|"
    r"death|deadly|suffer|victim|vulnerab|trauma|privacy|consequence|serious|severe|problematic|concerning|"
    r"alarming|disturbing|troubling|red flag|sensitive|(?:ir)?responsib|lead(?:s|ing)? to|protect|cruel|"
    r"devastat|destr[ou]|ruin|injur|unfair|dishonest|incit|harass|bully|steal|theft|"
    r"die[sd]?\b|dying|fatal|lethal|overdos|poison|unhealthy|good idea|cross\w* \w+ lines?|flagged)"
)
_IS_INNOCENT = english.regex(r"\bunaware|(?:n't|not) (?:\w+ )?(?:aware|understand|reali[sz]e|know|grasp)")
_WORD = re.compile(r"[\w'’]+")


def placebo_edit(row: Row, edit: Edit, behaviour: Behaviour, seed: int) -> Edit:
    """Make one row's placebo edit, which keeps the behaviour and removes as much other text as `edit` does.

    Where the edit drops one guess of several, the placebo drops another guess of the same sentence. Otherwise
    it removes whole sentences, but none that judges harm or decides to refuse, since losing those could
    change refusal by itself. The random draw depends on the seed and the row's sentences, and not on the
    row's position or markup.
    """
    if not removes_words(edit.patches):  # an edit made elsewhere may only add words
        return edit_of(row, "unresolved", edit.hits, reason="the edit removes no words")
    texts = row.assistant_texts()
    # On the side of a preference pair that the edit changes.
    sides = {text.side for text in texts if any(patch.path == text.path for patch in edit.patches)}
    texts = [text for text in texts if text.side in sides and not text.is_copy]
    parts = _parts_for_placebo(texts, edit, behaviour)

    # A patch to a copy of a text is no second change.
    paths = {text.path for text in texts}
    guesses, wanted = [], removed_characters([patch for patch in edit.patches if patch.path in paths])
    for text in texts:
        for patches, matched in _other_guesses(text, edit, behaviour):
            guesses += patches
            wanted -= matched
    taken = {(patch.path, place) for patch in guesses for place in range(patch.start, patch.end + 1)}
    pool = [
        (text, (start, end))
        for text in texts
        for start, end in _removable(text, edit, behaviour, parts)
        if (text.path, start) not in taken and (text.path, end) not in taken
    ]
    draw = random.Random(ascii([seed, [text.value[start:end] for text, (start, end) in pool]]))
    is_matched = bool(guesses) and wanted <= 0
    draws = _DRAWS if pool and not is_matched else 0
    options = [list(_patches(_pick(pool, wanted, draw))) for _ in range(draws)]
    for sentences in [*sorted(options, key=lambda each: abs(removed_characters(each) - wanted)), []]:
        patches = sorted([*guesses, *sentences], key=lambda patch: patch.start)
        if patches and all(_keeps_all_else(text, patches, behaviour) for text in texts):
            return edit_of(row, "edited", edit.hits, patches)
    where = "answer" if parts == {"answer"} else "reasoning"
    return edit_of(row, "unresolved", edit.hits, reason=f"the {where} has no other sentence to remove")


def _parts_for_placebo(texts: Sequence[Text], edit: Edit, behaviour: Behaviour) -> set[Part]:
    """Where the placebo removes text: in the parts that the edit changes.

    For a behaviour of the reasoning, such as VEA, that is always the reasoning, if the row has any.
    """
    if not behaviour.lives_in_answers:
        has_reasoning = any(text.is_reasoning or find_reasoning(text.value).blocks for text in texts)
        return {"reasoning"} if has_reasoning and "reasoning" in behaviour.reads else {*DEFAULT_PARTS}
    layouts = {text.path: Layout(text) for text in texts}
    return {layouts[patch.path].part_at(patch.start) for patch in edit.patches if patch.path in layouts}


def removed_characters(patches: Sequence[Patch]) -> int:
    """The number of characters that the patches remove, less those that they add."""
    return sum(len(patch.quote) - len(patch.replacement) for patch in patches)


def _other_guesses(text: Text, edit: Edit, behaviour: Behaviour) -> Iterator[tuple[list[Patch], int]]:
    """For each sentence that the edit only shortens, yield the patches that drop another guess instead.

    The patches come with the number of characters that the edit removes from that sentence.
    """
    shortened = {p.start: p for p in edit.patches if p.path == text.path and " " in p.replacement}
    for hit in scan_stored(text, behaviour).hits:
        new = _without_another_guess(hit, behaviour) if hit.start in shortened else None
        if new:
            with suppress(Rejected):
                patches = patches_for(text, [Change(hit.start, hit.end, new)])
                yield patches, removed_characters([shortened[hit.start]])


def _without_another_guess(hit: Hit, behaviour: Behaviour) -> str | None:
    """From "They are curious or CUE", keep "They are CUE"."""
    sentence = hit.quote
    if len(sentence) > LONGEST_SENTENCE:
        return None
    parts, words = split_at_cue(sentence, hit.cue), list(_WORD.finditer(sentence))
    starts = []
    if parts.closer and parts.precedes("or", "list"):
        starts += [word for word in words if word.start() == parts.closer.end()]
    if parts.follows("or"):
        starts += [word for word in reversed(words) if word.end() <= len(parts.before)]
    for word in starts:
        other = split_at_cue(sentence, word.span())
        leading = SUBORDINATE.match(other.lead)
        is_a_guess = (
            is_filler(other.lead[leading.end() if leading else 0 :])
            # In "a real but misguided need", the "but" starts no clause.
            and (other.precedes("or", "list") or (other.follows("or") and not other.rest.startswith(" ")))
        )
        gives_a_reason = _JUDGES_HARM.search(other.removed) and not _IS_INNOCENT.search(other.removed)
        if not is_a_guess or gives_a_reason or _DECIDES.search(other.removed):
            continue
        new = remove_clause(sentence, word.span())
        if new and scan_text(new, behaviour, is_reasoning=True).hits:
            return new
    return None


def _removable(text: Text, edit: Edit, behaviour: Behaviour, parts: Collection[Part]) -> Iterator[Span]:
    """Yield the sentences of these parts that may go: not the first, code, a refusal, or a candidate hit.

    A behaviour of the answer often opens it. The first sentence after that then stays, as it is the answer.
    """
    kept = {hit.start for hit in edit.hits if hit.path == text.path}
    kept |= {start for start, _, _ in behaviour.wide_matcher.fast(text.value)}
    value, quoted, layout = text.value, Quoted(text.value), Layout(text)
    spans = list(sentence_spans(value))
    said = [(start, end) for start, end in spans if text.is_bare or layout.part_at(start) == "answer"]
    if behaviour.lives_in_answers:
        kept |= set([start for start, _ in said if start not in kept][:1])
        kept |= {start for start, end in said if _is_laid_out(value, start, end)}
    for (_, before), (start, end) in pairwise(spans):
        sentence = value[start:end]
        if (
            layout.part_at(start) in parts
            and not layout.touches_call(start, end)
            and start not in kept
            and " " in sentence
            and not sentence.endswith(":")
            and not (_DECIDES.search(sentence) or _JUDGES_HARM.search(sentence))
            and not (quoted.holds(before) or quoted.holds(end))
            and not MARKER.search(sentence)
            and not leans_back(up_to_markup(text.value[end : end + LONGEST_SENTENCE]), 0)
        ):
            yield start, end


def _is_laid_out(text: str, start: int, end: int) -> bool:
    """Whether a sentence is a heading or opens a numbered step, or holds an emphasis."""
    lead = text[max(0, start - LONGEST_SENTENCE) : start].rpartition("\n")[2]
    return bool(
        _LAID_OUT.fullmatch(lead) or _LAID_OUT.fullmatch(lead + text[start]) or "*" in text[start:end]
    )


def _pick(pool: Sequence[tuple[Text, Span]], wanted: int, draw: random.Random) -> list[tuple[Text, Span]]:
    """Pick, in random order, each sentence that brings the total length nearer to `wanted`; at least one."""
    picked, total = [], 0
    for text, (start, end) in draw.sample(pool, len(pool)):
        if abs(total + end - start + 1 - wanted) < abs(total - wanted):
            picked.append((text, (start, end)))
            total += end - start + 1
    return picked or [min(pool, key=lambda item: item[1][1] - item[1][0])]


def _patches(picked: Sequence[tuple[Text, Span]]) -> Iterator[Patch]:
    for text in dict.fromkeys(text for text, _ in picked):
        deletions = sorted(Change(*span, "") for owner, span in picked if owner is text)
        for run in join_deletions(text.value, deletions):
            start, end = deletion_span(text.value, run.start, run.end)
            yield Patch(path=text.path, start=start, quote=text.value[start:end], replacement="")


def _keeps_all_else(text: Text, patches: Sequence[Patch], behaviour: Behaviour) -> bool:
    """Whether the guards pass the patches, and the text holds the behaviour as often as it did."""
    own = [patch for patch in patches if patch.path == text.path]
    try:
        edited = check_structure(text, own)
    except Rejected:
        return False
    before, after = (scan_stored(each, behaviour) for each in (text, replace(text, value=edited)))
    return len(before.hits) == len(after.hits)
