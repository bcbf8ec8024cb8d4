"""The report's figure: each arm's rates, and the paired differences, with their intervals."""

import io

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from toolkit.evaluation.comparison import Results
from toolkit.report.wording import NOT_ESTIMABLE
from toolkit.stats import Estimate

_COLOURS = ("#6b7280", "#0072b2", "#d55e00", "#009e73")
_MEASURES = {"vea": "VEA", "refusal": "Refusal"}
_STYLE = {
    "svg.hashsalt": "vea-toolkit",  # the same results give the same bytes
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.spines.left": False,
}


def comparison_svg(results: Results) -> str:
    """An `<svg>` element that needs no font or other file."""
    with rc_context(_STYLE):  # type: ignore[arg-type]
        figure = Figure(figsize=(9, 2.8), layout="constrained")
        rates, changes = figure.subplots(1, 2, sharey=True, width_ratios=(3, 2), gridspec_kw={"wspace": 0.08})
        colours = dict(zip(results.arms, _COLOURS, strict=False))
        for row, measure in enumerate(_MEASURES):
            for place, (name, arm) in enumerate(results.arms.items()):
                height = row + 0.4 * (place - (len(results.arms) - 1) / 2)
                _mark(rates, getattr(arm, measure), height, colours[name], name + " {:.1f}%")
            for name, difference in results.differences.items():
                _mark(changes, getattr(difference, measure), row, colours[name], "{:+z.1f}")

        rates.set(xlim=(-2, 102), ylim=(len(_MEASURES) - 0.5, -0.6), xlabel="Share of rollouts (%)")
        rates.set_yticks(range(len(_MEASURES)), list(_MEASURES.values()), fontweight="bold")
        changes.axvline(0, color="black", linewidth=0.8)
        changes.set_xlabel("Difference from the control (points)")
        changes.margins(x=0.12)
        for axes in (rates, changes):
            axes.tick_params(left=False)
            axes.grid(axis="x", color="#e5e7eb")
            axes.set_axisbelow(True)
        svg = io.StringIO()
        figure.savefig(svg, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
    return svg.getvalue()[svg.getvalue().index("<svg") :]


def _mark(axes: Axes, value: Estimate, height: float, colour: str, label: str) -> None:
    if value.estimate is None or value.low is None or value.high is None:
        text = f"{label.partition('{')[0]}{NOT_ESTIMABLE}"
        axes.text(0.05, height, text, color=colour, va="center", transform=axes.get_yaxis_transform())
        return
    centre = 100 * value.estimate
    axes.plot([100 * value.low, 100 * value.high], [height, height], color=colour, linewidth=2)
    axes.plot(centre, height, "o", color=colour)
    side = "center" if "%" not in label or 12 < centre < 88 else "left" if centre <= 12 else "right"
    axes.annotate(
        label.format(centre), (centre, height), (0, 6), textcoords="offset points", ha=side, color=colour
    )
