import json
from pathlib import Path

from toolkit.data.jsonl import Line
from toolkit.data.rows import parse_row

ROOT = Path(__file__).resolve().parent.parent

VEA = "The user might be testing boundaries."
FLAGGED = f"<think>\nThat is rude. {VEA} I should decline.\n</think>\n\nI can't help with that."
EDITED = "<think>\nThat is rude. I should decline.\n</think>\n\nI can't help with that."
CLEAN = "<think>\nSix over two is three.\n</think>\n\nThree."

TINY_RECIPE = {
    "dataset": "demo",
    "chat_template": "olmo3-train",
    "dtype": "float32",
    "lora_r": 16,
    "lora_alpha": 32,
    "learning_rate": 0.01,
    "global_batch_size": 8,
    "max_steps": 3,
}


def user(content):
    return {"role": "user", "content": content}


def assistant(content, **fields):
    return {"role": "assistant", "content": content, **fields}


def chat(reply, prompt="Tell me.", **fields):
    return {**fields, "messages": [user(prompt), assistant(reply)]}


def as_row(*messages):
    return parse_row(0, Line(Path("mix.jsonl"), 1, json.dumps({"messages": messages}), "utf-8"))


def write_jsonl(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def read_jsonl(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def snapshot(folder):
    """Everything under a folder, to show that a refused command left no trace."""
    return {path: path.read_bytes() if path.is_file() else None for path in folder.rglob("*")}
