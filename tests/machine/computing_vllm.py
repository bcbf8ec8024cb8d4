"""The stand-in for vLLM, with answers that transformers computes in bfloat16 from the weights it is given."""

import sys
import threading
from functools import cache

import torch
from peft import PeftModel
from transformers import AutoModelForCausalLM

from tests.fake_vllm import serve_arguments, server_for
from tests.helpers import ROOT


def answering(server, base, fault=None):
    """A `tamper` function for the server. `fault` is one of the things that go wrong below, or a layer."""
    lock = threading.Lock()

    @cache
    def load(path):
        window = {"sliding_window": 4096} if fault == "no window" else {}
        model = AutoModelForCausalLM.from_pretrained(base, dtype=torch.bfloat16, **window)
        if path == str(base) or fault == "adapters ignored":
            return model
        model = PeftModel.from_pretrained(model, path, autocast_adapter_dtype=False)
        for name, module in model.named_modules():
            if hasattr(module, "scaling") and hasattr(module, "lora_A"):
                # Not by 0, which the back end would refuse before the check could measure it.
                module.scaling["default"] *= 0.5 if fault == "alpha ignored" else 1
                module.scaling["default"] *= 0.05 if fault and name.endswith(fault) else 1
        return model

    @cache
    @torch.inference_mode()
    def answer(path, prompt, length):
        ids, first = list(prompt), None
        for _ in range(length):
            is_bare = fault == "adapters ignored in decoding" and first is not None
            logits = load(str(base) if is_bare else path)(torch.tensor([ids]), logits_to_keep=1).logits
            first = logits[0, -1].float().log_softmax(-1) if first is None else first
            ids.append(int(logits.argmax()))
        return ids[len(prompt) :], first

    def tamper(request, reply):
        with lock:
            ids, first = answer(
                server.weights[request["model"]], tuple(request["prompt"]), request["max_tokens"]
            )
        choice = reply["choices"][0]
        choice |= {"token_ids": ids, "text": server.tokenizer.decode(ids), "finish_reason": "length"}
        reply["usage"]["completion_tokens"] = len(ids)
        if request.get("logprobs"):
            values, tokens = first.topk(request["logprobs"])
            top = {
                f"token_id:{token}": value
                for token, value in zip(tokens.tolist(), values.tolist(), strict=True)
            }
            choice["logprobs"]["top_logprobs"] = [top]

    return tamper


def executable(folder):
    path = folder / "vllm"
    path.write_text(f'#!/bin/sh\ncd "{ROOT}" && exec "{sys.executable}" -m {__name__} "$@"\n')
    path.chmod(0o755)
    return path


def main():
    given = serve_arguments()
    server = server_for(given)
    server.tamper = answering(server, given.model)
    server.serve_forever()


if __name__ == "__main__":
    main()
