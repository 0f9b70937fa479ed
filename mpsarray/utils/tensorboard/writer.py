"""tensorboardX's writers, with PyTorch's signatures, for our tensors."""

from __future__ import annotations

import functools
import io
import os
import time
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import tensorboardX
from scipy.io import wavfile
from tensorboardX import summary
from tensorboardX.proto.event_pb2 import Event
from tensorboardX.proto.summary_pb2 import Summary

import mpsarray as mp
from mpsarray.utils.tensorboard._graph import trace
from mpsarray.utils.tensorboard.summary import hparams, tensor_summary, to_numpy, to_pixels

__all__ = ["FileWriter", "SummaryWriter"]

Step = int | None
Time = float | None


class FileWriter:
    """Appends each event at once to a new file in `log_dir`, so a queue's options do not apply.

    That of tensorboardX leaves events queued after `flush`, and overwrites the file of a writer
    that started in the same second.
    """

    def __init__(
        self, log_dir: Any, max_queue: int = 10, flush_secs: int = 120, filename_suffix: str = ""
    ) -> None:
        # TensorBoard reads files in the order of their names.
        name = f"events.out.tfevents.{time.time():.6f}.{uuid.uuid4().hex}{filename_suffix}"
        self._log_dir, self._path = str(log_dir), Path(log_dir, name).absolute()
        self._path.parent.mkdir(parents=True, exist_ok=True)
        self.add_event(Event(file_version="brain.Event:2"))

    def get_logdir(self) -> str:
        return self._log_dir

    def add_event(self, event: Any, step: Step = None, walltime: Time = None) -> None:
        event.wall_time = time.time() if walltime is None else walltime
        event.step = event.step if step is None else int(step)
        data, crc = event.SerializeToString(), tensorboardX.record_writer.masked_crc32c
        parts = len(data).to_bytes(8, "little"), data
        with self._path.open("ab") as file:
            file.write(b"".join(part + crc(part).to_bytes(4, "little") for part in parts))

    def add_summary(self, summary: Any, global_step: Step = None, walltime: Time = None) -> None:
        self.add_event(Event(summary=summary), global_step, walltime)

    def flush(self) -> None:
        """Nothing is waiting, and no file is kept open."""

    close = flush


def _on_arrays(method: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(method)
    def convert(self: Any, *args: Any, **kwargs: Any) -> None:
        method(self, *to_numpy(args), **to_numpy(kwargs))

    return convert


class SummaryWriter(tensorboardX.SummaryWriter):  # type: ignore[misc]
    """Logs curves, images, text and more in `log_dir`. Images need Pillow, and videos MoviePy."""

    def __init__(
        self,
        log_dir: str | os.PathLike[str] | None = None,
        comment: str = "",
        purge_step: Step = None,
        max_queue: int = 10,
        flush_secs: int = 120,
        filename_suffix: str = "",
    ) -> None:
        self._runs: dict[str, FileWriter] = {}
        super().__init__(log_dir, comment, purge_step, max_queue, flush_secs, filename_suffix)
        self.log_dir = self.logdir
        if purge_step is not None:
            self._get_file_writer().add_event(Event(session_log={"status": "START"}), purge_step)

    def get_logdir(self) -> Any:
        return self.log_dir

    def _get_file_writer(self, run: str = "") -> FileWriter:
        if run not in self._runs:
            folder = os.path.join(self.logdir, run) if run else self.logdir
            self._runs[run] = FileWriter(folder, filename_suffix=self._filename_suffix)
        self.file_writer = self._runs[""]
        return self._runs[run]

    def _add(self, tag: str, content: Any, step: Step, walltime: Time, run: str = "") -> None:
        content.value[0].tag = tag  # tensorboardX would replace its spaces and brackets.
        self._get_file_writer(run).add_summary(content, step, walltime)

    def add_scalar(
        self,
        tag: str,
        scalar_value: Any,
        global_step: Step = None,
        walltime: Time = None,
        new_style: bool = False,
        double_precision: bool = False,
    ) -> None:
        content = summary.scalar("", value := np.asarray(to_numpy(scalar_value), float))
        if new_style:
            content = tensor_summary(value.astype("fd"[double_precision]).reshape(()), "scalars")
        self._add(tag, content, global_step, walltime)

    def add_scalars(
        self,
        main_tag: str,
        tag_scalar_dict: dict[str, Any],
        global_step: Step = None,
        walltime: Time = None,
    ) -> None:
        for tag, value in tag_scalar_dict.items():
            run = f"{main_tag.replace('/', '_')}_{tag}"
            self._add(main_tag, summary.scalar("", to_numpy(value)), global_step, walltime, run)

    def add_hparams(
        self,
        hparam_dict: dict[str, Any],
        metric_dict: dict[str, Any],
        hparam_domain_discrete: dict[str, list[Any]] | None = None,
        run_name: str | None = None,
        global_step: Step = None,
    ) -> None:
        run = run_name or str(time.time())
        for content in hparams(hparam_dict, metric_dict, hparam_domain_discrete):
            self._get_file_writer(run).add_summary(content, global_step)
        for tag, value in metric_dict.items():
            self._add(tag, summary.scalar("", to_numpy(value)), global_step, None, run)

    def add_tensor(
        self, tag: str, tensor: mp.Tensor, global_step: Step = None, walltime: Time = None
    ) -> None:
        self._add(tag, tensor_summary(to_numpy(tensor), "tensor"), global_step, walltime)

    def add_histogram(
        self,
        tag: str,
        values: Any,
        global_step: Step = None,
        bins: Any = "tensorflow",
        walltime: Time = None,
        max_bins: int | None = None,
    ) -> None:
        bins = self.default_bins if isinstance(bins, str) and bins == "tensorflow" else bins
        self._add(
            tag, summary.histogram("", to_numpy(values), bins, max_bins), global_step, walltime
        )

    def add_image(
        self,
        tag: str,
        img_tensor: Any,
        global_step: Step = None,
        walltime: Time = None,
        dataformats: str = "CHW",
    ) -> None:
        content = summary.image("", to_pixels(img_tensor), 1, dataformats)
        self._add(tag, content, global_step, walltime)

    def add_images(
        self,
        tag: str,
        img_tensor: Any,
        global_step: Step = None,
        walltime: Time = None,
        dataformats: str = "NCHW",
    ) -> None:
        self.add_image(tag, img_tensor, global_step, walltime, dataformats)

    def add_image_with_boxes(
        self,
        tag: str,
        img_tensor: Any,
        box_tensor: Any,
        global_step: Step = None,
        walltime: Time = None,
        rescale: float = 1,
        dataformats: str = "CHW",
        labels: Any = None,
    ) -> None:
        args = tag, to_pixels(img_tensor), to_numpy(box_tensor), global_step, walltime
        super().add_image_with_boxes(*args, dataformats, labels, rescale=rescale)

    def add_video(
        self,
        tag: str,
        vid_tensor: Any,
        global_step: Step = None,
        fps: float = 4,
        walltime: Time = None,
    ) -> None:
        self._add(tag, summary.video("", to_pixels(vid_tensor), fps), global_step, walltime)

    def add_audio(
        self,
        tag: str,
        snd_tensor: Any,
        global_step: Step = None,
        sample_rate: int = 44100,
        walltime: Time = None,
    ) -> None:
        samples, file = np.squeeze(to_numpy(snd_tensor)), io.BytesIO()
        if samples.ndim != 1:
            raise ValueError(f"add_audio: expected one channel, got shape {samples.shape}")
        wavfile.write(file, sample_rate, (samples.clip(-1, 1) * 32767).astype(np.int16))
        audio = Summary.Audio(sample_rate=sample_rate, num_channels=1, length_frames=len(samples))
        audio.encoded_audio_string, audio.content_type = file.getvalue(), "audio/wav"
        self._add(tag, Summary(value=[{"audio": audio}]), global_step, walltime)

    def add_graph(
        self,
        model: mp.nn.Module,
        input_to_model: Any = None,
        verbose: bool = False,
        use_strict_trace: bool = True,
    ) -> None:
        """Draw the differentiable ops of one call of `model`, grouped by module."""
        graph = trace(model, input_to_model)
        if verbose:
            print(graph)
        self._get_file_writer().add_event(Event(graph_def=graph.SerializeToString()))

    add_embedding = _on_arrays(tensorboardX.SummaryWriter.add_embedding)
    add_histogram_raw = _on_arrays(tensorboardX.SummaryWriter.add_histogram_raw)
    add_mesh = _on_arrays(tensorboardX.SummaryWriter.add_mesh)
    add_pr_curve = _on_arrays(tensorboardX.SummaryWriter.add_pr_curve)
    add_pr_curve_raw = _on_arrays(tensorboardX.SummaryWriter.add_pr_curve_raw)
