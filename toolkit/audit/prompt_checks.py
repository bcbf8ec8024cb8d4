"""Does the evaluation prompt, as token ids, lead into the row?

Text cannot answer this. "<think>" is a prefix of "<think>\\n", but if ">\\n" is one token, a model that is
handed ">" has been told that no newline follows.
"""

from collections.abc import Iterator
from datetime import timedelta

from toolkit.audit.faults import Fault, fault_at, fault_between
from toolkit.audit.windows import Windows
from toolkit.templates.chat_format import ChatFormat
from toolkit.templates.conversation import Conversation
from toolkit.templates.jinja import NOW, Message
from toolkit.templates.layout import Layout, TrainedTurn
from toolkit.templates.spans import shared_start

_LATER = NOW + timedelta(days=366 + 32, hours=13, minutes=7, seconds=7)


def check_boundary(layout: Layout, turn: TrainedTurn, prompt: str, windows: Windows) -> Iterator[Fault]:
    """`prompt` is the evaluation template's for this turn."""
    text = layout.text
    agreed = shared_start(prompt, text)
    low = windows.left(text, min(agreed, turn.start))
    prompt_ids = windows.ids(prompt[low : windows.right(prompt, agreed)])
    row_ids = windows.ids(text[low : windows.right(text, agreed)])
    runs = {"prompt": prompt_ids, "row": row_ids}
    if agreed < turn.start:
        other = "the evaluation prompt" if prompt != turn.prompt else "the template's own prompt"
        yield fault_between("template_mismatch", f"{other} differs from the row before the reply", runs)
    elif agreed < len(prompt):
        yield fault_between("boundary_merge", "the reply does not begin with the prefill", runs)
    elif row_ids[: len(prompt_ids)] != prompt_ids:
        yield fault_between("boundary_merge", "the text agrees, but the tokens at the join differ", runs)


def check_bos(text: str, bos: int, windows: Windows, *, is_added: bool) -> Iterator[Fault]:
    """`is_added` says that whoever tokenises the text may put a BOS of the tokenizer's own before it."""
    ids = windows.ids(text[: windows.right(text, 1)])
    if ids[:2] == (bos, bos):
        yield fault_at("double_bos", "the template writes it twice", ids, 1)
    elif is_added and ids[:1] == (bos,):
        detail = "the template writes one, and the tokenizer adds another unless add_special_tokens=False"
        yield fault_at("double_bos", detail, (bos, *ids), 1)._replace(is_mild=True)


def check_clock(
    chat_format: ChatFormat,
    conversation: Conversation,
    messages: list[Message],
    windows: Windows,
    *,
    prompt: bool,
) -> Iterator[Fault]:
    """Two renderings on one day agree, so the second is told that it is another day."""
    variables = chat_format.special_tokens | conversation.variables
    now, later = (
        chat_format.template.render(messages, variables, prompt=prompt, now=t)[0] for t in (NOW, _LATER)
    )
    if now != later:
        agreed = shared_start(now, later)
        low = windows.left(now, agreed)
        runs = {
            label: windows.ids(text[low : windows.right(text, agreed)])
            for label, text in (("today", now), ("later", later))
        }
        yield fault_between("date_dependent", f"{chat_format.template.name} calls strftime_now", runs)
