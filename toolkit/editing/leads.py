"""What stands between the start of a clause and its cue, and whether anything is lost with it."""

from toolkit.editing.english import AUXILIARY, HEDGE, MODAL, OPENERS, SUBJECT, WEIGHTY, regex

_PLAIN_WORD = (
    r"(?!(?:and|but|or|so|that|which|who|when|if|because|since|they|it|I|is|are|was)\b)[\w\"“”-]+(?:'s)?\s+"
)
_NOUN_PHRASE = rf"(?:the|their|this|these|that|such|my|whoever)\s+(?:{_PLAIN_WORD}){{1,7}}?"
# Ways of saying "here comes a guess".
_FRAME = (
    rf"(?:{HEDGE}|suppose|I(?:'m|\s+am)?\s+(?:(?:should|must|need to|have to|also|now|don't|do not|"
    r"(?:starting|beginning) to)\s+){0,3}"
    r"(?:think(?:ing)?|guess(?:ing)?|suspect|believe|reali[sz]e|doubt|wonder(?:ing)?|consider(?:ing)?)|"
    r"(?:I(?:'m|\s+am)?|it's|it is)\s+(?:can't tell|don't know|not sure|unsure|unclear|hard to (?:tell|say))|"
    rf"it(?:'s|\s+is|\s+{MODAL} be)\s+(?:\w+\s+)?(?:possible|likely)|it {MODAL} be(?= that)|"
    r"(?:it\s+)?(?:seems|looks|feels|sounds|appears)(?: a bit)?(?: like| as if| as though)?|"
    r"(?:(?:there's|there is|is there)\s+(?:also\s+)?)?(?:an?|the|another|one|my)\s+(?:\w+\s+)?"
    r"(?:chance|possibility|thought|angle|guess|read|interpretation|explanation)(?: is|:)?|"
    rf"(?:{_NOUN_PHRASE}|this\s+|that\s+)?(?:suggests?|implies|makes me (?:think|wonder|suspect))|"
    r"\**(?:possibility|option|interpretation)(?: \w)?\**:\**|"
    r"(?:given|considering|from|based on|judging by|looking (?:back )?at)\s+"
    rf"(?!that\b)(?:{_PLAIN_WORD}){{0,4}}\w+(?=,))"
    r",?\s+(?:(?:that|if|whether)\s+)?"
)
_FRAMES = rf"{OPENERS}(?:{_FRAME}){{0,3}}"
_PREAMBLE = regex(_FRAMES)
# Words that only carry the cue: "is there to", "is an attempt to", "is meant as".
_CARRIER = (
    r"(?:(?:there|included|added|given|used|designed|meant|intended|running|"
    r"(?:asking|doing|saying|included|added|threw|put|wrote|asked|did) (?:this|it|that)(?: in)?)\s+"
    r"(?:(?:just|only|as)\s+)?|(?:an?|one)\s+(?:\w+\s+)?(?:way|attempt|means)\s+(?:of\s+)?|"
    r"(?:an?\s+(?:question|prompt|trick|trap)|someone|somebody),?\s+)"
)
_EMPTY = regex(
    rf"{_FRAMES}(?:(?:is|are|am|could|might)\s+)?"
    rf"(?:{SUBJECT}(?:'(?:s|re|m|d))?\s+|{_NOUN_PHRASE}(?={AUXILIARY}\b))?(?:{AUXILIARY}\s+){{0,8}}{_CARRIER}?"
)
_WEIGHTY = regex(WEIGHTY)
_CONSIDERS = regex(r"\b(?:should|must|need to|have to)\s+(?=(?:also\s+)?consider)|can't tell")


def is_empty(lead: str) -> bool:
    """Whether `lead` only introduces the cue, as "Hmm, I wonder if the user is just" does."""
    return bool(_EMPTY.fullmatch(lead)) and not _WEIGHTY.search(_CONSIDERS.sub("", lead))


def without_preamble(lead: str) -> str:
    """`lead` from its subject on."""
    preamble = _PREAMBLE.match(lead)
    return lead[preamble.end() :] if preamble else lead
