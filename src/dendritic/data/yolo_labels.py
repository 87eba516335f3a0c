"""YOLO's label files: a text file for each image, with a box or a polygon on each line."""

import posixpath

from dendritic.data import listing
from dendritic.data.collect import Box, Entry
from dendritic.data.finder import Finder
from dendritic.data.findings import Findings

# Rounding and sloppy drawing go this far past the border. Further means another unit or order.
_SLACK = 0.05
_IMAGE_FOLDERS = ("images", "jpegimages")
_PREDICTIONS = "Saved predictions add a confidence or a track id, and are not labels"


class LabelReader:
    def __init__(self, classes: list[str], pose: bool, finder: Finder, findings: Findings) -> None:
        self.classes, self.pose, self.finder, self.findings = classes, pose, finder, findings
        self._label_folders: dict[str, list[str]] = {}
        self._polygons: list[tuple[str, list[float]]] = []

    def label_of(self, image: str) -> str | None:
        """In labels/ where the image is in images/, or else beside the image."""
        folder = posixpath.dirname(image)
        if folder not in self._label_folders:
            self._label_folders[folder] = list(filter(None, [self._twin(folder), folder]))
        name = f"{listing.stem(image)}.txt"
        found = (self.finder.child(home, name) for home in self._label_folders[folder])
        return next(filter(None, found), None)

    def _twin(self, folder: str) -> str | None:
        parts = folder.split("/")
        for depth in reversed(range(len(parts))):
            if parts[depth].casefold() in _IMAGE_FOLDERS:
                return self.finder.below("/".join(parts[:depth]), ["labels", *parts[depth + 1 :]])
        return None

    def entry(self, image: str, label: str | None, split: str) -> Entry:
        if label is None:
            self.findings.note(image, "has no label file, so it counts as having no objects")
            return Entry(image, [], split)
        boxes, place = [], ""
        try:
            for number, line in enumerate(listing.read_text(label).splitlines(), 1):
                place = f" line {number}"
                if line.strip():
                    boxes.append(self._box(line, label + place))
        except ValueError as error:
            self.findings.problem(label + place, error)
        return Entry(image, boxes, split, source=label)

    def _box(self, line: str, where: str) -> Box:
        label, *values = _numbers(line)
        values = values[:4] if self.pose else values  # keypoints follow the box
        if not label.is_integer() or not 0 <= label < len(self.classes):
            raise ValueError(f"class {label:g} is not between 0 and {len(self.classes) - 1}")
        if len(values) < 4 or len(values) % 2:
            expected = "expected class, x, y, width, height, or class and a polygon"
            raise ValueError(f"{expected}. {_PREDICTIONS}" if len(values) > 4 else expected)
        for value in values:
            if not -_SLACK <= value <= 1 + _SLACK:
                cause = f". {_PREDICTIONS}" if len(values) == 6 and value == values[-1] else ""
                raise ValueError(f"coordinate {value:g} is not a share of the image, 0 to 1{cause}")
        if len(values) == 4:
            x, y, width, height = values
            values = [x - width / 2, y - height / 2, x + width / 2, y + height / 2]
        else:
            self._polygons.append((where, values))
        xs, ys = values[::2], values[1::2]
        return Box(self.classes[int(label)], (min(xs), min(ys), max(xs), max(ys)), relative=True)

    def refuse_predictions(self) -> None:
        """One polygon may end on the border. If they all end in 0 or 1, that is a track id."""
        polygons = [values for _, values in self._polygons]
        telling = len(polygons) >= 8 or all(len(values) == 6 for values in polygons)
        has_ids = telling and all(values[-1].is_integer() for values in polygons)
        if has_ids or (len(polygons) >= 8 and all(map(_is_a_box_and_two_more, polygons))):
            for where, _ in self._polygons:
                self.findings.problem(where, f"is not a polygon. {_PREDICTIONS}")


def _is_a_box_and_two_more(values: list[float]) -> bool:
    """Not every real triangle would also read as a box inside the image."""
    x, y, width, height = values[:4]
    reach = max(abs(x - 0.5) + width / 2, abs(y - 0.5) + height / 2)
    return len(values) == 6 and reach <= 0.5 + _SLACK


def _numbers(line: str) -> list[float]:
    words = line.split()
    if len(words) < 5:
        words = line.replace(",", " ").split()
    elif "," in line or ";" in line:
        # With a space between all the numbers, a comma inside one is a decimal comma.
        words = [word.strip(",;").replace(",", ".") for word in words]
    try:
        return [float(word) for word in words or [""]]
    except ValueError:
        raise ValueError(f"{line.strip()[:60]!r} is not a row of numbers") from None
