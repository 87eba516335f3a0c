"""What differs on a GPU, with stand-ins for the parts that need one."""

import copy
import os
import sys

import numpy as np
import pytest
import torch
from helpers import assembled, runs, small, train, weights, write

from dendritic.arithmetic import memory_layout
from dendritic.errors import DendriticError
from dendritic.nn.kernels import selfcheck
from dendritic.training import hardware, nvidia, replay
from dendritic.training.stepper import Stepper


def recording(fault, calls):
    """Runs each piece of work again where a GPU would replay it."""

    def record(forward, rest):
        forward(), rest()
        if fault == "illegal":
            raise RuntimeError("operation not permitted when stream is capturing\nmore")
        graphs = forward.__self__

        def replay_forward():
            calls.append(len(graphs._x))
            if fault == "frozen input":
                graphs._x.zero_()
            elif fault == "frozen rate":
                graphs._lr.zero_()
            forward()

        return replay_forward, rest

    return record


@pytest.mark.parametrize("fault", [None, "frozen input", "frozen rate", "illegal"])
def test_a_replayed_run_resumes_and_ends_as_an_eager_one(scans, fault, monkeypatch, capsys):
    job = small(scans, "conv=ddc", "train.batch_size=10", "train.optimizer=sgd", "noise=clean")
    calls = []
    assert train(*job, "runs_dir=eager") == 0
    monkeypatch.setattr(replay, "record", recording(fault, calls))
    monkeypatch.setattr(Stepper, "_wants_a_graph", lambda _: True)
    with monkeypatch.context() as patch:
        patch.setattr("dendritic.cli.progress.JobProgress.epoch_done", lambda *_: 1 / 0)
        assert train(*job) == 1
    capsys.readouterr()
    assert train(*job) == 0
    rounding = 0 if fault else 1e-5  # a graph holds its learning rate in float32
    torch.testing.assert_close(weights(*runs()), weights(*runs("eager")), rtol=0, atol=rounding)
    assert capsys.readouterr().err.count("without a CUDA graph") == bool(fault)
    # In each stretch: the proof, then the second and third batch. The last is smaller.
    assert calls == [10] * {None: 6, "illegal": 0}.get(fault, 2)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize(
    "settings",
    [
        "train.optimizer=sgd train.precision=fp32 train.lr=0.05 train.clip=1",
        "train.optimizer=adamw train.precision=bf16",
        "train.optimizer=sgd train.precision=fp16 train.lr=0.05",
    ],
)
def test_real_graphs_train_as_eager_steps_do(scans, settings, capsys):
    job = small(scans, "device=cuda", "train.batch_size=6", "noise=clean", *settings.split())
    for graph in ("true", "false"):
        assert train(*job, f"train.cuda_graph={graph}", f"runs_dir={graph}") == 0
    assert "without a CUDA graph" not in capsys.readouterr().err
    replayed, eager = ([e.loss for e in runs(name)[0].history()] for name in ("true", "false"))
    assert replayed == pytest.approx(eager, rel=0.02)


def test_a_graph_that_cannot_be_had_is_refused(scans, capsys):
    assert train(*small(scans, "train.cuda_graph=true")) == 1
    assert "needs an NVIDIA GPU" in capsys.readouterr().err


def test_the_layout_follows_the_device_and_can_be_overridden(scans):
    assert memory_layout("auto", torch.device("mps")) == torch.contiguous_format
    for choice, is_plain in {"auto": False, "contiguous": True}.items():
        model, task, data = assembled(*small(scans, "conv=ddc", f"layout={choice}"))
        x = next(task.feed(data.splits["train"])(0, [np.arange(4)]))["img"]
        assert {
            t.is_contiguous()
            for t in (x, model[3].weight, torch.nn.Sequential(*list(model)[:4])(x))
        } == {is_plain}


def test_scoring_is_true_float32_whatever_the_caller_set(scans):
    model, task, data = assembled(*small(scans))
    seen, backends = [], torch.backends

    def look(layer, inputs, output):
        seen.append(
            (backends.cudnn.conv.fp32_precision, backends.cuda.matmul.fp32_precision, output.dtype)
        )

    model.register_forward_hook(look)
    with torch.autocast("cpu"):
        task.predict(copy.deepcopy(model).eval(), task.prepare(data.splits["test"])[0])
    assert set(seen) == {("ieee", "ieee", torch.float32)}
    assert backends.cudnn.conv.fp32_precision == "tf32"


@pytest.mark.skipif(torch.cuda.is_available() or os.name == "nt", reason="needs no GPU, and sh")
@pytest.mark.parametrize(("cuda", "cause"), [(None, "CPU alone"), ("13.0", "driver 470.1 cannot")])
def test_a_card_that_torch_cannot_use_is_named_before_training(
    scans, cuda, cause, monkeypatch, capsys
):
    tool = write("bin/nvidia-smi", "#!/bin/sh\necho 'NVIDIA GeForce RTX 4080, 470.1'")
    tool.chmod(0o755)
    monkeypatch.setenv("PATH", str(tool.parent.absolute()), os.pathsep)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(torch.version, "cuda", cuda)
    monkeypatch.setattr(nvidia, "cards", nvidia.cards.__wrapped__)
    assert train(*small(scans, "device=auto", "noise=clean")) == 0
    first = capsys.readouterr().err.splitlines()[0]
    assert "RTX 4080" in first and cause in first
    with pytest.raises(DendriticError, match=cause):
        hardware.resolve_device("cuda")


@pytest.mark.skipif(sys.platform != "linux", reason="torch brings Triton on Linux")
def test_without_a_compiler_triton_is_off_for_torchs_own_operators_too(monkeypatch, caplog):
    monkeypatch.setattr(nvidia, "_triton_fault", lambda: "Failed to find C compiler")
    monkeypatch.setattr(selfcheck, "failures", {})
    native = torch.backends.python_native.triton
    with native.disabled():  # which puts the state back
        native.enable()
        nvidia.prepare.__wrapped__(torch.device("cpu"))
        assert not native.enabled and "triton" in selfcheck.failures
