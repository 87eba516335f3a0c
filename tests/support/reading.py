"""A folder's report, and its tables as dictionaries."""

from pathlib import Path

from dendritic.report.build import Report
from dendritic.studies import all_studies


def report(folder="runs"):
    return Report.of(Path(folder), all_studies())


def table(name):
    (found,) = (table for table in report().tables if table.name == name)
    return {
        " ".join(filter(None, row[: found.labels])): dict(zip(found.header, row, strict=True))
        for row in found.texts()
    }
