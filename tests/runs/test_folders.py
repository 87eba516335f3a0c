"""A run folder through damage, renaming, a resume and an upgrade."""

import json
import os
import shutil
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pytest
from helpers import (
    QUIET,
    REAL_DATA,
    ROOT,
    assembled,
    metrics,
    runs,
    same_weights,
    score,
    small,
    snapshot,
    train,
    write,
    write_class_folders,
    write_image,
    zero_part,
)

from dendritic import load_run
from dendritic.cli import tables
from dendritic.cli.progress import JobProgress
from dendritic.errors import DendriticError
from dendritic.report.build import Report
from dendritic.runs.folder import Run
from dendritic.runs.identity import run_hash
from dendritic.suites.paper import PaperNoises

RELEASED = Path(__file__).with_name("released")


def halve(path):
    os.truncate(path, path.stat().st_size // 2)


def stop_after_an_epoch(monkeypatch, job):
    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(JobProgress, "epoch_done", interrupt)
        assert train(*job) == 130


@pytest.mark.parametrize("damage", [halve, zero_part, Path.unlink])
def test_repeating_the_command_mends_each_file_or_says_what_to_delete(scans, damage, capsys):
    job = small(scans, "noise=gamma", "data.share_sample=true")
    assert train(*job, "runs_dir=calm") == 0
    (calm,) = runs("calm")
    mended = ["scores/*", "predictions/*", "trained_on.txt", "sample.png"]
    for pattern in [*mended, "weights.pt", "manifest.json", "history.json"]:
        shutil.rmtree("runs", ignore_errors=True)
        run = Run(Path(shutil.copytree(calm.folder, Path("runs", calm.folder.name))))
        (file,) = run.folder.glob(pattern)
        sound = file.read_bytes()
        damage(file), capsys.readouterr()
        code, said = train(*job), "".join(capsys.readouterr())
        if pattern in mended:
            assert code == 0 and file.read_bytes() == sound
        elif (pattern, damage) == ("manifest.json", Path.unlink):
            assert code == 0 and same_weights(run, calm) and metrics(run) == metrics(calm)
        else:
            assert pattern in said and "delete" in said.lower() and "Traceback" not in said


def test_zeroed_weights_are_never_scored_or_loaded(scans, capsys):
    job = small(scans, "model=test_resnet", "noise=clean")
    assert train(*job) == 0
    (run,) = runs()
    zero_part(run.weights)
    assert score(*job, "noise=gamma") == 1 and len(run.scores()) == 1
    with pytest.raises(DendriticError, match="fails its CRC"):
        load_run(run.folder)
    assert train(*job, f"model.weights={shutil.copy(run.weights, 'w.pt')}") == 1
    assert "w.pt is damaged" in capsys.readouterr().err


def test_a_damaged_checkpoint_is_not_resumed_from(scans, monkeypatch, capsys):
    job = small(scans, "noise=clean")
    stop_after_an_epoch(monkeypatch, job)
    zero_part(runs()[0].checkpoint)
    assert train(*job) == 0 == train(*job, "runs_dir=calm") and same_weights(*runs(), *runs("calm"))
    assert "checkpoint.pt is damaged" in capsys.readouterr().err


def test_a_renamed_run_is_found_by_its_manifest(scans, capsys):
    train(*small(scans, "noise=clean"))
    runs()[0].folder.rename("runs/best")
    assert train(*small(scans, "noise=clean")) == 0 == score(*small(scans, "noise=gamma"))
    assert [len(run.scores()) for run in runs()] == [2] and "skipped" in capsys.readouterr().out


def test_test_images_edited_during_training_are_named_and_leave_no_trace(
    scans, monkeypatch, capsys
):
    root = Path(shutil.copytree(write_class_folders("first", seed=41), "set"))
    job = small(root, "noise=clean")
    edited = Path(assembled(*job)[2].splits["test"].images[0])
    with monkeypatch.context() as patch:
        patch.setattr(JobProgress, "epoch_done", lambda *_: write_image(edited, seed=99))
        assert train(*job) == 1 and f"{edited.name} changed" in capsys.readouterr().err
    assert not runs()[0].scores()
    assert train(*small("first", "noise=clean")) == 0
    monkeypatch.setenv("DENDRITIC_CACHE_GB", "0")
    assert train(*small("first", "noise=clean", "runs_dir=uncached")) == 0
    assert metrics(*runs()) == metrics(*runs("uncached"))


def test_each_stretch_of_training_is_recorded_and_logged(scans, monkeypatch):
    job, before = small(scans, "noise=clean"), datetime.now(UTC).replace(microsecond=0)
    stop_after_an_epoch(monkeypatch, job)
    (first,) = runs()[0].manifest().stretches
    assert train(*job, "workers=0") == 0
    kept, second = runs()[0].manifest().stretches
    assert kept == first and (first.first_epoch, second.first_epoch) == (1, 2)
    assert (
        second.command == f"{first.command} workers=0" and f"data.root={scans}" in first.overrides
    )
    assert before <= datetime.fromisoformat(first.started) <= datetime.now(UTC)
    assert not (ROOT / ".git").exists() or len(first.commits["dendritic"]) >= 40
    log = runs()[0].log.read_text(encoding="utf-8")
    assert log.count(f"Read {scans}") == 2 and "KeyboardInterrupt" in log and "epoch 2/2" in log


@pytest.mark.parametrize("plan", [[], ["--plan"]])
def test_what_was_read_is_said_once_before_training(scans, plan, capsys):
    assert train("-m", *plan, *small(scans, "conv=ddc", "seed=0,1", "noise=clean")) == 0
    assert capsys.readouterr().err.splitlines()[:5] == [
        f"Read {scans}",
        "  train: 32 images, from the data's folder",
        "  test: 8 images, held out of train with data.split_seed=0",
        "  images in train/test: blue 16/4, red 16/4",
        "conv=ddc α=-0.001 on cpu (1 thread), in fp32, with the numba kernel",
    ]


def test_a_leak_stays_with_the_run_and_is_shown_beside_its_scores(capsys):
    write_class_folders("set/train", count=4), write_class_folders("set/test", count=2, seed=1)
    shutil.copy("set/train/red/100.png", "set/test/red/again.png")
    assert train(*small("set", "data.test_fraction=0.5")) == 2
    assert "brings its own test split" in capsys.readouterr().err
    assert train(*small("set", "noise=clean")) == 0
    (findings,) = runs()[0].folder.glob("findings/*.json")
    assert json.loads(findings.read_bytes())["concerns"][0]["names"] == ["test/red/again.png"]
    table = Report.of(Path("runs"), []).tables[0]
    assert "1 scored image also in training" in table.rows[0][-1].remarks
    assert "test/red/again.png" in " ".join(table.notes)


def test_scores_grow_with_the_classes_and_not_with_their_square(scans):
    _, task, data = assembled(*small(scans))
    task.classes = list(map(str, range(1000)))
    result = task.score(np.zeros((8, 1000)), data.splits["test"])
    assert len(json.dumps(result.details)) < 20_000


def test_results_from_before_a_change_are_not_skipped_as_done(scans, monkeypatch, capsys):
    job = small(scans, "model=test_resnet", "conv=ddc", "conv.skip=[layer4]", "noise=gamma")
    assert train(*job) == 0
    (run,) = runs()
    monkeypatch.setattr(PaperNoises, "revision", 2)
    assert "earlier release" in str(Report.of(Path("runs"), []).tables[0].rows)
    assert train(*job) == 0 and run.scores()[0].suite.revision == 2

    manifest = run.manifest()
    old = [manifest.stretches[0].model_copy(update={"revision": 1})]
    run.update_manifest(stretches=old, swapped_layers=[*manifest.swapped_layers, "layer4.0.conv1"])
    capsys.readouterr()
    assert train(*job) == 1 and "outdated" in capsys.readouterr().out
    assert "conv.skip did not skip" in str(Report.of(Path("runs"), []).tables[0].rows)


def test_a_run_does_not_depend_on_todays_config_keys(scans):
    assert train(*small(scans, "model=test_resnet", "noise=clean")) == 0
    (run,) = runs()
    manifest = json.loads(run.manifest_file.read_bytes())
    manifest["config"]["train"]["rate"] = manifest["config"]["train"].pop("lr")
    manifest["config"]["gone"] = manifest["config"].pop("wandb")
    write(run.manifest_file, json.dumps(manifest))
    assert load_run(run.folder).config.train.lr == 0.01 and tables.main([]) == 0
    assert score(f"run={run.folder}", "noise=gamma", *QUIET) == 0


def test_version_1_folders_open_whole_and_stay_as_they_are():
    shutil.copytree(RELEASED, "runs")
    before = snapshot("runs")
    report = Report.of(Path("runs"), [])
    assert not report.problems and len(report.records) == len(list(RELEASED.iterdir()))
    for record in report.records:
        assert record.run.folder.name.endswith(run_hash(record.manifest.recipe))
        files = sorted(record.run.scores_folder.iterdir())
        assert [f"{score.condition.key}.json" for score in record.scores] == [f.name for f in files]
        for read, file in zip(record.scores, files, strict=True):
            assert read.metrics.items() >= json.loads(file.read_bytes())["metrics"].items()
    assert snapshot("runs") == before


@pytest.mark.parametrize(
    ("data", "job"),
    [
        (None, "model=yolo11n_cls data=digits conv=ddc conv.alpha=-0.01 train.epochs=1"),
        (None, "model=yolo11n_cls data=digits conv=shunt train.epochs=1 eval.denoise=median"),
        (None, "model=yolov8n data=digit_scenes train.epochs=1"),
        (
            None,
            f"model={ROOT}/examples/small_net.yaml data=digits conv={ROOT}/examples/centred_conv.yaml",
        ),
        ("cifar10", "model=yolo11n_cls conv=ddc train.epochs=12"),
        ("retinopathy", "experiment=den row=den_m2 data.image_size=32 train.epochs=3"),
    ],
)
def test_version_1_runs_are_found_by_their_settings(data, job, capsys):
    if data and not (REAL_DATA / data).exists():
        pytest.skip(f"no real {data}")
    shutil.copytree(RELEASED, "runs")
    root = [f"data.root={REAL_DATA / data}"] if data else []
    assert train(*job.split(), *root, "seed=0") == 0 and " skipped " in capsys.readouterr().out
