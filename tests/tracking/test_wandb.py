import json
from pathlib import Path

import pytest
import wandb
from helpers import runs, score, small, train, write_class_folders
from wandb.proto import wandb_internal_pb2

from dendritic.cli import tables
from dendritic.config import WandbConfig
from dendritic.errors import DendriticError
from dendritic.report.build import Report
from dendritic.tracking.dashboard import log_tables, make_workspace, upload
from dendritic.training.stepper import Stepper


def records(file):
    """W&B's log is LevelDB's: blocks of 32 KiB, and records that may span them."""
    data, at, pending = file.read_bytes(), 7, b""
    while at + 7 <= len(data):
        if -at % 32768 and -at % 32768 < 7:
            at += -at % 32768
            continue
        size, kind = int.from_bytes(data[at + 4 : at + 6], "little"), data[at + 6]
        pending, at = pending + data[at + 7 : at + 7 + size], at + 7 + size
        if kind in (1, 4):
            yield wandb_internal_pb2.Record.FromString(pending)
            pending = b""


def logged(folder):
    """The one offline run in a folder: its record, and every value logged under each key."""
    (file,) = Path(folder).glob("wandb/offline-run-*/*.wandb")
    found, values = list(records(file)), {}
    for r in found:
        for item in (*r.history.item, *r.summary.update, *r.run.config.update):
            key = item.key or item.nested_key[0]
            if r.HasField("history") or not key.startswith("train/"):  # the summary repeats them
                values.setdefault(key, []).append(json.loads(item.value_json))
    return next(r.run for r in found if r.HasField("run")), values


def test_each_run_is_one_wandb_run_through_failure_and_resume(scans, monkeypatch):
    job = ["-m", *(o for o in small(scans, "train.epochs=3", "seed=0,1") if "wandb" not in o)]
    step, calls = Stepper.__call__, iter(range(-5, 999))
    monkeypatch.setattr(Stepper, "__call__", lambda *a: step(*a) if next(calls) else 1 / 0)
    assert train(*job) == 1
    assert train(*job) == 0
    groups = set()
    for run in runs():
        record, values = logged(run.folder)
        groups.add(record.run_group)
        assert record.run_id == run.manifest().wandb_id
        assert values["train/loss"] == [entry.loss for entry in run.history()]
        assert values["score/clean"][-1] == run.scores()[0].metrics["accuracy"]
    assert len(groups) == 1


def test_every_panel_shows_something_that_is_logged(scans):
    job = ["model=test_resnet", "model.head=dendritic", "conv=ddc", "data.val_fraction=0.2"]
    assert (
        train(
            "-m",
            *small(
                scans,
                *job,
                "eval.split=val,test",
                "data.share_sample=true",
                "seed=0",
                "wandb.mode=offline",
            ),
        )
        == 0
    )
    _, values = logged(runs()[0].folder)
    workspace = make_workspace("someone", "dendritic")
    assert workspace._to_model().spec
    for panel in (panel for section in workspace.sections for panel in section.panels):
        used = [getattr(panel, key, None) for key in ("x", "y", "metrics", "groupby", "media_keys")]
        names = {
            getattr(k, "name", k) for u in used if u for k in (u if isinstance(u, list) else [u])
        }
        assert names and names - {"Step"} <= set(values)

    report = Report.of(Path("runs"), [])
    log_tables(report, WandbConfig(mode="offline", project="p", entity=None), Path("runs/report"))
    assert sum(key.startswith("tables/") for key in logged("runs/report")[1]) == len(report.tables)


def test_wandb_being_down_costs_nothing(scans, monkeypatch, capsys):
    init = wandb.init

    def unauthorised(mode, **options):
        if mode == "online":
            raise wandb.errors.AuthenticationError("401")
        return init(mode=mode, **options)

    monkeypatch.setattr(wandb, "init", unauthorised)
    assert train(*small(scans, "wandb.mode=online")) == 0
    assert "could not start online" in capsys.readouterr().err
    assert len(logged(runs()[0].folder)[1]["train/loss"]) == 2
    monkeypatch.setattr(wandb.Run, "log", lambda *_, **__: 1 / 0)
    assert train(*small(scans, "wandb.mode=offline", "seed=1")) == 0


def test_wandbs_own_variables_are_honoured_unless_a_key_is_given(scans, monkeypatch):
    job = [override for override in small(scans, "noise=clean") if "wandb" not in override]
    for name, value in {"MODE": "disabled", "PROJECT": "eyes", "NAME": "first try"}.items():
        monkeypatch.setenv(f"WANDB_{name}", value)
    assert train(*job) == 0 and not list(Path("runs").glob("*/wandb"))
    assert train(*job, "wandb.mode=offline", "runs_dir=logged") == 0
    record, _ = logged(runs("logged")[0].folder)
    assert (record.project, record.display_name) == ("eyes", "first try")


def test_no_image_of_a_users_is_kept_and_another_set_does_not_overwrite_the_score(scans):
    job = small(scans, "noise=clean", "wandb.mode=offline", "train.epochs=6")
    assert train(*job) == 0
    (run,) = runs()
    swapped = write_class_folders("swapped", ("red", "blue"), 5, seed=7)
    assert score(f"run={run.folder}", job[0], f"data.root={swapped}", "noise=clean") == 0
    assert sorted(s.main_metric for s in run.scores()) == [0, 1]
    assert logged(run.folder)[1]["score/clean"] == [1]
    assert tables.main([]) == 0
    assert not [path for path in Path("runs").rglob("*.png") if "sample" in path.as_posix()]


def test_a_refused_upload_is_an_error_though_wandb_exits_with_0(scans, monkeypatch):
    assert train(*small(scans, "noise=clean", "wandb.mode=offline")) == 0
    monkeypatch.setattr("subprocess.run", lambda *_: None)
    with pytest.raises(DendriticError, match="did not take"):
        upload(Path("runs"), WandbConfig(mode="offline", project="p", entity=None))
