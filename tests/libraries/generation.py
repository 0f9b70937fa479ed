"""A program for `test_generation.py`: transformers' `generate` with a static cache is replayed."""

import gc
import weakref

import torch

from tests.libraries.programs._weights import make_ids, make_llama

TOKENS = 12


def check(compiles_forward):
    model = make_llama().to("mps").eval()
    options = {"max_new_tokens": TOKENS, "min_new_tokens": TOKENS, "return_dict_in_generate": True}
    prompts = [make_ids(1, length).to("mps") for length in (7, 7, 5, 3, 6, 4, 9)]
    wanted = [model.generate(ids, **options).sequences.tolist() for ids in prompts]
    if compiles_forward:
        model.forward = torch.compile(model.forward)
    options |= {"cache_implementation": "static", "disable_compile": compiles_forward}
    counts = [0]
    for ids, sequences in zip(prompts, wanted, strict=True):
        result = model.generate(ids, **options)
        assert result.sequences.tolist() == sequences
        # On a GPU, `generate` compiles each step itself unless it is told not to.
        compiled = model.forward if compiles_forward else model._compiled_call
        counts.append(compiled.statistics.replays)
        assert counts[-1] - counts[-2] >= TOKENS - 5, (counts, compiled.explain())
        held = [
            weakref.ref(each) for each in (result.cache, result.cache.layers[0].keys._storage.array)
        ]
        del result
        gc.collect()
        assert [reference() for reference in held] == [None, None]


if __name__ == "__main__":
    check(compiles_forward=False)
    check(compiles_forward=True)
    print("done")
