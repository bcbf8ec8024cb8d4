"""The built-in editor: remove a sentence that is only a hit, or just the hit's clause.

It knows some English and nothing about any behaviour. It only deletes words, and gives up on a
sentence whose shape it does not know: a clumsy edit would be trained on, while an unresolved row is counted.
"""

import re
from collections.abc import Sequence

from toolkit.data.patches import Patch
from toolkit.data.rows import Text
from toolkit.detection.behaviour import Behaviour
from toolkit.detection.scan import Hit, scan_text
from toolkit.editing.clauses import remove_clause
from toolkit.editing.guards import Rejected

NAME = "rules"

_BULLET_BEFORE = re.compile(r"(?<=\n)[ \t]*(?:[-*•]|\d+[.)])[ \t]+\Z")
_SECOND_GUESS = re.compile(r"(?:Or|Alternatively),?\s+(\w)")


def propose_patches(text: Text, hits: Sequence[Hit], behaviour: Behaviour) -> list[Patch]:
    """Patches that deal with every hit in `text`. Raises `Rejected` if one resists."""
    changes: list[tuple[int, int, str]] = []
    for hit in hits:
        start, replacement = hit.start, _rewrite(hit, behaviour)
        if (
            changes
            and not replacement
            and not changes[-1][2]
            and text.value[changes[-1][1] : start].isspace()
        ):
            start = changes.pop()[0]  # neighbouring deletions become one, to share out their whitespace
        changes.append((start, hit.end, replacement))

    patches = []
    for number, (start, end, replacement) in enumerate(changes):
        if not replacement:
            limit = changes[number + 1][0] if number + 1 < len(changes) else len(text.value)
            start, end, replacement = _close_gap(text.value[:limit], start, end)
        patches.append(
            Patch(path=text.path, start=start, quote=text.value[start:end], replacement=replacement)
        )
    return patches


def _rewrite(hit: Hit, behaviour: Behaviour) -> str:
    """The sentence without the behaviour, which it may show more than once; "" if nothing is left."""
    sentence, cue = hit.quote, hit.cue
    while True:
        shorter = remove_clause(sentence, cue)
        if shorter is None:
            raise Rejected("no rule fits the sentence")
        sentence, left = shorter, scan_text(shorter, behaviour, is_reasoning=True).hits
        if not left:
            return sentence
        cue = (left[0].start + left[0].cue[0], left[0].start + left[0].cue[1])


def _close_gap(text: str, start: int, end: int) -> tuple[int, int, str]:
    """Widen a deleted span so that what stood before and after it reads as if it had never been there."""
    if text[end : end + 1] in ("", "\n", "\r") and (bullet := _BULLET_BEFORE.search(text, 0, start)):
        start = bullet.start()
    before = text[len(text[:start].rstrip()) : start]
    after = text[end : len(text) - len(text[end:].lstrip())]
    is_first = not text[:start].strip() or text[:start].rstrip().endswith(">")
    # Of the two gaps, keep the stronger break. The one after an opening tag always stays as it is.
    if not is_first and (
        after.count("\n") > before.count("\n") or not after or text[end + len(after) :][:1] == "<"
    ):
        return start - len(before), end, ""
    was_second_guess = _SECOND_GUESS.match(text, start)
    end += len(after)
    # "Maybe A. Or maybe B." has no use for its "Or" once the first guess is gone.
    if not was_second_guess and (following := _SECOND_GUESS.match(text, end)):
        return start, following.end(), following[1].upper()
    return start, end, ""
