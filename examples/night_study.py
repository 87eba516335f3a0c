"""A paper's own table: `dendritic-tables runs --study examples/night_study.py:NightStudy`."""

from dendritic.report.cells import Table, score_cell
from dendritic.studies import Study


class NightStudy(Study):
    def tables(self, boards, studies):
        rows = [
            [row.model, row.layer.title, score_cell(row, suite.summary, "accuracy", row.records)]
            for board in boards
            for suite in board.suites.values()
            for row in board.rows_under(suite)
        ]
        header = ["Model", "Layer", "Accuracy (%)"]
        yield Table("night", "Accuracy in the dark", [], header, rows, labels=2, number="Table 1")
