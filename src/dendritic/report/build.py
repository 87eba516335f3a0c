"""Writes `report/` for a folder of runs."""

import base64
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from jinja2 import Environment

from dendritic.config import NOISE_NAMES
from dendritic.errors import DendriticError
from dendritic.files import csv_text
from dendritic.report import figures, formats
from dendritic.report.cells import Table
from dendritic.report.commands import missing_cells
from dendritic.report.labels import conv_title, differing_keys, model_title, typed
from dendritic.report.paper_tables import find_studies, paper_tables
from dendritic.report.records import DEMO_FORMATS, Board, Record, Row, make_boards, read_records
from dendritic.report.statistics import Comparison, compare
from dendritic.report.sweep_tables import strength_text, sweep_tables

_WRITERS = {"md": formats.markdown, "csv": formats.csv, "tex": formats.latex}


@dataclass
class Report:
    records: list[Record]
    boards: list[Board]
    comparisons: list[Comparison]
    tables: list[Table]
    commands: list[tuple[str, str]]
    problems: list[str]

    @classmethod
    def of(cls, folder: Path) -> "Report":
        records, problems = read_records(folder)
        if not records:
            nested = sorted({str(path.parents[1]) for path in folder.glob("*/*/manifest.json")})
            hint = f"There are runs in {' and '.join(nested)}" if nested else "Train some first"
            raise DendriticError("\n".join([f"no runs directly under {folder}. {hint}", *problems]))
        problems = [f"Left out: {problem}" for problem in problems] + [
            f"Failed: {record.run.folder.name}: {record.manifest.error}"
            for record in records
            if record.manifest.error
        ]
        boards = make_boards(records)
        studies, comparisons = find_studies(boards), compare(boards)
        tables = [
            *paper_tables(studies),
            *(t for b in boards for t in sweep_tables(b, comparisons)),
        ]
        commands = list(missing_cells(boards, studies, folder))
        return cls(records, boards, comparisons, tables, commands, problems)

    def write(self, folder: Path) -> None:
        files = {"scores.csv": csv_text(_score_rows(self.records))}
        for name, table in zip(_file_names(t.name for t in self.tables), self.tables, strict=True):
            files |= {f"tables/{name}.{kind}": write(table) for kind, write in _WRITERS.items()}
        plots = [plot for board in self.boards for plot in figures.plots(board, self.comparisons)]
        pictures: dict[str, bytes] = {}
        embedded = []
        for name, plot in zip(_file_names(p.name for p in plots), plots, strict=True):
            rendered = plot.render()
            pictures |= {f"figures/{name}.{kind}": content for kind, content in rendered.items()}
            embedded.append((plot.caption, base64.b64encode(rendered["png"]).decode()))
        template = Path(__file__).with_name("page.html").read_text(encoding="utf-8")
        page = Environment(autoescape=True, trim_blocks=True).from_string(template)
        facts = {"runs": len(self.records), "finding": self.finding(), "figures": embedded}
        files["index.html"] = page.render(vars(self) | facts)

        # Only what the last report wrote is removed, so that a stale table cannot be published.
        written = folder / ".written"
        earlier = written.read_text(encoding="utf-8").split() if written.exists() else []
        for name in earlier:
            if re.fullmatch(r"(tables|figures)/\w+\.\w+", name):
                (folder / name).unlink(missing_ok=True)
        files[written.name] = "\n".join([*files, *pictures])
        encoded = {name: text.encode(errors="replace") for name, text in files.items()}
        for name, content in (encoded | pictures).items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content)

    def finding(self) -> str:
        overall = [c for c in self.comparisons if c.noises == NOISE_NAMES]
        overall = overall or [c for c in self.comparisons if c.noises == ("clean",)]
        demo = all(board.data.format in DEMO_FORMATS for board in self.boards)
        sentence = _compared(overall) if overall else _best(self.boards)
        return f"On demo data only: {sentence}" if demo else sentence


def _compared(comparisons: Sequence[Comparison]) -> str:
    *others, last = sorted({conv_title(c.row) for c in comparisons})
    layers = f"{', '.join(others)} and {last}" if others else last
    gaps = sorted(100 * c.difference.mean for c in comparisons)
    size = f"{gaps[0]:+.1f}" + f" to {gaps[-1]:+.1f}" * (len(gaps) > 1)
    what = "clean score" if comparisons[0].noises == ("clean",) else "mean score under noise"
    counts = Counter(c.difference.verdict for c in comparisons)
    words = {
        "better": "better in {}",
        "worse": "worse in {}",
        "undecided": "not distinguishable from the spread between seeds in {}",
        "no verdict": "short of seeds for a verdict in {}",
    }
    verdicts = ", ".join(words[v].format(counts[v]) for v in words if counts[v])
    total = f"{len(gaps)} comparison{'s' * (len(gaps) > 1)}"
    return f"{layers} changed the {what} by {size} points against Conv: {verdicts} of {total}."


def _best(boards: Sequence[Board]) -> str:
    for board in boards:
        scores = [(list(row.values(("clean",), board.metric).values()), row) for row in board.rows]
        if means := [(sum(values) / len(values), row) for values, row in scores if values]:
            mean, row = max(means, key=lambda pair: pair[0])
            return (
                f"{model_title(row)} has the highest mean clean score on {board.name} "
                f"({100 * mean:.1f}%), and no variant has a Conv baseline to be tested against."
            )
    return "No run has a clean score, and no layer has met Conv under all six noises."


def _file_names(names: Iterable[str]) -> Iterator[str]:
    seen = Counter[str]()
    for name in (re.sub(r"\W+", "_", name, flags=re.ASCII)[:80] for name in names):
        seen[name.lower()] += 1
        yield name if seen[name.lower()] == 1 else f"{name}__{seen[name.lower()]}"


def _score_rows(records: Sequence[Record]) -> Iterator[list[Any]]:
    arms = {record.arm: Row({record.seed: record}, {}) for record in records}
    keys = differing_keys(list(arms.values()), named=())
    yield [
        *(
            "run",
            "model",
            "conv",
            "data",
            "seed",
            *keys,
            "scored_data",
            "split",
            "content",
            "noise",
        ),
        *("strength", "noise_seed", "denoise", "adapt_bn", "standard", "metric", "value", "images"),
        *("nonfinite", "flags"),
    ]
    for record in records:
        settings, config = arms[record.arm].settings, record.manifest.config
        run = [
            record.run.folder.name,
            *(config[s]["name"] for s in ("model", "conv", "data")),
            record.seed,
        ]
        run += [typed(settings[key]) if key in settings else "" for key in keys]
        for score in record.scores:
            c = score.condition
            condition = [score.data.name, c.split, c.content, c.noise, strength_text(c.ranges)]
            treatment = [c.noise_seed, c.denoise, c.adapt_bn, c.is_standard]
            counts = [score.images, score.nonfinite, "; ".join(score.flags)]
            for metric, value in score.metrics.items():
                yield [*run, *condition, *treatment, metric, value, *counts]
