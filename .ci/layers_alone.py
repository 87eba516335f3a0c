"""Run with nothing but torch on the path."""

from importlib.util import find_spec

import torch

from dendritic import DendriticHead, add_denoising, convert, shunt

assert not any(map(find_spec, ("numba", "numpy", "pydantic", "hydra")))
layers = [torch.nn.Conv2d(3, 4, 3), torch.nn.Conv2d(4, 4, 3), torch.nn.Flatten()]
model = shunt(convert(torch.nn.Sequential(*layers, DendriticHead(4, 2))))
model(torch.randn(2, 3, 5, 5)).sum().backward()
assert all(parameter.grad is not None for parameter in model.parameters())
add_denoising(torch.nn.Sequential(torch.nn.Conv2d(3, 4, 3)))(torch.randn(1, 3, 96, 96))
print("The layers work with torch alone.")
