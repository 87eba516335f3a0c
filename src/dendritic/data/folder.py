"""One folder per class, with or without train, val and test folders above them."""

import re
from collections import Counter
from pathlib import Path

from dendritic.config import DataConfig
from dendritic.data.archives import open_root
from dendritic.data.collect import Entry, Findings, collect
from dendritic.data.dataset import Dataset
from dendritic.data.listing import is_image, split_named, walk
from dendritic.errors import DendriticError


def read(config: DataConfig) -> Dataset:
    findings = Findings(open_root(str(config.root)))
    return collect(class_folder_entries(findings), findings, config.classes)


def _split_in(folder: str) -> str | None:
    """The split in a name such as training_set or seg_test."""
    return next(filter(None, map(split_named, re.split(r"[\W_]+", folder))), None)


def class_folder_entries(findings: Findings) -> list[Entry]:
    root = findings.root
    if not root.is_dir():
        raise DendriticError(f"{root} is not a folder. For a label table use data=csv")
    places = {path: path.relative_to(root).parts[:-1] for path in filter(is_image, walk(root))}
    splits = {top: _split_in(top) for top in {place[0] for place in places.values() if place}}
    # One class may well be called train or test_tube. Two such folders are splits.
    has_splits = len(set(splits.values()) - {None}) > 1 or any(
        len(place) > 1 and split_named(place[0]) for place in places.values()
    )
    entries, loose = [], Counter[Path]()
    for path, place in places.items():
        split = (splits[place[0]] if place else None) if has_splits else "train"
        if split is None or len(place) <= has_splits:
            loose[path.parent] += 1
        else:
            entries.append(Entry(path, place[has_splits], split))
    layout = "SPLIT/CLASS/, where SPLIT is train, val or test" if has_splits else "a class folder"
    for folder, count in loose.items():
        findings.problem(folder, f"has {count} image(s) that are not inside {layout}")
    return entries
