"""How much noise an image has, judged from that image alone.

Every limit is a share of the image's own range, so none depends on how it was normalised.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

_SIDE, _MOST_WINDOWS = 4, 1024
# Each pair is a ramp: no noise at its first value, and certainly noise at its second.
# Photographs have almost no fine colour detail, so a little of it shows noise.
_COLOUR = (0.008, 0.016)
# Fine detail in brightness is usual. It is noise only if it is strong, not much weaker than the
# coarse detail, as a texture's is, and much the same everywhere.
_BRIGHTNESS, _WHITENESS, _EVENNESS = (0.04, 0.06), (0.33, 0.45), (0.42, 0.58)
# Leaving out windows above 1.5 times the mean leaves about 1/1.6 of white noise's power.
_TRIM, _TRIMMED_AWAY, _TRIMMINGS = 1.5, 1.6, 4
_IMPULSE_GAP, _IMPULSE_SHARE = 0.2, 0.002
_INNER = [5, 6, 9, 10]
_RINGS = [centre + step for centre in _INNER for step in (-5, -4, -3, -1, 1, 3, 4, 5)]
_ORDERS = [row + col for row in range(_SIDE) for col in range(_SIDE)]
_COARSE = [index for index, order in enumerate(_ORDERS) if order in (1, 2)]
_FINE = [index for index, order in enumerate(_ORDERS) if order >= 4]
TINY = 1e-12


class NoiseLevel(NamedTuple):
    sigma: Tensor  # (N, C), in brightness and then in each colour difference. 0 on a clean image
    # (N, 1) each. Where the brightness is b, the variance is σ² times base + slope·b.
    base: Tensor
    slope: Tensor


def cosines(count: int, like: Tensor) -> Tensor:
    """An orthonormal DCT. Across three channels it gives brightness and two colour differences."""
    steps = torch.arange(count, device=like.device, dtype=like.dtype)
    rows = torch.cos((steps + 0.5) * steps[:, None] * (math.pi / count))
    return rows / rows.square().sum(1, True).sqrt()


def window_cosines(side: int, like: Tensor) -> Tensor:
    """(side², side, side), the mean first."""
    rows = cosines(side, like)
    return (rows[:, None, :, None] * rows[None, :, None, :]).flatten(0, 1)


def ramp(values: Tensor, ends: tuple[float, float]) -> Tensor:
    return ((values - ends[0]) / (ends[1] - ends[0])).clamp(0, 1)


def sample_windows(x: Tensor) -> Tensor:
    """(N, C, windows, 16), spread over the image. An odd step drifts across JPEG's blocks."""
    step = 2
    while (step + 1) ** 2 * _MOST_WINDOWS <= x.shape[2] * x.shape[3]:  # compile has no isqrt
        step += 1
    step = step if step == 2 else step | 1
    return x.unfold(2, _SIDE, step).unfold(3, _SIDE, step).flatten(4).flatten(2, 3)


def has_impulses(windows: Tensor) -> Tensor:
    """For each image, whether many lone pixels are at an extreme. A line's pixels are not lone."""
    pixels = windows.movedim(3, 0).contiguous()  # a short last axis is slow to reduce
    top, bottom = pixels.amax((0, 3), True), pixels.amin((0, 3), True)
    inner, gap = pixels[_INNER], _IMPULSE_GAP * (top - bottom)
    rings = torch.stack([pixels[place] for place in _RINGS]).unflatten(0, (len(_INNER), -1))
    bright = (inner == top) & (inner - rings.amax(1) > gap)
    dark = (inner == bottom) & (rings.amin(1) - inner > gap)
    return (bright | dark).float().mean((0, 2, 3))[:, None, None, None] > _IMPULSE_SHARE


def _mean_where(chosen: Tensor, values: Tensor) -> Tensor:
    weights = chosen.to(values.dtype)
    return (values * weights).sum(2, True) / weights.sum(2, True).clamp(min=1)


def _quiet_sigma(power: Tensor, usable: Tensor) -> Tensor:
    """That of the windows with the least detail."""
    quiet = _mean_where(usable, power)
    for _ in range(_TRIMMINGS):
        quiet = _mean_where(usable & (power <= _TRIM * quiet), power)
    return (_TRIMMED_AWAY * quiet[..., 0]).sqrt()


def noise_level(windows: Tensor) -> NoiseLevel:
    channels = windows.shape[1]
    span = (windows.amax((2, 3)) - windows.amin((2, 3))).mean(1, True) + TINY
    parts = windows @ window_cosines(_SIDE, windows).flatten(1).T
    parts = (cosines(channels, parts) @ parts.flatten(2)).unflatten(2, (-1, _SIDE**2))
    fine, coarse = parts[..., _FINE].square().mean(3), parts[:, :1, :, _COARSE].square().mean(3)
    # A letterbox's border, or a patch that is clipped, says nothing about the noise.
    usable = fine.sum(1, True) > (1e-4 * span[..., None]) ** 2
    quiet = _quiet_sigma(torch.cat([coarse, fine], 1), usable)

    grey, overall = quiet[:, 1:2], _mean_where(usable, fine[:, :1])[..., 0].sqrt()
    is_white = ramp(grey / (quiet[:, :1] + TINY), _WHITENESS)
    is_even = ramp(grey / (overall + TINY), _EVENNESS)
    grey = grey * ramp(grey / span, _BRIGHTNESS) * is_white * is_even
    if channels == 1:
        return NoiseLevel(grey, torch.ones_like(grey), torch.zeros_like(grey))
    certainty = ramp(quiet[:, 2:].square().mean(1, True).sqrt() / span, _COLOUR)
    power = fine[:, 1:].mean(1, True)
    mean_power = _mean_where(usable, power)
    colour = mean_power[..., 0].sqrt() * certainty
    sigma = torch.cat([torch.maximum(grey, colour), colour.expand(-1, channels - 1)], 1)

    # A line through the windows: shot noise grows with brightness, and clipped noise falls.
    brightness = parts[:, :1, :, 0] / _SIDE
    centre = _mean_where(usable, brightness)
    together = _mean_where(usable, (brightness - centre) * power / (mean_power + TINY))
    variance = _mean_where(usable, (brightness - centre).square())
    slope = certainty * (together / (variance + TINY))[..., 0]
    return NoiseLevel(sigma, 1 - slope * centre[..., 0], slope)
