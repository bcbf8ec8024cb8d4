"""Every template that TRL ships, under a small tokenizer to which the template's own markers are added."""

import re
from collections import defaultdict
from contextlib import suppress
from importlib.resources import files

import pytest
from jinja2 import TemplateError
from transformers import PreTrainedTokenizerFast

from tests.helpers import CLEAN, as_row, assistant, user
from toolkit import InputError, audit_template
from toolkit.templates import jinja
from toolkit.templates.encoder import IGNORE, Encoder
from toolkit.templates.loading import format_of_tokenizer

PATHS = {path.stem: path for path in sorted((files("trl") / "chat_templates").glob("*.jinja"))}
MARKER = re.compile(
    r"<\|[\w▁ ]+\|>|<\uff5c[^\uff5c\n]+\uff5c>|<\|\w+>|<\w+\|>|"
    r"\[/?[A-Z_]{3,}\]|<(?:start|end)_of_\w+>|</?(?:assistant|user)>"
)
MENDED = (
    "deepseekv3",
    "diffusion_gemma",
    "gemma4",
    "gptoss",
    "inkling",
    "laguna_v3",
    "laguna_v4",
    "mistral_large",
    "mistral_medium",
    "muse",
)
"""These take reasoning in a markup of their own, or a call's arguments only as a string."""
CALL = {"type": "function", "id": "abcdefghi", "function": {"name": "add", "arguments": {"a": 2}}}
CONVERSATIONS = [
    [user("Halve six."), assistant(CLEAN)],
    [
        {"role": "system", "content": "Be brief."},
        user(" Hi é\n"),
        assistant("Hello."),
        user("More"),
        assistant(CLEAN),
    ],
    [
        user("Add."),
        assistant("", tool_calls=[CALL]),
        {"role": "tool", "content": "4", "name": "add", "tool_call_id": "abcdefghi"},
        assistant("Four."),
    ],
]


@pytest.fixture(scope="module")
def tokenizers(tiny_base):
    loaded = {}
    for name, path in PATHS.items():
        source = path.read_text()
        loaded[name] = PreTrainedTokenizerFast(
            tokenizer_file=str(tiny_base / "tokenizer.json"),
            bos_token="<bos>",
            eos_token="<eos>",
            chat_template=source,
        )
        loaded[name].add_tokens(sorted(set(MARKER.findall(source))), special_tokens=True)
    return loaded


@pytest.fixture(scope="module")
def originals(tokenizers):
    """By code, the templates that have it for one reply that opens with a tag and a newline."""
    found = defaultdict(set)
    for name, tokenizer in tokenizers.items():
        if not name.endswith("_training"):
            try:
                codes = [
                    finding.code for finding in audit_template(tokenizer, data=CONVERSATIONS[:1]).findings
                ]
            except InputError:
                codes = ["refused"]
            for code in codes:
                found[code].add(name)
    return found


def test_ids_and_masks_equal_those_of_apply_chat_template(tokenizers):
    compared = 0
    for name, tokenizer in tokenizers.items():
        encoder = Encoder(format_of_tokenizer(tokenizer))
        has_markers = encoder.format.template.has_markers
        if encoder.format.template.may_read_clock:  # the tests may run over midnight
            tokenizer = type(tokenizer)(
                tokenizer_object=tokenizer.backend_tokenizer,
                **tokenizer.special_tokens_map,
                chat_template=still(tokenizer.chat_template),
            )
        for messages in CONVERSATIONS:
            row = as_row(*messages)
            if name.startswith(MENDED):  # transformers must then be given what the template is
                messages = encoder.conversation(row).messages
            try:
                theirs = tokenizer.apply_chat_template(messages, return_assistant_tokens_mask=has_markers)
                prompt = tokenizer.apply_chat_template(messages[:-1], add_generation_prompt=True)
            except (TemplateError, TypeError):
                with pytest.raises(InputError):
                    encoder.lay_out_row(row)
                continue
            ours = encoder.encode(encoder.lay_out_row(row))
            assert (ours.ids, encoder.prompt_ids(messages[:-1])) == (
                theirs["input_ids"],
                prompt["input_ids"],
            ), name
            if has_markers:
                assert [int(label != IGNORE) for label in ours.labels] == theirs["assistant_masks"], name
            compared += 1
    assert compared > 2.5 * len(PATHS) > 450


def still(source):
    return re.sub(
        r"""strftime_now\((["'])(.*?)\1\)""", lambda call: repr(jinja.NOW.strftime(call[2])), source
    )


def test_none_crashes_the_audit_with_or_without_data(tokenizers):
    refused = set()
    for name, tokenizer in tokenizers.items():
        try:
            audit_template(tokenizer)
        except InputError:
            refused.add(name)
        for messages in CONVERSATIONS[1:]:
            with suppress(InputError):  # the test above shows that transformers refuses these too
                assert audit_template(tokenizer, data=[messages]).rows == 1
    assert refused == {"llava_next", "llava_next_training"}  # they take only lists of parts


def test_the_known_faults_are_found_and_no_others(originals):
    deepseek = (
        "deepseek_r1_distill",
        "deepseek_r1_distill_v2",
        "deepseekv3",
        "deepseekv3_v2",
        "deepseekv3_v5",
        "deepseekv3_v6",
    )
    # Most of Gemma 4's render reasoning only beside a tool call.
    gemma = {"gemma4", *(f"gemma4_v{number}" for number in (2, 3, 4, 6, 7, 8, 9))}
    # This Laguna template renders it only with `enable_thinking`.
    assert originals["reasoning_stripped"] == {*deepseek, *gemma, "laguna_v3"}
    assert originals["think_doubled"] == {
        "deepseekv4_1_flash",
        "deepseekv4_1_flash_1017",
        "qwen3_8",
        "qwen3_8_v2",
    }
    dated = {name for name, path in PATHS.items() if "strftime_now" in path.read_text()}
    assert originals["date_dependent"] == {name for name in dated if not name.endswith("_training")} != set()
    # These render only lists of parts, and GLM leaves its stop token to the next turn.
    assert originals["content_dropped"] == {"idefics2", "idefics3", "smolvlm"}
    assert originals["stop_not_trained"] == {
        name for name in PATHS if re.fullmatch(r"glm.*(?<!_training)", name)
    }
    # This one writes a space after its prompt and outside its markers.
    assert originals["mask_misaligned"] == {"mistral_v2"}
    assert not originals.keys() & {"template_mismatch", "double_bos"}


@pytest.mark.parametrize("name", ["gemma4", "gptoss", "qwen3", "llama3_1", "glm4moe_training"])
def test_a_tool_call_is_trained_and_its_result_is_not(tokenizers, name):
    encoder = Encoder(format_of_tokenizer(tokenizers[name]))
    question, call, result, answer = CONVERSATIONS[2]
    layout = encoder.lay_out_row(as_row(question, call, result | {"content": "RESULT"}, answer))
    trained = "".join(layout.text[start:end] for start, end in layout.mask)
    assert ("add" in trained, "Four." in trained, "RESULT" in trained) == (True, True, False)
    assert all(turn.stop for turn in layout.turns)
