"""What DEN's networks need for a batch of 32 at 512 px in bfloat16, counted from their tensors.

The sum is the activations kept for the backward pass, the weights, their gradients and Adam's two
moments. A GPU's workspaces and the block being recomputed come on top.
"""

import torch
from common import configured
from tabulate import tabulate

from dendritic.models.build import build_model
from dendritic.training.memory import activation_bytes

MODELS = (
    "den mobilenet_v2 resnet50 densenet161 wide_resnet50 resnet152 efficientnet_b0 efficientnet_b2"
)


def main() -> None:
    rows = []
    for name in MODELS.split():
        config = configured(f"model={name}", "data=retinopathy")
        model = build_model(config, 2)[0].to(memory_format=torch.channels_last)
        state, row = 4 * sum(parameter.nbytes for parameter in model.parameters()), [name]
        for checkpointing in (False, True):
            getattr(model, "backbone", model).set_grad_checkpointing(checkpointing)
            row.append(
                (state + activation_bytes(model, config, torch.device("cpu"), "bf16")) / 2**30
            )
        rows.append(row)
    print(tabulate(rows, ("Model", "GiB", "GiB with checkpointing"), "pipe", floatfmt=".1f"))


if __name__ == "__main__":
    main()
