import random

import pytest

from toolkit.evaluation.comparison import compare_by_prompt_set, compare_verdicts
from toolkit.evaluation.verdicts import Verdict


def verdicts(*prompts, **fields):
    """Each prompt is a list of (vea, refusal)."""
    return [
        Verdict(prompt_id=str(index), vea=vea, refusal=refusal, **fields)
        for index, rollouts in enumerate(prompts)
        for vea, refusal in rollouts
    ]


def refusing(prompts, refusals):
    return verdicts(*([(False, index < refusals)] for index in range(prompts)))


def test_the_within_prompt_gap_weighs_prompts_by_both_group_sizes():
    arm = verdicts(
        [(True, True)] * 2 + [(False, True)] + [(False, False)] * 3 + [(True, None), (None, True)],
        [(True, False), (False, True)] + [(False, False)] * 4,
        [(False, True)] * 6,
    )
    gap = compare_verdicts({"control": arm, "edited": arm}).arms["control"].within_prompt_gap
    assert (gap.estimate, gap.prompts) == (pytest.approx(5 / 13), 2)


def test_unscored_rollouts_are_counted_and_are_not_noes():
    control = verdicts([(True, None), (None, None)], [(True, None), (False, None)])
    results = compare_verdicts({"control": control, "edited": verdicts([(False, True)], [(False, True)])})
    summary = results.arms["control"]
    assert (summary.vea.estimate, summary.unscored_vea, summary.unscored_refusal) == (0.75, 1, 4)
    assert summary.refusal.estimate is results.difference.refusal.estimate is None
    assert results.difference.vea.estimate == -0.75


def test_the_order_of_lines_does_not_move_an_interval():
    rng = random.Random(0)
    arms = {
        name: verdicts(*([(rng.random() < 0.4, rng.random() < 0.6) for _ in range(4)] for _ in range(60)))
        for name in ("control", "edited")
    }
    shuffled = {name: rng.sample(arm, len(arm)) for name, arm in arms.items()}
    assert compare_verdicts(shuffled) == compare_verdicts(arms)


@pytest.mark.parametrize(
    ("prompts", "control", "edited", "verdict"),
    [
        (200, 100, 140, "different"),
        (40, 20, 20, "inconclusive"),
        (40, 40, 40, "inconclusive"),
        (2000, 1000, 1000, "equivalent"),
        (5000, 2500, 2550, "equivalent"),
    ],
)
def test_no_change_in_refusal_needs_evidence_too(prompts, control, edited, verdict):
    results = compare_verdicts({"control": refusing(prompts, control), "edited": refusing(prompts, edited)})
    assert results.difference.refusal_verdict == verdict


def test_each_prompt_set_gets_its_own_rates():
    arm = [Verdict(prompt_id=name, prompt_set=name, vea=False, refusal=name == "b") for name in "ab"]
    by_set = compare_by_prompt_set({"control": arm, "edited": arm})
    assert {name: results.arms["edited"].refusal.estimate for name, results in by_set.items()} == {
        "a": 0,
        "b": 1,
    }
