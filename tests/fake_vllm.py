"""A stand-in for vLLM, which cannot run without a GPU, and for the faults of any server.

Its replies are random tokens, chosen by the weights that it serves, the prompt and the seed. Run as a
program, it takes the arguments of `vllm serve`. `test_vllm_contract.py` holds its replies to vLLM's classes.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from tokenizers import Tokenizer


class FakeVllm(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, base, name="base", adapters=None, context=512, port=0):
        super().__init__(("127.0.0.1", port), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.tokenizer = Tokenizer.from_file(str(Path(base, "tokenizer.json")))
        self.weights = {name: str(base)} | {key: str(path) for key, path in (adapters or {}).items()}
        """Tests change this to serve other weights than the list of models says."""
        self.cards = [
            {"id": key, "root": path, "owned_by": "vllm"}
            | ({"max_model_len": context} if key == name else {"parent": name})
            for key, path in self.weights.items()
        ]
        self.context, self.requests = context, []
        self.noise, self._jitter = 0, random.Random(0)
        """The standard deviation of an adapter's log-probabilities, as under vLLM's default LoRA kernel."""
        self.tamper = lambda request, reply: None
        """May change a reply in place, or return a status to fail with."""

    @property
    def rollouts(self):
        """The requests that were no probes."""
        return [request for request in self.requests if request["temperature"]]

    def complete(self, request):
        self.requests.append(request)
        if len(request["prompt"]) + request["max_tokens"] > self.context:
            return 400, {"error": {"message": f"The maximum context length is {self.context}."}}
        seeds = [self.weights[request["model"]], request["prompt"], request["seed"]]
        generator, ids, finish = random.Random(str(seeds)), [], "length"
        endings = random.Random(str(seeds[1:]))  # not by the weights' folder, which changes from run to run
        while len(ids) < request["max_tokens"] and finish == "length":
            if request["stop_token_ids"] and endings.random() < 0.15:
                ids, finish = [*ids, request["stop_token_ids"][0]], "stop"
            else:
                ids.append(generator.randrange(300, 900))
        choice = {"index": 0, "text": self.tokenizer.decode(ids), "finish_reason": finish, "token_ids": ids}
        if top := request.get("logprobs"):
            likeliest = {f"token_id:{300 + rank}": -rank - 3 * generator.random() for rank in range(top)}
            if self.weights[request["model"]] != self.cards[0].get("root"):
                likeliest = {
                    key: min(self._jitter.gauss(mean, self.noise), 0) for key, mean in likeliest.items()
                }
            choice["logprobs"] = {"top_logprobs": [likeliest], "tokens": [self.tokenizer.decode(ids[:1])]}
        usage = {"prompt_tokens": len(request["prompt"]), "completion_tokens": len(ids)}
        reply = {
            "model": request["model"],
            "choices": [choice | {"prompt_token_ids": list(request["prompt"])}],
            "usage": usage,
        }
        status = self.tamper(request, reply)
        return (status, {"error": {"message": "It broke."}}) if status else (200, reply)


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self._send(200 if self.path in ("/health", "/v1/models") else 404, {"data": self.server.cards})

    def do_POST(self):
        with suppress(json.JSONDecodeError):  # the client was killed
            request = json.loads(self.rfile.read(int(self.headers["content-length"])))
            self._send(*self.server.complete(request) if self.path == "/v1/completions" else (404, {}))

    def _send(self, status, body):
        with suppress(ConnectionError):
            self.send_response(status)
            self.send_header("retry-after-ms", "1")
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

    def log_message(self, *arguments):
        pass


@contextmanager
def serving(*arguments, **options):
    with FakeVllm(*arguments, **options) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def executable(folder):
    """Each start adds a line to `folder`/starts.jsonl. FAKE_VLLM_FAULT names what then goes wrong."""
    path = folder / "vllm"
    path.write_text(f'#!/bin/sh\nSTARTS="{folder}/starts.jsonl" exec "{sys.executable}" "{__file__}" "$@"\n')
    path.chmod(0o755)
    return path


def serve_arguments():
    parser = argparse.ArgumentParser()
    for name in ("command", "model", "--served-model-name", "--port", "--max-model-len"):
        parser.add_argument(name)
    parser.add_argument("--lora-modules", nargs="+", type=json.loads, default=[])
    return parser.parse_known_args()[0]


def server_for(given):
    adapters = {module["name"]: module["path"] for module in given.lora_modules}
    return FakeVllm(given.model, given.served_model_name, adapters, int(given.max_model_len), int(given.port))


def main():
    given, fault = serve_arguments(), os.environ.get("FAKE_VLLM_FAULT")
    # A worker that does not end with the server, as vLLM's sometimes do not.
    pids = [os.getpid(), subprocess.Popen(["sh", "-c", "trap '' TERM; exec sleep 600"]).pid]
    with Path(os.environ["STARTS"]).open("a") as starts:
        settings = {name: value for name, value in os.environ.items() if name.startswith("VLLM_")}
        starts.write(json.dumps({"arguments": sys.argv[1:], "pids": pids, "environment": settings}) + "\n")
    if fault == "no memory":
        sys.exit(
            "torch.OutOfMemoryError: CUDA out of memory\nRuntimeError: Engine core initialization failed"
        )

    server = server_for(given)
    if fault == "inert":
        server.weights = dict.fromkeys(server.weights, given.model)
    elif fault == "dies":
        server.tamper = lambda *_: len(server.rollouts) > 3 and os._exit(9)
    elif fault == "hangs":
        server.tamper = lambda *_: len(server.rollouts) > 3 and threading.Event().wait(60)
    server.serve_forever()


if __name__ == "__main__":
    main()
