"""The cells that running more would fill."""

from collections.abc import Iterator

from dendritic.report.boards import Board
from dendritic.report.labels import Labeller
from dendritic.report.study import Gap


def gaps(board: Board) -> Iterator[Gap]:
    names = Labeller(board.rows)
    for suite in board.each_suite():
        columns = ["clean", *(suite.titles if suite else ())]
        chosen = suite.facts.settings if suite else {"names": []}
        for row in board.rows_under(suite):
            diverged = [s for s, own in row.records.items() if own.manifest.status == "diverged"]
            seeds = [
                seed
                for seed in board.seeds(row)
                if seed not in diverged and any(seed not in row.scores[c] for c in columns)
            ]
            if seeds and row.is_on_own_data and (row.epochs or row.records.keys() >= set(seeds)):
                what = f"{board.name}: {' '.join(names.cells(row))}".strip()
                yield Gap(what, board, row, seeds, {}, {f"noise.{k}": v for k, v in chosen.items()})
