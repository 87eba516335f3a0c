"""A table as Markdown, CSV, LaTeX and terminal text. Users' names stay text in each."""

import re
import textwrap

from tabulate import tabulate

from dendritic.files import csv_text
from dendritic.report.cells import Table

_LATEX = {character: f"\\{character}" for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",  # or a row that starts with one is read as an argument of \\
    "*": "{*}",
    "±": r"$\pm$",
    "α": r"$\alpha$",
    "β": r"$\beta$",
    "−": "$-$",
}


def one_line(text: str) -> str:
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", text)


def _grid(table: Table, style: str) -> str:
    alignment = ["left" if i < table.labels else "right" for i in range(len(table.header))]
    return tabulate(
        table.rows,
        table.header,
        style,
        disable_numparse=True,
        colalign=alignment if table.rows else None,
    )


def _mapped(table: Table, pattern: str, replacement: object) -> Table:
    def escape(text: str) -> str:
        return re.sub(pattern, replacement, one_line(text))  # type: ignore[call-overload]

    return table._replace(
        title=escape(table.title),
        notes=list(map(escape, table.notes)),
        header=list(map(escape, table.header)),
        rows=[list(map(escape, row)) for row in table.rows],
    )


def markdown(table: Table) -> str:
    table = _mapped(table, r"[\\`*_\[\]<>|$~]|&(?! )", r"\\\g<0>")
    return f"### {table.title}\n\n{_grid(table, 'pipe')}\n\n{' '.join(table.notes)}\n"


def csv(table: Table) -> str:
    """The notes follow the rows, after a blank line."""
    return csv_text(
        [table.header, *table.rows, [], [table.title], *([note] for note in table.notes)]
    )


def latex(table: Table) -> str:
    """Needs the packages booktabs and graphicx."""
    table = _mapped(table, f"[{re.escape(''.join(_LATEX))}]", lambda match: _LATEX[match[0]])
    columns = "l" * table.labels + "r" * (len(table.header) - table.labels)
    header, *rows = (" & ".join(row) + r" \\" for row in (table.header, *table.rows))
    lines = [
        r"\begin{table}[ht]\centering",
        rf"\caption{{{table.title}. {' '.join(table.notes)}}}",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{{columns}}}",
        *(r"\toprule", header, r"\midrule", *rows, r"\bottomrule"),
        r"\end{tabular}}",
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"


def terminal(table: Table) -> str:
    """A cell's remarks become numbered footnotes, to keep the table narrow."""
    remarks: dict[str, int] = {}

    def shorten(text: str) -> str:
        figure, _, remark = one_line(text).partition(" (")
        return (
            f"{figure} [{remarks.setdefault(remark[:-1], len(remarks) + 1)}]" if remark else figure
        )

    rows = [
        [*map(one_line, row[: table.labels]), *map(shorten, row[table.labels :])]
        for row in table.rows
    ]
    footnotes = "  ".join(f"[{number}] {remark}" for remark, number in remarks.items())
    notes = [
        textwrap.fill(one_line(text), 100) for text in (footnotes, " ".join(table.notes)) if text
    ]
    return "\n".join(
        [one_line(table.title), _grid(table._replace(rows=rows), "simple"), *notes, ""]
    )
