"""Taking one clause out of an English sentence, without adding a word.

A sentence is seen as `before | lead cue rest | after`. The middle is the clause that holds the cue; a
joint such as ", but" or " or" separates it from each neighbour. Each rule below is one such shape.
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
    GERUND,
    HEDGE,
    MODAL,
    NEW_CLAUSE,
    OPENERS,
    PREDICATE,
    STATE,
    SUBJECT,
    WEIGHTY,
    like,
    regex,
    with_antecedent,
)
from toolkit.editing.leads import is_empty, without_preamble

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
_JOINT_AFTER = regex(
    rf"(?P<or>,?\s+or,?\s+(?={NEW_CLAUSE}|{PREDICATE}|{BARE_VERB}|{FINITE_VERB}|{ADVERB}|{MODAL}\b|"
    rf"{alternatives.INVERTED}|(?:if|whether)\s+(?:they|it|this|the user)\b|someone\b|an?\s|"
    r"(?:get|provoke|cause|make|find|under|\w+ed)\b)|,\s+or\s+(?!(?:if|whether|how|what)\b))|"
    rf"(?P<list>,\s+(?=(?:{PREDICATE}|an?\s)[^,;]*,?\s+or\b))|"
    rf"(?P<reason>,?\s+(?:because(?! of)|since|given that)\s+|,\s+as\s+(?={NEW_CLAUSE}))|"
    rf"(?P<result>,?\s+so(?! (?:that|much|many|far)\b)\b,?\s+|,\s+and\s+(?=I\b|{NEW_CLAUSE})|"
    rf",\s+and\s+(?=the\s[^,]*\b(?:is|are|{MODAL})\b)|\s+and\s+(?=I\b|{DECISION})|"
    r",\s+in which case,?\s+)|"
    rf",?\s+but\b,?\s+|,\s+(?:though|although|yet)\s+|,\s+(?=I\b|{NEW_CLAUSE})|"
    rf";\s+|:\s+(?={NEW_CLAUSE})|{_DASH}"
)
_ENDING = re.compile(r"[.!?…]*\Z")
_ONLY_OPENERS = regex(rf"{OPENERS}(?:{FILLER}|{HEDGE})?\W*")
_HEDGED_OPENING = regex(rf"{OPENERS}(?:maybe|perhaps)\s+")
_SUBORDINATE = regex(rf"(?P<openers>{OPENERS})(?P<word>{_SUBORDINATOR}|given that)\s+")
_WHETHER = regex(
    rf"(?:^{OPENERS}|,\s+(?:(?:but|and|so)\s+)?|(?=regardless of|no matter))"
    r"(?P<concession>(?:regardless of\s+|no matter\s+)?whether\s[^,]*(?:,\s+or\s+)?\Z)"
)
_GIVES_A_FACT = regex(r"since|because|given that|although|though|while")
_CONCESSION = regex(
    r"(?:regardless|either way|in (?:any|either) case|anyway|still|even so|then),?\s+(?!of\b)"
)
_COMPLEMENT = regex(r"\b(?:if|whether|how|what|that)\b")
_CLEARLY_A_GUESS = regex(
    rf"{ADVERB}|{STATE}|{HEDGE}\b|{MODAL}\b|they\b|it's\b|the user\b|made an?\b|"
    r"(?:trying|wanting|looking) to\b"
)
# In "CUE if I know that without a rope, nobody can climb", the comma does not end the clause.
_INNER_COMMA = regex(rf"\bthat,?\s+(?:{_SUBORDINATOR}|even|with|without|despite)\s[^,]*,")
_ONLY_A_COMMENT = regex(rf"that(?:'s|\s+{AUXILIARY})\b[^,;]*")
_GERUND = regex(GERUND)
_ASIDE = regex(r"[,(:]|\b(?:and|because|which)\b")
_DECISION, _WEIGHTY = regex(rf"\b{DECISION}"), regex(WEIGHTY)
_FINITE = regex(
    rf"{HEDGE}?\s*(?:{SUBJECT}|there|here)\b|"
    r".*(?:\b(?:I|is|are|was|has|should|must|can|will|let|need)|n't)\b|"
    r"(?:(?:an?|no|my)\s+(?:\w+\s+){1,3}|\w+(?<!ing)\s+)\w+s\b|(?:best|better|gotta|keep|stay)\b"
)
_VERB = regex(rf"\w+(?:s|ed)\b|{AUXILIARY}\b")
# Too short to be a clause: "The user", "Given that".
_PHRASE = regex(rf"{OPENERS}(?:{SUBJECT}|(?:in|with|for|at|from|given|as|by|after)\s[^,]*|\w+(?: \w+)?)")
_ONLY_ADVERBS = regex(rf"(?:{ADVERB}|{HEDGE}\s+)*")
_HAS_SUBJECT = regex(rf"\b{SUBJECT}\b")
# A cue that only qualifies what stands before it: "a student | testing me", "changed it | to test me".
_MODIFIER = regex(r"(?:just\s+)?to\s|\w+(?:ing|ed)\s|(?:made|built|meant|from|by)\s")
_TAKES_A_MODIFIER = regex(
    rf"(?:\S\s+(?:an?|the|some|extra|irrelevant)\s+(?:(?!{AUXILIARY}\s)[\w\"“”-]+,?\s+){{1,4}}|"
    r"\w(?:ed|ing|w)\s+(?:it|this|that|me)\s+(?:in\s+)?|\b(?:on purpose|intentional|deliberate),?\s+)\Z"
)
_BEFORE_A_MODIFIER = regex(r"[\s,]*(?:\b(?:just|only|in order)\s+)?\Z")


@dataclass(frozen=True)
class _Parts:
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


def remove_clause(sentence: str, cue: tuple[int, int]) -> str | None:
    """The sentence without the clause that holds `cue`: "" if that is all of it, None if no rule fits."""
    ending_match = _ENDING.search(sentence)
    ending = ending_match.group() if ending_match else ""
    body = sentence.removesuffix(ending)

    # An aside in brackets is a small sentence of its own.
    opens, closes = body.rfind("(", 0, cue[0]), body.find(")", cue[0])
    if opens > body.rfind(")", 0, cue[0]) and closes >= 0:
        aside = remove_clause(body[opens + 1 : closes], (cue[0] - opens - 1, cue[1] - opens - 1))
        if aside is None:
            return None
        kept = body[:opens] + f"({aside})" if aside else body[:opens].rstrip()
        whole = kept + body[closes + 1 :]
        return whole + ending if whole.strip() else ""

    parts = _split(body, cue)
    if _is_unbalanced(parts.removed) or _is_unbalanced(parts.before) or _says_more(parts.removed):
        return None
    result = _remove(parts)
    if result and ending == "?" and not parts.follows("or") and not parts.precedes("or", "list"):
        was_the_question = bool(parts.before) and not parts.closer and not _is_question(parts.before)
        ending = "." if was_the_question else ending
    return result and result + ending


def _split(body: str, cue: tuple[int, int]) -> _Parts:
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
    inner = _INNER_COMMA.search(body, cue[1])
    if closer and inner and inner.end() - 1 == closer.start() and closer.group().strip() == ",":
        closer = _JOINT_AFTER.search(body, inner.end())
    # An inserted or a leading clause ends at its comma, whatever comes next.
    comma = re.compile(r",\s+").search(body, cue[1], closer.start() if closer else len(body))
    is_inserted = opener is not None and opener["comma"] and _is_phrase(body[: opener.start()])
    if comma and (is_inserted or _SUBORDINATE.match(lead) or _SUBORDINATE.match(body)):
        closer = comma
    return _Parts(
        before=body[: opener.start()] if opener else "",
        opener=opener,
        lead=lead,
        removed=body[cue[0] : closer.start() if closer else len(body)],
        closer=closer,
        after=body[closer.end() :] if closer else "",
    )


def _remove(parts: _Parts) -> str | None:
    if whether := _WHETHER.search(parts.head):
        return _drop_whether(parts, whether)
    if parts.precedes("or", "list"):
        return _drop_guess(parts) if _ends_the_cue(parts) else None
    if is_empty(parts.lead):
        return _keep_before(parts) if parts.before else _keep_after(parts)
    if (subordinate := _SUBORDINATE.match(parts.lead)) and is_empty(parts.lead[subordinate.end() :]):
        # "Even if CUE, I must decline" keeps "I must decline".
        if not parts.closer:
            return "" if not parts.before and subordinate["word"].lower() == "unless" else None
        kept = parts.head.removesuffix(parts.lead) + subordinate["openers"]
        return _join(kept, parts.head, parts.after)
    if _MODIFIER.match(parts.removed) and _TAKES_A_MODIFIER.search(without_preamble(parts.lead)):
        return _BEFORE_A_MODIFIER.sub("", parts.head, count=1) + parts.rest
    return None


def _ends_the_cue(parts: _Parts) -> bool:
    """Whether the "or" starts another guess. In "CUE whether I know a cat or a dog" it need not."""
    complement = _COMPLEMENT.search(parts.removed)
    if not complement or _CLEARLY_A_GUESS.match(parts.after):
        return True
    return bool(_GERUND.match(parts.after)) and not _GERUND.search(parts.removed, complement.end())


def _drop_guess(parts: _Parts) -> str | None:
    """Remove a guess that others follow."""
    if parts.follows("or") and is_empty(parts.lead) and not _HAS_SUBJECT.search(parts.lead):
        return parts.before + parts.rest
    if parts.follows("comma") and _ONLY_ADVERBS.fullmatch(parts.lead):
        # "lost, CUE, or bored" keeps "lost or bored".
        is_last_pair = parts.precedes("or") and "," not in without_preamble(parts.before)
        return parts.before + (parts.rest.removeprefix(",") if is_last_pair else parts.rest)
    after = parts.after
    if parts.precedes("list") and after.count(",") == 1:
        after = after.replace(", or ", " or ")
    return alternatives.keep_next(parts.head, parts.lead, parts.removed, after)


def _drop_whether(parts: _Parts, whether: re.Match[str]) -> str | None:
    """From "Whether lost or CUE, I must refuse", keep the last clause: the first needs both its halves."""
    second_half, _, main = parts.rest.partition(", ")
    if _WEIGHTY.search(whether.group() + second_half) or re.match(r"or\b", main):
        return None
    kept = parts.head[: whether.start("concession")]
    return _join(kept, parts.head, main) if main else kept.rstrip(", ")


def _keep_before(parts: _Parts) -> str | None:
    """From "is curious or CUE, but ...", keep "is curious, but ..."."""
    before = parts.before
    if parts.follows("or"):
        return alternatives.end_list(before) + parts.rest
    subordinate = _SUBORDINATE.match(before)
    if subordinate and "," not in before[subordinate.end() :]:
        # "Since they ask twice, maybe CUE" keeps "They ask twice".
        if not _GIVES_A_FACT.fullmatch(subordinate["word"]):
            return None
        return like(before, subordinate["openers"] + before[subordinate.end() :]) + parts.rest
    if _is_phrase(before):
        # "The user, perhaps CUE, asks" keeps "The user asks".
        is_inserted = parts.closer and _ONLY_ADVERBS.fullmatch(parts.lead) and _VERB.match(parts.after)
        return f"{before} {parts.after}" if is_inserted else None
    if parts.precedes("reason") and parts.opener:
        # The reason was one for the guess, and would pass for one for `before`.
        return f"{before}; {parts.after}"
    return before + parts.rest


def _keep_after(parts: _Parts) -> str | None:
    """From "CUE, so I should decline", keep "I should decline"."""
    if not parts.closer:
        return ""
    # In "CUE, but that is unlikely", "that" would be left with nothing to point at.
    if (
        _ONLY_A_COMMENT.fullmatch(parts.after)
        and not parts.precedes("reason")
        and not _WEIGHTY.search(parts.after)
    ):
        return ""
    # What follows from a guess is a guess too: "Maybe CUE, so it is zero" keeps "Maybe it is zero".
    hedged = _HEDGED_OPENING.match(parts.lead)
    stays_a_guess = parts.precedes("result") and not re.search(rf"\b(?:I|{HEDGE}|{MODAL})\b", parts.after)
    kept = hedged.group() if hedged and stays_a_guess and not _WEIGHTY.search(parts.after) else ""
    return _join(kept, parts.lead or parts.removed, with_antecedent(parts.after, parts.lead))


def _join(kept: str, model: str, clause: str) -> str | None:
    """`kept` and then `clause`, which must be able to stand by itself."""
    if concession := _CONCESSION.match(clause):
        clause = clause[concession.end() :]
    if not _FINITE.match(clause):
        return None
    return kept + clause if kept else like(model, clause)


def _says_more(removed: str) -> bool:
    """Whether a reason or a decision would go with the cue. In "CUE if I must obey" they are part of it."""
    if removed.endswith(":") or re.search(r"\bbecause\b", removed):
        return True
    complement = _COMPLEMENT.search(removed)
    if _DECISION.search(removed, 1, complement.start() if complement else len(removed)):
        return True
    inner = _INNER_COMMA.search(removed)
    aside = _ASIDE.search(removed, inner.end() if inner else 0)
    return bool(aside and _WEIGHTY.search(removed, aside.start()))


def _is_phrase(text: str) -> bool:
    return bool(_PHRASE.fullmatch(text)) and not re.search(r"['’](?:s|re|m)\b|\b(?:is|are)\b", text)


def _is_question(text: str) -> bool:
    return bool(re.match(rf"{OPENERS}(?:why|what|how|who|{alternatives.INVERTED})", text, re.IGNORECASE))


def _is_unbalanced(text: str) -> bool:
    """Whether cutting here would split a quotation, a bracket or an emphasis."""
    pairs = text.count("(") != text.count(")") or text.count("“") != text.count("”")
    return pairs or any(text.count(mark) % 2 for mark in ('"', "**", "`"))
