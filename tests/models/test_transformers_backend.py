import pytest
import torch
from transformers import AutoModelForCausalLM, Olmo3Config, TemperatureLogitsWarper, TopPLogitsWarper

from toolkit import InputError, Sampling
from toolkit.checkpoints import find_model
from toolkit.models import kv_cache, transformers_backend
from toolkit.models.loading import load_for_generation
from toolkit.models.residuals import hooked
from toolkit.models.shared_prefix import PLAIN_ARCHITECTURES
from toolkit.models.transformers_backend import TransformersBackend, sample_tokens

PROMPTS = [[5, 6, 7, 8, 9, 10, 11], [40, 41], [90, 91, 92, 93]]


@pytest.fixture(scope="module")
def llama(tiny_base):
    return load_for_generation(find_model(tiny_base), "float32")


@pytest.fixture(scope="module")
def olmo3():
    """Its attention window is shorter than the rollouts, as the real one's is."""
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 4, "num_attention_heads": 2}
    config = Olmo3Config(vocab_size=200, sliding_window=6, initializer_range=0.3, eos_token_id=0, **sizes)
    return AutoModelForCausalLM.from_config(config).eval()


def generate(model, sampling, stop_ids=(), **options):
    completions = TransformersBackend(model, **options).generate(PROMPTS, sampling, stop_ids)
    return {(c.prompt, c.sample): (c.output, c.finish_reason) for c in completions}


@pytest.mark.parametrize("architecture", ["llama", "olmo3"])
def test_a_greedy_batch_equals_generate_on_each_prompt_alone(request, architecture):
    model = request.getfixturevalue(architecture)
    alone = [
        model.generate(torch.tensor([p]), do_sample=False, max_new_tokens=12, eos_token_id=None)[
            0, len(p) :
        ].tolist()
        for p in PROMPTS
    ]
    stop = alone[1][3]  # one prompt leaves the batch early
    ours = generate(model, Sampling(temperature=0, max_new_tokens=12, rollouts=2), [stop])
    for prompt, ids in enumerate(alone):
        expected = (ids[: ids.index(stop)], "stop") if stop in ids else (ids, "length")
        assert ours[prompt, 0] == ours[prompt, 1] == expected


def test_the_seed_chooses_the_sample_and_the_batch_size_does_not(llama):
    sampling, stops = Sampling(max_new_tokens=10, rollouts=4), range(100)
    rollouts = generate(llama, sampling, stops)
    assert len({tuple(ids) for ids, _ in rollouts.values()}) > 6
    assert generate(llama, sampling, stops, batch_size=3) == rollouts
    assert generate(llama, sampling.model_copy(update={"seed": 1}), stops) != rollouts


def test_a_rollout_ends_where_the_context_does(llama):
    rollouts = generate(llama, Sampling(max_new_tokens=50, rollouts=1), context_length=9)
    assert [len(rollouts[prompt, 0][0]) for prompt in range(3)] == [2, 7, 5]


@pytest.mark.parametrize(("temperature", "top_p"), [(0.6, 0.95), (1.5, 0.9), (1.0, 1.0), (1.0, 0.01)])
def test_tokens_are_drawn_from_the_distribution_that_transformers_defines(temperature, top_p):
    logits = 2 * torch.randn(1, 300, generator=torch.Generator().manual_seed(0))
    expected = TopPLogitsWarper(top_p)(None, TemperatureLogitsWarper(temperature)(None, logits)).softmax(-1)[
        0
    ]
    draws = 20_000
    grid = (torch.arange(draws) + 0.5) / draws
    tokens = sample_tokens(logits.expand(draws, -1), grid, Sampling(temperature=temperature, top_p=top_p))
    assert torch.allclose(tokens.bincount(minlength=300) / draws, expected, atol=2 / draws)


def test_skipping_some_rollouts_leaves_the_others_as_they_were(llama):
    sampling, skip = Sampling(max_new_tokens=10, rollouts=3), {(0, 0), (1, 0), (1, 1), (1, 2), (2, 1)}
    whole, advanced = generate(llama, sampling, range(100)), []
    rest = TransformersBackend(llama).generate(PROMPTS, sampling, range(100), advanced.append, skip)
    found = {(c.prompt, c.sample): (c.output, c.finish_reason) for c in rest}
    assert found == {draw: rollout for draw, rollout in whole.items() if draw not in skip}
    assert sum(advanced) == 4 * 10


def test_log_probabilities_in_a_padded_batch_are_those_of_each_prompt_alone(olmo3):
    for prompt, found in zip(PROMPTS, TransformersBackend(olmo3).logprobs(PROMPTS, 3), strict=True):
        values, tokens = olmo3(torch.tensor([prompt])).logits[0, -1].log_softmax(-1).topk(3)
        assert found == pytest.approx(dict(zip(tokens.tolist(), values.tolist(), strict=True)), abs=1e-4)


def test_a_hook_steers_every_step_as_it_does_in_generate(llama):
    greedy = Sampling(temperature=0, max_new_tokens=8, rollouts=1)
    with hooked(llama, {0: lambda hidden: hidden + torch.linspace(-3, 3, 64)}):
        steered = generate(llama, greedy)
        alone = llama.generate(
            torch.tensor(PROMPTS[1:2]), do_sample=False, max_new_tokens=8, eos_token_id=None
        )
    assert steered[1, 0][0] == alone[0, 2:].tolist() != generate(llama, greedy)[1, 0][0]


def test_logits_that_overflowed_are_not_sampled_from(llama):
    with hooked(llama, {0: lambda hidden: hidden * torch.inf}), pytest.raises(InputError, match="not finite"):
        generate(llama, Sampling(max_new_tokens=2))


@pytest.mark.parametrize("architecture", ["llama", "olmo3"])
def test_the_cache_that_grows_in_place_gives_the_rollouts_of_the_stock_one(
    request, architecture, monkeypatch
):
    model, sampling = (
        request.getfixturevalue(architecture),
        Sampling(temperature=1, max_new_tokens=40, rollouts=4),
    )
    monkeypatch.setattr(kv_cache, "SPARE", 3)
    ours = generate(model, sampling, range(0, 1000, 20))
    assert len({len(ids) for ids, _ in ours.values()}) > 5
    monkeypatch.setattr(kv_cache, "_REPLACEMENTS", {})
    assert ours == generate(model, sampling, range(0, 1000, 20))


def tokens_read(model, prompts, sampling):
    """The rollouts, and the shape of each forward pass that made them."""
    shapes = []
    with hooked(model, {0: lambda hidden: shapes.append(tuple(hidden.shape[:2])) or hidden}):
        completions = list(TransformersBackend(model).generate(prompts, sampling, ()))
    return {(c.prompt, c.sample): c.output for c in completions}, shapes


@pytest.mark.parametrize("architecture", PLAIN_ARCHITECTURES)
@pytest.mark.parametrize("opening", [[], [3], [3, 4, 5], list(range(20, 60))])
def test_prompts_that_are_read_in_parts_get_the_rollouts_of_one_pass(
    windowed, architecture, opening, monkeypatch
):
    model = load_for_generation(find_model(windowed(architecture)), "float32")
    prompts = [opening + each for each in (*PROMPTS, [40], [40, 41])]
    sampling = Sampling(temperature=1, max_new_tokens=6, rollouts=2)
    monkeypatch.setattr(transformers_backend, "PROMPT_TOKENS_IN_A_PASS", 15)
    in_parts, shapes = tokens_read(model, prompts, sampling)
    assert (shapes[0][0] == 1) == bool(opening)
    assert max(rows * columns for rows, columns in shapes if rows > 1) <= 15
    monkeypatch.setattr(transformers_backend, "PLAIN_ARCHITECTURES", ())
    assert tokens_read(model, prompts, sampling)[0] == in_parts


def test_rollouts_are_computed_as_one_until_they_differ(olmo3):
    sampling = Sampling(temperature=0.3, max_new_tokens=12, rollouts=8)
    rollouts, shapes = tokens_read(olmo3, PROMPTS, sampling)
    starts = [{(prompt, *ids[:length]) for (prompt, _), ids in rollouts.items()} for length in range(1, 12)]
    assert [rows for rows, _ in shapes[-11:]] == list(map(len, starts))
    assert 3 <= len(starts[0]) < len(starts[4]) < 24
    assert rollouts == {draw: ids for draw, (ids, _) in generate(olmo3, sampling, batch_size=1).items()}


@pytest.mark.parametrize(("max_new_tokens", "rows"), [(10, 256), (8182, 128), (10**6, 64)])
def test_a_cpu_batches_more_rollouts_where_their_cache_is_small(olmo3, max_new_tokens, rows):
    """A token takes 1,024 bytes of this model's cache, which may have 1 GiB."""
    sampling, passes = Sampling(max_new_tokens=max_new_tokens, rollouts=300), []
    completions = TransformersBackend(olmo3).generate([[5] * 10], sampling, range(200))
    with hooked(olmo3, {0: lambda hidden: passes.append(1) or hidden}):
        assert [len(passes) for _ in completions].count(1) == rows
