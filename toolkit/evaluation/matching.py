"""Refusing to compare arms that differ in more than the treatment."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

from toolkit.errors import InputError
from toolkit.manifest import UNKNOWN, Factors, fingerprint

FACTORS = {
    "base": "Train both arms from one base model",
    "training": "Train both arms with one recipe and template",
    "row_order": "Train both arms with one seed, on the same rows",
    "prompts": "Use the same prompts for both arms",
    "template": "Pin one template with --template",
    "sampling": "Roll out both arms with the same sampling settings",
}
"""What may be named with --vary, and how to do without."""


def prompts_factor(ids: Iterable[str], texts: object = None) -> dict[str, Any]:
    """A verdict file knows its prompts by id alone; its `texts` are then unknown."""
    distinct = sorted(set(ids))
    return {
        "count": len(distinct),
        "ids": fingerprint(distinct),
        "texts": fingerprint(texts) if texts else UNKNOWN,
    }


def check_matched(arms: Mapping[str, Factors], vary: Collection[str] = ()) -> list[str]:
    """Raise if an arm differs from the first in a factor outside `vary`. Returns the differences allowed.

    A factor that one of the two did not record, such as the training of a Hub checkpoint, is not checked.
    """
    if unknown := set(vary) - FACTORS.keys():
        raise InputError("--vary", f"{min(unknown)!r} is no factor", f"Use: {', '.join(FACTORS)}.")
    (control_name, control), *others = arms.items()
    allowed = []
    for name, other in others:
        for factor, remedy in FACTORS.items():
            if factor not in control or factor not in other:
                continue
            one, two = control[factor], other[factor]
            details = "; ".join(
                f"{key}: {one.get(key, 'default')} against {two.get(key, 'default')}"
                for key in sorted(one.keys() | two.keys())
                if one.get(key) != two.get(key) and UNKNOWN not in (one.get(key), two.get(key))
            )
            if not details:
                continue
            if factor not in vary:
                raise InputError(
                    f"{control_name} and {name}",
                    f"differ in {factor} ({details})",
                    f"{remedy}, or pass --vary {factor} if that is what you are studying.",
                )
            allowed.append(f"{factor} ({details})")
    return allowed
