"""A *condition* is everything about one scoring of a run other than the weights."""

from collections.abc import Sequence
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict

from dendritic.config import Config
from dendritic.data.dataset import Split
from dendritic.data.listing import fold
from dendritic.data.treatments import Treatment
from dendritic.errors import DendriticError, choices_hint
from dendritic.files import digest
from dendritic.section import Earlier, hashed
from dendritic.suites import Suite
from dendritic.suites.base import Ranges

STANDARD_THRESHOLDS = {"confidence": 0.001, "nms_iou": 0.7, "max_detections": 300}


class Condition(BaseModel):
    model_config = ConfigDict(frozen=True)

    split: str
    content: str  # the hash of the scored images and labels
    noise: str
    ranges: Ranges
    noise_seed: int
    denoise: str | None
    adapt_bn: bool
    detection: dict[str, Any] | None  # the thresholds that select detections
    suite: Annotated[dict[str, Any], Earlier({})] = {}  # its identity
    positive: Annotated[str | None, Earlier(None)] = None  # if it is not the second class

    @property
    def key(self) -> str:
        return f"{self.split}-{self.noise}-{digest(hashed(self))[:10]}"

    @property
    def is_clean(self) -> bool:
        return self.noise == "clean"

    @property
    def departures(self) -> dict[str, Any]:
        """The config keys by which it departs from standard scoring."""
        keys = {
            "eval.adapt_bn": self.adapt_bn,
            "eval.denoise": self.denoise,
            "eval.positive": self.positive,
        }
        used: dict[str, Any] = {key: value for key, value in keys.items() if value}
        if self.noise_seed:
            used["noise.seed"] = self.noise_seed
        thresholds = (self.detection or {}).items()
        return used | {f"eval.{k}": v for k, v in thresholds if v != STANDARD_THRESHOLDS.get(k)}

    def treatment(self, suite: Suite) -> Treatment:
        if self.is_clean:
            return Treatment(denoiser=self.denoise)
        return Treatment(self.noise, self.ranges, self.noise_seed, self.denoise, suite)


def most_boxes(split: Split) -> int:
    return max((len(target["labels"]) for target in split.labels), default=0)


def detection_cap(boxes: int) -> int:
    """Room for every object of the fullest image, and for as many false alarms."""
    return max(int(STANDARD_THRESHOLDS["max_detections"]), 2 * boxes)


def _positive(wanted: str | None, classes: Sequence[str]) -> str | None:
    if wanted is None:
        return None
    named = [name for name in classes if fold(name) == fold(wanted)]
    if not named:
        raise DendriticError(f"eval.positive={wanted} is no class. {choices_hint(wanted, classes)}")
    return None if len(classes) == 2 and named[0] == classes[1] else named[0]


def make_conditions(
    config: Config, split: str, content: str, classes: Sequence[str] = ()
) -> list[Condition]:
    suite, settings = config.noise, config.eval
    thresholds = settings.model_dump(include=set(STANDARD_THRESHOLDS))
    clean = Condition(
        split=split,
        content=content,
        noise="clean",
        ranges=(),
        noise_seed=0,
        denoise=settings.denoise,
        adapt_bn=settings.adapt_bn,
        positive=_positive(settings.positive, classes),
        detection=thresholds if config.task == "detection" else None,
    )
    shared = {"noise_seed": suite.seed, "suite": suite.identity()}
    noisy = [
        clean.model_copy(update=shared | {"noise": name, "ranges": ranges})
        for name, ranges in suite.variants()
    ]
    return [clean, *noisy] if suite.clean else noisy
