"""How much noise an image has, judged from that image alone.

Every limit is a share of the image's own range, so none depends on how it was normalised.
"""

import math

import torch
from torch import Tensor

_SIDE, _MOST_WINDOWS = 4, 1024
# Each pair is a ramp: no noise at its first value, and certainly noise at its second.
# Photographs have almost no fine colour detail, so a little of it shows noise.
_COLOUR = (0.007, 0.014)
# Fine detail in brightness is usual. It is noise only if it is strong, and the same everywhere.
_BRIGHTNESS, _EVENNESS = (0.035, 0.06), (0.55, 0.75)
# Leaving out windows above 1.5 times the mean leaves about 1/1.6 of white noise's power.
_TRIM, _TRIMMED_AWAY, _TRIMMINGS = 1.5, 1.6, 4
_IMPULSE_GAP, _IMPULSE_SHARE = 0.2, 0.002
_INNER = [5, 6, 9, 10]
_RINGS = [[centre + step for step in (-5, -4, -3, -1, 1, 3, 4, 5)] for centre in _INNER]
TINY = 1e-12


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
    top, bottom = windows.amax((2, 3), True), windows.amin((2, 3), True)
    inner, rings, gap = (
        windows[..., _INNER],
        windows[..., torch.tensor(_RINGS)],
        _IMPULSE_GAP * (top - bottom),
    )
    bright = (inner == top) & (inner - rings.amax(-1) > gap)
    dark = (inner == bottom) & (rings.amin(-1) - inner > gap)
    return (bright | dark).float().mean((1, 2, 3), True) > _IMPULSE_SHARE


def noise_levels(windows: Tensor) -> Tensor:
    """The noise's σ (N, C) in brightness and then in each colour difference. 0 on a clean image."""
    channels, span = windows.shape[1], (windows.amax((2, 3)) - windows.amin((2, 3))).mean(1, True)
    finest = [row * _SIDE + col for row in range(_SIDE) for col in range(_SIDE) if row + col >= 4]
    parts = windows @ window_cosines(_SIDE, windows)[finest].flatten(1).T
    parts = (cosines(channels, parts) @ parts.flatten(2)).unflatten(2, (-1, len(finest)))
    power, span = parts.square().mean(3), span + TINY
    # A letterbox's border, or a patch that is clipped, says nothing about the noise.
    varies = power.sum(1, True) > (1e-4 * span[..., None]) ** 2

    def mean_where(chosen: Tensor) -> Tensor:
        weights = chosen.to(power.dtype)
        return (power * weights).sum(2, True) / weights.sum(2, True).clamp(min=1)

    overall = quiet = mean_where(varies)
    for _ in range(_TRIMMINGS):
        quiet = mean_where(varies & (power <= _TRIM * quiet))
    overall, quiet = overall[..., 0], quiet[..., 0] * _TRIMMED_AWAY

    grey = quiet[:, :1].sqrt()
    evenness = grey / (overall[:, :1].sqrt() + TINY)
    grey = grey * ramp(grey / span, _BRIGHTNESS) * ramp(evenness, _EVENNESS)
    if channels == 1:
        return grey
    certainty = ramp(quiet[:, 1:].mean(1, True).sqrt() / span, _COLOUR)
    colour = overall[:, 1:].mean(1, True).sqrt() * certainty
    return torch.cat([torch.maximum(grey, colour), colour.expand(-1, channels - 1)], 1)
