import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from toolkit.data.patches import Patch, apply_patches, invert, to_spellings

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

    (splice,) = to_spellings(line, [Patch(path=PATH, start=len(head), quote=quote, replacement=replacement)])
    edited = apply_patches(line, [splice])

    assert json.loads(edited.encode())["messages"][1]["content"] == head + replacement + tail
    assert edited.startswith(before + spell(head, escape)[:-1])
    assert edited.endswith('"}], "w":NaN}\r\n')
    assert apply_patches(edited, invert([splice])) == line


@given(st.lists(st.tuples(AWKWARD, AWKWARD, AWKWARD), max_size=4), st.booleans())
def test_several_patches_to_one_string_are_spelt_in_one_pass(parts, is_ascii):
    text, patches = "", []
    for kept, quote, replacement in parts:
        patches.append(Patch(path=("a",), start=len(text + kept) + 1, quote=quote, replacement=replacement))
        text += f"{kept} {quote}"
    line = '{"a": ' + spell(text, [is_ascii] * len(text)) + "}"
    assert json.loads(apply_patches(line, list(to_spellings(line, patches))))["a"] == apply_patches(
        text, patches
    )


def test_of_repeated_keys_the_one_that_parsers_keep_is_patched():
    line = '{"a": "xy", "a": "xy"}'
    (splice,) = to_spellings(line, [Patch(path=("a",), start=0, quote="x", replacement="")])
    assert apply_patches(line, [splice]) == '{"a": "xy", "a": "y"}'


@pytest.mark.parametrize(
    ("spans", "reason"), [([(0, "ab"), (1, "bc")], "overlap"), ([(1, "ab")], "not in the text")]
)
def test_patches_that_do_not_fit_are_refused(spans, reason):
    with pytest.raises(ValueError, match=reason):
        apply_patches(
            "abc", [Patch(path=PATH, start=start, quote=quote, replacement="") for start, quote in spans]
        )
