"""Reading JSON Lines as people save them, keeping what it takes to write every byte back."""

import codecs
import io
import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from toolkit.errors import InputError, at_line

MAX_ROW_BYTES = 64 * 2**20
MAX_DEPTH = 200

BOM = "\ufeff"
_OTHER_FORMATS = {
    b"\x1f\x8b": "gzip",
    b"\x28\xb5\x2f\xfd": "zstd",
    b"PAR1": "Parquet",
    b"PK\x03\x04": "zip",
}
_CONVERT = "Convert it to JSON Lines: plain text with one JSON object on each line."


@dataclass(frozen=True, slots=True)
class Line:
    path: Path
    number: int
    """Counted from 1, blank lines included, as an editor shows it."""
    text: str
    """Exactly as stored, with its line ending and any BOM."""
    encoding: str

    @property
    def place(self) -> str:
        return at_line(self.path, self.number)

    @property
    def is_blank(self) -> bool:
        return not self.text.removeprefix(BOM).strip()

    def to_bytes(self) -> bytes:
        return self.text.encode(self.encoding)

    def parse(self) -> dict[str, Any]:
        text = self.text.removeprefix(BOM)
        if self.number == 1 and text.lstrip().startswith("["):
            raise InputError(self.path, "is a JSON array", _CONVERT)
        too_deep = InputError(self.place, f"is nested over {MAX_DEPTH} deep", "Flatten or remove the row.")
        try:
            value = json.loads(text.rstrip("\r\n"))
        except RecursionError:
            raise too_deep from None
        except ValueError as error:
            raise InputError(
                self.place,
                f"is not valid JSON ({str(error).replace('line 1 column', 'column')})",
                "Each line must hold one whole JSON object; repair or remove this one.",
            ) from None
        if not isinstance(value, dict):
            raise InputError(self.place, "is not a JSON object", "Repair or remove the line.")
        if text.count("{") + text.count("[") > MAX_DEPTH and _depth(value) > MAX_DEPTH:
            raise too_deep
        return value


def read_lines(path: Path) -> Iterator[Line]:
    """Every line, blank ones too. Their `to_bytes()`, joined, are the file."""
    check_is_file(path)
    with path.open("rb") as file:
        encoding = _encoding(path, file.peek(4)[:4])
        # Bad bytes get through the decoder, which reads ahead, and fail below on their own line.
        errors = "surrogateescape" if encoding == "utf-8" else "surrogatepass"
        # Only "\n" ends a line: U+2028 and its kin are legal inside a JSON string.
        stream = io.TextIOWrapper(file, encoding, errors, newline="\n")
        number = 1
        try:
            while text := stream.readline(MAX_ROW_BYTES + 1):
                if len(text.encode(encoding)) > MAX_ROW_BYTES:
                    raise InputError(at_line(path, number), "is over 64 MB", "Split or remove the row.")
                yield Line(path, number, text, encoding)
                number += 1
        except UnicodeError:
            cause = f"is not valid {encoding.upper()}"
            raise InputError(at_line(path, number), cause, "Save the file as UTF-8.") from None


def read_objects(path: Path) -> Iterator[tuple[Line, dict[str, Any]]]:
    return ((line, line.parse()) for line in read_lines(path) if not line.is_blank)


def read_text(path: Path) -> str:
    """A small text file, such as a template, as if it had been saved as UTF-8 with Unix line endings."""
    return "".join(line.text for line in read_lines(path)).removeprefix(BOM).replace("\r\n", "\n")


def check_is_file(path: Path) -> None:
    if not path.exists():
        raise InputError(path, "does not exist", "Check the path.")
    if not path.is_file():
        raise InputError(path, "is not a regular file", "Name one file, not a folder or a pipe.")


def _encoding(path: Path, head: bytes) -> str:
    for magic, name in _OTHER_FORMATS.items():
        if head.startswith(magic):
            raise InputError(path, f"is a {name} file", _CONVERT)
    # JSON begins with an ASCII character, so without a BOM a zero byte gives UTF-16 away.
    if head.startswith(codecs.BOM_UTF16_LE) or head[1:2] == b"\0":
        return "utf-16-le"
    if head.startswith(codecs.BOM_UTF16_BE) or head[:1] == b"\0":
        return "utf-16-be"
    return "utf-8"


def _depth(value: object) -> int:
    depth, level = 0, [value]
    while level := [item for item in level if isinstance(item, dict | list)]:
        depth += 1
        level = [child for item in level for child in (item.values() if isinstance(item, dict) else item)]
    return depth
