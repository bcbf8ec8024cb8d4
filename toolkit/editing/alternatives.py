"""Taking one guess out of a row of guesses, so that the others still fit the words that they shared."""

import re

from toolkit.editing.english import (
    ADVERB,
    BARE_VERB,
    FINITE_VERB,
    HEDGE,
    MODAL,
    NEW_CLAUSE,
    OPENERS,
    PREDICATE,
    SUBJECT,
    like,
    regex,
    with_antecedent,
)
from toolkit.editing.leads import is_empty

INVERTED = rf"(?:is|are|do|does|did|could)\s+(?:{SUBJECT}|there)\b"

_CLAUSE = regex(rf"{HEDGE}\s+(?:{SUBJECT}|there)\b|(?!{HEDGE}){NEW_CLAUSE}|{INVERTED}")
_OPENERS = regex(OPENERS)
_FIRST_HEDGE = regex(rf"{OPENERS}(?:maybe|perhaps)\s+")
_HEDGE = regex(rf"\b(?:{HEDGE}|{MODAL}|if|whether|possible)\b")
_LEADING_HEDGE = regex(rf"^{HEDGE}\s+")
_MODAL_GUESS = regex(rf"{ADVERB}*{MODAL}\b")
_BARE_VERB, _FINITE_VERB, _PREDICATE = regex(BARE_VERB), regex(FINITE_VERB), regex(PREDICATE)
_SLACK = r"(?:(?:just|simply|either|probably|likely|also)\s+)*"
_COPULA = regex(rf"(?:\b(?:be|is|are|was|were|like|(?:is|are) {SUBJECT})|'(?:s|re))\s+{_SLACK}\Z")
_MODAL_BE = regex(rf"\b(?P<modal>{MODAL}\s+)(?:\w+\s+)?be\s+{_SLACK}\Z")
_OWN_VERB = regex(rf"(?:'(?:s|re)|\s+(?:is|are|seems to be|{MODAL}\s+(?:\w+\s+)?be))?\s+{_SLACK}\Z")
_THEY = regex(r"\bthey\Z")
_INFINITIVE = regex(r"(?:trying|wants?|wanting|looking|attempting|designed|meant) to\s+")
_EITHER = regex(r"\beither\s+")
_LAST_COMMA = regex(rf",\s+(?=(?:{PREDICATE}|an?\s|someone\b)[^,]*\Z|\w+\Z)")
_OPENS_CLAUSE = regex(rf"{OPENERS}(?:{HEDGE}|\w+ly)?")


def keep_next(head: str, lead: str, removed: str, guess: str) -> str | None:
    """From "`head` `removed` or `guess`", keep the guess. `lead` is the end of `head` in this clause."""
    if _CLAUSE.match(guess):
        # "They might be CUE, or they could be lost" keeps "They could be lost".
        if not is_empty(_EITHER.sub("", lead)):
            return None
        guess = with_antecedent(guess, lead)
        opening = _FIRST_HEDGE.match(lead) if not _HEDGE.search(guess.split(",")[0]) else None
        opening = opening or _OPENERS.match(lead)
        kept = head.removesuffix(lead) + (opening.group() if opening else "")
        return kept + guess if kept else like(head, guess)
    if asks := re.match(r"(?:if|whether)\s+", guess):
        # "I wonder if they are CUE or if they are lost" keeps "I wonder if they are lost".
        first = head.rfind(asks.group())
        return head[:first] + guess if first >= 0 else None

    head = without_last_either(head)
    own_verb = _OWN_VERB.search(head)
    subject = head[: own_verb.start()] if own_verb else ""
    if _MODAL_GUESS.match(guess):
        # "might be CUE or could be lost" keeps "could be lost".
        return f"{subject} {guess}" if subject else None
    if _BARE_VERB.match(guess):
        # "might be CUE or have a reason" keeps "might have a reason".
        if modal_be := _MODAL_BE.search(head):
            return head[: modal_be.end("modal")] + guess
        return f"{subject} {guess}" if _THEY.search(subject) else None
    if _FINITE_VERB.match(guess):
        # "Maybe the user is CUE or wants help" keeps "Maybe the user wants help".
        return f"{subject} {guess}" if subject and is_empty(lead) else None
    if (infinitive := _INFINITIVE.match(removed)) and not re.match(rf"{PREDICATE}|an?\s", guess):
        # "trying to CUE or get a laugh" keeps "trying to get a laugh".
        return head + infinitive.group() + guess
    if _COPULA.search(head) or (is_empty(lead) and _PREDICATE.match(guess)):
        if re.match(r"an?\s", guess) and re.search(r"(?<!part of)\san?\s", removed):
            return None  # "CUE of a cat or a dog"
        # "might be CUE or joking" keeps "might be joking".
        guess = _LEADING_HEDGE.sub("", guess)
        if head.endswith("just ") and guess.startswith("just "):
            guess = guess.removeprefix("just ")
        return head + guess if head else like(removed, guess)
    if re.search(r"\b(?:an? [\w -]+|someone) \Z", head) and re.match(r"\w+ing\b", removed):
        # "a student CUE or someone lost" keeps "a student or someone lost".
        return f"{head}or {guess}" if re.match(r"someone\b|an?\s", guess) else head + guess
    return None


def end_list(text: str) -> str:
    """`text` as a whole row of guesses, now that the last is gone: "lost, bored" becomes "lost or bored"."""
    comma = _LAST_COMMA.search(text)
    if comma and " or " not in text[comma.end() :] and not _OPENS_CLAUSE.fullmatch(text[: comma.start()]):
        return f"{text[: comma.start()]} or {text[comma.end() :]}"
    return without_last_either(text)


def without_last_either(text: str) -> str:
    found = [either for either in _EITHER.finditer(text) if not text.startswith("way", either.end())]
    if not found or re.search(r"\bor\b", text[found[-1].end() :]):
        return text
    rest = text[found[-1].end() :]
    return text[: found[-1].start()] + rest if found[-1].start() else like(text, rest)
