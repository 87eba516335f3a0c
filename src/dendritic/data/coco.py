"""COCO JSON: one file, or one for each split. A crowd is a difficult box."""

import json
import math
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from dendritic.config import DataConfig
from dendritic.data import archives, listing
from dendritic.data.collect import Box, Entry, collect
from dendritic.data.dataset import Dataset
from dendritic.data.finder import Finder
from dendritic.data.findings import Findings
from dendritic.errors import DendriticError

# The official set has these beside its instances.
_OTHER_TASKS = re.compile(r"(captions|person_keypoints|panoptic|stuff)_[a-z]+\d{4}|image_info")


def read(config: DataConfig) -> Dataset:
    root = archives.open_root(str(config.root))
    folder = root if root.is_dir() else root.parent
    if folder.name.casefold() in ("annotations", "labels"):
        folder = folder.parent
    findings, finder = Findings(folder), Finder(folder)
    entries: list[Entry] = []
    origins: dict[str, str] = {}
    classes: dict[str, str] = {}
    for split, (path, document) in _documents(root, findings).items():
        origins[split] = findings.short(path)
        try:
            names = _categories(document)
            _refuse_other_kinds_of_boxes(document["annotations"])
            entries += _entries(path, document, names, split, finder, findings)
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            reason = f"it lacks {error}" if isinstance(error, KeyError) else error
            findings.problem(path, f"is not valid COCO JSON: {reason}")
            continue
        classes |= {listing.fold(name): name for name in names.values()}
    dataset = collect(entries, findings, config.classes or list(classes.values()))
    dataset.origins |= origins
    return dataset


def _documents(root: Path, findings: Findings) -> dict[str, tuple[str, Any]]:
    """Each split's file and its content."""
    paths = [root] if root.is_file() else [root / path for path in _json_files(root)]
    documents: dict[str, tuple[str, Any]] = {}
    for path in paths:
        try:
            document = json.loads(listing.read_text(path, listing.MAX_TABLE_BYTES))
        except (ValueError, RecursionError) as error:
            findings.problem(path, f"is not valid JSON: {error}")
            continue
        if not isinstance(document, dict) or not document.keys() >= {"images", "annotations"}:
            findings.note(path, "has no COCO images and annotations, so it is unused")
            continue
        names = [] if root.is_file() else [path.stem, *path.relative_to(root).parts[-2::-1]]
        split = next(filter(None, map(listing.split_in, names)), "train")
        if split == "test" and not document["annotations"]:
            findings.note(path, "has no labels, so it is unused")
        elif split in documents:
            other = findings.short(documents[split][0])
            findings.problem(path, f"and {other} are both for {split}. Give one as data.root")
        else:
            documents[split] = path.as_posix(), document
    if not documents and not findings.problems:
        raise DendriticError(f"{root} holds no COCO JSON with images, annotations and categories")
    return documents


def _json_files(root: Path) -> Iterator[str]:
    for path in listing.walk(root):
        if path.lower().endswith(".json") and not _OTHER_TASKS.match(listing.stem(path)):
            yield path


def _categories(document: Any) -> dict[str, str]:
    """Names by id. Roboflow adds a category that only stands above the others."""
    used = {str(annotation["category_id"]) for annotation in document["annotations"]}
    named = {(str(c["id"]), c["name"]) for c in document["categories"]}
    if len(dict(named)) < len(named):
        raise ValueError("two categories have the same id")
    if any(name is None or not str(name).strip() for _, name in named):
        raise ValueError("a category has no name")
    parents = {c.get("supercategory") for c in document["categories"]}
    return {
        str(category["id"]): str(category["name"]).strip()
        for category in sorted(document["categories"], key=lambda category: category["id"])
        if str(category["id"]) in used or category["name"] not in parents
    }


def _refuse_other_kinds_of_boxes(annotations: list[Any]) -> None:
    if any(0 < float(annotation.get("score") or 0) < 1 for annotation in annotations):
        raise ValueError("its annotations have a score, so they are predictions and not labels")
    boxes = (box for annotation in annotations if len(box := annotation.get("bbox") or ()) == 4)
    if 0 < max((float(value) for box in boxes for value in box), default=0) <= 1:
        raise ValueError("its boxes are shares of the image, and must be in pixels")


def _entries(
    path: str, document: Any, names: dict[str, str], split: str, finder: Finder, findings: Findings
) -> Iterator[Entry]:
    images = {str(image["id"]): image for image in document["images"]}
    if len(images) < len(document["images"]):
        findings.problem(path, "gives two images the same id")
    boxes = defaultdict(list)
    for number, annotation in enumerate(document["annotations"], 1):
        try:
            if str(annotation["image_id"]) not in images:
                raise ValueError(f"no image has the id {annotation['image_id']}")
            boxes[str(annotation["image_id"])].append(_box(annotation, names))
        except ValueError as error:
            findings.problem(f"{path} annotation {annotation.get('id', number)}", error)
    for key, image in images.items():
        try:
            file = finder.find_image(image["file_name"], posixpath.dirname(path), split)
        except ValueError as error:
            findings.problem(path, error)
            continue
        size = int(image.get("height") or 0), int(image.get("width") or 0)
        where = f"{path} image {key}"
        yield Entry(file, boxes[key], split, source=where, size=size if all(size) else None)


def _box(annotation: Any, names: dict[str, str]) -> Box:
    if str(annotation["category_id"]) not in names:
        raise ValueError(f"no category has the id {annotation['category_id']}")
    numbers = [float(value) for value in annotation.get("bbox") or ()]
    if len(numbers) != 4 or not all(map(math.isfinite, numbers)):
        raise ValueError("its bbox is not x, y, width and height")
    x, y, width, height = numbers
    crowd = any(annotation.get(key) in (1, "1") for key in ("iscrowd", "ignore", "difficult"))
    return Box(names[str(annotation["category_id"])], (x, y, x + width, y + height), crowd)
