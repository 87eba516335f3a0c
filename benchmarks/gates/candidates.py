"""The gates that were tried and not shipped, and the network they were tried on.

docs/results.md has the command and the scores.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torchvision.models import vgg

from dendritic.nn.functional import dendritic_conv2d
from dendritic.nn.shunting import shunted


def thin_vgg(num_classes: int) -> nn.Module:
    """VGG16 at a quarter of its width."""
    features = vgg.make_layers([w if w == "M" else w // 4 for w in vgg.cfgs["D"]], batch_norm=True)
    pool = (nn.AdaptiveAvgPool2d(1), nn.Flatten())
    return nn.Sequential(features, *pool, nn.Linear(128, num_classes))


def _rms(x: Tensor) -> Tensor:
    return (x.square().mean((1, 2, 3), keepdim=True) + 1e-5).sqrt()


class Candidate(nn.Conv2d):
    """A 3×3 layer with stride 1 and padding 1, computed by the method that `gate` names."""

    def __init__(self, *args, gate: str, **kwargs) -> None:
        super().__init__(*args, **kwargs)
        self.gate = gate
        if gate == "learned":
            self.alphas = nn.Parameter(torch.zeros(self.in_channels))

    def forward(self, x: Tensor) -> Tensor:
        return getattr(self, self.gate)(x) + self.bias[:, None, None]

    def divisive(self, x: Tensor) -> Tensor:
        return self._gated(x, lambda sums: 1 / (1 + 0.1 * sums.abs()))

    def learned(self, x: Tensor) -> Tensor:
        return self._gated(x, lambda sums: 1 + self.alphas[:, None, None] * sums)

    def scale_free(self, x: Tensor) -> Tensor:
        scale = _rms(x)
        return dendritic_conv2d(x / scale, self.weight, padding=1, alpha=-0.03) * scale

    def image_energy(self, x: Tensor) -> Tensor:
        return self._plain(x / _rms(x))

    def window_energy(self, x: Tensor) -> Tensor:
        return self._plain(x) / (1 + F.avg_pool2d(x.square().mean(1, keepdim=True), 3, 1, 1)).sqrt()

    def centred_shunt(self, x: Tensor) -> Tensor:
        return self._plain(shunted(x - x.mean((1, 2, 3), keepdim=True), 4.0))

    def blur(self, x: Tensor) -> Tensor:
        """No gate at all: what shunting becomes as β grows."""
        return self._plain(F.avg_pool2d(F.pad(x, (1, 1, 1, 1), mode="replicate"), 3, 1))

    def _plain(self, x: Tensor) -> Tensor:
        return F.conv2d(x, self.weight, padding=1)

    def _gated(self, x: Tensor, gate) -> Tensor:
        padded, (rows, cols) = F.pad(x, (1, 1, 1, 1)), x.shape[2:]
        taps = [padded[..., i : i + rows, j : j + cols] for i in range(3) for j in range(3)]
        scale = gate(sum(taps))
        filters = self.weight.permute(0, 2, 3, 1).flatten(1)[..., None, None]
        return F.conv2d(torch.cat([tap * scale for tap in taps], 1), filters)
