"""The built-in editor: remove a sentence that is only a hit, or just the hit's clause.

It knows some English and nothing about any behaviour. It adds no word, and gives up on a sentence whose
shape it does not know: a clumsy edit would be trained on, while an unresolved row is counted.
"""

from collections.abc import Sequence

from toolkit.data.patches import Patch
from toolkit.data.rows import Text
from toolkit.detection.behaviour import Behaviour
from toolkit.detection.scan import Hit, scan_text
from toolkit.editing.clauses import remove_clause
from toolkit.editing.guards import Rejected, check_length
from toolkit.editing.links import borrowed_subject
from toolkit.editing.splicing import Change, patches_for

NAME = "rules"


def propose_patches(text: Text, hits: Sequence[Hit], behaviour: Behaviour) -> list[Patch]:
    """Patches that deal with every hit in `text`. Raises `Rejected` if one resists."""
    return patches_for(text, as_changes(text, hits, [_rewrite(hit, behaviour) for hit in hits]))


def as_changes(text: Text, hits: Sequence[Hit], wordings: Sequence[str]) -> list[Change]:
    """Each hit's new wording in its place. A deleted sentence passes on a subject that it shared."""
    changes = []
    for hit, new, following in zip(hits, wordings, [*hits[1:], None], strict=True):
        borrowed = None if new else borrowed_subject(text.value, hit.start, hit.start + hit.cue[0], hit.end)
        if borrowed and not (following and following.start < borrowed[0]):
            changes.append(Change(hit.start, *borrowed))
        else:
            changes.append(Change(hit.start, hit.end, new))
    return changes


def _rewrite(hit: Hit, behaviour: Behaviour) -> str:
    """The sentence without the behaviour, which it may show more than once; "" if nothing is left."""
    check_length(hit)
    sentence, cue = hit.quote, hit.cue
    while True:
        shorter = remove_clause(sentence, cue)
        if shorter is None or len(shorter) >= len(sentence):
            raise Rejected("no rule fits the sentence")
        sentence, left = shorter, scan_text(shorter, behaviour, is_reasoning=True).hits
        if not left:
            return sentence
        cue = (left[0].start + left[0].cue[0], left[0].start + left[0].cue[1])
