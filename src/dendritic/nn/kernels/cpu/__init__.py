"""The CPU kernel. Each thread gates a few dozen windows at a time and multiplies them in cache."""

from collections.abc import Sequence

import torch
from torch import Tensor

from dendritic.nn.kernels.cpu import simd
from dendritic.nn.kernels.cpu.launch import Addresses, launch, thread_count
from dendritic.nn.kernels.cpu.plan import Plan, make_plan
from dendritic.nn.kernels.geometry import Gradients, Layer

_LAYOUT = torch.channels_last


class Convolution:
    def __init__(self, layer: Layer) -> None:
        self._layer = layer
        self._plans: dict[tuple[int, bool, bool], Plan] = {}
        self._widens = layer.dtype == torch.bfloat16 and not simd.NATIVE_BF16

    def forward(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        if self._widens:
            x, weight, bias = x.float(), weight.float(), None if bias is None else bias.float()
        plan, x = self._plan(x, False, False), x.contiguous(memory_format=_LAYOUT)
        weight, bias = _arranged(weight, plan), None if bias is None else bias.contiguous()
        y = torch.empty(self._layer.output, dtype=x.dtype, device=x.device, memory_format=_LAYOUT)
        addresses = Addresses(x.data_ptr(), weight.data_ptr(), _address(bias), y.data_ptr(), 0, 0)
        launch(plan, x.dtype, addresses, self._layer.alpha, backward=False)
        return y.bfloat16() if self._widens else y

    def backward(self, grad: Tensor, x: Tensor, weight: Tensor, needs: Sequence[bool]) -> Gradients:
        if self._widens:
            grad, x, weight = grad.float(), x.float(), weight.float()
        grad, x = grad.contiguous(memory_format=_LAYOUT), x.contiguous(memory_format=_LAYOUT)
        plan = self._plan(x, True, needs[0])
        arranged, s = _arranged(weight, plan), plan.layout
        grad_x, by_part = torch.empty_like(x) if needs[0] else None, None
        if needs[1]:
            dtype = torch.float32 if s.parts > 1 or s.depthwise else x.dtype
            by_part = x.new_empty((s.parts, arranged.numel()), dtype=dtype)
        addresses = Addresses(*map(_address, (x, arranged, None, grad, grad_x, by_part)))
        launch(plan, x.dtype, addresses, self._layer.alpha, backward=True)
        return grad_x, None if by_part is None else _weight_gradient(by_part, weight, plan)

    def _plan(self, x: Tensor, backward: bool, needs_x: bool) -> Plan:
        key = (thread_count(), backward, needs_x)
        if key not in self._plans:
            layer = self._layer
            sizes = (layer.input, layer.weight, layer.geometry, x.element_size())
            self._plans[key] = make_plan(*sizes, *key)
        return self._plans[key]


def _weight_gradient(by_part: Tensor, weight: Tensor, plan: Plan) -> Tensor:
    """Undoes `_arranged`. Taps that only see padding get zeros."""
    total = by_part.sum(0) if len(by_part) > 1 else by_part
    filters, channels, *kernel = weight[:, :, *plan.taps].shape if plan.taps else weight.shape
    if plan.layout.depthwise:
        live = total.view(*kernel, filters, channels).permute(2, 3, 0, 1)
    else:
        live = total.view(filters, *kernel, channels).permute(0, 3, 1, 2)
    if not plan.taps:
        return live
    whole = torch.zeros_like(weight)
    whole[:, :, *plan.taps] = live
    return whole


def _arranged(weight: Tensor, plan: Plan) -> Tensor:
    """The live taps in memory as (filter, tap, channel), or (tap, filter) if depthwise."""
    if plan.taps:
        weight = weight[:, :, plan.taps[0], plan.taps[1]]
    if plan.layout.depthwise:
        return weight.permute(2, 3, 0, 1).contiguous()
    return weight.contiguous(memory_format=torch.channels_last)


def _address(tensor: Tensor | None) -> int:
    return 0 if tensor is None else tensor.data_ptr()
