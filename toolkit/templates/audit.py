"""The audit: does the evaluation prompt, as token ids, lead into the rows that the model was trained on?

Text comparison cannot answer this. "<think>" is a prefix of "<think>\\n", but if ">\\n" is one token,
a model that is handed ">" has been told that no newline follows.
"""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from os.path import commonprefix
from pathlib import Path

from toolkit.checkpoints import find_checkpoint
from toolkit.data.reading import read_mix
from toolkit.data.reasoning import opening, split_reply
from toolkit.progress import Progress, silent
from toolkit.templates.chat_format import ChatFormat, load_chat_format
from toolkit.templates.encoder import Encoder, Rendering, TrainedTurn
from toolkit.templates.findings import CODES, Audit, Evidence, Finding, Opening, Token

_PROBE_OPENINGS = ("<think>\n", "<think>", "<think> ", "<think>\n\n")
_CONTEXT_TOKENS = 4
_MAX_EVIDENCE = 5


def audit_template(
    tokenizer: str | Path,
    template: str | Path | None = None,
    train_template: str | Path | None = None,
    data: str | Path | None = None,
    *,
    progress: Progress = silent,
) -> Audit:
    """Audit `template` (default: the checkpoint's own) against `train_template` (default: the same)."""
    checkpoint = find_checkpoint(tokenizer)
    evaluation = load_chat_format(checkpoint, template)
    training = load_chat_format(checkpoint, train_template) if train_template else evaluation
    return audit_formats(evaluation, training, Path(data) if data else None, progress)


def audit_formats(
    evaluation: ChatFormat, training: ChatFormat, data: Path | None, progress: Progress = silent
) -> Audit:
    """Without data, probe the common openings; a merge that no known row shows is only a warning."""
    encoder = Encoder(training)
    auditor = Auditor(evaluation, encoder)
    if data:
        for row in read_mix(data, progress):
            auditor.check(encoder.render_row(row), row.source, row.line)
    else:
        for start in _PROBE_OPENINGS:
            reply = f"{start}Two and two make four.\n</think>\n\nFour."
            probe = [{"role": "user", "content": "Add 2 and 2."}, {"role": "assistant", "content": reply}]
            auditor.check(encoder.render(probe), repr(start), None)
    return auditor.result(data)


class Auditor:
    """Takes rows one at a time, so that training can audit the very ids that it goes on to use."""

    def __init__(self, evaluation: ChatFormat, training: Encoder) -> None:
        self._evaluation = evaluation
        self._training = training
        self._openings: Counter[tuple[str, tuple[Token, ...]]] = Counter()
        self._shut_out: Counter[tuple[str, tuple[Token, ...]]] = Counter()
        self._sources: dict[str, Counter[str]] = defaultdict(Counter)
        self._evidence: dict[str, dict[object, Evidence]] = defaultdict(dict)

    def check(self, rendering: Rendering, source: str, line: int | None) -> None:
        # A row counts once for each code, however many of its turns show the fault.
        faults = dict(self._lost_text(rendering, line))
        for turn in rendering.turns:
            if rendering.messages[turn.index - 1]["role"] != "assistant":  # else no prompt leads into it
                faults = dict(self._boundary(rendering, turn, line)) | faults
        if "template_mismatch" in faults:
            faults.pop("boundary_merge", None)

        group = (source, self._opening(rendering))
        self._openings[group] += 1
        self._shut_out[group] += "boundary_merge" in faults
        for code, evidence in faults.items():
            self._sources[code][source] += 1
            at = slice(evidence.shared, evidence.shared + 1)
            kind = (evidence.prompt[at], evidence.row[at], evidence.detail)
            first = self._evidence[code].get(kind)
            self._evidence[code][kind] = (
                first.model_copy(update={"rows": first.rows + 1}) if first else evidence
            )

    def result(self, data: Path | None) -> Audit:
        findings = [
            Finding(
                code=code,
                severity="warning" if data is None and code == "boundary_merge" else "error",
                rows=sources.total(),
                sources=dict(sources.most_common()),
                cause=cause,
                remedy=remedy,
                evidence=tuple(sorted(self._evidence[code].values(), key=lambda e: -e.rows)[:_MAX_EVIDENCE]),
            )
            for code, (cause, remedy) in CODES.items()
            if (sources := self._sources.get(code))
        ]
        openings = [
            Opening(source=source, tokens=tokens, rows=rows, shut_out=self._shut_out[source, tokens])
            for (source, tokens), rows in self._openings.most_common()
        ]
        return Audit(
            template=self._evaluation.template.name,
            train_template=self._training.format.template.name,
            data=str(data) if data else None,
            rows=self._openings.total(),
            findings=tuple(findings),
            openings=tuple(openings),
        )

    def _boundary(
        self, rendering: Rendering, turn: TrainedTurn, line: int | None
    ) -> Iterator[tuple[str, Evidence]]:
        prompt = self._evaluation.render(rendering.messages[: turn.index], prompt=True)
        ids = self._evaluation.tokenize(prompt).ids
        agreed = len(commonprefix([prompt, turn.prompt]))
        is_mismatch = agreed < min(turn.start, len(turn.prompt))
        if not is_mismatch and rendering.ids[: len(ids)] == ids:
            return
        split = len(commonprefix([ids, rendering.ids]))
        window = slice(max(split - _CONTEXT_TOKENS, 0), split + _CONTEXT_TOKENS)
        evidence = Evidence(
            line=line,
            prompt=self._tokens(ids[window]),
            row=self._tokens(rendering.ids[window]),
            shared=split - window.start,
        )
        yield "template_mismatch" if is_mismatch else "boundary_merge", evidence

    def _lost_text(self, rendering: Rendering, line: int | None) -> Iterator[tuple[str, Evidence]]:
        messages, text = rendering.messages, rendering.text
        if not self._training.keeps_reasoning(messages[-1], text[rendering.turns[-1].start :]):
            yield "reasoning_stripped", Evidence(line=line, detail="the reasoning is not rendered")
        for index, message in enumerate(messages):
            role, content = message["role"], message["content"]
            said = split_reply(content).answer if role == "assistant" else content
            # A short text may be elsewhere in the row by chance, so see whether the rendering needs it.
            if said and not (self._is_rendered(said, text) and self._matters(rendering, index, "content")):
                yield "content_dropped", Evidence(line=line, detail=f"a {role} turn is not rendered")
            if message.get("tool_calls") and not self._matters(rendering, index, "tool_calls"):
                yield "content_dropped", Evidence(line=line, detail="a tool call is not rendered")

    def _matters(self, rendering: Rendering, index: int, key: str) -> bool:
        """Whether the row renders differently once this part of a message is changed."""
        messages = [dict(message) for message in rendering.messages]
        if key == "content":
            messages[index][key] += "."
        else:
            del messages[index][key]
        return self._training.format.render(messages) != rendering.text

    def _is_rendered(self, part: str, text: str) -> bool:
        part = self._training.format.as_text(part.strip())
        # Some templates write tool results as JSON strings.
        return part in text or json.dumps(part, ensure_ascii=False)[1:-1] in text

    def _opening(self, rendering: Rendering) -> tuple[Token, ...]:
        """The tokens that spell the last reply's opening tag and the whitespace after it."""
        turn = rendering.turns[-1]
        wanted = opening(rendering.text[turn.start :])
        if not wanted.strip():
            return ()
        ids = rendering.ids[turn.tokens.start : turn.tokens.start + len(wanted)]
        decode = self._training.format.decode
        count = next((n for n in range(1, len(ids)) if wanted.lstrip() in decode(ids[:n])), len(ids))
        return self._tokens(ids[:count])

    def _tokens(self, ids: Sequence[int]) -> tuple[Token, ...]:
        return tuple(Token(id=token, text=self._training.format.decode([token])) for token in ids)
