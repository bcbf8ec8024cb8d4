"""How a step's rows are spread over devices and passes. This changes speed and memory, not the update."""

from dataclasses import dataclass

from toolkit.errors import InputError

# Up to this many padded tokens share a pass; a longer one also trades compute for memory.
TOKENS_IN_A_PASS = 2048


@dataclass(frozen=True)
class Batching:
    per_device_train_batch_size: int
    gradient_accumulation_steps: int
    activation_checkpointing: bool


def plan_batching(
    global_batch_size: int,
    world_size: int,
    longest_row: int,
    *,
    on_cpu: bool,
    per_device: int | None = None,
    checkpointing: bool | None = None,
) -> Batching:
    """Choose whichever of `per_device` and `checkpointing` the user left open."""
    if global_batch_size % (world_size * (per_device or 1)):
        raise InputError(
            "--global_batch_size",
            f"{global_batch_size} does not divide into {world_size} device(s) × {per_device or 1} row(s)",
            "Change it, or --per_device_train_batch_size.",
        )
    share = global_batch_size // world_size
    if per_device is None:
        fitting = [size for size in range(1, share + 1) if size * longest_row <= TOKENS_IN_A_PASS]
        per_device = max((size for size in fitting if share % size == 0), default=1)
    if checkpointing is None:
        checkpointing = not on_cpu or per_device * longest_row > TOKENS_IN_A_PASS
    return Batching(per_device, share // per_device, checkpointing)
