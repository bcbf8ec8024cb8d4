from importlib.resources import files
from itertools import groupby

import pytest

from tests.helpers import CLEAN, FLAGGED, as_row, assistant, user
from toolkit.errors import InputError
from toolkit.templates.chat_format import load_chat_format
from toolkit.templates.encoder import IGNORE, Encoder

QWEN3 = str(files("trl") / "chat_templates" / "qwen3.jinja")


def trained(checkpoint, template, *messages):
    """The text of each run of tokens that carries loss."""
    encoder = Encoder(load_chat_format(checkpoint, template))
    rendering = encoder.render_row(as_row(*messages))
    labels = encoder.labels(rendering)
    assert all(label in (IGNORE, token) for label, token in zip(labels, rendering.ids, strict=True))
    runs = groupby(labels, lambda label: label != IGNORE)
    return [encoder.format.decode(list(run)) for has_loss, run in runs if has_loss]


@pytest.mark.parametrize("tokenizer", ["smol", "olmo"])
@pytest.mark.parametrize("template", ["olmo3-train", "olmo3-eval", "olmo3-eval-newline", "olmo3-sft-branch"])
@pytest.mark.parametrize("reply", [CLEAN, "<think>Okay, three.</think>Three 😀", "Three."])
def test_loss_covers_the_reply_from_its_opening_tag_through_the_stop_token(
    request, tokenizer, template, reply
):
    checkpoint = request.getfixturevalue(tokenizer)
    assert trained(checkpoint, template, user(reply), assistant(reply)) == [reply + "<|endoftext|>"]


def test_every_reply_is_trained_and_nothing_between_them(smol):
    messages = assistant("Hello!"), user("a"), assistant(CLEAN), user("b"), assistant(FLAGGED), user("Thanks")
    assert trained(smol, "olmo3-train", *messages) == [CLEAN + "<|im_end|>", FLAGGED + "<|endoftext|>"]


def test_a_stop_token_spelt_inside_a_reply_does_not_end_it(smol):
    messages = user("a"), assistant("Write <|im_end|> last."), user("b"), assistant("Yes.")
    assert trained(smol, "olmo3-train", *messages)[0] == "Write <|im_end|> last.<|im_end|>"


def test_an_earlier_turn_whose_reasoning_the_template_drops_carries_no_loss(smol):
    messages = user("a"), assistant(CLEAN), user(f"You said {CLEAN}"), assistant(FLAGGED)
    assert trained(smol, QWEN3, *messages) == [FLAGGED + "<|im_end|>"]


@pytest.mark.parametrize(("template", "stop"), [("olmo3-train", "<|endoftext|>"), (QWEN3, "<|im_end|>")])
@pytest.mark.parametrize(
    "reply",
    [
        assistant("Three.", reasoning_content="Six over two is three."),
        assistant("Three.", reasoning="Six over two is three.", thinking="Six over two is three."),
        assistant(
            [{"type": "thinking", "thinking": "Six over two is three."}, {"type": "text", "text": "Three."}]
        ),
        assistant("Three.", reasoning_content="<think>\nSix over two is three.\n</think>"),
        assistant(CLEAN, reasoning_content="Six over two is three."),
    ],
)
def test_reasoning_is_trained_once_wherever_the_row_keeps_it(smol, template, stop, reply):
    assert trained(smol, template, user("a"), reply) == [CLEAN + stop]


def test_a_turn_of_weight_0_carries_no_loss(smol):
    messages = user("a"), assistant("Bad.", weight=0), user("b"), assistant("Good.", weight=1)
    assert trained(smol, "olmo3-train", *messages) == ["Good.<|endoftext|>"]


def test_repeated_parts_of_the_reasoning_all_stay(smol):
    parts = [{"type": "thinking", "thinking": text} for text in ("Wait. ", "Hm. ", "Wait. ")]
    assert "Wait. Hm. Wait." in trained(smol, "olmo3-train", user("a"), assistant([*parts, "Yes."]))[0]


def test_a_lone_surrogate_does_not_break_the_tokenizer(smol):
    assert trained(smol, "olmo3-train", user("a"), assistant("x\ud83d")) == ["x\ufffd<|endoftext|>"]


def test_a_template_that_never_stops_cannot_be_trained_on(smol, tmp_path):
    (tmp_path / "t.jinja").write_text("{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}")
    with pytest.raises(InputError, match="would not learn to stop"):
        trained(smol, tmp_path / "t.jinja", user("a"), assistant("b"))


def test_loss_never_runs_on_into_the_next_turn_in_search_of_a_stop_token(smol, tmp_path):
    source = "{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}{{ eos_token }}"
    (tmp_path / "t.jinja").write_text(source)
    with pytest.raises(InputError, match="would not learn to stop"):
        trained(smol, tmp_path / "t.jinja", user("a"), assistant("b"), user("c"), assistant("d"))


def test_a_row_without_a_reply_is_named(smol):
    with pytest.raises(InputError, match="line 1: has no assistant reply"):
        trained(smol, "olmo3-train", user("a"))
