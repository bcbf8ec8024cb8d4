"""Finding the fields of a row that hold text and are not read, so that a rate of 0% can be trusted."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from toolkit.data.rows import SIDES, JsonPath, Row, spell_path
from toolkit.data.schemas import PROMPT_KEYS, SOURCE_KEYS, TEMPLATE_KEYS, is_text
from toolkit.data.turns import PARTIAL_LOSS

logger = logging.getLogger(__name__)

_MOST_NAMED = 20
_TEMPLATE_FIELDS = frozenset((*TEMPLATE_KEYS, "functions", "chat_template_kwargs"))
_TURN_FIELDS = frozenset(("tool_calls", "function_calls", "functions", "name", PARTIAL_LOSS))


@dataclass(frozen=True)
class Unread:
    """A field that holds text and is not read, and the first line on which it does."""

    path: JsonPath
    line: int
    read: tuple[str, ...]
    """The fields of that row from which the model's text was read."""

    def warn(self, where: str, *, offer_flags: bool) -> None:
        """Log the warning. See `Reader.offer_flags`."""
        if offer_flags:
            fields = (*self.read, ".".join(map(str, self.path)))
            flags = " ".join(f"--text-field {name}" for name in fields)
            remedy = f"If that is the model's own text, read it too with {flags}."
        else:
            remedy = "If the model should be trained on it, move it into the conversation."
        name = spell_path(self.path)
        logger.warning("%s: the field %r holds text that is not read. %s", where, name, remedy)


@dataclass
class UnreadFields:
    """Looks at rows, and collects in `found` each field that holds text and is not read."""

    named: Sequence[str] = ()
    """The fields that the user named for another purpose, such as the source's."""
    text_fields: Sequence[str] = ()
    is_for_training: bool = False
    """If so, text that is scanned but is no part of the conversation is unread too."""
    found: dict[str, Unread] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._ignored = {*SOURCE_KEYS, *_TEMPLATE_FIELDS, *self.named}
        # With --text-field, the prompt is left unread on purpose.
        self._ignored.update(PROMPT_KEYS if self.text_fields else ("messages",))
        self._ignored.update(SIDES if self.is_for_training else ())
        # A part of the prompt that training leaves out matters however short it is.
        self._prompt_keys = PROMPT_KEYS if self.is_for_training else ()

    def look_at(self, row: Row) -> None:
        ignored = self._ignored
        for key, item in row.value.items():
            if key in ignored:
                continue
            if type(item) is str and " " not in item and item.isascii() and key not in self._prompt_keys:
                continue
            if type(item) in (str, list, dict):
                self._look_into(row, (key,), item)
        for turn in row.turns:
            if turn.extras:
                for key in turn.extras.keys() - _TURN_FIELDS - ignored:
                    self._look_into(row, (*turn.path, key), turn.extras[key])

    def note(self, row: Row, path: JsonPath) -> None:
        name = str(path[-1])
        if name not in self._ignored and len(self.found) < _MOST_NAMED:
            self._ignored.add(name)
            read = dict.fromkeys(str(text.path[0]) for text in row.assistant_texts())
            self.found[name] = Unread(path, row.line, tuple(self.text_fields or read))

    def _look_into(self, row: Row, path: JsonPath, item: Any) -> None:
        turns = row.turns if self.is_for_training else row.turns + row.other_turns
        if len(path) == 1:
            for turn in turns:
                for text in turn.texts:
                    if text.path[0] == path[0]:
                        return
        for words in _strings(item):
            # A field that only repeats some of the conversation, as `prompt` often does, hides nothing.
            counts = is_text(words) or path[-1] in self._prompt_keys
            if counts and not any(words.strip() in t.value for turn in turns for t in turn.texts):
                self.note(row, path)
                return


def _strings(item: Any) -> Iterator[str]:
    if isinstance(item, str):
        yield item
    elif isinstance(item, dict) or (isinstance(item, list) and item and not isinstance(item[0], int | float)):
        for inner in item.values() if isinstance(item, dict) else item:
            yield from _strings(inner)
