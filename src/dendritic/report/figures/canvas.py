"""What the figures share: panels, one colour for each layer, and the files that they become."""

import io
import math
import zlib
from collections import defaultdict
from collections.abc import Callable, Sequence
from textwrap import fill
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure

from dendritic.files import csv_text
from dendritic.report.boards import Row
from dendritic.report.labels import Labeller, in_words

_STYLE: Any = {
    "font.size": 9,
    "axes.titlesize": 9.5,
    "text.parse_math": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "pdf.fonttype": 42,
}
# For layers that name no colour. With the built-in layers' they are Okabe and Ito's.
_SPARE_COLOURS = ("#56B4E9", "#D55E00", "#777777", "#8C6D31", "#5E3C99")
_MARKERS = "osD^vP<>"
# Past these a figure cannot be read. The tables have every row.
MOST_PANELS, MOST_SERIES = 12, 8
Panels = dict[str, dict[str, Row]]  # by title, then by label


class Canvas:
    """A grid of panels with one legend. It keeps the plotted numbers, for the CSV file."""

    def __init__(
        self, count: int, columns: int = 3, height: float = 2.7, share_y: bool = True
    ) -> None:
        columns = min(count, columns)
        lines = math.ceil(count / columns)
        size = (min(11, 1.5 + 4.2 * columns), 0.5 + height * lines)
        self.figure, self.columns = Figure(figsize=size, layout="constrained"), columns
        self.panels: list[Any] = []
        for index in range(count):
            shared = self.panels[0] if share_y and index else None
            self.panels.append(self.figure.add_subplot(lines, columns, index + 1, sharey=shared))
        self.handles: dict[str, Any] = {}
        self.points: list[Sequence[Any]] = []
        self._variants: dict[str, list[str]] = defaultdict(list)

    def style(self, label: str, row: Row) -> tuple[Any, str]:
        """The layer's colour, darker or paler for each further variant, and a marker."""
        layer, variants = row.layer, self._variants[row.layer.title]
        if label not in variants:
            variants.append(label)
        place = variants.index(label)
        spare = _SPARE_COLOURS[zlib.crc32(layer.title.encode()) % len(_SPARE_COLOURS)]
        colour = np.array(to_rgb(layer.colour or spare))
        towards, share = 1 - place % 2, 0.3 * ((place + 1) // 2 % 4)
        return tuple(colour + share * (towards - colour)), _MARKERS[place % len(_MARKERS)]

    def title(self, axes: Any, text: str) -> None:
        characters = int(12 * (self.figure.get_figwidth() / self.columns - 0.7))
        axes.set_title("\n".join(fill(line, characters) for line in text.splitlines()))

    def record(self, axes: Any, label: str, xs: Sequence[Any], by_x: Sequence[Any]) -> None:
        panel = " ".join(axes.get_title().split())
        self.points += [(panel, label, x, y) for x, ys in zip(xs, by_x, strict=True) for y in ys]

    def finish(self) -> "Canvas":
        if self.handles:
            width = self.figure.get_figwidth() / (0.7 + 0.075 * max(map(len, self.handles)))
            columns = max(1, min(4, int(width)))
            lines = math.ceil(len(self.handles) / columns)
            self.figure.set_figheight(self.figure.get_figheight() + 0.2 * lines)
            entries = list(self.handles.values()), list(self.handles)
            self.figure.legend(*entries, loc="outside lower center", ncols=columns, frameon=False)
        return self


class Plot(NamedTuple):
    name: str
    title: str
    notes: str
    draw: Callable[[], Canvas]

    def render(self) -> dict[str, bytes]:
        files = {}
        kinds: dict[str, Any] = {"png": {"dpi": 130}, "pdf": {"metadata": {"CreationDate": None}}}
        with matplotlib.rc_context(_STYLE):
            canvas = self.draw().finish()
            for kind, options in kinds.items():
                canvas.figure.savefig(buffer := io.BytesIO(), format=kind, **options)
                canvas.figure.set_layout_engine("none")  # laying out is half of the work
                files[kind] = buffer.getvalue()
        if canvas.points:
            files["csv"] = csv_text([("panel", "series", "x", "y"), *canvas.points]).encode()
        return files


def panels_of(rows: Sequence[Row]) -> Panels:
    """A panel for each model, length of training and control. Its rows differ in the rest."""
    groups = defaultdict(list)
    for row in rows:
        groups[row.model, row.epochs, str(row.controls)].append(row)
    everyone, panels = Labeller(rows), {}
    for members in list(groups.values())[:MOST_PANELS]:
        first = members[0]
        shared = [
            key for key in everyone.keys(first) if key == "train.epochs" or key in first.controls
        ]
        title = "\n".join([first.model, ", ".join(in_words(first, key) for key in shared)]).strip()
        names = Labeller(members)
        labelled: dict[str, Row] = {}
        for row in members[:MOST_SERIES]:
            label = ", ".join([row.layer.title, *names.words(row, without=shared)])
            labelled[f"{label} ({len(labelled) + 1})" if label in labelled else label] = row
        panels[title] = labelled
    return panels


def means(by_x: Sequence[Sequence[float]]) -> list[float]:
    return [float(np.mean(values)) if len(values) else math.nan for values in by_x]


def dots(axes: Any, xs: Sequence[Any], by_x: Sequence[Sequence[float]], colour: Any = "k") -> None:
    points = [(x, value) for x, values in zip(xs, by_x, strict=True) for value in values]
    axes.plot([x for x, _ in points], [y for _, y in points], ".", color=colour, markersize=3.5)


def name_ticks(axes: Any, labels: Sequence[str]) -> None:
    axes.set_xticks(range(len(labels)), labels, rotation=35, ha="right", rotation_mode="anchor")
