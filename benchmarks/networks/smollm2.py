"""Times whole `generate` calls of SmolLM2, with whichever `torch` this process has, or mlx-lm.

Its arguments are the runner ("transformers" or "mlx-lm"), the device, the precision (a dtype or
"4 bits"), the cache ("static" or "default"), and the tokens of the prompt and of the reply. It
prints the seconds of the best call, after two that warm up.
"""

import sys
import time

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"


def with_transformers(device: str, precision: str, cache: str, prompt: list[int], tokens: int):
    import torch
    from transformers import AutoModelForCausalLM

    dtype = getattr(torch, precision, torch.bfloat16)
    model = AutoModelForCausalLM.from_pretrained(NAME, dtype=dtype).to(device)
    if precision == "4 bits":
        torch.nn.quantize(model, bits=4, group_size=64)
    options = {"min_new_tokens": tokens, "max_new_tokens": tokens, "do_sample": False}
    if cache == "static":  # On a GPU `generate` then compiles. PyTorch is timed eagerly.
        options |= {"cache_implementation": cache, "disable_compile": "mpsarray" not in sys.modules}
    ids = torch.tensor([prompt], device=device)
    return lambda: model.generate(ids, attention_mask=torch.ones_like(ids), **options).tolist()


def with_mlx_lm(device: str, precision: str, cache: str, prompt: list[int], tokens: int):
    import mlx.core as mx
    import mlx.nn
    import mlx_lm
    from mlx_lm.generate import generate_step

    model, _ = mlx_lm.load(NAME)
    model.set_dtype(getattr(mx, precision, mx.bfloat16))
    if precision == "4 bits":
        mlx.nn.quantize(model, bits=4, group_size=64)
    return lambda: [token for token, _ in generate_step(mx.array(prompt), model, max_tokens=tokens)]


def main(runner: str, device: str, precision: str, cache: str, length: str, tokens: str) -> None:
    make = with_mlx_lm if runner == "mlx-lm" else with_transformers
    generate = make(device, precision, cache, [*range(100, 100 + int(length))], int(tokens))
    times = []
    for _ in range(4):
        start = time.perf_counter()
        generate()
        times.append(time.perf_counter() - start)
    print(min(times[2:]))


if __name__ == "__main__":
    main(*sys.argv[1:])
