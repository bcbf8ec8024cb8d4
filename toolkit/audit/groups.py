"""Which checkpoints would be given the same ids, and where the others first differ."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from toolkit.audit.faults import fault_between
from toolkit.audit.findings import Difference, Evidence, Finding, Group, tokens_of
from toolkit.audit.probes import AWKWARD, QUESTION, SYSTEM, reply
from toolkit.audit.repairs import prefill_of
from toolkit.audit.subjects import Subject
from toolkit.audit.tally import finding_of
from toolkit.errors import InputError
from toolkit.templates.chat_format import ChatFormat
from toolkit.templates.spans import shared_start

Ids = tuple[int, ...]

_PROMPTS = (
    [QUESTION],
    [SYSTEM, QUESTION],
    [QUESTION, reply("<think>\n"), QUESTION],
    [{"role": "user", "content": AWKWARD}],
)
_UNDER_LOADER = "only when loaded with AutoTokenizer"
_SHOWN_TOKENS = 6


@dataclass(frozen=True)
class _Reception:
    """What a checkpoint receives for the probe prompts. A prompt that its template refuses is empty."""

    ids: tuple[Ids, ...]
    loaded_ids: tuple[Ids, ...]
    stops: Ids
    texts: tuple[str, ...] = field(compare=False)
    format: ChatFormat = field(compare=False)


def group_checkpoints(subjects: Sequence[Subject]) -> tuple[Group, ...]:
    members: dict[_Reception, list[str]] = {}
    for subject in subjects:
        members.setdefault(_reception(subject), []).append(subject.name)
    first = next(iter(members))
    return tuple(
        Group(
            checkpoints=tuple(names),
            prompt_end=tokens_of(own.format, own.ids[0][-_SHOWN_TOKENS:]),
            stop=tokens_of(own.format, own.stops),
            difference=None if own is first else _difference(first, own, names[0], number),
        )
        for number, (own, names) in enumerate(members.items(), 1)
    )


def findings_between(groups: Sequence[Group]) -> list[Finding]:
    """Other ids in the prompt are an error. Other stop ids may never come up, so they are a warning."""
    findings = []
    for group in groups:
        if difference := group.difference:
            code = "stop_mismatch" if difference.kind == "stop ids" else "template_mismatch"
            is_mild = code == "stop_mismatch" or _UNDER_LOADER in difference.evidence.detail
            finding = finding_of(code, [difference.evidence], Counter(), 0, is_mild=is_mild)
            cause = "The checkpoints stop on different tokens." if code == "stop_mismatch" else finding.cause
            findings.append(finding.model_copy(update={"checkpoints": group.checkpoints, "cause": cause}))
    return findings


def _reception(subject: Subject) -> _Reception:
    chat_format, texts = subject.inspector.evaluation, []
    for messages in _PROMPTS:
        try:
            texts.append(chat_format.render(messages, prompt=True))
        except InputError:
            texts.append("")
    ids, loaded = (
        tuple(tuple(tokenizer.encode(text, add_special_tokens=False).ids) for text in texts)
        for tokenizer in (chat_format.tokenizer, subject.loader or chat_format.tokenizer)
    )
    return _Reception(ids, loaded, tuple(sorted(chat_format.stop_ids)), tuple(texts), chat_format)


def _difference(first: _Reception, other: _Reception, name: str, number: int) -> Difference:
    pairs = [*zip(first.ids, other.ids, strict=True), *zip(first.loaded_ids, other.loaded_ids, strict=True)]
    probe = next((n for n, (one, two) in enumerate(pairs) if one != two), None)
    kind = "stop ids" if probe is None else _kind(first, other, probe % len(_PROMPTS))
    ending = f", {_UNDER_LOADER}" if probe is not None and probe >= len(_PROMPTS) else ""
    runs = (first.stops, other.stops) if probe is None else pairs[probe]
    fault = fault_between("", "", dict(zip(("group 1", f"group {number}"), runs, strict=True)))
    tokens = {
        label: tokens_of(own.format, ids) for (label, ids), own in zip(fault.ids, (first, other), strict=True)
    }
    evidence = Evidence(
        detail=f"the first difference is in the {kind}{ending}", place=name, tokens=tokens, at=fault.at
    )
    return Difference.model_validate({"kind": kind, "evidence": evidence})


def _kind(first: _Reception, other: _Reception, probe: int) -> str:
    one, two = first.texts[probe], other.texts[probe]
    if one == two:
        vocabularies = [own.format.tokenizer.get_vocab() for own in (first, other)]
        return "pre-tokenizer" if vocabularies[0] == vocabularies[1] else "vocabulary"
    one, two = one.removesuffix(prefill_of(first.format)), two.removesuffix(prefill_of(other.format))
    if one == two:
        return "prefill"
    # From the user's first words on, two formats that differ only in their system turn are the same.
    question = QUESTION["content"]
    is_before = (
        shared_start(one, two) <= one.find(question)
        and one.partition(question)[2] == two.partition(question)[2]
    )
    return "system prompt" if is_before or not (one and two) else "turn markers"
