"""The interface that the training loop and the scorer see."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from dendritic.arithmetic import memory_layout, scoring_mode, to_device
from dendritic.config import MAIN_METRIC, Config
from dendritic.data.dataset import Split
from dendritic.data.prepared import PreparedImages, prepare
from dendritic.data.treatments import Treatment
from dendritic.runs.format import Manifest

Batch = dict[str, Tensor]  # the network's input is under "img"
# Given the epoch and each pass's image indices, yields the augmented batches.
Feed = Callable[[int, Sequence[np.ndarray]], Iterator[Batch]]
# Pixels in one scoring batch. On a CPU, small batches stay in the cache.
_BATCH_PIXELS = {"cpu": 1 << 18, "cuda": 1 << 22, "mps": 1 << 21}


class Result(NamedTuple):
    metrics: dict[str, float]
    rule: str
    nonfinite: np.ndarray  # for each image
    flags: list[str]
    details: dict[str, Any]


class Task(ABC):
    averages_loss: ClassVar[bool]  # a step's gradient is the mean over images, not the sum

    def __init__(self, config: Config, manifest: Manifest, device: torch.device) -> None:
        self.config, self.classes, self.device = config, manifest.classes, device
        self.main_metric, self.layout = (
            MAIN_METRIC[manifest.task],
            memory_layout(config.layout, device),
        )
        mean, std = torch.tensor(manifest.normalisation, device=device)[..., None, None]
        self._scale, self._shift = 1 / (255 * std), -mean / std

    def normalise(self, pixels: Tensor) -> Tensor:
        """uint8 (N, 3, H, W) on any device, as the network's input."""
        x = to_device(pixels, self.device).to(torch.float32, memory_format=self.layout)
        return x.mul_(self._scale).add_(self._shift)

    def prepare(self, split: Split, treatments: Sequence[Treatment] = ()) -> list[PreparedImages]:
        return prepare(split, self.shapes(split.sizes), treatments or [Treatment()])

    def inputs(
        self, images: PreparedImages, order: np.ndarray | None = None, size: int | None = None
    ) -> Iterator[tuple[np.ndarray, Tensor]]:
        """Each image once, in batches of one shape, read one batch ahead."""
        order = np.arange(len(images)) if order is None else order
        canvases, batches = self.canvases(images.shapes)[order], []
        for canvas in np.unique(canvases, axis=0):
            alike = order[(canvases == canvas).all(1)]
            fitting = _BATCH_PIXELS[self.device.type] // canvas.prod()
            count = -(-len(alike) // (size or self.config.eval.batch_size or max(1, fitting)))
            batches += np.array_split(alike, count)
        pixels = ahead(lambda indices: self.pixels(images, indices), batches)
        for indices, batch in zip(batches, pixels, strict=True):
            yield indices, self.normalise(torch.from_numpy(batch).permute(0, 3, 1, 2))

    def canvases(self, shapes: np.ndarray) -> np.ndarray:
        """The size of the network's input for images resized to `shapes`."""
        return shapes

    def pixels(self, images: PreparedImages, indices: np.ndarray) -> np.ndarray:
        return images.stack(indices)

    @abstractmethod
    def shapes(self, sizes: np.ndarray) -> np.ndarray:
        """The height and width that each image is resized to."""

    @abstractmethod
    def feed(self, split: Split) -> Feed:
        """Training batches that depend on the seed, the epoch and the indices alone."""

    @abstractmethod
    def loss(self, output: Any, batch: Batch, model: nn.Module) -> Tensor:
        """Summed over the batch's images."""

    def predict(self, model: nn.Module, images: PreparedImages) -> Any:
        with torch.inference_mode(), scoring_mode(self.device):
            return self._predict(model, images)

    @abstractmethod
    def _predict(self, model: nn.Module, images: PreparedImages) -> Any: ...

    @abstractmethod
    def score(self, predictions: Any, split: Split, positive: str | None = None) -> Result: ...

    def validation_loss(self, predictions: Any, split: Split) -> float | None:
        """Where the predictions are enough to compute it."""
        return None

    @abstractmethod
    def rows(self, predictions: Any, split: Split) -> list[list[Any]]:
        """Predictions as a table for people, header first."""

    @abstractmethod
    def save(self, predictions: Any, split: Split, folder: Path, name: str) -> list[Path]:
        """Returns the files that hold the predictions."""


def ahead(make: Callable[[Any], Any], items: Sequence[Any]) -> Iterator[Any]:
    """`map`, with the next result made in a thread while the caller uses this one."""
    with ThreadPoolExecutor(1) as thread:
        pending = [thread.submit(make, item) for item in items[:1]]
        for item in items[1:]:
            pending.append(thread.submit(make, item))
            yield pending.pop(0).result()
        yield from (future.result() for future in pending)
