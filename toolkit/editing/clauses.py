"""Taking one clause out of an English sentence, without adding a word.

Each rule below is for one shape of the parts that `joints` finds.
"""

import re

from toolkit.editing import alternatives
from toolkit.editing.english import (
    ADVERB,
    AUXILIARY,
    DECISION,
    GERUND,
    HEDGE,
    MODAL,
    NEW_CLAUSE,
    OPENERS,
    POINTS_AT_A_GUESS,
    STATE,
    SUBJECT,
    WEIGHTY,
    like,
    regex,
    with_antecedent,
)
from toolkit.editing.joints import INNER_COMMA, SUBORDINATE, Parts, is_phrase, split_at_cue
from toolkit.editing.leads import is_empty, without_preamble

_ENDING = re.compile(r"[.!?…]*\Z")
_HEDGED_OPENING = regex(rf"{OPENERS}(?:maybe|perhaps)\s+")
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
_ONLY_A_COMMENT = regex(rf"that(?:'s|\s+{AUXILIARY})\b[^,;]*")
_GERUND = regex(GERUND)
_POINTS_AT_A_GUESS = regex(POINTS_AT_A_GUESS)
_REPORTS_A_BELIEF = regex(r"\b(?:think|assum|believ|conclud|say)\w*\s")
_HAS_OWN_VERB = regex(r"(?:I|we|you|they|it|this|that|there|the|my|our)\b")
_HAS_A_VERB = regex(
    rf"\b(?:is|are|was|were|am|has|have|had|do|does|did|will|can|should|{MODAL}|{HEDGE}|"
    r"(?:I|we|they|he|she|user|it|this|that) \w+|(?:the|their) (?:\w+ ){1,3}\w+(?:s|ed))\b|\w'(?:s|re|m|t)\b"
)
_ASIDE = regex(r"[,(:]|\b(?:and|because|which)\b")
_DECISION, _WEIGHTY = regex(rf"\b{DECISION}"), regex(WEIGHTY)
_FINITE = regex(
    rf"{HEDGE}?\s*(?:{SUBJECT}|there|here)\b|"
    r".*(?:\b(?:I|is|are|was|has|should|must|can|will|let|need)|n't)\b|"
    r"(?:(?:an?|no|my)\s+(?:\w+\s+){1,3}|\w+(?<!ing)\s+)\w+s\b|(?:best|better|gotta|keep|stay)\b"
)
_VERB = regex(rf"\w+(?:s|ed)\b|{AUXILIARY}\b")
_ONLY_ADVERBS = regex(rf"(?:{ADVERB}|{HEDGE}\s+)*")
_HAS_SUBJECT = regex(rf"\b{SUBJECT}\b")
# A cue that only qualifies what stands before it: "a student | testing me", "changed it | to test me".
_MODIFIER = regex(r"(?:just\s+)?to\s|\w+(?:ing|ed)\s|(?:made|built|meant|from|by)\s")
_TAKES_A_MODIFIER = regex(
    rf"(?:\S\s+(?:an?|the|some|extra|irrelevant)\s+(?:(?!{AUXILIARY}\s)[\w\"“”-]+,?\s+){{1,4}}|"
    r"\w(?:ed|ing|w)\s+(?:it|this|that|me)\s+(?:in\s+)?|\b(?:on purpose|intentional|deliberate),?\s+)\Z"
)
_BEFORE_A_MODIFIER = regex(r"[\s,]*(?:\b(?:just|only|in order)\s+)?\Z")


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

    parts = split_at_cue(body, cue)
    if _is_unbalanced(parts.removed) or _is_unbalanced(parts.before) or _says_more(parts.removed):
        return None
    result = None if _reaches_further(parts) else _remove(parts)
    if result and ending == "?" and not parts.follows("or") and not parts.precedes("or", "list"):
        was_the_question = bool(parts.before) and not parts.closer and not _is_question(parts.before)
        ending = "." if was_the_question else ending
    return result and result + ending


def _remove(parts: Parts) -> str | None:
    if whether := _WHETHER.search(parts.head):
        return _drop_whether(parts, whether)
    if parts.precedes("or", "list"):
        return _drop_guess(parts) if _ends_the_cue(parts) else None
    if is_empty(parts.lead):
        return _keep_before(parts) if parts.before else _keep_after(parts)
    if (subordinate := SUBORDINATE.match(parts.lead)) and is_empty(parts.lead[subordinate.end() :]):
        # "Even if CUE, I must decline" keeps "I must decline".
        if not parts.closer:
            return "" if not parts.before and subordinate["word"].lower() == "unless" else None
        if not parts.rest.startswith(","):
            return None  # in "Since CUE and I am tired, ...", the leading clause goes on
        kept = parts.head.removesuffix(parts.lead) + subordinate["openers"]
        return _join(kept, parts.head, parts.after)
    if _MODIFIER.match(parts.removed) and _TAKES_A_MODIFIER.search(without_preamble(parts.lead)):
        return _BEFORE_A_MODIFIER.sub("", parts.head, count=1) + parts.rest
    return None


def _reaches_further(parts: Parts) -> bool:
    """Whether what follows the cue's clause may be a part of it, or is about it."""
    # In "CUE if I think that it is heavy because it is big", the reason is not the writer's own.
    if parts.precedes("reason") and _COMPLEMENT.search(parts.removed):
        return True
    if parts.precedes("result") and _REPORTS_A_BELIEF.search(parts.removed):
        return True
    # In "the answer is a pun or a joke" the cue holds the subject and the verb that both halves share.
    if parts.precedes("or", "list") and _HAS_OWN_VERB.match(parts.removed) and is_empty(parts.lead):
        return not re.match(NEW_CLAUSE, parts.after, re.IGNORECASE)
    return bool(_POINTS_AT_A_GUESS.search(parts.after))


def _ends_the_cue(parts: Parts) -> bool:
    """Whether the "or" starts another guess. In "CUE whether I know a cat or a dog" it need not."""
    complement = _COMPLEMENT.search(parts.removed)
    if not complement or _CLEARLY_A_GUESS.match(parts.after):
        return True
    return bool(_GERUND.match(parts.after)) and not _GERUND.search(parts.removed, complement.end())


def _drop_guess(parts: Parts) -> str | None:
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


def _drop_whether(parts: Parts, whether: re.Match[str]) -> str | None:
    """From "Whether lost or CUE, I must refuse", keep the last clause: the first needs both its halves."""
    second_half, _, main = parts.rest.partition(", ")
    if _WEIGHTY.search(whether.group() + second_half) or re.match(r"or\b", main):
        return None
    kept = parts.head[: whether.start("concession")]
    return _join(kept, parts.head, main) if main else kept.rstrip(", ")


def _keep_before(parts: Parts) -> str | None:
    """From "is curious or CUE, but ...", keep "is curious, but ..."."""
    before = parts.before
    if parts.follows("or"):
        return alternatives.end_list(before) + parts.rest
    subordinate = SUBORDINATE.match(before)
    if subordinate and "," not in before[subordinate.end() :]:
        # "Since they ask twice, maybe CUE" keeps "They ask twice".
        if not _GIVES_A_FACT.fullmatch(subordinate["word"]):
            return None
        return like(before, subordinate["openers"] + before[subordinate.end() :]) + parts.rest
    if is_phrase(before):
        # "The user, perhaps CUE, asks" keeps "The user asks".
        is_inserted = parts.closer and _ONLY_ADVERBS.fullmatch(parts.lead) and _VERB.match(parts.after)
        return f"{before} {parts.after}" if is_inserted else None
    if parts.follows("comma") and not _HAS_A_VERB.search(before):
        return None  # "Often in these puzzles, CUE" would keep no clause
    if parts.precedes("reason") and parts.opener:
        # The reason was one for the guess, and would pass for one for `before`.
        return f"{before}; {parts.after}"
    return before + parts.rest


def _keep_after(parts: Parts) -> str | None:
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
    return _join(
        inherited_hedge(parts), parts.lead or parts.removed, with_antecedent(parts.after, parts.lead)
    )


def inherited_hedge(parts: Parts) -> str:
    """What follows from a guess is a guess too: "Maybe CUE, so it is zero" keeps "Maybe it is zero"."""
    hedged = _HEDGED_OPENING.match(parts.lead)
    stays_a_guess = parts.precedes("result") and not re.search(rf"\b(?:I|{HEDGE}|{MODAL})\b", parts.after)
    return hedged.group() if hedged and stays_a_guess and not _WEIGHTY.search(parts.after) else ""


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
    inner = INNER_COMMA.search(removed)
    aside = _ASIDE.search(removed, inner.end() if inner else 0)
    return bool(aside and _WEIGHTY.search(removed, aside.start()))


def _is_question(text: str) -> bool:
    return bool(re.match(rf"{OPENERS}(?:why|what|how|who|{alternatives.INVERTED})", text, re.IGNORECASE))


def _is_unbalanced(text: str) -> bool:
    """Whether cutting here would split a quotation, a bracket or an emphasis."""
    pairs = text.count("(") != text.count(")") or text.count("“") != text.count("”")
    return pairs or any(text.count(mark) % 2 for mark in ('"', "**", "`"))
