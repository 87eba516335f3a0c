"""Which networks exist, answered without importing the libraries that build them."""

import re
from functools import cache
from importlib.util import find_spec
from pathlib import Path

YOLO = re.compile(r"(yolo11|yolov8|yolov5(?!.-cls))([nsmlx])(-cls)?")
VGG = re.compile(r"vgg(11|13|16|19)(_bn)?")
OURS = re.compile("small_cnn")


@cache
def timm_names() -> list[str]:
    """Read from timm's source, since importing timm takes seconds and a typo should fail fast."""
    folder = Path(str(getattr(find_spec("timm"), "origin", ""))).parent / "models"
    source = "".join(path.read_text(encoding="utf-8") for path in folder.glob("*.py"))
    return sorted(re.findall(r"\n@register_model\s+def (\w+)\(", source))


def exists(source: str, arch: str) -> bool:
    if source == "timm":
        return arch.partition(".")[0] in timm_names()
    return bool(
        {"ultralytics": YOLO, "torchvision": VGG, "dendritic": OURS}[source].fullmatch(arch)
    )


def is_detector(source: str, arch: str) -> bool:
    return source == "ultralytics" and not arch.endswith("-cls")
