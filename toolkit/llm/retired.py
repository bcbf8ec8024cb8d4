"""OpenAI's models that are retired or about to be, so that a message can say what to use instead."""

import logging
import re
from typing import Any

from toolkit.errors import clip

logger = logging.getLogger(__name__)

SUCCESSOR = "gpt-6.1-terra"

_SNAPSHOT = r"(?:-\d{4}-\d\d-\d\d)?"
SHUTDOWNS = {
    re.compile(rf"gpt-5(?:-mini)?{_SNAPSHOT}"): "11 December 2026",
    re.compile(rf"gpt-4(?:\.1|o)(?:-mini|-nano)?{_SNAPSHOT}"): "14 January 2027",
}
"""The day on which each stops answering. The tests keep these names out of the docs, recipes and help."""


def retirement_of(model: str) -> str | None:
    """A sentence on the model's retirement, if it has one. A router's prefix "openai/" is ignored."""
    for names, day in SHUTDOWNS.items():
        if names.fullmatch(model.removeprefix("openai/")):
            return f"OpenAI's shutdown date for {model} is {day}: use a current model, such as {SUCCESSOR}."
    return None


def warn_of_shutdown(cards: Any, model: str) -> None:
    """Warn if a server's list of models gives this one a shutdown date."""
    for card in cards if isinstance(cards, list) else ():
        if isinstance(card, dict) and card.get("id") == model and card.get("shutdown_date"):
            logger.warning(
                "%s shuts down on %s. Arms can only be compared if one model served them all, so finish "
                "by then, or begin with a newer model.",
                *(model, clip(str(card["shutdown_date"]))),
            )
