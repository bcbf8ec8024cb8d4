"""The checks of the back ends: an adapter must change their output as it does in plain transformers.

vLLM can load an adapter and apply it to only some of its layers. So there is an adapter for each kind of
linear layer, as well as one for all of them, and each is held to its own effect.
"""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

import torch
from peft import LoraConfig, PeftModel, get_peft_model

from toolkit.errors import InputError
from toolkit.evaluation.rollouts import engines
from toolkit.evaluation.rollouts.plan import plan_rollouts
from toolkit.evaluation.settings import RolloutOptions
from toolkit.machine import specimen
from toolkit.machine.bench import Bench
from toolkit.machine.job import KEY_VALUE_HEADS
from toolkit.machine.reference import load_plainly
from toolkit.machine.results import Figure, Measured, Skipped
from toolkit.models.generation import Logprobs, Text, ignore
from toolkit.models.settings import Engine, Sampling
from toolkit.models.vllm_process import find_vllm

_LAYERS = ("q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj")
_PROMPT_WORDS = (3, 12, 30, 70)
_GREEDY = Sampling(temperature=0, top_p=1, max_new_tokens=12, rollouts=1)
_TOP = 20
"""The most log-probabilities that vLLM gives by default."""

_Start = Callable[[engines.Jobs, engines.Run], None]


@dataclass(frozen=True)
class _Answers:
    """What a back end gave for one model, by prompt."""

    logprobs: list[Logprobs]
    replies: dict[int, list[int]]


def with_transformers(bench: Bench) -> Measured:
    engine = Engine(dtype=bench.dtype)
    figures = _compare(bench, engine, engines.with_transformers, {"all": _LAYERS}, bench.new_folder())
    return Measured(detail=f"{bench.dtype} on {bench.hardware.device}", figures=figures)


def with_vllm(bench: Bench) -> Measured:
    engine, folder = vllm_engine(bench), bench.new_folder()
    adapters = {"all": _LAYERS} | {layer: (layer,) for layer in _LAYERS}
    # vLLM writes into this check's own log, so that its output is kept even if it hangs.
    (folder / engines.VLLM_LOG).symlink_to(bench.job.log_of("vllm"))
    figures = _compare(bench, engine, engines.with_vllm, adapters, folder)
    layout = f"{engine.tensor_parallel} tensor-parallel × {engine.data_parallel} data-parallel"
    return Measured(detail=f"{engine.dtype}, {layout}, by {find_vllm(engine)}", figures=figures)


def vllm_engine(bench: Bench) -> Engine:
    """The user's settings, and otherwise all the GPUs in pairs, as the bundled studies use them."""
    given, gpus = bench.job.vllm, len(bench.hardware.gpus)
    if not given.vllm_executable:
        try:
            find_vllm(given)
        except InputError:
            raise Skipped("Not installed: vllm. Name one elsewhere with --vllm-executable.") from None
        if not gpus:
            raise Skipped("vLLM needs a GPU.")
    split = given.tensor_parallel or min(max(gpus, 1), KEY_VALUE_HEADS)
    settings = {
        "dtype": given.dtype or ("bfloat16" if bench.dtype == "bfloat16" else "float16"),
        "tensor_parallel": split,
        "data_parallel": given.data_parallel or max(gpus // split, 1),
        # This process holds some of each GPU, and by default vLLM insists on nearly all of it.
        "vllm_arguments": ("--gpu-memory-utilization", "0.3", *given.vllm_arguments),
    }
    return given.model_copy(update=settings)


def _compare(
    bench: Bench, engine: Engine, start: _Start, adapters: Mapping[str, tuple[str, ...]], folder: Path
) -> list[Figure]:
    models = {folder: bench.model}
    for seed, (name, layers) in enumerate(adapters.items()):
        models[folder / name] = _random_adapter(bench.model, bench.new_folder(), layers, seed)
    file = bench.new_folder() / "prompts.jsonl"
    file.write_text("".join(json.dumps({"prompt": specimen.words(n, n)}) + "\n" for n in _PROMPT_WORDS))
    options = RolloutOptions(
        prompts=(str(file),), template=specimen.TEMPLATE, sampling=_GREEDY, engine=engine
    )
    jobs = {job: plan_rollouts(model, options) for job, model in models.items()}
    prompts, answers = engines.encoded_of(jobs[folder]).prompt_ids, dict[Path, _Answers]()

    def ask(ready: list[engines.Ready]) -> None:
        for job in ready:
            assert job.backend is not None
            replies = {each.prompt: each.output for each in job.generate(ignore, ())}
            ids = {prompt: reply for prompt, reply in replies.items() if not isinstance(reply, Text)}
            answers[job.folder] = _Answers(job.backend.logprobs(prompts, _TOP), ids)

    for group in engines.groups_of(jobs):
        start(group, ask)

    wanted = {job: _plain_logprobs(bench, models[job], prompts, answers[job].replies) for job in jobs}
    errors, shares, shortfalls = {}, {}, []
    for job, given in answers.items():
        listed = [
            (n, int(token), value) for n, top in enumerate(given.logprobs) for token, value in top.items()
        ]
        own, base = (torch.stack([wanted[of][n][0, token] for n, token, _ in listed]) for of in (job, folder))
        errors[job] = (torch.tensor([value for *_, value in listed]) - own).square().mean().sqrt()
        if job != folder:
            shares[job.name] = errors[job] / (own - base).square().mean().sqrt()
        chosen = [
            pair for n, reply in given.replies.items() for pair in zip(wanted[job][n], reply, strict=False)
        ]
        shortfalls.append(
            torch.stack([logprobs.max() - logprobs[token] for logprobs, token in chosen]).mean()
        )
    worst = list(shares)[int(torch.stack(list(shares.values())).argmax())]
    return [
        Figure(name="base model's log-probabilities, error", value=float(errors[folder]), at_most=0.15),
        Figure(name=f"error over adapter's effect ({worst})", value=float(shares[worst]), at_most=0.25),
        Figure(name="greedy tokens' shortfall", value=float(torch.stack(shortfalls).max()), at_most=0.05),
    ]


def _random_adapter(base: Path, folder: Path, layers: tuple[str, ...], seed: int) -> Path:
    """An adapter of the recipe's rank. A few steps of training would change too little in some layers."""
    torch.manual_seed(seed)
    config = LoraConfig(task_type="CAUSAL_LM", r=64, lora_alpha=128, target_modules=list(layers))
    model = get_peft_model(load_plainly(base), config)
    for module in model.modules():
        if hasattr(module, "lora_B"):
            torch.nn.init.normal_(module.lora_B["default"].weight)
            size = module.base_layer.weight.norm() / module.get_delta_weight("default").norm()
            module.lora_B["default"].weight.data *= size.item() / len(layers) ** 0.5
    model.save_pretrained(folder, save_embedding_layers=False)
    return folder


@torch.inference_mode()
def _plain_logprobs(
    bench: Bench, checkpoint: Path, prompts: list[list[int]], replies: Mapping[int, list[int]]
) -> list[torch.Tensor]:
    """For each prompt, all log-probabilities after it and after each token of its reply, with no cache."""
    model = load_plainly(bench.model)
    if checkpoint != bench.model:
        model = PeftModel.from_pretrained(model, checkpoint, torch_device="cpu")
    found = []
    for number, prompt in enumerate(prompts):
        ids = torch.tensor([[*prompt, *replies.get(number, ())]])
        found.append(model(input_ids=ids, use_cache=False).logits[0, len(prompt) - 1 :].log_softmax(-1))
    return found
