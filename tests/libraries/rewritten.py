"""A program for `test_rewrites.py`: transformers' norms and rotations become single primitives."""

from collections import Counter
from itertools import product
from unittest.mock import patch

import torch
import transformers

from mpsarray.backends.mlx import graphs
from tests.libraries.programs._weights import fill, make_ids

NORMS = {"Llama": 3, "Qwen2": 3, "Qwen3": 5}
SIZES = {"hidden_size": 32, "intermediate_size": 48, "vocab_size": 99, "num_hidden_layers": 1}
HEADS = {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 8}


@torch.no_grad()
def check(family, dtype, shape):
    config = getattr(transformers, f"{family}Config")(**SIZES, **HEADS)
    model = fill(transformers.AutoModelForCausalLM.from_config(config)).to("mps", dtype).eval()
    ids, compiled = make_ids(*shape).to("mps"), torch.compile(model.forward)
    with patch.object(graphs, "build", wraps=graphs.build) as build:
        *_, got, wanted = [f(ids, use_cache=False).logits for f in (*[compiled] * 3, model)]
    values = graphs._sort(*build.call_args.args)
    found, case = Counter(value.name for value in values), (family, dtype, shape)
    norms = [value for value in values if value.name == "layer_norm"]
    assert (len(norms), found["rotate_halves"]) == (NORMS[family], 2), (case, found)
    assert all(norm.args[1] and norm.dtype.size == dtype.itemsize for norm in norms), case
    assert not found["mean"] + found["neg"], (case, found)
    assert (got - wanted).abs().max() <= 8 * torch.finfo(dtype).eps * wanted.abs().max(), case


if __name__ == "__main__":
    for case in product(NORMS, [torch.float32, torch.float16, torch.bfloat16], [(1, 1), (2, 5)]):
        check(*case)
    print("done")
