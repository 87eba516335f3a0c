"""The W&B workspace, and uploading what was logged offline."""

import re
import subprocess
import sys
from pathlib import Path
from typing import Any

import wandb
import wandb_workspaces.reports.v2 as wr
import wandb_workspaces.workspaces as ws

from dendritic.config import WandbConfig
from dendritic.errors import DendriticError
from dendritic.report.build import Report
from dendritic.studies import all_studies
from dendritic.suites.paper import PAPER_NOISES
from dendritic.tracking.live import start

_TITLES = {"clean": "Clean"} | PAPER_NOISES.titles


def make_workspace(entity: str, project: str) -> Any:
    """Runs are grouped by arm, so the seeds of one arm average."""
    arm: Any = {
        "groupby": wr.Config("arm"),
        "groupby_aggfunc": "mean",
        "groupby_rangefunc": "stddev",
    }

    def against(key: str, section: str) -> list[Any]:
        return [
            wr.ScatterPlot(_TITLES[n], x=wr.Config(key), y=wr.SummaryMetric(f"{section}/{n}"))
            for n in _TITLES
        ]

    sections: dict[str, list[Any]] = {
        "Conv against DDC": [
            wr.BarPlot(_TITLES[n], [wr.SummaryMetric(f"score/{n}")], **arm) for n in _TITLES
        ],
        "Training": [wr.LinePlot(key, y=[key], **arm) for key in ("train/loss", "train/lr")],
        "Alpha, on validation data": against("conv_alpha", "val_score"),
        "DEN against M": against("model_branches", "score"),
        "Noisy samples": [wr.MediaBrowser(media_keys=["samples"])],
    }
    return ws.Workspace(
        entity,
        project,
        "Dendritic",
        [ws.Section(name, panels, is_open=True) for name, panels in sections.items()],
        runset_settings=ws.RunsetSettings(groupby=[ws.Config("arm")]),
    )


def log_tables(report: Report, settings: WandbConfig, folder: Path) -> None:
    """The final tables, as a run of their own."""
    folder.mkdir(exist_ok=True)
    remote = start(settings, settings.mode, folder, name="tables", job_type="report")
    with remote:
        remote.summary["finding"] = "\n".join(map(str, report.findings))
        for number, table in enumerate(report.tables, 1):
            key = f"tables/{number:02}_" + re.sub(r"\W+", "_", table.name, flags=re.ASCII)[:60]
            rows = [[*row, table.heading] for row in table.texts()]
            remote.log({key: wandb.Table([*table.header, "Table"], rows)})  # type: ignore[arg-type]


def upload(folder: Path, settings: WandbConfig) -> None:
    report = Report.of(folder, all_studies())
    place = ["--project", settings.project]
    place += ["--entity", settings.entity] if settings.entity else []
    for log in sorted(folder.glob("*/wandb/offline-run-*")):
        if not _is_synced(log):
            subprocess.run([sys.executable, "-m", "wandb", "sync", *place, log.absolute()])
        if not _is_synced(log):
            raise DendriticError(f"W&B did not take {log}. Nothing is lost: repeat the command")
    log_tables(report, settings, folder / "report")


def _is_synced(log: Path) -> bool:
    """`wandb sync` exits with 0 even when the server refuses. It leaves this mark on success."""
    return any(log.glob("*.synced"))
