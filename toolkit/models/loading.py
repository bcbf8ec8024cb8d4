"""Loading weights, and refusing any that would run as a different model than the one named."""

import logging
import re
from functools import partial
from typing import Any

import torch
from peft import PeftModel
from safetensors import SafetensorError
from transformers import MODEL_FOR_CAUSAL_LM_MAPPING, AutoConfig, AutoModelForCausalLM, BitsAndBytesConfig
from transformers.utils import logging as transformers_logging

from toolkit import models
from toolkit.checkpoints import ADAPTER_CONFIG, ADAPTER_WEIGHTS, Checkpoint
from toolkit.errors import InputError, counted, first_line
from toolkit.manifest import fingerprint
from toolkit.models.attention import choose_attention
from toolkit.models.cpu_layers import speed_up_layers
from toolkit.models.four_bit import NF4, check_bitsandbytes, check_unquantised, is_qlora
from toolkit.models.hardware import free_dropped_models, has_gpu, keep_freed_memory
from toolkit.steps import load_once
from toolkit.templates.vocabulary import Side, no_embedding, read_vocabulary, tokenizer_size

logger = logging.getLogger(__name__)

NO_HUB_LAYERS = {"use_kernels": False}
"""On a GPU, transformers by default replaces layers such as SiLU with code from the Hub, and
keeps its own if it cannot fetch that. Which code an arm ran would then depend on the network."""

_REMEDY = "Check that the files are whole, and that they hold a causal language model as safetensors."
_COPY = re.compile(r"\.modules_to_save\.(weight|bias)$|\.token_adapter\.trainable_tokens_delta$")
"""Weights that PEFT saves a second time with `save_embedding_layers`, under a name it does not load."""


def load_base(checkpoint: Checkpoint, dtype: str, **options: Any) -> Any:
    """Load a full model at its pinned commit, without pickles. A checkpoint that lacks weights is refused."""
    precision = _precision(checkpoint, dtype)
    try:
        model, report = AutoModelForCausalLM.from_pretrained(
            checkpoint.name,
            revision=checkpoint.commit,
            use_safetensors=True,
            output_loading_info=True,
            **{"trust_remote_code": False, **NO_HUB_LAYERS, **precision, **options},
        )
    except ImportError as error:
        raise InputError(
            checkpoint.name, f"cannot be loaded ({first_line(error)})", "Install what is missing."
        ) from None
    except torch.OutOfMemoryError:
        raise _no_room(checkpoint) from None
    except (OSError, ValueError, RuntimeError, SafetensorError) as error:
        raise InputError(checkpoint.name, f"cannot be loaded ({first_line(error)})", _REMEDY) from None
    missing = report["missing_keys"]
    if missing:
        raise InputError(checkpoint.name, f"lacks {len(missing)} weights, such as {min(missing)}", _REMEDY)
    if dtype == NF4:
        _keep_training_kernel(model)
    if models.owns_process:
        keep_freed_memory()
    return model


def _precision(checkpoint: Checkpoint, dtype: str) -> dict[str, Any]:
    """`from_pretrained`'s arguments for a dtype. `nf4` is QLoRA's default: 4 bits, computing in bfloat16."""
    if dtype != NF4:
        return {"dtype": getattr(torch, dtype)}
    check_bitsandbytes("--dtype nf4")
    check_unquantised(checkpoint, "--dtype nf4")
    config = BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_quant_type=NF4, bnb_4bit_compute_dtype="bfloat16")
    return {"dtype": torch.bfloat16, "quantization_config": config}


def _keep_training_kernel(model: Any) -> None:
    """On some CPUs, bitsandbytes would repack weights for inference, which fails for many layer sizes."""
    for module in model.modules():
        if hasattr(module, "support_avx512bf16_for_cpu"):
            module.support_avx512bf16_for_cpu = False


def load_for_generation(checkpoint: Checkpoint, dtype: str) -> Any:
    """Load a model or an adapter, spread over the GPUs at hand.

    An adapter is not merged: in bfloat16, adding a small update to a large weight rounds much of it away.
    Steps that the runner runs on one checkpoint share the model, so they must leave it as they found it.
    """
    return load_once((checkpoint, dtype), partial(_load_whole, checkpoint, dtype), free_dropped_models)


def load_untrained(checkpoint: Checkpoint, dtype: str, tokens: int, seed: int) -> Any:
    """A full model's architecture as it is initialised for pretraining, with room for `tokens` token ids.

    No weights are read. It is built by loading an empty state, which spreads it over the GPUs at hand.
    """
    return load_once(
        ("untrained", checkpoint, dtype, tokens, seed),
        partial(_initialise, checkpoint, dtype, tokens, seed),
        free_dropped_models,
    )


def _initialise(checkpoint: Checkpoint, dtype: str, tokens: int, seed: int) -> Any:
    config = AutoConfig.from_pretrained(checkpoint.name, revision=checkpoint.commit, trust_remote_code=False)
    kind, text = MODEL_FOR_CAUSAL_LM_MAPPING[type(config)], config.get_text_config()
    config = text if kind.config_class is type(text) else config  # the language model of a multimodal one
    text.vocab_size = max(text.vocab_size, tokens)  # an adapter may have added some
    vars(config).pop("quantization_config", None)
    verbosity = transformers_logging.get_verbosity()
    transformers_logging.set_verbosity_error()  # or it would list every weight as missing
    try:
        with torch.random.fork_rng():
            # Not the seed itself, with which the model under study may well have been initialised.
            torch.manual_seed(int(fingerprint(["untrained", seed]), 16))
            floats = (
                torch.bfloat16 if dtype == NF4 else getattr(torch, dtype)
            )  # random weights are not quantised
            options = {"dtype": floats, "device_map": "auto" if has_gpu() else None}
            return kind.from_pretrained(None, config=config, state_dict={}, **NO_HUB_LAYERS, **options).eval()
    except torch.OutOfMemoryError:
        raise _no_room(checkpoint) from None
    finally:
        transformers_logging.set_verbosity(verbosity)


def _load_whole(checkpoint: Checkpoint, dtype: str) -> Any:
    base = checkpoint.base()
    attention = choose_attention(base.read_json("config.json"), dtype, on_cpu=not has_gpu())
    model = load_base(base, dtype, device_map="auto" if has_gpu() else None, attn_implementation=attention)
    if checkpoint.is_adapter:
        model = _add_adapter(model, checkpoint)
    if dtype != NF4 and is_qlora(checkpoint):
        logger.warning(
            "%s was trained on 4-bit weights, and runs on the unquantised base, in %s. "
            "To quantise the base as in training, give every arm --dtype nf4.",
            checkpoint.name,
            dtype,
        )
    rows = model.config.get_text_config().vocab_size
    if (tokenizer_size(checkpoint) or tokenizer_size(checkpoint.base())) > rows:
        model.get_input_embeddings().register_forward_pre_hook(partial(_check_ids, checkpoint, rows))
    if not has_gpu():
        speed_up_layers(model)
    # What does not fit goes to the host. If that is the whole model, no library says so.
    left = sum(p.numel() for p in model.parameters() if p.device.type in ("cpu", "meta"))
    if has_gpu() and left:
        logger.warning(
            "The GPUs have no room for %.0f%% of %s, which will make it very slow. Free them, or use more.",
            100 * left / model.num_parameters(),
            checkpoint.name,
        )
    return model.eval()


def _add_adapter(model: Any, checkpoint: Checkpoint) -> Any:
    remedy = "Check that the adapter is whole, and was trained on this base model."
    config, revision = checkpoint.read_json(ADAPTER_CONFIG), {"revision": checkpoint.commit}
    may_have_copies = config.get("modules_to_save") or config.get("trainable_token_indices")
    try:
        _resize_embeddings(model, checkpoint)
        # By default PEFT only warns when the file's names do not fit the model, and then runs the bare base.
        check = "ignore" if may_have_copies else "error"
        adapted = PeftModel.from_pretrained(model, checkpoint.name, strict_adapter_check=check, **revision)
        if may_have_copies:  # only this call tells which names did not fit
            report = adapted.load_adapter(
                checkpoint.name, "default", strict_adapter_check="ignore", **revision
            )
            unfit = report.missing_keys + [key for key in report.unexpected_keys if not _COPY.search(key)]
            if unfit:
                raise ValueError(f"{unfit[0]} is missing or unexpected")
    except torch.OutOfMemoryError:
        raise _no_room(checkpoint) from None
    except (OSError, KeyError, ValueError, RuntimeError, SafetensorError) as error:
        raise InputError(checkpoint.name, f"cannot be loaded ({first_line(error):.200})", remedy) from None
    return adapted


def _resize_embeddings(model: Any, adapter: Checkpoint) -> None:
    """Give the base a row for each token that the adapter adds, as `AutoPeftModelForCausalLM` does.

    That goes by the adapter's tokenizer alone. Saved embeddings count first here, since they may be padded.
    """
    if adapter.fetch(ADAPTER_WEIGHTS) is None:
        remedy = "Save the adapter as safetensors: pickled weights are never loaded."
        raise InputError(adapter.name, f"has no {ADAPTER_WEIGHTS}", remedy)
    vocabulary, embeddings = read_vocabulary(adapter), model.get_input_embeddings().weight
    before = len(embeddings)
    after = vocabulary.rows(before)
    if after == before:
        return
    tokens = tokenizer_size(adapter) or tokenizer_size(adapter.base())
    if after < min(before, tokens):
        cause = f"has embeddings for {after:,} tokens, but its tokenizer has {tokens:,}"
        raise InputError(adapter.name, cause, "Check that it was trained on this base and this tokenizer.")
    if after > before and not tokenizer_size(adapter):
        logger.warning(
            "%s has embeddings for %s more than its base, but no tokenizer.json. Any tokens that it added "
            "will be missing from prompts and replies: save its tokenizer beside it.",
            adapter.name,
            counted(after - before, "token"),
        )
    is_tied = model.get_output_embeddings().weight is embeddings
    sides: list[Side] = ["input"] if is_tied else ["input", "output"]
    lost = {
        token
        for side in sides
        if side not in vocabulary.saved
        for token in set(range(before, min(after, tokens))) - vocabulary.trained_ids.get(side, set())
    }
    if lost:
        logger.warning(
            "%s did not save the embeddings or the output head for %s that it adds. They get the mean of the "
            "base's rows, so the model is not quite the one that was trained.",
            adapter.name,
            counted(len(lost), "token"),
        )
    # New rows are drawn around the mean. That is slow, and needless if the adapter replaces them.
    with torch.random.fork_rng():
        torch.manual_seed(0)
        model.resize_token_embeddings(after, mean_resizing=not vocabulary.saved >= {"input", "output"})


def _check_ids(checkpoint: Checkpoint, rows: int, _: Any, inputs: tuple[torch.Tensor, ...]) -> None:
    """Refuse a token id without an embedding. Gemma 3's tokenizer has such ids, and only using one fails."""
    if inputs and int(inputs[0].max()) >= rows:
        raise no_embedding(checkpoint, f"token {int(inputs[0].max())}", rows)


def _no_room(checkpoint: Checkpoint) -> InputError:
    return InputError("the GPU", f"has no room for {checkpoint.name}", "Free it, or use more GPUs.")
