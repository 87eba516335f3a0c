"""Handing tensors and a layer's numbers to a Triton program."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from triton import cdiv
from triton.runtime import JITFunction, driver

from dendritic.nn.kernels.geometry import Layer

VECTOR_BYTES = 16


def divisor(value: int) -> tuple[int, int]:
    """A multiplier and a shift that divide any number below 2³¹. The multiplier is an int32."""
    shift = 31 + (value - 1).bit_length()
    magic = cdiv(1 << shift, value)
    return magic - (magic >> 31 << 32), shift


def numbers(layer: Layer, sides: Sequence[int]) -> tuple[float, ...]:
    """Those that every program takes first. `sides` are the rows and columns that it numbers."""
    rows, cols = sides
    grid = (layer.input[0] * rows * cols, rows, cols, *divisor(rows), *divisor(cols))
    return float(layer.alpha), *grid, *layer.input[2:], *layer.output[2:]


def window(layer: Layer) -> tuple[int, ...]:
    stride, padding, dilation, _ = layer.geometry
    return *layer.weight[2:], *stride, *padding, *dilation


def ready(tensor: Tensor) -> Tensor:
    """Dense, aligned, and channels-last if it has channels."""
    layout = torch.channels_last if tensor.dim() == 4 else torch.contiguous_format
    tensor = tensor.contiguous(memory_format=layout)
    return tensor.clone() if tensor.data_ptr() % VECTOR_BYTES else tensor


def empty(shape: Sequence[int], like: Tensor) -> Tensor:
    layout = torch.channels_last
    return torch.empty(shape, dtype=like.dtype, device=like.device, memory_format=layout)


class Launch:
    """One program, for one layer and input shape. Its tensors must be `ready`.

    It skips Triton's binding of arguments, which takes 25 µs a call.
    """

    def __init__(self, program: Any, grid: tuple[int, ...], rest: tuple, **options: int) -> None:
        self._program, self._grid, self._rest, self._options = program, grid, rest, options
        self._kernels: dict[bool, tuple[Any, ...]] = {}

    def __call__(self, *tensors: Tensor | None) -> None:
        variant = tensors[-1] is None  # the one tensor that a layer has in only some calls
        if variant not in self._kernels:
            if not isinstance(self._program, JITFunction):  # Triton's interpreter
                self._program[self._grid](*tensors, *self._rest)
                return
            self._kernels[variant] = self._compile(tensors)
        run, stream, device, handles = self._kernels[variant]
        run(*self._grid, stream(device), *handles, *tensors, *self._rest)

    def _compile(self, tensors: tuple[Tensor | None, ...]) -> tuple[Any, ...]:
        kernel = self._program.warmup(*tensors, *self._rest, grid=self._grid, **self._options)
        run = kernel.run  # which loads it, and so gives it a `function`
        handles = (kernel.function, kernel.packed_metadata, None, None, None)  # and no hooks
        return run, driver.active.get_current_stream, driver.active.get_current_device(), handles
