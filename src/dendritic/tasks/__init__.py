"""What differs between classification and detection: batches, loss, prediction and score."""

import torch

from dendritic.config import Config
from dendritic.runs.format import Manifest
from dendritic.tasks.base import Task


def make_task(config: Config, manifest: Manifest, device: torch.device) -> Task:
    if manifest.task == "detection":
        from dendritic.tasks.detection import Detection

        return Detection(config, manifest, device)
    from dendritic.tasks.classification import Classification

    return Classification(config, manifest, device)
