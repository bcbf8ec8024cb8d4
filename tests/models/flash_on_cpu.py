"""FlashAttention's interface in plain PyTorch. `test_attention.py` installs it as the Hub's kernel."""

from itertools import pairwise

import torch

calls = []


def flash_attn_func(q, k, v, dropout_p=0.0, softmax_scale=None, causal=False, window_size=(-1, -1)):
    """Tensors are (rows, tokens, heads, width). The last query lines up with the last key."""
    calls.append(window_size)
    behind = torch.arange(k.shape[1] - q.shape[1], k.shape[1])[:, None] - torch.arange(k.shape[1])
    is_seen = (behind >= 0) | (not causal)
    if window_size[0] >= 0:
        is_seen &= behind <= window_size[0]
    q, k, v = (each.transpose(1, 2) for each in (q, k, v))
    attend = torch.nn.functional.scaled_dot_product_attention
    return attend(q, k, v, is_seen, scale=softmax_scale, enable_gqa=True).transpose(1, 2)


def flash_attn_varlen_func(
    q, k, v, cu_seqlens_q, cu_seqlens_k, max_seqlen_q, max_seqlen_k,
    dropout_p=0.0, softmax_scale=None, causal=False, window_size=(-1, -1),
):  # fmt: skip
    rows = zip(pairwise(cu_seqlens_q.tolist()), pairwise(cu_seqlens_k.tolist()), strict=True)
    options = dropout_p, softmax_scale, causal, window_size
    return torch.cat(
        [flash_attn_func(q[None, a:b], k[None, c:d], v[None, c:d], *options)[0] for (a, b), (c, d) in rows]
    )


def flash_attn_with_kvcache(q):
    raise NotImplementedError("only continuous batching calls it")
