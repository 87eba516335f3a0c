"""The files of one run. docs/runs.md describes them."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal, TypeVar

from filelock import FileLock
from pydantic import BaseModel, TypeAdapter, ValidationError

from dendritic.config import MAIN_METRIC, Config, TaskName
from dendritic.errors import DendriticError
from dendritic.files import write_bytes, write_json
from dendritic.runs.conditions import Condition
from dendritic.runs.identity import Recipe, folder_name, run_hash

FORMAT_VERSION = 1
Record = TypeVar("Record")


class DataSummary(BaseModel):
    name: str
    format: str
    images: dict[str, int]
    partial: bool


class Manifest(BaseModel):
    format_version: int = FORMAT_VERSION
    hash: str
    status: Literal["training", "trained", "failed", "diverged"] = "training"
    error: str | None = None
    task: TaskName
    recipe: Recipe
    config: dict[str, Any]
    overrides: list[str]
    data: DataSummary
    classes: list[str]
    normalisation: tuple[list[float], list[float]]
    swapped_layers: list[str]
    kernel: str | None = None
    gates: dict[str, dict[str, float | None]] = {}
    versions: dict[str, str]
    hardware: dict[str, Any]
    wandb_id: str


class Epoch(BaseModel):
    epoch: int
    loss: float | None
    lr: float
    skipped_steps: int
    seconds: float
    validation: float | None = None


class Score(BaseModel):
    condition: Condition
    data: DataSummary
    images: int
    nonfinite: int
    metrics: dict[str, float]
    rule: str
    flags: list[str]
    details: dict[str, Any]

    @property
    def main_metric(self) -> float:
        return next(self.metrics[name] for name in MAIN_METRIC.values() if name in self.metrics)


_MANIFEST, _HISTORY, _SCORE = TypeAdapter(Manifest), TypeAdapter(list[Epoch]), TypeAdapter(Score)


class Run:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.weights = folder / "weights.pt"
        self.checkpoint = folder / "checkpoint.pt"
        self.sample = folder / "sample.png"
        self.seen = folder / "trained_on.txt"
        self.predictions = folder / "predictions"
        self._manifest, self._history = folder / "manifest.json", folder / "history.json"

    @classmethod
    def of(cls, config: Config, recipe: Recipe) -> "Run":
        """Found by its hash alone, so two names for one recipe share a folder."""
        parent = Path(config.runs_dir)
        existing = sorted(path for path in parent.glob(f"*-{run_hash(recipe)}") if path.is_dir())
        return cls(existing[0] if existing else parent / folder_name(config, recipe))

    @classmethod
    def all_in(cls, parent: Path) -> list["Run"]:
        return [cls(path.parent) for path in sorted(parent.glob("*/manifest.json"))]

    @property
    def status(self) -> str:
        return self.manifest().status if self._manifest.exists() else "new"

    def manifest(self) -> Manifest:
        if not self._manifest.is_file():
            raise DendriticError(f"{self.folder} is not a run folder: it has no manifest.json")
        return _read(self._manifest, _MANIFEST)

    def history(self) -> list[Epoch]:
        return _read(self._history, _HISTORY) if self._history.exists() else []

    def scores(self) -> list[Score]:
        return [_read(path, _SCORE) for path in sorted(self.folder.glob("scores/[!.]*.json"))]

    def score(self, condition: Condition) -> Score | None:
        path = self._score_path(condition)
        return _read(path, _SCORE) if path.exists() else None

    def write_manifest(self, manifest: Manifest) -> None:
        write_bytes(self._manifest, manifest.model_dump_json(indent=1).encode())

    def update_manifest(self, **changes: Any) -> None:
        self.write_manifest(self.manifest().model_copy(update=changes))

    def write_history(self, history: list[Epoch]) -> None:
        write_bytes(self._history, _HISTORY.dump_json(history))

    def write_score(self, score: Score) -> None:
        write_json(self._score_path(score.condition), score.model_dump())

    @contextmanager
    def lock(self, wait: bool) -> Iterator[None]:
        """Raises `filelock.Timeout` if another process has the run and `wait` is false."""
        self.folder.mkdir(parents=True, exist_ok=True)
        with FileLock(self.folder / ".lock", blocking=wait):
            for abandoned in self.folder.rglob(".*.tmp"):
                abandoned.unlink()
            yield

    def _score_path(self, condition: Condition) -> Path:
        return self.folder / "scores" / f"{condition.key}.json"


def _read(path: Path, schema: TypeAdapter[Record]) -> Record:
    try:
        value = json.loads(path.read_bytes())
        if isinstance(value, dict) and value.get("format_version", 0) > FORMAT_VERSION:
            raise DendriticError(f"{path} was written by a newer dendritic. Upgrade to read it")
        return schema.validate_python(value)
    except (ValueError, TypeError, RecursionError, OSError) as error:
        reason = error.errors()[0]["msg"] if isinstance(error, ValidationError) else error
        raise DendriticError(f"{path} is damaged ({reason})") from error
