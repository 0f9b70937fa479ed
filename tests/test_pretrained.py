"""The GPT-2 of the notebook agrees with the `transformers` library, on the real weights."""

from pathlib import Path

import nbformat
import numpy as np
import pytest
import torch
import transformers

NOTEBOOK = Path(__file__).parent.parent / "notebooks" / "04_pretrained_gpt2.ipynb"
REPOSITORY = "distilbert/distilgpt2"
PROMPT = "She opened the"
LENGTH = 5


@pytest.fixture(scope="module")
def reference():
    """The tokens of a greedy text, the text, and the logits at each of its positions."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(REPOSITORY)
    model = transformers.AutoModelForCausalLM.from_pretrained(REPOSITORY, dtype=torch.float32)
    prompt = tokenizer(PROMPT, return_tensors="pt")
    tokens = model.generate(**prompt, max_new_tokens=LENGTH, do_sample=False)
    with torch.no_grad():
        return tokens[0].tolist(), tokenizer.decode(tokens[0]), model(tokens).logits[0].numpy()


def test_logits_and_greedy_text_are_those_of_transformers(backend, reference):
    names = {}
    for cell in nbformat.read(NOTEBOOK, as_version=4).cells:
        if "model" in cell.metadata.get("tags", []):
            exec(cell.source, names)
    assert {weight._storage.place.backend.name for weight in names["weights"].values()} == {backend}
    tokens, text, logits = reference

    # Several tokens into an empty cache, several after those, and then one alone.
    cache = names["new_cache"](len(tokens))
    for start, end in (0, 4), (4, len(tokens) - 1), (len(tokens) - 1, len(tokens)):
        ours = names["gpt2"](tokens[start:end], cache, start).numpy()
        np.testing.assert_allclose(ours, logits[start:end], rtol=0, atol=1e-3)
    assert names["generate"](PROMPT, LENGTH) == text
