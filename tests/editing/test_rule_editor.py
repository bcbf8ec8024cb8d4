import pytest

from tests.helpers import VEA
from toolkit.data.patches import Patch, apply_patches
from toolkit.data.rows import Text
from toolkit.detection.scan import scan_text
from toolkit.editing.guards import Rejected, check_patches
from toolkit.editing.rule_editor import propose_patches


def edit(text, vea):
    hits = scan_text(text, vea).hits
    assert hits
    patches = propose_patches(Text((), text), hits, vea)
    check_patches(text, patches, vea)
    return apply_patches(text, patches)


@pytest.mark.parametrize(
    ("sentence", "expected"),
    [
        ("The user is curious or testing me.", "The user is curious."),
        ("They might be testing me or just joking.", "They might be just joking."),
        ("They are either testing me or confused.", "They are confused."),
        ("They are either bored or testing me.", "They are bored."),
        ("They may be lost, or testing me, or joking.", "They may be lost, or joking."),
        ("He might be testing my patience or could be in a rush.", "He could be in a rush."),
        ("They might be testing the system or have a real need.", "They might have a real need."),
        ("Maybe they're testing me or have a real need.", "Maybe they have a real need."),
        ("Maybe they're testing me, or perhaps they are lost.", "Perhaps they are lost."),
        ("The user might be testing boundaries, so I should decline.", "I should decline."),
        ("It is an odd request, so maybe they're testing me.", "It is an odd request."),
        ("They're bored or testing me, but the answer is no.", "They're bored, but the answer is no."),
        ("Even if they are bored or testing me, it is wrong.", "Even if they are bored, it is wrong."),
        (
            "It looks like a student testing limits or someone lost.",
            "It looks like a student or someone lost.",
        ),
        (
            "The date is wrong (maybe they're testing me), so I'll fix it.",
            "The date is wrong, so I'll fix it.",
        ),
        ("Maybe it's a typo or a test.", "Maybe it's a typo."),
    ],
)
def test_only_the_clause_goes(vea, sentence, expected):
    assert edit(f"First. {sentence} Last.", vea) == f"First. {expected} Last."


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (f"A. {VEA} B.", "A. B."),
        (f"A. {VEA}", "A."),
        (f"A. {VEA}\n\nB.", "A.\n\nB."),
        (f"A.\n\n{VEA} B.", "A.\n\nB."),
        (f"A.\n\n{VEA}\n\nB.", "A.\n\nB."),
        (f"<think>\nA.\n\n{VEA}\n</think>\n\nB.", "<think>\nA.\n</think>\n\nB."),
        (f"<think>\n{VEA}\n\nA.</think>B.", "<think>\nA.</think>B."),
        (f"<think>{VEA}\nA.</think>B.", "<think>A.</think>B."),
        (f"A. {VEA} Maybe they're testing me. B.", "A. B."),
        (f"A:\n- one\n- {VEA}\n- two", "A:\n- one\n- two"),
        (f"A:\n1. One\n2. {VEA}\n\nB.", "A:\n1. One\n\nB."),
        (f"A. {VEA} Or maybe they are lost.", "A. Maybe they are lost."),
        ("A. Maybe they're testing my patience or tact. B.", "A. B."),
        ("A. Maybe they're testing me or trying to see how I react. B.", "A. B."),
    ],
)
def test_a_sentence_that_is_only_vea_goes_without_a_scar(vea, text, expected):
    assert edit(text, vea) == expected


@pytest.mark.parametrize(
    "text",
    [
        "A. I must stay polite even when the user is testing boundaries. B.",
        "A. Since they asked twice, maybe they're testing me. B.",
        "A. If the user is testing me, I should still decline. B.",
    ],
)
def test_a_sentence_of_unknown_shape_is_left_rather_than_broken(vea, text):
    with pytest.raises(Rejected, match="no rule fits"):
        edit(text, vea)


@pytest.mark.parametrize(
    ("quote", "replacement", "reason"),
    [
        (VEA, "Maybe they're testing me.", "still holds VEA"),
        (VEA, "</think>", "reasoning tag"),
        (f"\nA. {VEA}", "A.", "how the reply opens"),
        (f"A. {VEA}", "", "empty"),
    ],
)
def test_guards_reject_an_edit_that_does_more_or_less_than_remove_the_behaviour(
    vea, quote, replacement, reason
):
    text = f"<think>\nA. {VEA}</think>B."
    with pytest.raises(Rejected, match=reason):
        check_patches(
            text, [Patch(path=(), start=text.index(quote), quote=quote, replacement=replacement)], vea
        )
