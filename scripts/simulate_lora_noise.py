"""How often the check that two arms differ goes wrong under the noise of vLLM's default LoRA kernel.

That kernel splits the product with LoRA's A matrix into parts, and adds them in float32 in no fixed order
before rounding to bfloat16. This does the same in transformers, on SmolLM2-135M with random adapters.

    python scripts/simulate_lora_noise.py
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import combinations
from typing import Any

import numpy as np
import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, AutoTokenizer

from toolkit.evaluation.rollouts.engines import PROBE_TEXTS
from toolkit.models.generation import FEWEST_REPEATS, TOP, Logprobs, averaged_logprobs, distance, is_same

MODEL, SPLITS, ANSWERS, TRIALS = "HuggingFaceTB/SmolLM2-135M", 8, 128, 200
SIZE = 2e-3
"""The standard deviation of the B matrix that all adapters share, as arms with nearly the same data do."""
OWN_SHARES = (0.3, 0.1, 0.03)
"""The size of each adapter's own part of B, relative to that."""


def unordered_product(layer: Any, inputs: torch.Tensor) -> torch.Tensor:
    pairs = zip(inputs.float().chunk(SPLITS, -1), layer.weight.float().chunk(SPLITS, -1), strict=True)
    parts = torch.stack([piece @ weight.T for piece, weight in pairs])
    order = torch.rand(SPLITS, len(inputs), 1, 1).argsort(0).expand_as(parts)
    first, *others = parts.gather(0, order)
    total: torch.Tensor = sum(others, first)
    return total.to(torch.bfloat16)


@torch.inference_mode()
def answers_of(model: Any, prompts: list[list[int]], share: float, seed: int) -> list[list[Logprobs]]:
    """For each prompt, `ANSWERS` noisy answers of one adapter."""
    common, own = torch.Generator().manual_seed(0), torch.Generator().manual_seed(seed)
    for name, weight in model.named_parameters():
        if "lora_B" in name:
            draws = [torch.randn(weight.shape, generator=each) for each in (common, own)]
            weight.copy_(SIZE * (draws[0] + share * draws[1]))
    found = []
    for prompt in prompts:
        logits = model(input_ids=torch.tensor([prompt] * ANSWERS), logits_to_keep=1).logits[:, -1]
        values, tokens = logits.float().log_softmax(-1).topk(TOP)
        found.append(
            [dict(zip(*row, strict=True)) for row in zip(tokens.tolist(), values.tolist(), strict=True)]
        )
    return found


@dataclass
class Replay:
    """A server that gives stored answers, each at most once."""

    answers: list[list[Logprobs]]

    def logprobs(self, prompts: Sequence[Sequence[int]], top: int) -> list[Logprobs]:
        return [each.pop() for each in self.answers]


def by_two_answers(one: Any, other: Any) -> bool:
    """A simpler rule: one model, unless two differ by twice what a repeat does."""
    first, again = one.logprobs([], TOP), one.logprobs([], TOP)
    return distance(first, other.logprobs([], TOP)) <= 2 * distance(first, again) + 1e-5


def by_averages(one: Any, other: Any) -> bool:
    first, second = (averaged_logprobs(each, [], FEWEST_REPEATS) for each in (one, other))
    return is_same(first.logprobs, second.logprobs, first.noise_against(second))


def main() -> None:
    torch.manual_seed(0)
    base = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.bfloat16)
    config = LoraConfig(r=64, lora_alpha=128, target_modules="all-linear")
    model = get_peft_model(base, config, autocast_adapter_dtype=False).eval()
    for name, layer in model.named_modules():
        if name.endswith("lora_A.default"):
            layer.forward = partial(unordered_product, layer)
    prompts, random = (
        AutoTokenizer.from_pretrained(MODEL)(list(PROBE_TEXTS)).input_ids,
        np.random.default_rng(0),
    )

    def shuffled(answers: list[list[Logprobs]]) -> Replay:
        return Replay([[each[place] for place in random.permutation(ANSWERS)] for each in answers])

    for share in OWN_SHARES:
        adapters = [answers_of(model, prompts, share, seed) for seed in (1, 2)]
        for rule in (by_two_answers, by_averages):
            pairs = list(combinations(adapters, 2)) * TRIALS
            refused = np.mean([rule(shuffled(one), shuffled(other)) for one, other in pairs])
            missed = np.mean([not rule(*[shuffled(each)] * 2) for each in adapters * TRIALS])
            print(
                f"own part {share:.0%}, {rule.__name__}: {refused:.1%} refused, {missed:.1%} missed",
                flush=True,
            )


if __name__ == "__main__":
    main()
