"""A job's data, numbered as its starting weights number their classes."""

import re
from dataclasses import replace

from dendritic.config import FORMATS, Config
from dendritic.data import load_dataset
from dendritic.data.collect import with_classes
from dendritic.data.dataset import Dataset
from dendritic.data.listing import fold
from dendritic.errors import DendriticError, counted
from dendritic.models.origin import Origin, imagenet_ids

_SYNSET = re.compile(r"n\d{8}")


def read_data(config: Config, origin: Origin | None = None) -> Dataset:
    """Weights that are only scored get every image, unless they were trained on a split of them."""
    data = config.data
    is_asked_for = (
        data.split == "random" or data.val_fraction or FORMATS[data.format].source != "own"
    )
    if config.train.epochs or is_asked_for:
        return load_dataset(data)
    whole = load_dataset(data, hold_out=False)
    if origin and origin.parent and not whole.lacks_training:
        split = load_dataset(data)
        if training_content(split) == origin.parent.manifest().recipe["data"]["content"]:
            return split
    return whole


def training_content(dataset: Dataset) -> str:
    return dataset.splits.get("train", dataset.splits["test"]).digest(dataset.classes)


def has_other_classes(dataset: Dataset, origin: Origin) -> bool:
    return bool(origin.classes) and _folded(dataset.classes) != _folded(origin.classes or [])


def for_fine_tuning(dataset: Dataset, origin: Origin) -> Dataset:
    """The same classes in another order keep their trained outputs."""
    is_same = origin.classes and not has_other_classes(dataset, origin)
    is_reordered = is_same and list(map(fold, dataset.classes)) != list(
        map(fold, origin.classes or [])
    )
    return with_classes(dataset, list(origin.classes or [])) if is_reordered else dataset


def for_scoring(dataset: Dataset, origin: Origin, config: Config) -> Dataset:
    own, names = dataset.classes, origin.classes
    if not names and origin.outputs != len(own) and all(map(_SYNSET.fullmatch, own)):
        names = imagenet_ids(origin.outputs or 0)
    if names and _folded(own) <= _folded(names):
        note = f"{counted(len(own), 'class')} matched by name to the weights' {len(names):,}"
        present = _folded(own)
        foreign = {name for name in names if fold(name) not in present}
        matched = with_classes(dataset, names)
        return replace(matched, notes=[*dataset.notes, note], foreign=foreign)
    if names and not (config.data.classes and len(own) == len(names)):
        strays = [name for name in own if fold(name) not in _folded(names)]
        raise DendriticError(
            f"the weights have no class called {', '.join(strays[:5])}. Theirs are "
            f"{', '.join(names[:10])}{', …' if names[10:] else ''}. Rename yours, or list all "
            f"{len(names):,} of them in the weights' order as data.classes"
        )
    # Sorted as plain text, as torchvision's ImageFolder does, 10 comes before 2 and B before a.
    if config.data.format in ("folder", "csv") and not config.data.classes and own != sorted(own):
        raise DendriticError(
            "the weights do not name their classes, and these can be sorted in two ways. List "
            "them in the order of the outputs as data.classes"
        )
    shown = ", ".join(own[:20]) + (", …" if own[20:] else "")
    note = f"the outputs are taken to be in this order, which data.classes sets: {shown}"
    return replace(dataset, notes=[*dataset.notes, note])


def _folded(names: list[str]) -> set[str]:
    return set(map(fold, names))
