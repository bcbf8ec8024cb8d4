"""Run in vLLM's environment: says what vLLM makes of a command line, its model and its adapters."""

import json
import sys
from pathlib import Path

from vllm import platforms
from vllm.platforms.cpu import CpuPlatform

if platforms.current_platform.is_unspecified():  # the parser's defaults need some device
    platforms.current_platform = CpuPlatform()

LAYERS = {"q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj"}


def main():
    from vllm.config.lora import LoRAConfig
    from vllm.engine.arg_utils import AsyncEngineArgs
    from vllm.entrypoints.cli.serve import ServeSubcommand
    from vllm.lora.lora_model import LoRAModel
    from vllm.lora.peft_helper import PEFTHelper
    from vllm.utils.argparse_utils import FlexibleArgumentParser

    parser, command = FlexibleArgumentParser(), ServeSubcommand()
    command.subparser_init(parser.add_subparsers(dest="subparser"))
    given = parser.parse_args(sys.argv[2:])
    command.validate(given)
    given.model = given.model_tag
    model = AsyncEngineArgs.from_cli_args(given).create_model_config()
    counts = []
    for module in given.lora_modules:
        helper = PEFTHelper.from_local_dir(module.path, model.max_model_len)
        helper.validate_legal(LoRAConfig(max_lora_rank=given.max_lora_rank))
        counts.append(len(LoRAModel.from_local_checkpoint(module.path, LAYERS, helper, device="cpu").loras))
    read = {
        "parallel": [given.tensor_parallel_size, given.data_parallel_size],
        "memory": given.gpu_memory_utilization,
        "model": [str(model.dtype), model.get_head_size(), model.get_sliding_window()],
        "layers_by_adapter": counts,
    }
    Path(sys.argv[1]).write_text(json.dumps(read))


main()
