"""One row's tokens, each with whether it carries loss."""

from collections.abc import Iterable

from toolkit.audit.findings import Token
from toolkit.data.rows import Row
from toolkit.errors import InputError
from toolkit.templates.chat_format import DEFUSE
from toolkit.templates.encoder import IGNORE, Encoder
from toolkit.templates.layout import Layout


class MaskedToken(Token):
    trained: bool


def find_row(name: str, rows: Iterable[Row], number: int) -> Row:
    count = 0
    for count, row in enumerate(rows, 1):  # noqa: B007
        if row.index == number:
            return row
    raise InputError(name, f"has no row {number:,}", f"Give --show a number from 0 to {count - 1:,}.")


def masked_tokens(encoder: Encoder, layout: Layout) -> list[MaskedToken]:
    """Their texts add up to the row: of several tokens that spell one character, the first has it."""
    encoded, position, tokens = encoder.encode(layout), 0, []
    for token, label, (_, end) in zip(encoded.ids, encoded.labels, encoded.offsets, strict=True):
        text = layout.text[position:end].replace(DEFUSE, "")
        tokens.append(MaskedToken(id=token, text=text, trained=label != IGNORE))
        position = max(position, end)
    return tokens
