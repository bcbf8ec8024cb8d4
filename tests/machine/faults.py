"""The faults that the checks are there for. Each function plants one, given a monkeypatch's `setattr`."""

import math
import os
import subprocess
import sys
import time
from contextlib import contextmanager
from functools import partial
from pathlib import Path


def window_ignored(patch):
    from transformers.models.olmo3 import modeling_olmo3

    patch(modeling_olmo3, "create_sliding_window_causal_mask", modeling_olmo3.create_causal_mask)


def window_off_by_one(patch):
    from toolkit.training import packing

    def attend(*given, sliding_window, **more):
        return real(*given, sliding_window=sliding_window and sliding_window + 1, **more)

    real = packing._attend_by_row
    patch(packing, "_attend_by_row", attend)


def rows_leak(patch):
    """The kernel is not told where rows end. Their positions and labels are still right."""
    from toolkit.training import packing

    def attend(*given, row_lengths, **more):
        return real(*given, row_lengths=[sum(row_lengths)], **more)

    real = packing._attend_by_row
    patch(packing, "_attend_by_row", attend)


def rows_leak_in_full_layers(patch):
    from toolkit.training import packing

    def attend(*given, row_lengths, **more):
        return real(*given, row_lengths=row_lengths if more["sliding_window"] else [sum(row_lengths)], **more)

    real = packing._attend_by_row
    patch(packing, "_attend_by_row", attend)


def never_packed(patch):
    patch("toolkit.training.recipe.can_pack", lambda *_: False)


def buffers_cast(patch):
    """The rotary frequencies are cast to bfloat16 along with the weights."""
    from toolkit.training import run

    real = run.load_base
    patch(run, "load_base", lambda *given, **more: real(*given, **more).bfloat16())


def never_in_bfloat16(patch):
    from toolkit.machine import runs

    real = runs.load_recipe
    patch(runs, "load_recipe", lambda **settings: real(**settings | {"dtype": "float32"}))


def hook_lost_in_recomputation(patch):
    """The vector is added inside a block, by a hook that is gone when the backward pass recomputes it."""
    from toolkit.models import residuals

    @contextmanager
    def hooked(model, hooks):
        blocks, running = residuals.decoder_blocks(model), set()
        for layer, hook in hooks.items():
            block = blocks[layer]
            block.register_forward_pre_hook(lambda block, _: running.add(block))
            block.register_forward_hook(lambda block, *_: running.discard(block))
            # Before the attention's residual is passed on, so the MLP reads it.
            block.post_attention_layernorm.register_forward_hook(partial(add, running, block, hook))
        yield

    def add(running, block, hook, _, __, hidden):
        return hook(hidden) if block in running else hidden

    def with_same_hooks(*given, **more):
        """The reference adds it at the same place, so that only the recomputation differs."""
        model = real(*given, **more)
        for block in model.model.layers:
            block.register_forward_hook = block.post_attention_layernorm.register_forward_hook
        return model

    from toolkit.machine import reference

    real = reference.load_plainly
    patch(reference, "load_plainly", with_same_hooks)
    patch(residuals, "hooked", hooked)


def vector_not_added(patch):
    from toolkit.models.residuals import Steering

    patch(Steering, "_add", lambda self, layer, hidden: self._fired.add(layer) or hidden)


def never_checkpointed(patch):
    patch("toolkit.training.recipe.Recipe.checkpointing", False)


def optimizer_lost(patch):
    patch("toolkit.training.adapter.load_optimizer", lambda *_: None)


def second_moment_lost(patch):
    from toolkit.training import adapter

    def load(optimizer, path):
        real(optimizer, path)
        for state in adapter._unwrapped(optimizer)[0].state.values():
            state["exp_avg_sq"].zero_()

    real = adapter.load_optimizer
    patch(adapter, "load_optimizer", load)


def starts_afresh(patch):
    patch("toolkit.training.run.find_checkpoint_to_resume", lambda plan: None)


def saved_empty(patch):
    """ZeRO-3's slices are saved without being gathered, and the trainer does not look at the file."""
    patch("toolkit.training.trainer.Trainer._gathered_adapter", lambda self: None)
    patch("toolkit.training.adapter._check_weights", lambda *_: None)


def gradients_not_exchanged(patch):
    from torch.nn.parallel import DistributedDataParallel

    patch(DistributedDataParallel, "forward", lambda self, *given, **more: self.module(*given, **more))


def never_quantised(patch):
    patch("toolkit.training.run.loading_options", lambda *_: {})


def no_gradient_through_4_bits(patch):
    from bitsandbytes.nn import Linear4bit

    real = Linear4bit.forward
    patch(Linear4bit, "forward", lambda self, given: real(self, given.detach()))


def activations_kept(patch):
    """Checkpointing is asked for and does nothing, so the run needs far more than the estimate."""
    patch("transformers.PreTrainedModel.activation_checkpointing_enable", lambda *_, **__: None)


def estimate_too_high(patch):
    from toolkit.training.memory import Sizes

    real = Sizes.block_bytes.fget
    patch(Sizes, "block_bytes", property(lambda self: 3 * real(self)))


def cache_mixes_rows(patch):
    from toolkit.models.kv_cache import _Tape

    real = _Tape.append
    patch(_Tape, "append", lambda self, new, window: real(self, new, window).roll(1, 0))


def checks_that_die(patch):
    """One check hangs with a rank in a session of its own, one aborts, one raises, and the rest pass."""
    from toolkit.machine.bench import Bench
    from toolkit.machine.results import Figure, Hardware, Measured

    def hang(bench):
        rank = subprocess.Popen(["sh", "-c", "trap '' TERM; exec sleep 600"], start_new_session=True)
        Path(os.environ["RANK_PID_FILE"]).write_text(str(rank.pid))
        time.sleep(600)

    def fail(bench):
        raise RuntimeError("Failed to find C compiler. Please specify via CC environment variable.")

    def measure(value):
        return lambda bench: Measured(detail="", figures=[Figure(name="error", value=value, at_most=1)])

    faults = {
        "float32": hang,
        "bfloat16": lambda bench: os.abort(),
        "packing": fail,
        "flash": measure(math.nan),
    }
    patch("pkgutil.resolve_name", lambda name: faults.get(name.partition(":")[2], measure(0.5)))
    patch(Bench, "hardware", Hardware(device="cpu", gpus=[], cuda=None, dtype="float32", attention="sdpa"))


def torch_is_broken(patch):
    sys.modules["torch"] = None
