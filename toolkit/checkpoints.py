"""Finding a model, adapter or tokenizer from a folder or a Hub id, and reading facts from its config.

Only config and tokenizer files are downloaded, unless `Checkpoint.fetch` asks for more. Nothing imports
torch.
"""

import ast
import hashlib
import logging
import re
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, cached_property
from importlib.resources import files
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from toolkit.errors import InputError, first_line
from toolkit.manifest import Manifest, fingerprint, read_manifest, verify_outputs
from toolkit.records import read_json

logger = logging.getLogger(__name__)

ADAPTER_CONFIG = "adapter_config.json"
ADAPTER_WEIGHTS = "adapter_model.safetensors"
NAMED_TEMPLATES = "additional_chat_templates"
"""The folder in which transformers keeps each chat template but the default one, as NAME.jinja."""

_SMALL_FILES = [
    ADAPTER_CONFIG,
    "added_tokens.json",
    "chat_template.jinja",
    "chat_template.json",
    "config.json",
    "generation_config.json",
    "special_tokens_map.json",
    "tokenizer.json",
    "tokenizer_config.json",
]
_CONTEXT_NAMES = (
    *("max_position_embeddings", "n_positions", "max_seq_len", "max_sequence_length", "max_seq_length"),
    *("seq_length", "seq_len", "max_target_positions", "model_max_length"),
)
_RESTORE = "Restore the file."
_REMEDY = "Name a folder that holds a model or a PEFT adapter, or a Hub id such as org/model@revision."


@dataclass(frozen=True)
class Checkpoint:
    """A model, an adapter or a bare tokenizer."""

    name: str
    """The Hub id, or the folder's absolute path: what `from_pretrained` takes."""
    commit: str | None
    """The commit that a Hub id was pinned to; None for a local folder."""
    folder: Path = field(compare=False)
    """Where its config and tokenizer files are, spelt as the user gave it."""

    @property
    def pinned(self) -> str:
        """A name by which `find_checkpoint` finds these very files."""
        return f"{self.name}@{self.commit}" if self.commit else self.name

    @property
    def is_adapter(self) -> bool:
        return (self.folder / ADAPTER_CONFIG).is_file()

    def read_json(self, file_name: str) -> dict[str, Any]:
        """One of its config files, or {} if it has none of that name."""
        path = self.folder / file_name
        return read_json(path, _RESTORE) if path.is_file() else {}

    def fetch(self, file_name: str) -> Path | None:
        """The path of one of its files, downloaded if need be. None if it has no file of that name."""
        if self.commit:
            _download(self.name, self.commit, [file_name])
        path = self.folder / file_name
        return path if path.is_file() else None

    def base(self) -> "Checkpoint":
        """The model that an adapter sits on; any other checkpoint is its own base."""
        return self._adapted_model if self.is_adapter else self

    @cached_property
    def _adapted_model(self) -> "Checkpoint":
        """Look for the base model as PEFT does, locally and on the Hub, and then near the adapter."""
        config = self.read_json(ADAPTER_CONFIG)
        name = config.get("base_model_name_or_path")
        remedy = "Set base_model_name_or_path to where the base model is now."
        if not (name and isinstance(name, str)):
            raise InputError(self.folder / ADAPTER_CONFIG, "names no base model", remedy)
        try:
            return find_checkpoint(name, config.get("revision"))
        except InputError as error:
            if not (self.commit or config.get("revision")):
                nearby = _base_near(Path(self.name), name)
                if nearby:
                    return nearby
            cause = f"its base model {error.place} {error.cause}"
            raise InputError(self.folder / ADAPTER_CONFIG, cause, remedy) from None

    def training(self) -> Manifest | None:
        """The manifest of the run that trained this adapter, verified. None if the toolkit did not."""
        manifest = read_manifest(self.folder)
        if manifest is None or manifest.stage != "train":
            return None
        verify_outputs(self.folder, manifest)
        if adapter_config_id(self.folder) != manifest.settings["adapter_config"]:
            cause = "has changed since the train stage wrote it, in more than the base model's location"
            raise InputError(self.folder / ADAPTER_CONFIG, cause, _RESTORE)
        return manifest

    def model_config(self) -> dict[str, Any]:
        """What config.json says of the language model, which a multimodal model nests in `text_config`."""
        config = self.base().read_json("config.json")
        nested = config.get("text_config")
        if not isinstance(nested, dict):
            return config
        return {"model_type": f"{config.get('model_type')}_text"} | nested

    def model_size(self, *names: str) -> int | None:
        """A size from the model's config, such as `vocab_size`, under the first of `names` that gives one.

        As in transformers, the config's class may have another name for it, and has a default for what the
        file leaves out. None unless there is a usable number: a model without a limit writes -1 or null.
        """
        config = self.model_config()
        defaults, aliases = _config_class(str(config.get("model_type")))
        keys = [key for name in names for key in (name, aliases.get(name, name))]
        for settings in (config, defaults | config):
            for key in keys:
                if _is_size(settings.get(key)):
                    return int(settings[key])
        return None

    def context_length(self) -> int | None:
        """The most tokens that a prompt and its reply may have together, with any RoPE scaling applied."""
        length, config = self.model_size(*_CONTEXT_NAMES), self.model_config()
        # Gemma 3 states its scaled length beside a linear factor. vLLM makes the same exception.
        if length is None or "gemma3" in str(config.get("model_type")):
            return length
        original = config.get("original_max_position_embeddings")
        return max((_scaled_length(length, each, original) for each in _ropes(config)), default=length)

    def uses_yarn(self) -> bool:
        return any(_rope_type(each) == "yarn" for each in _ropes(self.model_config()))

    def residual_shape(self) -> tuple[int, int]:
        """Its number of decoder blocks, and their width. Either is 0 if the config does not tell."""
        layers = self.model_size("num_hidden_layers", "n_layer")
        return layers or 0, self.model_size("hidden_size", "n_embd") or 0

    def weights_id(self) -> str:
        """The Hub commit, or a hash of blocks sampled evenly from local weights, which may be 64 GB."""
        if self.commit:
            return self.commit
        digest = hashlib.sha256()
        for path in sorted(self.folder.glob("*.safetensors")):
            size = path.stat().st_size
            with path.open("rb") as file:
                for offset in range(0, size, max(size // 1024, 4096)):
                    file.seek(offset)
                    digest.update(file.read(4096))
        return digest.hexdigest()[:16]


def _is_size(value: Any) -> bool:
    return type(value) in (int, float) and 1 <= value < 2**63


def _ropes(config: dict[str, Any]) -> list[dict[str, Any]]:
    """A config's RoPE settings, and those of each type of layer if they have their own."""
    rope = config.get("rope_scaling") or config.get("rope_parameters")
    if not isinstance(rope, dict):
        return []
    return [rope, *(each for each in rope.values() if isinstance(each, dict))]


def _rope_type(rope: dict[str, Any]) -> Any:
    return rope.get("rope_type") or rope.get("type")


def _scaled_length(length: int, rope: dict[str, Any], original: Any) -> int:
    """The context under one set of RoPE settings, given the `length` that the config states.

    The factor multiplies the length of pretraining. A config that names that length may state the product
    (gpt-oss, OLMo 3) or not (Qwen with YaRN switched on). llama3 and longrope always state the full length.
    """
    kind, factor = _rope_type(rope), rope.get("factor")
    if kind not in ("linear", "dynamic", "yarn") or factor is None or not _is_size(factor):
        return length
    pretrained = next(filter(_is_size, (original, rope.get("original_max_position_embeddings"), length)))
    return max(length, int(pretrained * factor))


@cache
def _config_class(model_type: str) -> tuple[dict[str, Any], dict[str, str]]:
    """The defaults and the `attribute_map` of transformers' config class for a model type, if it has one.

    They are read from the installed source, since importing a config class imports torch and takes seconds.
    """
    models = Path(str(files("transformers"))) / "models"
    tables = (models / "auto" / "auto_mappings.py").read_text("utf-8")
    listed = re.findall(rf'\("{re.escape(model_type)}", "(\w+)"\)', tables)
    class_name = next((name for name in listed if name.endswith("Config")), None)
    module = next((name for name in listed if name.islower()), model_type.replace("-", "_"))
    if class_name is None:
        return {}, {}
    sources = [path.read_text("utf-8") for path in (models / module).glob("configuration_*.py")]
    values = {}
    for node in (node for source in sources for node in ast.parse(source).body):
        for line in node.body if isinstance(node, ast.ClassDef) and node.name == class_name else ():
            match line:
                case ast.AnnAssign(ast.Name(name), _, value) | ast.Assign([ast.Name(name)], value) if value:
                    with suppress(ValueError):  # it is computed
                        values[name] = _constant(value)
    return values, values.get("attribute_map", {})


def _constant(node: ast.expr) -> Any:
    """A literal, or a product of two such as `4096 * 32`."""
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mult):
        return _constant(node.left) * _constant(node.right)
    return ast.literal_eval(node)


def _base_near(adapter: Path, name: str) -> Checkpoint | None:
    """The model at a relative path, taken from the adapter's folder or from the nearest one above it.

    PEFT stores the path as it was typed, which holds only in the directory where the adapter was trained.
    """
    for start in (adapter, *adapter.parents):
        folder = start / name
        if (folder / "config.json").is_file() and not (folder / ADAPTER_CONFIG).exists():
            _warn_once(f"The base model {name!r} of {adapter} is taken to be {folder.resolve()}.")
            return find_checkpoint(folder)
    return None


@cache
def _warn_once(message: str) -> None:
    logger.warning("%s", message)


def adapter_config_id(folder: Path) -> str:
    """A hash of an adapter's config, without the base model's location, which is allowed to change."""
    config = read_json(folder / ADAPTER_CONFIG, _RESTORE)
    return fingerprint(config | {"base_model_name_or_path": None, "revision": None})


def find_checkpoint(name: str | Path, revision: str | None = None) -> Checkpoint:
    """Resolve a folder or a Hub id (`org/model`, `org/model@revision`). A folder of that name wins."""
    path = Path(name).expanduser()
    if path.is_dir():
        if not any((path / file_name).is_file() for file_name in _SMALL_FILES):
            cause = f"is no checkpoint: it has no {ADAPTER_CONFIG}, config.json or tokenizer.json"
            raise InputError(name, cause, _REMEDY)
        return Checkpoint(str(path.resolve()), None, path)
    if path.exists():
        raise InputError(name, "is a file, not a checkpoint folder", _REMEDY)
    from huggingface_hub.utils.tqdm import disable_progress_bars

    repo, _, pinned = str(name).partition("@")
    with disable_progress_bars():  # a job looks its model up many times, and each would draw a bar
        folder = _download(repo, pinned or revision, [*_SMALL_FILES, f"{NAMED_TEMPLATES}/*.jinja"])
    return Checkpoint(repo, folder.name, folder)


def find_model(name: str | Path, revision: str | None = None) -> Checkpoint:
    """Like `find_checkpoint`, but it must have weights to load, and so must an adapter's base."""
    checkpoint = find_checkpoint(name, revision)
    base = checkpoint.base()
    if not (base.folder / "config.json").is_file():
        raise InputError(base.name, "is no checkpoint: it has no config.json", _REMEDY)
    for part in (checkpoint, base):
        if part.commit is None:
            _check_weights(part.folder, ADAPTER_WEIGHTS if part.is_adapter else "*.safetensors")
    return checkpoint


def _check_weights(folder: Path, pattern: str) -> None:
    paths = sorted(folder.glob(pattern))
    if not paths:
        remedy = "Copy them there, or save them as safetensors: pickled weights are never loaded."
        raise InputError(folder, f"has no weights ({pattern})", remedy)
    for path in paths:
        check_safetensors(path)


def check_safetensors(path: Path) -> None:
    """Refuse a damaged file. Reading the header is enough to notice one that was cut short."""
    try:
        with safe_open(path, "numpy"):
            pass
    except SafetensorError as error:
        raise InputError(path, f"is damaged ({first_line(error)})", "Copy it again.") from None


def _download(repo: str, revision: str | None, file_names: list[str]) -> Path:
    from huggingface_hub import errors, snapshot_download

    try:
        return Path(snapshot_download(repo, revision=revision, allow_patterns=file_names))
    except errors.HFValidationError:
        raise InputError(repo, "does not exist", _REMEDY) from None
    except errors.GatedRepoError:
        remedy = f"Accept its terms at huggingface.co/{repo}, then run `hf auth login`."
        raise InputError(repo, "is gated", remedy) from None
    except errors.RevisionNotFoundError:
        raise InputError(repo, f"has no revision {revision!r}", "Name a branch, tag or commit.") from None
    except (errors.HfHubHTTPError, OSError) as error:
        cause = f"is not a local folder, and the Hub did not supply it ({first_line(error)})"
        raise InputError(repo, cause, _REMEDY) from None
