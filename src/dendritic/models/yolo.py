"""ultralytics' networks, imported so that it installs, sends and changes nothing.

Import this module before any other part of ultralytics.
"""

import os
from pathlib import Path
from typing import Any

import torch
import yaml
from PIL import Image
from torch import nn

from dendritic.cache import cache_dir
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
    from ultralytics.nn.tasks import ClassificationModel, DetectionModel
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
