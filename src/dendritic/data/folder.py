"""One folder per class. Train, val and test folders may be above the classes or inside them."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Collection, Sequence

from dendritic.config import DataConfig
from dendritic.data.archives import open_root
from dendritic.data.collect import Entry, collect
from dendritic.data.dataset import Dataset
from dendritic.data.families import ALTERED
from dendritic.data.findings import Findings
from dendritic.data.listing import fold, is_image, split_in, split_named, walk
from dendritic.errors import DendriticError

Place = tuple[str, ...]  # the folders from the root down to an image


def read(config: DataConfig) -> Dataset:
    findings = Findings(open_root(str(config.root)))
    return collect(class_folder_entries(findings, config.classes), findings, config.classes)


def class_folder_entries(findings: Findings, classes: Sequence[str] | None) -> list[Entry]:
    if not findings.root.is_dir():
        raise DendriticError(f"{findings.root} is not a folder. For a label table use data=csv")
    images: dict[Place, list[str]] = defaultdict(list)
    for path in filter(is_image, walk(findings.root)):
        images[tuple(path.split("/")[:-1])].append(findings.prefix + path)

    depth = _depth_of_splits(images.keys())
    splits, rests = {}, {}
    for place in images:
        if depth is None:
            splits[place], rests[place] = "train", place
        elif len(place) > depth and (split := split_in(place[depth])):
            splits[place], rests[place] = split, _without_split(place, depth)
    if depth is not None:
        _refuse_rival_folders(splits, depth, findings)
    if not classes:
        rests = _unwrapped(rests)
        _refuse_two_levels_of_classes(rests.values(), findings)
    else:
        rests = _unwrapped(rests, set(map(fold, classes)))

    layout = "a class folder" if depth is None else "SPLIT/CLASS/, with SPLIT train, val or test"
    entries = []
    for place, paths in images.items():
        if rests.get(place):
            entries += [Entry(path, rests[place][0], splits[place]) for path in paths]
        else:
            folder = posixpath.dirname(paths[0])
            findings.problem(folder, f"has {len(paths)} image(s) that are not inside {layout}")
    return entries


def _depth_of_splits(places: Collection[Place]) -> int | None:
    """One class may well be called train or test_tube. Two such folders side by side are splits."""
    for depth in range(max(map(len, places), default=0)):
        siblings = defaultdict(set)
        for place in places:
            # With no folders above or below, `blood test` is a class.
            read = split_named if len(place) == 1 else split_in
            if len(place) > depth and (split := read(place[depth])):
                siblings[place[:depth]].add(split)
        if any(len(splits) > 1 for splits in siblings.values()):
            return depth
        if depth == 0 and any(len(place) > 1 and split_named(place[0]) for place in places):
            return 0
        inner = [place for place in places if len(place) > depth and place[:depth] in places]
        if depth and any(split_named(place[depth]) for place in inner):
            return depth
    return None


def _refuse_rival_folders(splits: dict[Place, str], depth: int, findings: Findings) -> None:
    """train1 and train2 are one split. test and test_predictions may not be."""
    rivals: dict[tuple[Place, str], dict[str, str]] = defaultdict(dict)
    for place, split in splits.items():
        rivals[place[:depth], split][re.sub(r"[\W\d_]", "", fold(place[depth]))] = place[depth]
    for (above, split), names in rivals.items():
        if len(names) > 1:
            both = " and ".join(names.values())
            where = findings.root.joinpath(*above)
            findings.problem(where, f"{both} could each be the {split} split. Move one away")


def _without_split(place: Place, depth: int) -> Place:
    """Unpacking an archive often doubles its folder, as in seg_test/seg_test/sea."""
    below = place[depth + 1 :]
    doubled = len(below) > 1 and fold(below[0]) == fold(place[depth])
    return place[:depth] + (below[1:] if doubled else below)


def _unwrapped(rests: dict[Place, Place], classes: Collection[str] = ()) -> dict[Place, Place]:
    """Without the folders that only wrap all the others."""
    while True:
        tops = {fold(rest[0]) if len(rest) > 1 else None for rest in rests.values()}
        if len(tops) != 1 or tops & {None, *classes}:
            return rests
        rests = {place: rest[1:] for place, rest in rests.items()}


def _refuse_two_levels_of_classes(rests: Collection[Place], findings: Findings) -> None:
    """original/mild beside augmented/mild looks just like cat/day beside dog/day."""
    parents = defaultdict(set)
    for rest in rests:
        if len(rest) > 1:
            parents[ALTERED.sub("", fold(rest[1]))].add(rest[0])
    repeated = sorted(name for name, tops in parents.items() if len(tops) > 1)
    if len(repeated) > 1:
        tops = sorted(set().union(*(parents[name] for name in repeated)))
        findings.problem(
            findings.root,
            f"{', '.join(tops[:5])} each hold folders called {', '.join(repeated[:5])}. If those "
            "are the classes, give the folder that holds them as data.root. If the outer ones "
            "are, list them in data.classes",
        )
