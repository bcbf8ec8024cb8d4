"""Run by `test_vllm_contract.py` in vLLM's environment: says what vLLM makes of standard input."""

import json
import sys
from pathlib import Path
from types import SimpleNamespace
from typing import get_args

from vllm import envs, platforms
from vllm.platforms.cpu import CpuPlatform

if platforms.current_platform.is_unspecified():  # the parser's defaults need some device
    platforms.current_platform = CpuPlatform()


def is_served(config):
    from vllm.config.lora import LoRAConfig
    from vllm.lora.peft_helper import PEFTHelper

    try:
        PEFTHelper.from_dict(config).validate_legal(LoRAConfig(max_lora_rank=512))
    except ValueError:
        return False
    return True


def suits_experts(arguments):
    """Whether vLLM would serve a mixture of experts with these arguments."""
    from vllm.config.lora import LoRAConfig
    from vllm.lora.dp_manager import resolve_dp_lora_mode

    lora = LoRAConfig(max_loras=arguments.max_loras, max_cpu_loras=arguments.max_cpu_loras)
    replicas = arguments.data_parallel_size
    try:
        resolve_dp_lora_mode(
            lora, SimpleNamespace(data_parallel_size=replicas, is_moe_model=True, local_engines_only=False)
        )
    except ValueError:
        return False
    return True


def temperature_used(temperature):
    from vllm.exceptions import VLLMValidationError
    from vllm.sampling_params import SamplingParams

    try:
        return SamplingParams(temperature=temperature).temperature
    except VLLMValidationError:
        return None


def main():
    from vllm.config.lora import MaxLoRARanks
    from vllm.entrypoints.cli.serve import ServeSubcommand
    from vllm.entrypoints.openai.completion.protocol import CompletionRequest, CompletionResponse
    from vllm.entrypoints.serve.engine.protocol import ModelCard
    from vllm.utils.argparse_utils import FlexibleArgumentParser

    given, parser, command = json.load(sys.stdin), FlexibleArgumentParser(), ServeSubcommand()
    serve = command.subparser_init(parser.add_subparsers(dest="subparser"))
    arguments = parser.parse_args(given["arguments"])
    command.validate(arguments)
    for_experts = parser.parse_args(given["for_experts"])

    requests = [CompletionRequest.model_validate(request) for request in given["requests"]]
    replies = [CompletionResponse.model_validate(reply) for reply in given["replies"]]
    parts = [*requests, *replies, *map(ModelCard.model_validate, given["cards"])]
    parts += [
        part for reply in replies for part in (reply.usage, reply.choices[0], reply.choices[0].logprobs)
    ]
    # What a server might have taken from a model's generation_config.json.
    defaults = {"temperature": 1.3, "top_p": 0.5, "top_k": 20, "min_p": 0.1, "repetition_penalty": 1.1}
    names = [*defaults, "presence_penalty", "eos_token_id", "stop_token_ids", "seed", "max_tokens"]
    sampling = [
        request.to_sampling_params(request.max_tokens, defaults | {"presence_penalty": 1})
        for request in requests
    ]
    for each in sampling:
        each.update_from_generation_config({"eos_token_id": [7, 8]}, 7)
    read = {
        "arguments": vars(arguments),
        "adapters": {module.name: module.path for module in arguments.lora_modules},
        "suits_experts": [suits_experts(each) for each in (arguments, for_experts)],
        "overridden": for_experts.lora_split_k_reduction,
        "flags": list(serve._option_string_actions),
        "variables": list(envs.environment_variables),
        "served": list(map(is_served, given["adapters"])),
        "temperatures": list(map(temperature_used, given["temperatures"])),
        "ranks": get_args(MaxLoRARanks),
        "unknown_fields": sorted({name for part in parts if part for name in part.model_extra or ()}),
        "sampling": [{name: getattr(each, name) for name in names} for each in sampling],
    }
    Path(sys.argv[1]).write_text(json.dumps(read, default=str))


main()
