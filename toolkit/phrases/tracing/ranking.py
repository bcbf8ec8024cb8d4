"""Ranking the traced phrases, and choosing those that go into a pack."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from math import log
from typing import TYPE_CHECKING

from toolkit.errors import InputError
from toolkit.phrases.tracing.rates import Evidence, MixRates
from toolkit.phrases.tracing.results import TracedPhrase
from toolkit.phrases.tracing.settings import TraceOptions
from toolkit.phrases.words import content, is_within, normal_form, words_of

if TYPE_CHECKING:
    from toolkit.phrases.tracing.rollouts import Said

_MOST_CONTENT, _LEAST_WEIGHT = 4, 0.2
_WITHOUT_LIFT = 0.25
_ENTERS_AT = 0.1
_MOST_IN_PACK = 5


def strongest_first(
    traced: Mapping[int, str],
    named: dict[str, str],
    rates: list[MixRates],
    said: "Said | None",
    options: TraceOptions,
) -> list[TracedPhrase]:
    """The phrases to list. `traced` has them by their number in `said`, and in the order of `rates`.

    `named` gives the user's own spelling of each phrase that they named. Those are all listed.
    """
    ranked = []
    for place, (number, phrase) in enumerate(traced.items()):
        evidence = [each for mix in rates for each in mix.in_sources(place)]
        ranked.append(_rank(number, phrase, evidence, place, said, bool(named)))
    ranked.sort(key=lambda each: each.order, reverse=True)
    listed = ranked if named else _without_nested(ranked, options.top)
    return [_result(each, named, rates, said, options) for each in listed]


@dataclass(frozen=True)
class _Ranked:
    phrase: str
    number: int
    """Its number among the phrases that were counted in the rollouts."""
    place: int
    """Its number among those that were counted in the mixes."""
    evidence: list[Evidence]
    """Strongest first."""
    strength: float
    variants: list[str] = field(default_factory=list)

    @property
    def order(self) -> tuple[bool, float, float]:
        """A phrase that no mix holds cannot be traced, so it comes last."""
        first = self.evidence[0].found
        return first.rows > 0, self.strength, first.interval.low or 0


def _rank(
    number: int, phrase: str, evidence: list[Evidence], place: int, said: "Said | None", is_named: bool
) -> _Ranked:
    """A phrase is strong if the model says it often, it says much, and one source has far more of it."""
    evidence.sort(key=lambda each: (each.least_rate, each.found.interval.low), reverse=True)
    lift = max(each.least_lift for each in evidence)
    strength = (said.rate(number) if said else evidence[0].least_rate) * (_WITHOUT_LIFT + log(max(lift, 1)))
    if not is_named:
        strength *= max(min(_content(phrase), _MOST_CONTENT) - 1, _LEAST_WEIGHT)  # any text shares one word
    return _Ranked(phrase, number, place, evidence, strength)


def _without_nested(ranked: list[_Ranked], most: int) -> list[_Ranked]:
    """Fold each phrase into a stronger one that holds it or is a part of it.

    A mere opening, such as "the user might be", does not take in a phrase that goes on to say something.
    """
    kept: list[_Ranked] = []
    for each in ranked:
        for stronger in kept:
            is_opening = _content(stronger.phrase) < 2 <= _content(each.phrase) - _content(stronger.phrase)
            if is_within(each.phrase, stronger.phrase) or (
                is_within(stronger.phrase, each.phrase) and not is_opening
            ):
                stronger.variants.append(each.phrase)
                break
        else:
            kept.append(each)
    return kept[:most]


def _content(phrase: str) -> float:
    return round(content(words_of(phrase)), 3)


def _result(
    ranked: _Ranked, named: dict[str, str], rates: list[MixRates], said: "Said | None", options: TraceOptions
) -> TracedPhrase:
    in_rollouts = said.details(ranked.number, options.examples) if said else None
    teaching = [each for each in ranked.evidence if each.teaches]
    strong = {each.found.mix for each in teaching if each.least_rate >= _ENTERS_AT * teaching[0].least_rate}
    return TracedPhrase(
        phrase=named.get(ranked.phrase, ranked.phrase),
        rollout_rate=in_rollouts.interval.estimate if in_rollouts else None,
        in_rollouts=in_rollouts,
        strength=ranked.strength,
        enters=next((mix.name for mix in rates if mix.name in strong), None),
        mixes=[mix.in_mix(ranked.place) for mix in rates],
        sources=[each.found for each in ranked.evidence],
        variants=ranked.variants,
    )


def for_pack(
    phrases: list[TracedPhrase], pick: Sequence[int | str], *, are_named: bool
) -> list[TracedPhrase]:
    if not pick:
        return (
            phrases
            if are_named
            else phrases[:1] + [e for e in phrases[1:_MOST_IN_PACK] if _is_like(e, phrases[0])]
        )
    places = {normal_form(each.phrase): each for each in phrases} | {
        str(place): each for place, each in enumerate(phrases, 1)
    }
    for each in pick:
        if normal_form(str(each)) not in places:
            remedy = f"Give a place from 1 to {len(phrases)} or a listed phrase, or trace it with --phrase."
            raise InputError("--pick", f"{each!r} is not among the traced phrases", remedy)
    return list({id(found): found for found in (places[normal_form(str(each))] for each in pick)}.values())


def _is_like(phrase: TracedPhrase, first: TracedPhrase) -> bool:
    """Whether a phrase joins the first in a pack: it is half as strong, and stands out in the same source."""
    source = first.sources[0]
    same = next(each for each in phrase.sources if (each.mix, each.source) == (source.mix, source.source))
    return same.stands_out and 2 * phrase.strength >= first.strength
