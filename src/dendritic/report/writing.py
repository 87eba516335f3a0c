"""A report's files. Each replaces the old one whole, and the page goes last."""

import base64
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from jinja2 import Environment

from dendritic.files import write_bytes
from dendritic.report import formats, frames
from dendritic.report.build import Report
from dendritic.report.figures import plots


def write_report(report: Report, commands: Sequence[tuple[str, str]], folder: Path) -> None:
    """`commands` pairs each gap with the command that fills it."""
    texts = {
        "scores.csv": frames.as_csv(frames.scores_frame(report.records)),
        "comparisons.csv": frames.as_csv(frames.comparisons_frame(report.comparisons)),
    }
    tables = dict(zip(_file_names(t.name for t in report.tables), report.tables, strict=True))
    for name, table in tables.items():
        texts[f"tables/{name}.md"] = formats.markdown(table)
        texts[f"tables/{name}.csv"] = formats.csv(table)
        texts[f"tables/{name}.tex"] = formats.latex(table, name)

    drawn = [plot for b in report.boards for plot in plots(b, report.comparisons)]
    files: dict[str, bytes] = {}
    figures = []
    for name, plot in zip(_file_names(plot.name for plot in drawn), drawn, strict=True):
        rendered = plot.render()
        files |= {f"figures/{name}.{kind}": content for kind, content in rendered.items()}
        texts[f"figures/{name}.tex"] = formats.latex_figure(plot.title, plot.notes, name)
        figures.append((name, plot, base64.b64encode(rendered["png"]).decode(), "csv" in rendered))

    template = Path(__file__).with_name("page.html").read_text(encoding="utf-8")
    page = Environment(autoescape=True, trim_blocks=True).from_string(template)
    texts["index.html"] = page.render(
        report=report, tables=tables, figures=figures, commands=commands
    )
    _replace(folder, files | {name: text.encode(errors="replace") for name, text in texts.items()})


def _replace(folder: Path, files: dict[str, bytes]) -> None:
    """Only what the last report wrote is removed, so that a stale table cannot be published."""
    listing = folder / ".written"
    earlier = set(listing.read_text(encoding="utf-8").split()) if listing.exists() else set()
    write_bytes(listing, "\n".join(sorted(earlier | files.keys())).encode())
    for name, content in files.items():
        write_bytes(folder / name, content)
    for name in earlier - files.keys():
        if re.fullmatch(r"(tables|figures)/\w+\.\w+", name):
            (folder / name).unlink(missing_ok=True)
    write_bytes(listing, "\n".join(files).encode())


def _file_names(names: Iterable[str]) -> Iterator[str]:
    seen = Counter[str]()
    for name in (re.sub(r"\W+", "_", name, flags=re.ASCII).strip("_")[:80] for name in names):
        seen[name.lower()] += 1
        yield name if seen[name.lower()] == 1 else f"{name}__{seen[name.lower()]}"
