"""Find verbalized evaluation awareness in SFT data, edit it out, retrain, and measure what changed."""

import os

__version__ = "0.1.0"

# huggingface_hub reads this once, when it is imported, and TRL reports every trainer that is built.
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
