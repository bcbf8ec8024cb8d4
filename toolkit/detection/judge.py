"""The LLM judge: which sentences of a text show a behaviour. `questions` has its prompts."""

from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from toolkit.data.rows import Text
from toolkit.detection.behaviour import Behaviour
from toolkit.detection.questions import (
    REPLY_TOKENS,
    Questions,
    Sentence,
    Shortlist,
    YesOrNo,
    sentences_of,
    shortlist_of,
)
from toolkit.detection.scan import CLEAN, Detection, Hit, scan_text
from toolkit.llm.asking import CachedClient
from toolkit.llm.cost import Bill
from toolkit.llm.failures import Failure

Span = tuple[int, int]

_GAP = 16
"""Characters between sentences, where a deletion leaves its mark."""


@dataclass(frozen=True)
class Judge:
    """In each result, `failure` says why some question went unanswered. The hits of the others stand, but
    finding none then proves nothing.
    """

    behaviour: Behaviour
    client: CachedClient

    @cached_property
    def questions(self) -> Questions:
        return Questions(self.behaviour, self.client.endpoint)

    def check(self, texts: Sequence[Text]) -> Detection:
        """Judge only the sentences that the pack's patterns and wide net pick."""
        return self._decide(candidates_in(texts, self.behaviour))

    def read(self, texts: Sequence[Text]) -> Detection:
        """Judge all of the texts: the net's candidates, and whatever else the judge picks out."""
        return self._read(self.windows(texts), candidates_in(texts, self.behaviour))

    def skim(self, texts: Sequence[Text]) -> Detection:
        """Judge only the sentences that the judge picks out, in texts where `check` has found nothing."""
        return self._read(self.windows(texts), ())

    def reread(self, changed: Mapping[Text, Sequence[Span]]) -> Detection:
        """Judge edited texts: each reworded sentence, and the windows around the changed spans."""
        windows = self.windows_near(changed)
        reworded = [each for window in windows for each in window if _touches(each, changed[each.text])]
        return self._read(windows, [*candidates_in(list(changed), self.behaviour), *reworded])

    def counts(self, sentence: Sentence) -> bool | Failure:
        answer = self.client.ask(self.questions.about(sentence), YesOrNo)
        return answer.value.answer == "yes" if answer.value else answer.failure or Failure.MALFORMED

    def shortlist(self, window: Sequence[Sentence]) -> Iterator[Sentence | Failure]:
        """The sentences that the judge picks out. A window that the server cannot take whole is halved."""
        answer = self.client.ask(self.questions.shortlist(window), shortlist_of(len(window)))
        if answer.value:
            numbers = sorted(set(answer.value.sentences)) if answer.value.answer == "yes" else []
            yield from (window[number - 1] for number in numbers)
        elif answer.failure is Failure.TOO_LONG and len(window) > 1:
            for half in (window[: len(window) // 2], window[len(window) // 2 :]):
                yield from self.shortlist(half)
        else:
            yield answer.failure or Failure.MALFORMED

    def windows(self, texts: Sequence[Text]) -> list[list[Sentence]]:
        return self.questions.windows(sentence for text in texts for sentence in sentences_of(text))

    def windows_near(self, spans: Mapping[Text, Sequence[Span]]) -> list[list[Sentence]]:
        """The windows that hold one of the spans, which must ascend."""
        windows = self.windows(list(spans))
        return [window for window in windows if any(_touches(s, spans[s.text], _GAP) for s in window)]

    def has_cached_hit(self, texts: Sequence[Text]) -> bool:
        """Whether `check` is known to find a hit, so that no `skim` will follow it."""
        known = (
            self.client.cached(self.questions.about(s), YesOrNo) for s in candidates_in(texts, self.behaviour)
        )
        return YesOrNo(answer="yes") in known

    def bill(self, bill: Bill, texts: Sequence[Text], windows: Iterable[Sequence[Sentence]]) -> None:
        """Add the questions on the texts' candidates and on `windows`. Follow-ups are not known yet."""
        for sentence in candidates_in(texts, self.behaviour):
            bill.add(self.questions.about(sentence), YesOrNo, REPLY_TOKENS)
        for window in windows:
            bill.add(self.questions.shortlist(window), Shortlist, REPLY_TOKENS)

    def _read(self, windows: Iterable[Sequence[Sentence]], candidates: Sequence[Sentence]) -> Detection:
        picked = [each for window in windows for each in self.shortlist(window)]
        found = self._decide([*candidates, *(each for each in picked if isinstance(each, Sentence))])
        failure = next((str(each) for each in picked if isinstance(each, Failure)), None)
        return Detection(found.hits, failure=found.failure or failure)

    def _decide(self, sentences: Sequence[Sentence]) -> Detection:
        """A sentence gives one hit, however many of its parts count."""
        hits: dict[Text, dict[int, Hit]] = {sentence.text: {} for sentence in sentences}
        failure = None
        for sentence in dict.fromkeys(sentences):
            if sentence.start not in hits[sentence.text]:
                outcome = self.counts(sentence)
                if isinstance(hit := self._hit(sentence) if outcome is True else outcome, Hit):
                    hits[sentence.text][sentence.start] = hit
                elif hit:
                    failure = failure or str(hit)
        found = tuple((text, own[start]) for text, own in hits.items() for start in sorted(own))
        return Detection(found, failure=failure) if found or failure else CLEAN

    def _hit(self, sentence: Sentence) -> Hit | Failure:
        """Where a pattern agrees, it gives the group and the cue, which tells an editor the clause."""
        quote = sentence.text.value[sentence.start : sentence.end]
        agreeing = scan_text(quote, self.behaviour, is_reasoning=True).hits
        if agreeing and agreeing[0].quote == quote:
            return Hit(sentence.start, quote, agreeing[0].cue, agreeing[0].group)
        group, *others = self.behaviour.groups
        if others:
            answer = self.client.ask(*self.questions.group_of(sentence))
            if answer.value is None:
                return answer.failure or Failure.MALFORMED
            group = answer.value.group
        return Hit(sentence.start, quote, (0, len(quote)), group)


def candidates_in(texts: Sequence[Text], behaviour: Behaviour) -> list[Sentence]:
    """The sentences that any pattern or the wide net catches."""
    caught: list[Sentence] = []
    for text in texts:
        if starts := {start for start, _, _ in behaviour.wide_matcher.fast(text.value)}:
            caught += [sentence for sentence in sentences_of(text) if sentence.start in starts]
    return caught


def _touches(sentence: Sentence, spans: Sequence[Span], reach: int = 0) -> bool:
    near = bisect_left(spans, sentence.start + 1 - reach, key=lambda span: span[1])
    return near < len(spans) and spans[near][0] < sentence.end + reach
