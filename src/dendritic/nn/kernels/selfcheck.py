"""A fused kernel has to match the equation on this machine before it is trusted."""

import warnings
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from importlib import import_module
from typing import Any, NamedTuple

import torch

from dendritic.nn.kernels.equation import equation
from dendritic.nn.kernels.geometry import Geometry

# As a share of the largest value. TF32 keeps as many bits as float16.
_TOLERANCE = {torch.float32: 1e-2, torch.float16: 1e-2, torch.bfloat16: 5e-2}
_ALPHA = 0.2
failures: dict[str, str] = {}  # by path, why it is not used


class Layer(NamedTuple):
    weight: tuple[int, ...]
    geometry: tuple
    has_bias: bool


# One compiled function serves every layer on a CPU. These take each of its loops.
_CPU_LAYERS = (
    Layer((20, 18, 3, 3), ((1, 1), (1, 1), (1, 1), 1), True),
    Layer((8, 3, 3, 3), ((2, 2), (1, 1), (1, 1), 1), False),
    Layer((5, 19, 1, 1), ((1, 1), (0, 0), (1, 1), 1), False),
    Layer((19, 1, 5, 5), ((1, 1), (2, 2), (1, 1), 19), True),
)


def numba_is_trusted(dtype: torch.dtype) -> bool:
    if "numba" not in failures:
        _check_once("numba", _CPU_LAYERS, torch.device("cpu"), dtype)
    return "numba" not in failures


def triton_is_trusted(
    shape: tuple[int, ...],
    geometry: tuple,
    has_bias: bool,
    device: torch.device,
    dtype: torch.dtype,
) -> bool:
    """Checks each kind of layer once. After one failure, no layer uses Triton."""
    if "triton" not in failures:
        _check_once("triton", (Layer(shape, geometry, has_bias),), device, dtype)
    return "triton" not in failures


# What `torch.compiler.assume_constant_result` does, without its slow import of the compiler.
for _function in (numba_is_trusted, triton_is_trusted):
    vars(_function)["_dynamo_marked_constant"] = True


@cache
def _check_once(
    path: str, layers: tuple[Layer, ...], device: torch.device, dtype: torch.dtype
) -> None:
    def check() -> None:
        kernel = import_module(f"dendritic.nn.kernels.{'cpu' if path == 'numba' else 'cuda'}")
        for layer in layers:
            _compare(kernel, layer, device, dtype)

    # A thread of its own is outside the caller's autocast, inference mode and checkpointing.
    with ThreadPoolExecutor(1) as thread:
        error = thread.submit(check).exception()
    if isinstance(error, torch.OutOfMemoryError | MemoryError):
        raise error  # it says nothing about the kernel, and the next call checks again
    if error is not None:
        failures[path] = f"{type(error).__name__}: {error}"
        message = f"the {path} kernel failed its self-check, so DDC runs in plain torch"
        warnings.warn(f"{message} ({failures[path]})", RuntimeWarning, stacklevel=2)


def _compare(kernel: Any, layer: Layer, device: torch.device, dtype: torch.dtype) -> None:
    shape, geometry = layer.weight, Geometry(*layer.geometry)
    generator = torch.Generator().manual_seed(0)

    def random(*size: int) -> torch.Tensor:
        values = torch.randn(size, generator=generator, device="cpu").to(device, dtype)
        return values.contiguous(memory_format=torch.channels_last) if len(size) == 4 else values

    sides = [(shape[2 + a] - 1) * geometry.dilation[a] + 6 * geometry.stride[a] + a for a in (0, 1)]
    x, weight = random(2, shape[1] * geometry.groups, *sides), random(*shape)
    bias = random(shape[0]) if layer.has_bias else None
    grad = random(2, shape[0], *geometry.output_size(x.shape, shape))
    y, grad_x, grad_weight, alone = map(torch.empty_like, (grad, x, weight, weight))
    kernel.forward(x, weight, bias, y, geometry, _ALPHA)
    kernel.backward(grad, x, weight, grad_x, grad_weight, geometry, _ALPHA)
    kernel.backward(grad, x, weight, None, alone, geometry, _ALPHA)

    x, weight = x.float().requires_grad_(), weight.float().requires_grad_()
    true_y = equation(x, weight, None if bias is None else bias.float(), geometry, _ALPHA)
    true_x, true_weight = torch.autograd.grad((true_y * grad).sum(), (x, weight))
    pairs = [(y, true_y), (grad_x, true_x), (grad_weight, true_weight), (alone, true_weight)]
    for got, want in pairs:
        error = ((got - want).abs().max() / want.abs().max().clamp(min=1)).item()
        if not error < _TOLERANCE[dtype]:
            raise ArithmeticError(f"error {error:.2g} for weight {shape}, {geometry}, {dtype}")
