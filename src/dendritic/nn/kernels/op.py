"""The layer as `torch.library` operators, for the compiler and for tools that watch operators."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils.flop_counter import register_flop_formula

from dendritic.nn import kernels
from dendritic.nn.kernels.equation import gradients
from dendritic.nn.kernels.geometry import Geometry

_LAYOUT = torch.channels_last
_LIBRARY = torch.library.Library("dendritic", "DEF")


def _operator(function: Any) -> Any:
    """Like `torch.library.custom_op`, whose first call spends seconds importing the compiler."""
    name, schema = function.__name__, torch.library.infer_schema(function, mutates_args=())
    _LIBRARY.define(name + schema, tags=[torch.Tag.pt2_compliant_tag])
    _LIBRARY.impl(name, function, "CompositeExplicitAutograd")
    return getattr(torch.ops.dendritic, name).default


def _blank_output(x: Tensor, weight: Tensor, geometry: Geometry) -> Tensor:
    geometry.check(x.shape, weight.shape)
    return _blank(x, (x.shape[0], weight.shape[0], *geometry.output_size(x.shape, weight.shape)))


def _blank_gradients(x: Tensor, weight: Tensor, needs: Sequence[bool]) -> tuple[Tensor, Tensor]:
    return (
        _blank(x, x.shape) if needs[0] else x.new_empty(0),
        _blank(x, weight.shape) if needs[1] else x.new_empty(0),
    )


def _blank(like: Tensor, shape: Sequence[int]) -> Tensor:
    return torch.empty(shape, dtype=like.dtype, device=like.device, memory_format=_LAYOUT)


@_operator
def conv2d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    groups: int,
    alpha: float,
) -> Tensor:
    geometry = _hashable(stride, padding, dilation, groups)
    y = kernels.route_for(x, weight, bias, geometry, alpha).forward(x, weight, bias)
    return _as_promised(y, _blank_output(x, weight, geometry))


@_operator
def conv2d_backward(
    grad: Tensor,
    x: Tensor,
    weight: Tensor,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    groups: int,
    alpha: float,
    needs: Sequence[bool],
) -> tuple[Tensor, Tensor]:
    route = kernels.route_for(x, weight, None, _hashable(stride, padding, dilation, groups), alpha)
    grad_x, grad_weight = route.backward(grad, x, weight, tuple(needs))
    blank_x, blank_weight = _blank_gradients(x, weight, needs)
    return (
        _as_promised(grad_x, blank_x) if needs[0] else blank_x,
        _as_promised(grad_weight, blank_weight) if needs[1] else blank_weight,
    )


def _as_promised(result: Any, blank: Tensor) -> Tensor:
    """The compiler relies on the type and strides that the fake operators give."""
    fits = (result.dtype, result.stride(), result.storage_offset()) == (
        blank.dtype,
        blank.stride(),
        0,
    )
    return result if fits else blank.copy_(result)


def _hashable(
    stride: Sequence[int], padding: Sequence[int], dilation: Sequence[int], groups: int
) -> Geometry:
    return Geometry(tuple(stride), tuple(padding), tuple(dilation), groups)


def _remember(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:2])
    ctx.geometry, ctx.alpha = Geometry(*inputs[3:7]), inputs[7]


def _differentiate(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    x, weight = ctx.saved_tensors
    needs = (*ctx.needs_input_grad, False)[:3]
    if torch.is_grad_enabled():  # a second derivative will follow
        grads = gradients(grad, x, weight, ctx.geometry, ctx.alpha)
    else:
        grads = conv2d_backward(grad, x, weight, *ctx.geometry, ctx.alpha, needs[:2])
    return (
        grads[0] if needs[0] else None,
        grads[1] if needs[1] else None,
        grad.sum((0, 2, 3)) if needs[2] else None,
        *[None] * 5,
    )


torch.library.register_fake(conv2d, lambda x, w, b, *rest: _blank_output(x, w, Geometry(*rest[:4])))
torch.library.register_fake(
    conv2d_backward, lambda grad, x, w, *rest: _blank_gradients(x, w, rest[-1])
)
torch.library.register_autograd(conv2d, _differentiate, setup_context=_remember)


@register_flop_formula(torch.ops.dendritic.conv2d)
def _forward_flops(x: Any, weight: Any, *_: Any, out_shape: Any) -> int:
    """As for a plain convolution: torch counts products alone, and the gate is not one."""
    return 2 * math.prod(out_shape) * math.prod(weight[1:])


@register_flop_formula(torch.ops.dendritic.conv2d_backward)
def _backward_flops(grad: Any, x: Any, weight: Any, *rest: Any, out_shape: Any) -> int:
    return 2 * math.prod(grad) * math.prod(weight[1:]) * sum(rest[-1])
