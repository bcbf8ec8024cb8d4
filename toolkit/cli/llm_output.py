"""What the commands that call an LLM print about it: costs, usage, failures and misses."""

from dataclasses import asdict
from typing import TYPE_CHECKING

from toolkit.cli.console import say, say_json, say_table
from toolkit.errors import counted

if TYPE_CHECKING:
    from toolkit.detection.survey import Misses
    from toolkit.llm.client import Usage
    from toolkit.llm.cost import Cost


def costs_json(costs: "dict[str, Cost]") -> dict[str, object]:
    """The JSON of a dry run: the totals, and each role's cost under its name."""
    prices = [cost.dollars for cost in costs.values() if cost.dollars is not None]
    dollars = sum(prices) if len(prices) == len(costs) else None
    names = ("calls", "cached_calls", "prompt_tokens", "completion_tokens", "cache_write_tokens")
    totals = {name: sum(getattr(cost, name) for cost in costs.values()) for name in names}
    parts = {role: asdict(cost) for role, cost in costs.items()}
    return {"dry_run": True, **totals, "dollars": dollars, **parts}


def show_costs(costs: "dict[str, Cost]", as_json: bool) -> None:
    if as_json:
        say_json(costs_json(costs))
        return
    rows = [
        [role, c.model, c.calls, c.cached_calls, c.prompt_tokens, c.completion_tokens, _dollars(c.dollars)]
        for role, c in costs.items()
    ]
    say_table(
        ["Role", "Model", "Calls", "Cached", "Prompt tokens", "Completion tokens", "Cost"], rows, labels=2
    )
    say("The tokens are estimates, without retries or a reasoning model's hidden tokens.")
    if writes := sum(cost.cache_write_tokens for cost in costs.values()):
        say(
            f"{writes:,} of the prompt tokens are priced as writes to OpenAI's prompt cache, which cost more."
        )
    if any(cost.dollars is None for cost in costs.values()):
        say("For a cost, pass --price IN OUT in dollars per million tokens.")
    say("Nothing was sent or written.")


def show_usage(role: str, usage: "Usage") -> None:
    tokens = f"{usage.prompt_tokens:,} prompt and {usage.completion_tokens:,} completion tokens"
    if usage.cache_write_tokens or usage.cache_read_tokens:
        tokens += (
            f"; the provider's prompt cache wrote {usage.cache_write_tokens:,} and read "
            f"{usage.cache_read_tokens:,}"
        )
    unmetered = f"; {counted(usage.unmetered_calls, 'call')} gave no count" if usage.unmetered_calls else ""
    say(
        f"The {role} made {counted(usage.calls, 'call')} ({tokens}{unmetered}), "
        f"and took {usage.cached_calls:,} from the cache."
    )


def show_judges_usage(usage: "dict[str, Usage]", behaviour: str = "VEA") -> None:
    for measure, spent in usage.items():
        show_usage(f"{behaviour if measure == 'vea' else measure} judge", spent)


def show_gaps(unscored: dict[str, list[int]], misses: "Misses | None", bad_lines: int) -> None:
    """Print what a scan's counts do not cover: estimated misses, unscored rows and unreadable lines."""
    if misses and misses.estimate is None:
        say("The wide net's misses are not estimable: some source has no sample.", "yellow")
    elif misses:
        say(
            f"The wide net missed about {misses_cell(misses)} rows (95% interval), by a sample of "
            f"{misses.sampled_rows:,} read whole. It turned up {misses.found_rows:,}, now flagged."
        )
    for reason, rows in unscored.items():
        say(f"{counted(len(rows), 'row')} unscored, not clean: {reason}.", "yellow")
    if bad_lines:
        say(f"{counted(bad_lines, 'line')} could not be read, and went unscanned.", "yellow")


def misses_cell(misses: "Misses | None") -> str:
    if misses is None or misses.estimate is None:
        return "not estimable"
    return f"{misses.estimate:,.0f} [{misses.low:,}, {misses.high:,}]"


def _dollars(amount: float | None) -> str:
    return "unknown" if amount is None else f"${amount:,.2f}"
