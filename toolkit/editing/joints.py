"""Finding the clause of an English sentence that holds a cue.

A sentence is seen as `before | lead cue rest | after`. The middle is the clause that holds the cue; a
joint such as ", but" or " or" separates it from each neighbour.
"""

import re
from dataclasses import dataclass

from toolkit.editing import alternatives
from toolkit.editing.english import (
    ADVERB,
    AUXILIARY,
    BARE_VERB,
    DECISION,
    FILLER,
    FINITE_VERB,
    HEDGE,
    MODAL,
    NEW_CLAUSE,
    OPENERS,
    PREDICATE,
    SUBJECT,
    regex,
)
from toolkit.editing.leads import is_empty

# Between words only: in "x - 3" or "1914–18" it joins no clauses.
_DASH = r"(?<=[a-z\"”)]{2})(?:\s*[—–]\s*|\s+--?\s+)(?=[a-z]{2}|I\b)"
_SUBORDINATOR = (
    r"(?:even (?:if|when|though)|if|when|whether|unless|since|because|although|though|while|in case|"
    r"as(?= the user| they| this))"
)
_JOINT_BEFORE = regex(
    r"(?P<or>,?\s+or,?\s+)|"
    r",?\s+(?:but|so|and|though|although|yet|rather than|even (?:if|when|though)|unless|in case|because|"
    r"since|(?:regardless of|no matter) if)\s+|"
    rf",\s+(?:which|as|if)\s+|\s+(?:where|(?:that|who)(?= {AUXILIARY}\b))\s+|[;:]\s+|{_DASH}|(?P<comma>,\s+)"
)
NEXT_GUESS = regex(rf"\bor,?\s+(?:{NEW_CLAUSE}|{PREDICATE}|{BARE_VERB}|{ADVERB}|{MODAL}\b|someone\b|an?\s)")
_JOINT_AFTER = regex(
    rf"(?P<or>,?\s+or,?\s+(?={NEW_CLAUSE}|{PREDICATE}|{BARE_VERB}|{FINITE_VERB}|{ADVERB}|{MODAL}\b|"
    rf"{alternatives.INVERTED}|(?:if|whether)\s+(?:they|it|this|the user)\b|someone\b|an?\s|"
    r"(?:get|provoke|cause|make|find|under|\w+ed)\b)|,\s+or\s+(?!(?:if|whether|how|what)\b))|"
    rf"(?P<list>,\s+(?=(?:{PREDICATE}|an?\s)(?:(?!\b(?:{MODAL}|can|will|is|are)\b)[^,;])*,?\s+or\b))|"
    rf"(?P<reason>,?\s+(?:because(?! of)|since|given that)\s+|,\s+as\s+(?={NEW_CLAUSE}))|"
    rf"(?P<result>,?\s+so(?! (?:that|much|many|far)\b)\b,?\s+|,\s+and\s+(?=I\b|{NEW_CLAUSE})|"
    rf",\s+and\s+(?=the\s[^,]*\b(?:is|are|{MODAL})\b)|\s+and\s+(?=I\b|{DECISION})|"
    r",\s+in which case,?\s+)|"
    rf",?\s+but\b,?\s+|,\s+(?:though|although|yet)\s+|,\s+(?=I\b|{NEW_CLAUSE})|"
    rf";\s+|:\s+(?={NEW_CLAUSE})|{_DASH}"
)
_ONLY_OPENERS = regex(rf"{OPENERS}(?:{FILLER}|{HEDGE})?\W*")
SUBORDINATE = regex(rf"(?P<openers>{OPENERS})(?P<word>{_SUBORDINATOR}|given that)\s+")
# In "CUE if I know that without a rope, nobody can climb", the comma does not end the clause.
INNER_COMMA = regex(rf"\bthat,?\s+(?:{_SUBORDINATOR}|even|with|without|despite)\s[^,]*,")
# Too short to be a clause: "The user", "Given that".
_PHRASE = regex(rf"{OPENERS}(?:{SUBJECT}|(?:in|with|for|at|from|given|as|by|after)\s[^,]*|\w+(?: \w+)?)")


@dataclass(frozen=True)
class Parts:
    before: str
    opener: re.Match[str] | None
    """The joint after `before`."""
    lead: str
    removed: str
    """From the cue to the end of its clause."""
    closer: re.Match[str] | None
    """The joint before `after`."""
    after: str

    @property
    def head(self) -> str:
        return self.before + (self.opener.group() if self.opener else "") + self.lead

    @property
    def rest(self) -> str:
        return self.closer.group() + self.after if self.closer else ""

    def follows(self, joint: str) -> bool:
        return self.opener is not None and self.opener.lastgroup == joint

    def precedes(self, *joints: str) -> bool:
        return self.closer is not None and self.closer.lastgroup in joints


def split_at_cue(body: str, cue: tuple[int, int]) -> Parts:
    """The clause starts as early as it can without taking in words that say something."""
    joints = [
        joint
        for joint in _JOINT_BEFORE.finditer(body)
        if joint.end() <= cue[0] and not _ONLY_OPENERS.fullmatch(body[: joint.start()])
    ]
    opener = None
    if not is_empty(body[: cue[0]]):
        fitting = (joint for joint in joints if is_empty(body[joint.end() : cue[0]]))
        opener = next(fitting, joints[-1] if joints else None)
    start = opener.end() if opener else 0
    lead = body[start : cue[0]]

    closer = _JOINT_AFTER.search(body, cue[1])
    inner = INNER_COMMA.search(body, cue[1])
    if closer and inner and inner.end() - 1 == closer.start() and closer.group().strip() == ",":
        closer = _JOINT_AFTER.search(body, inner.end())
    # In "Even if CUE, posting it hurts or offends people", no comma is left to start the main clause.
    is_leading = SUBORDINATE.match(lead) or SUBORDINATE.match(body)
    if closer and closer["list"] and is_leading and "," not in body[closer.end() :].replace(", or ", " "):
        closer = None
    # An inserted or a leading clause ends at its comma, whatever comes next.
    comma = re.compile(r",\s+").search(body, cue[1], closer.start() if closer else len(body))
    is_inserted = opener is not None and opener["comma"] and is_phrase(body[: opener.start()])
    if comma and (is_inserted or is_leading):
        closer = comma
    return Parts(
        before=body[: opener.start()] if opener else "",
        opener=opener,
        lead=lead,
        removed=body[cue[0] : closer.start() if closer else len(body)],
        closer=closer,
        after=body[closer.end() :] if closer else "",
    )


def is_phrase(text: str) -> bool:
    return bool(_PHRASE.fullmatch(text)) and not re.search(r"['’](?:s|re|m)\b|\b(?:is|are)\b", text)
