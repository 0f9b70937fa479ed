"""Weights and data that are the same under both libraries, whose generators differ."""

import zlib

import numpy as np
import torch


def draw(key, *shape):
    values = np.random.default_rng(zlib.crc32(key.encode())).standard_normal(shape, np.float32)
    return torch.tensor(values)


def fill(model):
    with torch.no_grad():
        for key, weight in model.named_parameters():
            is_gain = weight.ndim == 1 and key.endswith("weight")
            weight.copy_(draw(key, *weight.shape) * 0.2 + is_gain)
    return model


def differentiate(model, output):
    """`output`, and the gradients as one array, since some are zero but for rounding."""
    (output * draw("direction", *output.shape).to(output.device)).sum().backward()
    gradients = {key: p.grad for key, p in model.named_parameters() if p.grad is not None}
    return [output, list(gradients), torch.cat([g.flatten() for g in gradients.values()])]


def make_llama(layers=2):
    from transformers import LlamaConfig, LlamaForCausalLM

    sizes = {"hidden_size": 32, "intermediate_size": 48, "vocab_size": 99}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2}
    config = LlamaConfig(num_hidden_layers=layers, tie_word_embeddings=True, **sizes, **heads)
    return fill(LlamaForCausalLM(config))


def make_ids(*shape):
    return torch.tensor(np.random.default_rng(0).integers(3, 99, shape))
