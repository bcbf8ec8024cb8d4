"""`find_phrases`: sampling a mix, discovering its phrases, counting them in all of it, and writing a page."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from difflib import get_close_matches
from itertools import islice
from pathlib import Path

import numpy as np

from toolkit.data.mix import Mix, RowsLike, open_rows, rereadable
from toolkit.data.provenance import inputs_of
from toolkit.data.reading import Reader
from toolkit.data.rows import NO_SOURCE
from toolkit.detection.survey import OTHER_SOURCES
from toolkit.errors import InputError, counted
from toolkit.outputs import as_private_as
from toolkit.phrases import pack as packs
from toolkit.phrases.counting import Counts, Example, count_phrases
from toolkit.phrases.discovery.corpus import build_corpus
from toolkit.phrases.discovery.page import FILES, render
from toolkit.phrases.discovery.results import CommonPhrase, Phrase, PhrasesResult, SourceSummary
from toolkit.phrases.discovery.sampling import MOST_COMPARED, draw_sample
from toolkit.phrases.discovery.search import FEWEST_PROMPTS, Confirmed, Discovery
from toolkit.phrases.discovery.settings import PACK_SIZE, PhraseOptions
from toolkit.progress import Progress, silent
from toolkit.report.wording import listed
from toolkit.steps import refuse
from toolkit.store import Store

_BYTES_A_WORD = 6
_EXAMPLES, _EXAMPLES_COUNTED = 3, 8
_LEAST_MATCHED, _WELL_MATCHED = 0.1, 0.7
_WEAK_PROMPTS = 40
_NAMED = 3


def find_phrases(
    mix: RowsLike,
    output: str | Path | None = None,
    options: PhraseOptions | None = None,
    *,
    write_pack: str | Path | None = None,
    pack_size: int = PACK_SIZE,
    workers: int | None = None,
    overwrite: bool = False,
    progress: Progress = silent,
) -> PhrasesResult:
    """Find the stock phrases that set each source of an SFT data set (a mix) apart from its other sources.

    The mix is read twice: to draw the sample in which phrases are chosen and tested, and to count them.

    Args:
        mix: The data set: a file, a folder of shards, a Hub id, a list of rows, a `datasets.Dataset`, or
            anything else that `open_mix` or `open_rows` takes or returns.
        output: A folder for the page, the JSON and the CSV file. By default nothing is written.
        options: How many phrases to list, for which sources, and the sample's size and seed.
        write_pack: A folder in which to write the strongest phrases as a behaviour pack.
        pack_size: How many phrases that pack gets.
        workers: The number of processes. Default: one for each core, up to 8.
        overwrite: Also replace a pack, an unrelated file, or a result that was changed by hand.
        progress: Called with a label, the amount done and the total.

    Returns:
        The `phrases` that held on held-out rows, strongest first, with their rates in the whole mix. If the
        mix has no sources to compare, its `common` phrases instead.
    """
    mix, options = open_rows(mix), options or PhraseOptions()
    if pack_size < 1:
        raise InputError("--pack-size", f"is {pack_size}", "Ask for at least one phrase.")
    store = Store.in_folder(Path(output), "phrases", FILES) if output else None
    if store:
        store.check(mix.files)
        refuse(store.foreign() or store.changed(), overwrite)
    if write_pack:
        packs.check_pack_folder(write_pack, inputs=mix.files, overwrite=overwrite)

    with rereadable(mix) as stored:
        result = _counted(stored, _search(stored, options, workers, progress), options, workers, progress)

    sentences: dict[str, list[str]] = {}
    for each in result.phrases or result.common:
        if each.phrase in sentences or len(sentences) < pack_size:
            sentences.setdefault(each.phrase, []).extend(example.text for example in each.examples)
    result = replace(
        result,
        output=Path(output) if output else None,
        pack=Path(write_pack) if write_pack and sentences else None,
    )
    if result.pack:
        packs.write_pack(result.pack, sentences, inputs=mix.files, overwrite=overwrite)
    if store:
        settings = {"mix": mix.settings(), **options.model_dump()}
        with as_private_as(mix.files):
            store.write(None, render(result, options), settings, inputs_of(mix, progress))
    if write_pack and not sentences:
        remedy = (
            "To make a pack of phrases that you name, use `toolkit trace --phrase TEXT --write-pack DIR`."
        )
        raise InputError(write_pack, "was not written, since no phrase was found", remedy)
    return result


@dataclass(frozen=True)
class _Found:
    """What the sample gave. It holds none of the sample, whose memory is free before the mix is counted."""

    confirmed: list[Confirmed]
    common: list[str]
    tested: int
    by_source: dict[str, SourceSummary]
    """Their `rows` are still to be counted."""
    notes: list[str]


def _search(mix: Mix, options: PhraseOptions, workers: int | None, progress: Progress) -> _Found:
    size = int(options.sample_mb * 10**6)
    sampler = draw_sample(mix, size, options.sources, options.seed, workers, progress)
    _check_sources(options.sources, sampler.seen)
    largest, is_alone = sampler.largest, len(sampler.seen) == 1
    corpus = build_corpus(sampler.rows, max(size // _BYTES_A_WORD, 1), workers, progress)
    del sampler
    discovery = Discovery(corpus, progress)

    by_source, few, unlike = {}, [], []
    source_at = np.array([name if name in largest else OTHER_SOURCES for name in corpus.sources], object)
    for name in (*largest, OTHER_SOURCES):
        rows = (source_at == name)[corpus.source]
        prompts, why_not = discovery.prompts(rows), None
        if name not in largest:
            why_not = f"not among the {MOST_COMPARED} largest"
        elif options.sources and name not in options.sources:
            why_not = "not asked for"
        elif is_alone:
            why_not = "the only source"
        elif prompts < 2 * FEWEST_PROMPTS:
            why_not = "too few prompts"
        elif discovery.prompts(~rows) < 2 * FEWEST_PROMPTS:
            why_not = "too few prompts elsewhere"
        elif (matched := discovery.contrast(name).matched_share) < _LEAST_MATCHED:
            why_not = "no rows of like length elsewhere"
        else:
            few += [name] * (prompts < _WEAK_PROMPTS)
            unlike += [name] * (matched < _WELL_MATCHED)
        by_source[name] = SourceSummary(0, int(rows.sum()), prompts, why_not)

    notes = _notes(by_source, few, unlike, corpus.copies)
    if not corpus.tokens[~corpus.in_reply].any():
        notes.append(
            "The rows have no prompts, so a topic cannot be told from a habit, and many may be listed."
        )
    compared = [name for name, summary in by_source.items() if not summary.not_compared]
    if compared:
        confirmed, tested = discovery.distinctive(compared, options.top, options.fdr)
        return _Found(confirmed, [], tested, by_source, notes)
    if is_alone:
        notes.insert(0, "No row names a source." if largest == [NO_SOURCE] else "The mix has one source.")
    notes.append(_how_to_group(mix))
    if discovery.prompts(corpus.source >= 0) < 2 * FEWEST_PROMPTS:
        notes.append(f"The mix has under {2 * FEWEST_PROMPTS} distinct prompts, too few to show a habit.")
    return _Found([], discovery.common(options.top), 0, by_source, notes)


def _check_sources(named: Iterable[str], seen: Collection[str]) -> None:
    for name in named:
        if name not in seen:
            near = get_close_matches(name, seen, _NAMED) or [each for each in seen if name in each] or seen
            remedy = f"Give a source's whole name, such as {listed(map(repr, islice(near, _NAMED)), 'or')}."
            raise InputError("--source", f"no row has the source {name!r}", remedy)


def _notes(by_source: dict[str, SourceSummary], few: list[str], unlike: list[str], copies: int) -> list[str]:
    def some(names: list[str]) -> str:
        return listed([*names[:_NAMED], *[f"{len(names) - _NAMED:,} more"] * (len(names) > _NAMED)])

    skipped: dict[str | None, list[str]] = defaultdict(list)
    for name, summary in by_source.items():
        skipped[summary.not_compared].append(name)
    notes = [
        f"Not compared, with {reason}: {some(names)}."
        for reason, names in skipped.items()
        if reason and reason.startswith(("too few", "no rows"))
    ]
    if by_source[OTHER_SOURCES].sampled_rows:
        notes.append(
            f"Only the {MOST_COMPARED} largest sources are searched, and the others count as elsewhere. "
            "Name any other with `--source`, or group the rows more coarsely with `--source-field`."
        )
    if few:
        notes.append(
            f"With under {_WEAK_PROMPTS} distinct prompts in the sample, only very common phrases can be "
            f"confirmed for {some(few)}."
        )
    if unlike:
        notes.append(
            f"Many rows of {some(unlike)} have no rows of like length elsewhere, and count for little."
        )
    if copies:
        notes.append(f"The test leaves out {counted(copies, 'sampled row')} whose reply copies another's.")
    return notes


def _how_to_group(mix: Mix) -> str:
    """Advice on --source-field, with any fields of the first rows that look like labels."""
    values: dict[str, set[str]] = defaultdict(set)
    rows = list(islice(Reader(mix, warn=False).rows(), 200))
    for row in rows:
        for name, value in row.value.items():
            if isinstance(value, str) and len(value) <= 120:
                values[name].add(value)
    labels = [name for name, seen in values.items() if 1 < len(seen) <= len(rows) / 3]
    labels = [name for name in labels if name != (mix.source_field or "source")][:_NAMED]
    such_as = f", such as {listed(map(repr, labels), 'or')}" if labels else ""
    return f"To compare groups of rows, such as teacher models, name a field with `--source-field`{such_as}."


def _counted(
    mix: Mix, found: _Found, options: PhraseOptions, workers: int | None, progress: Progress
) -> PhrasesResult:
    """Count the phrases in the whole mix. One that is no more common in its source there is dropped."""
    texts = list(dict.fromkeys([*(each.phrase for each in found.confirmed), *found.common]))
    counts = count_phrases(
        mix,
        texts,
        sources=found.by_source.keys(),
        examples=_EXAMPLES_COUNTED,
        workers=workers,
        progress=progress,
        warn=False,
    )
    sizes = {name: tally.rows for name, tally in counts.by_source.items()}
    holding = {name: tally.holding for name, tally in counts.by_source.items()}
    rows, everywhere = sum(sizes.values()), np.sum(list(holding.values()), axis=0)
    numbers = {text: number for number, text in enumerate(texts)}

    phrases, listed_of = [], defaultdict[str, int](int)
    for each in found.confirmed:
        number, source = numbers[each.phrase], each.source
        own = int(holding[source][number])
        others = int(everywhere[number]) - own
        rate, elsewhere = own / sizes[source], others / (rows - sizes[source])
        if rate > elsewhere and listed_of[source] < options.top:
            listed_of[source] += 1
            examples = _examples(counts, [source], number)
            phrases.append(Phrase(each.phrase, source, own, rate, elsewhere, others, each.evidence, examples))
    common = [
        CommonPhrase(text, int(everywhere[n]), float(everywhere[n] / rows), _examples(counts, sizes, n))
        for n, text in enumerate(found.common)
    ]
    in_order = sorted(sizes, key=lambda name: (name == OTHER_SOURCES, -sizes[name]))
    by_source = {name: replace(found.by_source[name], rows=sizes[name]) for name in in_order}
    notes = list(found.notes)
    if counts.bad_lines:
        notes.append(f"Left out {counted(counts.bad_lines, 'line')} that could not be read.")
    return PhrasesResult(
        mix.name, phrases, common, found.tested, rows, by_source, counts.bad_lines, mix.revision, notes
    )


def _examples(counts: Counts, sources: Iterable[str], number: int) -> list[Example]:
    """The first rows that hold a phrase, with different sentences."""
    distinct: dict[str, Example] = {}
    for source in sources:
        for example in counts.by_source[source].examples.get(number, []):
            distinct.setdefault(example.text, example)
    return list(distinct.values())[:_EXAMPLES]
