"""Launching a compiled program without Triton's binding of arguments, which takes 25 µs a call."""

from typing import Any

from torch import Tensor
from triton.runtime import JITFunction, driver


class Launch:
    """One program, for one layer and input shape. Its tensors must be aligned to 16 bytes."""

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
