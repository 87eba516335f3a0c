"""The shortened plain convolution is torch's convolution."""

from copy import deepcopy
from itertools import product

import pytest
import torch
from torch import nn

from dendritic.models.one_pixel import shorten_one_pixel_layers


@pytest.mark.parametrize(("groups", "filters"), [(1, 5), (4, 4), (2, 4), (4, 8)])
@pytest.mark.parametrize("options", [{}, {"bias": False}, {"padding_mode": "replicate"}])
def test_outputs_and_gradients_equal_torchs_on_every_tiny_map(groups, filters, options):
    torch.manual_seed(0)
    kernels, sizes = [(1, 1), (3, 3), (5, 3), (2, 2)], [(1, 1), (2, 2), (1, 2), (3, 2), (3, 3)]
    for kernel, size, stride, pad, gap in product(kernels, sizes, (1, 2, 3), (0, 1, 2), (1, 2)):
        plain = nn.Conv2d(4, filters, kernel, stride, pad, gap, groups, **options).double()
        short, x = deepcopy(plain), torch.randn(2, 4, *size).double().requires_grad_()
        shorten_one_pixel_layers(short)
        if any(n + 2 * pad <= gap * (k - 1) for n, k in zip(size, kernel, strict=True)):
            with pytest.raises(RuntimeError):
                short(x)
            continue
        ours, theirs = (
            (y := layer(x), *torch.autograd.grad(y.sin().sum(), (x, *layer.parameters())))
            for layer in (short, plain)
        )
        torch.testing.assert_close(ours, theirs)


@pytest.mark.parametrize("groups", [1, 4])
def test_one_pixel_needs_no_convolution_and_keeps_autocasts_type(groups, monkeypatch):
    layer, x = nn.Conv2d(4, 4, 3, 2, 1, groups=groups), torch.randn(2, 4, 2, 2)
    expected = layer(x)
    shorten_one_pixel_layers(layer)
    monkeypatch.delattr(nn.functional, "conv2d")
    with torch.autocast("cpu", torch.bfloat16):
        torch.testing.assert_close(layer(x), expected.bfloat16(), atol=0.02, rtol=0.02)
