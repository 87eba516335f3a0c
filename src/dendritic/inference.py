"""Using a trained run: loading it, predicting on new images, and exporting it."""

import json
import logging
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from dendritic.arithmetic import memory_layout
from dendritic.conf_files import read_own_section
from dendritic.config import Config
from dendritic.data import listing
from dendritic.data.collect import Entry, collect
from dendritic.data.findings import Findings
from dendritic.data.prepared import PreparedImages
from dendritic.data.treatments import Treatment
from dendritic.errors import DendriticError
from dendritic.job.finding import with_eval
from dendritic.models.build import build_model
from dendritic.models.folding import with_folded_batch_norm
from dendritic.models.restore import restored_config
from dendritic.models.weights import load_weights
from dendritic.runs.folder import Run
from dendritic.runs.format import Manifest
from dendritic.tasks import make_task
from dendritic.training.hardware import resolve_device

log = logging.getLogger(__name__)


class TrainedModel(nn.Module):
    """Takes RGB images (N, 3, H, W) in [0, 1], and normalises them as in training.

    A classifier returns logits. A detector returns (N, 4 + classes, anchors) before NMS: each
    box's centre, width and height in input pixels, then its class probabilities.
    """

    pixel_mean: Tensor
    pixel_std: Tensor

    def __init__(self, network: nn.Module, config: Config, manifest: Manifest) -> None:
        super().__init__()
        self.network, self.config, self.manifest = network, config, manifest
        self.classes, self.image_size = manifest.classes, config.data.image_size
        for name, values in zip(("pixel_mean", "pixel_std"), manifest.normalisation, strict=True):
            self.register_buffer(name, torch.tensor(values)[:, None, None], persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        if not images.is_floating_point():
            raise TypeError(f"expected floats in [0, 1], got {images.dtype}. Divide by 255")
        output = self.network((images - self.pixel_mean) / self.pixel_std)
        return output[0] if self.manifest.task == "detection" else output

    def predict(
        self, images: str | Path, confidence: float = 0.25, probabilities: bool = False
    ) -> list[list[Any]]:
        """A table, header first, for an image file or every image below a folder.

        `confidence` is the lowest score of a detection that is kept. `probabilities` adds a
        column for each of a classifier's classes.
        """
        path = Path(images).expanduser().absolute()
        if not path.exists():
            raise DendriticError(f"{path} does not exist")
        files = list(filter(listing.is_image, listing.walk(path))) if path.is_dir() else [path.name]
        if not files:
            raise DendriticError(f"{path} holds no images")
        findings = Findings(path if path.is_dir() else path.parent)
        entries = [Entry(findings.prefix + file, "") for file in files]
        split = collect(entries, findings, None).splits["train"]
        config = with_eval(self.config, confidence=confidence, probabilities=probabilities)
        task = make_task(config, self.manifest, self.pixel_mean.device)
        streamed = PreparedImages(split, task.shapes(split.sizes), Treatment())
        rows = task.rows(
            task.predict(with_folded_batch_norm(self.network, config), streamed), split
        )
        if failed := sum(isinstance(row[2], float) and np.isnan(row[2]) for row in rows):
            log.warning(
                "%d image(s) gave outputs that are not finite, and have no prediction", failed
            )
        return rows

    def export_onnx(self, path: str | Path) -> None:
        """Standard operators only, with any batch size. The classes are in the metadata."""
        example = self.pixel_mean.new_zeros(2, 3, self.image_size, self.image_size)
        folded = with_folded_batch_norm(self.network, self.config)
        with warnings.catch_warnings():  # a detector lays out its anchors on its first call
            warnings.filterwarnings("ignore", "The tensor attributes .* were assigned")
            program: Any = torch.onnx.export(
                TrainedModel(folded, self.config, self.manifest).to(self.pixel_mean.device).eval(),
                (example,),
                input_names=["images"],
                output_names=["output"],
                dynamic_shapes=({0: torch.export.Dim.DYNAMIC},),
                verbose=False,
                optimize=False,  # it takes minutes for a detector, and runtimes do it as they load
            )
        if self.manifest.task == "detection":
            _leave_the_batch_unnamed(program.model.graph)
        program.model.metadata_props.update(self._metadata())
        program.save(path)

    def _metadata(self) -> dict[str, str]:
        metadata: dict[str, Any] = {"classes": json.dumps(self.classes)}
        if self.manifest.task == "detection":  # what ultralytics' `YOLO(path)` reads
            metadata |= {"task": "detect", "names": dict(enumerate(self.classes)), "batch": 1}
            metadata |= {"imgsz": [self.image_size] * 2, "stride": 32, "channels": 3}
            metadata |= {"args": {"dynamic": False, "nms": False}}
        return {key: str(value) for key, value in metadata.items()}


def _leave_the_batch_unnamed(graph: Any) -> None:
    """ultralytics takes a named batch size to mean that any image size will do."""
    for value in (*graph.inputs, *(output for node in graph for output in node.outputs)):
        if value.shape is not None:
            value.shape = type(value.shape)(
                [n if isinstance(n, int) else None for n in value.shape]
            )


def load_run(
    folder: str | Path,
    *,
    model: str | Path | None = None,
    conv: str | Path | None = None,
    device: str = "cpu",
) -> TrainedModel:
    """A trained run's network in eval mode.

    Args:
        model: The YAML file of your own model, if the run used one.
        conv: Likewise, that of your own convolution layer.
    """
    run = Run(Path(folder).expanduser())
    manifest, files = run.manifest(), {"model": model, "conv": conv}
    own = {group: read_own_section(group, Path(file)) for group, file in files.items() if file}
    config = restored_config(run, own)
    network, _ = build_model(config, len(manifest.classes), manifest.swapped_layers)
    load_weights(network, run.weights)
    if not run.is_intact(run.weights):
        raise DendriticError(f"{run.weights} is not the file that this run saved")
    trained = TrainedModel(network, config, manifest).eval()
    place = resolve_device(device)
    return trained.to(place, memory_format=memory_layout(config.layout, place))  # type: ignore[call-overload]
