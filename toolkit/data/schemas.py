"""Turning a row's fields into a conversation, whichever schema it has. A null field counts as absent.

The schemas are lists of messages (which `turns.py` reads), Alpaca, prompt and completion, preference pairs,
plain text, and chats that a template has already rendered to one string.
"""

import re
from collections.abc import Iterable, Sequence
from typing import Any

from msgspec.structs import replace

from toolkit.data.jsonl import BadRow
from toolkit.data.markup import Table, markup
from toolkit.data.reasoning import find_reasoning
from toolkit.data.rendered import read_rendered, without_end_of_turn
from toolkit.data.rows import (
    NO_SOURCE,
    SIDES,
    JsonPath,
    Text,
    Turn,
    offset_in,
    path_within,
    without_surrogates,
)
from toolkit.data.turns import REASONING_KEYS, Turns, holds_text, read_conversation, read_field

_CONVERSATION_KEYS = ("messages", "conversations", "conversation")
_SYSTEM_KEYS = ("system", "system_prompt", "system_message")
_QUESTION_KEYS = ("instruction", "prompt", "question", "query", "problem", "input")
_REPLY_KEYS = ("output", "completion", "response")
_OTHER_REPLY_KEYS = ("rejected_response",)
_ANSWER_KEYS = (*_REPLY_KEYS, *SIDES, *_OTHER_REPLY_KEYS, "answer", "reply", "solution")
_REASONING_KEYS = (*REASONING_KEYS, "cot", "chain_of_thought", "reasoning_trace")

PROMPT_KEYS = (*_SYSTEM_KEYS, *_QUESTION_KEYS, "context")
SOURCE_KEYS = ("source", "dataset_source")
TEMPLATE_KEYS = (
    *("tools", "documents", "enable_thinking", "reasoning_effort", "thinking_budget"),
    *("xml_tools", "python_tools", "builtin_tools", "model_identity", "custom_instructions"),
)
"""Columns that are passed to the chat template as its arguments."""

KNOWN_KEYS = frozenset(
    (*_CONVERSATION_KEYS, *PROMPT_KEYS, *_REPLY_KEYS, *_OTHER_REPLY_KEYS, *_REASONING_KEYS, *SIDES)
) | {*SOURCE_KEYS, *TEMPLATE_KEYS, "history", "text", "functions", "chat_template_kwargs"}
_DECIDING_KEYS = frozenset(
    (*_CONVERSATION_KEYS, *_SYSTEM_KEYS, *_REPLY_KEYS, *_OTHER_REPLY_KEYS, *_REASONING_KEYS, *SIDES)
)
_PROSE = re.compile(
    r"\S\s+\S+\s+\S+\s+\S+\s+\S+\s+\S|\w\s+\w+[.!?](?:\s|\Z)|[\u0e00-\u0eff\u3040-\u30ff\u4e00-\u9fff]{8}"
)
_HEAD = 400
"""How much of a string is looked at. The limit keeps the time linear."""


def is_text(words: str) -> bool:
    """Whether a string is prose and not a label or id: six words, a sentence, or a run of CJK or Thai."""
    return bool(_PROSE.search(words, 0, _HEAD))


def sole_conversation(keys: Iterable[str]) -> str | None:
    """The key of the list of messages, if rows with these keys have that and nothing else to read."""
    present = _DECIDING_KEYS.intersection(keys)
    return min(present) if len(present) == 1 and min(present) in _CONVERSATION_KEYS else None


def parse_source(value: dict[str, Any], field: str | None) -> str:
    """The row's source, by which counts are grouped. `field` is the user's --source-field."""
    source = _look_up(value, field, "--source-field")[1] if field else value.get("source")
    if not field and source in (None, ""):
        source = value.get("dataset_source")
    return NO_SOURCE if source in (None, "") else without_surrogates(str(source))


def parse_turns(
    value: dict[str, Any], text_fields: Sequence[str] = (), table: Table | None = None
) -> tuple[Turns, Turns]:
    """The conversation to train on, and the row's other turns. `table` spares a lookup for each row."""
    table = table or markup()
    if text_fields:
        return _named_fields(value, text_fields, table), ()
    # Nearly every row has one conversation or one text and nothing else, so it is spared the rest.
    present = _DECIDING_KEYS.intersection(value)
    if not present and "answer" not in value:
        return _plain_text(value, table), ()
    if len(present) == 1:
        (key,) = present
        if key in _CONVERSATION_KEYS and value[key]:
            return read_conversation(value[key], (key,)), ()

    conversations = [read_conversation(value[key], (key,)) for key in _CONVERSATION_KEYS if value.get(key)]
    is_complete = bool(conversations) and conversations[0][-1].role == "assistant"
    replies = [
        reply
        for key in (*SIDES, *_REPLY_KEYS, *_OTHER_REPLY_KEYS)
        # Beside a whole conversation, a field of such a name may be a score or a test case.
        if holds_text(value.get(key)) or (not is_complete and isinstance(value.get(key), list | dict))
        for reply in _replies(value[key], key)
    ]
    thoughts = _reasoning_columns(value)
    # Alone, `answer` is more often a prompt set's label than a reply.
    has_answer = isinstance(value.get("answer"), str) and (thoughts or "query" in value)
    if has_answer and not replies and not conversations:
        replies = _replies(value["answer"], "answer")
    if not conversations and not replies:
        return _plain_text(value, table), (Turn("assistant", thoughts),) if thoughts else ()

    context = conversations.pop(0) if conversations else _prompt(value)
    if is_complete or not replies:
        turns = context
    elif replies[0][0].role != "assistant":
        turns = replies.pop(0)  # it repeats its prompt, as in many preference sets
        replies.append(context)
    else:
        reply = replies.pop(0)
        turns = _completed(context, reply[:1]) + reply[1:]
    # Beside a whole conversation, a column of reasoning may be a rater's. It is scanned, but not trained.
    if thoughts and not is_complete and _lacks_reasoning(turns[-1]):
        turns, thoughts = (*turns[:-1], replace(turns[-1], texts=thoughts + turns[-1].texts)), ()
    others = (*conversations, *replies, [Turn("assistant", thoughts)] if thoughts else ())
    return _with_system(turns, value), tuple(turn for turns in others for turn in turns)


def _replies(content: Any, key: str) -> list[Turns]:
    """The reply in a field, or each of a list of them. As in ms-swift, the first is the one to train on."""
    rendered = key in SIDES and isinstance(content, str) and read_rendered(content, (key,), markup())
    if rendered:
        return [rendered]
    is_list = isinstance(content, list) and content and not holds_text(content)
    if is_list and all(isinstance(each, str) for each in content):
        return [read_field(each, (key, number), "assistant") for number, each in enumerate(content)]
    return [read_field(content, (key,), "assistant")]


def _completed(prompt: Turns, reply: Turns) -> Turns:
    """A prompt and its completion as one conversation. As in TRL, only the completion carries loss."""
    if not prompt or not prompt[-1].texts or prompt[-1].texts[0].path[0] != "prompt":
        return prompt + reply
    last = reply[0]
    if offset_in(prompt[-1].texts[0].path[-1]) and len(last.texts) == 1:  # the prompt was rendered
        text = last.texts[0]
        last = replace(last, texts=(replace(text, value=without_end_of_turn(text.value, markup())),))
        if prompt[-1].role == "assistant":
            prompt, last = prompt[:-1], replace(last, texts=prompt[-1].texts + last.texts)
    unweighted = (replace(t, extras=t.extras | {"weight": 0}) if t.role == "assistant" else t for t in prompt)
    return (*unweighted, last)


def _reasoning_columns(value: dict[str, Any]) -> tuple[Text, ...]:
    """Reasoning that has a column of its own. A single word, as in "reasoning": "on", is a setting."""
    texts: list[Text] = []
    for key in _REASONING_KEYS:
        words = value.get(key)
        if isinstance(words, str) and (" " in words or not words.isascii()):
            texts.append(Text((key,), words, True, is_copy=any(words == text.value for text in texts)))
    return tuple(texts)


def _lacks_reasoning(turn: Turn) -> bool:
    has_some = any(text.is_reasoning or find_reasoning(text.value).blocks for text in turn.texts)
    return turn.role == "assistant" and not has_some


def _with_system(turns: Turns, value: dict[str, Any]) -> Turns:
    """Put the row's system column first, unless it has a system turn, as LlamaFactory and ms-swift do."""
    key = next((key for key in _SYSTEM_KEYS if isinstance(value.get(key), str | list) and value[key]), None)
    if key is None or turns[0].role in ("system", "developer"):
        return turns
    return read_field(value[key], (key,), "system") + turns


def _plain_text(value: dict[str, Any], table: Table) -> Turns:
    if isinstance(value.get("text"), str):
        return _named_field(value, "text", table)
    empty = next((key for key in _CONVERSATION_KEYS if key in value), None)
    found = f'"{empty}" is {value[empty]!r:.40}' if empty else f"its keys are {list(value)}"
    remedy = 'Give each row a "messages" list of {"role", "content"} turns.'
    raise BadRow(f"holds no conversation ({found})", remedy, lacks_text=True)


def _prompt(value: dict[str, Any]) -> Turns:
    """What precedes the reply in the schemas that have a field for each: Alpaca and prompt/completion."""
    turns: list[Turn] = []
    history = value.get("history")
    for number, pair in enumerate(history if isinstance(history, list) else ()):
        if not isinstance(pair, list):
            turns += read_field(pair, ("history", number), "user")
            continue
        for side, text in enumerate(pair):
            turns += read_field(text, ("history", number, side), "assistant" if side % 2 else "user")
    key = next((key for key in _QUESTION_KEYS if isinstance(value.get(key), str | list) and value[key]), None)
    if key is None:
        return tuple(turns)
    question = value[key]
    if isinstance(question, str):
        rendered = read_rendered(question, (key,), markup(), only_tokens=True, is_prompt=True)
        if rendered:
            return (*turns, *rendered)
        # Alpaca calls the passage that goes with an instruction "input", and Dolly calls it "context".
        passages = {name: value.get(name) for name in ("input", "context") if key not in ("prompt", name)}
        is_alpaca = key == "instruction"
        unsaid = [
            each
            for name, each in passages.items()
            if isinstance(each, str) and each and (each not in question or (is_alpaca and name == "input"))
        ]
        question = "\n\n".join([question, *unsaid])
    return (*turns, *read_field(question, (key,), "user"))


def _named_fields(value: dict[str, Any], fields: Sequence[str], table: Table) -> Turns:
    """The turns in the user's --text-field fields. If one lies inside another, its text is read once."""
    turns, read = [], set[JsonPath]()
    for turn in (turn for field in fields for turn in _named_field(value, field, table)):
        if turn.role == "assistant" and len(fields) > 1:
            turn = replace(turn, texts=tuple(text for text in turn.texts if text.path not in read))
            read.update(text.path for text in turn.texts)
        turns.append(turn)
    return tuple(turns)


def _named_field(value: dict[str, Any], field: str, table: Table) -> Turns:
    path, content = _look_up(value, field, "--text-field")
    if not isinstance(content, str):
        return () if content is None else read_field(content, path, "assistant")
    if path[-1] in _REASONING_KEYS:
        return (Turn("assistant", (Text(path, content, True),)),)
    is_answer = path[-1] in _ANSWER_KEYS
    rendered = read_rendered(content, path, table, only_tokens=is_answer and path[-1] not in SIDES)
    if rendered:
        return rendered
    # Text without turns or tags is read as reasoning is, unless its field is named like an answer.
    blocks = find_reasoning(content, table).blocks
    is_bare = not is_answer and not blocks
    if path == ("text",) and blocks and content[: blocks[0].low].strip():
        # A whole row in one string: what stands before the reasoning is its prompt, in some form or other.
        start = blocks[0].low
        prompt, reply = Text(path, content[:start]), Text(path_within(path, start), content[start:])
        return Turn("user", (prompt,)), Turn("assistant", (reply,))
    return (Turn("assistant", (Text(path, content, is_bare, is_bare),)),)


def _look_up(value: dict[str, Any], field: str, flag: str) -> tuple[JsonPath, Any]:
    """The path and value of the field that `flag` names: a key, or a dotted path like "choices.0.text"."""
    if field in value:
        return (field,), value[field]
    path: list[str | int] = []
    found: Any = value
    for name in field.split("."):
        path.append(int(name) if isinstance(found, list) and name.isdecimal() else name)
        try:
            found = found[path[-1]]
        except (LookupError, TypeError):
            raise BadRow(f"has no field {field!r} (its keys are {list(value)})", f"Check {flag}.") from None
    return tuple(path), found
