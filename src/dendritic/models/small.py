"""A small classifier for 32 px images, which converges in minutes on a CPU.

It has no whitening stem, which would amplify pixel noise and so flatter any denoiser.
"""

from torch import Tensor, nn

_WIDTHS = (32, 96, 192)
# The largest activation of a map is several times a typical one.
_FEATURE_SCALE = 1 / 4


class SmallCnn(nn.Module):
    def __init__(self, classes: int) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        for before, width in zip((3, *_WIDTHS), _WIDTHS, strict=False):
            layers += [nn.Conv2d(before, width, 3, padding=1, bias=False), nn.MaxPool2d(2)]
            layers += [nn.BatchNorm2d(width), nn.ReLU(inplace=True)]
            layers += [nn.Conv2d(width, width, 3, padding=1, bias=False)]
            layers += [nn.BatchNorm2d(width), nn.ReLU(inplace=True)]
        self.features, self.head = nn.Sequential(*layers), nn.Linear(_WIDTHS[-1], classes)

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.features(x).amax((2, 3)) * _FEATURE_SCALE)
