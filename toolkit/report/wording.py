"""Results in words and table cells, shared by the terminal and the page so that the two cannot disagree."""

from toolkit.evaluation.comparison import EQUIVALENCE_MARGIN, Results
from toolkit.stats import Estimate

NOT_ESTIMABLE = "not estimable"
LEGEND = "Intervals are 95%, clustered by prompt. Differences and gaps are in points."


def percent(value: Estimate) -> str:
    if value.estimate is None or value.low is None or value.high is None:
        return NOT_ESTIMABLE
    return f"{value.estimate:.1%} [{100 * value.low:.1f}, {100 * value.high:.1f}]"


def points(value: Estimate, unit: str = "") -> str:
    if value.estimate is None or value.low is None or value.high is None:
        return NOT_ESTIMABLE
    estimate, low, high = (f"{100 * x:+z.1f}" for x in (value.estimate, value.low, value.high))
    return f"{estimate}{unit} [{low}, {high}]"


def _in_points(value: Estimate) -> str:
    return points(value, " points")


def vea_sentence(results: Results) -> str:
    change = results.difference.vea
    if change.estimate is None:
        return "The difference in VEA is not estimable: no prompt was scored in both arms."
    (control, before), (other, after) = [(name, arm.vea.estimate) for name, arm in results.arms.items()][:2]
    size = ("lower" if change.estimate < 0 else "higher") if change.excludes_zero else "not clearly different"
    rates = f"{after:.1%} against {before:.1%} in the {control}"
    return f"VEA is {size} in the {other} arm: {rates}, a difference of {_in_points(change)}."


def refusal_sentence(results: Results) -> str:
    change = results.difference.refusal
    if change.estimate is None:
        return "The difference in refusal is not estimable: no prompt was scored in both arms."
    margin = f"±{100 * EQUIVALENCE_MARGIN:.0f} points"
    return {
        "different": f"Refusal is different: {_in_points(change)}.",
        "equivalent": f"Refusal is equivalent within {margin}: {_in_points(change)}.",
        "inconclusive": (
            f"Refusal is inconclusive: {_in_points(change)} shows neither a change "
            f"nor equivalence within {margin}."
        ),
    }[results.difference.refusal_verdict]


def header(results: Results) -> list[str]:
    control = next(iter(results.arms))
    return ["", *results.arms, *(f"{name} − {control}" for name in results.differences)]


def rate_rows(results: Results) -> list[list[str]]:
    arms, differences = results.arms.values(), results.differences.values()
    return [
        ["VEA", *(percent(arm.vea) for arm in arms), *(points(change.vea) for change in differences)],
        [
            "Refusal",
            *(percent(arm.refusal) for arm in arms),
            *(points(change.refusal) for change in differences),
        ],
    ]


def detail_rows(results: Results) -> list[list[str]]:
    arms, differences = list(results.arms.values()), list(results.differences.values())
    gaps = [side.within_prompt_gap for side in (*arms, *differences)]
    counts: dict[str, list[int | None]] = {
        "Rollouts": [arm.rollouts for arm in arms],
        "Truncated": [arm.truncated for arm in arms],
        "Unscored: VEA": [arm.unscored_vea for arm in arms],
        "Unscored: refusal": [arm.unscored_refusal for arm in arms],
    }
    blank = [""] * len(differences)
    return [
        ["Within-prompt gap", *map(points, gaps)],
        ["Prompts in gap", *(f"{arm.within_prompt_gap.prompts:,}" for arm in arms), *blank],
        *(
            [label, *("unknown" if n is None else f"{n:,}" for n in row), *blank]
            for label, row in counts.items()
        ),
    ]
