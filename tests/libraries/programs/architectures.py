"""transformers: tiny architectures with random weights"""

import torch
import transformers
from transformers import AutoConfig

from tests.libraries.programs._weights import differentiate, draw, fill, make_ids

CASES = {
    "decoder": """apertus arcee biogpt bloom codegen cohere cohere2 ctrl deepseek_v3 diffllama
        ernie4_5 exaone4 falcon gemma gemma2 gemma3_text glm glm4 gpt2 gpt_bigcode gpt_neox gpt_oss
        gptj granite granitemoe helium jamba lfm2 llama mamba mistral mixtral mpt nemotron olmo
        olmo2 olmoe opt persimmon phi phi3 phimoe qwen2 qwen2_moe qwen3 qwen3_moe smollm3 stablelm
        starcoder2 xglm""",
    "encoder": """albert bert big_bird convbert deberta deberta-v2 distilbert electra ernie esm
        mobilebert modernbert mpnet nystromformer roberta roformer xlm-roberta""",
    "translator": "bart blenderbot longt5 m2m_100 marian mbart mt5 pegasus t5 umt5",
    "vision": "beit convnext convnextv2 dinov2 poolformer regnet resnet swin swinv2 vit",
    "audio": "data2vec-audio hubert wav2vec2 wavlm",
}
TOLERANCES = {"decoder": 5e-4, "encoder": 5e-4, "translator": 5e-4, "vision": 5e-4, "audio": 5e-4}

_SIZES = {
    32: "hidden_size d_model n_embd dim embedding_size true_hidden_size intra_bottleneck_size "
    "word_embed_proj_dim pooler_hidden_size",
    48: "intermediate_size d_ff dff ffn_dim hidden_dim encoder_ffn_dim decoder_ffn_dim",
    16: "moe_intermediate_size shared_expert_intermediate_size kv_lora_rank q_lora_rank",
    8: "head_dim d_kv v_head_dim patch_size",
    4: "num_attention_heads encoder_attention_heads decoder_attention_heads num_experts "
    "num_local_experts n_routed_experts rotary_dim sliding_window",
    2: "num_hidden_layers encoder_layers decoder_layers num_decoder_layers num_key_value_heads "
    "num_experts_per_tok",
    99: "vocab_size decoder_vocab_size",
    64: "max_position_embeddings",
    1: "bos_token_id decoder_start_token_id",
    0: "pad_token_id",
}
_STAGES = {"depths": [1, 1], "hidden_sizes": [8, 16], "num_stages": 2}
_SWIN = {"depths": [2, 1], "num_heads": [2, 2], "embed_dim": 8, "patch_size": 2, "window_size": 4}
_SPEECH = {"conv_dim": [8, 8], "conv_stride": [4, 2], "conv_kernel": [8, 3]}
_SPEECH |= {"num_conv_pos_embeddings": 4, "num_conv_pos_embedding_groups": 2}
_OPTIONS = {
    **dict.fromkeys(("convnext", "convnextv2", "regnet", "resnet"), _STAGES),
    **dict.fromkeys(CASES["audio"].split(), _SPEECH),
    "swin": _SWIN,
    "swinv2": _SWIN,
    "poolformer": {"depths": [1] * 4, "hidden_sizes": [8] * 4},
    "big_bird": {"attention_type": "original_full"},
    "deepseek_v3": {"qk_rope_head_dim": 8, "qk_nope_head_dim": 8, "num_key_value_heads": 4}
    | {"n_group": 2, "topk_group": 1, "first_k_dense_replace": 1},
    "jamba": {"attn_layer_period": 2, "attn_layer_offset": 1, "use_mamba_kernels": False},
    "t5": {"decoder_start_token_id": 1},
    "lfm2": {"layer_types": ["conv", "full_attention"]},
}


def build(auto, name, device):
    """A tiny model with weights from NumPy, since the two libraries' generators differ."""
    default = AutoConfig.for_model(name)
    options = {
        default.attribute_map.get(key, key): size
        for size, keys in _SIZES.items()
        for key in keys.split()
        if default.attribute_map.get(key, key) in vars(default)
    }
    options |= {"image_size": 32} if "image_size" in vars(default) else {}
    options |= {"eos_token_id": 2} if getattr(default, "eos_token_id", None) else {}
    model = auto.from_config(AutoConfig.for_model(name, **options | _OPTIONS.get(name, {})))
    return fill(model).to(device).eval()


def make_text(device):
    ids = make_ids(2, 7).to(device)
    mask = torch.tensor([[1] * 7, [0, 0] + [1] * 5], device=device)
    return {"input_ids": ids * mask, "attention_mask": mask}


def decode(model, text):
    options = {"output_logits": True, "return_dict_in_generate": True, "use_cache": True}
    result = model.generate(**text, min_new_tokens=3, max_new_tokens=3, do_sample=False, **options)
    return [result.sequences, torch.stack(result.logits)]


def job_decoder(device, folder, name):
    """Decoders: logits, gradients and cached decoding of a padded batch."""
    model, text = build(transformers.AutoModelForCausalLM, name, device), make_text(device)
    logits = model(**text).logits * text["attention_mask"][..., None]
    return differentiate(model, logits) + decode(model, text)


def job_encoder(device, folder, name):
    """Encoders: logits and gradients."""
    model, text = build(transformers.AutoModelForMaskedLM, name, device), make_text(device)
    return differentiate(model, model(**text).logits * text["attention_mask"][..., None])


def job_translator(device, folder, name):
    """Encoder-decoders: logits, gradients and cached decoding."""
    model, text = build(transformers.AutoModelForSeq2SeqLM, name, device), make_text(device)
    logits = model(**text, decoder_input_ids=text["input_ids"][:, 2:]).logits
    return differentiate(model, logits) + decode(model, text)


def job_vision(device, folder, name):
    """Image classifiers: logits and gradients."""
    model = build(transformers.AutoModelForImageClassification, name, device)
    return differentiate(model, model(draw("image", 2, 3, 32, 32).to(device)).logits)


def job_audio(device, folder, name):
    """Speech encoders: logits, the CTC loss and gradients."""
    model = build(transformers.AutoModelForCTC, name, device)
    result = model(draw("sound", 2, 200).to(device), labels=make_ids(2, 4).to(device))
    return [result.logits, differentiate(model, result.loss[None])]
