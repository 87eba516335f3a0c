"""Runs, grouped into what can share a table.

A *board* is everything scored on one set of images. Its *rows* are the runs that differ only in
their seed, under one test-time treatment. A row's *columns* are clean and each corruption.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from dendritic.arms import LayerFacts
from dendritic.config import MAIN_METRIC
from dendritic.files import digest
from dendritic.report.records import Record
from dendritic.runs.format import DataSummary, Manifest, Score
from dendritic.suites import SuiteFacts

Columns = tuple[str, ...]
CLEAN: Columns = ("clean",)


class SuiteColumns(NamedTuple):
    """A suite's corruptions as a board's columns. Two suites may use one name."""

    prefix: str
    facts: SuiteFacts

    @classmethod
    def of(cls, score: Score) -> "SuiteColumns | None":
        identity = score.condition.suite
        prefix = f"{digest(identity)[:6]} " if identity else ""
        return cls(prefix, score.suite) if score.suite else None

    @property
    def titles(self) -> dict[str, str]:
        return {self.prefix + name: title for name, title in self.facts.titles.items()}

    def joined(self, other: "SuiteColumns") -> "SuiteColumns":
        """Runs may have chosen different corruptions beyond the summary's."""
        if list(other.facts.titles) == list(self.facts.titles):
            return self
        titles = other.facts.titles | self.facts.titles
        return self._replace(facts=self.facts.model_copy(update={"titles": titles}))

    @property
    def summary(self) -> Columns:
        return tuple(self.prefix + name for name in self.facts.summary)

    @property
    def title(self) -> str:
        settings = [
            key.replace("_", " ") + ("" if value is True else f" {value}")
            for key, value in self.facts.settings.items()
            if key not in ("kind", "root")
        ]
        return self.facts.title + (f" ({', '.join(settings)})" if settings else "")


def column_of(score: Score) -> str:
    suite = SuiteColumns.of(score)
    return (suite.prefix if suite else "") + score.condition.noise


@dataclass(eq=False)
class Row:
    records: dict[int, Record]  # by seed, with those that failed
    treatment: dict[str, Any]  # the config keys that depart from standard scoring
    scores: dict[str, dict[int, Score]] = field(default_factory=lambda: defaultdict(dict))
    other_strengths: list[tuple[int, Score]] = field(default_factory=list)
    model: str = ""  # its title

    @property
    def manifest(self) -> Manifest:
        return next(iter(self.records.values())).manifest

    @property
    def layer(self) -> LayerFacts:
        return self.manifest.layer

    @property
    def epochs(self) -> int:
        return self.settings["train.epochs"]

    @cached_property
    def settings(self) -> dict[str, Any]:
        return next(iter(self.records.values())).settings | self.treatment

    @cached_property
    def protocol(self) -> str:
        recipe = next(iter(self.records.values())).recipe
        return digest([recipe["train"], recipe["data"]])

    @cached_property
    def pairing(self) -> str:
        """Equal for a layer's row and its baseline's."""
        return digest(self.settings_without("conv."))

    def settings_without(self, *prefixes: str) -> dict[str, Any]:
        return {key: value for key, value in self.settings.items() if not key.startswith(prefixes)}

    @property
    def controls(self) -> dict[str, Any]:
        """What was done against noise, other than by the layer."""
        noises = self.settings.get("train.noise")
        return ({"train.noise": noises} if noises else {}) | self.treatment

    @property
    def is_on_own_data(self) -> bool:
        """Rather than on another set that `run=` scored."""
        return all(score.data == self.manifest.data for score in self.all_scores())

    def all_scores(self) -> Iterator[Score]:
        for by_seed in self.scores.values():
            yield from by_seed.values()
        yield from (score for _, score in self.other_strengths)

    def has(self, columns: Sequence[str]) -> bool:
        return any(self.scores[column] for column in columns)

    def values(self, columns: Columns, metric: str) -> dict[int, float]:
        """Each seed's mean over `columns`, for the seeds that have the metric in all of them."""
        means = {}
        for seed in sorted(self.records):
            found = [self.scores[column].get(seed) for column in columns]
            values = [score.metrics[metric] for score in found if score and metric in score.metrics]
            if columns and len(values) == len(columns):
                means[seed] = sum(values) / len(values)
        return means

    def by_image(self, columns: Columns, seed: int) -> np.ndarray | None:
        """Each image's part in the accuracy over `columns`. Related images count as one."""
        scores = [self.scores[column][seed] for column in columns]
        if not all("correct" in score.details for score in scores):
            return None
        correct = np.mean([_correct(score) for score in scores], 0)
        sums = np.bincount(scores[0].details.get("families", range(len(correct))), correct)
        return sums * len(sums) / len(correct)


def _correct(score: Score) -> np.ndarray:
    """A score holds a bit for each image. A mean over severities holds several such rows."""
    rows = [np.frombuffer(bytes.fromhex(row), np.uint8) for row in score.details["correct"].split()]
    return np.unpackbits(rows, axis=1, count=score.images).mean(0)


@dataclass(eq=False)
class Board:
    data: DataSummary
    split: str
    content: str
    task: str
    metric: str
    images: int
    rows: list[Row] = field(default_factory=list)
    suites: dict[str, SuiteColumns] = field(default_factory=dict)
    name: str = ""

    def each_suite(self) -> list[SuiteColumns | None]:
        """None stands for clean images, where nothing else was scored."""
        return [self.suites[prefix] for prefix in sorted(self.suites)] or [None]

    def baseline(self, row: Row) -> Row | None:
        return None if row.layer.is_baseline else self._baselines.get(row.pairing)

    def seeds(self, row: Row) -> list[int]:
        """Those that the rows of the same protocol lead a reader to expect."""
        return self._seeds[row.protocol]

    def rows_under(self, suite: SuiteColumns | None) -> list[Row]:
        """The first suite's table also has the rows that no suite has."""
        if suite is None:
            return self.rows
        is_first = suite.prefix == min(self.suites)
        columns = [column for other in self.suites.values() for column in other.titles]
        own = list(suite.titles)
        return [row for row in self.rows if row.has(own) or (is_first and not row.has(columns))]

    @cached_property
    def _baselines(self) -> dict[str, Row]:
        return {row.pairing: row for row in self.rows if row.layer.is_baseline}

    @cached_property
    def _seeds(self) -> dict[str, list[int]]:
        seeds: dict[str, set[int]] = defaultdict(set)
        for row in self.rows:
            seeds[row.protocol].update(row.records)
        return {protocol: sorted(found) for protocol, found in seeds.items()}


def make_boards(records: list[Record], metric: str | None = None) -> list[Board]:
    """`metric` replaces the task's main one on the boards that have it."""
    arms: dict[str, dict[int, Record]] = defaultdict(dict)
    for record in sorted(records, key=lambda record: not record.is_trained_here):
        arms[record.arm].setdefault(record.seed, record)
    boards: dict[tuple[str, str], Board] = {}
    rows: dict[tuple[Board, str, str], Row] = {}

    def board_of(record: Record, data: DataSummary, split: str, content: str, images: int) -> Board:
        task = record.manifest.task
        new = Board(data, split, content, task, MAIN_METRIC[task], images)
        return boards.setdefault((split, content), new)

    def row_of(board: Board, record: Record, treatment: dict[str, Any]) -> Row:
        key = (board, record.arm, str(treatment))
        if key not in rows:
            rows[key] = Row(arms[record.arm], treatment)
            board.rows.append(rows[key])
        return rows[key]

    for record in records:
        for score in record.scores:
            condition = score.condition
            board = board_of(record, score.data, condition.split, condition.content, score.images)
            board.metric = metric if metric in score.metrics else board.metric  # type: ignore[assignment]
            if suite := SuiteColumns.of(score):
                board.suites[suite.prefix] = suite.joined(board.suites.get(suite.prefix, suite))
            row = row_of(board, record, condition.departures)
            if score.standard_strength:
                row.scores[column_of(score)][record.seed] = score
            else:
                row.other_strengths.append((record.seed, score))
    for row in rows.values():
        _average_levels(row)
    for (board, arm, _), row in rows.items():  # another draw of the noise has the same clean score
        undrawn = {key: value for key, value in row.treatment.items() if key != "noise.seed"}
        row.scores["clean"] = rows.get((board, arm, str(undrawn)), row).scores["clean"]

    # A run with no score yet belongs where its score would have gone.
    for record in (record for record in records if not record.scores):
        data, split = record.manifest.data, record.manifest.config["eval"]["split"]
        alike = (b.content for b in boards.values() if (b.data, b.split) == (data, split))
        content = record.manifest.contents.get(split) or next(alike, digest(data.model_dump()))
        images = data.images.get(split, sum(data.images.values()))
        row_of(board_of(record, data, split, content, images), record, {})
    return _named(list(boards.values()))


def _average_levels(row: Row) -> None:
    """A graded corruption gets its column once every severity is scored."""
    by_level: dict[tuple[str, int], list[Score]] = defaultdict(list)
    for seed, score in row.other_strengths:
        by_level[column_of(score), seed].append(score)
    for (column, seed), scores in by_level.items():
        first = scores[0]
        if first.suite and {s.condition.ranges for s in scores} == set(first.suite.levels):
            shared = [name for name in first.metrics if all(name in s.metrics for s in scores)]
            mean = {
                "metrics": {name: fmean(s.metrics[name] for s in scores) for name in shared},
                "nonfinite": sum(score.nonfinite for score in scores),
                "flags": [flag for flag in first.flags if all(flag in s.flags for s in scores)],
                "details": _details_over_levels(scores),
            }
            row.scores[column][seed] = first.model_copy(update=mean)


def _details_over_levels(scores: list[Score]) -> dict[str, Any]:
    first = scores[0].details
    details = {"families": first["families"]} if "families" in first else {}
    if all("correct" in score.details for score in scores):
        details["correct"] = " ".join(score.details["correct"] for score in scores)
    if all(score.details.get("psnr") for score in scores):
        details["psnr"] = fmean(score.details["psnr"] for score in scores)
    return details


def _named(boards: list[Board]) -> list[Board]:
    boards.sort(key=lambda b: (b.split != "test", b.data.partial, b.data.name, b.split, -b.images))
    namesakes = defaultdict(list)
    for board in boards:
        namesakes[f"{board.data.name} {board.split}"].append(board)
    for name, alike in namesakes.items():
        for number, board in enumerate(alike, 1):
            board.name = f"{name}, set {number}" if len(alike) > 1 else name
    return boards
