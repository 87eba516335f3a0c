"""The cells that running more would fill."""

from collections.abc import Iterator

from dendritic.report.boards import Board, Row
from dendritic.report.labels import Labeller
from dendritic.report.study import Gap


def gaps(board: Board) -> Iterator[Gap]:
    names = Labeller(board.rows)
    for suite in board.each_suite():
        columns = ["clean", *(suite.titles if suite else ())]
        chosen = suite.facts.settings if suite else {"names": []}
        if suite and list(suite.facts.titles) != suite.facts.summary:
            chosen = chosen | {"names": list(suite.facts.titles)}
        for row in board.rows_under(suite):
            diverged = [s for s, own in row.records.items() if own.manifest.status == "diverged"]
            seeds = [
                seed
                for seed in board.seeds(row)
                if seed not in diverged and any(seed not in row.scores[c] for c in columns)
            ]
            what = f"{board.name}: {' '.join(names.cells(row))}".strip()
            changes = {f"noise.{key}": value for key, value in chosen.items()}
            for like, own in _by_command(row, seeds) if row.is_on_own_data else ():
                yield Gap(what, board, like, own, {}, changes)


def _by_command(row: Row, seeds: list[int]) -> list[tuple[Row, list[int]]]:
    """Weights that are only scored are another file for each seed."""
    if all(record.is_trained_here for record in row.records.values()):
        return [(row, seeds)] if seeds else []
    present = [seed for seed in seeds if seed in row.records]
    return [(Row({seed: row.records[seed]}, row.treatment), [seed]) for seed in present]
