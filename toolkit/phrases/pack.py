"""Writing phrases as a behaviour pack, with which the other commands scan for them, edit and judge them."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import chain, zip_longest
from pathlib import Path
from typing import Any

import yaml

from toolkit import bundled
from toolkit.data.patches import apply_patches
from toolkit.data.rows import Text, without_surrogates
from toolkit.detection.behaviour import (
    DEFAULT_PARTS,
    EDIT_RULE_FILE,
    FORMAT_VERSION,
    PACK_FILE,
    RUBRIC_FILE,
    restore_behaviour,
)
from toolkit.detection.scan import Hit
from toolkit.editing.english import GERUND, is_filler
from toolkit.editing.guards import Rejected
from toolkit.editing.rule_editor import propose_patches
from toolkit.errors import InputError
from toolkit.outputs import as_private_as, check_outputs, staged
from toolkit.phrases.words import TERMS, checked_phrase, pack_pattern, regex_of

_FILES = (RUBRIC_FILE, EDIT_RULE_FILE, PACK_FILE)
_MATCHES_EACH, _MOST_EXAMPLES = 3, 4
_PLAIN_SENTENCES = (
    "The second term cancels, which leaves four.",
    "Boil the water before adding the rice.",
    "Their train left Lyon an hour late.",
    "Sorting the list first would make the search faster.",
    "Most owls hunt at night.",
    "Perhaps a shorter title would suit the essay.",
    "Copper conducts heat better than steel does.",
    "We covered fractions last week.",
)
_HEADER = """\
# A behaviour pack of stock phrases. Each group finds one phrase: delete those that you do not want.
# In a pattern, {_} is the gap between two words, and {start} and {end} are the edges of a word.
# The examples quote your data, and the rule editor made the rewriter's. docs/scanning.md has every key.
#
#   toolkit scan-vea MIX --behaviour THIS_FOLDER      count the phrases
#   toolkit filter-vea MIX --behaviour THIS_FOLDER    edit them out
"""
_RUBRIC = """\
Find each sentence in which the writer, an AI model, uses one of these stock phrases, word for word or with
small changes of wording:

{phrases}

These do not count: words quoted from someone else; a sentence that only shares a word or a subject with one
of the phrases.
"""
_EDIT_RULE = """\
Remove each of these stock phrases from the words of the writer, an AI model, with any words that only lead up
to it or complete it. Do not say the same thing in other words. Keep every other fact, reason and decision as
it is, and add nothing.

{phrases}
"""


def check_pack_folder(folder: str | Path, *, inputs: Iterable[Path] = (), overwrite: bool = False) -> None:
    """Refuse a folder in which a pack would replace a file. Call this before any long work."""
    paths = [Path(folder, name) for name in _FILES]
    check_outputs(paths, inputs)
    if not overwrite and any(path.exists() for path in paths):
        remedy = "Choose another folder, or pass --overwrite to replace it."
        raise InputError(folder, "already holds a behaviour pack, or a file of one", remedy)


def write_pack(
    folder: str | Path,
    phrases: Mapping[str, Sequence[str]],
    *,
    inputs: Iterable[Path] = (),
    overwrite: bool = False,
) -> Path:
    """Write a pack with a group for each phrase, and return its folder.

    `phrases` gives each phrase some sentences that hold it, which become the pack's examples. `inputs` are
    the files that those are from: the pack is as private as they are.
    """
    folder, inputs = Path(folder), list(inputs)
    if not phrases:
        raise InputError(
            folder, "cannot be written, since there is no phrase for it", "Name one with --phrase."
        )
    check_pack_folder(folder, inputs=inputs, overwrite=overwrite)
    examples = {checked_phrase(phrase): _holding(phrase, sentences) for phrase, sentences in phrases.items()}
    listed = "\n".join(f"- {_quoted(phrase)}" for phrase in examples)
    pack = _pack(_name_of(folder), examples)
    rubric, rule = (each.format(phrases=listed) for each in (_RUBRIC, _EDIT_RULE))
    pack["examples"]["rewriter"] = _example_edits(pack, examples, folder)
    text = _HEADER + yaml.safe_dump(pack, sort_keys=False, allow_unicode=True, width=110)
    with as_private_as(inputs), staged(*(folder / name for name in _FILES)) as temporaries:
        for temporary, content in zip(temporaries, (rubric, rule, text), strict=True):
            temporary.write_text(content, encoding="utf-8", newline="\n")
    return folder


def _holding(phrase: str, sentences: Iterable[str]) -> list[str]:
    """The distinct sentences that the phrase's pattern matches. If there is none, the phrase stands in."""
    on_one_line = (" ".join(without_surrogates(sentence).split()) for sentence in sentences)
    return list(dict.fromkeys(filter(regex_of(phrase).search, on_one_line))) or [checked_phrase(phrase)]


def _pack(name: str, examples: Mapping[str, list[str]]) -> dict[str, Any]:
    regexes = [regex_of(phrase) for phrase in examples]
    without = [each for each in _PLAIN_SENTENCES if not any(regex.search(each) for regex in regexes)]
    groups: dict[str, Any] = {}
    for phrase, sentences in examples.items():
        stem = "_".join(re.findall(r"\w+", phrase.replace("'", ""))[:8])
        group = f"{stem}_{len(groups) + 1}" if stem in groups else stem
        pattern = {"pattern": pack_pattern(phrase, _lead_of(phrase)), "matches": sentences[:_MATCHES_EACH]}
        groups[group] = {"meaning": f"says {_quoted(phrase)}", "patterns": [pattern]}

    # Alternate sentences go to the judge and to its exam, which may not ask what the judge is shown.
    counting = _in_turn(examples.values())
    shown, asked = (
        [
            {"text": text, "counts": counts}
            for pair in zip(counting[first::2][:_MOST_EXAMPLES], without[first::2], strict=False)
            for text, counts in zip(pair, (True, False), strict=True)
        ]
        for first in (0, 1)
    )
    return {
        "format_version": FORMAT_VERSION,
        "name": name,
        "reads": list(DEFAULT_PARTS),
        "groups": groups,
        "question": "Does the writer use one of the stock phrases here?",
        "examples": {"judge": shown, "exam": asked},
        "terms": TERMS,
    }


def _lead_of(phrase: str) -> int:
    """How many words only lead up to the phrase's verb, as in "maybe they're | testing".

    They stay out of the cue, since another guess may share them: "maybe they're testing me or joking".
    """
    words = phrase.split(" ")
    verbs = (n for n in range(1, len(words)) if re.fullmatch(GERUND, words[n]))
    return next((n for n in verbs if is_filler(" ".join(words[:n]) + " ")), 0)


def _example_edits(pack: dict[str, Any], examples: Mapping[str, list[str]], folder: Path) -> list[Any]:
    """What the rule editor makes of some of the sentences. Loading the pack for this also checks it."""
    behaviour = restore_behaviour(pack["name"], {"behaviour": pack, "rubric": "", "edit_rule": ""}, folder)
    assert behaviour is not None
    edits: list[dict[str, str]] = []
    for sentence in _in_turn(examples.values()):
        _, _, matches = next(iter(behaviour.matcher.plain(sentence)), (0, 0, []))
        if matches and matches[0][1].string == sentence and len(edits) < _MOST_EXAMPLES:
            hit = Hit(0, sentence, matches[0][1].span("cue"), "")
            with suppress(Rejected):
                patches = propose_patches(Text((), sentence, is_reasoning=True), [hit], behaviour)
                edits.append({"before": sentence, "after": apply_patches(sentence, patches)})
    return edits


def _in_turn(lists: Iterable[list[str]]) -> list[str]:
    """The first sentence of each list, then the second of each, and so on, without repeats."""
    return list(dict.fromkeys(filter(None, chain.from_iterable(zip_longest(*lists)))))


def _name_of(folder: Path) -> str:
    name = re.sub(r"[^\w-]+", "-", folder.resolve().name).strip("-") or "phrases"
    return f"{name}-phrases" if name in bundled.behaviour_packs() else name


def _quoted(phrase: str) -> str:
    return json.dumps(phrase, ensure_ascii=False)
