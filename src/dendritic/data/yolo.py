"""A YOLO data.yaml, or a file of class names. A `download` script is never run."""

import posixpath
import re
from collections import defaultdict
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from dendritic.config import DataConfig
from dendritic.data import archives, listing
from dendritic.data.collect import Entry, collect
from dendritic.data.dataset import Dataset
from dendritic.data.finder import Finder, NotFound
from dendritic.data.findings import Findings
from dendritic.data.yolo_labels import LabelReader
from dendritic.errors import DendriticError

_NAMES_FILES = ("classes.txt", ".names", ".labels")
_LIST = re.compile(r"([a-z]+?)[_-]?(?:list|files|images|set)?\.txt", re.IGNORECASE)


class _Layout(NamedTuple):
    file: str
    classes: list[str]
    images: dict[str, list[str]]  # by split
    pose: bool = False
    lacks_training: str = ""


def read(config: DataConfig) -> Dataset:
    root = archives.open_root(str(config.root))
    findings = Findings(root if root.is_dir() else root.parent)
    finder = Finder(findings.root)
    specs = [root] if root.is_file() else sorted(root.glob("[!.]*.[yY]*[mM][lL]"))
    if len(specs) > 1:
        names = ", ".join(path.name for path in specs)
        raise DendriticError(f"{root} holds {names}. Give one of them as data.root")
    if specs and not specs[0].name.lower().endswith(_NAMES_FILES):
        layout = _from_yaml(specs[0], finder, findings)
    else:
        layout = _from_names_file([path.as_posix() for path in specs], finder, findings)
    dataset = collect(_entries(layout, finder, findings), findings, layout.classes)
    dataset.lacks_training = layout.lacks_training
    return dataset


def _from_yaml(file: Path, finder: Finder, findings: Findings) -> _Layout:
    try:
        # BaseLoader keeps every value as text, so a class called `no` or `007` stays itself.
        spec = yaml.load(listing.read_text(file), yaml.BaseLoader)
        classes = _class_names(spec)
    except (ValueError, yaml.YAMLError, RecursionError) as error:
        raise DendriticError(f"{file}: {error}") from error
    base = spec["path"] if isinstance(spec.get("path"), str) else ""
    given = [
        (split, place)
        for key, value in spec.items()
        if (split := listing.split_named(key)) and value not in ("", "null", "~")
        for place in (value if isinstance(value, list) else [value])
    ]
    images: dict[str, list[str]] = defaultdict(list)
    moved, lacks_training = False, ""
    for split, place in sorted(given, key=lambda pair: pair[0] != "train"):
        try:
            path = _locate(base, place, finder)
            if moved and not path.startswith(findings.prefix):
                raise NotFound(f"{place} is not beside this file as train is, but in another copy")
            if not (found := _images_at(path, finder, findings)):
                raise NotFound(f"{place} has no images")
            images[split] += found
            written = (findings.root / base / place.replace("\\", "/")).resolve()
            moved |= split == "train" and written.exists() and not written.samefile(path)
        except ValueError as error:
            if isinstance(error, NotFound) and split == "test":
                findings.note(file, f"test: {error}, so it is unused")
            elif isinstance(error, NotFound) and split == "train":
                lacks_training = f"train: {error}"  # given weights can be scored without it
            else:
                findings.problem(file, f"{split}: {error}")
    if lacks_training and (findings.problems or not any(images.values())):
        findings.problem(file, lacks_training)
    if not any(split == "test" for split, _ in given):
        for folder in filter(Path.is_dir, (file.parent / "test", file.parent / "images/test")):
            findings.note(folder, f"is unused, because {file.name} has no `test` line")
    return _Layout(
        file.as_posix(),
        classes,
        images,
        "kpt_shape" in spec,
        lacks_training and f"{file}: {lacks_training}",
    )


def _class_names(spec: Any) -> list[str]:
    names = spec.get("names") if isinstance(spec, dict) else None
    if isinstance(names, dict):
        names = [names.get(str(number)) for number in range(len(names))]
    if not (isinstance(names, list) and names and all(n and isinstance(n, str) for n in names)):
        raise ValueError("needs `names`: a list of classes, or classes numbered from 0")
    if spec.get("nc", str(len(names))) != str(len(names)):
        raise ValueError(f"`nc` disagrees with the {len(names)} names")
    return names


def _locate(base: str, place: object, finder: Finder) -> str:
    if not isinstance(place, str):
        raise ValueError("must be a path or a list of paths")
    try:
        return finder.find(posixpath.join(base, place.replace("\\", "/")))
    except NotFound:
        if base:  # `path` is often stale, while the splits' own paths still hold
            return _locate("", place, finder)
        raise NotFound(f"{place} does not exist") from None


def _images_at(path: str, finder: Finder, findings: Findings) -> list[str]:
    """Those in a folder, or those that a text file lists."""
    if Path(path).is_dir():
        return [f"{path}/{image}" for image in filter(listing.is_image, listing.walk(path))]
    images, beside = [], posixpath.dirname(path)
    lines = listing.read_text(path, listing.MAX_TABLE_BYTES).splitlines()
    for number, line in enumerate(map(str.strip, lines), 1):
        try:
            images += [finder.find_image(line, beside=beside)] if line else []
        except ValueError as error:
            findings.problem(f"{path} line {number}", error)
    return images


def _from_names_file(given: list[str], finder: Finder, findings: Findings) -> _Layout:
    """As labelImg, CVAT and Darknet leave it: splits come from lists, or else from folders."""
    below = [findings.prefix + path for path in finder.files]
    files = given or [path for path in below if path.lower().endswith(_NAMES_FILES)]
    if not files:
        raise DendriticError(f"{findings.root} holds no data.yaml, classes.txt or obj.names")
    classes = _names_in(files[0])
    if differing := [path for path in files[1:] if _names_in(path) != classes]:
        raise DendriticError(f"{files[0]} and {differing[0]} name different classes")

    images: dict[str, list[str]] = defaultdict(list)
    for path in finder.files:
        if (listed := _LIST.fullmatch(path)) and (split := listing.split_named(listed[1])):
            images[split] += _images_at(findings.prefix + path, finder, findings)
    if not images:
        for path in filter(listing.is_image, finder.files):
            named = filter(None, map(listing.split_in, path.split("/")[:-1]))
            images[next(named, "train")].append(findings.prefix + path)
    return _Layout(files[0], classes, images)


def _names_in(path: str) -> list[str]:
    try:
        names = [line.strip() for line in listing.read_text(path).rstrip().splitlines()]
    except ValueError as error:
        raise DendriticError(f"{path}: {error}") from error
    if not names or not all(names):
        raise DendriticError(f"{path} must have a class on each line, and no blank line between")
    return names


def _entries(layout: _Layout, finder: Finder, findings: Findings) -> list[Entry]:
    reader = LabelReader(layout.classes, layout.pose, finder, findings)
    entries: dict[str, Entry] = {}
    for split, images in layout.images.items():
        if split != "train" and images and images == layout.images.get("train"):
            findings.note(layout.file, f"{split} is the training set again, so a split is made")
            continue
        try:
            labels = [reader.label_of(image) for image in images]
        except ValueError as error:
            findings.problem(layout.file, error)
            continue
        if images and not any(labels):
            _explain_unlabelled(layout.file, split, images, finder, findings)
            continue
        for image, label in zip(images, labels, strict=True):
            entry = reader.entry(image, label, split)
            first = entries.setdefault(image, entry)
            if first.split != split and "train" in (first.split, split):
                findings.problem(image, f"is in both {first.split} and {split}")
            elif split == "test":
                entries[image] = entry
    reader.refuse_predictions()
    _note_unused_labels({str(e.source) for e in entries.values() if e.source}, findings)
    return list(entries.values())


def _explain_unlabelled(
    file: str, split: str, images: list[str], finder: Finder, findings: Findings
) -> None:
    """A test split may well come without labels. Labels in an unusual place are another matter."""
    names = {f"{listing.stem(image)}.txt".casefold() for image in images}
    strays = [
        path
        for path in finder.files
        if listing.name_of(path).casefold() in names
        and split in map(listing.split_in, path.split("/")[:-1])
    ]
    if strays:
        where = posixpath.dirname(strays[0])
        findings.problem(file, f"the labels of {split} are in {where}. Call that folder labels")
    elif split == "test":
        findings.note(file, "test has no labelled images, so it is unused")
    else:
        findings.problem(file, f"no image of {split} has a file in a labels/ folder")


def _note_unused_labels(used: set[str], findings: Findings) -> None:
    for folder in sorted(set(map(posixpath.dirname, used))):
        if "labels" in folder.casefold().split("/"):
            for name in listing.walk(folder):
                is_label = name.endswith(".txt") and name != "classes.txt" and "/" not in name
                if is_label and f"{folder}/{name}" not in used:
                    findings.note(f"{folder}/{name}", "belongs to no listed image, so it is unused")
