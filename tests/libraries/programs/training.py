"""transformers, peft, accelerate, safetensors, timm and diffusers: training and saving"""

import accelerate
import diffusers
import peft
import safetensors.torch
import timm.optim
import torch
import transformers
from transformers import AutoModelForCausalLM

from tests.libraries.programs._weights import differentiate, draw, fill, make_ids, make_llama

CASES = {
    "optimizer": "adabelief adamw adan lamb lion nadamw rmsproptf sgdw",
    "timm": "test_convnext test_efficientnet test_nfnet test_resnet test_vit",
    "scheduler": "DDIM DPMSolverMultistep EulerDiscrete UniPCMultistep",
}
TOLERANCES = {"trainer": 1e-3, "lora": 1e-3, "timm": 1e-3, "scheduler": 1e-3, "unet": 1e-3}


def job_save(device, folder):
    """`save_pretrained` in shards, `from_pretrained` in bfloat16, and offloading to disk."""
    make_llama().to(device).save_pretrained(folder / "model", max_shard_size="20KB")
    half = AutoModelForCausalLM.from_pretrained(folder / "model", dtype=torch.bfloat16)
    places = dict.fromkeys(
        ["lm_head", "model.embed_tokens", "model.norm", "model.layers.0"], device
    )
    places |= {"model.rotary_emb": device, "model.layers.1": "disk"}
    split = AutoModelForCausalLM.from_pretrained(
        folder / "model", device_map=places, offload_folder=folder / "offload"
    )
    auto = AutoModelForCausalLM.from_pretrained(folder / "model", device_map="auto")
    ids = make_ids(1, 5)
    return [half.state_dict(), split(ids.to(device)).logits, auto(ids.to(auto.device)).logits]


def load_save(folder):
    return AutoModelForCausalLM.from_pretrained(folder / "model")(make_ids(1, 5)).logits


def job_sampling(device, folder):
    """`generate`: seeded sampling, penalties, beams, a static cache and prompt lookup."""
    model, ids = make_llama().to(device).eval(), make_ids(2, 6).to(device)
    draws = []
    for seed in 0, 0, 1:
        transformers.set_seed(seed)
        draws.append(model.generate(ids, do_sample=True, top_p=0.9, top_k=20, max_new_tokens=6))
    searches = [
        model.generate(ids[:1], max_new_tokens=6, **options)
        for options in (
            {"repetition_penalty": 1.5, "no_repeat_ngram_size": 2},
            {"num_beams": 3, "num_return_sequences": 2},
            {"cache_implementation": "static"},
            {"prompt_lookup_num_tokens": 2},
        )
    ]
    return [searches, [torch.equal(draws[0], other) for other in draws[1:]]]


def train(model, device, folder, resume=None, **options):
    arguments = transformers.TrainingArguments(
        folder,
        max_steps=4,
        save_steps=2,
        logging_steps=1,
        learning_rate=1e-2,
        adam_epsilon=1e-4,
        per_device_train_batch_size=2,
        gradient_accumulation_steps=2,
        use_cpu=device == "cpu",
        report_to=[],
        disable_tqdm=True,
        **options,
    )
    data = [{"input_ids": ids, "labels": ids} for ids in make_ids(12, 6)]
    trainer = transformers.Trainer(model, arguments, train_dataset=data, eval_dataset=data)
    trainer.train(resume_from_checkpoint=resume)
    losses = [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]
    return [losses, trainer.evaluate()["eval_loss"]]


def job_trainer(device, folder):
    """`Trainer`: accumulation, gradient checkpointing, evaluation, and exact resuming."""
    ordered = {"train_sampling_strategy": "sequential", "gradient_checkpointing": True}
    whole = train(make_llama(), device, folder / "ordered", **ordered)
    models = [make_llama(), make_llama()]
    for model, resume in zip(models, [None, str(folder / "shuffled/checkpoint-2")], strict=True):
        for layer in model.model.layers:
            layer.self_attn.attention_dropout = 0.5
        train(model, device, folder / "shuffled", resume)
    return [whole, all(map(torch.equal, *[model.parameters() for model in models]))]


def load_trainer(folder):
    resume = str(folder / "ordered/checkpoint-2")
    return train(make_llama(), "cpu", folder / "on", resume, train_sampling_strategy="sequential")


def job_lora(device, folder):
    """peft's LoRA: training, saving the adapter, and merging it."""
    config = peft.LoraConfig(r=4, target_modules="all-linear", task_type="CAUSAL_LM")
    model = fill(peft.get_peft_model(make_llama(), config))
    model.base_model.model.load_state_dict(
        {
            key.replace("_proj.", "_proj.base_layer."): value
            for key, value in make_llama().state_dict().items()
        },
        strict=False,
    )
    losses = train(model, device, folder, train_sampling_strategy="sequential")
    model.save_pretrained(folder / "adapter")
    return [losses, model.merge_and_unload()(make_ids(1, 5).to(model.device)).logits]


def load_lora(folder):
    return peft.PeftModel.from_pretrained(make_llama(), folder / "adapter")(make_ids(1, 5)).logits


def prepare(device):
    accelerate.state.AcceleratorState._reset_state(True)
    accelerator = accelerate.Accelerator(cpu=device == "cpu", gradient_accumulation_steps=2)
    model = fill(torch.nn.Sequential(torch.nn.Linear(3, 4), torch.nn.Tanh()))
    optimizer = torch.optim.AdamW(model.parameters(), 0.1)
    loader = torch.utils.data.DataLoader(draw("data", 8, 3), batch_size=2)
    return accelerator, *accelerator.prepare(model, optimizer, loader)


def job_accelerate(device, folder):
    """accelerate: a loop with accumulation and clipping, `save_state`, and empty weights."""
    accelerator, model, optimizer, loader = prepare(device)
    for batch in loader:
        with accelerator.accumulate(model):
            accelerator.backward(model(batch).square().mean())
            if accelerator.sync_gradients:
                accelerator.clip_grad_norm_(model.parameters(), 0.1)
            optimizer.step()
            optimizer.zero_grad()
    accelerator.save_state(folder / "state")
    accelerator.load_state(folder / "state")
    with accelerate.init_empty_weights():
        empty = torch.nn.Linear(64, 64)
    return [model.state_dict(), accelerator.gather_for_metrics(batch), empty.weight.is_meta]


def load_accelerate(folder):
    accelerator, model, optimizer, _ = prepare("cpu")
    accelerator.load_state(folder / "state", map_location="cpu")
    return [model.state_dict(), optimizer.state_dict()["state"]]


def job_safetensors(device, folder):
    """safetensors: every kind of dtype, slices of a file, and shared weights."""
    names = ["bool", "uint8", "int64", "float16", "bfloat16", "float8_e4m3fn", "float8_e5m2"]
    tensors = {name: draw(name, 3, 5).abs().mul(9).to(getattr(torch, name)) for name in names}
    safetensors.torch.save_file(tensors | {"own": draw("x", 3).to(device)}, folder / "all")
    safetensors.torch.save_model(make_llama(), folder / "tied")
    with safetensors.safe_open(folder / "all", "pt", device) as file:
        part = file.get_slice("bfloat16")[1:, :2]
    again = safetensors.torch.load(safetensors.torch.save(tensors))
    return [safetensors.torch.load_file(folder / "all"), part, again]


def load_safetensors(folder):
    return [safetensors.torch.load_file(folder / name) for name in ("all", "tied")]


def job_timm(device, folder, name):
    """timm's own test models: outputs and gradients."""
    model = fill(timm.create_model(name, num_classes=5)).to(device).eval()
    return differentiate(model, model(draw("image", 1, 3, 160, 160).to(device)))


def job_optimizer(device, folder, name):
    """timm's own optimizers, with `foreach` where they have it."""
    model = fill(torch.nn.Linear(3, 4)).to(device)
    optimizer = timm.optim.create_optimizer_v2(model, name, lr=0.1, weight_decay=0.1)
    for group in optimizer.param_groups:
        group.update({"foreach": True} if "foreach" in group else {})
    for batch in draw("data", 3, 2, 3).to(device):
        optimizer.zero_grad()
        model(batch).square().mean().backward()
        optimizer.step()
    return model.state_dict()


def make_unet(device):
    unet = diffusers.UNet2DConditionModel(
        sample_size=8,
        block_out_channels=(8, 16),
        layers_per_block=1,
        down_block_types=("CrossAttnDownBlock2D", "DownBlock2D"),
        up_block_types=("UpBlock2D", "CrossAttnUpBlock2D"),
        cross_attention_dim=8,
        attention_head_dim=2,
        norm_num_groups=4,
    )
    return (
        fill(unet).to(device),
        draw("noise", 1, 4, 8, 8).to(device),
        draw("text", 1, 3, 8).to(device),
    )


def job_unet(device, folder):
    """A diffusers UNet: gradients, `save_pretrained`, and weights kept in float8."""
    unet, noise, text = make_unet(device)
    steps = torch.tensor([500], device=device)
    noisy = diffusers.DDPMScheduler().add_noise(noise.flip(2), noise, steps)
    results = differentiate(unet, unet(noisy, steps, text).sample)
    unet.save_pretrained(folder / "unet")
    unet = diffusers.UNet2DConditionModel.from_pretrained(folder / "unet").to(device)
    unet.enable_layerwise_casting(torch.float8_e4m3fn, torch.float32)
    with torch.no_grad():
        return [results, unet(noisy, steps, text).sample]


def load_unet(folder):
    return diffusers.UNet2DConditionModel.from_pretrained(folder / "unet").state_dict()


@torch.no_grad()
def job_scheduler(device, folder, name):
    """diffusers' schedulers: denoising with that UNet."""
    (unet, image, text), scheduler = make_unet(device), getattr(diffusers, f"{name}Scheduler")()
    scheduler.set_timesteps(3, device=device)
    for step in scheduler.timesteps:
        noise = unet(scheduler.scale_model_input(image, step), step, text).sample
        image = scheduler.step(noise, step, image).prev_sample
    return image
