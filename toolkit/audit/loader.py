"""Would `AutoTokenizer` give other ids than `tokenizer.json`?

A class such as `GPT2Tokenizer` keeps the file's vocabulary and brings its own pre-tokenizer. Importing
`AutoTokenizer` imports torch, so unless asked to confirm, this works out which class it would pick.
"""

import re
from collections.abc import Iterator
from fnmatch import fnmatch
from functools import cache
from importlib.resources import files
from typing import Any

from tokenizers import AddedToken, Tokenizer

from toolkit.audit.faults import Fault, fault_between
from toolkit.checkpoints import Checkpoint
from toolkit.data.rows import without_surrogates
from toolkit.errors import InputError, first_line
from toolkit.templates.chat_format import DEFUSE, ChatFormat
from toolkit.templates.loading import tokenizer_settings

_PLAIN_CLASSES = ("TokenizersBackend", "PreTrainedTokenizer", "PythonBackend", "MistralCommonBackend")


def predicted_loader(owner: Checkpoint, chat_format: ChatFormat) -> Tokenizer | None:
    """What `AutoTokenizer` would build from the checkpoint's files, or None if just what the file says."""
    own, config = chat_format.tokenizer, tokenizer_settings(owner)
    rebuilt = _bare_tokenizer(_class_name(owner, config, own), config)
    added = own.get_added_tokens_decoder()
    missing = {*_listed_tokens(config), *chat_format.special_tokens.values()}
    missing -= {token.content for token in added.values()}
    if rebuilt is None and not missing:
        return None
    loaded = Tokenizer(own.model)
    loaded.normalizer, loaded.pre_tokenizer = (rebuilt or own).normalizer, (rebuilt or own).pre_tokenizer
    loaded.add_tokens([added[token_id] for token_id in sorted(added)])
    loaded.add_special_tokens(
        [AddedToken(token, special=True, normalized=False) for token in sorted(missing)]
    )
    return loaded


def real_loader(owner: Checkpoint) -> Tokenizer:
    from transformers import AutoTokenizer

    try:
        loaded = AutoTokenizer.from_pretrained(owner.name, revision=owner.commit, trust_remote_code=False)
        tokenizer: Tokenizer = loaded.backend_tokenizer
    except Exception as error:  # it fails in many ways, and each is the checkpoint's
        cause = f"cannot be loaded by AutoTokenizer ({first_line(error)})"
        raise InputError(owner.name, cause, "Leave out --check-loader.") from None
    tokenizer.no_truncation()
    tokenizer.no_padding()
    return tokenizer


def check_drift(text: str, chat_format: ChatFormat, loaded: Tokenizer) -> Iterator[Fault]:
    text = text.replace(DEFUSE, "")
    ours, theirs = (
        each.encode(text, add_special_tokens=False).ids for each in (chat_format.tokenizer, loaded)
    )
    if ours != theirs:
        yield fault_between("loader_drift", "the two loaders differ", {"file": ours, "AutoTokenizer": theirs})


def _listed_tokens(config: dict[str, Any]) -> Iterator[str]:
    for key in ("added_tokens_decoder", "additional_special_tokens", "extra_special_tokens"):
        entries = config.get(key)
        if isinstance(entries, dict):
            entries = list(entries.values())
        for entry in entries if isinstance(entries, list) else ():
            token = entry.get("content") if isinstance(entry, dict) else entry
            if token and isinstance(token, str):
                yield without_surrogates(token)


def _class_name(owner: Checkpoint, config: dict[str, Any], own: Tokenizer) -> str:
    model = owner.read_json("config.json")
    declared = str(config.get("tokenizer_class") or model.get("tokenizer_class") or "").removesuffix("Fast")
    by_model_type, overruled, exempt = _tables()
    model_type = str(model.get("model_type"))
    registered = by_model_type.get(model_type, _PLAIN_CLASSES[0] if model_type in overruled else "")
    if registered in _PLAIN_CLASSES or any(fnmatch(owner.name.lower(), pattern) for pattern in exempt):
        return ""
    if model_type in overruled:
        return registered
    if declared == "LlamaTokenizer" and "ByteLevel" in repr(own.pre_tokenizer):
        return ""
    return declared or registered


def _bare_tokenizer(name: str, config: dict[str, Any]) -> Tokenizer | None:
    """The class's own normaliser and pre-tokenizer, around an empty vocabulary."""
    if not name.endswith("Tokenizer") or name in (*_PLAIN_CLASSES, "AutoTokenizer"):
        return None
    import transformers

    settings = {key: config[key] for key in ("add_prefix_space", "legacy", "do_lower_case") if key in config}
    try:
        tokenizer: Tokenizer = getattr(transformers, name)(**settings).backend_tokenizer
    except Exception:  # a class that is unknown, or that rebuilds nothing, reads the file as it is
        return None
    return tokenizer


@cache
def _tables() -> tuple[dict[str, str], set[str], list[str]]:
    """`AutoTokenizer`'s tables, read from its source so that they are those of the installed release."""
    source = (files("transformers") / "models" / "auto" / "tokenization_auto.py").read_text("utf-8")

    def listed(name: str) -> list[str]:
        body = re.search(rf"(?ms)^{name}\b.*?^[\]}}]", source)
        return re.findall(r'"([^"]+)"', body[0]) if body else []

    pairs = re.findall(r'\(\s*"([\w-]+)",\s*"(\w+?)(?:Fast)?"', source)
    overruled = set(listed("MODELS_WITH_INCORRECT_HUB_TOKENIZER_CLASS"))
    return dict(pairs), overruled, listed("MODEL_IDS_TO_TOKENIZERS_BACKEND")
