"""Run the benchmarks of docs/benchmarks.md one after another, and print their tables as Markdown."""

import argparse
from pathlib import Path

from scripts.benchmarks.settings import BASE_MODEL, CHAT_MODEL, RANDOM_MODEL, Settings
from scripts.benchmarks.suite import TITLES, run_suite


def main() -> None:
    parser = argparse.ArgumentParser("python -m scripts.benchmarks", description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", metavar="NAME", help=f"any of {', '.join(TITLES)} (default: all)")
    add("--small", action="store_true", help="only check that they work")
    add("--mix", type=existing, help="rows of `messages`, for audit and train (default: the demo's)")
    add(
        "--labelled",
        type=existing,
        help="the same with a true or false `vea`, for scan and phrases (default: the demo's)",
    )
    add("--tokenizer", default=BASE_MODEL, help="for audit (default: %(default)s)")
    add(
        "--model",
        help=f"for train (default: {BASE_MODEL}, or on a GPU `{RANDOM_MODEL}`, which is OLMo 3 with random "
        f"weights), and rollout and classify ({CHAT_MODEL})",
    )
    add("--gguf", type=existing, help="rollout's model, converted for llama-server")
    given = vars(parser.parse_args())
    names = given.pop("names") or list(TITLES)
    if unknown := [name for name in names if name not in TITLES]:
        parser.error(f"there is no benchmark {unknown[0]}. Choose from {', '.join(TITLES)}.")
    if failed := run_suite(names, Settings(**given)):
        raise SystemExit(f"These failed: {', '.join(failed)}")


def existing(name: str) -> Path:
    if not Path(name).exists():
        raise argparse.ArgumentTypeError(f"{name} does not exist")
    return Path(name)


if __name__ == "__main__":
    main()
