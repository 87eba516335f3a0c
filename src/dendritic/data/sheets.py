"""A CSV file as people save it: any delimiter, titles above the header, every cell as text."""

import csv
import io
import re
from pathlib import Path
from typing import NamedTuple

from dendritic.data import listing
from dendritic.data.findings import Findings

WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods", ".numbers")
_HEADER_LINES = 30


class Sheet(NamedTuple):
    header: list[str]  # as `column_name` spells them
    titles: list[str]  # as written
    lines: list[int]
    rows: list[list[str]]

    def column(self, name: str) -> list[str]:
        if self.header.count(name) > 1:
            raise ValueError(f"has two columns called {name}")
        index = self.header.index(name)
        return [row[index] for row in self.rows]

    def first_of(self, names: list[str]) -> str | None:
        return next((name for name in map(column_name, names) if name in self.header), None)


def column_name(text: str) -> str:
    return re.sub(r"[ -]", "_", listing.fold(text))


def read_sheet(path: Path, id_names: list[str], findings: Findings) -> Sheet:
    if path.suffix.lower() in WORKBOOKS:
        raise ValueError("is a spreadsheet. Save it as CSV, and give that file")
    text = listing.read_text(path, listing.MAX_TABLE_BYTES)
    header_line, delimiter, titles = _header(text, id_names)
    sheet = Sheet(list(map(column_name, titles)), titles, [], [])
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    repeated = list(map(str.casefold, titles))  # as where two files were joined
    for cells in reader:
        cells = [cell.strip() for cell in cells]
        if reader.line_num <= header_line or not any(cells):
            continue
        if any(cells[len(titles) :]):
            findings.problem(f"{findings.short(path)} line {reader.line_num}", "has too many cells")
        elif list(map(str.casefold, cells)) != repeated:
            sheet.lines.append(reader.line_num)
            sheet.rows.append(cells + [""] * (len(titles) - len(cells)))
    return sheet


def _header(text: str, id_names: list[str]) -> tuple[int, str, list[str]]:
    """The first line that names an id column (titles may come before it), and its delimiter."""
    lines = re.split(r"\r\n|\r|\n", text, maxsplit=_HEADER_LINES)[:_HEADER_LINES]
    for number, line in enumerate(lines, 1):
        readings = [
            (delimiter, [cell.strip() for cell in cells])
            for delimiter in ",;\t|"
            for cells in csv.reader([line], delimiter=delimiter, skipinitialspace=True)
        ]
        delimiter, titles = max(readings, key=lambda reading: len(reading[1]))
        if set(map(column_name, titles)) & set(map(column_name, id_names)):
            return number, delimiter, titles
    raise ValueError(
        f"has no header with an image column ({', '.join(id_names)}). Its first line is "
        f"{lines[0][:80]!r}. Name the columns with data.id_column and data.label_column"
    )
