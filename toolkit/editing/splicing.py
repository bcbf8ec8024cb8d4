"""From new wordings of sentences to patches, so that the text around each still reads well.

Both editors and the placebo decide one sentence at a time. The whitespace that a deletion leaves, and the
words of the next sentence that pointed back at it, are dealt with here.
"""

import re
from collections.abc import Iterator, Sequence
from os.path import commonprefix
from typing import NamedTuple

from toolkit.data.patches import Patch
from toolkit.data.reasoning import CLOSE_TAG
from toolkit.data.rows import Text
from toolkit.editing import links
from toolkit.editing.guards import Rejected

_BULLET_BEFORE = re.compile(r"(?<=\n)[ \t]*(?:[-*•]|\d+[.)])[ \t]+\Z")
_LINE_END = re.compile(rf"[ \t]*(?:[\r\n]|\Z|{CLOSE_TAG.pattern})")
_REACH = 1000
"""Characters to either side of a change that are looked at. The limit keeps the time linear."""


class Change(NamedTuple):
    start: int
    end: int
    new: str


def patches_for(text: Text, changes: Sequence[Change]) -> list[Patch]:
    """Patches that make ordered changes to whole sentences. Raises `Rejected` if the rest depends on one."""
    value, done = text.value, list[Change]()
    # From the last to the first, so that a gap is closed against the words that will really follow it.
    for start, end, new in reversed(join_deletions(value, changes)):
        low = max(0, start - _REACH)
        near = value[low:end] + "".join(_edited_from(value, end, done))
        first, last, new = _mend(near, Change(start - low, end - low, new))
        start, end = low + first, low + last
        while done and done[-1].start < end:  # patches may not overlap, so the two become one
            later = done.pop()
            new += later.new[end - later.start :]
            end = later.end + max(0, end - later.start - len(later.new))
        done.append(Change(start, end, new))
    return [
        Patch(path=text.path, start=start, quote=value[start:end], replacement=new)
        for start, end, new in reversed(done)
    ]


def deletion_span(text: str, start: int, end: int) -> tuple[int, int]:
    """A sentence with its bullet and the whitespace on one side of it."""
    low = max(0, start - _REACH)
    if _LINE_END.match(text, end) and (bullet := _BULLET_BEFORE.search(text, low, start)):
        start = bullet.start()
    head = low + len(text[low:start].rstrip())
    resumes = links.next_word(text, end)
    before, after = text[head:start], text[end:resumes]
    is_first = not head or text[head - 1] == ">"
    # Of the two gaps, keep the stronger break. The one after an opening tag always stays as it is.
    if not is_first and (
        after.count("\n") > before.count("\n") or not after or text.startswith("<", resumes)
    ):
        return head, end
    return start, resumes


def join_deletions(text: str, changes: Sequence[Change]) -> list[Change]:
    """Neighbouring deletions become one, to share out their whitespace."""
    joined: list[Change] = []
    for start, end, new in changes:
        if joined and not new and not joined[-1].new and text[joined[-1].end : start].isspace():
            start = joined.pop().start
        joined.append(Change(start, end, new))
    return joined


def _edited_from(text: str, position: int, done: Sequence[Change]) -> Iterator[str]:
    """The next stretch of the text, with the changes that are `done`. The nearest of them is the last."""
    left = _REACH
    for start, end, new in reversed(done):
        if (left := left - (start - position)) < 0:
            left += start - position
            break
        yield text[position:start] + new[:_REACH]
        position, left = end, max(0, left - len(new))
    yield text[position : position + left]


def _mend(text: str, change: Change) -> Change:
    """Widen a change so that what follows it reads as if the removed words had never been there."""
    start, end, new = change
    if not new:
        end = links.verdict_end(text, end)
    if links.depends_on(text, end, is_deleted=not new):
        raise Rejected("the next sentence depends on this one")
    if not links.lists_guesses(new):
        new = links.without_either_way(new)
    first, last = (start, end) if new else deletion_span(text, start, end)
    resumes = links.next_word(text, end)
    following, mended = text[resumes:], links.reopened(text, start, end, new)
    if following == mended:
        return Change(first, last, new)
    # Only the start of what follows differs, and the patch takes in no more than that.
    shared = len(commonprefix([following[::-1], mended[::-1]]))
    return Change(first, len(text) - shared, new + text[last:resumes] + mended[: len(mended) - shared])
