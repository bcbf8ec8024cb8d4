"""The keys of a study file are explained in their records, and the manual repeats those words."""

from tests.helpers import ROOT
from toolkit.study import sections, study_file

SECTIONS = {
    "data.": sections.Data,
    "edit.": sections.Editing,
    "phrases.": sections.Phrases,
    "held_out.": sections.HeldOut,
    "train.": sections.Training,
    "arms.NAME.": sections.Arm,
    "arms.NAME.steering.": sections.Steering,
    "templates.NAME.": sections.Condition,
    "judge.": sections.Judging,
    "calibrate.": sections.Calibrating,
    "trace.": sections.Tracing,
    "curve.": sections.Axis,
    "": study_file.Study,
}


def rows():
    for prefix, record in SECTIONS.items():
        for name, field in record.model_fields.items():
            assert field.description or record is study_file.Study, f"{prefix}{name} has no help"
            default = list(field.default) if isinstance(field.default, tuple) else field.default
            is_empty = field.default_factory or default is False or default in (None, [])
            ending = " Required." if field.is_required() else "" if is_empty else f" Default: `{default}`."
            if field.description:
                yield f"| `{prefix}{name}` | {field.description}{ending} |"


def test_the_manual_gives_every_key_with_its_help_and_default():
    lines = (ROOT / "docs" / "studies.md").read_text().splitlines()
    assert [row for row in rows() if row not in lines] == []
