from functools import cache
from itertools import product

import numpy as np
import onnxruntime
import pytest
import torch
from scipy.fft import dct, dctn, idct, idctn
from scipy.ndimage import median_filter
from skimage import data
from torch import nn
from torch.nn import functional as F

from dendritic import DenoisingConv2d, add_denoising, add_noise
from dendritic.nn import denoising
from dendritic.nn.denoising import denoised, gated_windows, median_3x3
from dendritic.nn.noise_level import NoiseLevel, noise_level, sample_windows

PHOTO = data.astronaut()[None, 40:200, 150:310]


def unit(images):
    return torch.tensor(np.atleast_3d(images[0]))[None].permute(0, 3, 1, 2) / 255


def error(x, clean):
    return float((x - clean).square().mean().sqrt())


def test_the_median_is_scipys():
    x = torch.randn(2, 3, 9, 8)
    assert np.array_equal(median_3x3(x), median_filter(x, (1, 1, 3, 3), mode="mirror"))


@pytest.mark.parametrize(
    ("height", "width", "side", "step", "fused"),
    [(8, 9, 4, 1, False), (97, 130, 8, 4, False), (97, 130, 8, 4, True), (96, 123, 8, 4, True)],
)
def test_the_gate_matches_a_loop_over_windows(height, width, side, step, fused, two_threads):
    torch.manual_seed(0)
    x, sigma, margin = torch.randn(1, 3, height, width), np.array([0.4, 0.2, 0.2]), side - step
    padding = ((0, 0), (margin, 2 * margin), (margin, 2 * margin))
    planes = np.pad(dct(x[0].double().numpy(), axis=0, norm="ortho"), padding, "reflect")
    limits, total = (sigma * [2.7, 5, 5])[:, None, None], np.zeros_like(planes)
    for row, col in product(range(0, height + margin, step), range(0, width + margin, step)):
        place = np.s_[:, row : row + side, col : col + side]
        parts = dctn(planes[place], axes=(1, 2), norm="ortho")
        share = np.clip(0.9 + 5 * planes[place][0].mean(), 0.25, 4)
        gates = parts**8 / (parts**8 + limits**8 * share**4)
        gates[:, 0, 0] = 1
        total[place] += idctn(parts * gates, axes=(1, 2), norm="ortho") * (step / side) ** 2
    expected = idct(total[:, margin:, margin:][:, :height, :width], axis=0, norm="ortho")
    noise = NoiseLevel(*(torch.tensor(np.float32([v])) for v in (sigma, [0.9], [5])))
    found = gated_windows(x.requires_grad_(not fused), noise)[0].detach()
    np.testing.assert_allclose(found, expected, atol=1e-2)


def test_the_kernels_give_what_plain_torch_gives(two_threads):
    assert denoising._trusted_kernel()
    noises = ("poisson", "salt_pepper", "gamma")
    x = torch.cat([unit(add_noise(PHOTO, name)) for name in noises])[..., :99, :157]
    torch.testing.assert_close(denoised(x), denoised(x.clone().requires_grad_()), atol=1e-5, rtol=0)


def test_a_kernel_that_is_wrong_is_never_used(monkeypatch):
    x = unit(add_noise(PHOTO, "poisson"))
    expected = denoised(x.clone().requires_grad_())
    monkeypatch.setattr("dendritic.nn.kernels.cpu.denoising.gated_windows", lambda x, *_: x)
    monkeypatch.setattr("dendritic.nn.kernels.selfcheck.failures", {})
    monkeypatch.setattr(denoising, "_trusted_kernel", cache(denoising._trusted_kernel.__wrapped__))
    with pytest.warns(RuntimeWarning, match="denoising kernel failed"):
        torch.testing.assert_close(denoised(x), expected)


def test_it_finds_that_shot_noise_grows_with_brightness():
    torch.manual_seed(0)
    ramp = torch.linspace(0.1, 0.7, 200).expand(1, 3, 200, 200)
    noise = noise_level(sample_windows(torch.poisson(100 * ramp) / 100))
    for level in (0.2, 0.6):
        share = noise.base + noise.slope * level * 3**0.5
        assert float(noise.sigma[0, 1] ** 2 * share) == pytest.approx(level / 100, rel=0.15)


@pytest.mark.parametrize("border", [0, 80])
def test_it_finds_the_sigma_that_was_added(border):
    torch.manual_seed(0)
    x = F.pad(unit(PHOTO) + 0.06 * torch.randn(1, 3, 160, 160), (border, border), value=0.45)
    assert noise_level(sample_windows(x)).sigma[0].tolist() == pytest.approx([0.06] * 3, rel=0.15)


@pytest.mark.parametrize(
    "name", ["astronaut", "chelsea", "coffee", "camera", "text", "grass", "gravel"]
)
def test_clean_pictures_pass_unchanged(name):
    x = unit(getattr(data, name)()[None])
    assert torch.equal(denoised(x), x)


@pytest.mark.parametrize("noise, strength", [("gaussian", 0.08), ("salt_pepper", 0.1)])
@pytest.mark.parametrize("mean, std", [(0, 1), (0.45, 0.23), (0, 1 / 255)])
def test_noise_falls_under_any_normalisation(noise, strength, mean, std):
    clean, noisy = unit(PHOTO), unit(add_noise(PHOTO, noise, strength=strength))
    mended = denoised((noisy - mean) / std) * std + mean
    centred = [t - t.mean() for t in (mended, noisy, clean)]
    assert error(centred[0], centred[2]) < 0.55 * error(centred[1], centred[2])


def test_each_image_is_treated_alone():
    noises = [add_noise(PHOTO, name) for name in ("gamma", "salt_pepper")]
    batch = torch.cat([unit(PHOTO), *map(unit, noises), torch.zeros(1, 3, 160, 160)])
    alone = torch.stack([denoised(image) for image in batch])
    torch.testing.assert_close(denoised(batch), alone, atol=1e-5, rtol=0)


@pytest.mark.parametrize("shape", [(2, 3, 9, 8), (2, 1, 12, 12), (2, 4, 99, 97), (2, 3, 1, 1)])
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_gradients_are_finite_beside_a_blank_image(shape, layout):
    layer, plain = DenoisingConv2d(shape[1], 5, 3, 2, 1), nn.Conv2d(shape[1], 5, 3, 2, 1)
    plain.load_state_dict(layer.state_dict())
    x = torch.randn(shape).contiguous(memory_format=layout)
    x[0] = 0
    with torch.autocast("cpu"):
        y, expected = layer(x.requires_grad_()), plain(x)
    assert (y.dtype, y.stride()) == (expected.dtype, expected.stride())
    assert torch.equal(y[0], expected[0])
    assert torch.autograd.grad(y.sum(), x)[0].isfinite().all()


def test_one_exported_or_compiled_graph_serves_clean_and_noisy_images():
    model = add_denoising(nn.Sequential(nn.Conv2d(3, 4, 3), nn.Conv2d(4, 4, 1))).eval()
    assert [type(layer) for layer in model] == [DenoisingConv2d, nn.Conv2d]
    small = PHOTO[:, ::5, ::5].copy()
    x = torch.cat([unit(add_noise(small, name)) for name in ("gaussian", "salt_pepper")])
    blank, batch = torch.zeros(3, 3, 32, 32), ({0: torch.export.Dim.DYNAMIC},)
    torch.onnx.export(model, (blank,), "m.onnx", input_names=["x"], dynamic_shapes=batch)
    (exported,) = onnxruntime.InferenceSession("m.onnx").run(None, {"x": x.numpy()})
    compiled = torch.compile(model, fullgraph=True, backend="eager", dynamic=True)
    large = torch.cat([unit(add_noise(PHOTO, name)) for name in ("gaussian", "salt_pepper")])
    torch.testing.assert_close(torch.tensor(exported), model(x), atol=1e-4, rtol=0)
    torch.testing.assert_close(compiled(large), model(large), atol=1e-4, rtol=0)
