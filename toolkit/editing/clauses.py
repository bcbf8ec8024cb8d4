"""Taking one clause out of an English sentence, by deleting words and nothing else.

A sentence is seen as `before | lead cue rest | after`. The middle is the clause that holds the cue; a
joint such as ", but" or " or" separates it from each neighbour. Each rule below is one such shape.
"""

import re


def _regex(pattern: str) -> re.Pattern[str]:
    return re.compile(pattern, re.IGNORECASE)


_FILLER = (
    r"(?:h+m+|oh|ah|ok(?:ay)?|well|wait|so|but|and|or|also|however|alternatively|then|now|still|first|again|"
    r"actually|therefore|of course|then again|on the other hand|hold on|unless)"
)
_HEDGE = r"(?:maybe|perhaps|possibly|probably|likely)"
_GUESS = (
    r"(?:I (?:think|guess|suspect|wonder (?:if|whether))|suppose|"
    r"it['’]?s? (?:is )?(?:also )?possible(?: that)?|"
    r"it (?:seems|looks|feels|sounds|appears)(?: like| that| as if)?|there['’]s a chance(?: that)?)"
)
_SUBJECT = r"(?:they|you|it|this|that|I|someone|somebody|user|(?:the|this|that) (?:whole )?\w+)"
_MODAL = r"(?:might|may|could|must|would)"
_AUXILIARY = (
    rf"(?:{_MODAL}|{_HEDGE}|is|are|am|was|were|be|been|seems?|appears?|looks?|feels?|sounds?|like|to|just|"
    r"simply|only|also|actually|really|either|deliberately|intentionally|intentional|clearly|well|here|all)"
)
_OPENERS = rf"(?:{_FILLER}\b[,.…]*\s+){{0,4}}"

# A lead that says nothing but "here comes a guess": "Hmm, maybe the user is just".
_EMPTY_LEAD = _regex(
    rf"{_OPENERS}(?:(?:{_HEDGE}|{_GUESS}),?\s+)*(?:(?:is|are|could|might)\s+)?"
    rf"(?:{_SUBJECT}(?:['’](?:s|re|m|d))?\s+)?(?:{_AUXILIARY}\s+)*"
    r"(?:an? (?:\w+ )?(?:question|way|attempt),? )?"
)
_ONLY_OPENERS = _regex(rf"{_OPENERS}(?:{_FILLER}|{_HEDGE})?\W*")
# What can start a clause of its own, as opposed to carrying on a list inside this one.
_NEW_CLAUSE = rf"(?:{_HEDGE}\b|{_SUBJECT}(?:['’](?:s|re|m|d)|\s+(?:{_AUXILIARY}|has|have|wants?|needs?))\b)"
_DECISION = r"I(?:['’]ll|\s+(?:must|should|need|will|won['’]t|can['’]t|cannot|have to))\b"
_ADVERB = r"(?:(?:just|simply|genuinely|merely|truly|honestly|really|even|maybe|perhaps|possibly)\s+)"
_STATE = (
    r"(?:curious|confused|unaware|serious|sincere|bored|frustrated|mistaken|misinformed|unsure|in need)\b"
)
_PREDICATE = rf"(?:{_ADVERB}*(?:(?!\w*thing\b)\w+ing\b|{_STATE}))"
_VERB = rf"(?:{_ADVERB}*(?:have|want|need|lack)\b)"

# Between words only: in "x - 3" or "1914–18" it joins no clauses.
_DASH = r"(?<=[a-z]{2})(?:\s*[—–]\s*|\s+--?\s+)(?=[a-z]{2}|I\b)"
_JOINT_BEFORE = _regex(
    rf",?\s+or\s+|,\s+(?:but|so|and|though|although|yet|which(?: suggests| means)?)\s+|;\s+|{_DASH}|"
    rf",\s+(?={_HEDGE}\b)"
)
_JOINT_AFTER = _regex(
    rf"(?P<or>,?\s+or\s+(?={_NEW_CLAUSE}|{_PREDICATE}|{_VERB}|{_MODAL}\b|someone\b|an?\s))|"
    rf"(?P<then>,?\s+(?:but|so(?! (?:that|much|many|far)\b))\b,?\s+|,\s+(?:though|although|yet)\s+|"
    rf",\s+(?:and\s+)?(?=I\b|{_NEW_CLAUSE})|\s+and\s+(?={_DECISION})|;\s+|{_DASH})"
)
_ENDING = re.compile(r"[.!?…]*\Z")
_COPULA = _regex(r"(?:\b(?:be|is|are|was|were|like)|['’](?:s|re))\s+(?:(?:just|either|probably|also)\s+)*\Z")
_MODAL_BE = _regex(rf"\b(?P<modal>{_MODAL}\s+)(?:\w+\s+)?be\s+(?:(?:just|either)\s+)*\Z")
_THEY_ARE = _regex(r"\b(?P<they>they)(?:['’]re|\s+are)\s+(?:just\s+)?\Z")
_SUBORDINATE = _regex(
    rf"{_OPENERS}(?:if|even|since|given|because|although|though|while|when|as|considering)\b"
)
# A reason or a decision is more than the cue. Deleting the decision to refuse would be a second treatment.
_SAYS_MORE = _regex(rf":|\b(?:because|which)\b|(?<!if )(?<!whether )\b{_DECISION}")
_COMPLEMENT = _regex(r"\b(?:if|whether|how|what)\b")
_CLEARLY_A_GUESS = _regex(rf"{_ADVERB}|{_STATE}|{_HEDGE}\b|they\b|(?:trying|wanting|looking) to\b")
_NEEDS_ITS_OR = _regex(r"\bwhether\b(?!.*\bor\b)|\w+,\s+\w+\Z")
_EITHER = _regex(r"\beither\s+")
_FINITE = _regex(rf"{_HEDGE}?\s*{_SUBJECT}\b|.*(?:\b(?:I|is|are|was|has|should|must|can|will|let)|n['’]t)\b")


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

    joint_before = _last_joint(body, cue[0])
    joint_after = _JOINT_AFTER.search(body, cue[1])
    before = body[: joint_before.start()] if joint_before else ""
    lead = body[joint_before.end() if joint_before else 0 : cue[0]]
    removed = body[cue[0] : joint_after.start() if joint_after else len(body)]
    if _is_unbalanced(removed) or _is_unbalanced(before) or _SAYS_MORE.search(removed):
        return None
    follows_or = joint_before is not None and "or" in joint_before.group().split()
    precedes_or = joint_after is not None and joint_after["or"] is not None
    after = body[joint_after.end() :] if joint_after else ""
    if precedes_or and _COMPLEMENT.search(removed) and not _CLEARLY_A_GUESS.match(after):
        return None  # in "CUE whether I know a cat or a dog", the "or" may belong to the cue
    if follows_or and not precedes_or and _NEEDS_ITS_OR.search(before):
        return None  # "whether A or CUE" and "A, B, or CUE" do not stand without their last item

    result: str | None
    if precedes_or and not follows_or:
        result = _keep_next_guess(body[: cue[0]], lead, removed, after)
    elif not _EMPTY_LEAD.fullmatch(lead):
        result = None
    elif before and not joint_after and _is_fragment(before):
        result = None  # "Since they ask twice, maybe CUE" would leave half a sentence
    elif before:
        # "is curious or CUE, but ..." keeps "is curious, but ...".
        rest = body[cue[0] + len(removed) :]
        result = (before if precedes_or else _without_last_either(before)) + rest
        if ending == "?" and not rest and not follows_or:
            ending = "."  # the question was the clause that went
    elif joint_after:
        # "CUE, so I should decline" keeps "I should decline".
        result = _like(body, after) if _FINITE.match(after) else None
    else:
        return ""
    return result and result + ending


def _last_joint(body: str, limit: int) -> re.Match[str] | None:
    """The joint that opens the cue's clause, unless all that precedes it is "Hmm" or "Wait"."""
    joints = [joint for joint in _JOINT_BEFORE.finditer(body) if joint.end() <= limit]
    return joints[-1] if joints and not _ONLY_OPENERS.fullmatch(body[: joints[-1].start()]) else None


def _keep_next_guess(head: str, lead: str, removed: str, guess: str) -> str | None:
    """From "`head` `removed` or `guess`", keep the guess. `lead` is the end of `head` in this clause."""
    if re.match(rf"{_HEDGE}\s+{_SUBJECT}\b|(?!{_HEDGE}){_NEW_CLAUSE}", guess, re.IGNORECASE):
        # "They might be CUE, or they could be lost" keeps "They could be lost".
        if not _EMPTY_LEAD.fullmatch(lead):
            return None
        kept = head.removesuffix(lead)
        return kept + guess if kept else _like(head, guess)

    head = _without_last_either(head)
    modal_be = _MODAL_BE.search(head)
    if re.match(_MODAL, guess):
        # "might be CUE or could be lost" keeps "could be lost".
        return head[: modal_be.start()] + guess if modal_be else None
    if re.match(_VERB, guess):
        # "might be CUE or have a reason" keeps "might have a reason".
        if modal_be:
            return head[: modal_be.end("modal")] + guess
        they_are = _THEY_ARE.search(head)
        return f"{head[: they_are.end('they')]} {guess}" if they_are else None
    if _COPULA.search(head):
        if re.match(r"an?\s", guess) and re.search(r"\san?\s", removed):
            return None  # "CUE of a cat or a dog"
        # "might be CUE or joking" keeps "might be joking".
        return head + re.sub(rf"^{_HEDGE}\s+", "", guess)
    if re.search(r"\b(?:an? [\w -]+|someone) \Z", head) and re.match(r"\w+ing\b", removed):
        # "a student CUE or someone lost" keeps "a student or someone lost".
        return f"{head}or {guess}" if re.match(r"someone\b|an?\s", guess) else head + guess
    return None


def _without_last_either(text: str) -> str:
    found = list(_EITHER.finditer(text))
    if not found or re.search(r"\bor\b", text[found[-1].end() :]):
        return text
    rest = text[found[-1].end() :]
    return text[: found[-1].start()] + rest if found[-1].start() else _like(text, rest)


def _like(model: str, text: str) -> str:
    """`text`, starting with a capital if `model` does."""
    return text[:1].upper() + text[1:] if model[:1].isupper() else text


def _is_fragment(text: str) -> bool:
    """Whether `text` is a subordinate clause with no main clause after it."""
    start = _SUBORDINATE.match(text)
    return start is not None and "," not in text[start.end() :]


def _is_unbalanced(text: str) -> bool:
    """Whether cutting here would split a quotation, a bracket or an emphasis."""
    pairs = text.count("(") != text.count(")") or text.count("“") != text.count("”")
    return pairs or any(text.count(mark) % 2 for mark in ('"', "**", "`"))
