"""Is the gain real? Paired differences."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtr, stdtrit

FALSE_VERDICT_RATE = 0.05
MOST_SEEDS = 100
_POWER = 0.8
# Below this score, a ratio says more about chance than about the layer.
NEAR_ZERO = 0.03


@dataclass
class Difference:
    """A paired t-test. Over trainings, the number of test images adds no confidence."""

    values: list[float]  # one for each unit
    baseline_mean: float = math.nan
    resolution: float = 0.0  # the smallest step that the metric can take
    unit: str = "seed"  # or "image", where the weights are given and not trained

    @property
    def by_seed(self) -> list[float]:
        return self.values if self.unit == "seed" else [self.mean]

    @property
    def pairs(self) -> int:
        return len(self.values)

    @property
    def mean(self) -> float:
        return float(np.mean(self.values))

    @property
    def _spread(self) -> float:
        if self.pairs < 2:
            return math.nan
        # Counts of images can agree exactly by luck, which must not read as certainty.
        by_rounding, by_one_image = self.resolution / math.sqrt(6), 1 / math.sqrt(self.pairs)
        least = by_rounding if self.unit == "seed" else by_one_image
        return max(float(np.std(self.values, ddof=1)), least, 1e-12)

    @property
    def half_width(self) -> float:
        """Of the 95% interval, with no correction. NaN with one seed."""
        return float(stdtrit(self.pairs - 1, 0.975)) * self._spread / math.sqrt(self.pairs)

    @property
    def interval(self) -> tuple[float, float]:
        return self.mean - self.half_width, self.mean + self.half_width

    @property
    def p(self) -> float:
        t = self.mean / self._spread * math.sqrt(self.pairs)
        return float(2 * stdtr(self.pairs - 1, -abs(t)))

    def verdict(self, family_size: int = 1) -> str:
        """Bonferroni's correction needs only the family's size, so other runs cannot change it."""
        if self.pairs < 2:
            return "no verdict"
        if self.p * family_size > FALSE_VERDICT_RATE:
            return "undecided"
        return "better" if self.mean > 0 else "worse"

    def seeds_to_decide(self, family_size: int = 1) -> int | None:
        """For four chances in five, if this mean and spread are the true ones."""
        level = 1 - FALSE_VERDICT_RATE / family_size / 2
        for seeds in range(self.pairs + 1, MOST_SEEDS + 1):
            needed = stdtrit(seeds - 1, level) + stdtrit(seeds - 1, _POWER)
            if abs(self.mean) / self._spread * math.sqrt(seeds) >= needed:
                return seeds
        return None


def relative_gain(baseline: float, value: float) -> float:
    """In percent. NaN where the baseline is near zero."""
    return 100 * (value - baseline) / baseline if baseline >= NEAR_ZERO else math.nan


def relative_difference(baseline: np.ndarray, values: np.ndarray, resolution: float) -> Difference:
    """The mean of each condition's relative gain. Both arrays are seeds × conditions.

    By the delta method, which counts the error of the denominators too.
    """
    means = baseline.mean(0)
    ratios = values.mean(0) / means
    by_seed = 100 * (ratios - 1 + (values - ratios * baseline) / means).mean(1)
    return Difference(by_seed.tolist(), resolution=100 * resolution / means.mean())
