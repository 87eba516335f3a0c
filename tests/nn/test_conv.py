import copy
import io
import os
import pickle
import subprocess
import sys

import pytest
import torch
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from oracles import assert_matches_unfold, unfold_ddc
from torch import nn
from torch.utils.checkpoint import checkpoint

from dendritic import DendriticConv2d
from dendritic.nn import kernels
from dendritic.nn.kernels import cpu
from dendritic.nn.kernels.cpu import plan
from dendritic.nn.kernels.op import conv2d

pytestmark = pytest.mark.filterwarnings("ignore:Using padding='same'")


def pairs(low, high):
    return st.tuples(st.integers(low, high), st.integers(low, high))


@st.composite
def cases(draw):
    groups = draw(st.sampled_from([1, 1, 2, 19]))
    padding = draw(pairs(0, 3) | st.sampled_from(["same", "valid"]))
    torch.manual_seed(draw(st.integers(0, 9)))
    layer = DendriticConv2d(
        groups * draw(st.sampled_from([1, 3, 18])),
        groups * draw(st.sampled_from([1, 1, 5, 37])),
        draw(st.sampled_from([1, 3]) | pairs(1, 5)),
        1 if padding == "same" else draw(st.just(1) | pairs(1, 3)),
        padding,
        draw(st.just(1) | pairs(1, 2)),
        groups,
        draw(st.booleans()),
        draw(st.sampled_from(["zeros"] * 4 + ["reflect", "replicate", "circular"])),
        alpha=draw(st.sampled_from([0.3, -0.1])),
        window_sum=draw(st.sampled_from(["channel"] * 3 + ["all"])),
    )
    x = torch.randn(draw(st.integers(1, 3)), layer.in_channels, *draw(pairs(1, 9)))
    if draw(st.booleans()):
        x = x.to(memory_format=torch.channels_last)
    try:  # in float64, since oneDNN crashes on some dilated 1×1 layers
        nn.Conv2d._conv_forward(layer, x.double(), layer.weight.double(), None)
    except RuntimeError:
        assume(False)
    frozen = draw(st.sampled_from([None, None, "x", "weight"]))
    layer.weight.requires_grad_(frozen != "weight")
    return layer, x.requires_grad_(frozen != "x")


@settings(max_examples=250)
@given(cases(), st.sampled_from([1, 2, 5]), st.sampled_from([1, 1000]))
def test_kernel_matches_unfold_however_the_work_is_cut(case, threads, block_window):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(plan, "PARALLEL_WORK", 0)
        patch.setattr(plan, "BLOCK_WINDOW", block_window)
        patch.setattr(cpu, "thread_count", lambda: threads)
        kernels._route.cache_clear()
        assert_matches_unfold(*case)
    kernels._route.cache_clear()


@settings(max_examples=200)
@given(cases(), st.sampled_from([(torch.float32, 2e-5)] * 3 + [(torch.bfloat16, 3e-2)]))
def test_plain_torch_path_matches_unfold(case, precision):
    (layer, x), (dtype, tolerance) = case, precision
    case = layer.to(dtype), x.detach().to(dtype).requires_grad_(x.requires_grad), tolerance
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(kernels, "_FUSED", False)
        patch.setattr(kernels.plain, "_UNFOLDED_ELEMENTS", 500)
        kernels._route.cache_clear()
        assert_matches_unfold(*case)


@settings(max_examples=60)
@given(cases())
def test_bfloat16_matches_unfold(case):
    layer, x = case
    x = x.detach().bfloat16().requires_grad_(x.requires_grad)
    assert_matches_unfold(layer.bfloat16(), x, tolerance=3e-2)


@settings(max_examples=60)
@given(cases())
def test_alpha_zero_is_a_plain_convolution(case):
    layer, x = case
    layer.alpha = 0.0
    plain = nn.Conv2d._conv_forward(layer, x, layer.weight, layer.bias)
    torch.testing.assert_close(layer(x), plain, atol=1e-5, rtol=1e-5)
    assert layer(x).is_contiguous() or not plain.is_contiguous()


@pytest.mark.parametrize(("kernel", "groups"), [(3, 1), (1, 1), (3, 40), (7, 40), (3, 4)])
def test_large_input_on_all_threads(kernel, groups, two_threads):
    layer = DendriticConv2d(40, 40, kernel, padding=kernel // 2, groups=groups, alpha=0.1)
    assert_matches_unfold(layer, torch.randn(3, 40, 53, 47, requires_grad=True))


def test_bfloat16_on_a_cpu_without_it(monkeypatch):
    monkeypatch.setattr(cpu.simd, "NATIVE_BF16", False)
    kernels._route.cache_clear()
    layer = DendriticConv2d(5, 7, 3, alpha=0.1, dtype=torch.bfloat16)
    assert_matches_unfold(layer, torch.randn(2, 5, 6, 6).bfloat16().requires_grad_(), 3e-2)


def test_a_bad_batch_leaves_nothing_behind_in_scratch_memory():
    for dtype, tolerance in [(torch.float32, 2e-5), (torch.bfloat16, 3e-2)]:
        poison = torch.full((2, 64, 20, 20), torch.nan, dtype=dtype, requires_grad=True)
        DendriticConv2d(64, 64, 3, dtype=dtype)(poison).backward(poison.detach()[..., 2:, 2:])
        for groups in (1, 3):
            layer = DendriticConv2d(3, 3, 3, padding=1, groups=groups, alpha=0.1, dtype=dtype)
            assert_matches_unfold(
                layer, torch.randn(1, 3, 5, 5).to(dtype).requires_grad_(), tolerance
            )


@pytest.mark.parametrize(("kernel", "stride"), [(3, 2), (6, 2), (7, 2), ((2, 11), 1), (16, 16)])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 2e-5), (torch.bfloat16, 3e-2)])
def test_rgb_stems(kernel, stride, dtype, tolerance, two_threads):
    layer = DendriticConv2d(3, 16, kernel, stride, 2, alpha=0.1, dtype=dtype)
    assert_matches_unfold(layer, torch.randn(3, 3, 45, 230, dtype=dtype), tolerance)


@pytest.mark.parametrize("channels", [2, 7, 16, 24, 35, 80])
@pytest.mark.parametrize("width", [1, 2, 37, 201])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 2e-5), (torch.bfloat16, 3e-2)])
def test_sliding_windows_across_rows_and_tiles(channels, width, dtype, tolerance):
    layer = DendriticConv2d(channels, 9, 3, (2, 1), (1, 2), (2, 1), alpha=0.1, dtype=dtype)
    x = torch.randn(3, channels, 7, width, dtype=dtype, requires_grad=True)
    assert_matches_unfold(layer, x, tolerance)


def test_worked_example():
    layer = DendriticConv2d(1, 1, 2, alpha=0.1)
    layer.load_state_dict({"weight": torch.tensor([[[[1.0, 0], [0, 2]]]]), "bias": torch.ones(1)})
    unbatched = torch.tensor([[[1.0, 2], [3, 4]]])
    assert layer(unbatched).tolist() == [[[(1 + 8) * (1 + 0.1 * 10) + 1]]]


def test_loads_a_plain_convolutions_state_and_survives_copying():
    layer, x = DendriticConv2d(3, 4, 3, alpha=0.2), torch.randn(1, 3, 5, 5)
    layer.load_state_dict(nn.Conv2d(3, 4, 3).state_dict())
    for twin in (copy.deepcopy(layer), pickle.loads(pickle.dumps(layer))):
        assert torch.equal(twin(x), layer(x))


@pytest.mark.parametrize(
    ("x", "message"),
    [
        (torch.zeros(1, 5, 8, 8), "3 input channels"),
        (torch.zeros(1, 3, 2, 8), "larger than the padded input"),
        (torch.zeros(8, 8), "3D"),
        (torch.zeros(1, 3, 8, 8).bfloat16(), "same type"),
    ],
)
def test_wrong_input_is_refused(x, message):
    with pytest.raises(RuntimeError, match=message):
        DendriticConv2d(3, 4, 3)(x)


def test_empty_batch_and_meta_device():
    layer = DendriticConv2d(3, 4, 3)
    layer(torch.zeros(0, 3, 5, 5)).sum().backward()
    assert not layer.weight.grad.any()
    assert layer.to("meta")(torch.zeros(2, 3, 5, 5, device="meta")).shape == (2, 4, 3, 3)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("groups", [1, 4])
@pytest.mark.parametrize("bad", [torch.nan, torch.inf])
def test_non_finite_input_stays_visible(dtype, groups, bad):
    x = torch.ones(1, 4, 3, 3, dtype=dtype)
    x[0, 0, 1, 1] = bad
    assert not DendriticConv2d(4, 4, 3, groups=groups, dtype=dtype)(x)[0, 0].isfinite()


@pytest.mark.parametrize(("groups", "bias"), [(1, True), (4, False)])
def test_opcheck(groups, bias):
    x, w, b = (
        torch.randn(s, requires_grad=True) for s in [(2, 4, 6, 5), (4, 4 // groups, 3, 3), 4]
    )
    arguments = (x, w, b if bias else None, (2, 1), (1, 1), (1, 1), groups, 0.1)
    assert set(torch.library.opcheck(conv2d, arguments).values()) == {"SUCCESS"}


def test_second_derivative():
    layer, x = DendriticConv2d(3, 4, 3, alpha=0.2), torch.randn(2, 3, 5, 5, requires_grad=True)

    def penalty_gradient(y):
        (slope,) = torch.autograd.grad(y.square().sum(), x, create_graph=True)
        return torch.autograd.grad(slope.square().sum(), (x, layer.weight))

    expected = penalty_gradient(unfold_ddc(layer, x))
    torch.testing.assert_close(penalty_gradient(layer(x)), expected, rtol=1e-3, atol=1e-3)


def test_autocast_checkpointing_compile_and_inference_mode():
    layer, x = DendriticConv2d(4, 6, 3, alpha=0.2), torch.randn(2, 4, 7, 7, requires_grad=True)
    with torch.inference_mode():
        torch.testing.assert_close(layer(x), unfold_ddc(layer, x).float())
    assert_matches_unfold(layer, x, run=lambda x: checkpoint(layer, x, use_reentrant=False))
    assert_matches_unfold(layer, x, run=torch.compile(layer, fullgraph=True, backend="aot_eager"))
    mixed = torch.autocast("cpu", torch.bfloat16)(layer.forward)
    assert mixed(x).dtype == torch.bfloat16
    assert_matches_unfold(layer, x, tolerance=3e-2, run=mixed)


def test_per_sample_gradients():
    layer, x = DendriticConv2d(4, 6, 3, alpha=0.2), torch.randn(2, 4, 5, 5, requires_grad=True)
    slopes = torch.vmap(torch.func.grad(lambda image: layer(image).sum()))(x)
    torch.testing.assert_close(slopes, torch.autograd.grad(unfold_ddc(layer, x).sum(), x)[0])


def test_traces_to_standard_operators():
    layer, x = DendriticConv2d(4, 6, 3, alpha=0.2), torch.randn(2, 4, 7, 7)
    program = torch.export.export(layer, (x,))
    assert "dendritic." not in program.graph_module.code
    torch.export.save(program, io.BytesIO())
    torch.testing.assert_close(program.module()(x), layer(x))


@pytest.mark.parametrize("fused", [True, False])
def test_keeps_only_input_and_weight_for_backward(fused, monkeypatch):
    monkeypatch.setattr(kernels, "_FUSED", fused)
    layer, x = DendriticConv2d(8, 8, 3, bias=False), torch.randn(2, 8, 9, 9, requires_grad=True)
    kept = []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: kept.append(t) or t, lambda t: t):
        layer(x)
    assert sum(t.numel() for t in kept) == x.numel() + layer.weight.numel()


WORKERS = """
import multiprocessing, torch
from dendritic import DendriticConv2d

def work(threads):
    torch.set_num_threads(threads)
    torch.manual_seed(0)
    total = DendriticConv2d(16, 16, 3)(torch.randn(2, 16, 40, 40)).double().sum().item()
    assert torch.get_num_threads() == threads
    return round(total, 1)

if __name__ == "__main__":
    here = work(2)
    for method in {"fork", "spawn"} & set(multiprocessing.get_all_start_methods()):
        with multiprocessing.get_context(method).Pool(1) as pool:
            assert pool.apply(work, [1]) == here
"""


def test_survives_workers_and_leaves_the_thread_count_alone(tmp_path):
    (tmp_path / "workers.py").write_text(WORKERS, encoding="utf-8")
    environment = {**os.environ, "NUMBA_NUM_THREADS": "4"}
    done = subprocess.run([sys.executable, tmp_path / "workers.py"], env=environment, timeout=200)
    assert done.returncode == 0
