"""The command that traces a model's phrases to its training data."""

import re
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import toolkit
from toolkit.cli import options as o
from toolkit.cli.console import say, say_json, say_table, showing_progress
from toolkit.cli.flags import argument
from toolkit.errors import InputError, counted
from toolkit.phrases.tracing.settings import TraceOptions
from toolkit.settings import REQUIRED, setting

if TYPE_CHECKING:
    from toolkit.data.mix import Mix
    from toolkit.phrases.tracing.results import TraceResult

_NAMED = re.compile(r"([\w.+-]+)=(.+)", re.DOTALL)
_PHRASES_SHOWN = 20
_FOR_ONE_MIX = "NAME= applies it to that mix alone."


def trace(
    *,
    rollouts: list[str] | None = argument(
        None, "One model's replies: rollout folders, or logs or tables that `import` reads.", "[ROLLOUTS]..."
    ),
    mixes: Sequence[str] = setting(
        REQUIRED,
        "Training data to search, in any form that scan-vea reads. Give several in the order of training. "
        "Put a glob in quotes. Files that are given the same NAME are one mix.",
        "[NAME=]MIX",
        "--mix",
    ),
    output: Path = o.output(Path("trace"), "Folder to write the page to."),
    options: TraceOptions,
    write_pack: Path | None = setting(None, "Folder in which to write the chosen phrases as a pack.", "DIR"),
    pick: Sequence[str] = setting(
        (),
        "Phrase for the pack, by its number in the list or its text. Default: every --phrase, or else the "
        "first, and any of the next four that are half as strong and stand out in its source.",
        "PHRASE",
    ),
    text_field: Sequence[str] = setting(
        (), f"Field, or dotted path, that holds the model's text. {_FOR_ONE_MIX}", "[NAME=]FIELD"
    ),
    source_field: Sequence[str] = setting(
        (), f"Field that names a row's source. {_FOR_ONE_MIX}", "[NAME=]FIELD"
    ),
    subset: Sequence[str] = setting(
        (), f"Subset of a Hub data set or a folder. {_FOR_ONE_MIX}", "[NAME=]SUBSET"
    ),
    split: Sequence[str] = setting(
        (), f"Split of a Hub data set or a folder. {_FOR_ONE_MIX}", "[NAME=]SPLIT"
    ),
    allow_bad_lines: bool = setting(
        False, "Count unreadable lines and carry on, instead of stopping at one."
    ),
    workers: int | None = o.WORKERS,
    overwrite: bool = o.OVERWRITE,
    as_json: bool = o.JSON,
) -> None:
    """It counts the rows of each source that hold the phrases which recur in a model's rollouts, or the ones
    that you name. With several mixes, it shows the stage at which a phrase enters. A match shows no cause:
    to test one, write a pack, edit the phrase out, and retrain.

    Example: toolkit trace rollouts/control --mix sft=dolci.jsonl --mix dpo=pairs.jsonl
    """
    reading = {"text_fields": text_field, "source_field": source_field, "subset": subset, "split": split}
    _check_no_stray_shards(rollouts or [], mixes)
    opened = _open(mixes, reading, allow_bad_lines)
    picked = [
        part for each in pick for part in (each.split(",") if re.fullmatch(r"[\d,]+", each) else [each])
    ]
    with showing_progress() as progress:
        result = toolkit.trace(
            opened,
            rollouts,
            output,
            options=options,
            write_pack=write_pack,
            pick=picked,
            workers=workers,
            overwrite=overwrite,
            progress=progress,
        )
    if as_json:
        say_json(result.to_json())
    else:
        show_trace(result)


def show_trace(result: "TraceResult") -> None:
    from toolkit.phrases.tracing import report
    from toolkit.report.html import REPORT

    say(report.headline(result), "bold")
    is_single = len(result.phrases) == 1
    main = report.sources(result.phrases[0], result) if is_single else report.overview(result)
    for table in filter(None, (main, report.stages(result))):
        if table.rows and result.phrases:
            say_table(table.header, table.rows[:_PHRASES_SHOWN], labels=table.labels)
    if len(result.phrases) > _PHRASES_SHOWN:
        say(f"The page has {counted(len(result.phrases) - _PHRASES_SHOWN, 'more phrase')}.")
    if any(each.rows and each.lift for phrase in result.phrases for each in phrase.sources):
        say("Baseline: the other sources' rate at the same lengths. A * marks a lift that stands out.")
    if result.phrases:
        for each in result.phrases[0].sources[0].examples:
            say(f"Row {each.row:,} of {result.phrases[0].sources[0].mix}: {each.text}")
    for note in result.notes:
        say(f"- {note}")
    say(f"Wrote {Path(result.output or '', REPORT)}")
    if result.pack:
        say(f"Wrote a pack of {counted(len(result.pack_phrases), 'phrase')} in {result.pack}:")
        for phrase in result.pack_phrases:
            say(f"  {phrase}")
        say(f"To edit them out: toolkit filter-vea MIX --behaviour {shlex.quote(f'{result.pack}/')}")


def _open(given: Sequence[str], reading: dict[str, Sequence[str]], allow_bad_lines: bool) -> dict[str, "Mix"]:
    """Open each mix under its name, with the reading flags that are for it or for all."""
    from toolkit.phrases.tracing.run import default_name

    paths: dict[str, list[str]] = {}
    for each in given:
        named = None if Path(each).exists() else _NAMED.fullmatch(each)
        name, path = named.groups() if named else (default_name(each), each)
        if not named and name in paths:  # such as sft/train.jsonl and dpo/train.jsonl
            name = each
        paths.setdefault(name, []).append(path)
    keywords: dict[str, dict[str, Any]] = {name: {} for name in paths}
    for key, values in reading.items():
        flag, shared, own = (
            "--" + key.replace("_", "-").removesuffix("s"),
            list[str](),
            dict[str, list[str]](),
        )
        for value in values:
            name, equals, rest = value.partition("=")
            if equals and name not in paths:
                raise InputError(flag, f"names {name!r}, which is no mix", f"Use one of: {', '.join(paths)}.")
            (own.setdefault(name, []) if equals else shared).append(rest if equals else value)
        for name in paths:
            chosen = own.get(name, shared)
            if len(chosen) > 1 and key != "text_fields":
                raise InputError(flag, f"is given twice for {name}", "Write each as NAME=VALUE.")
            if chosen:
                keywords[name][key] = chosen if key == "text_fields" else chosen[0]
    return {
        name: toolkit.open_mix(paths[name], allow_bad_lines=allow_bad_lines, **keywords[name])
        for name in paths
    }


def _check_no_stray_shards(rollouts: Sequence[str], mixes: Sequence[str]) -> None:
    """A shell makes `--mix part-*.jsonl` into one mix and arguments that would pass for rollouts."""
    shapes = {re.sub(r"\d+", "0", mix) for mix in mixes if re.search(r"\d", Path(mix).name)}
    for path in rollouts:
        if re.sub(r"\d+", "0", path) in shapes and path not in mixes:
            remedy = "Put the glob after --mix in quotes, or name its folder."
            raise InputError(path, "is given as rollouts, but is named like a shard of the mix", remedy)
