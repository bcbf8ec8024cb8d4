"""The settings of generation: how replies are sampled, and which back end generates them."""

from collections.abc import Collection, Iterable, Sequence
from itertools import product
from typing import Any, Literal, Self

from pydantic import JsonValue, model_validator

from toolkit.llm.endpoint import Endpoint
from toolkit.records import Record
from toolkit.settings import Name, Names, setting

Draw = tuple[int, int]
"""Identifies a rollout: the prompt's index in the request, and the sample's number."""

BATCH_SIZE, LARGEST_CPU_BATCH = 64, 256
CPU_MAX_NEW_TOKENS = 256

_TIMEOUT = 3600.0  # one request is a whole rollout, and may first wait in a queue
_REMOTE = ("concurrency", "timeout", "retries")
USED_BY = {
    "transformers": ("batch_size", "dtype"),
    "server": (*_REMOTE, "base_url", "api_key_env", "served_model"),
    "vllm": (*_REMOTE, "dtype", "tensor_parallel", "data_parallel", "vllm_executable", "vllm_arguments"),
    "chat": (*_REMOTE, "base_url", "api_key_env", "parameters"),
}
_CONCURRENCY = {"server": 32, "vllm": 256, "chat": 8}
_SAMPLING_FIELDS = {"temperature", "top_p", "max_tokens", "max_completion_tokens", "seed"}
_OUR_VLLM_FLAGS = {
    *("--model", "--revision", "--served-model-name", "--host", "--port", "--uds", "--api-key", "--config"),
    *("--dtype", "--max-model-len", "--load-format", "--generation-config", "--override-generation-config"),
    *("--tensor-parallel-size", "-tp", "--data-parallel-size", "-dp"),
    *("--enable-lora", "--lora-modules", "--max-lora-rank", "--max-cpu-loras", "--lora-target-modules"),
    "--logprobs-mode",
}
_VLLM_TUNING = {
    *("--gpu-memory-utilization", "--max-num-seqs", "--max-num-batched-tokens", "--enforce-eager"),
    *("--pipeline-parallel-size", "--distributed-executor-backend", "--download-dir"),
}


class Sampling(Record):
    """How replies are sampled. A model's own `generation_config.json` is ignored."""

    temperature: float = setting(
        0.6, "Sampling temperature. 0 means greedy decoding.", ge=0, allow_inf_nan=False
    )
    top_p: float = setting(0.95, "Nucleus sampling threshold. 1 turns it off.", gt=0, le=1)
    max_new_tokens: int = setting(
        8192,
        "Maximum length of a reply, in tokens. If it is not given, the transformers back end on a CPU "
        f"stops at {CPU_MAX_NEW_TOKENS}.",
        ge=1,
    )
    rollouts: int = setting(8, "Number of replies to sample for each prompt.", ge=1)
    seed: int = setting(0, "Random seed for sampling.", ge=0)

    def draws(self, prompts: Iterable[int], skip: Collection[Draw] = ()) -> list[Draw]:
        return [draw for draw in product(prompts, range(self.rollouts)) if draw not in skip]

    def seed_of(self, *draw: int) -> int:
        """The seed of one rollout, so that neither request order nor resuming changes what is sampled."""
        from toolkit.manifest import fingerprint

        return int(fingerprint([self.seed, *draw]), 16) % 2**31

    def budget(self, prompt: Sequence[int], context_length: int | None) -> int:
        """The most tokens that a reply may have."""
        if context_length is None:
            return self.max_new_tokens
        return min(self.max_new_tokens, context_length - len(prompt))


class Engine(Record):
    """The back end that generates replies. A setting that the back end would ignore raises `ValueError`.

    The flags of a server begin with --server, so that a command can also have those of a judge's `Endpoint`.
    """

    backend: Literal["transformers", "server", "vllm", "chat"] = setting(
        "transformers",
        "Back end that runs the model: transformers (in this process), server (a completions server that is "
        "already running), vllm (a vLLM server that the toolkit starts) or chat (a chat API).",
        "KIND",
    )
    batch_size: int | None = setting(
        None,
        f"Batch size of the transformers back end. Default: {BATCH_SIZE}, "
        f"or up to {LARGEST_CPU_BATCH} short rollouts on a CPU.",
        ge=1,
    )
    dtype: Literal["float32", "bfloat16", "float16", "nf4"] | None = setting(
        None,
        "Precision of the weights. nf4 holds them in 4 bits, as QLoRA does, on the transformers back end. "
        "Default: bfloat16 where the hardware is fast at it, else float32.",
    )
    # It may hold a key: store `settings()`, never a dump.
    base_url: str | None = setting(
        None,
        "URL of the server or chat API that runs the model, such as http://localhost:8000/v1. "
        "Default: for chat, $OPENAI_BASE_URL or else OpenAI's.",
        "URL",
        "--server-url",
        secret=True,
    )
    api_key_env: str | None = setting(
        None,
        "Environment variable that holds that server's API key.",
        "NAME",
        "--server-key-env",
        secret=True,
    )
    served_model: str | dict[Name, str] | None = setting(
        None,
        "Name under which the server knows a model, if it differs from the one you gave.",
        "[MODEL=]NAME",
    )
    concurrency: int | None = setting(
        None,
        "Number of requests that the model's server is sent at once. "
        "Default: {server} for server, {vllm} per replica for vllm, {chat} for chat.".format(**_CONCURRENCY),
        "N",
        "--server-concurrency",
        ge=1,
    )
    timeout: float | None = setting(
        None,
        f"Time limit for one reply from the model's server. Default: {_TIMEOUT:g}.",
        "SECONDS",
        "--server-timeout",
        gt=0,
        allow_inf_nan=False,
    )
    retries: int | None = setting(
        None,
        f"Number of retries after a 429, a 5xx or a timeout of that server. Default: {Endpoint.retries}.",
        "N",
        "--server-retries",
        ge=0,
    )
    parameters: dict[str, JsonValue] = setting(
        {},
        "Extra field of each chat request, such as reasoning_effort=low. A value of null leaves out a field "
        "that would be sent, such as temperature.",
        "NAME=VALUE",
        "--chat-param",
    )
    tensor_parallel: int | None = setting(None, "Number of GPUs for each vLLM replica.", ge=1)
    data_parallel: int | None = setting(None, "Number of vLLM replicas.", ge=1)
    vllm_executable: Name | None = setting(
        None, "Path of the vllm program, if it is installed in another environment.", "PATH"
    )
    vllm_arguments: Names = setting(
        (), "Extra arguments for `vllm serve`, as one quoted string.", "'ARGS'", "--vllm-args"
    )

    @model_validator(mode="after")
    def _check(self) -> Self:
        for name, value in self:
            if name not in ("backend", *USED_BY[self.backend]) and value not in (None, (), {}):
                users = " or ".join(backend for backend, used in USED_BY.items() if name in used)
                raise ValueError(f"{name} does nothing with the {self.backend} back end, only with {users}")
        if self.dtype == "nf4" and self.backend != "transformers":
            raise ValueError("dtype nf4 works only with the transformers back end")
        if self.backend == "server" and not self.base_url:
            raise ValueError("the server back end needs base_url, such as http://localhost:8000/v1")
        given = [name for name in sorted(_SAMPLING_FIELDS) if self.parameters.get(name) is not None]
        if given:
            raise ValueError(f"{given[0]} belongs among the sampling settings, not the parameters")
        if _among(self.vllm_arguments, ["--hf-token"]):
            raise ValueError("vllm_arguments are logged and stored: set HF_TOKEN in place of --hf-token")
        ours = _among(self.vllm_arguments, _OUR_VLLM_FLAGS)
        if ours:
            raise ValueError(f"vllm_arguments cannot have {min(ours)}, which the toolkit decides")
        return self

    def endpoint(self, model: str, base_url: str | None = None) -> Endpoint:
        return Endpoint(
            model,
            base_url or self.base_url,
            self.api_key_env,
            concurrency=self.concurrency or _CONCURRENCY[self.backend] * (self.data_parallel or 1),
            timeout=self.timeout or _TIMEOUT,
            retries=Endpoint.retries if self.retries is None else self.retries,
            parameters=self.parameters,
        )

    def settings(self) -> dict[str, Any]:
        """The settings that a manifest may record, which never include an API key."""
        settings = self.model_dump(mode="json", exclude_defaults=True, exclude={"base_url", "api_key_env"})
        return settings | ({"base_url": self.endpoint("any").url} if self.base_url else {})

    @property
    def unsent_sampling(self) -> list[str]:
        """The sampling settings that `parameters` leaves out of chat requests."""
        return [name for name in ("temperature", "top_p", "seed") if name in self.parameters]

    @property
    def shaping_arguments(self) -> list[str]:
        """The `vllm_arguments` that may change outputs: all but those known to affect only speed."""
        shaping, flag = [], None
        for word in self.vllm_arguments:
            flag = _flag(word) or flag
            if flag not in _VLLM_TUNING:
                shaping.append(word)
        return shaping


def _among(words: Collection[str], flags: Collection[str]) -> list[str]:
    """Which of `flags` the words name, in full or by a prefix, which vLLM accepts too."""
    named = tuple(filter(None, map(_flag, words)))
    return [flag for flag in flags if flag.startswith(named)]


def _flag(word: str) -> str | None:
    """The flag that a word sets as vLLM reads it, so `--a_b.c=1` gives `--a-b`. None for a value."""
    return word.partition("=")[0].partition(".")[0].replace("_", "-") if word.startswith("-") else None
