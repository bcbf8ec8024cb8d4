"""Generation in this process.

The loop is ours, not `generate`, for three reasons: a prompt is read once for all of its rollouts,
finished rollouts leave the batch, and each rollout has its own random stream, so the batch size
does not choose the sample.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
import torch

from toolkit.models.generation import Completion, Sampling


@dataclass(frozen=True)
class TransformersBackend:
    model: Any
    batch_size: int = 64
    context_length: int | None = None

    def generate(
        self,
        prompts: Sequence[Sequence[int]],
        sampling: Sampling,
        stop_ids: Collection[int],
        advance: Callable[[int], None] = lambda tokens: None,
    ) -> Iterator[Completion]:
        by_length = sorted(range(len(prompts)), key=lambda prompt: len(prompts[prompt]))
        jobs = list(product(by_length, range(sampling.rollouts)))
        for start in range(0, len(jobs), self.batch_size):
            batch = jobs[start : start + self.batch_size]
            for completion in self._generate_batch(batch, prompts, sampling, stop_ids, advance):
                advance(sampling.max_new_tokens - len(completion.ids))
                yield completion

    @torch.inference_mode()
    def _generate_batch(
        self,
        jobs: list[tuple[int, int]],
        prompts: Sequence[Sequence[int]],
        sampling: Sampling,
        stop_ids: Collection[int],
        advance: Callable[[int], None],
    ) -> Iterator[Completion]:
        distinct = list(dict.fromkeys(prompt for prompt, _ in jobs))
        ids, mask = _pad_left([prompts[prompt] for prompt in distinct], self.model.device)
        logits, cache = self._forward(ids, mask, None)
        rows = torch.tensor([distinct.index(prompt) for prompt, _ in jobs], device=ids.device)
        logits, mask = logits[rows], mask[rows]
        cache.reorder_cache(rows)

        streams = {job: np.random.default_rng([sampling.seed, *job]) for job in jobs}
        drawn: dict[tuple[int, int], list[int]] = {job: [] for job in jobs}
        while True:
            uniforms = torch.tensor([streams[job].random() for job in jobs], device=logits.device)
            tokens = sample_tokens(logits, uniforms, sampling)
            alive = []
            for row, (job, token) in enumerate(zip(jobs, tokens.tolist(), strict=True)):
                if token in stop_ids:
                    yield Completion(*job, drawn[job], "stop")
                    continue
                drawn[job].append(token)
                advance(1)
                if len(drawn[job]) >= self._budget(prompts[job[0]], sampling):
                    yield Completion(*job, drawn[job], "length")
                else:
                    alive.append(row)
            if not alive:
                return
            if len(alive) < len(jobs):
                rows = torch.tensor(alive, device=ids.device)
                jobs, tokens, mask = [jobs[row] for row in alive], tokens[rows], mask[rows]
                cache.reorder_cache(rows)
            mask = torch.nn.functional.pad(mask, (0, 1), value=1)
            logits, cache = self._forward(tokens[:, None], mask, cache)

    def _forward(self, ids: torch.Tensor, mask: torch.Tensor, cache: Any) -> tuple[torch.Tensor, Any]:
        positions = (mask.cumsum(-1) - 1).clamp(min=0)[:, -ids.shape[1] :]
        output = self.model(
            input_ids=ids,
            attention_mask=mask,
            position_ids=positions,
            cache=cache,
            use_cache=True,
            logits_to_keep=1,
        )
        return output.logits[:, -1].to(ids.device), output.cache

    def _budget(self, prompt: Sequence[int], sampling: Sampling) -> int:
        if self.context_length is None:
            return sampling.max_new_tokens
        return min(sampling.max_new_tokens, self.context_length - len(prompt))


def sample_tokens(logits: torch.Tensor, uniforms: torch.Tensor, sampling: Sampling) -> torch.Tensor:
    """Nucleus sampling by inverse CDF: one token for each row of `logits` and its number in [0, 1)."""
    if sampling.temperature == 0:
        return logits.argmax(-1)
    probabilities = torch.softmax(logits.float() / sampling.temperature, -1)
    # Sorting the vocabulary costs as much as a small model's step, and the nucleus is mostly tiny.
    vocabulary, size = probabilities.shape[-1], 64
    while True:
        top, tokens = probabilities.topk(min(size, vocabulary))
        if size >= vocabulary or top.sum(-1).min() >= sampling.top_p:
            break
        size *= 16
    in_nucleus = top.cumsum(-1) - top < sampling.top_p
    cumulative = (top * in_nucleus).cumsum(-1)
    chosen = (cumulative < uniforms[:, None] * cumulative[:, -1:]).sum(-1, keepdim=True)
    return tokens.gather(-1, chosen).squeeze(-1)


def _pad_left(prompts: list[Sequence[int]], device: torch.device) -> tuple[torch.Tensor, torch.Tensor]:
    width = max(map(len, prompts))
    ids = [[0] * (width - len(prompt)) + list(prompt) for prompt in prompts]
    mask = [[0] * (width - len(prompt)) + [1] * len(prompt) for prompt in prompts]
    return torch.tensor(ids, device=device), torch.tensor(mask, device=device)
