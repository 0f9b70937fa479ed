"""Lightning, torchmetrics, torchinfo and TensorBoard"""

import io
import platform
import sys

import lightning
import matplotlib.figure
import numpy as np
import torch
import torchinfo
import torchmetrics.clustering
from lightning.pytorch import callbacks, loggers
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.backend.event_processing.event_file_loader import RawEventFileLoader
from tensorboard.compat.proto.event_pb2 import Event
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
from torch.utils.tensorboard import SummaryWriter

from tests.libraries.programs._weights import fill

CASES = {"fit": "plain averaged compiled"}
TOLERANCES = {"mixed": 2e-2}
X = torch.tensor(np.random.default_rng(0).normal(size=(32, 6)), dtype=torch.float32)
Y = X[:, :3].argmax(1)
QUIET = {"enable_progress_bar": False, "log_every_n_steps": 1, "devices": 1}


def _network():
    return fill(
        nn.Sequential(nn.Linear(6, 8, False), nn.BatchNorm1d(8), nn.Tanh(), nn.Linear(8, 3))
    )


def _accelerator(device):
    if device == "cpu" or not torch.backends.mps.is_available():
        return "cpu"
    platform.processor = lambda: "arm"  # Lightning asks this too, even of a pretended Mac.
    return "mps"


def _loader():
    return DataLoader(TensorDataset(X, Y), 8)


class Classifier(lightning.LightningModule):
    def __init__(self, lr=0.05):
        super().__init__()
        self.save_hyperparameters()
        self.net, self.accuracy = _network(), torchmetrics.Accuracy("multiclass", num_classes=3)
        self.example_input_array = X[:2]

    def forward(self, x):
        return self.net(x)

    def training_step(self, batch):
        self.log("loss", loss := nn.functional.cross_entropy(self(batch[0]), batch[1]))
        return loss

    def validation_step(self, batch):
        self.accuracy(self(batch[0]), batch[1])
        self.log("accuracy", self.accuracy)

    test_step = validation_step

    def predict_step(self, batch):
        return self(batch[0])

    def configure_optimizers(self):
        optimizer = torch.optim.AdamW(self.parameters(), self.hparams.lr)
        return [optimizer], [torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.8)]


def job_fit(device, folder, kind):
    """Lightning's `Trainer`: fitting, resuming, testing and predicting, with callbacks and logs"""
    lightning.seed_everything(0, workers=True)

    def fit(epochs, **resume):
        used = [callbacks.EarlyStopping("accuracy", mode="max"), callbacks.LearningRateMonitor()]
        used.append(callbacks.ModelCheckpoint(folder, monitor="accuracy", save_last=True))
        if kind == "averaged":
            used.append(callbacks.StochasticWeightAveraging(0.01, 1, 2))
        trainer = lightning.Trainer(
            accelerator=_accelerator(device),
            max_epochs=epochs,
            callbacks=used,
            logger=[loggers.TensorBoardLogger(folder, version=0), loggers.CSVLogger(folder, "csv")],
            gradient_clip_val=0.5,
            accumulate_grad_batches=2,
            precision="bf16-mixed" if kind == "mixed" else "32-true",
            **QUIET,
        )
        is_compiled = kind == "compiled" and "mpsarray" in sys.modules  # Eager is the reference.
        model = torch.compile(Classifier()) if is_compiled else Classifier()
        trainer.fit(model, _loader(), _loader(), **resume)
        trainer.save_checkpoint(folder / "end.ckpt")
        return trainer

    trainer = fit(4 if kind == "averaged" else 1)
    if kind == "plain":
        trainer = fit(3, ckpt_path=folder / "end.ckpt")
    model = Classifier.load_from_checkpoint(folder / "end.ckpt")
    log = EventAccumulator(str(folder / "lightning_logs/version_0")).Reload()
    curves = {tag: np.array([e.value for e in log.Scalars(tag)]) for tag in ("loss", "lr-AdamW")}
    scores = trainer.test(model, _loader(), verbose=False)
    return trainer.global_step, curves, scores, trainer.predict(model, _loader())


def job_mixed(device, folder):
    """The same in mixed precision"""
    return job_fit(device, folder, "mixed")


def load_fit(folder):
    return Classifier.load_from_checkpoint(folder / "end.ckpt", "cpu").eval()(X)


def job_fabric(device, folder):
    """Lightning's `Fabric`, with `save` and `load`"""
    fabric = lightning.Fabric(accelerator=_accelerator(device), devices=1)
    with fabric.init_module():
        model = _network()
    model, optimizer = fabric.setup(model, torch.optim.SGD(model.parameters(), 0.1, 0.9))
    for x, y in fabric.setup_dataloaders(_loader()):
        optimizer.zero_grad()
        fabric.backward(nn.functional.cross_entropy(model(x), y))
        fabric.clip_gradients(model, optimizer, max_norm=1)
        optimizer.step()
    fabric.save(folder / "state.ckpt", {"model": model, "optimizer": optimizer})
    fabric.load(folder / "state.ckpt", {"model": (fresh := _network())})
    return fresh.state_dict()


def job_metrics(device, folder):
    """torchmetrics, but for its scores of two clusterings, which need sparse tensors"""
    m, x, y = torchmetrics, X.to(device), Y.to(device)
    classes = "Accuracy F1Score AUROC AveragePrecision ConfusionMatrix CohenKappa JaccardIndex"
    classes += " MatthewsCorrCoef CalibrationError PrecisionRecallCurve ROC"
    numbers = "MeanSquaredError R2Score PearsonCorrCoef SpearmanCorrCoef KendallRankCorrCoef"
    numbers += " ExplainedVariance LogCoshError SignalNoiseRatio"
    images = x.sigmoid().reshape(4, 1, 8, 6).repeat(1, 3, 3, 4)
    groups = [
        (
            [getattr(m, name)("multiclass", num_classes=3) for name in classes.split()],
            (x[:, :3] + x[:, 3:], y),
        ),
        ([m.AUROC("binary", thresholds=9), m.Recall("binary")], (x[:, 0].sigmoid(), y % 2)),
        ([getattr(m, name)() for name in numbers.split()], (x[:, 0], x[:, 0] + x[:, 1])),
        (
            [m.retrieval.RetrievalMAP(), m.retrieval.RetrievalNormalizedDCG()],
            (x[:, 3], y > 0, y % 2),
        ),
        ([m.clustering.CalinskiHarabaszScore(), m.clustering.DunnIndex()], (x, y)),
        (
            [m.image.StructuralSimilarityIndexMeasure(), m.image.PeakSignalNoiseRatio(1.0)],
            (images, images**2),
        ),
        ([m.text.Perplexity()], (x.view(4, 8, 6), y.view(4, 8))),
        ([m.text.WordErrorRate(), m.text.CharErrorRate()], (["a b c", "d"], ["a c", "d e"])),
        ([m.MeanMetric(), m.MaxMetric(), m.CatMetric()], (x[:, 0],)),
    ]
    results = []
    for metrics, args in groups:
        collection, half = m.MetricCollection(metrics).to(device), len(args[0]) // 2
        results.append(collection(*[arg[:half] for arg in args]))
        collection.update(*[arg[half:] for arg in args])
        results.append(collection.compute())
    return results


class Reader(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.conv = nn.Embedding(9, 4), nn.Conv1d(5, 5, 3, padding=1)
        self.lstm, self.head = nn.LSTM(4, 6, batch_first=True), _network()

    def forward(self, tokens):
        return self.head(self.lstm(self.conv(self.embed(tokens)))[0][:, -1])


def job_summary(device, folder):
    """torchinfo's `summary`"""
    columns = "input_size", "output_size", "num_params", "kernel_size", "mult_adds", "trainable"
    options = {"dtypes": [torch.long], "col_names": columns, "device": device, "verbose": 0}
    return str(torchinfo.summary(Reader(), (2, 5), **options))


def job_writer(device, folder):
    """`SummaryWriter`, as TensorBoard reads it"""
    x, figure = X.to(device).requires_grad_(), matplotlib.figure.Figure((1, 1))
    images = x.reshape(4, 3, 4, 4)
    with SummaryWriter(str(folder), purge_step=0) as w:
        w.add_scalar("training loss", x[0, 0], 3)
        w.add_scalar("wide", 0.1, 1, new_style=True, double_precision=True)
        w.add_scalars("a/b", {"c": x[0, 1], "d": 2}, 4)
        w.add_hparams({"lr": 0.1, "kind": "x"}, {"best": x[1, 1]}, {"kind": ["x", "y"]}, "trial")
        w.add_histogram("all weights", x, 5)
        w.add_image("one", images[0])
        w.add_images("several", images)
        w.add_image_with_boxes("boxes", images[0], torch.tensor([[0, 0, 2, 2]]), rescale=2)
        w.add_figure("figure", figure)
        w.add_audio("sound", x.view(1, -1), sample_rate=8000)
        w.add_text("note", "**text**", 6)
        w.add_tensor("tensor", x[:2].detach())
        w.add_pr_curve("curve", Y == 0, x[:, 0].sigmoid(), num_thresholds=5)
        w.add_mesh("mesh", x.detach().view(1, -1, 3).cpu())
        w.add_embedding(x[:4], list("abcd"), images.detach())
        w.add_custom_scalars_multilinechart(["wide", "best"])
        w.add_graph(_network().to(device), x)
    found = {"projector": np.loadtxt(folder / "00000/default/tensors.tsv")}
    for path in folder.rglob("events.*"):
        for event in map(Event.FromString, RawEventFileLoader(str(path)).Load()):
            if event.graph_def:
                found["graph"] = b"Sequential/" in event.graph_def
            for value in event.summary.value:
                tag = value.tag.replace("mesh_VERTEX", "mesh_1")
                if value.HasField("image"):
                    content = np.array(Image.open(io.BytesIO(value.image.encoded_image_string)))
                elif value.HasField("histo"):
                    content = np.array([value.histo.bucket, value.histo.bucket_limit])
                elif "_hparams_" in tag:
                    content = [word in value.metadata.plugin_data.content for word in (b"lr", b"y")]
                else:
                    content = str([value.simple_value, value.tensor, value.audio])
                plugin = value.metadata.plugin_data.plugin_name
                found[f"{path.parent.relative_to(folder)}:{tag}"] = event.step, plugin, content
    return found
