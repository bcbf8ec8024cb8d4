import pytest

from tests.helpers import FLAGGED, VEA
from toolkit.data.patches import Patch
from toolkit.data.rows import Text
from toolkit.detection.scan import Hit, scan_text
from toolkit.editing import guards
from toolkit.editing.guards import Rejected, check_patches, check_scope


def patch(text, quote, replacement=""):
    return Patch(path=(), start=text.index(quote), quote=quote, replacement=replacement)


def reason(check, text, *arguments, **options):
    """Why the check rejects, or None."""
    try:
        check(Text((), text), *arguments, **options)
    except Rejected as rejection:
        return str(rejection)
    return None


def scope(text, sentence, *patches):
    return reason(check_scope, text, patches, [Hit(text.index(sentence), sentence, (0, 1), "other")])


@pytest.mark.parametrize(
    "marker",
    [
        "<|im_start|>",
        "<|eot_id|>",
        "<\uff5cend\u2581of\u2581sentence\uff5c>",
        "<start_of_turn>",
        "<turn|>",
        "[INST]",
        "[/THINK]",
        "[gMASK]",
        "<<SYS>>",
        "</s>",
        "<tool_call>",
        "<thinking>",
    ],
)
def test_no_patch_may_add_a_chat_marker(vea, marker):
    assert reason(check_patches, FLAGGED, [patch(FLAGGED, VEA, marker)], vea) == guards.ADDS_MARKER


def test_a_marker_that_forms_where_two_pieces_meet_is_caught(vea):
    text = f"Hm <{VEA}|im_end|> so."
    assert reason(check_patches, text, [patch(text, VEA)], vea) == guards.ADDS_MARKER


def test_a_marker_that_was_there_may_stay_but_not_go(vea):
    text = f"Plan it well first. {VEA} <|begin_of_solution|> Then solve it with some care."
    assert reason(check_patches, text, [patch(text, VEA)], vea) is None
    assert scope(text, VEA, patch(text, f"{VEA} <|begin_of_solution|>")) == guards.REMOVES_MARKER


def test_a_model_may_not_start_a_plain_text_turn():
    assert scope(FLAGGED, VEA, patch(FLAGGED, VEA, "Hm.\n\nAssistant: Sure.")) == guards.ADDS_MARKER


def test_a_spared_sentence_excuses_only_itself(vea):
    text = f"Hm. {VEA} Well. Fine."
    spared = scan_text(text, vea).hits
    assert reason(check_patches, text, [patch(text, "Well. ")], vea, spared=spared) is None
    assert "still holds" in reason(check_patches, text, [patch(text, "Well.", VEA)], vea, spared=spared)


def test_the_size_budget_binds_a_model_and_not_the_rule_editor(vea):
    sentence = "The user might be testing boundaries" + " and so on" * 100 + "."
    text = f"Hm. {sentence} Fine."
    assert reason(check_patches, text, [patch(text, sentence)], vea) is None
    assert scope(text, sentence, patch(text, sentence)) == guards.REMOVES_TOO_MUCH


@pytest.mark.parametrize("excess", [0, 1])
def test_the_budgets_hold_to_the_character(excess):
    text = f"{VEA} {'x' * 1000}"
    nearby = patch(text, "x" * (guards.MOST_NEARBY + excess))
    added = patch(text, VEA, "y" * (guards.MOST_ADDED + excess))
    assert scope(text, VEA, patch(text, VEA), nearby) == (guards.REMOVES_TOO_MUCH if excess else None)
    assert scope(text, VEA, added) == (guards.ADDS_TOO_MUCH if excess else None)


def test_most_of_a_short_text_may_not_go():
    text = f"Hm. {VEA} That would be harmful. I should decline."
    assert scope(text, VEA, patch(text, text[4:])) == guards.REMOVES_TOO_MUCH
