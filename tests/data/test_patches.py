import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from toolkit.data.patches import Patch, apply_patches, invert, to_spelling

PATH = ("messages", 1, "content")
AWKWARD = st.text('ab u0"\\/\n\t{}[],:é’\u2028😀\ud83d\0', max_size=25)


def spell(text, escape):
    """A JSON string in which each character is escaped or not as `escape` says."""
    spelt = (json.dumps(c, ensure_ascii=e or c == "\ud83d")[1:-1] for c, e in zip(text, escape, strict=False))
    return '"' + "".join(spelt).replace("/", "\\/") + '"'


@given(AWKWARD, AWKWARD, AWKWARD, AWKWARD, st.lists(st.booleans(), min_size=75, max_size=75))
def test_a_patch_changes_its_own_characters_and_no_others(head, quote, tail, replacement, escape):
    literal = spell(head + quote + tail, escape)
    before = f'{{ "n":1.10e2, "x": {literal},"messages" :[ {{"content":{literal}}} ,{{"content": '
    line = before + literal + '}], "w":NaN}\r\n'

    splice = to_spelling(line, Patch(path=PATH, start=len(head), quote=quote, replacement=replacement))
    edited = apply_patches(line, [splice])

    assert json.loads(edited.encode())["messages"][1]["content"] == head + replacement + tail
    assert edited.startswith(before + spell(head, escape)[:-1])
    assert edited.endswith('"}], "w":NaN}\r\n')
    assert apply_patches(edited, invert([splice])) == line


def test_of_repeated_keys_the_one_that_parsers_keep_is_patched():
    line = '{"a": "xy", "a": "xy"}'
    splice = to_spelling(line, Patch(path=("a",), start=0, quote="x", replacement=""))
    assert apply_patches(line, [splice]) == '{"a": "xy", "a": "y"}'


@pytest.mark.parametrize(
    ("spans", "reason"), [([(0, "ab"), (1, "bc")], "overlap"), ([(1, "ab")], "not in the text")]
)
def test_patches_that_do_not_fit_are_refused(spans, reason):
    with pytest.raises(ValueError, match=reason):
        apply_patches(
            "abc", [Patch(path=PATH, start=start, quote=quote, replacement="") for start, quote in spans]
        )
