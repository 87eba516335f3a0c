"""What a run folder's JSON files hold. docs/runs.md describes them.

This is not the config's schema. A change here needs a new version and a step in `migrations`.
"""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

from dendritic.arms import LayerFacts
from dendritic.data.concerns import Concern
from dendritic.runs.conditions import Condition
from dendritic.suites import SuiteFacts

FORMAT_VERSION = 2
Recipe = dict[str, Any]


class DataSummary(BaseModel):
    name: str
    format: str
    images: dict[str, int]
    partial: bool


class Stretch(BaseModel):
    """One sitting of training. A resumed run has several."""

    command: str | None
    overrides: list[str]
    started: str | None
    first_epoch: int
    commits: dict[str, str]
    revision: int
    versions: dict[str, str]
    hardware: dict[str, Any]


class Manifest(BaseModel):
    model_config = ConfigDict(frozen=True)

    format_version: int = FORMAT_VERSION
    hash: str
    status: Literal["training", "trained", "failed", "diverged"] = "training"
    error: str | None = None
    task: Literal["classification", "detection"]
    names: dict[str, str]  # of the model, conv and data
    recipe: Recipe
    config: dict[str, Any]  # as it was then; only repeating the job needs it
    layer: LayerFacts
    data: DataSummary
    contents: dict[str, str] = {}  # each split's hash
    classes: list[str]
    most_boxes: int = 0
    normalisation: tuple[list[float], list[float]]
    swapped_layers: list[str]
    kernel: str | None = None
    kept_epoch: int | None = None  # under train.keep=best
    parent: Recipe | None = None  # that of the run whose weights this one only scores
    as_its_parent: bool = False  # on the data that trained them, prepared in the same way
    gates: dict[str, dict[str, float | None]] = {}
    stretches: list[Stretch]
    files: dict[str, str] = {}  # the hashes of the files that training left
    shares_sample: bool = False
    wandb_id: str


class Epoch(BaseModel):
    epoch: int
    loss: float | None
    lr: float
    skipped_steps: int
    seconds: float
    validation: float | None = None
    validation_loss: float | None = None


class Score(BaseModel):
    format_version: int = FORMAT_VERSION
    revision: int
    condition: Condition
    suite: SuiteFacts | None  # None on clean images
    standard_strength: bool
    data: DataSummary
    images: int
    left_out: int = 0  # images of the split that the weights were trained on
    concerns: list[Concern] = []
    nonfinite: int
    main: str  # the name of the task's main metric
    metrics: dict[str, float]
    rule: str
    flags: list[str]
    details: dict[str, Any]
    files: dict[str, str] = {}  # the hashes of its predictions

    @property
    def main_metric(self) -> float:
        return self.metrics[self.main]

    @property
    def is_standard(self) -> bool:
        """As the papers score: the suite's ranges, no treatment and the usual thresholds."""
        return self.standard_strength and not self.condition.departures
