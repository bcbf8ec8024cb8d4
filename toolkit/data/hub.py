"""Data sets on the Hugging Face Hub: which files they are, at one commit, and streaming those."""

from collections.abc import Iterator
from contextlib import contextmanager
from posixpath import commonpath, dirname, relpath
from typing import Any
from unittest.mock import patch

import httpx2
from huggingface_hub import HfApi, HfFileSystem
from huggingface_hub.errors import GatedRepoError, RepositoryNotFoundError, RevisionNotFoundError

from toolkit.data.shards import HUB_PREFIX, Shard, is_data_file
from toolkit.errors import InputError, first_line

_GATED = "is a gated data set", "Accept its terms on its Hub page, and log in with `hf auth login`."


def hub_shards(name: str, subset: str | None, split: str | None) -> tuple[list[Shard], str]:
    """The shards of `org/name[@revision]`, and the commit to which they are pinned."""
    repository, _, revision = name.removeprefix(HUB_PREFIX).partition("@")
    with _explaining(name):
        info = HfApi().dataset_info(repository, revision=revision or None, files_metadata=True)
        splits = _splits(name, repository, str(info.sha), subset)
    split = split or ("train" if len(splits) > 1 else next(iter(splits)))
    if split not in splits:
        raise InputError(name, f"has no split {split!r}", f"Pass --split with one of: {', '.join(splits)}.")

    # Each address is the prefix, the repository, "@", the commit, and the path within the repository.
    paths = sorted(str(address).partition("@")[2].partition("/")[2] for address in splits[split])
    if other := next((path for path in paths if not is_data_file(path)), None):
        raise InputError(
            name, f"is stored as {other}", "Download it, and convert it to JSON Lines or Parquet."
        )
    sizes = {file.rfilename: file.size for file in info.siblings or ()}
    root = commonpath([dirname(path) for path in paths]) or "."
    prefix = f"{HUB_PREFIX}{repository}@{info.sha}"
    shards = [Shard(relpath(path, root), f"{prefix}/{path}", sizes.get(path) or 0) for path in paths]
    return shards, str(info.sha)


@contextmanager
def open_hub_file(address: str) -> Iterator[Any]:
    with _explaining(address), HfFileSystem().open(address, "rb", block_size=16 * 2**20) as file:
        yield file


def _splits(name: str, repository: str, commit: str, subset: str | None) -> dict[str, list[str]]:
    """`datasets` knows how a card or the file names define splits. It reads no rows here."""
    import datasets

    # Left alone, it would report the download to one further host and ask another for row counts.
    quiet = patch.multiple(datasets.config, HF_UPDATE_DOWNLOAD_COUNTS=False, USE_PARQUET_EXPORT=False)
    try:
        with quiet:
            builder = datasets.load_dataset_builder(HUB_PREFIX + repository, subset, revision=commit)
    except (ValueError, RuntimeError, FileNotFoundError) as error:
        if "is a gated dataset" in str(error):  # `datasets` has no class for this
            raise InputError(name, *_GATED) from None
        cause = f"cannot be resolved to files ({' '.join(str(error).split())[:300]})"
        raise InputError(name, cause, "Pick a subset with --subset, or download the files.") from None
    return dict(builder.config.data_files)


@contextmanager
def _explaining(name: str) -> Iterator[None]:
    try:
        yield
    except GatedRepoError:
        raise InputError(name, *_GATED) from None
    except RevisionNotFoundError:
        raise InputError(
            name, "names a revision that the data set lacks", "Check the part after @."
        ) from None
    except RepositoryNotFoundError:
        remedy = "Check the name; for a private data set, log in with `hf auth login`."
        raise InputError(name, "is neither a file here nor a data set on the Hub", remedy) from None
    except (httpx2.HTTPError, ConnectionError) as error:
        cause = f"is no file here, and the Hub did not deliver it ({first_line(error)})"
        raise InputError(name, cause, "Check the name and the connection, and run again.") from None
