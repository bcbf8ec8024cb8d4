"""What the benchmarks are run on."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from toolkit import bundled
from toolkit.data.reading import read_mix
from toolkit.errors import InputError

BASE_MODEL = "HuggingFaceTB/SmolLM2-135M"
CHAT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
RANDOM_MODEL = "random"


@dataclass(frozen=True)
class Settings:
    small: bool = False
    mix: Path | None = None
    labelled: Path | None = None
    tokenizer: str = BASE_MODEL
    model: str | None = None
    gguf: Path | None = None


def mix_or_demo(given: Path | None, flag: str) -> Path:
    if given is None:
        print(
            f"No {flag} was given, so this runs on the demo's rows, which are far shorter than real ones.\n"
        )
    return given or bundled.DEMO_MIX


def read_conversations(mix: Path) -> list[dict[str, Any]]:
    """The peers read no other schema than `messages`."""
    rows = [row.value | {"source": row.source} for row in read_mix(mix)]
    if not rows or not all("messages" in row for row in rows):
        raise InputError(mix, "is not made of rows with `messages`", "Give a mix in that schema.")
    return rows
