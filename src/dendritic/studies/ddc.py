"""The DDC paper (arXiv 2511.18699): Tables I-IV. Its own figures never fill a measured cell."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from dendritic.report import captions, cells
from dendritic.report.boards import CLEAN, Board, Columns, Row
from dendritic.report.cells import MISSING, Cell, Table
from dendritic.report.labels import METRIC_TITLES, Labeller, unusual
from dendritic.report.statistics import NEAR_ZERO, relative_difference, relative_gain
from dendritic.report.study import Claim, Family, Gap, Study
from dendritic.suites.paper import PAPER_NOISES


class Model(NamedTuple):
    title: str
    option: str
    source: str
    arch: str
    data: str


MODELS = [
    Model("YOLOv11-cls", "yolo11n_cls", "ultralytics", "yolo11n-cls", "cifar10"),
    Model("VGG16", "vgg16", "torchvision", "vgg16_bn", "cifar10"),
    Model("EfficientNet-B0", "efficientnet_b0", "timm", "efficientnet_b0", "cifar10"),
    Model("YOLOv11", "yolo11n", "ultralytics", "yolo11n", "voc2007"),
    Model("YOLOv8", "yolov8n", "ultralytics", "yolov8n", "voc2007"),
    Model("YOLOv5", "yolov5n", "ultralytics", "yolov5n", "voc2007"),
]
_KEYS = ("train.epochs", "train.batch_size", "train.optimizer", "train.lr", "data.image_size")
PROTOCOLS = {
    "cifar10": dict(zip(_KEYS, (200, 64, "sgd", 0.001, 32), strict=True)),
    "voc2007": dict(zip(_KEYS, (300, 16, "adam", 0.001, 640), strict=True)),
}
# Each data set's tables and their metrics. Table I is made from the first.
TABLES = {"cifar10": {"II": "accuracy"}, "voc2007": {"III": "map50", "IV": "map50_95"}}
FAMILY = Family("the DDC paper", len(MODELS))
NOISES = PAPER_NOISES.titles
_ARMS = {"conv": "Conv", "ddc": "DDC"}
_SOURCE = "Rows marked as published are the paper's (arXiv 2511.18699), which has no clean scores."
# Rounding in Tables II and III moves a recomputed gain by less than this.
_ROUNDING = 0.15


@cache
def published() -> pd.DataFrame:
    """Mean and std as printed, by table, model, conv and noise."""
    frame = pd.read_csv(Path(__file__).with_name("ddc_published.csv"), dtype=str).fillna("")
    return frame.set_index(["table", "model", "conv", "noise"]).sort_index()[["mean", "std"]]


def _printed(table: str, model: Model, conv: str, noise: str) -> str:
    return " ± ".join(filter(None, published().loc[table, model.title, conv, noise]))


def published_gains(model: Model) -> list[float]:
    """Table I for each noise and on average, recomputed from the paper's Tables II and III."""
    means = published().loc[next(iter(TABLES[model.data])), model.title]["mean"].astype(float)
    gains = [100 * (means["ddc", noise] / means["conv", noise] - 1) for noise in NOISES]
    return [*gains, float(np.mean(gains))]


class Entry(NamedTuple):
    """One of the paper's models, at the longest protocol that was run."""

    model: Model
    board: Board
    rows: list[Row]

    @property
    def on_published_data(self) -> bool:
        is_official = self.rows[0].manifest.config["data"]["split"] == "official"
        same_split = is_official == (self.model.data == "cifar10")
        return (
            self.board.data.format == self.model.data and same_split and not self.board.data.partial
        )


def _model_of(settings: dict[str, Any]) -> Model | None:
    network = (settings["model.source"], settings.get("model.arch"), settings["model.head"])
    return next((m for m in MODELS if (m.source, m.arch, "native") == network), None)


def _as_published(board: Board, row: Row) -> Model | None:
    """The paper's model, if the row is one of its two arms, trained from scratch and untreated."""
    model = _model_of(row.settings)
    plain = row.settings["conv.kind"] in _ARMS and not row.settings["model.pretrained"]
    if model and plain and not unusual(row) and board.split == "test" and row.is_on_own_data:
        return model if board.data.format == model.data or captions.is_demo(board) else None
    return None


def _entries(boards: Sequence[Board]) -> list[Entry]:
    groups = defaultdict(list)
    for board in boards:
        for row in board.rows:
            if model := _as_published(board, row):
                groups[model, board, row.protocol].append(row)
    found = [Entry(model, board, rows) for (model, board, _), rows in groups.items()]
    found = [entry for entry in found if not captions.is_demo(entry.board)] or found

    def length(entry: Entry) -> tuple[bool, int, int]:
        first, scored = entry.rows[0], any(any(row.all_scores()) for row in entry.rows)
        return scored, first.epochs * first.manifest.data.images.get("train", 0), len(entry.rows)

    by_model = ([entry for entry in found if entry.model == model] for model in MODELS)
    return [max(entries, key=length) for entries in by_model if entries]


class DdcStudy(Study):
    definitions = {
        "The six noises": "Gaussian, Poisson, salt and pepper, speckle, Rayleigh and gamma noise, "
        "in the DDC paper's ranges. They are added to the scored images only."
    }

    def model_title(self, settings: dict[str, Any]) -> str | None:
        model = _model_of(settings)
        return model.title if model else None

    def notes(self, board: Board, rows: Sequence[Row]) -> Iterator[str]:
        own = [row for row in rows if _model_of(row.settings)]
        return captions.departures(own, PROTOCOLS.get(board.data.format, {}))

    def claims(self, board: Board) -> Iterator[Claim]:
        for row in board.rows:
            model, baseline = _as_published(board, row), board.baseline(row)
            if model and baseline and not captions.is_demo(board):
                yield Claim(row, baseline, FAMILY, _claim(model, board))

    def tables(self, boards: Sequence[Board], studies: Sequence[Study]) -> Iterator[Table]:
        entries = _entries(boards)
        if any(entry.board.baseline(row) for entry in entries for row in entry.rows):
            yield _table_1(entries)
        for data, tables in TABLES.items():
            if own := [entry for entry in entries if entry.model.data == data]:
                yield from (_scores(own, numeral, tables[numeral], studies) for numeral in tables)
        if any(entry.on_published_data for entry in entries):
            yield _disagreements()

    def gaps(self, boards: Sequence[Board]) -> Iterator[Gap]:
        entries = [entry for entry in _entries(boards) if not captions.is_demo(entry.board)]
        for model in MODELS:
            own = [entry for entry in entries if entry.model == model]
            alike = own or [entry for entry in entries if entry.model.data == model.data]
            present = {row.settings["conv.kind"] for entry in own for row in entry.rows}
            for _, board, (like, *_) in alike[:1]:
                for conv in (conv for conv in _ARMS if conv not in present):
                    what = f"{board.name}: {model.title} {_ARMS[conv]}"
                    yield Gap(
                        what, board, like, board.seeds(like), {"model": model.option, "conv": conv}
                    )


def _claim(model: Model, board: Board) -> str:
    table, metric = next(iter(TABLES[model.data].items()))
    if board.metric != metric:
        return ""
    means = published().loc[table, model.title]["mean"].astype(float)
    points = (means["ddc"] - means["conv"]).mean() * 100 / cells.scale(metric)
    return f"The paper's tables give {points:+.1f} points, or {published_gains(model)[-1]:+.1f}%."


def _row_names(entry: Entry, row: Row) -> list[str]:
    settings = Labeller(entry.rows).settings(row)
    layer = f"{row.layer.title} {settings}".strip()
    return [entry.model.title, layer, str(row.epochs), cells.seed_count(row)]


def _published_names(model: Model, layer: str) -> list[str]:
    return [model.title, f"{layer}, published", str(PROTOCOLS[model.data]["train.epochs"]), "3"]


def _scores(entries: list[Entry], numeral: str, metric: str, studies: Sequence[Study]) -> Table:
    body: list[list[Any]] = []
    for entry in entries:
        for row in entry.rows:
            seeds = entry.board.seeds(row)
            scores = [cells.score_cell(row, (c,), metric, seeds) for c in (*CLEAN, *NOISES)]
            body.append([*_row_names(entry, row), *scores])
        for conv, layer in _ARMS.items() if entry.on_published_data else ():
            printed = [_printed(numeral, entry.model, conv, noise) for noise in NOISES]
            body.append([*_published_names(entry.model, layer), "", *printed])

    notes: list[str] = []
    for board in dict.fromkeys(entry.board for entry in entries):
        rows = [row for entry in entries if entry.board is board for row in entry.rows]
        notes += [*captions.caption(board, rows, studies), captions.describe_seeds(rows)]
    run = {entry.model for entry in entries}
    if absent := [m.title for m in MODELS if m.data == entries[0].model.data and m not in run]:
        notes.append(f"Not run: {', '.join(absent)}.")
    if any(entry.on_published_data for entry in entries):
        notes.append(_SOURCE)
    data = " and ".join(dict.fromkeys(entry.board.data.name for entry in entries))
    header = ["Model", "Layer", "Epochs", "Seeds", "Clean", *NOISES.values()]
    title, number = f"{data} under noise: {METRIC_TITLES[metric]}", f"Table {numeral}"
    return Table(f"table {numeral}", title, [*dict.fromkeys(notes)], header, body, 2, number=number)


def _gain_interval(entry: Entry, rows: tuple[Row, Row], columns: list[Columns], metric: str) -> str:
    """Of the mean relative gain over `columns`. Empty unless the same seeds are in every score."""
    scores = [[row.values(chosen, metric) for chosen in columns] for row in rows]
    seeds = list(scores[0][0])
    if len(seeds) < 2 or any(list(found) != seeds for arm in scores for found in arm):
        return ""
    baseline, values = (np.array([list(found.values()) for found in arm]).T for arm in scores)
    if baseline.mean(0).min() < NEAR_ZERO:
        return ""
    gain = relative_difference(baseline, values, 1 / entry.board.images / len(NOISES))
    return "{:+.2f} to {:+.2f}".format(*gain.interval)


def _gain_cells(entry: Entry, row: Row, baseline: Row) -> list[Cell | str]:
    """For each noise, then the mean of those ratios and the ratio of the means, with intervals."""
    metric, seeds = next(iter(TABLES[entry.model.data].values())), entry.board.seeds(row)
    columns = [*((noise,) for noise in NOISES), tuple(NOISES)]

    def mean(of: Row, chosen: tuple[str, ...]) -> float:
        values = list(of.values(chosen, metric).values())
        return float(np.mean(values)) if values else math.nan

    def cell(gain: float, chosen: tuple[str, ...]) -> Cell:
        notes = cells.paired_cautions(row, baseline, chosen, seeds)
        if math.isnan(mean(row, chosen) + mean(baseline, chosen)):
            return Cell(MISSING, notes)
        if math.isnan(gain):
            return Cell("none", [*notes, "no ratio of scores near zero"])
        return Cell(f"{gain:+.2f}", notes)

    *each, of_means = (relative_gain(mean(baseline, c), mean(row, c)) for c in columns)
    average = cell(float(np.mean(each)), columns[-1])
    if np.mean(each) * of_means < 0 or abs(np.mean(each) - of_means) > 2:
        remark = "far from the gain of the mean, since a noise with a low score weighs more here"
        average = Cell(average.text, [*average.remarks, remark])
    return [
        *map(cell, each, columns),
        average,
        _gain_interval(entry, (baseline, row), columns[:-1], metric),
        cell(of_means, columns[-1]),
        _gain_interval(entry, (baseline, row), columns[-1:], metric),
    ]


def _table_1(entries: list[Entry]) -> Table:
    body: list[list[Any]] = []
    for entry in entries:
        for row in entry.rows:
            if baseline := entry.board.baseline(row):
                body.append([*_row_names(entry, row), *_gain_cells(entry, row, baseline)])
        if entry.on_published_data:
            printed = [_printed("I", entry.model, "", noise) for noise in (*NOISES, "average")]
            signed = [f"{float(text):+.2f}" for text in printed]
            body.append([*_published_names(entry.model, "DDC"), *signed, "", "", ""])
    notes = [
        "(DDC − Conv) / Conv of the means in Tables II and III, in percent. Average is the mean of "
        "the six ratios, as in the paper. Of the means is the ratio of the means under noise. "
        "Intervals are 95% t intervals over paired seeds, by the delta method.",
        *dict.fromkeys(captions.describe_data(entry.board) for entry in entries),
    ]
    if any(entry.on_published_data for entry in entries):
        notes.append(_SOURCE)
    summaries = ["Average", "Interval of the average", "Of the means", "Interval of the means"]
    header = ["Model", "Layer", "Epochs", "Seeds", *NOISES.values(), *summaries]
    title = "Relative gain of DDC over Conv under noise (%)"
    return Table("table I", title, notes, header, body, 2, number="Table I")


def _disagreements() -> Table:
    rows = [
        [model.title, NOISES.get(noise, "Average"), printed, f"{gain:.2f}"]
        for model in MODELS
        for noise, gain in zip((*NOISES, "average"), published_gains(model), strict=True)
        if abs(gain - float(printed := _printed("I", model, "", noise))) > _ROUNDING
    ]
    return Table(
        "published disagreements",
        "Where the paper's Table I disagrees with its Tables II and III",
        [f"Published figures only. Gains in percent that differ by more than {_ROUNDING}."],
        ["Model", "Noise", "Published in Table I", "Recomputed from published II and III"],
        rows,
        labels=2,
        is_detail=True,
    )
