import errno
import os
import signal
import subprocess
import threading
import time
from pathlib import Path

import pytest
import torch
from helpers import TRAIN_PY, metrics, runs, same_weights, small, train

from dendritic.job import pipeline
from dendritic.training.stepper import Stepper


def assert_as_undisturbed(job):
    assert train(*job) == 0 and train(*job, "runs_dir=calm") == 0
    for run, calm in zip(runs(), runs("calm"), strict=True):
        assert same_weights(run, calm) and metrics(run) == metrics(calm)
        assert [e.loss for e in run.history()] == [e.loss for e in calm.history()]
    assert not list(Path("runs").rglob("*.tmp"))


def fail_at(monkeypatch, owner, name, call, error):
    original, calls = getattr(owner, name), []

    def failing(*arguments):
        calls.append(1)
        if len(calls) == call:
            raise error
        return original(*arguments)

    monkeypatch.setattr(owner, name, failing)
    return calls


def test_gate_sizes_are_recorded_after_a_stop_just_past_training(scans, monkeypatch):
    job = small(scans, "conv=ddc")
    fail_at(monkeypatch, pipeline, "_complete_records", 1, KeyboardInterrupt)
    assert train(*job) != 0 and runs()[0].status == "trained"
    assert_as_undisturbed(job)
    assert runs()[0].manifest().gates == runs("calm")[0].manifest().gates != {}


def test_ctrl_c_loses_at_most_an_epoch(scans, monkeypatch):
    job = small(scans, "conv=ddc", "train.epochs=4")
    steps = fail_at(monkeypatch, Stepper, "__call__", 11, KeyboardInterrupt())
    assert train(*job) == 130 and len(runs()[0].history()) == 2
    assert_as_undisturbed(job)
    assert len(steps) == 11 + 8 + 16


@pytest.mark.parametrize("write", range(1, 11))
def test_a_full_disk_at_any_write(scans, write, monkeypatch, capsys):
    job = small(scans, "noise=gaussian")
    train(*job, "runs_dir=calm")
    writes = fail_at(monkeypatch, os, "fsync", write, OSError(errno.ENOSPC, "No space left"))
    assert train(*job) == 1 and len(writes) >= write
    assert "the disk is full" in capsys.readouterr().err
    assert not any(run.scores() for run in runs())
    assert_as_undisturbed(job)


@pytest.mark.skipif(os.name == "nt", reason="POSIX signals")
def test_signals_at_awkward_moments(scans):
    job = ["-m", *small(scans, "train.epochs=25", "seed=0,1")]
    for number, (sent, code) in enumerate([(signal.SIGKILL, -9), (signal.SIGTERM, 130)], 1):
        environment = {**os.environ, "PYTHONIOENCODING": "cp1252"}
        with subprocess.Popen([*TRAIN_PY, *job], env=environment) as process:
            while (
                sum(len(run.history()) for run in runs()) < 15 * number and process.poll() is None
            ):
                time.sleep(0.003)
            process.send_signal(sent)
        assert process.returncode == code
    assert_as_undisturbed(job)


def test_a_run_that_another_process_holds_is_left_to_the_end(scans, monkeypatch, capsys):
    job = ["-m", *small(scans, "seed=0,1")]
    fail_at(monkeypatch, Stepper, "__call__", 6, KeyboardInterrupt())
    train(*job)
    held = threading.Event()

    def hold_until_the_other_run_is_done():
        with runs()[0].lock(wait=False):
            held.set()
            deadline = time.monotonic() + 60
            while sum(len(run.scores()) for run in runs()) < 7 and time.monotonic() < deadline:
                time.sleep(0.01)

    threading.Thread(target=hold_until_the_other_run_is_done).start()
    held.wait()
    assert_as_undisturbed(job)
    assert "waiting for the process" in capsys.readouterr().err


def test_out_of_memory_names_the_keys_and_the_sweep_goes_on(scans, monkeypatch, capsys):
    job = ["-m", *small(scans, "seed=0,1")]
    fail_at(monkeypatch, Stepper, "__call__", 1, torch.OutOfMemoryError("CUDA out of memory."))
    assert train(*job) == 1
    error = capsys.readouterr().err
    assert "train.accumulate" in error and "Traceback" not in error
    assert [run.status for run in runs()] == ["failed", "trained"]
    assert_as_undisturbed(job)


@pytest.mark.skipif(os.name == "nt", reason="submitit does not run on Windows")
@pytest.mark.parametrize(
    "launcher",
    [["hydra/launcher=joblib", "hydra.launcher.n_jobs=2"], ["hydra/launcher=submitit_local"]],
)
def test_launchers_give_the_same_runs(scans, launcher):
    job = ["-m", *small(scans, "seed=0,1")]
    assert train(*job, *launcher) == 0
    assert [len(run.scores()) for run in runs()] == [7, 7]
    assert_as_undisturbed(job)
