"""Where a convolution's windows lie, and all else that a kernel is told about a layer."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

Gradients = tuple[Tensor | None, Tensor | None]  # of the input and the weight


class Geometry(NamedTuple):
    """`F.conv2d`'s arguments after the bias, in its order. Padding is zeros on both sides."""

    stride: Sequence[int]
    padding: Sequence[int]
    dilation: Sequence[int]
    groups: int

    def output_size(self, input: Sequence[int], weight: Sequence[int]) -> tuple[int, int]:
        rows, cols = (
            (input[2 + a] + 2 * self.padding[a] - self.dilation[a] * (weight[2 + a] - 1) - 1)
            // self.stride[a]
            + 1
            for a in (0, 1)
        )
        return rows, cols

    def check(self, input: Sequence[int], weight: Sequence[int]) -> None:
        """The kernels work on raw memory, so shapes that do not fit must never reach them."""
        if input[1] != weight[1] * self.groups or weight[0] % self.groups:
            raise RuntimeError(
                f"weight of size {list(weight)} with groups={self.groups} expects "
                f"{weight[1] * self.groups} input channels, but got input of size {list(input)}"
            )
        if min(*self.stride, *self.dilation) < 1 or min(self.padding) < 0:
            raise RuntimeError(f"stride and dilation must be positive, padding at least 0: {self}")
        if min(self.output_size(input, weight)) < 1:
            raise RuntimeError(
                f"kernel of size {list(weight[2:])} is larger than the padded input "
                f"(input {list(input[2:])}, padding {list(self.padding)})"
            )


@dataclass(frozen=True)
class Layer:
    input: torch.Size
    weight: torch.Size
    geometry: Geometry
    alpha: float
    dtype: torch.dtype
    device: torch.device
    has_bias: bool = False
    tf32: bool = False

    @cached_property
    def output(self) -> tuple[int, ...]:
        return self.input[0], self.weight[0], *self.geometry.output_size(self.input, self.weight)

    @cached_property
    def is_pointwise(self) -> bool:
        return self.weight[2:] == (1, 1)

    @property
    def is_depthwise(self) -> bool:
        # Not one channel: with unequal strides, torch's own convolution of that can be wrong.
        return self.weight[1] == 1 and self.weight[0] == self.input[1] > 1


class Kernel(Protocol):
    def forward(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor: ...

    def backward(
        self, grad: Tensor, x: Tensor, weight: Tensor, needs: Sequence[bool]
    ) -> Gradients: ...


def is_channels_last(tensor: Tensor) -> bool:
    strides = tensor.stride()
    return strides[1] == 1 and strides[3] > 1
