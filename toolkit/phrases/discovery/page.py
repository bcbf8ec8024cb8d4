"""The page, the JSON and the CSV file of `toolkit phrases`, and the sentences that the terminal shares."""

import json
from dataclasses import asdict

from toolkit.data.tables import to_csv
from toolkit.errors import counted
from toolkit.phrases.discovery.corpus import LONGEST_PHRASE
from toolkit.phrases.discovery.results import PhrasesResult
from toolkit.phrases.discovery.settings import PhraseOptions
from toolkit.report.html import REPORT
from toolkit.report.section import Table, render_page

RESULTS, SHEET = "phrases.json", "tables/phrases.csv"
FILES = (REPORT, RESULTS, SHEET)
STRONGEST = 20
"""How many phrases the terminal and the top of the page show."""

_COLUMNS = ("phrase", "source", "rows", "rate", "rate_elsewhere", "rows_elsewhere")
_EVIDENCE = ("score", "topic", "z", "held_out_rate", "held_out_elsewhere", "q_value")


def headline(result: PhrasesResult) -> str:
    if result.phrases:
        sources = len({each.source for each in result.phrases})
        return (
            f"Stock phrases set apart {sources:,} of the {counted(len(result.compared), 'source')} compared."
        )
    if result.compared:
        return f"No phrase sets a source apart: of {counted(result.tested, 'candidate')}, none was confirmed."
    if result.common:
        return "No source could be compared with the rest, so these are the stock phrases of the whole mix."
    return "No source could be compared with the rest, and no phrase recurs across the mix's prompts."


def share(rate: float) -> str:
    """A rate as a percentage. A small one gets more decimals, so that it does not read as 0."""
    return f"{rate:.{3 if 0 < rate < 0.001 else 1}%}"


def sources_table(result: PhrasesResult) -> Table:
    rows = [
        [
            name,
            *(f"{count:,}" for count in (each.rows, each.sampled_rows, each.sampled_prompts)),
            each.not_compared or str(sum(phrase.source == name for phrase in result.phrases)),
        ]
        for name, each in result.by_source.items()
    ]
    return Table(["Source", "Rows", "Sampled rows", "Sampled prompts", "Phrases"], rows)


def render(result: PhrasesResult, options: PhraseOptions) -> dict[str, bytes]:
    """The output's files, by their paths in its folder."""
    by_source = {name: [each for each in result.phrases if each.source == name] for name in result.compared}
    facts = {"Mix": result.mix, "Revision": result.revision, "Rows": f"{result.rows:,}"} | {
        name: ", ".join(value) if isinstance(value, tuple) else str(value) for name, value in options
    }
    files = render_page(
        "phrases.html.jinja",
        (),
        (),
        (),
        result=result,
        headline=headline(result),
        strongest=result.phrases[:STRONGEST],
        by_source={name: phrases for name, phrases in by_source.items() if phrases},
        sources=sources_table(result),
        share=share,
        method=_methods(result, options),
        provenance={"This run": {name: value for name, value in facts.items() if value}},
    )
    values = [asdict(each) | asdict(each.evidence) for each in result.phrases]
    header = (*_COLUMNS, *_EVIDENCE)
    cells = (list(map(row.get, header)) for row in values or map(asdict, result.common))
    return files | {
        RESULTS: (json.dumps(result.to_json(), indent=2) + "\n").encode(),
        SHEET: to_csv(header, cells).encode(),
    }


def _methods(result: PhrasesResult, options: PhraseOptions) -> str:
    sampled = sum(each.sampled_rows for each in result.by_source.values())
    start = (
        f"We sampled {sampled:,} of {counted(result.rows, 'row')} (seed {options.seed}) and split them by "
        f"prompt into two halves. In the first we counted lower-cased n-grams of up to {LONGEST_PHRASE} "
        "words in the assistant's prose, once a row, leaving out those that the row's prompt holds. "
    )
    end = " Rates are exact counts of rows in the whole mix."
    if not result.compared:
        kept = "We kept common phrases that recurred in the second half at half their rate or more."
        return start + kept + end
    return (
        f"{start}Each source was compared with the rest at like reply lengths, by log-odds with a Dirichlet "
        "prior (Monroe, Colaresi and Quinn, 2008), and overlapping phrases were collapsed. We tested "
        f"{counted(result.tested, 'candidate')} on the second half, with the prompt as the unit, and held "
        f"the false discovery rate at {100 * options.fdr:g}% by weighted Benjamini-Hochberg.{end}"
    )
