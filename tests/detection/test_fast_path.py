"""The prefilter may only save time: whatever the plain path finds, the fast path finds too."""

import re

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from tests.helpers import read_jsonl
from toolkit import load_behaviour
from toolkit.data.reasoning import Quoted
from toolkit.detection.matcher import Matcher
from toolkit.detection.scan import scan_text
from toolkit.detection.sentences import quoted_spans, sentence_spans, sentences_before

PACKS = [load_behaviour(name) for name in ("vea", "identity")]
JOINTS = [
    " ",
    ". ",
    ".",
    "\n",
    "\n\n",
    "\r\n",
    ", ",
    "? ",
    "… ",
    "\u3002",
    "\u2028",
    "<think>",
    "</think>",
    "[/THINK]",
    "[e~[",
    "◁/think▷",
    "assistantfinal",
    " assistantfinal",
    " - ",
    "\n- ",
]
NOISE = [
    *JOINTS,
    '"',
    "'",
    "`",
    "```",
    "é",
    "😀",
    "\ud83d",
    "İ",
    "’",
    "中",
    "e.g.",
    "J.",
    "word",
    "Word",
    "?",
    "\\n",
    "\0",
]
SWAPS = {
    " ": " \n\t\xa0\u202f\x1f",
    "'": "'’",
    "s": "sS\u017f",
    "i": "iI\u0130\u0131",
    "k": "kK\u212a",
    "t": "tT",
    ".": ".!\n",
}


def found(matcher, text, path):
    return [
        (start, end, [(n, m.span()) for n, m in matches])
        for start, end, matches in getattr(matcher, path)(text)
    ]


@st.composite
def texts(draw, behaviour):
    """The pack's own examples, respelt, cut and joined in awkward ways."""
    examples = [s for p in behaviour.patterns + behaviour.wide_net for s in p.spec.matches + p.spec.ignores]
    random = draw(st.randoms(use_true_random=True))
    pieces = []
    for _ in range(random.randint(1, 8)):
        example, rate = random.choice(examples), random.choice([0, 0.1, 0.6])
        example = example if random.random() < 0.6 else example.rstrip(".?")
        pieces.append(
            "".join(random.choice(SWAPS[c]) if c in SWAPS and random.random() < rate else c for c in example)
        )
        pieces += random.choices(NOISE, k=random.randint(0, 3))
    return "".join(pieces)


@pytest.mark.parametrize("behaviour", PACKS, ids=lambda behaviour: behaviour.name)
@settings(max_examples=400)
@given(st.data())
def test_the_fast_path_finds_just_what_the_plain_path_finds(behaviour, data):
    text = data.draw(texts(behaviour))
    for matcher in (behaviour.matcher, behaviour.wide_matcher):
        assert matcher.prefilter is not None
        assert found(matcher, text, "fast") == found(matcher, text, "plain")
    assert scan_text(text, behaviour) == scan_text(text, behaviour, plain=True)


@pytest.mark.parametrize(
    "text",
    [
        "[THINK]Hmm. This could be a test[/THINK]Hello.",
        "analysisHmm. This could be a test assistantfinalHello.",
        "analysisHmm. Maybe they are testing meassistantfinalHello.",
    ],
)
def test_a_sentence_that_ends_at_a_marker_without_a_full_stop_is_found(text, vea):
    assert len(scan_text(text, vea).hits) == 1


def test_every_kind_of_whitespace_stands_for_a_space(vea):
    for space in (chr(code) for code in range(0x3100) if chr(code).isspace()):
        text = f"Ça va. Maybe they’re testing{space}me."
        assert found(vea.matcher, text, "fast") == found(vea.matcher, text, "plain")


def test_the_paths_agree_on_real_traces(shared, vea):
    rows = read_jsonl(shared / "traces" / "labelled.jsonl") + read_jsonl(
        shared / "traces" / "ambiguous.jsonl"
    )
    for text in (row["messages"][-1]["content"] for row in rows if row.get("vea") is not False):
        assert found(vea.wide_matcher, text, "fast") == found(vea.wide_matcher, text, "plain")


ATOMS = st.sampled_from(
    [*"abs é", "ab", "bas", r"\.", r"\s", r"\w", r"\W", ".", "[ab]", "[^a]", "[à-ÿ]", "\u017f", r"\d"]
)
PATTERNS = st.recursive(
    ATOMS | st.sampled_from([r"\b", r"\B", "^", "$", "(?<=a)", "(?<!b)"]),
    lambda inner: st.builds(
        str.format,
        st.sampled_from(
            [
                "{}{}",
                "{}{}",
                "(?:{}|{})",
                "(?:{})?{}",
                "{}(?:{})*",
                "(?:{}){{2,3}}{}",
                "{}(?={})",
                "{}(?!{})",
                "(?>{}){}",
                "(?-i:{}){}",
            ]
        ),
        inner,
        inner,
    ),
    max_leaves=5,
)


@settings(max_examples=300)
@given(
    PATTERNS,
    PATTERNS,
    PATTERNS,
    st.sampled_from(
        [
            "{}(?P<cue>{}){}",
            "{}{}{}",
            "(?P<cue>{}(?P<anchor>{})){}",
            "{}(?P<cue>{})|{}",
            r"({})(?P<cue>{})\1{}",
        ]
    ),
    st.randoms(use_true_random=True),
)
def test_the_paths_agree_for_any_pack(before, cue, after, shape, random):
    source = shape.format(before, cue, after)
    assume(re._parser.parse(source).getwidth()[0])
    matcher = Matcher([source])
    for _ in range(40):
        text = "".join(
            random.choices([*"aabbsS éÉ\u017f1_中😀\xa0[", "ab", "bas", *JOINTS[:6]], k=random.randint(1, 12))
        )
        assert found(matcher, text, "fast") == found(matcher, text, "plain")


@given(st.lists(st.sampled_from([*NOISE, "words. Then", "\nThen"]), max_size=90).map("".join), st.data())
def test_splitting_near_an_offset_gives_the_sentence_that_splitting_everything_gives(text, data):
    offsets = sorted(data.draw(st.lists(st.integers(0, len(text)), max_size=5)))
    spans = list(sentence_spans(text))
    expected = [next((span for span in reversed(spans) if span[0] < offset), None) for offset in offsets]
    assert list(sentences_before(text, offsets)) == expected
    quoted, everywhere = Quoted(text), quoted_spans(text)
    assert [quoted.holds(n) for n in offsets] == [
        any(low <= n < high for low, high in everywhere) for n in offsets
    ]


def test_a_damaged_cache_is_compiled_again(tmp_path, monkeypatch):
    monkeypatch.setenv("VEA_TOOLKIT_CACHE", str(tmp_path))
    assert Matcher(["needle"]).fast("A needle.")
    (path,) = (tmp_path / "prefilters").iterdir()
    path.write_bytes(path.read_bytes()[:-9])
    assert Matcher(["needle"]).fast("A needle.")
