"""The layers inside other libraries: the gate stays, or the tool says that it cannot keep it."""

import copy
import os
import pickle
import subprocess
import sys

import pytest
import timm
import torch
from oracles import assert_matches_unfold, unfold_ddc
from timm.utils import reparameterize_model
from torch import nn
from torch.autograd import forward_ad
from torch.nn.utils import parametrizations, parametrize
from torch.utils.flop_counter import FlopCounterMode
from torchvision.models import resnet18
from torchvision.models.feature_extraction import create_feature_extractor

from dendritic import DendriticConv2d, convert, shunt
from dendritic.nn.kernels import cpu, kernel_path, selfcheck

ULTRALYTICS = """
import sys, numpy as np, pathlib, PIL.Image
from ultralytics import YOLO, data
data.utils.check_font = lambda *_: None
for index in range(4):
    for kind in ("images", "labels"):
        pathlib.Path(kind).mkdir(exist_ok=True)
    PIL.Image.fromarray(np.full((32, 32, 3), 40 * index, np.uint8)).save(f"images/{index}.png")
    pathlib.Path(f"labels/{index}.txt").write_text("0 .5 .5 .5 .5")
pathlib.Path("set.yaml").write_text("path: .\\ntrain: images\\nval: images\\nnames: [a]")
yolo = YOLO("yolov8n.yaml")
from dendritic import DendriticConv2d, convert
convert(yolo.model, alpha=-0.002, skip=["model.1"])
expected = {name: m.alpha for name, m in yolo.model.named_modules() if isinstance(m, DendriticConv2d)}
for _ in range(2):  # from the YAML file, then from its own checkpoint
    yolo.train(data="set.yaml", epochs=1, imgsz=32, plots=False, amp=False, device="cpu", project=".")
    trained = yolo.trainer.model.named_modules()
    assert {name: m.alpha for name, m in trained if isinstance(m, DendriticConv2d)} == expected
assert len(expected) == 62
"""


def test_ultralytics_trainer_trains_the_gated_layers(tmp_path):
    quiet = {"YOLO_OFFLINE": "true", "YOLO_AUTOINSTALL": "false", "YOLO_CONFIG_DIR": str(tmp_path)}
    done = subprocess.run(
        [sys.executable, "-c", ULTRALYTICS], env=os.environ | quiet, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("swap", [convert, shunt])
@pytest.mark.parametrize("name", ["repvgg_a0", "mobileone_s0"])
def test_merging_branches_is_refused(name, swap):
    model = pickle.loads(pickle.dumps(swap(timm.create_model(name).eval())))
    with pytest.raises(RuntimeError, match="replace gated convolutions with plain ones"):
        reparameterize_model(model, inplace=True)


def test_a_method_that_only_shares_a_mergers_name_is_left_alone():
    class Encoder(nn.Sequential):
        def reparameterize(self, mean):
            return mean + 1

    assert convert(Encoder(nn.Conv2d(1, 1, 1))).reparameterize(1) == 2


def test_forward_mode_derivatives_with_frozen_weights():
    layer = DendriticConv2d(3, 4, 3, alpha=0.2).requires_grad_(False)
    x, direction = torch.randn(2, 2, 3, 5, 5)
    with forward_ad.dual_level():
        tangent = forward_ad.unpack_dual(layer(forward_ad.make_dual(x, direction))).tangent
    # The layer is quadratic, so a central difference is exact.
    expected = (unfold_ddc(layer, x + direction) - unfold_ddc(layer, x - direction)) / 2
    torch.testing.assert_close(tangent, expected.float(), atol=1e-4, rtol=1e-4)


def test_a_blocks_name_skips_the_block_and_a_typo_is_an_error():
    model = resnet18()
    with pytest.raises(ValueError, match=r"'layre3' matches no convolution.*Did you mean 'layer3'"):
        convert(model, skip=["layer4", "layre3"])
    gated = [
        name
        for name, layer in convert(model, skip=["layer4", "layer1.*.conv1"]).named_modules()
        if isinstance(layer, DendriticConv2d)
    ]
    assert len(gated) == 20 - 5 - 2 and not any(name.startswith("layer4") for name in gated)


@pytest.mark.parametrize("groups", [1, 6])
def test_flops_are_the_plain_convolutions(groups):
    counts, plain = [], nn.Conv2d(6, 6, 3, 2, groups=groups)
    for layer in (plain, convert(copy.deepcopy(plain))):
        with FlopCounterMode(display=False) as counter:
            y = layer(torch.randn(2, 6, 9, 9, requires_grad=True))
            forward = counter.get_total_flops()
            y.sum().backward()
        counts.append((forward, counter.get_total_flops()))
    assert counts[1] == (counts[0][0], 3 * counts[0][0])


@pytest.mark.parametrize("swap", [convert, shunt])
def test_fx_tracing_and_feature_extraction(swap):
    model, x = swap(resnet18().eval(), 0.05), torch.randn(1, 3, 32, 32)
    torch.testing.assert_close(torch.fx.symbolic_trace(model)(x), model(x), equal_nan=True)
    extractor = create_feature_extractor(model, {"conv1": "stem"})
    torch.testing.assert_close(extractor(x)["stem"], model.conv1(x))
    subclass = swap(nn.Sequential(type("Own", (nn.Conv2d,), {})(3, 4, 3)), 0.05)
    torch.testing.assert_close(torch.fx.symbolic_trace(subclass)(x), subclass(x))


@pytest.mark.parametrize("swap", [convert, shunt])
def test_removing_a_parametrisation_keeps_the_gate(swap):
    layer, x = swap(parametrizations.weight_norm(nn.Conv2d(3, 4, 3)), 0.3), torch.randn(1, 3, 5, 5)
    expected = layer(x)
    torch.testing.assert_close(parametrize.remove_parametrizations(layer, "weight")(x), expected)
    assert type(layer) is type(swap(nn.Conv2d(1, 1, 1)))


@pytest.fixture
def unchecked(monkeypatch):
    monkeypatch.setattr(selfcheck, "failures", {})
    selfcheck._check_numba.cache_clear()
    yield
    selfcheck._check_numba.cache_clear()


@pytest.mark.parametrize("fault", ["absent", "wrong"])
def test_without_a_sound_numba_the_layer_warns_once_and_is_right(fault, unchecked, monkeypatch):
    if fault == "absent":
        monkeypatch.setitem(sys.modules, "dendritic.nn.kernels.cpu", None)
    else:
        forward = cpu.Convolution.forward
        monkeypatch.setattr(cpu.Convolution, "forward", lambda *args: 1.1 * forward(*args))
    with pytest.warns(RuntimeWarning, match="numba kernel failed its self-check") as warned:
        for _ in range(2):
            x = torch.randn(2, 3, 6, 6, requires_grad=True)
            assert_matches_unfold(DendriticConv2d(3, 4, 3, alpha=0.2), x)
    assert len(warned) == 1 and kernel_path(x.device, x.dtype) == "torch"


def test_running_out_of_memory_does_not_turn_a_kernel_off(unchecked, monkeypatch):
    def full(*_):
        raise torch.OutOfMemoryError

    with monkeypatch.context() as patch, pytest.raises(torch.OutOfMemoryError):
        patch.setattr(cpu.Convolution, "forward", full)
        kernel_path(torch.device("cpu"), torch.float32)
    assert kernel_path(torch.device("cpu"), torch.float32) == "numba"


@pytest.mark.parametrize("suffix", [".nbi", ".nbc"])
@pytest.mark.parametrize("damage", ["truncated", "zeroed"])
def test_a_damaged_kernel_cache_is_compiled_again(tmp_path, suffix, damage, monkeypatch):
    from dendritic.nn.kernels.cpu.compiled import compiled

    monkeypatch.setattr("numba.config.CACHE_DIR", str(tmp_path))

    def cache_hits():
        square = compiled()(lambda x: x * x)
        assert square(3) == 9
        return sum(square.stats.cache_hits.values())

    assert [cache_hits(), cache_hits()] == [0, 1]
    (file,) = tmp_path.rglob(f"*{suffix}")
    content, third = file.read_bytes(), file.stat().st_size // 3
    rest = bytes(third) + content[2 * third :] if damage == "zeroed" else b""
    file.write_bytes(content[:third] + rest)
    assert [cache_hits(), cache_hits()] == [0, 1]
