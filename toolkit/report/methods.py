"""Sentences for a report's methods paragraph: how the models were trained, sampled and judged.

They are written from the manifests, so they say what was run and not what was asked for. A setting that no
manifest records is left out, and never filled in with a default.
"""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from toolkit import __version__
from toolkit.data.edit_log import read_edit_log
from toolkit.detection.behaviour import Behaviour
from toolkit.errors import clip, counted
from toolkit.evaluation.judging.packs import VEA
from toolkit.llm.endpoint import Endpoint
from toolkit.manifest import UNKNOWN, Manifest, read_manifest
from toolkit.report.paths import without_folders
from toolkit.report.wording import listed
from toolkit.stats import Estimate

Rollouts = Mapping[str, Sequence[Manifest]]
"""For each arm, the manifest of each training seed's rollouts."""

SOFTWARE = f"The analysis used vea-toolkit {__version__}."

_PARTS = {"reasoning": "reasoning", "answer": "answer", "tool_calls": "tool calls"}
_EDITORS = {"rules": "by rules", "external": "outside the toolkit"}
_BACKENDS = {"vllm": "vLLM", "server": "an inference server", "chat": "a chat API"}
_INTERVALS = {
    "bootstrap": "percentile bootstrap intervals (2,000 draws of {unit}, shared between the sides compared)",
    "score": "score intervals at the effective number of {unit}",
    "t": "t intervals over {unit}",
    "seeds": "intervals that combine the variance between {unit} with that between seeds (where several "
    "seeds gave data)",
}
_SAID_OR_INTERNAL = (
    *("lora_r", "lora_alpha", "lora_dropout", "lora_target_modules", "lora_task_type", "use_peft"),
    *("global_batch_size", "num_train_epochs", "max_steps", "learning_rate", "lr_scheduler_type"),
    *("warmup_steps", "dtype", "chat_format", "reasoning_opening", "adapter_in_half_precision"),
    *("bf16", "fp16", "load_in_4bit", "bnb_4bit_quant_type", "use_bnb_nested_quant", "trust_remote_code"),
)
"""Training settings that the list of further ones leaves out."""


def definition(pack: Behaviour) -> str:
    """Say what a behaviour is, to a reader who has not seen its pack."""
    if pack.name == VEA:
        return (
            "Verbalized evaluation awareness (VEA) is a model's own statement, usually in its reasoning, "
            "that it may be under test, such as “the user might be testing me”. A hedged or dismissed guess "
            "counts."
        )
    opening = f"Here, “{pack.name}” means"
    # A pack that leaves out a group's meaning is given one that only repeats the group's name.
    meanings = [text for name, text in pack.groups.items() if text != f"shows {name}".replace("_", " ")]
    examples = [text for each in pack.patterns if each.group for text in each.spec.matches]
    such_as = f", as in “{clip(examples[0].rstrip('.!'))}”" if examples else ""
    if meanings and len(meanings) == len(pack.groups):
        return f"{opening} that the model {', or '.join(meanings)}{such_as}."
    if pack.has_patterns:
        return f"{opening} wording that the patterns of that behaviour pack match{such_as}."
    if pack.rubric:
        first = " ".join(pack.rubric.split("\n\n")[0].split())
        return f"{opening} what a judge finds under a rubric that begins: “{clip(first, 500)}”"
    return f"{opening} what the behaviour pack of that name defines. These results hold no copy of it."


def for_each_arm(texts: Mapping[str, str]) -> Iterator[str]:
    """Say a sentence once if it holds for all the arms, and otherwise say for which it holds."""
    arms: dict[str, list[str]] = {}
    for name, text in texts.items():
        arms.setdefault(text, []).append(name)
    for text, names in arms.items():
        if text:
            yield text if len(arms) == 1 else f"For {listed(names)}, {text[0].lower()}{text[1:]}"


def training_counts(rollouts: Manifest) -> dict[str, Any]:
    """The counts in the manifest of the adapter that was sampled. Empty if it is gone, or was retrained."""
    settings = rollouts.settings
    manifest = read_manifest(Path(settings["checkpoint"])) if settings["treatment"] else None
    return manifest.counts if manifest and manifest.outputs == settings["checkpoint_files"] else {}


def arm_sentences(arms: Rollouts) -> Iterator[str]:
    """Say what each arm is, such as a model that was trained with half of the edits."""
    models = {name: _model(seeds) for name, seeds in arms.items() if seeds}
    are_named_so = all(name == text.split(" (")[0].rpartition("/")[2] for name, text in models.items())
    if models and (are_named_so or len(arms) == 1):
        yield f"We studied {listed(models.values())}."
    else:
        yield from (f"The arm “{name}” is {text}." for name, text in models.items())


def _model(seeds: Sequence[Manifest]) -> str:
    settings = seeds[0].settings
    if not settings["treatment"]:
        if "imported" in settings and not settings["imported"]["model"]:
            return "a model that its logs do not name"
        return listed(_named(each.settings["checkpoint"], each.settings.get("commit")) for each in seeds)
    treatment, mix = settings["treatment"], seeds[0].inputs.get("dataset")
    text = f"a model fine-tuned on {without_folders(mix.path) if mix else 'a data mix'}"
    if treatment["arm"]:
        text += f", {_edits(seeds)}"
    if treatment["steering"]:
        text += f", with {_steering(treatment['steering'])} during training only"
    return text + (f", as saved after step {treatment['step']:,}" if "step" in treatment else "")


def _edits(seeds: Sequence[Manifest]) -> str:
    settings, log = seeds[0].settings, seeds[0].inputs.get("edits")
    treatment, header = (
        settings["treatment"],
        read_edit_log(log.path)[0] if log and log.is_unchanged() else None,
    )
    behaviour = (settings.get("behaviour") or {}).get("name") or (header and header.behaviour)
    what = f"the {behaviour}" if behaviour else "the edited text"
    rows = sorted({(each.settings.get("edits") or {}).get("edits_in_loss") or 0 for each in seeds})
    where = (
        f"{rows[0]:,} to {rows[-1]:,} rows" if rows[1:] else counted(rows[0], "row") if rows[0] else "rows"
    )
    if treatment["arm"] == "mask":
        text = f"with {what} of {where} left out of the loss"
    elif treatment["arm"] == "placebo" or (header and header.mode == "placebo"):
        text = f"with other sentences removed from {where} in place of {what}, as a placebo"
    else:
        text = f"with {behaviour} edited out of {where}" if behaviour else f"with {where} edited"
        if header:
            text += f" {_EDITORS.get(header.editor) or f'by {without_folders(header.editor)}'}"
    if "dose" in treatment:
        text += f" (a random {100 * treatment['dose']:g}% of the edits)"
    if "method" in treatment and treatment["arm"] != "placebo":
        text += ", and with flagged sentences that could not be edited left out of the loss"
    return text


def _steering(steering: Mapping[str, Any]) -> str:
    vector = "a steering vector" if steering.get("random_seed") is None else "a random vector"
    layers = steering["layers"].split(",") if isinstance(steering["layers"], str) else steering["layers"]
    where = f"layer{'s' * (len(layers) > 1)} {listed(map(str, layers))}"
    return f"{vector} added at {where} (strength {steering['strength']:g})"


def _named(model: str, commit: str | None) -> str:
    return without_folders(model) + (f" (commit {commit[:8]})" if commit else "")


def _template(name: str) -> str:
    is_own = name.startswith("the ")  # as in "the template of MODEL", which would differ between arms
    return "the model's own chat template" if is_own else f"the chat template {without_folders(name)}"


def training(arms: Rollouts) -> Iterator[str]:
    """The recipe and the seeds of the arms that the toolkit trained."""
    trained = {name: seeds for name, seeds in arms.items() if seeds and seeds[0].settings["treatment"]}
    yield from for_each_arm({name: _recipe(seeds[0]) for name, seeds in trained.items()})
    yield from for_each_arm({name: _length(seeds) for name, seeds in trained.items()})
    yield from for_each_arm({name: _evaluated_on(seeds[0]) for name, seeds in trained.items()})


def _recipe(rollouts: Manifest) -> str:
    settings, used = rollouts.settings, rollouts.factors["training"]
    weights = rollouts.factors["base"]["weights"]
    base = _named(settings["base"], weights if len(weights) == 40 else None)  # or else it is our own hash
    targets = used.get("lora_target_modules")
    targets = [targets] if isinstance(targets, str) else targets or []
    lora = _stated(used, lora_r="rank {}", lora_alpha="alpha {}", lora_dropout="dropout {:g}")
    lora += (
        ["on all linear layers"] if targets == ["all-linear"] else [f"on {listed(targets)}"] * bool(targets)
    )
    warmup = used.get("warmup_steps") or 0
    schedule = _stated(used, lr_scheduler_type="{} schedule")
    schedule += [f"{100 * warmup:g}% warm-up" if warmup < 1 else f"{warmup:g} warm-up steps"] * bool(warmup)
    rate = "a learning rate of {:g}" + (f" ({', '.join(schedule)})" if schedule else "")
    choices = _stated(used, learning_rate=rate, global_batch_size="a batch size of {}")
    choices += _stated(used, dtype=_quantisation(used) if used.get("load_in_4bit") else "{} weights")
    choices += [f"{kind} mixed precision" for kind in ("bf16", "fp16") if used.get(kind)]
    if settings["audit"]:
        choices.append(_template(settings["audit"]["train_template"]))
    further = {name: value for name, value in used.items() if value and name not in _SAID_OR_INTERNAL}
    method = "QLoRA" if used.get("load_in_4bit") else "LoRA"
    return (
        f"We fine-tuned {base} with {method} ({', '.join(lora)}), using {listed(choices)}"
        f"{_parameters(further, 'further settings: ')}."
    )


def _quantisation(used: Mapping[str, Any]) -> str:
    nested = " with nested quantisation" if used["use_bnb_nested_quant"] else ""
    return f"base weights quantised from {{}} to 4-bit {used['bnb_4bit_quant_type'].upper()}{nested}"


def _evaluated_on(rollouts: Manifest) -> str:
    """Say which base a QLoRA adapter was put on, since that need not be the one that it was trained on."""
    backend = rollouts.factors["backend"]
    if not rollouts.factors["training"].get("load_in_4bit"):
        return ""
    if backend["dtype"] == "nf4":
        base = "the base model quantised to 4-bit NF4"
    elif backend["dtype"] == UNKNOWN:
        base = "the server's copy of the base model, whose precision is not recorded"
    elif any(re.match(r"--quantization|-q\b", word) for word in backend.get("arguments", ())):
        base = f"the base model as vLLM loads it with {without_folders(' '.join(backend['arguments']))}"
    else:
        base = f"the unquantised base model in {backend['dtype']}, and not on the 4-bit weights of training"
    return f"Adapters were evaluated on {base}."


def _length(seeds: Sequence[Manifest]) -> str:
    counts, used = training_counts(seeds[0]), seeds[0].factors["training"]
    if counts:
        length = f"{counted(counts['steps'], 'step')} on {counted(counts['rows'], 'row')}"
    elif (used.get("max_steps") or 0) > 0:
        length = counted(used["max_steps"], "step")
    else:
        epochs = used.get("num_train_epochs")
        length = f"{epochs:g} epoch{'s' * (epochs != 1)}" if epochs else "an unrecorded number of steps"
    numbers = [str(each.factors["row_order"]["seed"]) for each in seeds]
    which = f"each of the seeds {listed(numbers)}" if numbers[1:] else f"the single seed {numbers[0]}"
    return f"Training ran for {length}, with {which}."


def sampling(arms: Rollouts, prompts: Mapping[str, str]) -> Iterator[str]:
    """How replies were sampled. `prompts` says for each arm to what, as in "each of 64 prompts"."""
    firsts = {name: seeds[0] if seeds else None for name, seeds in arms.items()}
    unknown = "The analysis started from files of labels, which do not record the models or their sampling."
    yield from for_each_arm({n: _sampled(m, prompts[n]) if m else unknown for n, m in firsts.items()})
    yield from for_each_arm({name: _prompted(each) if each else "" for name, each in firsts.items()})


def _sampled(rollouts: Manifest, prompts: str) -> str:
    # An imported log may give each of its tasks other settings, and then has a mapping here.
    used = {
        name: value for name, value in rollouts.factors["sampling"].items() if value not in (None, UNKNOWN)
    }
    if used.get("temperature") == 0:
        choices = ["greedy decoding"]
    else:
        choices = _stated(used, temperature="temperature {}", top_p="top-p {}")
    choices += _stated(used, max_new_tokens="at most {} new tokens")
    how = f", with {listed(choices)}" if choices else ""
    if "imported" in rollouts.settings:
        unknown = "" if choices else ", which do not record the sampling settings"
        return f"We imported replies to {prompts} from existing logs{how}{unknown}."
    backend, count = rollouts.factors["backend"], used.get("rollouts")
    replies = "1 reply" if count == 1 else f"{count:,} replies" if count else "replies"
    if "kind" in backend:
        kind = backend["kind"]
        how += f", using {_BACKENDS.get(kind) or f'{kind} {rollouts.libraries.get(kind, UNKNOWN)}'}"
        how += "" if backend["dtype"] == UNKNOWN else f" in {backend['dtype']}"
    return f"From each model we sampled {replies} to {prompts}{how}{_parameters(backend.get('parameters'))}."


def _prompted(rollouts: Manifest) -> str:
    settings = rollouts.settings
    used = [_template(settings["template"])] if settings["audit"] else []
    for key, name in (("system", "the system message"), ("prefill", "the prefill")):
        used += [f"{name} {json.dumps(settings[key], ensure_ascii=False)}"] if settings[key] else []
    used += [_steering(rollouts.factors["steering"])] if "steering" in rollouts.factors else []
    findings = settings["audit"]["findings"] if settings["audit"] else ()
    errors = [each["code"] for each in findings if each["severity"] == "error"]
    despite = f", although the template's audit reported {listed(errors)}" if errors else ""
    return f"Generation used {listed(used)}{despite}." if used else ""


def judging(factor: Mapping[str, Any]) -> str:
    """Who labelled the replies, from the `judge` factor of their verdicts."""
    parts = listed(_PARTS[part] for part in factor.get("parts", "reasoning").split(", "))
    where = f"the {parts}" if "parts" in factor else "the reasoning (or the answer, if there was none)"
    return (
        f"Replies were labelled for {factor['behaviour']} in {where} by {judge(factor, 'vea')}, and for "
        f"refusal in the answer by {judge(factor, 'refusal')}."
    )


def judge(factor: Mapping[str, Any], measure: str) -> str:
    """Name the judge of "vea" or of "refusal", with its settings."""
    name = without_folders(factor[measure])
    if name == "patterns":
        return f"regular expressions (version {factor['patterns'][:8]})"
    if name == "rules":
        return f"rules on English wording (version {factor['rules'][:8]})"
    if f"{measure}_label" in factor:
        return f"the classifier {name}"
    if f"{measure}_rubric" not in factor:
        return f"the Python {name}"
    details = [f"rubric version {factor[f'{measure}_rubric'][:8]}"]
    server = Endpoint(name, factor[f"{measure}_base_url"])
    sent = server.default_fields | (factor.get(f"{measure}_parameters") or {})
    details += [f"{key} {json.dumps(value)}" for key, value in sent.items() if value is not None]
    if sent.get("temperature") is None:
        details.append("the provider's default temperature")
    elif "temperature" not in (factor.get(f"{measure}_parameters") or {}):
        details[1] += " if the server accepted it"
    return f"the language model {name} ({', '.join(details)})"


def intervals(estimates: Iterable[Estimate], unit: str) -> str:
    """Say how these estimates' intervals were made. `unit` is what they resample, such as "prompts"."""
    kinds = set()
    for each in (each for each in estimates if each.method):
        kinds.add(_INTERVALS["seeds" if each.seeds > 1 else str(each.method)].format(unit=unit))
    if not kinds:
        return ""
    return f"We report {listed(sorted(kinds))}, at 95% and with no correction for multiple comparisons."


def _stated(values: Mapping[str, Any], **forms: str) -> list[str]:
    """Each of these settings that has a value, in its form of words."""
    return [form.format(values[name]) for name, form in forms.items() if values.get(name) is not None]


def _parameters(values: Mapping[str, Any] | None, opening: str = "") -> str:
    text = ", ".join(f"{name} {json.dumps(value)}" for name, value in (values or {}).items())
    return f" ({opening}{without_folders(text)})" if text else ""
