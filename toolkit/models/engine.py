"""Which back end generates, and how it is reached or started."""

from collections.abc import Collection
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, JsonValue, model_validator

from toolkit.llm.endpoint import Endpoint
from toolkit.records import Record


def _as_text(value: object) -> object:
    return str(value) if isinstance(value, Path) else value


def as_tuple(value: object) -> object:
    return (value,) if isinstance(value, str | Path) else () if value is None else value


Name = Annotated[str, BeforeValidator(_as_text)]
"""A name or a path."""
Names = Annotated[tuple[Name, ...], BeforeValidator(as_tuple)]
"""Of which a single one needs no list around it."""

_REMOTE = ("concurrency", "timeout", "retries")
_USED_BY = {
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


class Engine(Record):
    """A setting that is None takes the back end's default. One that the back end would ignore is refused."""

    backend: Literal["transformers", "server", "vllm", "chat"] = "transformers"
    batch_size: int | None = Field(default=None, ge=1)
    dtype: Literal["float32", "bfloat16", "float16"] | None = None
    base_url: str | None = Field(default=None, repr=False)
    """It may hold a key: store `settings()`, never a dump."""
    api_key_env: str | None = Field(default=None, repr=False)
    served_model: str | dict[Name, str] | None = None
    """The server's name for the model, or for each of several."""
    concurrency: int | None = Field(default=None, ge=1)
    timeout: float | None = Field(default=None, gt=0, allow_inf_nan=False)
    retries: int | None = Field(default=None, ge=0)
    parameters: dict[str, JsonValue] = {}
    """Further fields of a chat request. None leaves out one that would be sent, such as `temperature`."""
    tensor_parallel: int | None = Field(default=None, ge=1)
    data_parallel: int | None = Field(default=None, ge=1)
    vllm_executable: Name | None = None
    vllm_arguments: Names = ()

    @model_validator(mode="after")
    def _check(self) -> Self:
        for name, value in self:
            if name not in ("backend", *_USED_BY[self.backend]) and value not in (None, (), {}):
                users = " or ".join(backend for backend, used in _USED_BY.items() if name in used)
                raise ValueError(f"{name} does nothing with the {self.backend} back end, only with {users}")
        if self.backend == "server" and not self.base_url:
            raise ValueError("the server back end needs base_url, such as http://localhost:8000/v1")
        if given := [name for name in sorted(_SAMPLING_FIELDS) if self.parameters.get(name) is not None]:
            raise ValueError(f"{given[0]} belongs among the sampling settings, not the parameters")
        if _among(self.vllm_arguments, ["--hf-token"]):
            raise ValueError("vllm_arguments are logged and stored: set HF_TOKEN in place of --hf-token")
        if ours := _among(self.vllm_arguments, _OUR_VLLM_FLAGS):
            raise ValueError(f"vllm_arguments cannot have {min(ours)}, which the toolkit decides")
        return self

    def endpoint(self, model: str, base_url: str | None = None) -> Endpoint:
        return Endpoint(
            model,
            base_url or self.base_url,
            self.api_key_env,
            concurrency=self.concurrency or _CONCURRENCY[self.backend] * (self.data_parallel or 1),
            timeout=self.timeout or 3600.0,  # one request is a whole rollout, and may first wait in a queue
            retries=6 if self.retries is None else self.retries,
            parameters=self.parameters,
        )

    def settings(self) -> dict[str, Any]:
        """What a manifest may record."""
        settings = self.model_dump(mode="json", exclude_defaults=True, exclude={"base_url", "api_key_env"})
        return settings | ({"base_url": self.endpoint("any").url} if self.base_url else {})

    @property
    def unsent_sampling(self) -> list[str]:
        """The sampling settings that `parameters` leaves out of chat requests."""
        return [name for name in ("temperature", "top_p", "seed") if name in self.parameters]

    @property
    def shaping_arguments(self) -> list[str]:
        """Of `vllm_arguments`, all but those known to change only the speed. Quantisation is among them."""
        shaping, flag = [], None
        for word in self.vllm_arguments:
            if (flag := _flag(word) or flag) not in _VLLM_TUNING:
                shaping.append(word)
        return shaping


def _among(words: Collection[str], flags: Collection[str]) -> list[str]:
    """Those of the flags that the words name, in full or by their start, which vLLM takes too."""
    named = tuple(filter(None, map(_flag, words)))
    return [flag for flag in flags if flag.startswith(named)]


def _flag(word: str) -> str | None:
    """As vLLM reads it: `--a_b.c=1` sets `--a-b`."""
    return word.partition("=")[0].partition(".")[0].replace("_", "-") if word.startswith("-") else None
