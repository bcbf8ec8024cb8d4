"""The one path from messages to token ids.

The audit, training and generation all come through here. If any of them had its own path, the audit
could pass on ids that the model never receives.
"""

import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from os.path import commonprefix

from toolkit.data.reasoning import ANY_TAG, OPEN_TAG, split_reply
from toolkit.data.rows import Row, Turn
from toolkit.errors import InputError
from toolkit.templates.chat_format import ChatFormat, Message

IGNORE = -100
"""The label of a token that carries no loss."""

_PROBE = "\ue000probe\ue001"
_TRAILING_TAG = re.compile(rf"(?:{OPEN_TAG.pattern})\s*\Z")


@dataclass(frozen=True)
class TrainedTurn:
    index: int
    """Its place among the messages."""
    prompt: str
    """The rendered prompt to which this turn is the reply."""
    start: int
    """Where the reply begins in the rendered row: at its opening tag, even if the prompt supplies that."""
    tokens: range
    """From the reply's first token up to the text of the next message: its end lies in here."""


@dataclass(frozen=True)
class Rendering:
    messages: list[Message]
    text: str
    ids: list[int]
    turns: list[TrainedTurn]


@dataclass(frozen=True)
class Encoder:
    format: ChatFormat

    def messages(self, row: Row) -> list[Message]:
        """A row as the template should see it, up to its last reply; [] if it has none."""
        messages = [self._message(turn) for turn in row.turns]
        return messages[: max(_replies(messages), default=-1) + 1]

    def prompt_ids(self, messages: Sequence[Message]) -> list[int]:
        return self.format.tokenize(self.format.render(messages, prompt=True)).ids

    def prefill(self, messages: Sequence[Message]) -> str:
        """The opening tag with which the prompt ends, if it does: the completion will then lack one."""
        tag = _TRAILING_TAG.search(self.format.render(messages, prompt=True))
        return tag.group() if tag else ""

    def render_row(self, row: Row) -> Rendering:
        if not all(turn.is_all_text for turn in row.turns):
            raise InputError(row.place, "has a part that is not text", "Remove the part, or the row.")
        messages = self.messages(row)
        if not messages:
            raise InputError(row.place, "has no assistant reply to a prompt", "Complete or remove the row.")
        try:
            return self.render(messages)
        except InputError as error:
            raise InputError(error.place, f"{error.cause} for {row.place}", error.remedy) from None

    def render(self, messages: list[Message]) -> Rendering:
        """Render a conversation that ends with an assistant turn, and find the replies that carry loss."""
        text = self.format.render(messages)
        encoding = self.format.tokenize(text)
        ends = [end for _, end in encoding.offsets]
        turns = []
        for index in _replies(messages):
            is_last = index == len(messages) - 1
            prompt = self.format.render(messages[:index], prompt=True)
            start = self._reply_start(messages, index, text, prompt)
            limit = len(text) if is_last else self._text_start(messages, index + 1, text)
            # An earlier turn whose reasoning the template drops would teach the model to skip reasoning.
            if is_last or self.keeps_reasoning(messages[index], text[start:limit]):
                tokens = range(bisect_right(ends, start), bisect_right(ends, limit))
                turns.append(TrainedTurn(index, prompt, start, tokens))
        return Rendering(messages, text, encoding.ids, turns)

    def labels(self, rendering: Rendering) -> list[int]:
        """Loss on each reply, from its opening tag through the token that ends its turn, and nowhere else."""
        ids = rendering.ids
        labels = [IGNORE] * len(ids)
        for turn in rendering.turns:
            stops = [i for i in turn.tokens if ids[i] in self.end_of_turn_ids]
            if not stops:
                raise InputError(
                    self.format.template.name,
                    "ends an assistant turn with no special token, so the model would not learn to stop",
                    "End every assistant turn with one, such as eos_token.",
                )
            end = 1 + (stops[-1] if turn is rendering.turns[-1] else stops[0])
            labels[turn.tokens.start : end] = ids[turn.tokens.start : end]
        return labels

    def keeps_reasoning(self, message: Message, text: str) -> bool:
        """Whether the message's reasoning, if it has any, is in the rendered `text`."""
        reasoning = message.get("reasoning_content") or split_reply(message["content"]).reasoning or ""
        return self.format.as_text(reasoning.strip()) in text

    @cached_property
    def end_of_turn_ids(self) -> frozenset[int]:
        """The control tokens with which the template ends a reply. OLMo's last turn has its own."""
        reply = {"role": "assistant", "content": _PROBE}
        question = {"role": "user", "content": "\ue002"}
        found = set()
        for tail in self.format.render([question, reply, question, reply]).split(_PROBE)[1:]:
            ids = self.format.tokenize(tail.partition(question["content"])[0]).ids
            found.update([token for token in ids if token in self.format.control_tokens][:1])
        return frozenset(found)

    @cached_property
    def _reads_reasoning_field(self) -> bool:
        reply = {"role": "assistant", "content": "Yes.", "reasoning_content": _PROBE}
        return _PROBE in self.format.render([{"role": "user", "content": "Ready?"}, reply])

    def _message(self, turn: Turn) -> Message:
        content = "".join(text.value for text in turn.texts if not text.is_reasoning)
        by_field: dict[object, str] = defaultdict(str)
        for text in turn.texts:
            if text.is_reasoning:
                by_field[text.path[:3]] += text.value
        # Some exports repeat the reasoning under two names, and some leave the tags in the field.
        reasoning = ANY_TAG.sub("", "".join(dict.fromkeys(by_field.values())))
        message = {**turn.extras, "role": turn.role, "content": content}
        if not reasoning.strip() or reasoning.strip() == split_reply(content).reasoning:
            return message
        if self._reads_reasoning_field:
            return {**message, "reasoning_content": reasoning}
        return {**message, "content": f"<think>\n{reasoning.strip()}\n</think>\n\n{content}"}

    def _reply_start(self, messages: list[Message], index: int, text: str, prompt: str) -> int:
        start = self._text_start(messages, index, text)
        if text.startswith(prompt):
            start = min(start, len(prompt))
        tag = _TRAILING_TAG.search(text, 0, start)
        return tag.start() if tag else start

    def _text_start(self, messages: list[Message], index: int, text: str) -> int:
        """Where the rendering starts to depend on what a message says."""
        probe = {**messages[index], "content": _PROBE}
        probe.pop("reasoning_content", None)
        return len(
            commonprefix([text, self.format.render([*messages[:index], probe, *messages[index + 1 :]])])
        )


def _replies(messages: Sequence[Message]) -> list[int]:
    """The assistant turns to learn from: not an opening greeting, nor one that the row gives no weight."""
    return [
        index
        for index, message in enumerate(messages)
        if index and message["role"] == "assistant" and message.get("weight") != 0
    ]
