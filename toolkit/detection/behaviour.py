"""Behaviour packs. Everything that is specific to a behaviour lives in its folder, not in code."""

import re
from dataclasses import dataclass
from pathlib import Path

from toolkit import bundled
from toolkit.data.yaml_file import read_yaml
from toolkit.errors import InputError
from toolkit.manifest import fingerprint
from toolkit.records import Record, check_version, parse

PACK_FILE = "behaviour.yaml"
FORMAT_VERSION = 1

_TERM = re.compile(r"\{([a-z_]+)\}")


class PatternSpec(Record):
    """A pattern and the sentences that pin it down. Its group `cue` is what an edit must remove."""

    pattern: str
    matches: tuple[str, ...]
    ignores: tuple[str, ...] = ()


class Pack(Record):
    """`behaviour.yaml` as written."""

    format_version: int
    name: str
    keywords: str
    in_answers: str = ""
    terms: dict[str, str] = {}
    groups: dict[str, tuple[PatternSpec, ...]]
    unclear: tuple[PatternSpec, ...] = ()


@dataclass(frozen=True)
class Pattern:
    group: str | None
    """None for an unclear pattern, which flags nothing."""
    regex: re.Pattern[str]
    spec: PatternSpec


@dataclass(frozen=True)
class Behaviour:
    name: str
    groups: tuple[str, ...]
    keywords: re.Pattern[str]
    """Only sentences that match this are tried against the patterns."""
    in_answers: re.Pattern[str]
    """Outside the reasoning, a hit whose sentence does not also match this is unclear."""
    patterns: tuple[Pattern, ...]
    """In order of precedence: a sentence takes the group of the first that matches."""
    fingerprint: str


def load_behaviour(folder: Path = bundled.VEA_PACK) -> Behaviour:
    path = folder / PACK_FILE
    value = read_yaml(path)
    check_version(value.get("format_version"), FORMAT_VERSION, path)
    pack = parse(Pack, value, path, "Follow the layout of the bundled VEA pack.")

    terms: dict[str, str] = {}

    def expand(source: str) -> str:
        if unknown := set(_TERM.findall(source)) - terms.keys():
            raise InputError(path, f"uses the undefined term {min(unknown)!r}", "Define it before its use.")
        return _TERM.sub(lambda term: f"(?:{terms[term[1]]})", "".join(map(str.strip, source.splitlines())))

    def compile_(source: str) -> re.Pattern[str]:
        # A space stands for any whitespace character, and an apostrophe for either kind.
        expanded = expand(source).replace(" ", r"\s").replace("'", "['’]")
        try:
            return re.compile(expanded, re.IGNORECASE)
        except re.error as error:
            raise InputError(path, f"has a bad pattern {source!r} ({error.msg})", "Repair it.") from None

    for name, source in pack.terms.items():
        terms[name] = expand(source)
    patterns = tuple(
        Pattern(group, compile_(spec.pattern), spec)
        for group, specs in [*pack.groups.items(), (None, pack.unclear)]
        for spec in specs
    )
    keywords, in_answers = compile_(pack.keywords), compile_(pack.in_answers)
    identity = [
        keywords.pattern,
        in_answers.pattern,
        *((pattern.group, pattern.regex.pattern) for pattern in patterns),
    ]
    return Behaviour(pack.name, tuple(pack.groups), keywords, in_answers, patterns, fingerprint(identity))
