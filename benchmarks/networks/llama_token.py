"""Times a token of transformers' own 30-layer Llama at toy width, with a static cache.

transformers binds to one `torch`, so each library runs this in a process of its own. For each line
of input, "eager" or "compiled", it prints the CPU seconds of one token.
"""

import sys
import time
from contextlib import ExitStack
from unittest import mock

import torch
from transformers import LlamaConfig, LlamaForCausalLM, StaticCache

CALLS = 4


@torch.no_grad()
def serve(device: str) -> None:
    sizes = {"hidden_size": 36, "intermediate_size": 16, "vocab_size": 32, "num_hidden_layers": 30}
    config = LlamaConfig(num_attention_heads=9, num_key_value_heads=3, **sizes)
    model = LlamaForCausalLM(config).to(device).eval()
    ways = {"eager": model.forward}
    if device != "cpu":
        ways["compiled"] = torch.compile(model.forward)
    token = torch.ones(1, 1, dtype=torch.long, device=device)
    for line in sys.stdin:
        forward, cache, times = ways[line.strip()], StaticCache(config, 16), []
        model(token, cache=cache)
        for _ in range(2):  # The first round warms up.
            start = time.thread_time()
            for _ in range(CALLS):
                forward(token, cache=cache)
            times.append((time.thread_time() - start) / CALLS)
        print(times[-1], flush=True)
    if "compiled" in ways and ways["compiled"].explain() != "replayed":
        sys.exit(ways["compiled"].explain())


if __name__ == "__main__":
    torch.set_num_threads(1)
    with ExitStack() as stack:
        if is_ours := "mpsarray" in sys.modules:
            stack.enter_context(mock.patch("mlx.core.async_eval", lambda *arrays: None))
            stack.enter_context(mock.patch("mpsarray.backends.mlx.fusion.COMPILES", True))
        serve("mps" if is_ours else "cpu")
