"""Which images a job scores. Those that its weights were trained on are left out."""

from typing import NamedTuple

import numpy as np

from dendritic.data.concerns import Concern, find_concerns
from dendritic.data.dataset import Dataset, Split
from dendritic.data.families import is_marked
from dendritic.errors import DendriticError


class ScoredImages(NamedTuple):
    name: str
    split: Split
    left_out: int
    concerns: list[Concern]


def choose_images(dataset: Dataset, name: str, seen: set[str], trains_here: bool) -> ScoredImages:
    """`seen` holds the marks of what the weights were trained on elsewhere."""
    if name == "test" and not trains_here and name in dataset.drawn:
        name = "all"  # holding images out of a set that nothing is trained on would waste them
    if name == "val" and name not in dataset.splits:
        raise DendriticError("the data has no validation split. Add data.val_fraction=0.1")
    split = dataset.whole() if name == "all" else dataset.splits[name]
    kept = split if name == "train" else _unseen(split, dataset, seen)
    concerns = find_concerns(dataset, kept, held_out=trains_here and name != "train")
    return ScoredImages(name, kept, len(split) - len(kept), concerns)


def _unseen(split: Split, dataset: Dataset, seen: set[str]) -> Split:
    """A copy of a training image, or the same patient's other eye, counts as seen."""
    if not seen:
        return split
    whole = dataset.whole()
    known = np.isin(split.families, whole.families[is_marked(whole, seen)])
    if known.all():
        raise DendriticError("the weights were trained on every one of these images")
    return split.subset(~known)
