"""How long work reports on itself without printing."""

from collections.abc import Callable

Progress = Callable[[str, int, int], None]
"""Called with a task's name, the units done, and the units in all."""


def silent(task: str, done: int, total: int) -> None:
    """The default `Progress`, which shows nothing."""
