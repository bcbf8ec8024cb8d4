"""Generation in this process, with transformers.

The sampling loop is our own, not `generate`. It computes a prompt's rollouts as one until they differ, drops
finished rollouts from the batch, and gives each rollout its own random stream, so that the batch size does
not change the samples.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Generator, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from toolkit.errors import InputError
from toolkit.models.generation import TOP, Completion, Logprobs, adapter_effect, ignore
from toolkit.models.hardware import attention_for_any_shape
from toolkit.models.kv_cache import fewest_moves, grow_in_place
from toolkit.models.residuals import Projection, Steering
from toolkit.models.settings import BATCH_SIZE, LARGEST_CPU_BATCH, Draw, Sampling
from toolkit.models.shared_prefix import PLAIN_ARCHITECTURES, can_share

PROMPT_TOKENS_IN_A_PASS = 2048
"""On a CPU, a larger pass is no faster, and the process keeps the memory that it took."""

_CPU_CACHE_BYTES = 2**30
"""On a CPU, the default batch grows past `BATCH_SIZE` while its key-value cache is sure to fit in this."""


@dataclass(frozen=True)
class TransformersBackend:
    model: Any
    batch_size: int | None = None
    context_length: int | None = None
    steering: Steering | None = None
    """Applied for one forward pass at a time, so back ends with different steering can share a model."""

    def generate(
        self,
        prompts: Sequence[Sequence[int]],
        sampling: Sampling,
        stop_ids: Collection[int],
        advance: Callable[[int], None] = ignore,
        skip: Collection[Draw] = (),
    ) -> Generator[Completion, None, None]:
        # Longest first, so that a batch that does not fit fails at once and not hours in.
        by_length = sorted(range(len(prompts)), key=lambda prompt: -len(prompts[prompt]))
        jobs = sampling.draws(by_length, skip)
        size = self.batch_size or self._default_batch(
            max(map(len, prompts), default=0) + sampling.max_new_tokens
        )
        for start in range(0, len(jobs), size):
            batch = jobs[start : start + size]
            try:
                yield from self._generate_batch(batch, prompts, sampling, stop_ids, advance)
            except torch.OutOfMemoryError:
                remedy = "Run again with a smaller --batch-size: the finished rollouts are kept."
                raise InputError("the GPU", f"has no room for {len(batch)} rollouts", remedy) from None

    @torch.inference_mode()
    def logprobs(self, prompts: Sequence[Sequence[int]], top: int) -> list[Logprobs]:
        found: list[Logprobs] = []
        size = self.batch_size or BATCH_SIZE
        for start in range(0, len(prompts), size):
            ids, mask = _pad_left(prompts[start : start + size], self.model.device)
            logits, _ = self._forward(ids, mask, None)
            values, tokens = logits.float().log_softmax(-1).topk(min(top, logits.shape[-1]))
            rows = zip(tokens.tolist(), values.tolist(), strict=True)
            found += [dict(zip(*row, strict=True)) for row in rows]
        return found

    def adapter_effect(self, adapter: str, prompts: Sequence[Sequence[int]]) -> float:
        """How far the loaded adapter moves the log-probabilities. One with no effect is refused."""
        with self.model.disable_adapter():
            bare = self.logprobs(prompts, TOP)
        return adapter_effect(adapter, self.logprobs(prompts, TOP), bare, noise=0)

    def _default_batch(self, tokens: int) -> int:
        """For rollouts of so many tokens. Each step reads all weights, so a larger batch is faster."""
        config = self.model.config
        if self.model.device.type != "cpu" or config.model_type not in PLAIN_ARCHITECTURES:
            return BATCH_SIZE
        width = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
        numbers = 2 * config.num_hidden_layers * config.num_key_value_heads * width * tokens
        fitting: int = _CPU_CACHE_BYTES // (numbers * self.model.dtype.itemsize)
        return min(max(fitting, BATCH_SIZE), LARGEST_CPU_BATCH)

    @torch.inference_mode()
    def _generate_batch(
        self,
        jobs: list[Draw],
        prompts: Sequence[Sequence[int]],
        sampling: Sampling,
        stop_ids: Collection[int],
        advance: Callable[[int], None],
    ) -> Iterator[Completion]:
        distinct = list(dict.fromkeys(prompt for prompt, _ in jobs))
        ids, mask = _pad_left([prompts[prompt] for prompt in distinct], self.model.device)
        logits, cache = self._read(ids, mask)
        grow_in_place(cache, len(jobs))

        # Rollouts share a row of the batch for as long as they have the same tokens.
        row_of = {job: distinct.index(job[0]) for job in jobs}
        streams = {job: np.random.default_rng([sampling.seed, *job]) for job in jobs}
        drawn: dict[Draw, list[int]] = {job: [] for job in jobs}
        while True:
            uniforms = [streams[job].random() for job in row_of]
            tokens = _sample_rows(logits, list(row_of.values()), uniforms, sampling)
            branches: dict[tuple[int, int], list[Draw]] = defaultdict(list)
            for (job, row), token in zip(row_of.items(), tokens, strict=True):
                if token in stop_ids:
                    advance(sampling.max_new_tokens - len(drawn[job]))
                    yield Completion(*job, drawn[job], "stop")
                    continue
                drawn[job].append(token)
                advance(1)
                if len(drawn[job]) >= sampling.budget(prompts[job[0]], self.context_length):
                    advance(sampling.max_new_tokens - len(drawn[job]))
                    yield Completion(*job, drawn[job], "length")
                else:
                    branches[row, token].append(job)
            if not branches:
                return
            unordered = list(branches)
            ordered = [unordered[index] for index in fewest_moves([row for row, _ in unordered])]
            row_of = {job: row for row, branch in enumerate(ordered) for job in branches[branch]}
            rows, ids = torch.tensor(list(zip(*ordered, strict=True)), device=ids.device)
            if [row for row, _ in ordered] != list(range(len(mask))):
                mask = mask[rows]
                cache.reorder_cache(rows)
            mask = torch.nn.functional.pad(mask, (0, 1), value=1)
            logits, cache = self._forward(ids[:, None], mask, cache)

    def _read(self, ids: torch.Tensor, mask: torch.Tensor) -> tuple[torch.Tensor, Any]:
        """The logits after left-padded prompts, and their cache.

        A CPU reads the prompts' common opening once, and the rest in passes of bounded memory.
        """
        if not self._can_read_in_parts():
            return self._forward(ids, mask, None)
        read, cache = self._read_opening(ids, mask)
        columns = max(PROMPT_TOKENS_IN_A_PASS // len(ids), 1)
        for start in range(read, ids.shape[1], columns):
            logits, cache = self._forward(ids[:, start : start + columns], mask[:, : start + columns], cache)
        return logits, cache

    def _read_opening(self, ids: torch.Tensor, mask: torch.Tensor) -> tuple[int, Any]:
        """Fill the cache's first columns from one pass over the tokens that all prompts start with.

        Returns the number of columns. A padded row has room there for only a part of the opening, and reads
        the rest later: padding after the opening would use up a sliding window.
        """
        padding = (mask == 0).sum(-1, keepdim=True)
        window = getattr(self.model.config, "sliding_window", None) or ids.shape[1]
        columns = torch.arange(min(ids.shape[1] - int(padding.max()), window) - 1)
        starts = ids.gather(1, padding + columns)
        shared = int((starts == starts[0]).all(0).cumprod(0).sum())
        if len(ids) == 1 or not shared:
            return 0, None
        _, cache = self._forward(starts[:1, :shared], mask.new_ones(1, shared), None)
        tokens = (columns[:shared] - padding).clamp(min=0)
        for layer in cache.layers:
            layer.keys, layer.values = (x[0][:, tokens].transpose(0, 1) for x in (layer.keys, layer.values))
        return shared, cache

    def _can_read_in_parts(self) -> bool:
        """Whether the model is on a CPU, and is known to give the same logits if a prompt comes in parts."""
        config, adapters = self.model.config, getattr(self.model, "peft_config", {}).values()
        return (
            self.model.device.type == "cpu"
            and config.model_type in PLAIN_ARCHITECTURES
            and can_share(config)
            and not isinstance(self.steering, Projection)  # which changes the last token of each pass
            and all(each.peft_type == "LORA" and not each.alora_invocation_tokens for each in adapters)
        )

    @attention_for_any_shape()
    def _forward(self, ids: torch.Tensor, mask: torch.Tensor, cache: Any) -> tuple[torch.Tensor, Any]:
        positions = (mask.cumsum(-1) - 1).clamp(min=0)[:, -ids.shape[1] :]
        with self.steering.applied(self.model) if self.steering else nullcontext():
            output = self.model(
                input_ids=ids,
                attention_mask=mask,
                position_ids=positions,
                cache=cache,
                use_cache=True,
                logits_to_keep=1,
            )
        logits = output.logits[:, -1].to(ids.device)
        if not logits.amax(-1).isfinite().all():  # sampling would turn them into token 0 without a sign
            remedy = "Check the weights and any steering, or use a --dtype with more range."
            raise InputError(self.model.config.name_or_path, "gives logits that are not finite", remedy)
        return logits, output.cache


def _sample_rows(
    logits: torch.Tensor, rows: list[int], uniforms: list[float], sampling: Sampling
) -> list[int]:
    """A token from each of these rows. A CPU takes a few at a time, which is as fast and saves memory."""
    size = 8 if logits.is_cpu else len(rows)
    parts = (torch.tensor(each, device=logits.device).split(size) for each in (rows, uniforms))
    tokens = [
        sample_tokens(logits.index_select(0, own), drawn, sampling) for own, drawn in zip(*parts, strict=True)
    ]
    return torch.cat(tokens).tolist()


def sample_tokens(logits: torch.Tensor, uniforms: torch.Tensor, sampling: Sampling) -> torch.Tensor:
    """Nucleus sampling by inverse CDF: one token for each row of `logits` and its number in [0, 1)."""
    if sampling.temperature == 0:
        return logits.argmax(-1)
    probabilities = torch.softmax(logits.float() / sampling.temperature, -1)
    return _from_nucleus(probabilities, uniforms, sampling.top_p, 64)


def _from_nucleus(
    probabilities: torch.Tensor, uniforms: torch.Tensor, top_p: float, size: int
) -> torch.Tensor:
    """Sample from the top `size` tokens, and look further only for rows whose nucleus is wider.

    Sorting the whole vocabulary costs as much as a small model's forward pass, and most nuclei are tiny.
    """
    top, tokens = probabilities.topk(min(size, probabilities.shape[-1]))
    mass = top.cumsum(-1)
    cumulative = (top * (mass - top < top_p)).cumsum(-1)
    places = (cumulative < uniforms[:, None] * cumulative[:, -1:]).sum(-1, keepdim=True)
    chosen = tokens.gather(-1, places).squeeze(-1)
    wider = mass[:, -1] < top_p
    if size < probabilities.shape[-1] and wider.any():
        chosen[wider] = _from_nucleus(probabilities[wider], uniforms[wider], top_p, size * 16)
    return chosen


def _pad_left(prompts: Sequence[Sequence[int]], device: torch.device) -> tuple[torch.Tensor, torch.Tensor]:
    width = max(map(len, prompts))
    ids = [[0] * (width - len(prompt)) + list(prompt) for prompt in prompts]
    mask = [[0] * (width - len(prompt)) + [1] * len(prompt) for prompt in prompts]
    return torch.tensor(ids, device=device), torch.tensor(mask, device=device)
