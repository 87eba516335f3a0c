"""A *suite* is a set of named corruptions, with one summary score over them."""

from collections.abc import Iterator, Sequence
from typing import Annotated, Any, ClassVar, Self

import numpy as np
from pydantic import BaseModel, BeforeValidator, Field, model_validator

from dendritic import own_code
from dendritic.errors import choices_hint
from dendritic.noise import Range
from dendritic.section import UNHASHED, Earlier, Section, Seed, as_list, hashed, require

Ranges = tuple[Range, ...]  # for each parameter, what an image draws from
SEVERITIES = (1, 2, 3, 4, 5)


def _some_or_all(names: object) -> object:
    return None if names in ("all", None) else as_list(names)


class SuiteFacts(BaseModel):
    """What the report knows of a suite. It is saved with each score."""

    title: str
    revision: int
    titles: dict[str, str]
    summary: list[str]
    units: dict[str, str]
    settings: dict[str, Any]  # the `noise.` keys that choose it
    levels: list[Ranges] = []  # if a corruption's score is the mean over these strengths


class Suite(Section):
    """Its fields are its `noise.` keys. Those that it adds enter each condition's hash."""

    title: ClassVar[str]
    titles: ClassVar[dict[str, str]]  # of its corruptions, by name
    units: ClassVar[dict[str, str]] = {}  # of their strengths
    revision: ClassVar[int] = 1  # raise it when `corrupt` gives other pixels
    is_stored: ClassVar[bool] = False  # its images are looked up, not made

    kind: Annotated[str, Earlier("paper")]
    clean: Annotated[bool, UNHASHED] = True
    names: Annotated[list[str] | None, BeforeValidator(_some_or_all), UNHASHED] = (
        None  # None is all
    )
    seed: Annotated[Seed, UNHASHED] = 0
    after_resize: Annotated[bool, Earlier(False)] = False

    def corrupt(
        self, image: np.ndarray, name: str, ranges: Ranges, rng: np.random.Generator
    ) -> np.ndarray:
        """A uint8 image (H, W, 3) under one corruption. All chance must come from `rng`."""
        raise NotImplementedError

    def look_up(self, image_id: str, name: str, ranges: Ranges) -> np.ndarray:
        """In place of `corrupt`, for a suite that `is_stored`."""
        raise NotImplementedError

    def check(self, ids: Sequence[str], labels: Sequence[str]) -> None:
        """Raises if a suite that `is_stored` does not hold these images, with these classes."""

    def standard_ranges(self, name: str) -> Ranges:
        return ()

    def variants(self) -> Iterator[tuple[str, Ranges]]:
        """What this job scores, other than clean images."""
        return ((name, self.standard_ranges(name)) for name in self.chosen)

    def summary(self) -> list[str]:
        """The corruptions whose mean is the suite's score."""
        return list(self.titles)

    @property
    def chosen(self) -> list[str]:
        return list(self.titles if self.names is None else dict.fromkeys(self.names))

    def identity(self) -> dict[str, Any]:
        own = {"kind": "own"} | own_code.identity(self.kind) if own_code.is_own(self.kind) else {}
        return hashed(self) | own

    def facts(self) -> SuiteFacts:
        shown = {*self.chosen, *self.summary()}
        return SuiteFacts(
            title=self.title,
            revision=self.revision,
            titles={name: title for name, title in self.titles.items() if name in shown},
            summary=self.summary(),
            units=self.units,
            settings=hashed(self),
        )

    def idle_keys(self) -> dict[str, str]:
        if self.chosen:
            return {}
        keys = type(self).model_fields.keys() - {"kind", "clean", "names"}
        return dict.fromkeys(keys, "only clean images are scored")

    @model_validator(mode="after")
    def _names_its_own_corruptions(self) -> Self:
        for name in ("title", "titles"):
            require(hasattr(self, name), f"the suite {type(self).__name__} needs `{name}`")
        for name in self.chosen:
            require(
                name in self.titles, f"noise.names has {name}. {choices_hint(name, self.titles)}"
            )
        require(self.clean or self.chosen, "noise.names is empty, so nothing would be scored")
        return self


class GradedSuite(Suite):
    """Every image is scored at each severity, and a corruption's score is their mean."""

    severity: Annotated[Annotated[int, Field(ge=1, le=5)] | None, Earlier(None)] = None

    @property
    def levels(self) -> list[Ranges]:
        severities = [self.severity] if self.severity else SEVERITIES
        return [((float(severity), float(severity)),) for severity in severities]

    def variants(self) -> Iterator[tuple[str, Ranges]]:
        return ((name, level) for name in self.chosen for level in self.levels)

    def facts(self) -> SuiteFacts:
        units = dict.fromkeys(self.titles, "severity")
        return super().facts().model_copy(update={"levels": self.levels, "units": units})
