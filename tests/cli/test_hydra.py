"""What works in any Hydra app works here. These also cover the private parts of Hydra that we use."""

import os
import signal
import subprocess
import time
from pathlib import Path

import hydra
import psutil
import pytest
import yaml
from helpers import ROOT, TRAIN_PY, config, runs, small, specs, train, write, write_boxes

PRESET = """
defaults:
  - override /model: resnet18
  - override /data: digits
train:
  epochs: 7
rows:
  slow: train.lr=1e-4
  gated: [conv=ddc, conv.alpha=0.5]
hydra:
  sweeper:
    params:
      train.batch_size: 8,16
"""


def printed(capsys, *arguments):
    assert train(*arguments) == 0
    return list(yaml.safe_load_all(capsys.readouterr().out))


@pytest.mark.parametrize(
    "way",
    [
        ["experiment=my conf/experiment/mine.yaml"],
        ["--config-dir", "my conf", "experiment=mine"],
        ["--config-dir", "my conf", "+experiment=mine"],
        ["hydra.searchpath=['file://my conf']", "experiment=mine"],
    ],
)
def test_a_users_own_preset(way, capsys):
    write("my conf/experiment/mine.yaml", f"# @package _global_{PRESET}")
    jobs = printed(capsys, *way, "--cfg", "job", "--resolve")
    assert len(jobs) == 2 * 2 * 3 and {job["train"]["epochs"] for job in jobs} == {7}
    jobs = printed(
        capsys, *way, "row=gated", "conv.alpha=0.25", "seed=0", "--cfg", "job", "-p", "conv"
    )
    assert [(job["kind"], job["alpha"]) for job in jobs] == [("ddc", 0.25)] * 2


def test_a_preset_file_needs_no_package_line_and_its_typos_are_refused(capsys):
    assert config(f"experiment={write('a.yml', PRESET)}").model.arch == "resnet18"
    for text in ("train: {epoch: 3}", "conv: {alhpa: 3}", "hydra: {run: {dir: x}}"):
        assert train(f"experiment={write('b.yaml', text)}") == 2
    error = capsys.readouterr().err
    assert all(key in error for key in ("train.epochs?", "conv.alpha?", "runs_dir"))


def test_a_users_own_data_file(scans):
    Path(write("sets/x", "").with_name("scans")).symlink_to(scans)
    for text in ("format: folder\nroot: scans", "data: {format: folder, root: scans}"):
        data = config(f"data={write('sets/eyes.yaml', text)}").data
        assert (data.name, Path(data.root).resolve()) == ("eyes", scans)
    write_boxes("parts/images", "parts/labels", 2)
    job = config("model=yolo11n", f"data={write('parts/data.yaml', 'names: [a]')}")
    assert (job.data.format, job.data.name, job.data.image_size) == ("yolo", "parts", 640)


def test_a_config_folders_options_find_their_code_and_hide_a_timm_name(capsys):
    write("conf/model/net.py", "")
    write("conf/model/resnet18.yaml", "target: net.py:Net")
    for way in (["-cd", "conf"], ["hydra.searchpath=[conf]"]):
        (job,) = printed(capsys, *way, "model=resnet18", "--cfg")
        assert Path(job["model"]["target"]).absolute() == Path("conf/model/net.py:Net").absolute()


def test_hydras_grammar_and_resolvers(monkeypatch):
    def values(key, *arguments):
        jobs = specs(*arguments, "seed=0", multirun=True)
        return [eval(f"job.config.{key}") for job in jobs]

    monkeypatch.setenv("SCANS", "/my scans")
    assert values("model.name", "model=glob(yolo*,exclude=*_cls)") == [
        "yolo11n",
        "yolov5n",
        "yolov8n",
    ]
    assert (
        values("model.arch", "model=choice(resnet18,vit_tiny_patch16_224.augreg_in21k)")[1][:3]
        == "vit"
    )
    assert values("train.epochs", "train.epochs=range(1,6,2)") == [1, 3, 5]
    assert values("model.branches", "experiment=den", "row=glob(den_m*)") == [2, 4, 8, 10]
    roots = values("data.root", "data=folder", "data.root=${oc.env:SCANS}/a,${oc.env:NONE,b}")
    assert roots == ["/my scans/a", "b"]
    assert values("runs_dir", "runs_dir=runs/${model.name}") == ["runs/vgg16"]


def test_hydras_own_views(capsys):
    preset = write("p.yaml", "defaults:\n  - override /hydra/launcher: slurm")
    (shown,) = printed(capsys, f"experiment={preset}", "--cfg", "hydra")
    assert shown["hydra"]["launcher"]["gpus_per_node"] == 1
    for arguments, expected in [
        (["--info", "defaults"], "data/cifar10"),
        (["-sc", "install=bash"], "complete"),
    ]:
        assert (
            expected
            in subprocess.run([*TRAIN_PY, *arguments], capture_output=True, text=True).stdout
        )


@pytest.mark.parametrize(
    ("typed", "offered"), [("conv=d", "conv=ddc"), ("train.ep", "train.epochs=")]
)
def test_tab_completion(typed, offered, monkeypatch, capsys):
    monkeypatch.setenv("COMP_LINE", f"python train.py {typed}")
    assert train("-sc", "query=bash") == 0 and offered in capsys.readouterr().out.split()


CALLBACK = """
import logging
from hydra.experimental.callback import Callback

class Spy(Callback):
    def on_run_start(self, config, **_): print("event run")
    def on_multirun_start(self, config, **_): print("event multirun")
    def on_job_end(self, config, job_return, **_):
        logging.getLogger(__name__).info("ended in %s", config.hydra.runtime.output_dir)
        print("event", job_return.return_value)
"""


def test_callbacks_see_each_job_and_only_its_validation_score(scans, monkeypatch, capsys):
    monkeypatch.syspath_prepend(write("spy.py", CALLBACK).absolute().parent)
    job = small(scans, "+hydra.callbacks.spy._target_=spy.Spy", "data.val_fraction=0.2")
    assert train(*job) == 0 and train("-m", *job, "eval.split=val", "seed=0") == 0
    out, error = capsys.readouterr()
    (run,) = runs()
    (clean,) = (
        s for s in run.scores() if (s.condition.split, s.condition.noise) == ("val", "clean")
    )
    events = [line.split()[1] for line in out.splitlines() if line.startswith("event")]
    assert events == ["run", "None", "multirun", str(clean.main_metric)]
    assert f"ended in {run.folder.absolute()}" in error


def test_optuna_maximises_the_validation_score(scans, capsys):
    pytest.importorskip("hydra_plugins.hydra_optuna_sweeper")
    search = ["hydra/sweeper=optuna", "hydra.sweeper.n_trials=3", "hydra.sweeper.n_jobs=1"]
    job = ["-m", *small(scans, *search, "train.lr=tag(log,interval(1e-6,0.1))", "noise=clean")]
    assert train(*job) == 2 and "data.val_fraction" in capsys.readouterr().err
    assert train(*job, "data.val_fraction=0.3", "hydra.sweeper.sampler.seed=1") == 0
    scores = {r.manifest().recipe["train"]["lr"]: s for r in runs() for s in r.scores()}
    assert len(scores) == 3 and {score.condition.split for score in scores.values()} == {"val"}
    best = yaml.safe_load(Path("runs/.launcher/optimization_results.yaml").read_bytes())
    assert best["best_value"] == max(score.main_metric for score in scores.values())
    assert scores[best["best_params"]["train.lr"]].main_metric == best["best_value"]


@pytest.mark.skipif(os.name == "nt", reason="POSIX signals")
def test_a_presets_launcher_is_used_and_its_workers_end_with_a_killed_sweep(scans):
    preset = write("p.yaml", "defaults:\n  - override /hydra/launcher: joblib")
    job = ["-m", *small(scans, f"experiment={preset}", "train.epochs=100000", "seed=0")]
    with subprocess.Popen([*TRAIN_PY, *job], stderr=subprocess.DEVNULL) as sweep:
        while not any(run.history() for run in runs()) and sweep.poll() is None:
            time.sleep(0.1)
        log = str(runs()[0].log.absolute())
        children = psutil.Process(sweep.pid).children(recursive=True)
        (worker,) = (p for p in children if log in [file.path for file in p.open_files()])
        sweep.send_signal(signal.SIGKILL)
    deadline = time.monotonic() + 20
    while worker.is_running() and worker.status() != psutil.STATUS_ZOMBIE:
        assert time.monotonic() < deadline or worker.kill()
        time.sleep(0.1)
    for child in psutil.wait_procs(children, timeout=0)[1]:
        child.kill()


def test_the_callers_own_hydra_is_left_as_it_was():
    with hydra.initialize_config_dir(
        str(write("c/app.yaml", "a: 1").absolute().parent), version_base=None
    ):
        assert config(f"model={ROOT}/examples/small_net.yaml").model.name == "small_net"
        assert hydra.compose("app") == {"a": 1}


def test_paths_in_rows_params_and_defaults_are_relative_to_the_preset(monkeypatch):
    write("project/net.yaml", f"target: {ROOT}/examples/small_net.py:SmallNet")
    Path("project/a").mkdir(), Path("project/b").mkdir()
    rows = "rows: {1: data.root=a model=net.yaml, 2: data.root=b}"
    write(
        "project/p.yaml", f"defaults: [override /data: folder, override /model: net.yaml]\n{rows}"
    )
    monkeypatch.setenv("EPOCHS", "4")
    jobs = specs("experiment=project/p.yaml", "seed=0", "train.epochs=${oc.env:EPOCHS}")
    found = [(j.config.data.root, j.config.model.name, j.config.train.epochs) for j in jobs]
    assert found == [(str(Path("project", name).absolute()), "net", 4) for name in "ab"]


def test_a_replaced_network_or_layer_does_not_keep_the_stock_name():
    job = config("model=efficientnet_b0", "model.arch=resnet18", "conv=ddc", "conv.kind=shunt")
    assert (job.model.name, job.conv.name) == ("resnet18", "shunt")
    write("p.yaml", f"model: {{target: '{ROOT}/examples/small_net.py:SmallNet'}}")
    assert config("experiment=p.yaml").model.name == "SmallNet"


@pytest.mark.parametrize(
    "text, message",
    [
        ("rows: {a: conv.alpha=0.1}", "conv.alpha would have no effect"),
        ("conv: {alpha: 0.1}", "conv.alpha would have no effect"),
        ("hydra: {sweeper: {params: {model.branches: '2,4'}}}", "model.branches would have no"),
        ("data: {conv_defaults: {alpah: 0.1}}", "conv.alpha"),
        ("defaults: [override /modle: vgg16]", "p.yaml"),
    ],
)
def test_a_presets_faults_are_said_as_typed_ones_are(text, message, capsys):
    write("p.yaml", text)
    assert train("experiment=p.yaml", "--cfg", "job") and message in capsys.readouterr().err


def test_a_key_of_the_launcher_that_a_preset_chose():
    write("p.yaml", "defaults: [override /hydra/launcher: joblib]")
    (job,) = specs("experiment=p.yaml", "hydra.launcher.n_jobs=3")
    assert job.composed.hydra.launcher.n_jobs == 3
