"""On a GPU these run the real kernels. Without one they run in Triton's interpreter."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from oracles import assert_matches_unfold

from dendritic import DendriticConv2d
from dendritic.nn import kernels
from dendritic.nn.kernels import op, selfcheck

pytest.importorskip("triton")
from dendritic.nn.kernels import cuda

GPU = torch.cuda.is_available()
DEVICE = "cuda" if GPU else "cpu"
LAYERS = {
    "dense": {"in_channels": 35, "out_channels": 70, "kernel_size": 3, "padding": 1},
    "stem": {"in_channels": 3, "out_channels": 8, "kernel_size": 4, "stride": 2, "bias": False},
    "pointwise": {"in_channels": 70, "out_channels": 5, "kernel_size": 1},
    "shortcut": {"in_channels": 4, "out_channels": 5, "kernel_size": 1, "stride": 2, "padding": 1},
    "depthwise": {
        "in_channels": 40,
        "out_channels": 40,
        "kernel_size": 3,
        "stride": 2,
        "groups": 40,
    },
    "scale": {"in_channels": 3, "out_channels": 3, "kernel_size": 1, "groups": 3},
    "awkward": {
        **{"in_channels": 6, "out_channels": 4, "kernel_size": (2, 3), "stride": (3, 1)},
        **{"padding": (2, 0), "dilation": (1, 2), "groups": 2},
    },
}


@pytest.fixture(autouse=True)
def through_triton(monkeypatch):
    monkeypatch.setattr(op, "_backend", lambda is_cuda: cuda)
    monkeypatch.setattr(selfcheck, "failures", {})
    monkeypatch.setattr(kernels, "kernel_path", lambda *_: "triton")
    selfcheck._check_once.cache_clear()
    precision = torch.backends.cudnn.conv.fp32_precision
    yield
    torch.backends.cudnn.conv.fp32_precision = precision


def case(name, dtype=torch.float32):
    torch.manual_seed(0)
    layer = DendriticConv2d(**LAYERS[name], alpha=0.2, device=DEVICE, dtype=dtype)
    x = torch.randn(2, layer.in_channels, 7, 6, device=DEVICE, dtype=dtype)
    return layer, x.requires_grad_(name != "stem")


@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.parametrize(
    ("dtype", "precision", "tolerance"),
    [
        (torch.float32, "ieee", 2e-5),
        (torch.float32, "tf32", 5e-3),
        (torch.float16, "ieee", 5e-3),
        (torch.bfloat16, "ieee", 3e-2),
    ],
)
def test_matches_unfold(name, dtype, precision, tolerance, monkeypatch):
    if not GPU and (precision == "tf32" or dtype == torch.bfloat16):
        pytest.skip("the interpreter has no TF32 or bfloat16 arithmetic")
    torch.backends.cudnn.conv.fp32_precision = precision
    monkeypatch.setattr(selfcheck, "triton_is_trusted", lambda *_: True)
    assert_matches_unfold(*case(name, dtype), tolerance)


def test_self_check_passes_inside_inference_mode_and_draws_no_random_numbers():
    layer, x = case("awkward")
    state = torch.get_rng_state()
    with torch.inference_mode():
        layer(x)
    assert selfcheck._check_once.cache_info().misses == 1
    assert not selfcheck.failures
    assert torch.equal(state, torch.get_rng_state())


def test_a_wrong_kernel_is_caught_and_the_result_is_still_right(monkeypatch):
    forward = cuda.forward
    monkeypatch.setattr(cuda, "forward", lambda *args: forward(*args[:-1], 0.0))
    with pytest.warns(RuntimeWarning, match="failed its self-check"):
        assert_matches_unfold(*case("scale"), tolerance=5e-3)


def test_dispatch_compiles_as_one_graph():
    layer, x = case("scale")
    compiled = torch.compile(layer, fullgraph=True, backend="aot_eager")
    assert_matches_unfold(layer, x, tolerance=5e-3, run=compiled)


def test_huge_tensors_take_the_plain_path(monkeypatch):
    monkeypatch.setattr(kernels, "_MAX_TRITON_ELEMENTS", 10)
    monkeypatch.setattr(cuda, "forward", None)
    assert_matches_unfold(*case("awkward"), tolerance=5e-3)


def test_compiles_for_rtx_and_hopper_cards():
    script = Path(__file__).with_name("compile_triton.py")
    environment = {**os.environ, "TRITON_INTERPRET": "0"}
    done = subprocess.run([sys.executable, script], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("compiled") >= 12
