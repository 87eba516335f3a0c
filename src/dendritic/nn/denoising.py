"""The denoising convolution: our own layer, an adaptive denoiser in front of a plain one."""

from collections.abc import Callable
from contextlib import nullcontext
from functools import cache
from importlib import import_module
from itertools import product
from types import ModuleType

import torch
from torch import Tensor
from torch.nn import functional as F

from dendritic.nn import kernels
from dendritic.nn.gated import InputGatedConv2d
from dendritic.nn.kernels import selfcheck
from dendritic.nn.kernels.equation import widen
from dendritic.nn.noise_level import (
    TINY,
    NoiseLevel,
    cosines,
    has_impulses,
    noise_level,
    ramp,
    sample_windows,
    window_cosines,
)

_KERNEL = "dendritic.nn.kernels.cpu.denoising"
_SMALLEST, _PIXELS_IN_CACHE = 8, 1 << 12
# A window's side and step. Coarse grain needs the larger, which would blur a small image.
_SMALL_WINDOW, _LARGE_WINDOW, _LARGE_IMAGE = (4, 1), (8, 4), 96
_BRIGHTNESS_SIGMAS, _COLOUR_SIGMAS = 2.7, 5.0
_VARIANCE_SHARES = (0.25, 4.0)  # the least and most of σ² that one window can have
# As shares of the way from black to white.
_IMPULSE_GAP, _HEAVY_NOISE, _USUAL_MEAN, _USUAL_SPREAD = 0.1, (0.02, 0.1), 0.45, 0.22
_MEAN_PULL, _MOST_GAIN = 0.8, 2.0


def _can_look_at(x: Tensor) -> bool:
    """Only on a CPU: a GPU would wait for its values, and a trace would fix them."""
    is_traced = torch.compiler.is_compiling() or torch.jit.is_tracing()
    return x.is_cpu and not (is_traced or torch._C._are_functorch_transforms_active())


def _kernel_for(x: Tensor) -> ModuleType | None:
    """Large colour images on a CPU, where passes over memory would cost as much as a network."""
    if not _can_look_at(x) or x.shape[1] != 3 or _window(x) != _LARGE_WINDOW:
        return None
    return _trusted_kernel() if kernels.is_raw_float32(x) else None


@cache
def _trusted_kernel() -> ModuleType | None:
    def check() -> None:
        kernel, generator = import_module(_KERNEL), torch.Generator().manual_seed(0)
        size = (1, 3, _LARGE_IMAGE, _LARGE_IMAGE + 3)
        x = torch.randn(size, generator=generator, dtype=torch.float32, device="cpu").clamp(-1, 1)
        axes, half = cosines(3, x)[None], x.new_full((1, 1), 0.5)
        gating = (x, axes, axes.mT, half, half)
        mended = kernel.without_impulses(x, _IMPULSE_GAP)
        found = [mended, kernel.gated_windows(*gating, _VARIANCE_SHARES)]
        true = [_medians_for_impulses(x), _gated(*gating)]
        torch.testing.assert_close(found, true, atol=1e-2, rtol=0)

    selfcheck.run_check("denoising", check)
    return None if "denoising" in selfcheck.failures else import_module(_KERNEL)


def _middle(a: Tensor, b: Tensor, c: Tensor) -> Tensor:
    return torch.maximum(torch.minimum(a, b), torch.minimum(torch.maximum(a, b), c))


def median_3x3(x: Tensor) -> Tensor:
    """From minima and maxima alone, which every device and ONNX have."""
    padded = F.pad(x, (1, 1, 1, 1), mode="reflect")
    a, b, c = padded[..., :-2, :], padded[..., 1:-1, :], padded[..., 2:, :]
    low, high = torch.minimum(a, b), torch.maximum(a, b)
    columns = torch.minimum(low, c), c.clamp(low, high), torch.maximum(high, c)
    lows, middles, highs = ((t[..., :-2], t[..., 1:-1], t[..., 2:]) for t in columns)
    return _middle(
        torch.maximum(torch.maximum(lows[0], lows[1]), lows[2]),
        _middle(*middles),
        torch.minimum(torch.minimum(highs[0], highs[1]), highs[2]),
    )


def _without_impulses(x: Tensor) -> Tensor:
    x = x.contiguous()
    if kernel := _kernel_for(x):
        return kernel.without_impulses(x, _IMPULSE_GAP)
    return _medians_for_impulses(x)


def _medians_for_impulses(x: Tensor) -> Tensor:
    top, bottom, median = x.amax((2, 3), True), x.amin((2, 3), True), median_3x3(x)
    is_far = (x - median).abs() > _IMPULSE_GAP * (top - bottom)
    return torch.where(((x == top) | (x == bottom)) & is_far, median, x)


def _window(x: Tensor) -> tuple[int, int]:
    return _SMALL_WINDOW if min(x.shape[2:]) < _LARGE_IMAGE else _LARGE_WINDOW


def gated_windows(x: Tensor, noise: NoiseLevel) -> Tensor:
    """Each window's cosine components c, but for its mean, are scaled by c⁸ / (c⁸ + (kσ)⁸)."""
    channels, height, width = x.shape[1:]
    side, step = _window(x)
    axes, sigma = cosines(channels, x), noise.sigma[..., None]
    limits = torch.cat([_BRIGHTNESS_SIGMAS * sigma[:, :1], _COLOUR_SIGMAS * sigma[:, 1:]], 1)
    # In units of its limit, the part of a component that goes is c / (1 + c⁸).
    units = limits + 1e-3 * limits[:, :1] + TINY
    forth, back = axes / units, (axes * limits * (step / side) ** 2).mT
    base, slope = noise.base, noise.slope * units[:, 0]
    if kernel := _kernel_for(x):
        return kernel.gated_windows(x, forth, back, base, slope, _VARIANCE_SHARES)
    if not _can_look_at(x):
        return _gated(x, forth, back, base, slope)
    count = max(1, _PIXELS_IN_CACHE // (height * width))
    pieces = zip(*(t.split(count) for t in (x, forth, back, base, slope)), strict=True)
    return torch.cat([_gated(*piece) for piece in pieces])


def _gated(x: Tensor, forth: Tensor, back: Tensor, base: Tensor, slope: Tensor) -> Tensor:
    channels, height, width = x.shape[1:]
    side, step = _window(x)
    margin, basis = side - step, window_cosines(side, x)[1:, None]
    padding = (margin, margin + -width % step, margin, margin + -height % step)
    planes = F.pad((forth @ x.flatten(2)).unflatten(2, (height, width)), padding, mode="reflect")
    brightness = F.avg_pool2d(planes[:, :1].detach(), side, step)
    shares = (base[..., None, None] + slope[..., None, None] * brightness).clamp(*_VARIANCE_SHARES)
    # With each step's pixels as channels, this is a convolution that libraries are fast at.
    cells = F.pixel_unshuffle(planes.flatten(0, 1)[:, None], step)
    basis = F.pixel_unshuffle(basis, step)
    parts = F.conv2d(cells, basis)
    squares = parts.square() / shares.expand(-1, channels, -1, -1).flatten(0, 1)[:, None]
    parts = parts / squares.clamp(max=1e3).square().square().add_(1)
    # A convolution back to so few channels is slow, so the overlapping windows are added by hand.
    taps = (basis.flatten(1).T @ parts.flatten(2)).unflatten(1, basis.shape[1:])
    taps, reach = taps.unflatten(4, parts.shape[2:]), side // step - 1
    rows, cols = (size - reach for size in parts.shape[2:])
    shifted = [
        taps[:, :, reach - row, reach - col, row : row + rows, col : col + cols]
        for row, col in product(range(reach + 1), repeat=2)
    ]
    removed = F.pixel_shuffle(sum(shifted[1:], shifted[0]), step)[..., :height, :width]
    return x - (back @ removed.reshape(-1, channels, height * width)).unflatten(2, (height, width))


def _levelled(x: Tensor, windows: Tensor, sigma: Tensor) -> Tensor:
    """Heavy noise is clipped, which flattens an image, and often brightens it too."""
    white, darkest = windows.amax((1, 2, 3), True), windows.amin((1, 2, 3), True)
    # Pixels come in [0, 1], in [0, 255], or else centred on zero.
    black_is_zero = (darkest >= 0) & ((white <= 1) | (white > 16))
    span = torch.where(black_is_zero, white, 2 * white.abs()) + TINY
    usual = torch.where(black_is_zero, _USUAL_MEAN * white, 0)
    pull = ramp(sigma / span, _HEAVY_NOISE)
    sample = sample_windows(x.detach())
    mean = sample.mean((1, 2, 3), True)
    spread = (sample - mean).square().mean((1, 2, 3), True).sqrt() + TINY
    gain = 1 + pull * ((_USUAL_SPREAD * span / spread).clamp(1.0, _MOST_GAIN) - 1)
    levelled_mean = mean - _MEAN_PULL * pull * (mean - usual).clamp(min=0)
    return torch.addcmul(levelled_mean - gain * mean, x, gain)


def _where_needed(needed: Tensor, change: Callable[[], Tensor], x: Tensor) -> Tensor:
    can_look = _can_look_at(x)
    if can_look and not needed.any():
        return x
    return change() if can_look and needed.all() else torch.where(needed, change(), x)


def _denoised(given: Tensor) -> Tensor:
    raw = sample_windows(given.detach())
    x = _where_needed(has_impulses(raw), lambda: _without_impulses(given), given)
    noise = noise_level(raw if x is given else sample_windows(x.detach()))
    sigma = noise.sigma[:, :1, None, None]
    return _where_needed(sigma > 0, lambda: _levelled(gated_windows(x, noise), raw, sigma), x)


def denoised(x: Tensor) -> Tensor:
    """What the layer passes on, for images (N, C, H, W) or one image (C, H, W)."""
    if x.dim() == 3:
        return denoised(x[None])[0]
    if min(x.shape[2:]) < _SMALLEST or x.shape[0] == 0:
        return x
    kind = x.device.type
    with torch.autocast(kind, enabled=False) if kind != "meta" else nullcontext():
        result = _denoised(widen(x))
    # Into the input's own layout, which the layers after this one follow.
    return x if result is x else torch.empty_like(x).copy_(result)


torch.fx.wrap("denoised")


class DenoisingConv2d(InputGatedConv2d):
    """A convolution that measures each image's noise and removes it first.

    Takes every `nn.Conv2d` argument and has the same `state_dict`, so it fits a trained network. It
    is for the first layer, whose input is an image. One with no noise passes unchanged.
    """

    gate_settings = ()

    def gate(self, input: Tensor) -> Tensor:
        return denoised(input)


class AfterTrainingDenoisingConv2d(DenoisingConv2d):
    """A plain convolution in training mode, so the network learns as if it were added later."""

    def gate(self, input: Tensor) -> Tensor:
        return input if self.training else denoised(input)
