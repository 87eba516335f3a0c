"""The report on a folder of runs. It knows no paper and no layer: studies and runs bring those."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from dendritic.errors import DendriticError, choices_hint
from dendritic.report import labels
from dendritic.report.boards import Board, make_boards
from dendritic.report.cells import Table
from dendritic.report.comparisons import Comparison, compare
from dendritic.report.findings import Finding, findings
from dendritic.report.gaps import gaps
from dendritic.report.records import Record, filtered, read_records
from dendritic.report.selection import choices, choices_table
from dendritic.report.study import Gap, Study
from dendritic.report.sweep_tables import sweep_tables


@dataclass
class Report:
    records: list[Record]
    boards: list[Board]
    comparisons: list[Comparison]
    findings: list[Finding]
    paper_tables: list[Table]
    sweep_tables: list[Table]
    definitions: dict[str, str]
    gaps: list[Gap]
    problems: list[str]

    @property
    def tables(self) -> list[Table]:
        return [*self.paper_tables, *self.sweep_tables]

    @classmethod
    def of(
        cls,
        folder: Path,
        studies: Sequence[Study],
        filters: Sequence[str] = (),
        metric: str | None = None,
    ) -> "Report":
        records, unread = read_records(folder)
        records = filtered(records, filters)
        measured = dict.fromkeys(m for r in records for score in r.scores for m in score.metrics)
        if metric and metric not in measured:
            raise DendriticError(
                f"no run has the metric {metric}. {choices_hint(metric, measured)}"
            )
        boards = make_boards(records, metric)
        for board in boards:
            for row in board.rows:
                row.model = labels.model_title(row, studies)
            board.rows.sort(key=labels.order)
        comparisons = [c for board in boards for c in _in_order(board, compare(board, studies))]

        layers = (record.manifest.layer for record in records)
        definitions = {layer.title: layer.definition for layer in layers if layer.definition}
        for suite in (suite.facts for board in boards for suite in board.suites.values()):
            names = ", ".join(suite.titles[name] for name in suite.summary)
            definitions[suite.title[:1].upper() + suite.title[1:]] = f"The mean over: {names}."
        paper_tables: list[Table] = []
        for study in studies:
            tables = list(study.tables(boards, studies))
            paper_tables += tables
            if tables or any(any(study.claims(board)) for board in boards):
                definitions |= study.definitions
        others = [table for b in boards for table in sweep_tables(b, comparisons, studies)]
        chosen = list(choices(records))
        others[:0] = [choices_table(chosen)] if chosen else []
        others.sort(key=lambda table: table.is_detail)
        numbers = (f"Table S{number}" for number in count(1))
        for tables in (paper_tables, others):
            tables[:] = [t if t.number else t._replace(number=next(numbers)) for t in tables]

        failures = [f"{r.run.folder.name}: {r.manifest.error}" for r in records if r.manifest.error]
        problems = [f"Left out: {text}" for text in unread] + [f"Failed: {f}" for f in failures]
        missing = [gap for board in boards for gap in gaps(board)]
        missing += [gap for study in studies for gap in study.gaps(boards)]
        return cls(
            records=records,
            boards=boards,
            comparisons=comparisons,
            findings=[
                *findings(boards, comparisons),
                *(Finding(c.subject, "", str(c)) for c in chosen),
            ],
            paper_tables=paper_tables,
            sweep_tables=others,
            definitions=definitions,
            gaps=missing,
            problems=problems,
        )


def _in_order(board: Board, comparisons: Iterable[Comparison]) -> list[Comparison]:
    return sorted(comparisons, key=lambda comparison: board.rows.index(comparison.row))
