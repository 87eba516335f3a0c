"""Seeded, stratified splits that keep each family of images on one side."""

import hashlib
from collections import defaultdict
from dataclasses import replace

import numpy as np

from dendritic.config import DataConfig
from dendritic.data.dataset import Dataset, Split
from dendritic.data.families import find_families
from dendritic.errors import DendriticError


def complete_splits(dataset: Dataset, config: DataConfig, draws: bool = True) -> Dataset:
    """Make whichever of train, val and test the data did not bring, or only name a test split."""
    if draws and dataset.lacks_training:
        raise DendriticError(dataset.lacks_training)
    dataset = _with_families(dataset, config)
    splits, origins, notes = dataset.splits, dict(dataset.origins), list(dataset.notes)
    if not draws and splits.keys() == {"train"}:
        splits, origins = {"test": splits["train"]}, {"test": origins["train"]}
    elif draws and (config.split == "random" or "train" not in splits):
        splits, origins = {"train": dataset.whole()}, {"train": "all the images"}
    if "val" in splits and "test" not in splits:
        splits["test"], origins["test"] = splits.pop("val"), origins.pop("val")
        notes.append("the data has no test split, so its validation split is scored as the test")
    if config.group_column and "train" in splits:
        _refuse_shared_groups(splits)

    drawn, total = set(), len(splits.get("train", ()))
    for name, fraction in (("test", config.test_fraction), ("val", config.val_fraction)):
        if draws and name not in splits and fraction:
            pool = splits["train"]
            held = hold_out(pool, fraction * total, config.split_seed, name)
            splits["train"], splits[name] = pool.subset(~held), pool.subset(held)
            origins[name] = f"held out of train with data.split_seed={config.split_seed}"
            drawn.add(name)
    untrained = []
    if len(splits.get("train", ())) and not splits["train"].has_boxes:
        unseen = np.setdiff1d(splits["test"].labels, splits["train"].labels)
        untrained = [dataset.classes[label] for label in unseen]

    partial = dataset.partial
    for name, split in splits.items():
        if config.limit and len(split) > config.limit:
            chosen = _shuffled(split, config.split_seed, "limit")[: config.limit]
            splits[name], partial = split.subset(np.sort(chosen)), True
            origins[name] += f", cut from {len(split):,} by data.limit"
    changes = {"origins": origins, "drawn": drawn, "untrained": untrained, "notes": notes}
    return replace(dataset, splits=splits, partial=partial, **changes)  # type: ignore[arg-type]


def _with_families(dataset: Dataset, config: DataConfig) -> Dataset:
    families, splits = find_families(dataset.whole(), dataset.classes, config), {}
    for name, split in sorted(dataset.splits.items()):
        splits[name] = replace(split, families=families[: len(split)])
        families = families[len(split) :]
    return replace(dataset, splits=splits)


def _refuse_shared_groups(splits: dict[str, Split]) -> None:
    for name in sorted(splits.keys() - {"train"}):
        if shared := sorted(set(splits["train"].groups) & set(splits[name].groups) - {""}):
            raise DendriticError(
                f"{len(shared)} group(s), such as {shared[0]!r}, are in both the given train and "
                f"{name} splits. data.split=random makes splits that keep each group on one side"
            )


def check_trainable(dataset: Dataset) -> None:
    train = dataset.splits["train"]
    if len(train) < 2:
        raise DendriticError(
            f"only {len(train)} image(s) are left to train on. Copies of an image, and images of "
            "one group, stay together; add images or lower data.test_fraction"
        )
    if train.has_boxes:
        for name, split in dataset.splits.items():
            if not len(split.instances[1]):
                raise DendriticError(f"the images of the {name} split have no boxes")
    elif len(dataset.classes) < 2:
        raise DendriticError(f"a classifier needs two classes, but found only {dataset.classes}")
    elif dataset.untrained and "test" not in dataset.drawn:
        names = ", ".join(dataset.untrained)
        raise DendriticError(f"the test split has classes with no training image: {names}")


def _shuffled(split: Split, seed: int, purpose: str) -> np.ndarray:
    """An order that depends on the images' content, not on names or a library's generator."""
    keys = [hashlib.sha256(f"{purpose} {seed} {c}".encode()).digest() for c in split.contents]
    return np.argsort(np.array(keys, "S32"), kind="stable")


def hold_out(split: Split, count: float, seed: int, purpose: str) -> np.ndarray:
    """Whether each image is among the `count` or so that leave `split`."""
    order, members = _shuffled(split, seed, purpose), defaultdict(list)
    for index, family in zip(order.tolist(), split.families[order].tolist(), strict=True):
        members[family].append(index)
    labels = [0] * len(split) if split.has_boxes else split.labels.tolist()
    strata = defaultdict(list)
    for indices in members.values():
        strata[labels[indices[0]]].append(indices)

    chosen: list[int] = []
    due = 0.0
    for _, families in sorted(strata.items()):
        due += count * sum(map(len, families)) / len(split)
        # A class's last family always stays for training.
        for indices in families[:-1]:
            if len(chosen) + len(indices) / 2 <= due:
                chosen += indices
    if not chosen and members:
        largest: list[list[int]] = max(strata.values(), key=len)
        chosen = min(largest, key=len)
    held = np.zeros(len(split), bool)
    held[chosen] = True
    _put_each_class_on_both_sides(split, held, order)
    return held


def _put_each_class_on_both_sides(split: Split, held: np.ndarray, order: np.ndarray) -> None:
    """Moves a family for each class that is on one side, unless that strands another class."""
    images, labels = split.instances
    rank = np.argsort(order)
    for side in (False, True):
        for label in np.setdiff1d(labels, labels[held[images] == side]):
            holders = images[labels == label]
            if (held[holders] == side).any():
                continue
            for family in dict.fromkeys(split.families[holders[np.argsort(rank[holders])]]):
                moved = split.families == family
                staying = labels[(held[images] != side) & ~moved[images]]
                if np.isin(labels[moved[images]], staying).all():
                    held[moved] = side
                    break
