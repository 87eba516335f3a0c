"""The DDC paper's six noises."""

from collections.abc import Iterator
from typing import Annotated, Self

import numpy as np
from pydantic import Field, model_validator

from dendritic import noise
from dendritic.section import UNHASHED, Amount, require
from dendritic.suites.base import Ranges, Suite

Bounds = Annotated[list[Amount], Field(min_length=2, max_length=2)]


class PaperNoises(Suite):
    title = "the six noises"
    titles = {
        "gaussian": "Gaussian",
        "poisson": "Poisson",
        "salt_pepper": "Salt & pepper",
        "speckle": "Speckle",
        "rayleigh": "Rayleigh",
        "gamma": "Gamma",
    }
    units = {name: noise.NOISES[name].unit for name in titles}

    # These choose the ranges, which each condition holds itself.
    range: Annotated[Bounds | None, UNHASHED] = None
    strength: Annotated[Amount | None, UNHASHED] = None
    shape: Annotated[Bounds | None, UNHASHED] = None
    points: Annotated[Annotated[int, Field(ge=2)] | None, UNHASHED] = None

    def corrupt(
        self, image: np.ndarray, name: str, ranges: Ranges, rng: np.random.Generator
    ) -> np.ndarray:
        return noise.corrupt(image, name, ranges, rng)

    def standard_ranges(self, name: str) -> Ranges:
        return noise.parameter_ranges(name)

    def variants(self) -> Iterator[tuple[str, Ranges]]:
        strength = self.range if self.strength is None else self.strength
        for name in self.chosen:
            ranges = noise.parameter_ranges(name, strength, self.shape if name == "gamma" else None)
            if self.points is None:
                yield name, ranges
                continue
            lows, highs = np.transpose(ranges)
            for step in np.linspace(lows, highs, self.points).round(6).tolist():
                yield name, tuple((value, value) for value in step)

    @model_validator(mode="after")
    def _is_possible(self) -> Self:
        require(self.range is None or self.strength is None, "give noise.range or noise.strength")
        require(self.points is None or self.strength is None, "give noise.points or noise.strength")
        require(
            len(self.chosen) == 1 or (self.range is None and not self.strength),
            "each noise has its own unit, so noise.range and noise.strength need one of "
            f"noise={'|'.join(self.titles)}",
        )
        require(self.shape is None or "gamma" in self.chosen, "noise.shape needs noise=gamma")
        for bounds in filter(None, (self.range, self.shape)):
            require(bounds[0] <= bounds[1], f"a noise range is [low,high], got {bounds}")
        require(
            self.chosen != ["salt_pepper"] or max(self.range or [self.strength or 0]) <= 1,
            "salt_pepper's strength is a share of the pixels, at most 1",
        )
        return self


PAPER_NOISES = PaperNoises(kind="paper")
