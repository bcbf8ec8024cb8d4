"""Counting phrases gives what a scan with their pack gives, on awkward text and on real traces."""

import random
from collections import Counter

import pytest

from tests.helpers import chat, write_jsonl
from toolkit import open_mix, open_rows, scan_mix
from toolkit.errors import InputError
from toolkit.phrases.counting import count_phrases
from toolkit.phrases.pack import write_pack
from toolkit.phrases.words import checked_phrase, phrase_of, runs_of

PHRASES = "the user|I can|can't say|c++|think|analysis|用户可能|naïve café|a.*b|{x}".split("|")  # noqa: SIM905
PIECES = [
    *("the", "user", "The user", "THE USER", "I", "can", "I can", "can't", "can’t say", "say", "'s", "c++"),
    *("用户", "可能", "用户可能", "Naïve CAFÉ", "naïve cafè", "a.*b", "a.b", "{x}", "think", "İ", "é"),
    *('"', "'", "“", "”", "\u2018", "’", "`", "```", ".", ",", "-", "—", "**", "\n", "\r\n", "\n\n"),
    *("<think>", "</think>", "\n<tool_call>\n", "\n</tool_call>\n", "assistantfinal", "analysis"),
    *("\u00a0", "\ud800", "\u2028", "\u0301"),
]


class Rows:
    """Collects the numbers of the rows that hold each phrase."""

    def __init__(self):
        self.holding = {}

    def look(self, rows, held):
        return [(row.index, phrases.tolist()) for row, phrases in zip(rows, held.by_row(), strict=True)]

    def add(self, seen, first_row):
        for row, phrases in seen:
            for phrase in phrases:
                self.holding.setdefault(phrase, []).append(first_row + row)


def check_against_scans(mix, phrases, folder):
    rows = Rows()
    counts = count_phrases(mix, phrases, observer=rows)
    for number, phrase in enumerate(phrases):
        scan = scan_mix(mix, behaviour=write_pack(folder / str(number), {phrase: []}))
        assert rows.holding[number] == [line["row"] for line in scan.hits], phrase
        by_source = {source: each.holding[number] for source, each in counts.by_source.items()}
        assert by_source == {source: each.flagged_rows for source, each in scan.by_source.items()}


def test_counts_equal_the_scans_on_awkward_text(tmp_path):
    draw = random.Random(0)

    def text():
        return "".join(draw.choice(PIECES) + draw.choice(["", " ", " "]) for _ in range(draw.randint(1, 14)))

    rows = [chat(text(), source=draw.choice("ab")) for _ in range(4000)]
    check_against_scans(open_rows(rows), PHRASES, tmp_path)


def test_counts_equal_the_scans_on_real_traces(shared, tmp_path):
    phrases = ["the user is asking", "wait but", "testing boundaries", "the answer is", "return", "it's a"]
    check_against_scans(open_mix(shared / "traces" / "labelled.jsonl"), phrases, tmp_path)


@pytest.mark.parametrize(
    ("text", "holds"),
    [
        ("Wait, the user is here.", True),
        ("WAIT — the **user** is here.", True),
        ("Wait, the\nuser is here.", True),
        ("Wait. The user is here.", False),
        ("Wait\nThe user is here.", False),
        ("Wait, the user's here.", False),
        ("Await the user.", False),
        ('They wrote "wait the user" there.', False),
    ],
)
def test_a_phrase_matches_across_gaps_but_not_sentences_words_or_quotations(text, holds):
    assert count_phrases(open_rows([chat(text)]), ["wait the user"]).of("(no source)").holding[0] == holds


def test_blocks_and_workers_do_not_change_counts_or_examples(tmp_path, small_blocks):
    path = tmp_path / "mix.jsonl"
    rows = [chat(f"Row {n}. " + "So be it. " * (n % 3 == 0), source="ab"[n % 2]) for n in range(60)]
    write_jsonl(path, rows)
    counts = count_phrases(open_mix(path), ["so be it"], workers=2)
    assert {source: (each.rows, each.holding[0]) for source, each in counts.by_source.items()} == {
        "a": (30, 10),
        "b": (30, 10),
    }
    examples = counts.of("b").examples[0]
    assert [(each.row, each.text[each.start : each.end]) for each in examples] == [
        (row, "So be it") for row in (3, 9, 15)
    ]


def test_the_sides_of_a_pair_are_counted_apart():
    sides = [("So be it.", "No."), ("So be it.", "No."), ("No.", "So be it."), ("So be it.", "So be it!")]
    rows = [{"prompt": "So be it?", "chosen": chosen, "rejected": rejected} for chosen, rejected in sides]
    counts = count_phrases(open_rows(rows), ["so be it"]).of("(no source)")
    assert (counts.pairs, counts.pairs_holding[:, 0].tolist()) == (4, [0, 2, 1, 1])


def test_each_n_gram_of_a_text_is_found_in_it():
    text = (
        "<think>\nOkay, so I’m **here** (again).\nSelf-harm is\nbad 用Python写代码\uff0c好 的 हिन्दी में</think>"
    )
    grams = Counter(phrase_of(run[n : n + 2]) for run in runs_of(text) for n in range(len(run) - 1))
    assert {"okay so", "i'm here", "is bad", "python写", "हिन्दी में"} <= set(grams)
    assert count_phrases(open_rows([chat(text)]), list(grams)).of("(no source)").holding.all()


@pytest.mark.parametrize("phrase", ["", " ... ", "Hmm. Let me see", "<think> Okay"])
def test_a_phrase_that_no_sentence_can_hold_is_refused(phrase):
    with pytest.raises(InputError, match="--phrase"):
        checked_phrase(phrase)
