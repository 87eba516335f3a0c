"""What every reader yields."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from dendritic.data.images import decode
from dendritic.errors import DendriticError
from dendritic.files import bytes_digest


@dataclass(frozen=True)
class Split:
    """Labelled images. Each field has one entry per image."""

    ids: np.ndarray
    images: np.ndarray  # uint8 pixels (N, H, W, 3), or paths
    sizes: np.ndarray  # height and width, upright
    contents: np.ndarray  # hash of the bytes as stored
    pixels: np.ndarray  # hash of the decoded pixels, which finds copies in other formats
    thumbnails: np.ndarray  # small and grey, which finds altered copies; empty for arrays
    labels: np.ndarray  # class indices, or dicts of boxes, labels and difficult
    groups: np.ndarray  # a patient or the like, from the label table
    families: np.ndarray  # equal for the images that must stay on one side of a split

    @classmethod
    def of_arrays(cls, name: str, images: np.ndarray, labels: np.ndarray) -> "Split":
        count, hashes = len(images), objects(map(bytes_digest, images))
        return cls(
            ids=objects(f"{name}/{index}" for index in range(count)),
            images=images,
            sizes=np.tile(images.shape[1:3], (count, 1)),
            contents=hashes,
            pixels=hashes,
            thumbnails=np.zeros((count, 0, 0), np.uint8),
            labels=labels,
            groups=np.full(count, "", object),
            families=np.arange(count),
        )

    @classmethod
    def joined(cls, splits: Sequence["Split"]) -> "Split":
        if len(splits) == 1:
            return splits[0]
        return cls(*(np.concatenate([getattr(s, f.name) for s in splits]) for f in fields(cls)))

    def subset(self, chosen: np.ndarray) -> "Split":
        return Split(*(getattr(self, f.name)[chosen] for f in fields(self)))

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def in_memory(self) -> bool:
        return self.images.dtype == np.uint8

    @property
    def has_boxes(self) -> bool:
        return self.labels.dtype == object

    def image(self, index: int) -> np.ndarray:
        if self.in_memory:
            return self.images[index]
        content = Path(self.images[index]).read_bytes()
        if bytes_digest(content) != self.contents[index]:
            raise DendriticError(
                f"{self.images[index]} changed after the data was checked. Repeat the command to "
                "use the files as they are now"
            )
        return decode(content)

    @cached_property
    def instances(self) -> tuple[np.ndarray, np.ndarray]:
        """The image and the class of each label, or of each box that is not difficult."""
        if not self.has_boxes:
            return np.arange(len(self)), self.labels
        labels, difficult = (
            np.concatenate([target[key] for target in self.labels])
            for key in ("labels", "difficult")
        )
        images = np.repeat(np.arange(len(self)), [len(target["labels"]) for target in self.labels])
        return images[~difficult], labels[~difficult]

    def class_counts(self, classes: int) -> np.ndarray:
        return np.bincount(self.instances[1], minlength=classes)

    @cached_property
    def images_digest(self) -> str:
        return bytes_digest("".join(self.contents).encode())

    def digest(self, classes: Sequence[str]) -> str:
        """Of the images, their order and their labels, but not of their names or places."""
        total = hashlib.sha256("\0".join([self.images_digest, *classes]).encode())
        total.update(self._label_bytes)
        return total.hexdigest()[:16]

    @cached_property
    def _label_bytes(self) -> bytes:
        if not self.has_boxes:
            return self.labels.astype("<i8").tobytes()
        keys = ("boxes", "labels", "difficult")
        columns = [np.concatenate([target[key] for target in self.labels]) for key in keys]
        rows, pieces, start = np.column_stack(columns).astype("<f4"), [], 0
        for target in self.labels:
            count = len(target["labels"])
            pieces += [count.to_bytes(8, "little"), rows[start : start + count].tobytes()]
            start += count
        return b"".join(pieces)


@dataclass
class Dataset:
    classes: list[str]
    splits: dict[str, Split]  # train, val and test; a reader with no split gives only train
    folder: str = ""  # where it was read
    origins: dict[str, str] = field(default_factory=dict)  # where each split came from, in words
    drawn: set[str] = field(default_factory=set)  # the splits that we held out
    partial: bool = False  # fewer images than the set of this name should have
    untrained: list[str] = field(default_factory=list)  # classes with test images alone
    foreign: set[str] = field(default_factory=set)  # classes that only the weights have
    lacks_training: str = ""  # why the training split that it names cannot be read
    notes: list[str] = field(default_factory=list)

    def whole(self) -> Split:
        return Split.joined([self.splits[name] for name in sorted(self.splits)])


def objects(values: Iterable[Any]) -> np.ndarray:
    return np.fromiter(values, dtype=object)
