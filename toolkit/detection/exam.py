"""The short exam that a judge takes, on the pack's own examples, before it is trusted with a run.

It catches a model that says yes or no to everything, or that guesses. It is no measure of accuracy: for that,
`toolkit score` and `toolkit calibrate` use the user's own data.
"""

import logging
import math
from contextlib import closing
from itertools import chain, zip_longest

from toolkit.data.rows import Text
from toolkit.detection.behaviour import Behaviour, Example
from toolkit.detection.judge import Judge
from toolkit.detection.questions import REPLY_TOKENS, Sentence, Shortlist, YesOrNo
from toolkit.llm.cost import Bill
from toolkit.llm.failures import Failure

logger = logging.getLogger(__name__)

PASS_MARK = 0.75
"""The share that must be right, both of the examples that count and of those that do not."""

_MOST_OF_A_KIND = 8
_NEUTRAL = ("The next step follows from the last one.", "That leaves three items in the list.")


def exam_of(behaviour: Behaviour) -> list[Example]:
    """The pack's exam. Without one, its patterns' examples serve, with two sentences that show nothing."""
    if behaviour.examples.exam:
        return list(behaviour.examples.exam)
    specs = [pattern.spec for pattern in behaviour.patterns if pattern.group]
    shown = {example.text for example in behaviour.examples.judge}

    def spread(lists: list[tuple[str, ...]], counts: bool) -> list[Example]:
        texts = dict.fromkeys(text for text in chain(*zip_longest(*lists)) if text and text not in shown)
        return [Example(text=text, counts=counts) for text in texts][:_MOST_OF_A_KIND]

    ignored = [*(spec.ignores for spec in specs), _NEUTRAL]
    return spread([spec.matches for spec in specs], True) + spread(ignored, False)


def examine(judge: Judge) -> None:
    """Raise `InputError`, with the score, unless the judge passes."""
    sentences, outside = _paper(judge.behaviour)
    client, name, model = judge.client, judge.behaviour.name, judge.client.endpoint.model
    with closing(client.map(judge.counts, sentences)) as answers:
        given = dict(zip(sentences, answers, strict=True))
    # Outside the net, a sentence is found only if the judge also picks it out of a text.
    picked = list(judge.shortlist(_mixed(sentences))) if outside else []
    if failure := next((each for each in (*given.values(), *picked) if _is_fault(each)), None):
        cause = f"could not take the exam for judges of {name} with {model!r}: {failure}"
        raise client.error(cause, "Check the server and run again, or choose another model.")

    counting = [each for each, counts in sentences.items() if counts]
    found = sum(given[each] is True and (each not in outside or each in picked) for each in counting)
    others = len(sentences) - len(counting)
    cleared = sum(given[each] is False for each, counts in sentences.items() if not counts)
    score = f"found {found} of {len(counting)} examples of {name}, and cleared {cleared} of {others} others"
    if found < math.ceil(PASS_MARK * len(counting)) or cleared < math.ceil(PASS_MARK * others):
        cause = f"{model!r} failed the exam for judges: it {score}, and needs {PASS_MARK:.0%} of each"
        raise client.error(cause, "Choose an abler model, or make the pack's rubric and examples clearer.")
    logger.info("%s passed the exam for judges: it %s.", model, score)
    if not counting:
        logger.warning("The pack has no example of %s, so nothing shows that the judge can find it.", name)


def bill_exam(judge: Judge, bill: Bill) -> None:
    sentences, outside = _paper(judge.behaviour)
    for sentence in sentences:
        bill.add(judge.questions.about(sentence), YesOrNo, REPLY_TOKENS)
    if outside:
        bill.add(judge.questions.shortlist(_mixed(sentences)), Shortlist, REPLY_TOKENS)


def _paper(behaviour: Behaviour) -> tuple[dict[Sentence, bool], set[Sentence]]:
    """Each sentence with its right answer, and those that count and that the net does not catch."""
    sentences = {
        Sentence(Text((), each.text, True), 0, len(each.text), each.text): each.counts
        for each in exam_of(behaviour)
    }
    return sentences, {
        s for s, counts in sentences.items() if counts and not behaviour.wide_matcher.fast(s.shown)
    }


def _mixed(sentences: dict[Sentence, bool]) -> list[Sentence]:
    """In an order that does not give the answers away."""
    return sorted(sentences, key=lambda sentence: sentence.shown[::-1])


def _is_fault(outcome: object) -> bool:
    """A refusal or a malformed reply is the model's own, and counts as a wrong answer."""
    return isinstance(outcome, Failure) and outcome not in (Failure.REFUSED, Failure.MALFORMED)
