"""Check that arms are matched, which means that they differ only in the treatment under study.

Manifests record the *factors* that could confound a comparison, such as the base model and the prompts. Arms
that differ in one are refused unless the user allows it, and so are seeds that are not true replicates.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from toolkit.errors import InputError
from toolkit.manifest import UNKNOWN, Factors, fingerprint

FACTORS = {
    "base": "Train both arms from one base model",
    "training": "Train both arms with one recipe and template",
    "row_order": "Train both arms with the same seeds, on the same rows",
    "prompts": "Use the same prompts for both arms (if overlong ones are dropped, in one command)",
    "template": "Pin one template with --template",
    "sampling": "Roll out both arms with the same sampling settings",
    "backend": "Roll out both arms on one back end, in one precision",
    "steering": "Roll out both arms with the same steering, or with none",
    "judge": "Judge both arms with the same judges",
}
"""The factors that --vary can name, each with advice on how to make the arms agree in it."""

_MAY_DIFFER_BETWEEN_SEEDS = {("row_order", "seed"), ("row_order", "rows"), ("sampling", "seed")}


@dataclass(frozen=True)
class Contrast:
    """A difference to estimate: `arm` minus `baseline`."""

    arm: str
    baseline: str
    vary: tuple[str, ...] = ()
    """The factors in which the two may differ."""
    paired_seeds: bool = False
    """Whether their runs, in order, share their training seeds."""
    is_with_base: bool = False
    """Whether one of the two is the other's untrained base model, which has no training noise."""

    @property
    def is_paired(self) -> bool:
        """Whether the difference is taken seed by seed. A base model is paired with each seed."""
        return self.paired_seeds or self.is_with_base

    def key(self, control: str) -> str:
        """Its name among the results' `differences`."""
        return self.arm if self.baseline == control else f"{self.arm} vs {self.baseline}"


@dataclass(frozen=True)
class Origin:
    """What is known of how one model was trained, prompted and judged."""

    name: str
    identity: str
    """Equal for two runs of one model."""
    factors: Factors
    treatment: dict[str, Any] | None = None

    @property
    def seed(self) -> int | None:
        return self.factors.get("row_order", {}).get("seed")


def prompts_factor(ids: Iterable[str], texts: object = None) -> dict[str, Any]:
    """The factor that identifies a set of prompts. A file of verdicts has only their ids, and no `texts`."""
    distinct = sorted(set(ids))
    return {
        "count": len(distinct),
        "ids": fingerprint(distinct),
        "texts": fingerprint(texts) if texts else UNKNOWN,
    }


def check_factors(vary: Collection[str]) -> None:
    unknown = set(vary) - FACTORS.keys()
    if unknown:
        raise InputError("--vary", f"{min(unknown)!r} is no factor", f"Use: {', '.join(FACTORS)}.")


def against_the_first(arms: Iterable[str], vary: str | Collection[str]) -> list[Contrast]:
    """A contrast of each arm with the first one."""
    (control, *others), factors = arms, (vary,) if isinstance(vary, str) else tuple(vary)
    check_factors(factors)
    return [Contrast(name, control, factors) for name in others]


def match_arms(
    arms: Mapping[str, Sequence[Origin]], contrasts: Sequence[Contrast]
) -> tuple[list[Contrast], list[str]]:
    """Refuse unmatched arms. Return the contrasts with `paired_seeds` set, and notes on what was let through.

    Each arm's runs must be in the order of their seeds. A factor that one side did not record, such as the
    training of a Hub checkpoint, is not checked.
    """
    for name, runs in arms.items():
        _check_seeds(name, runs)
    matched, notes = [], _check_names(arms)
    for contrast in contrasts:
        one, other = arms[contrast.baseline], arms[contrast.arm]
        matched.append(replace(contrast, paired_seeds=_share_seeds(one, other)))
        notes += _check_contrast(matched[-1], one, other)
    return matched, notes


def _check_names(arms: Mapping[str, Sequence[Origin]]) -> list[str]:
    """Refuse a swapped control and edited arm. `compare` names them by position, so that slip is easy."""
    trained = {name: runs[0].treatment["arm"] for name, runs in arms.items() if runs[0].treatment}
    if trained.get("control") and trained.get("edited", "unknown") is None:
        cause = (
            f"is given as the control, but was trained as the {trained['control']} arm, and edited was not"
        )
        raise InputError(arms["control"][0].name, cause, "Swap the two: the control comes first.")
    return [
        f"The arm that is called {name} here was trained as the {trained[name]} arm."
        for name in ("control", "edited")
        if trained.get(name) not in (None, name)
    ]


def _check_seeds(arm: str, runs: Sequence[Origin]) -> None:
    """An arm's runs stand for training noise, so they must be different models that are otherwise alike."""
    for place, run in enumerate(runs):
        for earlier in runs[:place]:
            pair = f"{earlier.name} and {run.name}"
            one, two = ({**each.factors, "treatment": each.treatment or {}} for each in (earlier, run))
            factors = [*FACTORS, *(["treatment"] if earlier.treatment and run.treatment else [])]
            for factor, details in _differences(one, two, factors, _MAY_DIFFER_BETWEEN_SEEDS):
                cause = f"are seeds of the {arm} arm, but differ in {factor} ({details})"
                raise InputError(pair, cause, "Give each as an arm of its own.")
            if earlier.identity == run.identity or (run.seed is not None and earlier.seed == run.seed):
                cause = f"are the same model or training seed, twice in the {arm} arm"
                raise InputError(pair, cause, "Give each seed once: a copy would narrow the intervals.")


def _share_seeds(one: Sequence[Origin], other: Sequence[Origin]) -> bool:
    seeds = [run.seed for run in one]
    return None not in seeds and seeds == [run.seed for run in other]


def _check_contrast(contrast: Contrast, one: Sequence[Origin], other: Sequence[Origin]) -> list[str]:
    check_factors(contrast.vary)
    if contrast.paired_seeds:
        pairs = [(a.factors, b.factors) for a, b in zip(one, other, strict=True)]
    else:
        pairs = [(_with_seeds(a, one), _with_seeds(b, other)) for a in one for b in other]
    names, allowed = f"{contrast.baseline} and {contrast.arm}", dict[str, str]()
    for pair in pairs:
        for factor, details in _differences(*pair, FACTORS):
            if factor not in contrast.vary:
                remedy = f"{FACTORS[factor]}, or pass --vary {factor} if that is what you are studying."
                raise InputError(names, f"differ in {factor} ({details})", remedy)
            allowed.setdefault(factor, f"{names} were allowed to differ in {factor} ({details}).")
    return list(allowed.values())


def _with_seeds(run: Origin, arm: Sequence[Origin]) -> Factors:
    """A run's factors with all its arm's seeds in place of its own, for arms whose seeds do not pair up."""
    if run.seed is None or len(arm) == 1:
        return run.factors
    seeds = ", ".join(str(each.seed) for each in arm)
    return run.factors | {"row_order": run.factors["row_order"] | {"seed": seeds, "rows": UNKNOWN}}


def _differences(
    one: Factors, two: Factors, factors: Iterable[str], ignored: Collection[tuple[str, str]] = ()
) -> Iterator[tuple[str, str]]:
    """Each factor in which two runs differ, and how they differ."""
    for factor in factors:
        if factor == "steering" and (factor in one) != (factor in two):
            # Only a steered run records it. Any other that we rolled out is known to have had none.
            if "sampling" in one and "sampling" in two:
                sides = (
                    f"strength {each[factor]['strength']:g}" if factor in each else "none"
                    for each in (one, two)
                )
                yield factor, " against ".join(sides)
        elif factor in one and factor in two:
            a, b = one[factor], two[factor]
            details = "; ".join(
                f"{key}: {a.get(key, 'default')} against {b.get(key, 'default')}"
                for key in sorted(a.keys() & b.keys() if factor == "prompts" else a.keys() | b.keys())
                if a.get(key) != b.get(key) and UNKNOWN not in (a.get(key), b.get(key))
                if (factor, key) not in ignored
            )
            if details:
                yield factor, details
