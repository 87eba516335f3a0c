"""ultralytics' networks, imported so that it installs, sends and changes nothing.

Import this module before any other part of ultralytics.
"""

import os
from copy import deepcopy
from pathlib import Path
from typing import Any

import torch
import yaml
from PIL import Image
from torch import nn

from dendritic.cache import cache_dir
from dendritic.errors import DendriticError
from dendritic.models import names

_before = dict(os.environ), Image.open, torch.save
os.environ.update(
    YOLO_AUTOINSTALL="false",
    YOLO_OFFLINE="true",
    YOLO_VERBOSE="false",
    YOLO_CONFIG_DIR=str(cache_dir("ultralytics")),
)
try:
    import ultralytics
    from ultralytics.cfg import get_cfg
    from ultralytics.nn.tasks import BaseModel, ClassificationModel, DetectionModel
finally:
    # It sets OMP_NUM_THREADS=1 for our workers, and patches Pillow to install a package.
    os.environ.clear()
    os.environ.update(_before[0])
    Image.open, torch.save = _before[1:]


def build(arch: str, classes: int) -> nn.Module:
    family, scale, classifier = names.YOLO.findall(arch)[0]
    folder = Path(ultralytics.__file__).parent / "cfg" / "models" / family.removeprefix("yolo")
    # By name, ultralytics would prefer a file of that name in the working folder.
    spec = yaml.safe_load((folder / f"{family}{classifier}.yaml").read_bytes()) | {"scale": scale}
    if classifier:
        model = ClassificationModel(spec, nc=classes, verbose=False)
        model.register_forward_hook(_logits_only)
        return model
    detector: Any = DetectionModel(spec, nc=classes, verbose=False)
    detector.args = get_cfg()  # the loss reads its three weights here
    return detector


def _logits_only(model: nn.Module, inputs: Any, output: Any) -> Any:
    """In eval mode the classifier returns (probabilities, logits)."""
    return output[1] if isinstance(output, tuple) else output


def bare(model: Any) -> tuple[nn.Module, str, int]:
    """A copy of the network in a `YOLO` object or by itself, with its task and image size."""
    network = deepcopy(model if isinstance(model, BaseModel) else model.model)
    if type(network) not in (ClassificationModel, DetectionModel):
        raise DendriticError(f"{type(network).__name__} is neither a classifier nor a detector")
    settings = getattr(network, "args", {})
    size = (settings if isinstance(settings, dict) else vars(settings)).get("imgsz")
    if isinstance(network, DetectionModel):
        return network, "detection", size or 640
    network.register_forward_hook(_logits_only)
    return network, "classification", size or 224
