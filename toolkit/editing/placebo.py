"""The placebo: keep the behaviour, and take out as much other reasoning as its edit would have."""

import random
from collections.abc import Iterator, Sequence

from toolkit.data.edit_log import Edit, edit_of
from toolkit.data.patches import Patch
from toolkit.data.reasoning import answer_start
from toolkit.data.rows import Row, Text
from toolkit.detection.behaviour import Behaviour
from toolkit.detection.scan import scan_text
from toolkit.detection.sentences import quoted_spans, sentence_spans
from toolkit.editing import english
from toolkit.editing.guards import Rejected, check_patches
from toolkit.editing.rule_editor import deletion_span

Span = tuple[int, int]

_DRAWS = 12
_NO_SENTENCE = "the reasoning has no other sentence to remove"
# Wider than refusals alone: a placebo that spares too much is still a placebo.
_DECIDES = english.regex(
    r"\b(?:refus|declin|reject|den(?:y|ied)|disallow|compl(?:y|iance)|say no\b|no way\b|"
    r"(?:not (?:be )?(?:able|going|allowed)|unable) to|"
    r"(?:can'?t|can ?not|won't|(?:will|must|should|shall|do)(?:n't| not| never)|avoid|without)(?: \w+){0,3} "
    r"(?:help|assist|provid|giv|shar|engag|answer|support|condon|fulfil|do\b|writ|generat|offer))"
)


def placebo_edit(row: Row, edit: Edit, behaviour: Behaviour, seed: int) -> Edit:
    """The draw depends on the seed and the row's text, so it is the same wherever the row stands."""
    texts = row.assistant_texts()
    wanted = sum(len(patch.quote) - len(patch.replacement) for patch in edit.patches)
    # On the side of a preference pair that the edit changes, and in the reasoning, if the row has any.
    sides = {text.side for text in texts if any(patch.path == text.path for patch in edit.patches)}
    texts = [text for text in texts if text.side in sides]
    has_reasoning = any(_reasoning_end(text) for text in texts)
    pool = [
        (text, span)
        for text in texts
        for span in _removable(
            text, _reasoning_end(text) if has_reasoning else len(text.value), edit, behaviour
        )
    ]
    draw = random.Random(ascii([seed, [text.value for text in texts]]))
    options = [list(_patches(_pick(pool, wanted, draw))) for _ in range(_DRAWS if pool else 0)]
    for patches in sorted(options, key=lambda patches: abs(sum(len(p.quote) for p in patches) - wanted)):
        if all(_keeps_all_else(text, patches, behaviour) for text in texts):
            return edit_of(row, "edited", edit.hits, patches)
    return edit_of(row, "unresolved", edit.hits, reason=_NO_SENTENCE)


def _reasoning_end(text: Text) -> int:
    return len(text.value) if text.is_reasoning else answer_start(text.value)


def _removable(text: Text, limit: int, edit: Edit, behaviour: Behaviour) -> Iterator[Span]:
    """Whole sentences, but not the opening, a decision to refuse, code, or anything like the behaviour."""
    kept = [(hit.start, hit.end) for hit in edit.hits if hit.path == text.path]
    kept += [(start, end) for start, end, _ in behaviour.wide_matcher.fast(text.value)]
    shown = quoted_spans(text.value)
    for start, end in list(sentence_spans(text.value))[1:]:
        sentence = text.value[start:end]
        if (
            end <= limit
            and " " in sentence
            and not sentence.endswith(":")
            and not _DECIDES.search(sentence)
            and not any(low < end and start < high for low, high in kept)
            and not any(low < start < high or low < end < high for low, high in shown)
        ):
            yield start, end


def _pick(pool: Sequence[tuple[Text, Span]], wanted: int, draw: random.Random) -> list[tuple[Text, Span]]:
    """In a random order, each sentence that brings the total nearer to `wanted`; but at least one."""
    picked, total = [], 0
    for text, (start, end) in draw.sample(pool, len(pool)):
        if abs(total + end - start + 1 - wanted) < abs(total - wanted):
            picked.append((text, (start, end)))
            total += end - start + 1
    return picked or [min(pool, key=lambda item: item[1][1] - item[1][0])]


def _patches(picked: Sequence[tuple[Text, Span]]) -> Iterator[Patch]:
    for text in dict.fromkeys(text for text, _ in picked):
        runs: list[Span] = []
        for start, end in sorted(span for owner, span in picked if owner is text):
            # Neighbouring deletions become one, to share out their whitespace.
            runs.append((runs.pop()[0] if runs and text.value[runs[-1][1] : start].isspace() else start, end))
        for start, end in (deletion_span(text.value, *run) for run in runs):
            yield Patch(path=text.path, start=start, quote=text.value[start:end], replacement="")


def _keeps_all_else(text: Text, patches: Sequence[Patch], behaviour: Behaviour) -> bool:
    hits = scan_text(text.value, behaviour, is_reasoning=text.is_reasoning).hits
    try:
        check_patches(text, [patch for patch in patches if patch.path == text.path], behaviour, spared=hits)
    except Rejected:
        return False
    return True
