"""Behaviour packs. Everything that is specific to a behaviour lives in its folder, not in code."""

import re
from dataclasses import dataclass
from pathlib import Path

from toolkit import bundled
from toolkit.data.jsonl import read_text
from toolkit.data.yaml_file import read_yaml
from toolkit.errors import InputError
from toolkit.manifest import fingerprint
from toolkit.records import Record, check_version, parse

PACK_FILE = "behaviour.yaml"
RUBRIC_FILE = "rubric.md"
EDIT_RULE_FILE = "edit_rule.md"
FORMAT_VERSION = 1

_TERM = re.compile(r"\{([a-z_]+)\}")


class PatternSpec(Record):
    """A pattern and the sentences that pin it down. Its group `cue` is what an edit must remove."""

    pattern: str
    matches: tuple[str, ...]
    ignores: tuple[str, ...] = ()


class GroupSpec(Record):
    meaning: str
    """Completes "The model ...", for the judge."""
    patterns: tuple[PatternSpec, ...]


class Pack(Record):
    """`behaviour.yaml` as written."""

    format_version: int
    name: str
    in_answers: str = ""
    terms: dict[str, str] = {}
    groups: dict[str, GroupSpec]
    unclear: tuple[PatternSpec, ...] = ()
    wide_net: tuple[PatternSpec, ...] = ()


@dataclass(frozen=True)
class Pattern:
    group: str | None
    """None for an unclear pattern, which flags nothing."""
    regex: re.Pattern[str]
    spec: PatternSpec


@dataclass(frozen=True)
class Behaviour:
    name: str
    groups: dict[str, str]
    """Each group's meaning, by its name."""
    in_answers: re.Pattern[str]
    """Outside the reasoning, a hit whose sentence does not also match this is unclear."""
    patterns: tuple[Pattern, ...]
    """In order of precedence: a sentence takes the group of the first that matches."""
    wide_net: tuple[Pattern, ...]
    """With the patterns, these pick the sentences that a judge reads."""
    rubric: str
    edit_rule: str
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
    listed = [*((name, group.patterns) for name, group in pack.groups.items()), (None, pack.unclear)]
    patterns = tuple(Pattern(group, compile_(s.pattern), s) for group, specs in listed for s in specs)
    in_answers = compile_(pack.in_answers)
    return Behaviour(
        name=pack.name,
        groups={name: group.meaning for name, group in pack.groups.items()},
        in_answers=in_answers,
        patterns=patterns,
        wide_net=tuple(Pattern(None, compile_(spec.pattern), spec) for spec in pack.wide_net),
        rubric=read_text(folder / RUBRIC_FILE).strip(),
        edit_rule=read_text(folder / EDIT_RULE_FILE).strip(),
        fingerprint=fingerprint([in_answers.pattern, *((p.group, p.regex.pattern) for p in patterns)]),
    )
