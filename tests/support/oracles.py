"""Independent transcriptions of the papers' equations."""

import torch
from torch.nn import functional as F


def unfold_ddc(layer, x, window_sum="channel"):
    """y = Σ w·x·(1 + α·S) + b through `unfold`, in float64."""
    mode = "constant" if layer.padding_mode == "zeros" else layer.padding_mode
    x = F.pad(x.double(), layer._reversed_padding_repeated_twice, mode=mode)
    size = F.conv2d(x, layer.weight.double(), None, layer.stride, 0, layer.dilation, layer.groups)
    taps = layer.kernel_size[0] * layer.kernel_size[1]
    windows = F.unfold(x, layer.kernel_size, layer.dilation, 0, layer.stride)
    windows = windows.view(len(x), layer.groups, -1, taps, windows.shape[-1])
    sums = windows.sum(3 if window_sum == "channel" else (2, 3), keepdim=True)
    weight = layer.weight.double().reshape(layer.groups, -1, windows.shape[2], taps)
    y = torch.einsum("ngctp,goct->ngop", windows * (1 + layer.alpha * sums), weight)
    y = y.reshape(size.shape)
    return y if layer.bias is None else y + layer.bias.double()[:, None, None]


def assert_matches_unfold(layer, x, tolerance=2e-5, run=None):
    """The output and every gradient, relative to each one's largest value."""
    inputs = [t for t in (x, *layer.parameters()) if t.requires_grad]
    ours, expected = (layer if run is None else run)(x), unfold_ddc(layer, x, layer.window_sum)
    grad = torch.randn_like(ours)
    pairs = zip(
        (ours, *torch.autograd.grad(ours, inputs, grad)),
        (expected, *torch.autograd.grad(expected, inputs, grad.double())),
        strict=True,
    )
    for got, want in pairs:
        limit = tolerance * max(want.abs().max().item(), 1)
        torch.testing.assert_close(got.double(), want.double(), rtol=0, atol=limit)
