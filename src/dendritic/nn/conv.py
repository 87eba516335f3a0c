"""The dendritic convolution (DDC) as a layer."""

import math
from typing import Any, Literal

from torch import Tensor
from torch.nn import functional as F

from dendritic.nn.functional import dendritic_conv2d
from dendritic.nn.gated import GatedConv2d

WindowSum = Literal["channel", "all"]
# Negative, so that a deep stack damps its largest activations instead of amplifying them.
DEFAULT_ALPHA = -1e-3


def check_gate(alpha: float, window_sum: str) -> None:
    if not math.isfinite(alpha):
        raise ValueError(f"alpha must be finite, got {alpha}")
    if window_sum not in ("channel", "all"):
        raise ValueError(f"window_sum must be 'channel' or 'all', got {window_sum!r}")


class DendriticConv2d(GatedConv2d):
    """A convolution that scales each window by `1 + alpha · (the window's sum)`.

    Takes every `nn.Conv2d` argument and has the same `state_dict`.

    Args:
        alpha: A fixed number, not a parameter. 0 gives a plain convolution.
        window_sum: "channel" gives each input channel its own sum. "all" also sums over the
            input channels that the filter sees.
    """

    gate_settings = ("alpha", "window_sum")

    def __init__(
        self,
        *args: Any,
        alpha: float = DEFAULT_ALPHA,
        window_sum: WindowSum = "channel",
        **kwargs: Any,
    ) -> None:
        check_gate(alpha, window_sum)
        super().__init__(*args, **kwargs)
        self.alpha = float(alpha)
        self.window_sum = window_sum

    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        padding: Any = self.padding
        if self.padding_mode != "zeros":
            input = F.pad(input, self._reversed_padding_repeated_twice, mode=self.padding_mode)
            padding = (0, 0)
        geometry = (self.stride, padding, self.dilation, self.groups)
        return dendritic_conv2d(
            input, weight, bias, *geometry, alpha=self.alpha, window_sum=self.window_sum
        )

    def extra_repr(self) -> str:
        reading = "" if self.window_sum == "channel" else f", window_sum={self.window_sum!r}"
        return f"{super().extra_repr()}, alpha={self.alpha:g}{reading}"
