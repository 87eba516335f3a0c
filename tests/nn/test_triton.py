"""On a GPU these run the real kernels. Without one they run in Triton's interpreter."""

import json
import os
import subprocess
import sys

import pytest
import torch
from helpers import ROOT
from hypothesis import given, settings
from hypothesis import strategies as st
from oracles import assert_matches_unfold

from dendritic import DendriticConv2d
from dendritic.nn import kernels
from dendritic.nn.kernels import selfcheck

pytest.importorskip("triton")
import triton
import triton.language as tl
from triton.runtime import interpreter

from dendritic.nn.kernels import cuda
from dendritic.nn.kernels.cuda.launch import Launch, divisor
from dendritic.nn.kernels.cuda.products import for_tf32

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
    """With a GPU nothing is replaced, so the real dispatch is what runs."""
    if not GPU:
        monkeypatch.setattr(kernels, "kernel_path", lambda *_: "triton")
        # Outside debug mode, the interpreter works out each overflow check and then drops it.
        options = interpreter.InterpreterOptions(sanitize_overflow=False)
        monkeypatch.setattr(interpreter.interpreter_builder, "options", options)
    elif kernels.kernel_path(torch.device("cuda"), torch.float32) != "triton":
        pytest.skip("this card does not take the Triton kernel")
    monkeypatch.setattr(selfcheck, "failures", {})
    precision = torch.backends.cudnn.conv.fp32_precision
    for remembered in (selfcheck._check_triton, kernels._route):
        remembered.cache_clear()
    yield
    kernels._route.cache_clear()
    torch.backends.cudnn.conv.fp32_precision = precision


@pytest.fixture
def launches(monkeypatch):
    """The name of each program that runs."""
    names, launch = [], Launch.__call__

    def record(self, *tensors):
        names.append(self._program.__name__)
        launch(self, *tensors)

    monkeypatch.setattr(Launch, "__call__", record)
    return names


def case(name, dtype=torch.float32):
    torch.manual_seed(0)
    layer = DendriticConv2d(**LAYERS[name], alpha=0.2, device=DEVICE, dtype=dtype)
    x = torch.randn(2, layer.in_channels, 7, 6, device=DEVICE, dtype=dtype)
    return layer, x.requires_grad_(name != "stem")


# A program that shows which kernel ran. Dense layers have two kernels.
PROGRAMS = {
    **dict.fromkeys(("dense", "stem"), ("unfold", "weight_gradient")),
    **dict.fromkeys(("pointwise", "shortcut", "awkward"), ("weight_gradient",)),
    "depthwise": ("depthwise_terms",),
    "scale": (None,),
}


@pytest.mark.parametrize(("name", "program"), [(n, p) for n in LAYERS for p in PROGRAMS[n]])
@pytest.mark.parametrize(
    ("dtype", "precision", "tolerance"),
    [
        (torch.float32, "ieee", 2e-5),
        (torch.float32, "tf32", 5e-3),
        (torch.float16, "ieee", 5e-3),
        (torch.bfloat16, "ieee", 3e-2),
    ],
)
def test_matches_unfold(name, program, dtype, precision, tolerance, launches, monkeypatch):
    if not GPU and (precision == "tf32" or dtype == torch.bfloat16):
        pytest.skip("the interpreter has no TF32 or bfloat16 arithmetic")
    torch.backends.cudnn.conv.fp32_precision = precision
    monkeypatch.setattr(selfcheck, "_check_triton", lambda *_: None)
    if program == "weight_gradient":
        monkeypatch.setattr(cuda, "Unfolded", cuda.Fused)
    assert_matches_unfold(*case(name, dtype), tolerance)
    assert program in launches if program else not launches


@pytest.mark.parametrize("kernel", [cuda.Fused, cuda.Unfolded, cuda.Depthwise])
@settings(max_examples=20)
@given(st.data())
def test_any_stride_padding_and_dilation(kernel, data):
    def pair(low, high):
        return data.draw(st.tuples(st.integers(low, high), st.integers(low, high)))

    filters, groups = (2, 2) if kernel is cuda.Depthwise else (3, 1)
    window = pair(1, 3), pair(1, 3), pair(0, 2), pair(1, 2)
    layer = DendriticConv2d(2, filters, *window, groups, alpha=0.2, device=DEVICE)
    x = torch.randn(1, 2, *pair(5, 7), device=DEVICE, requires_grad=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(selfcheck, "_check_triton", lambda *_: None)
        patch.setattr(cuda, "choose", lambda _: kernel)
        assert_matches_unfold(layer, x, 5e-3)


@given(st.integers(1, 2**31 - 1) | st.integers(1, 700), st.integers(0, 2**31 - 1))
def test_division_by_multiplication_is_exact(value, number):
    magic, shift = divisor(value)
    assert -(2**31) <= magic < 2**31
    for each in (number, 2**31 - 1, max(0, number // value * value - 1)):
        assert (each * (magic % 2**32)) >> shift == each // value


@triton.jit
def round_all(values):
    places = values + tl.arange(0, 4096)
    tl.store(places, for_tf32(tl.load(places)))


def test_tf32_operands_do_not_shrink():
    def cut(values):
        return (values.view(torch.int32) >> 13 << 13).view(torch.float32)

    torch.manual_seed(0)
    values = torch.randn(4096, device=DEVICE)
    prepared = values.clone()
    round_all[(1,)](prepared)
    assert (cut(values) / values).double().mean() - 1 < -3e-4
    assert abs((cut(prepared) / values).double().mean() - 1) < 2e-5
    assert (cut(prepared) / values - 1).abs().max() < 2**-10


def test_an_input_that_starts_between_two_vectors():
    layer, x = case("dense")
    shifted = torch.empty(x.numel() + 1, device=DEVICE)[1:].view(2, 7, 6, 35).permute(0, 3, 1, 2)
    assert_matches_unfold(
        layer.requires_grad_(False), shifted.copy_(x.detach()).requires_grad_(), 5e-3
    )


@pytest.mark.parametrize(("groups", "program"), [(1, "unfold"), (4, "depthwise_terms")])
def test_kernels_that_use_cudnn_pass_their_self_check(groups, program, launches):
    layer = DendriticConv2d(4, 4, 2, groups=groups, alpha=0.2, device=DEVICE)
    assert_matches_unfold(layer, torch.randn(1, 4, 3, 3, device=DEVICE).requires_grad_(), 5e-3)
    assert program in launches and not selfcheck.failures


def test_scoring_checks_and_compiles_no_gradient_and_draws_no_random_numbers(launches):
    layer, x = case("awkward")
    state = torch.get_rng_state()
    with torch.inference_mode():
        layer(x)
        layer(x[:1])
    assert launches == ["output"] * 3
    assert not selfcheck.failures
    assert torch.equal(state, torch.get_rng_state())


def test_a_wrong_kernel_is_caught_and_the_result_is_still_right(monkeypatch):
    monkeypatch.setattr(cuda.Fused, "backward", lambda _, grad, x, weight, needs: (x, weight))
    with pytest.warns(RuntimeWarning, match="failed its self-check"):
        assert_matches_unfold(*case("shortcut"), tolerance=5e-3)


def test_dispatch_compiles_as_one_graph():
    layer, x = case("shortcut")
    compiled = torch.compile(layer, fullgraph=True, backend="aot_eager")
    assert_matches_unfold(layer, x, tolerance=5e-3, run=compiled)


def test_huge_tensors_take_the_plain_path(monkeypatch):
    monkeypatch.setattr(cuda, "_MAX_ELEMENTS", 10)
    monkeypatch.setattr(cuda, "Fused", None)
    assert_matches_unfold(*case("awkward"), tolerance=5e-3)


def test_compiles_for_rtx_and_hopper_cards_with_wide_loads_and_room_for_warps():
    script = ROOT / "benchmarks" / "compiled.py"
    layers = ["24,144,1,1,bf16,86", "128,128,3,1,bf16,89", "40,24,3,2,fp16,90", "32,32,3,1,tf32,86"]
    environment = {**os.environ, "TRITON_INTERPRET": "0"}
    command = [sys.executable, script, "--json", *layers]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    programs = json.loads(done.stdout)
    assert len(programs) == 3 + 3 * 4
    for program in programs:
        assert program["widest load"] == 128 and program["products"] and program["spilled"] <= 8
        assert program["shared KB"] <= 99 and program["registers"] <= 168
