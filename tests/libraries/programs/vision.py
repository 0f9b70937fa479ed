"""torchvision"""

import gzip
import struct
import sys

import numpy as np
import torch
import torchvision
from PIL import Image
from torchvision import datasets, models, ops, transforms, tv_tensors, utils
from torchvision.transforms import v2

from tests.libraries.programs._weights import fill

CASES = {
    "transforms": "v1 v2",
    "models": "resnet mobilenet_v3 shufflenet densenet efficientnet convnext vit swin lraspp video",
}
RNG = np.random.default_rng
PIXELS = RNG(0).integers(0, 256, (20, 24, 3), np.uint8)
BOXES = [[1.0, 2, 10, 12], [4, 3, 20, 15], [12, 9, 23, 19]]


def _fixed_transforms(T):
    """Each with its random ranges closed, since a seed draws other numbers than PyTorch's."""
    modes = transforms.InterpolationMode
    return [
        *[T.Resize((9, 31), mode) for mode in (modes.NEAREST, modes.BILINEAR, modes.BICUBIC)],
        T.Resize(10, antialias=False),
        T.CenterCrop(26),
        T.TenCrop(8),
        *[
            T.Pad((1, 2), padding_mode=mode)
            for mode in ("constant", "edge", "reflect", "symmetric")
        ],
        T.RandomHorizontalFlip(1),
        T.RandomVerticalFlip(1),
        T.RandomRotation((25, 25), modes.BILINEAR, expand=True),
        T.RandomAffine((10, 10), None, (1.2, 1.2), (5, 5), modes.BILINEAR, fill=1),
        T.Grayscale(3),
        T.GaussianBlur(5, (1.5, 1.5)),
        *[T.ColorJitter(**{key: (0.3, 0.3)}) for key in ("brightness", "contrast", "saturation")],
        T.ColorJitter(hue=(0.3, 0.3)),
        T.RandomAdjustSharpness(2, 1),
        T.RandomAutocontrast(1),
        T.RandomInvert(1),
        T.RandomSolarize(0.5, 1),
        T.Normalize([0.4, 0.5, 0.6], [0.2, 0.3, 0.4]),
        lambda x: T.functional.perspective(
            x, [[0, 0], [23, 0], [23, 19], [0, 19]], [[2, 1], [20, 3], [22, 17], [1, 18]]
        ),
        lambda x: T.functional.elastic_transform(x, torch.full((1, 20, 24, 2), 0.07)),
        lambda x: T.functional.adjust_gamma(x, 0.7),
    ]


def job_transforms(device, folder, version):
    """`transforms` and `transforms.v2`, on floats, bytes and PIL images"""
    T = v2 if version == "v2" else transforms
    picture = Image.fromarray(PIXELS)
    x, raw = transforms.ToTensor()(picture).to(device), T.PILToTensor()(picture).to(device)
    results = [transform(x) for transform in _fixed_transforms(T)]
    exact = T.RandomEqualize(1), T.RandomPosterize(3, 1), T.ConvertImageDtype(torch.int16)
    results += [transform(raw) for transform in exact]
    results.append(T.Resize((9, 31), transforms.InterpolationMode.BICUBIC)(raw.cpu()))
    results.append(np.array(T.Resize(8)(T.ToPILImage()(raw))))
    random = [T.RandomResizedCrop(8), T.RandomCrop(8, 2), T.RandomErasing(1), T.AutoAugment()]
    random += [T.RandAugment(9), T.TrivialAugmentWide(), T.AugMix(), T.RandomPerspective(p=1)]
    random += [T.ElasticTransform(5.0, 1.0), T.Resize(7), T.RandomApply([T.GaussianBlur(3)], 1)]
    return results, [[list(y.shape), str(y.dtype)] for y in [t(raw) for t in random]]


def job_targets(device, folder):
    """`tv_tensors`: boxes, masks and key points that follow their image; CutMix and MixUp"""
    place = {"canvas_size": (20, 24), "device": device}
    sample = {
        "image": v2.ToImage()(PIXELS).to(device),
        "boxes": tv_tensors.BoundingBoxes(BOXES, format="XYXY", **place),
        "mask": tv_tensors.Mask(PIXELS[..., 0] // 100, device=device),
        "points": tv_tensors.KeyPoints([[3.0, 4], [15, 11]], **place),
        "labels": torch.arange(3, device=device),
    }
    steps = [v2.ToDtype({tv_tensors.Image: torch.float32, "others": None}, scale=True)]
    steps += [v2.RandomHorizontalFlip(1), v2.RandomRotation((90, 90), expand=True), v2.Pad(2)]
    steps += [v2.Resize((14, 12)), v2.CenterCrop(6), v2.SanitizeBoundingBoxes(2)]
    found = v2.Compose([*steps, v2.ConvertBoundingBoxFormat("CXCYWH")])(sample)
    batch = found["image"].expand(3, -1, -1, -1), sample["labels"]
    mixed = [mix(num_classes=3)(*batch) for mix in (v2.CutMix, v2.MixUp)]
    kinds = [type(value).__name__ for value in found.values()]
    return found, kinds, [(images, labels.sum(1)) for images, labels in mixed]


def job_datasets(device, folder):
    """`datasets`: MNIST, `ImageFolder` and `FakeData`, through a `DataLoader`"""
    (raw := folder / "MNIST/raw").mkdir(parents=True)
    digits = RNG(1).integers(0, 256, (6, 28, 28), np.uint8).tobytes()
    for split in "train", "t10k":
        (raw / f"{split}-labels-idx1-ubyte").write_bytes(struct.pack(">2i6B", 2049, 6, *range(6)))
        packed = raw / f"{split}-images-idx3-ubyte.gz"
        packed.write_bytes(gzip.compress(struct.pack(">4i", 2051, 6, 28, 28) + digits))
        datasets.utils.extract_archive(packed)
    for i in range(4):
        (kind := folder / "pets" / ("cat", "dog")[i % 2]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(PIXELS[i:]).save(kind / f"{i}.png")
    crop = v2.Compose([v2.ToImage(), v2.CenterCrop(8), v2.ToDtype(torch.float32, scale=True)])
    mnist = datasets.MNIST(folder, transform=transforms.ToTensor())
    pets = datasets.ImageFolder(folder / "pets", crop)
    fake = datasets.FakeData(3, (3, 8, 8), transform=crop)
    loaders = [torch.utils.data.DataLoader(data, 4) for data in (mnist, pets, fake)]
    return list(loaders[0]), list(loaders[1]), [list(t.shape) for t in next(iter(loaders[2]))]


def _fill(model):
    """`fill`, scaled so that a deep model's activations stay near 1."""
    for weight in fill(model).parameters():
        if weight.ndim > 1:
            weight.data *= 5 / weight[0].numel() ** 0.5
    return model


def _build(name):
    video, efficient = models.video.resnet, models.efficientnet
    return {
        "resnet": lambda: models.resnet18(num_classes=5),
        "mobilenet_v3": lambda: models.mobilenet_v3_small(num_classes=5),
        "shufflenet": lambda: models.shufflenet_v2_x0_5(num_classes=5),
        "densenet": lambda: models.DenseNet(4, (2, 2), 8, num_classes=5, memory_efficient=True),
        "efficientnet": lambda: models.EfficientNet(
            [
                efficient.FusedMBConvConfig(1, 3, 1, 8, 8, 1),
                efficient.MBConvConfig(4, 3, 2, 8, 16, 2),
            ],
            0.2,
        ),
        "convnext": lambda: models.ConvNeXt(
            [models.convnext.CNBlockConfig(8, 16, 1), models.convnext.CNBlockConfig(16, None, 1)]
        ),
        "vit": lambda: models.VisionTransformer(32, 8, 2, 2, 16, 32, num_classes=5),
        "swin": lambda: models.SwinTransformer([4, 4], 8, [2, 2], [2, 2], [3, 3], num_classes=5),
        "lraspp": lambda: models.segmentation.lraspp_mobilenet_v3_large(weights_backbone=None),
        "video": lambda: video.VideoResNet(
            video.BasicBlock, [video.Conv2Plus1D] * 4, [1] * 4, video.R2Plus1dStem, 5
        ),
    }[name]()


def job_models(device, folder, name):
    """`models`, but not `feature_extraction` (it needs `fx`) or detecting (it needs `nms`)"""
    model = _fill(_build(name)).to(device).eval()
    shape = (1, 3, 2, 8, 8) if name == "video" else (1, 3, 32, 32)
    x = torch.tensor(RNG(2).normal(size=shape), dtype=torch.float32, device=device)
    y = model(x.requires_grad_())
    y = y["out"] if name == "lraspp" else y
    y.sin().sum().backward()
    return y, x.grad, next(model.parameters()).grad


def job_weights(device, folder):
    """Pretrained weights from PyTorch's cache, with their preprocessing"""
    weights = models.SqueezeNet1_1_Weights.DEFAULT
    torch.hub.set_dir(folder)
    (path := folder / "checkpoints" / weights.url.rpartition("/")[2]).parent.mkdir()
    torch.save(_fill(models.squeezenet1_1()).state_dict(), path)
    x = weights.transforms(crop_size=32, resize_size=36)(Image.fromarray(PIXELS))
    return models.get_model("squeezenet1_1", weights=weights).to(device).eval()(x[None].to(device))


def job_utils(device, folder):
    """`utils`: grids, saved images, and drawn boxes, masks, key points and flow"""
    image, boxes = torch.tensor(PIXELS, device=device).permute(2, 0, 1), torch.tensor(BOXES)
    batch = torch.stack([image, image.flip(1), image // 2]).float()
    utils.save_image(batch / 256, folder / "grid.png", nrow=2)
    return [
        utils.make_grid(batch, 2, normalize=True, scale_each=True),
        np.array(Image.open(folder / "grid.png")),
        utils.draw_bounding_boxes(image, boxes, ["a", "b", "c"], "red"),
        utils.draw_segmentation_masks(image, image[:2] > 128, 0.5),
        utils.draw_keypoints(image, boxes.view(1, 6, 2), [(0, 1)], "blue"),
        utils.flow_to_image(batch[0, :2].cpu() - 128).float().mean((1, 2)),
    ]


def job_ops(device, folder):
    """`ops` that are written in Python. The compiled ones, and `io`'s codecs, say why they fail"""
    boxes, image = torch.tensor(BOXES, device=device), torch.tensor(PIXELS, device=device)
    Image.fromarray(PIXELS).save(folder / "a.png")
    compiled = [
        lambda: ops.nms(boxes, boxes[:, 0], 0.5),
        lambda: ops.roi_pool(image[None].float(), [boxes], 2),
        lambda: torchvision.io.decode_image(folder / "a.png"),
    ]
    for call in compiled * ("mpsarray" in sys.modules):
        try:
            call()
        except NotImplementedError as error:
            assert "mpsarray" in str(error) and "compiled" in str(error), error
        else:
            raise AssertionError("a compiled op ran")
    return [
        ops.box_iou(boxes, boxes),
        ops.complete_box_iou_loss(boxes, boxes.flip(0)),
        ops.box_convert(boxes, "xyxy", "cxcywh"),
        ops.masks_to_boxes(image.permute(2, 0, 1) > 252),
        ops.sigmoid_focal_loss(boxes / 9 - 1, (boxes > 9).float()),
    ]
