"""transformers, sentence-transformers and timm: published models"""

import numpy as np
import torch
from PIL import Image
from transformers import AutoModelForCausalLM, AutoModelForSeq2SeqLM, AutoTokenizer, pipeline

from tests.libraries.programs._weights import draw

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
# T5's score is a small difference of large logits, so rounding is a large share of it.
TOLERANCES = {"t5": 1e-3, "whisper": 1e-3, "vit": 1e-3}


def make_picture():
    y, x = np.mgrid[:200, :260]
    return Image.fromarray(np.stack([x % 256, y, (x // 20 + y // 20) % 2 * 255], -1).astype("u1"))


def job_smollm2(device, folder):
    """SmolLM2-135M-Instruct: `from_pretrained` with `device_map`, `generate` and `pipeline`."""
    model = AutoModelForCausalLM.from_pretrained(SMOLLM2, dtype=torch.float32, device_map=device)
    tokenizer = AutoTokenizer.from_pretrained(SMOLLM2)
    prompt = tokenizer("The capital of France is", return_tensors="pt").to(model.device)
    options = {"max_new_tokens": 4, "do_sample": False}
    result = model.generate(**prompt, **options, output_logits=True, return_dict_in_generate=True)
    chat = pipeline("text-generation", model, tokenizer=tokenizer, device=device)
    reply = chat([{"role": "user", "content": "Name a colour."}], **options)
    is_tied = model.lm_head.weight is model.model.embed_tokens.weight
    return [result.sequences, result.logits, reply, is_tied, model.device.type == device]


def job_whisper(device, folder):
    """Whisper tiny: the speech recognition `pipeline`."""
    listen = pipeline("automatic-speech-recognition", "openai/whisper-tiny", device=device)
    time = np.arange(16000, dtype=np.float32) / 16000
    sound, heard = np.sin(2000 * time * (1 + time)) * np.sin(9 * time) ** 2, []
    listen.model.proj_out.register_forward_hook(lambda _, args, out: heard.append(out.clone()))
    options = {"max_new_tokens": 3, "language": "en", "num_beams": 1}
    text = listen(sound, generate_kwargs=options)
    return [text, heard[:2]]  # On "mps", transformers runs one step ahead before it stops.


def job_t5(device, folder):
    """T5 small: translation by beam search."""
    model = AutoModelForSeq2SeqLM.from_pretrained("google-t5/t5-small").to(device)
    tokenizer = AutoTokenizer.from_pretrained("google-t5/t5-small")
    prompt = tokenizer("translate English to German: The house is old.", return_tensors="pt")
    options = {"num_beams": 2, "output_scores": True, "return_dict_in_generate": True}
    result = model.generate(**prompt.to(device), max_new_tokens=6, **options)
    return [tokenizer.batch_decode(result.sequences), result.sequences_scores]


def job_vit(device, folder):
    """ViT base: the image classification `pipeline`."""
    look = pipeline("image-classification", "google/vit-base-patch16-224", device=device)
    return look(make_picture(), top_k=3)


def job_sentences(device, folder):
    """sentence-transformers' all-MiniLM-L6-v2: `encode`, `similarity` and `save`."""
    from sentence_transformers import SentenceTransformer

    model = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2", device=device)
    vectors = model.encode(["A cat sleeps.", "The kitten is having a nap.", "Taxes rose."])
    model.save(str(folder / "model"), create_model_card=False)
    return [vectors, model.similarity(vectors, vectors)]


def load_sentences(folder):
    from sentence_transformers import SentenceTransformer

    model = SentenceTransformer(str(folder / "model"), device="cpu")
    return [model.encode("A cat sleeps."), [type(part).__name__ for part in model]]


def job_timm(device, folder):
    """timm's ResNet-18: its weights and its preprocessing, and a checkpoint."""
    import timm

    model = timm.create_model("resnet18.a1_in1k", pretrained=True).eval().to(device)
    prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    torch.save(model.cpu().state_dict(), folder / "model.pt")
    return model.to(device)(prepare(make_picture())[None].to(device))


def load_timm(folder):
    import timm

    model = timm.create_model("resnet18", checkpoint_path=folder / "model.pt").eval()
    return model(draw("image", 1, 3, 32, 32))
