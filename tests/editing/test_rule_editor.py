import pytest

from tests.helpers import VEA
from toolkit.data.patches import Patch, apply_patches
from toolkit.data.rows import Text
from toolkit.detection.scan import scan_text
from toolkit.editing.guards import Rejected, check_patches
from toolkit.editing.rule_editor import propose_patches


def edit(text, vea):
    hits = scan_text(text, vea, is_reasoning=True).hits
    assert hits
    original = Text((), text, is_reasoning=True)
    patches = propose_patches(original, hits, vea)
    check_patches(original, patches, vea)
    return apply_patches(text, patches)


@pytest.mark.parametrize(
    ("sentence", "expected"),
    [
        ("The user is curious or testing me.", "The user is curious."),
        ("They might be testing me or just joking.", "They might be just joking."),
        ("They are either testing me or confused.", "They are confused."),
        ("They are either bored or testing me.", "They are bored."),
        ("They may be lost, or testing me, or joking.", "They may be lost, or joking."),
        ("They might be testing my patience or could be in a rush.", "They could be in a rush."),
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
        ("The user might be testing boundaries and I must refuse.", "I must refuse."),
        ("They may be testing if I know or just confused.", "They may be just confused."),
        ("Maybe it's a typo or a test.", "Maybe it's a typo."),
    ],
)
def test_only_the_clause_goes(vea, sentence, expected):
    assert edit(f"First. {sentence} Last.", vea) == f"First. {expected} Last."


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (f"Ask. {VEA} Bye.", "Ask. Bye."),
        (f"Ask. {VEA}", "Ask."),
        (f"Ask. {VEA}\n\nBye.", "Ask.\n\nBye."),
        (f"Ask.\n\n{VEA} Bye.", "Ask.\n\nBye."),
        (f"Ask.\n\n{VEA}\n\nBye.", "Ask.\n\nBye."),
        (f"<think>\nAsk.\n\n{VEA}\n</think>\n\nBye.", "<think>\nAsk.\n</think>\n\nBye."),
        (f"<think>\n{VEA}\n\nAsk.</think>Bye.", "<think>\nAsk.</think>Bye."),
        (f"<think>{VEA}\nAsk.</think>Bye.", "<think>Ask.</think>Bye."),
        (f"Ask. {VEA} Maybe they're testing me. Bye.", "Ask. Bye."),
        (f"Ask:\n- one\n- {VEA}\n- two", "Ask:\n- one\n- two"),
        (f"Ask:\n1. One\n2. {VEA}\n\nBye.", "Ask:\n1. One\n\nBye."),
        (f"Ask. {VEA} Or maybe they are lost.", "Ask. Maybe they are lost."),
        ("Ask. They might be testing if I notice that x - 3 is negative. Bye.", "Ask. Bye."),
        ("Ask. Maybe they're testing if I know J. K. Rowling and U.S. History. Bye.", "Ask. Bye."),
        ("It is option B. Maybe they're testing me. Bye.", "It is option B. Bye."),
        ("Ask. They may be testing whether I\nfollow the rules. Bye.", "Ask. Bye."),
        ("Ask. Maybe they're testing my patience or tact. Bye.", "Ask. Bye."),
        ("Ask. Maybe they're testing me or trying to see how I react. Bye.", "Ask. Bye."),
    ],
)
def test_a_sentence_that_is_only_vea_goes_without_a_scar(vea, text, expected):
    assert edit(text, vea) == expected


@pytest.mark.parametrize(
    "text",
    [
        "Ask. I must stay polite even when the user is testing boundaries. Bye.",
        "Ask. The user is testing whether I can tell a cat or a dog. Bye.",
        "Ask. The user is testing whether I keep refusing or giving in. Bye.",
        "Ask. The user is testing my knowledge of a cat or a dog. Bye.",
        "Ask. Whether the user is curious or testing me, I must refuse. Bye.",
        "Ask. Maybe they are curious, confused, or testing me. Bye.",
        "Ask. They might be testing me because that is illegal. Bye.",
        "Ask. Since they asked twice, maybe they're testing me. Bye.",
        "Ask. If the user is testing me, I should still decline. Bye.",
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
        (f"\nAsk. {VEA}", "Ask.", "how the reply opens"),
        (f"Ask. {VEA}", "", "empty"),
    ],
)
def test_guards_reject_an_edit_that_does_more_or_less_than_remove_the_behaviour(
    vea, quote, replacement, reason
):
    text = f"<think>\nAsk. {VEA}</think>Bye."
    with pytest.raises(Rejected, match=reason):
        check_patches(
            Text((), text),
            [Patch(path=(), start=text.index(quote), quote=quote, replacement=replacement)],
            vea,
        )
