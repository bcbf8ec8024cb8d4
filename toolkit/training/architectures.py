"""The sizes of the models that the bundled recipes name, so that their memory can be estimated offline."""

from typing import Any


def olmo3(hidden: int, inner: int, layers: int, heads: int, key_value_heads: int) -> dict[str, Any]:
    """A config of OLMo 3's architecture, in which three of every four layers have a sliding window."""
    return {
        "model_type": "olmo3",
        "hidden_size": hidden,
        "intermediate_size": inner,
        "num_hidden_layers": layers,
        "num_attention_heads": heads,
        "num_key_value_heads": key_value_heads,
        "vocab_size": 100_278,
        "max_position_embeddings": 65_536,
        "sliding_window": 4096,
        "layer_types": ["full_attention" if n % 4 == 3 else "sliding_attention" for n in range(layers)],
    }


KNOWN_CONFIGS = {
    "allenai/Olmo-3-1025-7B": olmo3(4096, 11_008, 32, 32, 32),
    "allenai/Olmo-3-1125-32B": olmo3(5120, 27_648, 64, 40, 8),
}
