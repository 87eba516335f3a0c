"""A fused kernel has to match the equation on this machine before it is trusted."""

import logging
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import replace
from functools import cache

import torch

from dendritic.nn.kernels.equation import equation
from dendritic.nn.kernels.geometry import Geometry, Kernel, Layer

log = logging.getLogger(__name__)
# As a share of the largest value. TF32 keeps as many bits as float16.
TOLERANCE = {torch.float32: 1e-2, torch.float16: 1e-2, torch.bfloat16: 5e-2}
_ALPHA, _QUIET_SECONDS = 0.2, 2.5
failures: dict[str, str] = {}  # by path, why it is not used
Needs = Sequence[bool] | None  # the gradients to check, or None for the output
Maker = Callable[[Layer], Kernel]

# One compiled function serves every layer on a CPU. These take each of its loops.
_CPU_LAYERS = (
    ((20, 18, 3, 3), Geometry((1, 1), (1, 1), (1, 1), 1), True),
    ((8, 3, 3, 3), Geometry((2, 2), (1, 1), (1, 1), 1), False),
    ((5, 19, 1, 1), Geometry((1, 1), (0, 0), (1, 1), 1), False),
    ((19, 1, 5, 5), Geometry((1, 1), (2, 2), (1, 1), 19), True),
)


def numba_is_trusted(dtype: torch.dtype) -> bool:
    if "numba" not in failures:
        _check_numba(dtype)
    return "numba" not in failures


def trusted_triton_kernel(layer: Layer, needs: Needs) -> Maker | None:
    """Checks each kind of layer once. After one failure, no layer uses Triton."""
    try:
        from dendritic.nn.kernels import cuda
    except Exception as error:  # a broken install of Triton may raise anything
        give_up("triton", error)
        return None
    make = cuda.choose(layer)
    if make and "triton" not in failures:
        _check_triton(make, _small(layer), needs)
    return None if "triton" in failures else make


def give_up(path: str, error: BaseException) -> None:
    failures[path] = f"{type(error).__name__}: {error}"
    message = f"the {path} kernel failed its self-check, so plain torch is used"
    warnings.warn(f"{message} ({failures[path]})", RuntimeWarning, stacklevel=2)


def _small(layer: Layer) -> Layer:
    """The same layer, on an input of a few tiles."""
    stride, _, dilation, groups = layer.geometry
    sides = [(layer.weight[2 + a] - 1) * dilation[a] + 6 * stride[a] + a for a in (0, 1)]
    return replace(layer, input=torch.Size([2, layer.weight[1] * groups, *sides]), alpha=_ALPHA)


@cache
def _check_triton(make: Maker, layer: Layer, needs: Needs) -> None:
    run_check("triton", lambda: _compare(make(layer), layer, needs))


@cache
def _check_numba(dtype: torch.dtype) -> None:
    def check() -> None:
        from dendritic.nn.kernels.cpu import Convolution

        for weight, geometry, has_bias in _CPU_LAYERS:
            sizes, cpu = (torch.Size(), torch.Size(weight)), torch.device("cpu")
            layer = _small(Layer(*sizes, geometry, _ALPHA, dtype, cpu, has_bias))
            for wanted in (None, (True, True), (False, True)):
                _compare(Convolution(layer), layer, wanted)

    run_check("numba", check)


def run_check(path: str, check: Callable[[], None]) -> None:
    """If `check` raises, the path is given up."""
    # A thread of its own is outside the caller's autocast, inference mode and checkpointing.
    with ThreadPoolExecutor(1) as thread:
        checking = thread.submit(check)
        if wait([checking], _QUIET_SECONDS).not_done:
            _say_compiling(path)
    error = checking.exception()
    if isinstance(error, torch.OutOfMemoryError | MemoryError):
        raise error  # it says nothing about the kernel, and the next call checks again
    if error is not None:
        give_up(path, error)


@cache
def _say_compiling(path: str) -> None:
    log.warning("Compiling the %s kernels. They are kept on disk for next time.", path)


def _compare(kernel: Kernel, layer: Layer, needs: Needs) -> None:
    generator = torch.Generator().manual_seed(0)

    def random(*size: int) -> torch.Tensor:
        return torch.randn(size, generator=generator, device="cpu").to(layer.device, layer.dtype)

    x, weight, grad = random(*layer.input), random(*layer.weight), random(*layer.output)
    bias = random(layer.weight[0]) if layer.has_bias else None
    found = (
        [kernel.forward(x, weight, bias)]
        if needs is None
        else kernel.backward(grad, x, weight, needs)
    )

    x, weight = x.float().requires_grad_(), weight.float().requires_grad_()
    y = equation(x, weight, None if bias is None else bias.float(), layer.geometry, _ALPHA)
    true = [y] if needs is None else torch.autograd.grad((y * grad).sum(), (x, weight))
    for got, want, is_needed in zip(found, true, needs or [True], strict=True):
        if is_needed:
            error = ((got - want).abs().max() / want.abs().max().clamp(min=1)).item()  # type: ignore[operator]
            if not error < TOLERANCE[layer.dtype]:
                raise ArithmeticError(f"error {error:.2g} for {layer}")
