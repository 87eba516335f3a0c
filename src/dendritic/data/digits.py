"""Demo data that needs no network: scikit-learn's handwritten digits, alone and in scenes."""

import numpy as np

from dendritic.config import DataConfig
from dendritic.data.dataset import Dataset, Split, objects
from dendritic.data.images import resize
from dendritic.errors import DendriticError

_CLASSES = [str(digit) for digit in range(10)]
_SOURCE = "scikit-learn's digits"
_SCENE, _SCENES = 64, {"train": 640, "test": 64}


def _digits() -> tuple[np.ndarray, np.ndarray]:
    from sklearn.datasets import load_digits

    digits = load_digits()
    grey = np.rint(digits.images * 255 / 16).astype(np.uint8)
    return np.repeat(grey[..., None], 3, axis=3), digits.target.astype(np.int64)


def read_digits(config: DataConfig) -> Dataset:
    """`data.classes` chooses some of the digits."""
    classes = config.classes or _CLASSES
    if not set(classes) <= set(_CLASSES):
        raise DendriticError("data.classes must be digits from 0 to 9")
    images, digits = _digits()
    chosen = [index for index, digit in enumerate(digits) if str(digit) in classes]
    enlarged = np.stack([resize(images[index], (32, 32)) for index in chosen])
    labels = np.array([classes.index(str(digits[index])) for index in chosen], np.int64)
    splits = {"train": Split.of_arrays("digit", enlarged, labels)}
    return Dataset(classes, splits, _SOURCE, {"train": "all the images"})


def read_scenes(config: DataConfig) -> Dataset:
    """Up to four digits on a dark canvas. No digit is in both a training and a test scene."""
    images, labels = _digits()
    rng, cell = np.random.default_rng(0), _SCENE // 2
    pools = np.split(rng.permutation(len(images)), [len(images) * 4 // 5])
    splits = {}
    for (name, count), pool in zip(_SCENES.items(), pools, strict=True):
        scenes, targets = np.zeros((count, _SCENE, _SCENE, 3), np.uint8), []
        for scene in scenes:
            chosen, boxes = rng.choice(pool, rng.integers(2, 5)), []
            for digit, quarter in zip(chosen, rng.permutation(4), strict=False):
                side = int(rng.integers(22, cell + 1))
                x, y = cell * np.array(divmod(quarter, 2)) + rng.integers(0, cell - side + 1, 2)
                scene[y : y + side, x : x + side] = resize(images[digit], (side, side))
                boxes.append((x, y, x + side, y + side))
            targets.append(
                {
                    "boxes": np.array(boxes, np.float32),
                    "labels": labels[chosen],
                    "difficult": np.zeros(len(boxes), bool),
                }
            )
        splits[name] = Split.of_arrays(name, scenes, objects(targets))
    return Dataset(_CLASSES, splits, _SOURCE, dict.fromkeys(splits, "scenes of its own digits"))
