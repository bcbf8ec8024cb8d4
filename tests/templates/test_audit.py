import json

import pytest

from tests.helpers import CLEAN, assistant, chat, user, write_jsonl
from toolkit import bundled
from toolkit.errors import AuditError
from toolkit.templates.audit import audit_template


def found(audit):
    return {finding.code: (finding.severity, finding.rows) for finding in audit.findings}


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        ("olmo3-eval", {"boundary_merge": ("error", 74)}),
        ("olmo3-eval-newline", {"boundary_merge": ("error", 7)}),
        ("olmo3-train", {}),
        ("olmo3-sft-branch", {"template_mismatch": ("error", 81)}),
    ],
)
def test_each_olmo_template_on_real_dolci_rows(shared, olmo, template, expected):
    assert (
        found(audit_template(olmo.name, template, "olmo3-train", shared / "traces" / "dolci.jsonl"))
        == expected
    )


def test_the_evidence_is_the_merged_token(olmo, tmp_path):
    mix = write_jsonl(
        tmp_path / "mix.jsonl", [chat("<think>Okay.</think>Yes.", source="b"), chat(CLEAN, source="a")]
    )
    audit = audit_template(olmo.name, "olmo3-eval", "olmo3-train", mix)
    (evidence,) = audit.findings[0].evidence
    assert (evidence.line, evidence.prompt[evidence.shared].id, evidence.row[evidence.shared].id) == (
        2,
        29,
        397,
    )
    assert [(o.source, o.tokens[-1].text, o.rows, o.shut_out) for o in audit.openings] == [
        ("b", ">", 1, 0),
        ("a", ">\n", 1, 1),
    ]


@pytest.mark.parametrize(
    "case",
    [
        "olmo-newline-merge",
        "system-prompt-drift",
        "reasoning-stripped",
        "clean-olmo-no-prefill",
        "clean-smol-think-prefill",
    ],
)
def test_the_shared_cases_of_these_codes(shared, olmo, case):
    folder = shared / "audit-cases" / case
    expected = json.loads((folder / "expected.json").read_text())
    train = folder / "train.jinja"
    audit = audit_template(
        olmo.name if expected["tokenizer"] == "olmo" else expected["tokenizer"],
        folder / "template.jinja",
        train if train.exists() else None,
        folder / "data.jsonl",
    )
    assert found(audit) == ({expected["code"]: ("error", len(expected["rows"]))} if expected["code"] else {})


def test_the_same_template_and_rows_fail_or_pass_by_tokenizer(tiny_base, smol):
    merging, apart = (
        audit_template(name, "olmo3-eval", data=bundled.DEMO_MIX) for name in (tiny_base, smol.name)
    )
    assert list(merging.findings[0].sources) == ["newline_teacher"]
    assert apart.findings == ()


def test_a_prefill_shuts_out_a_row_that_does_not_begin_with_it(smol, tmp_path):
    mix = write_jsonl(tmp_path / "mix.jsonl", [chat("Three."), chat(CLEAN)])
    assert found(audit_template(smol.name, "olmo3-eval", data=mix)) == {"boundary_merge": ("error", 1)}


def test_a_row_counts_once_whichever_of_its_turns_are_shut_out(smol, tmp_path):
    first = {"messages": [user("a"), assistant("Plain."), user("b"), assistant(CLEAN)]}
    both = {"messages": [user("a"), assistant("Plain."), user("b"), assistant("Plain.")]}
    audit = audit_template(smol.name, "olmo3-eval", data=write_jsonl(tmp_path / "mix.jsonl", [first, both]))
    assert found(audit) == {"boundary_merge": ("error", 2)}


@pytest.mark.parametrize(
    "lost",
    [{"role": "tool", "content": "Sunny."}, assistant(None, tool_calls=[{"function": {"name": "look_up"}}])],
)
def test_what_the_template_leaves_out_is_an_error(smol, tmp_path, lost):
    mix = write_jsonl(
        tmp_path / "mix.jsonl", [{"messages": [user("Sunny. look_up"), lost, assistant(CLEAN)]}, chat(CLEAN)]
    )
    assert found(audit_template(smol.name, "olmo3-train", data=mix)) == {"content_dropped": ("error", 1)}


def test_without_data_a_possible_merge_only_warns(tiny_base):
    audit = audit_template(tiny_base, "olmo3-eval")
    assert audit.findings[0].severity == "warning"
    assert "'<think>\\n'" in audit.findings[0].sources
    assert audit.errors == []


def test_the_gate_opens_only_for_the_code_that_is_accepted(tiny_base, caplog):
    audit = audit_template(tiny_base, "olmo3-eval", data=bundled.DEMO_MIX)
    with pytest.raises(AuditError, match="--accept boundary_merge"):
        audit.enforce(["template_mismatch"])
    audit.enforce(["boundary_merge"])
    assert "boundary_merge" in caplog.text
