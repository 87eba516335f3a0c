"""DDC Tables I-IV and DEN Tables 1-3, once for each data set and protocol."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from dendritic.config import NOISE_NAMES
from dendritic.metrics import CLASSIFIER_METRICS
from dendritic.report import cells, labels, published
from dendritic.report.captions import caption
from dendritic.report.cells import MISSING, Table
from dendritic.report.labels import METRIC_TITLES, NOISE_TITLES, Labeller, conv_title, model_title
from dendritic.report.records import CONDITIONS, DEMO_FORMATS, Board, Row
from dendritic.report.statistics import relative_gains

DDC_MODELS = {
    "cifar10": {
        "YOLOv11-cls": "yolo11n_cls",
        "VGG16": "vgg16",
        "EfficientNet-B0": "efficientnet_b0",
    },
    "voc2007": {"YOLOv11": "yolo11n", "YOLOv8": "yolov8n", "YOLOv5": "yolov5n"},
}
_DDC_TABLES = {
    "classification": {"II": "accuracy"},
    "detection": {"III": "map50", "IV": "map50_95"},
}


class DenRow(NamedTuple):
    option: str  # of the config group `row`
    model: str
    branches: int | None = None


_DEN = DenRow("den", "DEN", 6)
_PEERS = {
    "mobilenet_v2": "MobileNetV2",
    "resnet50": "ResNet50",
    "densenet161": "DenseNet161",
    "wide_resnet50": "Wide-ResNet50",
    "resnet152": "ResNet152",
}
DEN_TABLES = {
    "1. DEN against other networks": [_DEN, *(DenRow(*peer) for peer in _PEERS.items())],
    "2. The number of branches": [
        _DEN if m == 6 else DenRow(f"den_m{m}", "DEN", m) for m in (2, 4, 6, 8, 10)
    ],
    "3. What the head adds": [
        DenRow("efficientnet_b0", "EfficientNet-B0"),
        DenRow("efficientnet_b2", "EfficientNet-B2"),
        DenRow("linear_head", "EfficientNet-B0 + linear head"),
        _DEN,
    ],
}


@dataclass
class Study:
    """The rows of one board that share a protocol, under the papers' test conditions."""

    board: Board
    rows: list[Row]

    @cached_property
    def names(self) -> Labeller:
        return Labeller(self.rows)

    @cached_property
    def seeds(self) -> list[int]:
        return cells.seeds_of(self.rows)

    @property
    def is_ddc(self) -> bool:
        return self.board.data.format in (*DDC_MODELS, *DEMO_FORMATS)

    @property
    def is_den(self) -> bool:
        has_den = any(model_title(row).startswith("DEN") for row in self.rows)
        return self.board.data.format == "retinopathy" or has_den

    @property
    def on_published_data(self) -> bool:
        data = self.board.data
        official = any(row.manifest.config["data"]["split"] == "official" for row in self.rows)
        same_split = data.format == "cifar10" if official else data.format == "voc2007"
        return same_split and not data.partial

    def paper_rows(self, model: str, conv: str) -> list[Row]:
        alike = (row for row in self.rows if (model_title(row), conv_title(row)) == (model, conv))
        return [row for row in alike if not labels.unusual(row)]

    def absent_ddc_rows(self) -> list[tuple[str, str]]:
        models = DDC_MODELS.get(self.board.data.format, {})
        return [(m, c) for m in models for c in ("Conv", "DDC") if not self.paper_rows(m, c)]

    def den_rows(self, wanted: DenRow) -> list[Row]:
        return [
            row
            for row in self.rows
            if model_title(row).removesuffix(", pretrained") == wanted.model
            and row.settings.get("model.branches") == wanted.branches
        ]

    def absent_den_rows(self) -> list[DenRow]:
        wanted = dict.fromkeys(row for rows in DEN_TABLES.values() for row in rows)
        is_paper = self.board.data.format == "retinopathy"
        return [row for row in wanted if is_paper and not self.den_rows(row)]


def find_studies(boards: Sequence[Board]) -> list[Study]:
    """The longest training first, so that it gets a table's plain name."""
    studies = []
    for board in (board for board in boards if board.split == "test"):
        protocols = defaultdict(list)
        for row in sorted(board.rows, key=Labeller(board.rows).order):
            # Controls, and runs that were trained on other data, are in the sweep's own table.
            own_data = row.manifest.data == board.data
            if own_data and not row.treatment and not row.settings["train.noise"]:
                protocols[row.protocol].append(row)
        by_length = sorted(protocols.values(), key=lambda rows: -rows[0].settings["train.epochs"])
        studies += [Study(board, rows) for rows in by_length]
    return studies


def paper_tables(studies: Sequence[Study]) -> Iterator[Table]:
    ddc = sorted((study for study in studies if study.is_ddc), key=lambda study: study.board.task)
    if (gains := _table_1(ddc)).rows:
        yield gains
    for study in ddc:
        for numeral, metric in _DDC_TABLES[study.board.task].items():
            yield _scores(study, numeral, metric)
    for study in (study for study in ddc if study.on_published_data):
        yield _beside_published(study)
    if any(study.board.data.format in DDC_MODELS for study in ddc):
        yield published.disagreements()
    for study in (study for study in studies if study.is_den):
        for title, wanted in DEN_TABLES.items():
            compared = sum(bool(study.den_rows(entry)) for entry in wanted) > 1
            if study.board.data.format == "retinopathy" or compared:
                yield _den_table(study, title, wanted)


def _gain_cells(study: Study, row: Row, baseline: Row) -> list[str]:
    def means(of: Row) -> list[float]:
        found = [list(of.values((noise,), study.board.metric).values()) for noise in NOISE_NAMES]
        return [float(np.mean(values)) if values else math.nan for values in found]

    conv, ours, line = means(baseline), means(row), []
    columns = (*((noise,) for noise in NOISE_NAMES), NOISE_NAMES)
    for noises, gain in zip(columns, relative_gains(conv, ours), strict=True):
        notes = cells.paired_cautions(row, baseline, noises, study.seeds)
        scored = all(r.values(noises, study.board.metric) for r in (row, baseline))
        text = f"{gain:+.2f}" if math.isfinite(gain) else "Conv scored 0" if scored else MISSING
        line.append(cells.with_notes(text, notes))
    return line


def _table_1(studies: Sequence[Study]) -> Table:
    body, blank = [], [MISSING] * (len(NOISE_NAMES) + 1)
    notes = ["(variant − Conv) / Conv of the means in Tables II and III, in percent."]
    for number, study in enumerate(studies, 1):
        data = study.board.data.name + f" #{number}" * (len(studies) > 1)
        notes.append(
            f"#{number} " * (len(studies) > 1) + " ".join(caption(study.board, study.rows)[:2])
        )
        for row in (row for row in study.rows if not row.is_baseline):
            baseline = study.board.baseline(row)
            gains = _gain_cells(study, row, baseline) if baseline else blank
            body.append(
                [data, model_title(row), study.names.layer(row), cells.seed_count(row), *gains]
            )
        body += [[data, m, c, "0", *blank] for m, c in study.absent_ddc_rows() if c == "DDC"]
    header = ["Data", "Model", "Layer", "Seeds", *(NOISE_TITLES[n] for n in NOISE_NAMES), "Average"]
    return Table(
        "table I", "Table I. Relative gain over Conv under noise (%)", notes, header, body, 3
    )


def _scores(study: Study, numeral: str, metric: str) -> Table:
    names = study.names
    body = [
        [*names.cells(row), cells.seed_count(row)]
        + [cells.score_cell(row, (noise,), metric, study.seeds) for noise in CONDITIONS]
        for row in study.rows
    ]
    for model, conv in study.absent_ddc_rows():
        body.append([*[model, conv, ""][: len(names.header)], "0", *[MISSING] * len(CONDITIONS)])
    return Table(
        f"table {numeral}",
        f"Table {numeral}. {study.board.data.name} under noise: {METRIC_TITLES[metric]}",
        caption(study.board, study.rows),
        [*names.header, "Seeds", *(NOISE_TITLES[noise] for noise in CONDITIONS)],
        body,
        len(names.header),
    )


def _beside_published(study: Study) -> Table:
    body, tables = [], _DDC_TABLES[study.board.task]
    for model in DDC_MODELS[study.board.data.format]:
        for row in (*study.paper_rows(model, "Conv"), *study.paper_rows(model, "DDC")):
            baseline = study.board.baseline(row)
            gains = _gain_cells(study, row, baseline) if baseline else []
            for index, noise in enumerate(NOISE_NAMES):
                line = [*study.names.cells(row), NOISE_TITLES[noise]]
                for numeral, metric in tables.items():
                    line.append(cells.score_cell(row, (noise,), metric, study.seeds))
                    line.append(published.cell(numeral, model, row.settings["conv.kind"], noise))
                line += [gains[index], published.cell("I", model, "", noise)] if gains else ["", ""]
                body.append(line)
    kinds = [*(METRIC_TITLES[metric] for metric in tables.values()), "gain (%)"]
    header = [*study.names.header, "Noise"]
    return Table(
        f"published {study.board.data.name}",
        f"Measured beside published on {study.board.data.name}",
        [*caption(study.board, study.rows), "Published: arXiv 2511.18699, Tables I-IV."],
        header + [f"{source} {kind}" for kind in kinds for source in ("Measured", "Published")],
        body,
        len(header),
        is_detail=True,
    )


def _den_table(study: Study, title: str, wanted: Sequence[DenRow]) -> Table:
    body, absent = [], study.absent_den_rows()
    for entry in wanted:
        branches = f", M = {entry.branches}" if entry.branches else ""
        for row in study.den_rows(entry):
            settings = study.names.layer(row).replace(f" model.branches={entry.branches}", "")
            name = cells.with_notes(model_title(row) + branches, [settings] * (settings != "Conv"))
            figures = [
                cells.score_cell(row, ("clean",), m, study.seeds) for m in CLASSIFIER_METRICS
            ]
            ties = [
                str(score.details.get("ties")) for _, score in sorted(row.scores["clean"].items())
            ]
            body.append([name, cells.seed_count(row), *figures, ", ".join(ties) or MISSING])
        if entry in absent:
            body.append([entry.model + branches, "0", *[MISSING] * (len(CLASSIFIER_METRICS) + 1)])
    metrics = [METRIC_TITLES[metric] for metric in CLASSIFIER_METRICS]
    return Table(
        f"den table {title[0]}",
        f"DEN Table {title}: {study.board.data.name}, clean images",
        [
            *caption(study.board, study.rows),
            "Ties: images whose top outputs are equal, by seed.",
        ],
        ["Model", "Seeds", *(name[0].upper() + name[1:] for name in metrics), "Ties"],
        body,
        labels=1,
    )
