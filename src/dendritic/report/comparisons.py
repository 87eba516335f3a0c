"""Each row against its baseline. A comparison asks one question: is the mean under noise higher?"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dendritic.report.boards import CLEAN, Board, Columns, Row, SuiteColumns
from dendritic.report.statistics import Difference
from dendritic.report.study import Claim, Family, Study


@dataclass(eq=False)
class Comparison:
    board: Board
    row: Row
    baseline: Row
    family: Family | None
    published: str
    suite: SuiteColumns | None  # None if only clean images can be compared

    @property
    def columns(self) -> Columns:
        return self.suite.summary if self.suite else CLEAN

    @property
    def against(self) -> str:
        same_network = self.row.pairing == self.baseline.pairing
        return self.baseline.layer.title if same_network else self.baseline.model

    @property
    def family_size(self) -> int:
        return self.family.size if self.family else 1

    def difference(self, columns: Columns) -> Difference | None:
        metric = self.board.metric
        ours, theirs = (row.values(columns, metric) for row in (self.row, self.baseline))
        seeds = [seed for seed in ours if seed in theirs]
        if not seeds:
            return None
        if len(seeds) == 1 and metric == "accuracy" and not self.row.epochs:
            mine, other = (row.by_image(columns, seeds[0]) for row in (self.row, self.baseline))
            if mine is not None and other is not None and len(mine) == len(other):
                return Difference((mine - other).tolist(), theirs[seeds[0]], unit="image")
        return Difference(
            [ours[seed] - theirs[seed] for seed in seeds],
            float(np.mean([theirs[seed] for seed in seeds])),
            resolution=1 / self.board.images / len(columns),
        )

    @cached_property
    def primary(self) -> Difference:
        difference = self.difference(self.columns)
        assert difference is not None
        return difference

    @property
    def lost_a_seed(self) -> bool:
        """The seeds that survive a divergence are not a fair sample."""
        records = [*self.row.records.values(), *self.baseline.records.values()]
        return any(record.manifest.status == "diverged" for record in records)

    @property
    def verdict(self) -> str:
        return "no verdict" if self.lost_a_seed else self.primary.verdict(self.family_size)

    @property
    def seeds_to_decide(self) -> int | None:
        undecided = self.verdict == "undecided" and self.primary.unit == "seed"
        return self.primary.seeds_to_decide(self.family_size) if undecided else None


def compare(board: Board, studies: Sequence[Study]) -> Iterator[Comparison]:
    """What the studies declare, and every other layer against its baseline."""
    pairs = ((row, board.baseline(row)) for row in board.rows)
    claims = {(row, base): Claim(row, base) for row, base in pairs if base}
    claims |= {(c.row, c.baseline): c for study in studies for c in study.claims(board)}
    for claim in claims.values():
        # A paper's claim is about its own noises.
        outside = claim._replace(family=None, published="")
        suites = sorted(board.suites.items())
        candidates = [Comparison(board, *(outside if key else claim), s) for key, s in suites]
        found = [c for c in candidates if c.difference(c.columns)]
        clean = Comparison(board, *outside, None)
        yield from found or ([clean] if clean.difference(CLEAN) else [])
