"""Detection's training batches: ultralytics' augmentation on our images, seeded per sample."""

import random
import sys
from collections.abc import Iterator, Sequence
from typing import Any

import cv2
import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset

import dendritic.models.yolo  # noqa: F401

# isort: split
from ultralytics.data import augment
from ultralytics.data.dataset import YOLODataset
from ultralytics.utils.instance import Instances

from dendritic.config import Config
from dendritic.data.prepared import TrainingImages
from dendritic.tasks.base import Batch

_START_METHOD = "fork" if sys.platform == "linux" else "spawn"


def enlarge(image: np.ndarray, shape: np.ndarray) -> np.ndarray:
    fits = image.shape[:2] == tuple(shape)
    return (
        image if fits else cv2.resize(image, shape[::-1].tolist(), interpolation=cv2.INTER_LINEAR)
    )


class AugmentedScenes(Dataset):
    """Indexed by (epoch, image), so a sample is the same whichever worker makes it."""

    # Makes ultralytics' mosaic draw from the whole set, not from what this worker saw last.
    cache = "ram"

    def __init__(self, images: TrainingImages, config: Config) -> None:
        self.images, self.config, self.epoch = images, config, 0
        size, settings = config.data.image_size, config.train.augment
        self.mosaic = augment.Mosaic(self, imgsz=size, p=settings.mosaic)
        warp = {"translate": settings.shift, "scale": settings.scale, "size": (size, size)}
        self.rest = augment.Compose(
            [
                augment.RandomPerspective(**warp),  # type: ignore[arg-type]
                augment.RandomHSV(*settings.hsv),
                augment.RandomFlip(p=settings.flip),
                augment.Format(),
            ]
        )

    def __len__(self) -> int:
        return len(self.images.split)

    def __getitem__(self, key: Any) -> dict[str, Any]:
        self.epoch, index = key
        train = self.config.train
        seed = np.random.SeedSequence([self.config.seed, self.epoch, index]).generate_state(2)
        random.seed(int(seed[0]))
        np.random.seed(seed[1])
        sample = self.get_image_and_label(index)
        if self.epoch < round(train.augment.mosaic_until * train.epochs):
            sample = self.mosaic(sample)
        sample = self.rest(sample)
        return {name: sample[name] for name in ("img", "cls", "bboxes", "batch_idx")}

    def get_image_and_label(self, index: int) -> dict[str, Any]:
        images, image = self.images, self.images.read(self.epoch, index)
        image = enlarge(cv2.cvtColor(image, cv2.COLOR_RGB2BGR), images.shapes[index])
        target, size = images.split.labels[index], images.split.sizes[index]
        kept = ~target["difficult"]
        boxes = (target["boxes"][kept] / np.tile(size[::-1], 2)).astype(np.float32)
        no_outlines = np.zeros((0, 1000, 2), np.float32)
        return {
            "img": image,
            "im_file": images.split.ids[index],
            "ori_shape": tuple(size),
            "resized_shape": image.shape[:2],
            "cls": target["labels"][kept, None].astype(np.float32),
            "instances": Instances(boxes, no_outlines, bbox_format="xyxy", normalized=True),
        }


class SceneLoader:
    """Keeps its workers from epoch to epoch: on Windows each takes seconds to start."""

    def __init__(self, images: TrainingImages, config: Config, device: torch.device) -> None:
        spare_cores = 0 if device.type == "cpu" else min(8, torch.get_num_threads())
        workers = spare_cores if config.workers is None else config.workers
        self._keys: list[list[Any]] = []
        self._loader = DataLoader(
            AugmentedScenes(images, config),
            batch_sampler=self._keys,
            num_workers=workers,
            persistent_workers=workers > 0,
            # Named, because inside a joblib worker the default is one that torch cannot start.
            multiprocessing_context=_START_METHOD if workers else None,
            collate_fn=YOLODataset.collate_fn,
            pin_memory=device.type == "cuda",
            generator=torch.Generator(),  # otherwise it draws from the stream that dropout uses
        )

    def __call__(self, epoch: int, passes: Sequence[np.ndarray]) -> Iterator[Batch]:
        self._keys[:] = [[(epoch, index) for index in indices.tolist()] for indices in passes]
        return iter(self._loader)
