"""`make tables` and `dendritic-tables`."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from dendritic.cli.console import command


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "dendritic-tables",
        description="Build a report from the run folders directly under DIR.",
        epilog="example: dendritic-tables runs model=vgg16 train.epochs=200 -o paper",
    )
    parser.add_argument("folder", metavar="DIR", nargs="?", default="runs", help="default: runs")
    parser.add_argument(
        "filters",
        metavar="KEY=VALUE",
        nargs="*",
        help="only these runs: model, conv, data, seed, run or a setting, with commas and *",
    )
    parser.add_argument(
        "--metric", help="for the sweep tables and verdicts, such as f1 or map50_95"
    )
    parser.add_argument("-o", "--output", metavar="FOLDER", help="default: DIR/report")
    parser.add_argument(
        "--study", metavar="FILE.py:NAME", action="append", help="add your own study"
    )
    parser.add_argument("-q", "--quiet", action="store_true", help="print a brief table")
    return parser


@command
def main(argv: Sequence[str]) -> int:
    arguments = _parser().parse_intermixed_args(argv)
    folder, filters = Path(arguments.folder).expanduser(), arguments.filters
    if "=" in arguments.folder and not folder.exists():
        folder, filters = Path("runs"), [arguments.folder, *filters]
    output = Path(arguments.output).expanduser() if arguments.output else folder / "report"
    from dendritic.cli.commands import commands_for
    from dendritic.report import formats
    from dendritic.report.build import Report
    from dendritic.report.sweep_tables import brief_table
    from dendritic.report.writing import write_report
    from dendritic.studies import all_studies

    report = Report.of(folder, all_studies(arguments.study or ()), filters, arguments.metric)
    brief = [brief_table(report.boards, report.comparisons)] if arguments.quiet else []
    for table in brief or report.paper_tables or report.sweep_tables:
        if not table.is_detail:
            print(formats.terminal(table), flush=True)
    for finding in report.findings:
        print(formats.wrapped(str(finding), indent="  "), flush=True)
    write_report(report, commands_for(report.gaps, folder), output)
    for problem in report.problems:
        print(formats.one_line(problem), file=sys.stderr)
    print(f"Wrote {output / 'index.html'}")
    return 0
