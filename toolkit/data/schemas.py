"""From a row's fields to its turns, in whichever schema it has. A null field counts as absent.

Anything that could be the assistant's text and is not understood is an error: it would go unscanned.
"""

from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from toolkit.data.jsonl import BadRow, unpacked
from toolkit.data.reasoning import ANY_TAG
from toolkit.data.rows import NO_SOURCE, SIDES, JsonPath, Text, Turn, spell_path, without_surrogates

Turns = tuple[Turn, ...]

_CONVERSATION_KEYS = ("messages", "conversations", "conversation")
_PROMPT_KEYS = ("instruction", "prompt", "question", "input")
_REPLY_KEYS = ("output", "completion", "response")
_ANSWER_KEYS = (*_REPLY_KEYS, *SIDES, "answer", "reply", "solution")
_REASONING_KEYS = ("reasoning_content", "reasoning", "thinking")

KNOWN_KEYS = frozenset(
    (*_CONVERSATION_KEYS, *_PROMPT_KEYS, *_REPLY_KEYS, *_REASONING_KEYS, *SIDES, "system", "history", "text")
) | {"source", "dataset_source", "tools", "documents", "chat_template_kwargs"}
_BESIDE_A_CONVERSATION = frozenset((*_CONVERSATION_KEYS[1:], *_REPLY_KEYS, *_REASONING_KEYS, *SIDES))

_ROLES = {
    **dict.fromkeys(("assistant", "gpt", "model", "chatgpt", "function_call"), "assistant"),
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("tool", "function", "ipython", "observation"), "tool"),
    **{role: role for role in ("system", "developer", "environment")},
}
_PARTS_WITHOUT_TEXT = ("image", "audio", "video", "file", "document", "tool", "redacted_thinking")


def parse_source(value: dict[str, Any], field: str | None) -> str:
    if field and (found := _look_up(value, field)) is None:
        raise BadRow(f"has no field {field!r} (its keys are {list(value)})", "Check --source-field.")
    source = found[1] if field and found else value.get("source")
    if not field and source in (None, ""):
        source = value.get("dataset_source")
    return NO_SOURCE if source in (None, "") else without_surrogates(str(source))


def parse_turns(value: dict[str, Any], text_fields: Sequence[str] = ()) -> tuple[Turns, Turns]:
    """The conversation to train on, and the row's other turns."""
    if text_fields:
        return tuple(turn for field in text_fields for turn in _named_field(value, field)), ()
    if (messages := value.get("messages")) and _BESIDE_A_CONVERSATION.isdisjoint(value):
        return _conversation(messages, ("messages",)), ()

    conversations = [_conversation(value[key], (key,)) for key in _CONVERSATION_KEYS if value.get(key)]
    is_complete = bool(conversations) and conversations[0][-1].role == "assistant"
    replies = [
        _field(value[key], (key,), "assistant")
        for key in (*SIDES, *_REPLY_KEYS)
        # Beside a whole conversation, a field of such a name may be a score or a test case.
        if _holds_text(value.get(key)) or (not is_complete and isinstance(value.get(key), list | dict))
    ]
    # "reasoning": "on" is a switch, not a thought.
    thoughts = tuple(
        Text((key,), value[key], True)
        for key in _REASONING_KEYS
        if isinstance(value.get(key), str) and " " in value[key]
    )
    if not conversations and not replies:
        return _plain_text(value), (Turn("assistant", thoughts),) if thoughts else ()

    context = conversations.pop(0) if conversations else _prompt(value)
    if is_complete or not replies:
        turns = context
    elif (reply := replies.pop(0))[0].role != "assistant":
        turns = reply  # it repeats its prompt, as in many preference sets
        replies.append(context)
    elif len(reply) == 1:
        turns, thoughts = (*context, replace(reply[0], texts=thoughts + reply[0].texts)), ()
    else:
        turns = context + reply
    others = (*conversations, *replies, [Turn("assistant", thoughts)] if thoughts else ())
    return turns, tuple(turn for turns in others for turn in turns)


def _plain_text(value: dict[str, Any]) -> Turns:
    if isinstance(value.get("text"), str):
        return _field(value["text"], ("text",), "assistant")
    empty = next((key for key in _CONVERSATION_KEYS if key in value), None)
    found = f'"{empty}" is {value[empty]!r:.40}' if empty else f"its keys are {list(value)}"
    remedy = 'Give each row a "messages" list of {"role", "content"} turns.'
    raise BadRow(f"holds no conversation ({found})", remedy, lacks_text=True)


def _prompt(value: dict[str, Any]) -> Turns:
    """What precedes the reply in the schemas that have a field for each: Alpaca and prompt/completion."""
    turns: list[Turn] = []
    if isinstance(value.get("system"), str) and value["system"]:
        turns += _field(value["system"], ("system",), "system")
    history = value.get("history")
    for number, pair in enumerate(history if isinstance(history, list) else ()):
        if not isinstance(pair, list):
            turns.append(_turn(pair, ("history", number)))
            continue
        for side, text in enumerate(pair):
            turns += _field(text, ("history", number, side), "assistant" if side % 2 else "user")
    key = next((key for key in _PROMPT_KEYS if isinstance(value.get(key), str | list) and value[key]), None)
    if key == "instruction" and isinstance(value[key], str) and isinstance(value.get("input"), str):
        turns += _field(f"{value[key]}\n\n{value['input']}" if value["input"] else value[key], (key,), "user")
    elif key:
        turns += _field(value[key], (key,), "user")
    return tuple(turns)


def _named_field(value: dict[str, Any], field: str) -> Turns:
    if (found := _look_up(value, field)) is None:
        raise BadRow(f"has no field {field!r} (its keys are {list(value)})", "Check --text-field.")
    path, content = found
    if isinstance(content, str):
        # Text without turns or tags is read as reasoning is, unless its field is named like an answer.
        is_bare = path[-1] not in (*_REASONING_KEYS, *_ANSWER_KEYS) and not ANY_TAG.search(content)
        return (Turn("assistant", (Text(path, content, is_bare or path[-1] in _REASONING_KEYS, is_bare),)),)
    return () if content is None else _field(content, path, "assistant")


def _look_up(value: dict[str, Any], field: str) -> tuple[JsonPath, Any] | None:
    """A key, or failing that a dotted path such as "choices.0.text"."""
    if field in value:
        return (field,), value[field]
    path: list[str | int] = []
    found: Any = value
    for name in field.split("."):
        path.append(int(name) if isinstance(found, list) and name.isdecimal() else name)
        try:
            found = found[path[-1]]
        except (LookupError, TypeError):
            return None
    return tuple(path), found


def _field(content: Any, path: JsonPath, role: str) -> Turns:
    """A field that holds what `role` says, or turns that name their own roles."""
    if _is_turn(content):
        return (_turn(content, path),)
    if _is_list_of_turns(content):
        return _conversation(content, path)
    texts: list[Text] = []
    is_all_text = _collect(content, path, role, False, texts)
    return (Turn(role, tuple(texts), {}, is_all_text),)


def _conversation(messages: Any, path: JsonPath) -> Turns:
    if type(messages) is not list and not (isinstance(messages := unpacked(messages), list) and messages):
        cause = f'holds no conversation ("{path[0]}" is {messages!r:.40})'
        raise BadRow(cause, 'Write it as a list of {"role", "content"} turns.', lacks_text=True)
    return tuple([_turn(message, (*path, number)) for number, message in enumerate(messages)])


def _turn(message: Any, path: JsonPath) -> Turn:
    if type(message) is dict and len(message) == 2:  # nearly every turn, so it is spared the rest
        role, content = message.get("role"), message.get("content")
        if type(content) is str and (role == "assistant" or role == "user"):
            return Turn(role, (Text((*path, "content"), content),))

    message = unpacked(message)
    if not _is_turn(message):
        raise _fault(path, "has no role", 'Write each turn as {"role", "content"}.')
    name = message.get("role") or message["from"]
    if (role := _ROLES.get(str(name).strip().lower())) is None:
        raise _fault(path, f"has the unknown role {name!r}", f"Use one of: {', '.join(_ROLES)}.")
    text_keys = (*_REASONING_KEYS, "content", "value")
    if message.keys().isdisjoint((*text_keys, "tool_calls", "function_calls")):
        raise _fault(path, f"has no content (its keys are {list(message)})", 'Put its text under "content".')

    texts: list[Text] = []
    is_all_text = True
    for key in text_keys:
        if message.get(key) is not None:
            is_all_text &= _collect(message[key], (*path, key), role, key in _REASONING_KEYS, texts)
    known = ("role", "from", *text_keys)
    extras = {key: item for key, item in message.items() if key not in known and item is not None}
    return Turn(role, tuple(texts), extras, is_all_text)


def _collect(content: Any, path: JsonPath, role: str, is_reasoning: bool, texts: list[Text]) -> bool:
    """Add the strings of a turn's content to `texts`, and say whether they are all of it."""
    if isinstance(content, str):
        texts.append(Text(path, content, is_reasoning))
        return True
    if isinstance(content, list):
        parts = [_collect(part, (*path, n), role, is_reasoning, texts) for n, part in enumerate(content)]
        return all(parts)
    if isinstance(content, dict):
        kind = str(content.get("type"))
        keys = [key for key in (*_REASONING_KEYS, "text") if content.get(key) is not None]
        for key in keys:
            thinks = is_reasoning or key != "text" or kind in _REASONING_KEYS
            _collect(content[key], (*path, key), role, thinks, texts)
        if keys:
            return True
        if any(word in kind for word in _PARTS_WITHOUT_TEXT):
            return False
    if role != "assistant":
        return False
    raise _fault(path, f"is {content!r:.40}, which is not text", "Give a string or a list of text parts.")


def _holds_text(content: Any) -> bool:
    return isinstance(content, str) or _is_turn(content) or _is_list_of_turns(content)


def _is_list_of_turns(content: Any) -> bool:
    return isinstance(content, list) and bool(content) and _is_turn(unpacked(content[0]))


def _is_turn(content: Any) -> bool:
    return isinstance(content, dict) and bool(content.get("role") or content.get("from"))


def _fault(path: JsonPath, cause: str, remedy: str) -> BadRow:
    return BadRow(f"{spell_path(path)} {cause}", remedy)
