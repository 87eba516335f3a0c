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
from dendritic.training import hardware, nvidia
from dendritic.training.replay import Replay
from dendritic.training.stepper import Stepper


def capturing(fault=None, calls=None):
    """Like torch's function, it warms up on the sample, and replaces the module's `forward`."""

    def capture(module, sample, allow_unused_input):
        for _ in range(3):
            module(*sample)
        if fault == "illegal":
            raise RuntimeError("operation not permitted when stream is capturing\nmore")
        forward = module.forward

        def replay(x):
            calls.append(len(x))
            return forward(sample[0] if fault == "frozen input" else x)

        module.forward = replay
        return module

    return capture


@pytest.mark.parametrize("fault", [None, "frozen input", "illegal"])
def test_a_replayed_run_resumes_and_ends_as_an_eager_one(scans, fault, monkeypatch, capsys):
    job, calls = small(scans, "conv=ddc", "train.batch_size=10", "noise=clean"), []
    assert train(*job, "runs_dir=eager") == 0
    monkeypatch.setattr(torch.cuda, "make_graphed_callables", capturing(fault, calls))
    monkeypatch.setattr(Stepper, "_wants_a_graph", lambda _: True)
    with monkeypatch.context() as patch:
        patch.setattr("dendritic.cli.progress.JobProgress.epoch_done", lambda *_: 1 / 0)
        assert train(*job) == 1
    capsys.readouterr()
    assert train(*job) == 0
    torch.testing.assert_close(weights(*runs()), weights(*runs("eager")), rtol=0, atol=0)
    assert capsys.readouterr().err.count("without a CUDA graph") == bool(fault)
    # In each stretch: the proof, then three whole batches. The last two images are not replayed.
    assert calls == {None: [10] * 8, "frozen input": [10] * 2, "illegal": []}[fault]


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_real_graph_is_captured(scans):
    model, _, _ = assembled(*small(scans, "conv=ddc"))
    replay = Replay(model.cuda(), "bf16")
    replay(torch.randn(8, 3, 16, 16, device="cuda").to(memory_format=torch.channels_last))
    assert replay.graphed is not None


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
