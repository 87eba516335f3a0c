"""What makes a score less than it seems: leaks, conflicting labels and absent classes."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np
from pydantic import BaseModel

from dendritic.data.dataset import Dataset, Split
from dendritic.errors import counted


class Concern(BaseModel):
    text: str
    names: list[str]  # of the files or classes


def find_concerns(dataset: Dataset, scored: Split, held_out: bool) -> list[Concern]:
    """`held_out` says that `scored` is meant to be new to a model that saw the training split."""
    found = [*_conflicts(dataset.whole())]
    expected = {"scored": scored}
    if held_out:
        found += _overlap(dataset.splits["train"], scored)
        expected["training"] = dataset.splits["train"]
    for side, split in expected.items():
        counts = split.class_counts(len(dataset.classes))
        absent = (dataset.classes[label] for label in np.flatnonzero(counts == 0))
        if names := [name for name in absent if name not in dataset.foreign]:
            text = f"{counted(len(names), 'class')} absent from the {side} images"
            found.append(Concern(text=text, names=names))
    return found


def _overlap(train: Split, scored: Split) -> Iterator[Concern]:
    trained = set(train.pixels)
    same = np.array([pixels in trained for pixels in scored.pixels], bool)
    related = np.isin(scored.families, train.families) & ~same
    for chosen, what in ((same, "also in training"), (related, "with a relative in training")):
        if chosen.any():
            text = f"{counted(int(chosen.sum()), 'scored image')} {what}"
            yield Concern(text=text, names=scored.ids[chosen].tolist())


def _conflicts(split: Split) -> Iterator[Concern]:
    copies = defaultdict(list)
    for index in np.flatnonzero(np.bincount(split.families)[split.families] > 1).tolist():
        copies[split.pixels[index]].append(index)
    names = [
        " = ".join(split.ids[indices])
        for indices in copies.values()
        if len({_classes_shown(split, index) for index in indices}) > 1
    ]
    if names:
        yield Concern(text=f"{counted(len(names), 'image')} labelled in two ways", names=names)


def _classes_shown(split: Split, index: int) -> object:
    label = split.labels[index]
    return tuple(sorted(label["labels"])) if split.has_boxes else label
