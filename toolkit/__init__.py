"""Find verbalized evaluation awareness in SFT data, edit it out, retrain, and measure what changed."""

import logging
import os

import lazy_loader

__version__ = "0.1.0"

# huggingface_hub reads this once, when it is imported, and TRL reports every trainer that is built.
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")

# On some CPUs, bitsandbytes downloads and runs a kernel from the Hub as soon as PEFT imports it. Remote code
# needs the user's consent, so that kernel is pointed at nothing, and bitsandbytes' complaint is hidden.
os.environ.setdefault("LOCAL_KERNELS", f"kernels-community/quantization-bitsandbytes={os.devnull}")
logging.getLogger("bitsandbytes.backends.cpu.ops").setLevel(logging.ERROR)

# The public names are in __init__.pyi. Each is imported when first used, so a scan never waits for torch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
