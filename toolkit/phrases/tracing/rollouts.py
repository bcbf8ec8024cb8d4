"""The model's side of a trace: which phrases its rollouts hold, and how often."""

import random
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from toolkit import stats
from toolkit.data.rows import Text
from toolkit.detection.behaviour import Behaviour
from toolkit.detection.scan import Hit, scan_stored
from toolkit.errors import InputError, counted
from toolkit.evaluation.comparison.arms import sources_of
from toolkit.evaluation.importing.run import rollout_folder
from toolkit.evaluation.rollouts.record import ROLLOUTS, iter_rollouts
from toolkit.phrases.counting import Example, example_of
from toolkit.phrases.finding import Found, PhraseFinder
from toolkit.phrases.tracing.recurring import LONGEST, Passage, recurring_phrases
from toolkit.phrases.tracing.results import InRollouts, Interval, TracedRollouts
from toolkit.phrases.words import is_within, phrase_of, runs_of, words_of
from toolkit.progress import Progress

_MOST_CHARACTERS = 12_000_000
"""Phrases are chosen from a random sample of about this much text. Their rates are from all rollouts."""


@dataclass(frozen=True)
class _Reply:
    number: int
    prompt: int
    text: Text
    is_harmful: bool


class Rollouts:
    """A model's replies, pooled over folders and logs. Prompts with the same text count as one."""

    def __init__(self, given: str | Path | Sequence[str | Path], progress: Progress) -> None:
        self._paths, self._progress = list(map(str, sources_of(given))), progress
        folders = list(dict.fromkeys(rollout_folder(path, progress).resolve() for path in self._paths))
        self.files = [*(folder / ROLLOUTS for folder in folders), *map(Path, self._paths)]
        self._replies: list[_Reply] = []
        self._unread = self._incomplete = 0
        prompts: dict[str, int] = {}
        shown: dict[int, dict[str, None]] = defaultdict(dict)
        for number, rollout in enumerate(each for folder in folders for each in iter_rollouts(folder)):
            if rollout.error or not rollout.completion.strip():
                self._unread += 1
                continue
            asked = "\n\n".join(dict.fromkeys([*_texts_of(rollout.messages), rollout.prompt]))
            prompt = prompts.setdefault(asked, len(prompts))
            # The model can also echo its prefill and its tools' results, which do not make another prompt.
            results = _texts_of([turn for turn in rollout.turns if turn.get("role") != "assistant"])
            shown[prompt].update(dict.fromkeys([asked, rollout.prefill, *results]))
            text = Text((), rollout.prefill + rollout.completion)
            self._replies.append(_Reply(number, prompt, text, rollout.harm == "harmful"))
            self._incomplete += rollout.reasoning_is_hidden or rollout.reasoning_is_summary
        self._prompts = ["\n\n".join(texts) for texts in shown.values()]
        if not self._replies:
            raise InputError(self._paths[0], "has no rollout with any text", "Name other rollouts.")

    def summary(self) -> TracedRollouts:
        return TracedRollouts(self._paths, len(self._replies), len(self._prompts), self._unread)

    def notes(self) -> Iterator[str]:
        if self._unread:
            yield f"Rollouts that failed or are empty count in no rate: {self._unread:,}."
        if self._incomplete:
            some = counted(self._incomplete, "rollout")
            yield f"In {some} the reasoning is hidden or only summarised, so its phrases could not be read."

    def recurring(self, least_prompts: int, most: int) -> list[str]:
        """The phrases that recur in the replies to many prompts."""
        if len(self._prompts) < least_prompts:
            cause = f"has {counted(len(self._prompts), 'prompt')}, and a phrase must recur in {least_prompts}"
            raise InputError(self._paths[0], cause, "Lower --min-prompts, or name a phrase with --phrase.")
        replies, size = [], 0
        for reply in random.Random(0).sample(self._replies, len(self._replies)):
            replies.append(reply)
            size += len(reply.text.value)
            if size > _MOST_CHARACTERS:
                break

        def passages() -> Iterator[Passage]:
            for done, reply in enumerate(replies):
                self._progress("Finding recurring phrases", done, len(replies))
                yield Passage(reply.prompt, words_of(reply.text.value))
            yield from self._prompt_passages(replies)

        phrases = recurring_phrases(passages(), least_prompts, most)
        self._progress("Finding recurring phrases", len(replies), len(replies))
        return phrases

    def flagged(self, behaviour: Behaviour, least_prompts: int, most: int) -> list[str]:
        """The wordings that recur in the sentences which a pack flags, and then its cues that they miss."""
        behaviour.require_patterns()
        hits = [(reply, hit) for reply in self._replies for hit in scan_stored(reply.text, behaviour).hits]
        if not hits:
            return []
        passages = [Passage(reply.prompt, words_of(hit.quote), cue=_cue_of(hit)) for reply, hit in hits]
        passages += self._prompt_passages([reply for reply, _ in hits])
        phrases = recurring_phrases(passages, least_prompts, most)
        runs = (max(runs_of(hit.quote[slice(*hit.cue)]), key=len, default=[]) for _, hit in hits)
        for cue in dict.fromkeys(phrase_of(run[:LONGEST]) for run in runs if run):
            if not any(is_within(cue, each) or is_within(each, cue) for each in phrases):
                phrases.append(cue)
        return phrases[:most]

    def count(self, phrases: Sequence[str]) -> "Said":
        found = PhraseFinder(phrases).find([reply.text for reply in self._replies])
        prompt_of = np.array([reply.prompt for reply in self._replies])
        asked = [f" {' '.join(filter(None, words_of(prompt)))} " for prompt in self._prompts]
        wanted = [f" {' '.join(filter(None, words_of(phrase)))} " for phrase in phrases]
        pairs, each = np.unique(prompt_of[found.text] * len(phrases) + found.phrase, return_inverse=True)
        is_echo = [wanted[pair % len(phrases)] in asked[pair // len(phrases)] for pair in pairs.tolist()]
        own = ~np.array(is_echo, bool)[each]
        echoes = np.bincount(found.phrase[~own], minlength=len(phrases))
        return Said(self._replies, Found(*(column[own] for column in found)), echoes.tolist())

    def _prompt_passages(self, replies: Sequence[_Reply]) -> list[Passage]:
        numbers = sorted({reply.prompt for reply in replies})
        return [Passage(number, words_of(self._prompts[number]), is_prompt=True) for number in numbers]


class Said:
    """For each of some phrases, the rollouts that hold it although their prompt does not."""

    def __init__(self, replies: Sequence[_Reply], found: Found, echoes: list[int]) -> None:
        self._replies, self._found, self._echoes = replies, found, echoes
        self._prompt_of = np.array([reply.prompt for reply in replies])
        self._rollouts = np.bincount(self._prompt_of).astype(float)

    def prompts(self, phrase: int) -> int:
        return int(np.count_nonzero(self._by_prompt(phrase)))

    def rate(self, phrase: int) -> float:
        """The mean over prompts of each prompt's rate, as everywhere in the toolkit."""
        return float(np.mean(self._by_prompt(phrase) / self._rollouts))

    def details(self, phrase: int, most_examples: int) -> InRollouts:
        events, examples = self._by_prompt(phrase), list[Example]()
        estimate = stats.rate(stats.Tally(events, self._rollouts))
        text, _, start, end = (column[self._found.phrase == phrase].tolist() for column in self._found)
        for reply, low, high in zip(map(self._replies.__getitem__, text), start, end, strict=True):
            if (
                len(examples) < most_examples and not reply.is_harmful
            ):  # no page shows a harmful reply unasked
                examples.append(example_of(reply.number, reply.text, low, high))
        interval = Interval(self.rate(phrase), estimate.low, estimate.high)
        return InRollouts(len(text), self.prompts(phrase), interval, self._echoes[phrase], examples)

    def _by_prompt(self, phrase: int) -> stats.Floats:
        prompts = self._prompt_of[self._found.text[self._found.phrase == phrase]]
        return np.bincount(prompts, minlength=len(self._rollouts)).astype(float)


def _texts_of(turns: Sequence[Mapping[str, Any]]) -> Iterator[str]:
    for content in (turn.get("content") for turn in turns):
        for part in content if isinstance(content, list | tuple) else [content]:
            text = part.get("text") if isinstance(part, Mapping) else part
            if isinstance(text, str):
                yield text


def _cue_of(hit: Hit) -> range:
    """The places of the cue among the words of its sentence."""
    start, end = hit.cue
    return range(len(words_of(hit.quote[:start])), len(words_of(hit.quote[:end])))
