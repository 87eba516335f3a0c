"""Detection: ultralytics' loss and NMS, with boxes scored in the original image's coordinates."""

import math
from collections.abc import Iterator, Sequence
from importlib.metadata import version
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torchvision  # noqa: F401  # ultralytics uses its fast NMS only if it is already imported
from torch import Tensor, nn

from dendritic.tasks.detection_feed import SceneLoader, enlarge
from dendritic.tasks.detection_loss import DetectionLoss

# isort: split
from ultralytics.utils.nms import non_max_suppression

from dendritic.config import Config
from dendritic.data.dataset import Split
from dendritic.data.prepared import PreparedImages, TrainingImages
from dendritic.errors import DendriticError
from dendritic.metrics import mean_average_precision
from dendritic.runs import coco
from dendritic.runs.conditions import detection_cap, most_boxes
from dendritic.runs.format import Manifest
from dendritic.runs.revisions import ULTRALYTICS
from dendritic.tasks.base import Batch, Feed, Result, Task

# For each image, rows of x1, y1, x2, y2, score and class; None if its output was not finite.
Detections = list[np.ndarray | None]
_STRIDE, _GREY = 32, 114
_CANDIDATES = (5, 20, 100)  # times the cap; at 300, the last is ultralytics' own limit
_CHANCE_MAP, _TELLING_IMAGES = 0.005, 5


class Detection(Task):
    averages_loss = False

    def __init__(self, config: Config, manifest: Manifest, device: torch.device) -> None:
        super().__init__(config, manifest, device)
        will_train = config.train.epochs and manifest.status != "trained"
        if will_train and (installed := version("ultralytics")) != ULTRALYTICS:
            raise DendriticError(
                f"ultralytics {installed} is installed, and its releases train detectors "
                f"differently. Run: pip install ultralytics=={ULTRALYTICS}"
            )
        self.cap = config.eval.max_detections or detection_cap(manifest.most_boxes)
        self._losses: dict[nn.Module, DetectionLoss] = {}

    def shapes(self, sizes: np.ndarray) -> np.ndarray:
        scaled = sizes * self.config.data.image_size / sizes.max(1, keepdims=True)
        return np.rint(scaled).astype(int).clip(1)

    def canvases(self, shapes: np.ndarray) -> np.ndarray:
        return -(-shapes // _STRIDE) * _STRIDE

    def pixels(self, images: PreparedImages, indices: np.ndarray) -> np.ndarray:
        """The letterbox: each image centred on the smallest canvas that the strides allow."""
        shapes = images.shapes[indices]
        batch = np.full((len(indices), *self.canvases(shapes[0]), 3), _GREY, np.uint8)
        for canvas, index, shape in zip(batch, indices, shapes, strict=True):
            top, left = self._margin(shape)
            canvas[top : top + shape[0], left : left + shape[1]] = enlarge(images[index], shape)
        return batch

    def _margin(self, shape: np.ndarray) -> np.ndarray:
        return (self.canvases(shape) - shape) // 2

    def feed(self, split: Split) -> Feed:
        images = TrainingImages(split, self.shapes(split.sizes), self.config)
        loader = SceneLoader(images, self.config, self.device)

        def batches(epoch: int, passes: Sequence[np.ndarray]) -> Iterator[Batch]:
            for batch in loader(epoch, passes):
                yield batch | {"img": self.normalise(batch["img"])}

        return batches

    def loss(self, output: Any, batch: Batch, model: Any) -> Tensor:
        if model not in self._losses:
            self._losses = {model: DetectionLoss(model)}
        return self._losses[model](output, batch)

    def _predict(self, model: nn.Module, images: PreparedImages) -> Detections:
        detections: Detections = [None] * len(images)
        for indices, x in self.inputs(images):
            output, raw = model(x)
            # Checked before the sigmoid hides an infinity, and before NMS reads NaN as "nothing".
            finite = (raw["scores"].sum((1, 2)) + output.sum((1, 2))).isfinite()
            kept = [self._suppress(boxes) for boxes in output[finite]]
            for index, found in zip(indices[finite.cpu().numpy()], kept, strict=True):
                rows, shape, size = (
                    found.cpu().numpy(),
                    images.shapes[index],
                    images.split.sizes[index],
                )
                margin, scale, limit = (
                    np.tile(v[::-1], 2) for v in (self._margin(shape), size / shape, size)
                )
                rows[:, :4] = ((rows[:, :4] - margin) * scale).clip(0, limit)
                detections[index] = rows
        return detections

    def _suppress(self, boxes: Tensor) -> Tensor:
        """NMS is greedy, so if the best few candidates fill the quota the rest cannot matter."""
        settings = self.config.eval
        candidates = int((boxes[4:] > settings.confidence).sum())
        for best in (self.cap * times for times in _CANDIDATES):
            kept = non_max_suppression(
                boxes[None],
                settings.confidence,
                settings.nms_iou,
                multi_label=True,
                max_det=self.cap,
                max_time_img=math.inf,
                max_nms=best,
            )[0]
            if len(kept) == self.cap or candidates <= best:
                break
        return kept

    def score(self, predictions: Detections, split: Split, positive: str | None = None) -> Result:
        try:
            scores = mean_average_precision(_as_dicts(predictions), list(split.labels))
        except ValueError as error:
            raise DendriticError(f"cannot score this split: {error}") from error
        settings = self.config.eval
        flags = ["at chance"] if scores["map50"] < _CHANCE_MAP else []
        if _ignores_its_input(predictions, self.canvases(self.shapes(split.sizes))):
            flags.append("collapsed")
        if most_boxes(split) > self.cap:
            flags.append("capped by eval.max_detections")
        by_class = {
            key: {self.classes[label]: value for label, value in scores[key].items()}
            for key in ("ap50", "ap50_95")
        }
        return Result(
            {key: scores[key] for key in ("map50", "map50_95")},
            f"{scores['rule']}; confidence {settings.confidence:g}, NMS at IoU "
            f"{settings.nms_iou:g}, at most {self.cap} detections",
            np.array([rows is None for rows in predictions]),
            flags,
            by_class | {"iou_thresholds": scores["iou_thresholds"]},
        )

    def rows(self, predictions: Detections, split: Split) -> list[list[Any]]:
        table: list[list[Any]] = [["image", "prediction", "confidence", "x1", "y1", "x2", "y2"]]
        for name, found in zip(split.ids, predictions, strict=True):
            if found is None or not len(found):
                table.append([name, "", math.nan if found is None else "", "", "", "", ""])
                continue
            for *corners, score, label in found.tolist():
                box = [round(value, 1) for value in corners]
                table.append([name, self.classes[int(label)], round(score, 6), *box])
        return table

    def save(self, predictions: Detections, split: Split, folder: Path, name: str) -> list[Path]:
        found = folder / f"{name}.json"
        truth = folder / f"truth-{split.digest(self.classes)[:10]}.json"
        coco.write_detections(found, _as_dicts(predictions))
        coco.write_truth(truth, split, self.classes)
        return [found, truth]


def _ignores_its_input(predictions: Detections, canvases: np.ndarray) -> bool:
    """Whether the images on the commonest canvas all get one best score, short of certainty."""
    shapes, counts = np.unique(canvases, axis=0, return_counts=True)
    alike = compress(predictions, (canvases == shapes[counts.argmax()]).all(1))
    best = [rows[:, 4].max(initial=0) for rows in alike if rows is not None]
    return len(best) >= _TELLING_IMAGES and np.ptp(best) <= 1e-3 * max(best) and max(best) < 0.99


def _as_dicts(predictions: Detections) -> list[dict[str, np.ndarray]]:
    tables = [np.zeros((0, 6)) if rows is None else rows for rows in predictions]
    return [{"boxes": t[:, :4], "scores": t[:, 4], "labels": t[:, 5].astype(int)} for t in tables]
