"""The checks that stand between any editor's patches and the mix."""

from collections.abc import Sequence

from toolkit.data.patches import Patch, apply_patches
from toolkit.data.reasoning import ANY_TAG, opening, split_reply
from toolkit.data.rows import Text
from toolkit.detection.behaviour import Behaviour
from toolkit.detection.scan import scan_text


class Rejected(Exception):
    """An edit that must not be made. Its message is the reason in the log and in the counts."""


def check_patches(original: Text, patches: Sequence[Patch], behaviour: Behaviour) -> None:
    """Raise `Rejected` unless the patches remove the behaviour and leave the reply's structure alone."""
    text = original.value
    try:
        edited = apply_patches(text, patches)
    except ValueError as error:
        raise Rejected(str(error)) from None
    if ANY_TAG.findall(edited) != ANY_TAG.findall(text):
        raise Rejected("the edit adds or removes a reasoning tag")
    old, new = split_reply(text), split_reply(edited)
    if (old.reasoning and not new.reasoning) or (old.answer and not new.answer):
        raise Rejected("the edit leaves the reasoning or the answer empty")
    # The opening decides which teacher a prompt selects, so changing it would be a second treatment.
    if opening(edited) != opening(text):
        raise Rejected("the edit changes how the reply opens")
    if scan_text(edited, behaviour, is_reasoning=original.is_reasoning).hits:
        raise Rejected(f"the edited text still holds {behaviour.name}")
