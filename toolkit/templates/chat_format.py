"""A chat format: the tokenizer, template and special tokens that together decide what a model receives."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from tokenizers import Encoding, Tokenizer, normalizers

from toolkit import bundled
from toolkit.checkpoints import Checkpoint
from toolkit.data.jsonl import read_text
from toolkit.data.reasoning import ANY_TAG
from toolkit.data.rows import without_surrogates
from toolkit.errors import InputError, first_line
from toolkit.manifest import fingerprint

Message = dict[str, Any]

TEMPLATE_FILE = "chat_template.jinja"
TOKENIZER_FILE = "tokenizer.json"
MAX_TEMPLATE_BYTES = 2**20

_SPECIAL_TOKENS = ("bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token")
# A Unicode noncharacter. Put inside a control token's spelling, it keeps the tokenizer from recognising it.
_DEFUSE = "\ufdd0"


@dataclass(frozen=True)
class Template:
    name: str
    source: str


@dataclass(frozen=True)
class ChatFormat:
    """Follows `tokenizer.json` itself, because `AutoTokenizer` may replace the file's pre-tokenizer."""

    tokenizer_json: str
    special_tokens: dict[str, str]
    template: Template

    @cached_property
    def tokenizer(self) -> Tokenizer:
        return self._new_tokenizer()

    @cached_property
    def fingerprint(self) -> str:
        return fingerprint([self.tokenizer_json, self.special_tokens, self.template.source])

    @cached_property
    def control_tokens(self) -> dict[int, str]:
        """The tokens that structure a chat. Reasoning tags are not among them: they belong to the reply."""
        added = self.tokenizer.get_added_tokens_decoder()
        return {
            token_id: token.content
            for token_id, token in added.items()
            if (token.special or token.content in self.special_tokens.values())
            and not ANY_TAG.fullmatch(token.content)
        }

    def render(self, messages: Sequence[Message], *, prompt: bool = False) -> str:
        """Render in Jinja's sandbox, as `apply_chat_template` would. With `prompt`, open a new reply.

        A control token spelt out inside a message stays text: it cannot end the turn or start another.
        """
        from transformers.utils.chat_template_utils import render_jinja_template  # slow, but needs no torch

        try:
            rendered, _ = render_jinja_template(
                [self.as_text(list(messages))],
                chat_template=self.template.source,
                add_generation_prompt=prompt,
                **self.special_tokens,
            )
        except Exception as error:  # a template is a program, and may raise anything
            line = getattr(error, "lineno", None)
            raise InputError(
                f"{self.template.name}, line {line}" if line else self.template.name,
                f"cannot be rendered ({first_line(error)})",
                "Repair the template, or choose one that suits these conversations.",
            ) from None
        return str(rendered[0])

    def as_text(self, value: Any) -> Any:
        """A message's value as it appears in a rendering, with nothing left that could act as a control."""
        if isinstance(value, str):
            text = without_surrogates(value)
            return self._control_pattern.sub(lambda token: token[0][0] + _DEFUSE + token[0][1:], text)
        if isinstance(value, list):
            return [self.as_text(item) for item in value]
        if isinstance(value, dict):
            return {key: self.as_text(item) for key, item in value.items()}
        return value

    def tokenize(self, rendered: str) -> Encoding:
        tokenizer = self._defusing_tokenizer if _DEFUSE in rendered else self.tokenizer
        return tokenizer.encode(rendered, add_special_tokens=False)

    def decode(self, ids: Sequence[int]) -> str:
        return self.tokenizer.decode(list(ids), skip_special_tokens=False)

    def save(self, folder: Path) -> None:
        """Write files from which this module and `AutoTokenizer` both load this very format."""
        config = {
            "tokenizer_class": "PreTrainedTokenizerFast",
            "clean_up_tokenization_spaces": False,
            **self.special_tokens,
        }
        (folder / "tokenizer_config.json").write_text(json.dumps(config, indent=2) + "\n", encoding="utf-8")
        (folder / TOKENIZER_FILE).write_bytes(self.tokenizer_json.encode())
        (folder / TEMPLATE_FILE).write_bytes(self.template.source.encode())

    @cached_property
    def _control_pattern(self) -> re.Pattern[str]:
        return re.compile("|".join(map(re.escape, self.control_tokens.values())) or "(?!)")

    @cached_property
    def _defusing_tokenizer(self) -> Tokenizer:
        # Control tokens are matched before normalisation, so dropping the mark there leaves plain text.
        tokenizer = self._new_tokenizer()
        own = [tokenizer.normalizer] if tokenizer.normalizer else []
        tokenizer.normalizer = normalizers.Sequence([normalizers.Replace(_DEFUSE, ""), *own])
        return tokenizer

    def _new_tokenizer(self) -> Tokenizer:
        tokenizer = Tokenizer.from_str(self.tokenizer_json)
        # Some files were saved with these switched on, and would cut or pad every row.
        tokenizer.no_truncation()
        tokenizer.no_padding()
        return tokenizer


def load_chat_format(
    checkpoint: Checkpoint, template: str | Path | None = None, *, flag: str = "--template"
) -> ChatFormat:
    """A checkpoint's format, under its own template unless given another. `flag` is named in remedies."""
    owner = checkpoint if (checkpoint.folder / TOKENIZER_FILE).is_file() else checkpoint.base()
    path = owner.folder / TOKENIZER_FILE
    if not path.is_file():
        raise InputError(owner.name, f"has no {TOKENIZER_FILE}", "Save its fast tokenizer there.")

    config = owner.read_json("special_tokens_map.json") | owner.read_json("tokenizer_config.json")
    special_tokens = {
        name: token["content"] if isinstance(token, dict) else token
        for name in _SPECIAL_TOKENS
        if (token := config.get(name))
    }
    chosen = load_template(template) if template else _own_template(checkpoint) or _own_template(owner)
    if chosen is None:
        raise InputError(checkpoint.name, "has no chat template", f"Pass {flag} with {_choices()}.")
    try:
        chat_format = ChatFormat(path.read_bytes().decode(), special_tokens, chosen)
        chat_format.tokenizer.get_vocab_size()
    except Exception as error:  # tokenizers raises nothing narrower
        raise InputError(path, f"is no tokenizer ({first_line(error)})", "Restore the file.") from None
    return chat_format


def load_template(name: str | Path) -> Template:
    """A bundled template by name, or a Jinja file."""
    path = bundled.chat_templates().get(str(name), Path(name))
    if not path.is_file():
        raise InputError(name, "is neither a bundled template nor a file", f"Give {_choices()}.")
    if path.stat().st_size > MAX_TEMPLATE_BYTES:
        raise InputError(name, "is over 1 MB", "Name a chat template.")
    if not (source := read_text(path)).strip():
        raise InputError(name, "is empty", "Name a chat template.")
    return Template(str(name), source)


def _own_template(checkpoint: Checkpoint) -> Template | None:
    if (path := checkpoint.folder / TEMPLATE_FILE).is_file():
        source = load_template(path).source
    else:
        source = checkpoint.read_json("tokenizer_config.json").get("chat_template", "")
        if isinstance(source, list):
            source = next((entry["template"] for entry in source if entry["name"] == "default"), "")
    if not source:
        return None
    known = {read_text(path): name for name, path in bundled.chat_templates().items()}
    return Template(known.get(source, f"the template of {checkpoint.name}"), source)


def _choices() -> str:
    return f"a .jinja file or one of: {', '.join(bundled.chat_templates())}"
