"""A table as Markdown, CSV, LaTeX and terminal text. Users' names stay text in each."""

import re
import textwrap
from collections.abc import Callable, Sequence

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
    "σ": r"$\sigma$",
    "−": "$-$",
}
_WIDTH = 100


def one_line(text: str) -> str:
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", text)


def _grid(
    table: Table, rows: Sequence[Sequence[str]], style: str, escape: Callable[[str], str]
) -> str:
    alignment = ["left" if i < table.labels else "right" for i in range(len(table.header))]
    body = [list(map(escape, row)) for row in rows]
    header = list(map(escape, table.header))
    return tabulate(
        body, header, style, disable_numparse=True, colalign=alignment if body else None
    )


def markdown(table: Table) -> str:
    def escape(text: str) -> str:
        return re.sub(r"[\\`*_\[\]<>|$~]|&(?! )", r"\\\g<0>", one_line(text))

    grid = _grid(table, table.texts(), "pipe", escape)
    return f"### {escape(table.heading)}\n\n{grid}\n\n{escape(' '.join(table.notes))}\n"


def csv(table: Table) -> str:
    """The notes follow the rows, after a blank line."""
    notes = ([note] for note in table.notes)
    return csv_text([table.header, *table.texts(), [], [table.heading], *notes])


def _for_latex(text: str) -> str:
    return one_line(text).translate(str.maketrans(_LATEX))


def latex(table: Table, label: str) -> str:
    """Needs the packages booktabs and graphicx. LaTeX numbers it."""

    def marked(text: str, numbers: list[int]) -> str:
        marks = f"$^{{{','.join(map(str, numbers))}}}$" if numbers else ""
        return re.sub(r"(^| )-(?=\d)", r"\1$-$", _for_latex(text)) + marks

    rows, remarks = table.footnoted()
    notes = [f"{marked('', [n])}{_for_latex(text)}." for n, text in enumerate(remarks, 1)]
    lines = [
        r"\begin{table}[ht]\centering",
        rf"\caption{{{_for_latex(table.title)}}}\label{{tab:{label}}}",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{{'l' * table.labels}{'r' * (len(table.header) - table.labels)}}}",
        r"\toprule",
        " & ".join(map(_for_latex, table.header)) + r" \\",
        r"\midrule",
        *(" & ".join(marked(*cell) for cell in row) + r" \\" for row in rows),
        r"\bottomrule",
        r"\end{tabular}}",
        r"\par\smallskip\begin{minipage}{\linewidth}\footnotesize",
        *notes,
        *map(_for_latex, table.notes),
        r"\end{minipage}",
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"


def latex_figure(title: str, notes: str, label: str) -> str:
    lines = [
        r"\begin{figure}[ht]\centering",
        rf"\includegraphics[width=\linewidth]{{{label}.pdf}}",
        rf"\caption[{{{_for_latex(title)}}}]{{{_for_latex(title)}. {_for_latex(notes)}}}",
        rf"\label{{fig:{label}}}",
        r"\end{figure}",
    ]
    return "\n".join(lines) + "\n"


def wrapped(text: str, indent: str = "") -> str:
    return textwrap.fill(one_line(text), _WIDTH, subsequent_indent=indent)


def terminal(table: Table) -> str:
    """A cell's remarks become numbered footnotes, to keep the table narrow."""
    cells, remarks = table.footnoted()
    rows = [[f"{text} {numbers or ''}".strip() for text, numbers in row] for row in cells]
    footnotes = "  ".join(f"[{number}] {remark}" for number, remark in enumerate(remarks, 1))
    notes = [wrapped(text) for text in (footnotes, " ".join(table.notes)) if text]
    return "\n".join([one_line(table.heading), _grid(table, rows, "simple", one_line), *notes, ""])
