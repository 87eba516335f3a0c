"""PASCAL VOC annotations. An image and its XML file are paired by their stem."""

import math
import re
from collections.abc import Sequence
from pathlib import Path
from xml.etree.ElementTree import Element, ParseError

from defusedxml import DefusedXmlException, ElementTree

from dendritic.config import DataConfig
from dendritic.data import archives, listing
from dendritic.data.collect import Box, Entry, collect
from dendritic.data.dataset import Dataset
from dendritic.data.finder import parts_of
from dendritic.data.findings import Findings
from dendritic.data.listing import fold
from dendritic.errors import DendriticError

CLASSES = ["aeroplane", "bicycle", "bird", "boat", "bottle", "bus", "car", "cat", "chair", "cow"]
CLASSES += ["diningtable", "dog", "horse", "motorbike", "person", "pottedplant", "sheep", "sofa"]
CLASSES += ["train", "tvmonitor"]
IMAGES_2007 = 9963
MAX_DEPTH = 32


def read_2007(config: DataConfig) -> Dataset:
    if config.root is None:
        from torchvision.datasets.voc import DATASET_YEAR_DICT

        parts = [DATASET_YEAR_DICT[year] for year in ("2007", "2007-test")]
        root = archives.unpack([archives.download(p["url"], p["md5"], "VOC2007") for p in parts])
    else:
        root = archives.open_root(config.root)
    years = [*root.glob("VOC2007"), *root.glob("*/VOC2007"), *root.glob("*/*/VOC2007")]
    dataset = _read(years[0] if len(years) == 1 else root, config, CLASSES, complete=True)
    dataset.partial = sum(map(len, dataset.splits.values())) != IMAGES_2007
    return dataset


def read(config: DataConfig) -> Dataset:
    return _read(archives.open_root(str(config.root)), config, config.classes, complete=False)


def _read(root: Path, config: DataConfig, classes: Sequence[str] | None, complete: bool) -> Dataset:
    """In a `complete` set every image has an annotation. Elsewhere none means no objects."""
    if not root.is_dir():
        raise DendriticError(f"data.root={root} must be a folder or an archive of VOC annotations")
    findings = Findings(root)
    images: dict[tuple[str, str], str] = {}
    annotations: dict[tuple[str, str], str] = {}
    lists = []
    for inside in listing.walk(root):
        path, folders = findings.prefix + inside, inside.casefold().split("/")[:-1]
        if "segmentationclass" in folders or "segmentationobject" in folders:
            continue
        split = next(filter(None, map(listing.split_named, folders)), "train")
        key = split, fold(listing.stem(path))
        if listing.is_image(path) or path.lower().endswith(".xml"):
            first = (images if listing.is_image(path) else annotations).setdefault(key, path)
            if first != path:
                findings.problem(path, f"has the same stem as {findings.short(first)}")
        elif folders[-2:] == ["imagesets", "main"] and config.split == "official":
            lists.append(Path(path))
    if not annotations:
        raise DendriticError(f"{root} holds no XML annotations")
    if len({stem for _, stem in images}) == len(images):  # the XML files may be in one flat folder
        homes = {stem: split for split, stem in images}
        annotations = {
            (homes.get(stem, split), stem): p for (split, stem), p in annotations.items()
        }
    for key in sorted(annotations.keys() - images.keys()):
        findings.problem(annotations[key], "has no image of the same stem")
    listed = _listed_splits(lists, {stem for _, stem in images}, findings)

    entries = []
    for (split, stem), path in images.items():
        annotation = annotations.get((split, stem))
        if listed and stem not in listed:
            findings.note(path, "is in no list in ImageSets/Main, so it is unused")
            continue
        if annotation is None and complete:
            findings.problem(path, "has no annotation")
        elif annotation is None:
            findings.note(path, "has no annotation, so it counts as having no objects")
        boxes = []
        try:
            boxes = _boxes(annotation) if annotation else []
        except DefusedXmlException:
            findings.problem(annotation, "defines XML entities, which are never expanded")
        except (ValueError, LookupError, ParseError, OSError) as error:
            findings.problem(annotation, error)
        entries.append(Entry(path, boxes, listed.get(stem, split), source=annotation))
    dataset = collect(entries, findings, classes)
    if listed:
        dataset.origins = dict.fromkeys(dataset.splits, "its list in ImageSets/Main")
    return dataset


def _listed_splits(lists: list[Path], stems: set[str], findings: Findings) -> dict[str, str]:
    splits: dict[str, str] = {}
    for name in ("train", "val", "test", "trainval"):
        for path in (path for path in lists if path.name.lower() == f"{name}.txt"):
            try:
                lines = [
                    fold(line) for line in listing.read_text(path).splitlines() if line.strip()
                ]
            except ValueError as error:
                findings.problem(path, error)
                continue
            for line in lines:
                file = "".join(parts_of(line)[-1:])
                stem = file if file in stems else listing.stem(file)
                split = splits.setdefault(stem, "train" if name == "trainval" else name)
                if stem not in stems:
                    findings.problem(path, f"lists {line}, which has no image")
                elif split != name and (name != "trainval" or split == "test"):
                    findings.problem(path, f"lists {line}, which is also in the {split} list")
    return splits


def _boxes(path: str) -> list[Box]:
    root = ElementTree.fromstring(listing.read_bytes(path).lstrip())
    level = [root]
    for _ in range(MAX_DEPTH):
        for element in level:
            element.tag = element.tag.rpartition("}")[2].lower()
        level = [child for element in level for child in element]
    if level:
        raise ValueError(f"is nested more than {MAX_DEPTH} deep")
    if root.tag != "annotation":
        raise ValueError(f"is not a VOC annotation: it starts with <{root.tag}>")
    boxes = []
    for item in root.findall("object"):
        name = item.findtext("name", "").strip()
        if not name:
            raise ValueError("an object has no name")
        x1, y1, x2, y2 = (_number(item, tag) for tag in ("xmin", "ymin", "xmax", "ymax"))
        # VOC counts pixels from 1 and includes both ends. A box drawn with no extent stays empty.
        corners = (x1 - (x2 > x1), y1 - (y2 > y1), x2, y2)
        difficult = re.fullmatch(r"0*1([.,]0*)?|true|yes", fold(item.findtext("difficult", "")))
        boxes.append(Box(name, corners, bool(difficult)))
    return boxes


def _number(item: Element, tag: str) -> float:
    text = item.findtext(f"bndbox/{tag}", "").strip()
    if re.fullmatch(r"[1-9]\d?,\d{3}", text):
        raise ValueError(f"{tag} is {text}: is that a decimal comma? Write it with a point or none")
    try:
        value = float(text.replace(",", "."))
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise ValueError(f"an object's {tag} is {text!r}, not a number")
    return value
