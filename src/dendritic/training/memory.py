"""How much memory a network keeps for its backward pass."""

from copy import deepcopy

import torch
from torch import Tensor, nn

from dendritic.config import Config, Precision
from dendritic.training.hardware import autocast


def kept_bytes(model: nn.Module, x: Tensor, precision: Precision) -> int:
    """The memory that a forward pass keeps for the backward pass."""
    storages = {}

    def keep(tensor: Tensor) -> None:
        storages[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage()

    with (
        torch.random.fork_rng([x.device] if x.is_cuda else []),
        torch.autograd.graph.saved_tensors_hooks(keep, torch.as_tensor),
        autocast(x.device, precision),
    ):
        deepcopy(model).train()(x)
    return sum(storage.nbytes() for storage in storages.values())


def activation_bytes(
    model: nn.Module, config: Config, device: torch.device, precision: Precision
) -> int:
    """What one pass will keep, scaled up from two and three images."""
    size, images = config.data.image_size, -(-config.train.batch_size // config.train.accumulate)
    two, three = (
        kept_bytes(model, torch.zeros(n, 3, size, size, device=device), precision) for n in (2, 3)
    )
    return two + (three - two) * (images - 2)
