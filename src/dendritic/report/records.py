"""Run folders, read and grouped into what can share a table.

An *arm* is the runs that differ only in their seed. A *board* is everything scored on one set of
images. A board's *row* is an arm under one test-time treatment.
"""

from collections import defaultdict
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from dendritic.config import MAIN_METRIC, NOISE_NAMES, Config
from dendritic.errors import DendriticError
from dendritic.files import digest
from dendritic.runs.conditions import STANDARD_THRESHOLDS, Condition
from dendritic.runs.folder import DataSummary, Epoch, Manifest, Run, Score
from dendritic.runs.identity import run_hash

CONDITIONS = ("clean", *NOISE_NAMES)
DEMO_FORMATS = ("digits", "digit_scenes")


@dataclass
class Record:
    run: Run
    manifest: Manifest
    history: list[Epoch]
    scores: list[Score]

    @property
    def seed(self) -> int:
        return self.manifest.recipe["seed"]

    @cached_property
    def skipped_share(self) -> float:
        """Of the training steps, those that were not finite."""
        batches = self.manifest.data.images["train"] / self.manifest.recipe["train"]["batch_size"]
        return sum(e.skipped_steps for e in self.history) / max(1, batches * len(self.history))

    @cached_property
    def arm(self) -> str:
        return digest(self.manifest.recipe | {"seed": None})


def read_records(folder: Path) -> tuple[list[Record], list[str]]:
    """The readable runs, and what is wrong with each of the others."""
    records: dict[str, Record] = {}
    problems = []
    for run in Run.all_in(folder):
        try:
            record = Record(run, run.manifest(), run.history(), run.scores())
            Config.model_validate(record.manifest.config)
            if run_hash(record.manifest.recipe) != record.manifest.hash:
                raise DendriticError(
                    f"{run.folder} is damaged (its recipe does not match its hash)"
                )
        except ValidationError:
            problems.append(f"{run.folder} is damaged (its config is not valid)")
            continue
        except DendriticError as error:
            problems.append(str(error))
            continue
        # A copy of a run is not another seed.
        first = records.setdefault(record.manifest.hash, record)
        if first is not record:
            first, record = sorted((first, record), key=lambda r: -len(r.scores))
            records[first.manifest.hash] = first
            problems.append(f"{record.run.folder} is the same run as {first.run.folder.name}")
    problems += [
        f"{path.parent} is damaged (it has no manifest.json)"
        for path in sorted(folder.glob("*/history.json"))
        if not path.with_name("manifest.json").exists()
    ]
    return list(records.values()), problems


@dataclass
class Row:
    records: dict[int, Record]  # by seed, with those that failed
    treatment: dict[str, Any]  # the config keys that depart from standard scoring
    scores: dict[str, dict[int, Score]] = field(default_factory=lambda: defaultdict(dict))
    other_strengths: list[tuple[int, Score]] = field(default_factory=list)

    @property
    def manifest(self) -> Manifest:
        return next(iter(self.records.values())).manifest

    @cached_property
    def settings(self) -> dict[str, Any]:
        """The recipe and the treatment under their config keys."""
        return flatten(self.manifest.recipe, exclude="seed") | self.treatment

    @cached_property
    def protocol(self) -> str:
        recipe = self.manifest.recipe
        return digest([recipe["train"], recipe["data"]["content"], recipe["data"]["image_size"]])

    @cached_property
    def pairing(self) -> str:
        """Equal for a variant and its Conv baseline."""
        return digest({k: v for k, v in self.settings.items() if not k.startswith("conv.")})

    @property
    def is_baseline(self) -> bool:
        return self.settings["conv.kind"] == "conv"

    def values(self, noises: tuple[str, ...], metric: str) -> dict[int, float]:
        """Each seed's mean over `noises`, for the seeds that were scored under all of them."""
        by_seed = {
            seed: [
                self.scores[n][seed].metrics.get(metric) for n in noises if seed in self.scores[n]
            ]
            for seed in sorted(self.records)
        }
        return {
            seed: sum(filter(None, found)) / len(noises)
            for seed, found in by_seed.items()
            if len(found) == len(noises) > 0 and None not in found
        }


@dataclass
class Board:
    data: DataSummary
    split: str
    content: str
    task: str
    rows: list[Row] = field(default_factory=list)
    name: str = ""

    @property
    def metric(self) -> str:
        return MAIN_METRIC[self.task]

    def any_score(self) -> Score | None:
        scores = (
            s for row in self.rows for by_seed in row.scores.values() for s in by_seed.values()
        )
        return next(scores, None)

    def baseline(self, row: Row) -> Row | None:
        return None if row.is_baseline else self._baselines.get(row.pairing)

    @cached_property
    def _baselines(self) -> dict[str, Row]:
        return {row.pairing: row for row in self.rows if row.is_baseline}


def flatten(nested: dict[str, Any], exclude: str = "", prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in nested.items():
        if isinstance(value, dict) and key != "args":
            flat |= flatten(value, prefix=f"{prefix}{key}.")
        elif key != exclude:
            flat[prefix + key] = value
    return flat


def treatment_keys(condition: Condition) -> dict[str, Any]:
    keys = {"eval.adapt_bn": condition.adapt_bn, "eval.denoise": condition.denoise}
    used: dict[str, Any] = {key: value for key, value in keys.items() if value}
    if condition.noise_seed:
        used["noise.seed"] = condition.noise_seed
    thresholds = (condition.detection or {}).items()
    return used | {f"eval.{k}": v for k, v in thresholds if v != STANDARD_THRESHOLDS.get(k)}


def make_boards(records: list[Record]) -> list[Board]:
    arms: dict[str, dict[int, Record]] = defaultdict(dict)
    for record in records:
        arms[record.arm][record.seed] = record
    boards: dict[tuple[str, str], Board] = {}
    rows: dict[tuple[int, str, str], Row] = {}

    def row_of(board: Board, record: Record, treatment: dict[str, Any]) -> Row:
        key = (id(board), record.arm, str(treatment))
        if key not in rows:
            rows[key] = Row(arms[record.arm], treatment)
            board.rows.append(rows[key])
        return rows[key]

    for record in records:
        for score in record.scores:
            condition = score.condition
            place = (condition.split, condition.content)
            board = boards.setdefault(place, Board(score.data, *place, record.manifest.task))
            row = row_of(board, record, treatment_keys(condition))
            if condition.has_paper_range:
                row.scores[condition.noise][record.seed] = score
            else:
                row.other_strengths.append((record.seed, score))
    for (
        board_id,
        arm,
        _,
    ), row in rows.items():  # another draw of the noise has the same clean score
        undrawn = {key: value for key, value in row.treatment.items() if key != "noise.seed"}
        row.scores["clean"] = rows.get((board_id, arm, str(undrawn)), row).scores["clean"]
    # A run with no score yet belongs where its score would have gone.
    for record in (record for record in records if not record.scores):
        data, split = record.manifest.data, record.manifest.config["eval"]["split"]
        home = next((b for b in boards.values() if (b.data, b.split) == (data, split)), None)
        if home is None:
            home = boards[split, str(data)] = Board(data, split, "", record.manifest.task)
        row_of(home, record, {})

    ordered = sorted(
        boards.values(), key=lambda b: (b.data.partial, b.data.name, b.split, b.content)
    )
    for board in ordered:
        alike = sum((b.data.name, b.split) == (board.data.name, board.split) for b in ordered)
        board.name = f"{board.data.name} {board.split}" + f" {board.content[:6]}" * (alike > 1)
    return ordered
