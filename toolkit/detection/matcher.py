"""Trying a list of patterns on each sentence of a text, by the plain path or by the fast one."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property

from toolkit.detection.prefilter import Marks, Prefilter, build_prefilter
from toolkit.detection.sentences import sentence_spans, sentences_before

Matched = tuple[int, int, list[tuple[int, re.Match[str]]]]
"""A sentence's start and end, and each match in it with its pattern's number, in the patterns' order."""


class Matcher:
    def __init__(self, sources: Sequence[str]) -> None:
        self._sources = sources
        self._compiled: dict[int, re.Pattern[str]] = {}

    @cached_property
    def prefilter(self) -> Prefilter | None:
        return build_prefilter(self._sources)

    def prepare(self) -> None:
        """Do now what would otherwise be done on first use."""
        self.fast("")

    def plain(self, text: str) -> list[Matched]:
        """Every pattern on every sentence. This defines the result."""
        return self._try(text, dict.fromkeys(sentence_spans(text), range(len(self._sources))))

    def fast(self, text: str) -> list[Matched]:
        """The same result, from only the sentences and patterns that the prefilter marks."""
        return self.fast_batch([text])[0]

    def fast_batch(self, texts: Sequence[str]) -> list[list[Matched]]:
        """Quicker still: each step runs over all the texts while its tables are in the CPU's cache."""
        if self.prefilter is None:
            return [self.plain(text) for text in texts]
        marked = zip(texts, self.prefilter.marks(texts), strict=True)
        return [self._confirm(text, marks) if marks else [] for text, marks in marked]

    def _confirm(self, text: str, marks: Marks) -> list[Matched]:
        marks.sort()
        candidates: dict[tuple[int, int], set[int]] = defaultdict(set)
        for (_, pattern), span in zip(marks, sentences_before(text, [end for end, _ in marks]), strict=True):
            if span:
                candidates[span].add(pattern)
        return self._try(text, candidates)

    def _try(self, text: str, candidates: Mapping[tuple[int, int], Iterable[int]]) -> list[Matched]:
        matched = []
        for (start, end), numbers in candidates.items():
            sentence = text[start:end]
            if matches := [
                (n, match) for n in sorted(numbers) for match in self._regex(n).finditer(sentence)
            ]:
                matched.append((start, end, matches))
        return matched

    def _regex(self, number: int) -> re.Pattern[str]:
        if number not in self._compiled:
            self._compiled[number] = re.compile(self._sources[number], re.IGNORECASE)
        return self._compiled[number]
