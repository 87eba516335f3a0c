"""From a reader's files and labels to a checked `Dataset`, or to all its problems at once."""

import posixpath
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from dendritic.data.dataset import Dataset, Split, objects
from dendritic.data.findings import SHOWN, Findings, printable
from dendritic.data.images import TWELVE_BIT_PEAK
from dendritic.data.inspection import inspect
from dendritic.data.listing import fold, natural_key
from dendritic.errors import DendriticError


class Box(NamedTuple):
    name: str
    corners: tuple[float, float, float, float]
    difficult: bool = False
    relative: bool = False  # corners are shares of the image's width and height


class Entry(NamedTuple):
    path: str
    label: str | list[Box]
    split: str = "train"
    group: str = ""
    source: object = None  # where the label is written, for messages
    size: tuple[int, int] | None = None  # the height and width that the label was made for

    @property
    def names(self) -> Iterable[str]:
        return [self.label] if isinstance(self.label, str) else [box.name for box in self.label]


def collect(entries: list[Entry], findings: Findings, classes: Sequence[str] | None) -> Dataset:
    """`classes` fixes the classes and their order. Without it they are those that occur."""
    if not entries and not findings.problems:
        findings.problem(findings.root, "holds no labelled images")
    entries = sorted(entries, key=lambda entry: entry.path.replace("/", "\0"))
    spellings = {name for entry in entries for name in entry.names}
    classes = list(classes or _classes_among(spellings))
    numbers = _number_classes(spellings, classes, entries, findings)
    facts = _check_images(entries, findings)
    findings.stop_on_problems()

    if isinstance(entries[0].label, str):
        labels = np.array([numbers[str(entry.label)] for entry in entries], np.int64)
    else:
        labels = _targets(entries, facts["size"], numbers, findings)
    whole = Split(
        ids=objects(findings.short(entry.path) for entry in entries),
        images=objects(entry.path for entry in entries),
        sizes=facts["size"],
        contents=facts["content"].astype(str).astype(object),
        pixels=facts["pixels"].astype(str).astype(object),
        thumbnails=facts["thumbnail"],
        labels=labels,
        groups=objects(entry.group for entry in entries),
        families=np.arange(len(entries)),
    )
    homes = objects(entry.split for entry in entries)
    splits = {name: whole.subset(homes == name) for name in dict.fromkeys(homes)}
    origins = {name: _shared_folder(split.ids) for name, split in splits.items()}
    folder = printable(str(findings.root))
    return Dataset(classes, splits, folder, origins, notes=findings.notes)


def _classes_among(spellings: Iterable[str]) -> list[str]:
    # Where spellings differ the shortest wins, then the lower-case one, whichever comes first.
    normal = {unicodedata.normalize("NFKC", name).strip() for name in spellings}
    names = sorted(normal, key=lambda name: (-len(name), name))
    return sorted({fold(name): name for name in names}.values(), key=natural_key)


def _number_classes(
    spellings: set[str], classes: list[str], entries: list[Entry], findings: Findings
) -> dict[str, int]:
    index = {fold(name): number for number, name in enumerate(classes)}
    if len(index) < len(classes):
        findings.problem(findings.root, f"two classes have the same name: {', '.join(classes)}")
    for name in classes:
        if printable(name) != name:
            findings.problem(name, "this name is not UTF-8. Rename the folder")
    if strays := {name for name in spellings if fold(name) not in index}:
        known = ", ".join(classes[:SHOWN])
        for entry in entries:
            for name in sorted(strays.intersection(entry.names)):
                where = entry.source or entry.path
                findings.problem(where, f"class {name!r} is not one of {known}")
    return {name: index[fold(name)] for name in spellings - strays}


def _check_images(entries: list[Entry], findings: Findings) -> np.ndarray:
    facts, faults = inspect([entry.path for entry in entries])
    for index, fault in faults.items():
        findings.problem(entries[index].path, fault)
    if len(entries) >= 8 and not faults and facts["brightest"].max() <= TWELVE_BIT_PEAK:
        cause = "Were they made from 12-bit values without scaling?"
        findings.problem(findings.root, f"every image is nearly black. {cause}")
    for index, entry in enumerate(entries):
        if entry.size and index not in faults and entry.size != tuple(facts["size"][index]):
            real, labelled = (f"{w}×{h}" for h, w in (facts["size"][index], entry.size))
            findings.problem(entry.path, f"is {real} upright, but was labelled as {labelled}")
    return facts


def _targets(
    entries: list[Entry], sizes: np.ndarray, numbers: dict[str, int], findings: Findings
) -> np.ndarray:
    """Each image's boxes in pixels, clipped to it."""
    boxes: list[Any] = [box for entry in entries for box in entry.label]
    image = np.repeat(np.arange(len(entries)), [len(entry.label) for entry in entries])
    limits = np.tile(sizes[image, ::-1], 2)
    relative = np.array([box.relative for box in boxes], bool)
    given = np.array([box.corners for box in boxes], float).reshape(-1, 4)
    given[relative] *= limits[relative]
    corners = given.clip(0, limits)
    kept = (corners[:, 2:] > corners[:, :2]).all(1)
    # Labelling tools disagree by a pixel about where an image starts.
    clipped = kept & (np.abs(corners - given) > 1).any(1)
    for chosen, what in ((~kept, "with no area in the image dropped"), (clipped, "clipped")):
        for index, count in zip(*np.unique(image[chosen], return_counts=True), strict=True):
            findings.note(entries[index].source, f"{count} box(es) {what}")

    corners = corners[kept].astype(np.float32)
    labels = np.array([numbers[box.name] for box in boxes], np.int64)[kept]
    difficult = np.array([box.difficult for box in boxes], bool)[kept]
    bounds = np.searchsorted(image[kept], np.arange(len(entries) + 1)).tolist()
    return objects(
        {"boxes": corners[own], "labels": labels[own], "difficult": difficult[own]}
        for own in map(slice, bounds, bounds[1:])
    )


def _shared_folder(ids: np.ndarray) -> str:
    """The ids are sorted, so the first and the last differ the most."""
    folder = posixpath.dirname(posixpath.commonprefix([ids[0], ids[-1]]))
    return f"{folder}/" if folder else "the data's folder"


def with_classes(dataset: Dataset, classes: list[str]) -> Dataset:
    """Renumber a set's labels to a trained run's classes, matching them by name."""
    known = {fold(name): number for number, name in enumerate(classes)}
    if strays := [name for name in dataset.classes if fold(name) not in known]:
        raise DendriticError(
            f"the run was not trained on {', '.join(strays)}. Its classes: {', '.join(classes)}"
        )
    numbers = np.array([known[fold(name)] for name in dataset.classes], np.int64)

    def renumbered(split: Split) -> Split:
        if not split.has_boxes:
            return replace(split, labels=numbers[split.labels])
        targets = (target | {"labels": numbers[target["labels"]]} for target in split.labels)
        return replace(split, labels=objects(targets))

    splits = {name: renumbered(split) for name, split in dataset.splits.items()}
    return replace(dataset, classes=classes, splits=splits)
