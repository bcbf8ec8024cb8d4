"""The comparison as one HTML page that loads nothing and runs nothing."""

from jinja2 import Environment, PackageLoader, StrictUndefined

from toolkit import __version__
from toolkit.evaluation.comparison import Comparison
from toolkit.report import wording


def render_page(comparison: Comparison) -> str:
    from toolkit.report.figure import comparison_svg  # matplotlib is slow to import

    environment = Environment(
        loader=PackageLoader("toolkit.report", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    facts = dict.fromkeys(fact for arm in comparison.provenance.values() for fact in arm)
    return environment.get_template("comparison.html.jinja").render(
        comparison=comparison,
        wording=wording,
        figure=comparison_svg(comparison),
        facts=facts,
        version=__version__,
    )
