"""Train a LoRA adapter on an SFT mix.

accelerate launch recipes/lora_sft.py                    # the demo's small recipe
accelerate launch recipes/lora_sft.py --config my.yaml   # any setting can also be a flag; see --help
"""

from toolkit.cli.lora_sft import main

if __name__ == "__main__":
    main()
