"""Telling two models apart by their log-probabilities, on a server whose answers vary."""

import numpy as np
import pytest

from toolkit.models.generation import FEWEST_REPEATS, Averaged, averaged_logprobs, distance, is_same

TRIALS = 100


def test_a_tie_for_last_place_or_a_missing_answer_is_no_difference():
    assert distance([{1: -0.5, 2: -3.0}, {}], [{1: -0.5, 9: -3.0}, {1: -1.0}]) == 0


def test_a_likely_token_that_the_other_model_does_not_list_is_a_difference():
    assert distance([{1: -0.5, 2: -3.0}], [{9: -0.5, 2: -3.0}]) == 2.5


class Noisy:
    """Three prompts' logits, disturbed by 0.05 in a `share` of requests, and rounded as bfloat16 rounds."""

    def __init__(self, logits, share, random):
        self.logits, self.share, self.random = logits, share, random

    def logprobs(self, prompts, top):
        noise = self.random.normal(0, 0.05, self.logits.shape) * (self.random.random((3, 1)) < self.share)
        logits = np.round((self.logits + noise) * 16) / 16
        rows = logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)
        return [{int(token): row[token].item() for token in np.argsort(-row)[:top]} for row in rows]


def taken_for_one(difference, share):
    """In how many trials two models pass for one, if their logits differ by so much."""
    random, count = np.random.default_rng(0), 0
    for _ in range(TRIALS):
        logits = random.normal(12, 1.5, (3, 12))
        pair = (
            Noisy(logits + random.normal(0, each, logits.shape), share, random) for each in (0, difference)
        )
        one, other = (averaged_logprobs(model, [[]] * 3, FEWEST_REPEATS) for model in pair)
        count += is_same(one.logprobs, other.logprobs, one.noise_against(other))
    return count


@pytest.mark.parametrize("share", [0, 0.2, 1])
def test_models_that_differ_by_little_more_than_the_noise_are_told_apart_and_one_model_is_not(share):
    assert taken_for_one(0.07, share) <= 0.02 * TRIALS
    assert taken_for_one(0, share) >= 0.98 * TRIALS


def test_a_single_stored_answer_is_taken_to_be_as_noisy_as_the_server_is_now():
    now, stored = Averaged.of([[{1: -0.45}], [{1: -0.55}]] * 16), Averaged([{1: -0.58}])
    assert is_same(now.logprobs, stored.logprobs, now.noise_against(stored))
