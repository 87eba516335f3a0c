"""A YOLO data.yaml and its label files. Its `download` script, if it has one, is never run."""

from pathlib import Path
from typing import Any

import yaml

from dendritic.config import DataConfig
from dendritic.data import archives, listing
from dendritic.data.collect import Box, Entry, Findings, collect
from dendritic.data.dataset import Dataset
from dendritic.errors import DendriticError

# Rounding and sloppy drawing go this far past the border. Further means another unit or order.
_SLACK = 0.05


def read(config: DataConfig) -> Dataset:
    root = archives.open_root(str(config.root))
    candidates = [root] if root.is_file() else sorted(root.glob("[!.]*.y*ml"))
    if len(candidates) != 1:
        raise DendriticError(f"data.root={config.root} must be, or hold, one data.yaml")
    file = candidates[0]
    findings = Findings(file.parent)
    try:
        # BaseLoader keeps every value as text, so a class called `no` or `007` stays itself.
        spec = yaml.load(listing.read_text(file), yaml.BaseLoader)
        classes = _class_names(spec)
    except (ValueError, yaml.YAMLError, RecursionError) as error:
        raise DendriticError(f"{file}: {error}") from error

    entries: dict[Path, Entry] = {}
    for key, value in spec.items():
        split = listing.split_named(key)
        if split is None or value in ("", "null", "~"):
            continue
        places = value if isinstance(value, list) else [value]
        images = [p for place in places for p in _images(file, spec.get("path"), place, findings)]
        if split != "train" and value == spec.get("train"):
            findings.note(file, f"{key} is the training set again, so a split is made instead")
            continue
        found = [_entry(path, split, classes, "kpt_shape" in spec, findings) for path in images]
        if found and not any(entry.source for entry in found):
            if split != "test":
                findings.problem(file, f"no image of {key} has a file in a labels/ folder")
            continue
        for entry in found:
            first = entries.setdefault(entry.path, entry)
            if first.split != split and "train" in (first.split, split):
                findings.problem(entry.path, f"is in both {first.split} and {split}")
            elif split == "test":
                entries[entry.path] = entry
    used = {entry.source for entry in entries.values() if isinstance(entry.source, Path)}
    for folder in sorted({label.parent for label in used if "labels" in label.parts}):
        for label in sorted(set(folder.glob("[!.]*.txt")) - used - {folder / "classes.txt"}):
            findings.note(label, "belongs to no listed image, so it is unused")
    return collect(list(entries.values()), findings, classes)


def _class_names(spec: Any) -> list[str]:
    names = spec.get("names") if isinstance(spec, dict) else None
    if isinstance(names, dict):
        names = [names.get(str(number)) for number in range(len(names))]
    if (
        not isinstance(names, list)
        or not all(name and isinstance(name, str) for name in names)
        or not names
    ):
        raise ValueError("needs `names`: a list of classes, or classes numbered from 0")
    if spec.get("nc", str(len(names))) != str(len(names)):
        raise ValueError(f"`nc` disagrees with the {len(names)} names")
    return names


def _images(file: Path, base: object, place: object, findings: Findings) -> list[Path]:
    if not isinstance(place, str):
        findings.problem(file, "train, val and test must be paths or lists of paths")
        return []
    place = place.replace("\\", "/")
    # `path` often names the machine the set was made on, and exporters write a stray `../`.
    bases = [file.parent / Path(base).expanduser()] if isinstance(base, str) else []
    options = [folder / place for folder in (*bases, file.parent)]
    options.append(file.parent / place.removeprefix("../"))
    path = next((option for option in options if option.exists()), None)
    if path is None:
        findings.problem(file, f"{place} does not exist")
        return []
    if path.is_dir():
        return list(filter(listing.is_image, listing.walk(path)))
    try:
        lines = listing.read_text(path, listing.MAX_TABLE_BYTES).splitlines()
    except ValueError as error:
        findings.problem(path, error)
        return []
    return [path.parent / line.strip().replace("\\", "/") for line in lines if line.strip()]


def _entry(image: Path, split: str, classes: list[str], pose: bool, findings: Findings) -> Entry:
    parts = list(image.with_suffix(".txt").parts)
    if "images" in parts:
        parts[len(parts) - 1 - parts[::-1].index("images")] = "labels"
    label = next((p for p in (Path(*parts), image.with_suffix(".txt")) if p.is_file()), None)
    if label is None:
        findings.note(image, "has no label file, so it counts as having no objects")
        return Entry(image, [], split)
    boxes, number = [], 0
    try:
        for number, line in enumerate(listing.read_text(label).splitlines(), 1):  # noqa: B007
            if line.strip():
                boxes.append(_box(line, classes, pose))
    except ValueError as error:
        findings.problem(findings.short(label) + (f" line {number}" if number else ""), error)
    return Entry(image, boxes, split, source=label)


def _box(line: str, classes: list[str], pose: bool) -> Box:
    words = line.split()
    # With a space between all the numbers, a comma inside one is a decimal comma.
    words = [w.strip(",;") for w in words] if len(words) >= 5 else line.replace(",", " ").split()
    try:
        label, *values = (float(word.replace(",", ".")) for word in words)
    except ValueError:
        raise ValueError(f"{line.strip()[:60]!r} is not a row of numbers") from None
    values = values[:4] if pose else values  # keypoints follow the box
    if label not in range(len(classes)):
        raise ValueError(f"class {label:g} is not between 0 and {len(classes) - 1}")
    if len(values) < 4 or len(values) % 2:
        raise ValueError("expected class, x, y, width, height, or class and a polygon")
    if stray := [value for value in values if not -_SLACK <= value <= 1 + _SLACK]:
        raise ValueError(f"coordinate {stray[0]:g} is not a share of the image, from 0 to 1")
    if len(values) == 4:
        x, y, width, height = values
        values = [x - width / 2, y - height / 2, x + width / 2, y + height / 2]
    xs, ys = values[::2], values[1::2]
    return Box(classes[int(label)], (min(xs), min(ys), max(xs), max(ys)), relative=True)
