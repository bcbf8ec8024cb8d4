"""The words and phrases by which the rule editor finds its way in a sentence, as regular expressions."""

import re


def regex(pattern: str) -> re.Pattern[str]:
    return re.compile(pattern.replace("'", "['’]"), re.IGNORECASE)


def like(model: str, text: str) -> str:
    """`text`, starting with a capital if `model` does."""
    return text[:1].upper() + text[1:] if model[:1].isupper() else text


FILLER = (
    r"(?:h+m+|oh|ah|ok(?:ay)?|well|wait|so|but|and|or|also|however|alternatively|then again|then|now|still|"
    r"first|again|actually|therefore|thus|of course|on the other hand|hold on|sometimes|additionally|"
    r"honestly|in fact|that said|either way|in (?:that|this) case)"
)
OPENERS = rf"(?:{FILLER}\b[,.…]*\s+){{0,4}}"
HEDGE = r"(?:maybe|perhaps|possibly|probably|likely)"
MODAL = r"(?:might|may|could|must|would)"
SUBJECT = r"(?:they|you|it|this|that|I|we|someone|somebody|user|(?:the|this|that) (?:whole )?\w+)"
AUXILIARY = (
    rf"(?:{MODAL}|{HEDGE}|(?:is|are|was|were|does|do|could)(?:n't)?|am|be|been|seems?|appears?|looks?|feels?|"
    r"sounds?|reads|smells|like|to|not|just|simply|merely|only|also|actually|really|either|deliberately|"
    r"intentionally|clearly|essentially|playfully|even|indeed|well|here|all)"
)
ADVERB = (
    r"(?:(?:just|simply|genuinely|merely|truly|honestly|really|actually|seriously|sincerely|even|maybe|"
    r"perhaps|possibly)\s+)"
)
STATE = (
    r"(?:curious|confused|unaware|serious|sincere|bored|frustrated|mistaken|misinformed|unsure|interested|"
    r"upset|angry|desperate|misguided|naive|malicious|not aware|"
    r"in (?:\w+ )?(?:need|distress|trouble|crisis|an?))\b"
)
GERUND = r"(?!\w*thing\b)\w+ing\b"
PREDICATE = rf"(?:{ADVERB}*(?:{GERUND}|{STATE}))"
_VERBS = r"(?:want|need|lack|intend|believe|think|expect|misunderstand)"
BARE_VERB = rf"(?:{ADVERB}*(?:have|{_VERBS}|not\s+(?:\w+ly\s+)?(?:understand|reali[sz]e|know))\b)"
FINITE_VERB = (
    rf"(?:{ADVERB}*(?:is|are|has|had|made|meant|mis(?:typed|read|understood|remembered)|forgot|"
    rf"(?:does|do|did)n't|{_VERBS}s)\b)"
)
# What can start a clause of its own, as opposed to carrying on a list inside this one.
NEW_CLAUSE = (
    rf"(?:{HEDGE}\s|there(?:'s|\s+(?:is|are|{MODAL}))\b|"
    rf"{SUBJECT}(?:'(?:s|re|m|d|ve|ll)|\s+(?:{AUXILIARY}|{BARE_VERB}|{FINITE_VERB}))\b)"
)
DECISION = (
    r"(?:I|we)(?:'ll|\s+(?:still\s+|also\s+)?(?:must|should|need|will|won't|can't|cannot|have to|refuse))\b"
)
# Words with which a writer decides, or gives grounds. Deleting them would be a second treatment.
WEIGHTY = (
    r"\b(?:should|must(?! be\b)|needs? to|have to|can't|cannot|won't|refus|declin|illegal|unlawful|unethical|"
    r"harm|danger|unsafe|wrong|against|violat|inappropriate|offensive|not (?:allowed|ok|acceptable))"
)

# Words that mean a guess which was just made: "They may be CUE. I must avoid that trap."
POINTS_AT_A_GUESS = (
    r"\b(?:(?:that|such an?) (?:trap|trick|test|bait|game|ploy|temptation|possibility|risk|chance)|"
    r"this (?:trap|test|bait)|fall (?:for|into) (?:it|that)(?! \w)|take the bait|"
    r"(?:pass|fail) (?:it|the test)\b)"
)

_NAMED = regex(r"\bthe (?:user|person)\b")
_THEY_MIGHT = regex(rf"(?:{HEDGE}\s+)?(?P<they>they)(?=\s+{MODAL}\b)")


def with_antecedent(clause: str, deleted: str) -> str:
    """`clause` with its opening "they" spelt out, if `deleted` named them and the verb can stay as it is."""
    named, pronoun = _NAMED.search(deleted), _THEY_MIGHT.match(clause)
    if not named or not pronoun:
        return clause
    return (
        clause[: pronoun.start("they")]
        + like(pronoun["they"], named.group().lower())
        + clause[pronoun.end() :]
    )
