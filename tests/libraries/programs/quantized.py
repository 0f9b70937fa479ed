"""Quantised models"""

import sys

import mlx.core as mx
import numpy as np
import peft
import torch

from tests.libraries.programs._weights import differentiate, fill, make_ids, make_llama

SETTINGS = ["mac"]


def _quantized_llama(device):
    """Under PyTorch, a model with the floats that MLX's codes stand for."""
    model = make_llama().to(device)
    if "mpsarray" in sys.modules:
        return torch.nn.quantize(model, 4, 32)
    for w in model.parameters():
        if w.shape[1:] == (32,):
            parts = mx.quantize(mx.array(w.numpy(force=True)), 32, 4, stream=mx.cpu)
            w.data = torch.tensor(np.array(mx.dequantize(*parts, 32, 4, stream=mx.cpu)))
    return model


def job_generate(device, folder):
    """A 4-bit Llama generates, with either cache"""
    model, ids = _quantized_llama(device), make_ids(1, 5).to(device)
    options = {"max_new_tokens": 8, "do_sample": False}
    return [model.generate(ids, cache_implementation=c, **options) for c in (None, "static")]


def job_lora(device, folder):
    """peft's LoRA has the right gradients on top of it"""
    model = peft.get_peft_model(_quantized_llama(device), peft.LoraConfig(r=2))
    fill(torch.nn.ParameterList([p for p in model.parameters() if p.requires_grad]))
    return differentiate(model, model(make_ids(2, 5).to(device)).logits)
