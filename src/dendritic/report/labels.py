"""Names for rows.

A name comes from the recipe, so a changed network never passes under a paper's model name.
"""

from collections.abc import Collection, Sequence
from textwrap import wrap
from typing import Any

from dendritic.config import NOISE_NAMES
from dendritic.report.records import Row

NOISE_TITLES = {
    "clean": "Clean",
    "gaussian": "Gaussian",
    "poisson": "Poisson",
    "salt_pepper": "Salt & pepper",
    "speckle": "Speckle",
    "rayleigh": "Rayleigh",
    "gamma": "Gamma",
}
METRIC_TITLES = {
    "accuracy": "accuracy (%)",
    "precision": "precision (%)",
    "recall": "recall (%)",
    "f1": "F1 (%)",
    "auroc": "AUROC (%)",
    "map50": "mAP@0.5",
    "map50_95": "mAP@0.5:0.95",
}
_MODELS = {
    ("ultralytics", "yolo11n-cls"): "YOLOv11-cls",
    ("torchvision", "vgg16_bn"): "VGG16",
    ("timm", "efficientnet_b0"): "EfficientNet-B0",
    ("ultralytics", "yolo11n"): "YOLOv11",
    ("ultralytics", "yolov8n"): "YOLOv8",
    ("ultralytics", "yolov5n"): "YOLOv5",
    ("timm", "mobilenetv2_100"): "MobileNetV2",
    ("timm", "resnet50"): "ResNet50",
    ("timm", "densenet161"): "DenseNet161",
    ("timm", "wide_resnet50_2"): "Wide-ResNet50",
    ("timm", "resnet152"): "ResNet152",
    ("timm", "efficientnet_b2"): "EfficientNet-B2",
}
_LAYERS = {"conv": "Conv", "ddc": "DDC", "shunt": "Shunting"}
# Already said by the model's or the layer's name.
_NAMED = {"model.source", "model.arch", "model.head", "model.pretrained", "conv.kind"}
# Shown whenever they have another value, even if every row agrees.
_USUAL = {
    "conv.window_sum": "channel",
    "conv.skip": [],
    "model.branches": 6,
    "model.features": 128,
    "model.initial_weights": None,
    "train.noise": [],
}


def model_title(row: Row) -> str:
    s = row.settings
    if s["model.source"] == "custom":
        return f"{row.manifest.config['model']['name']} (own)"
    title = _MODELS.get((s["model.source"], s["model.arch"]), f"{s['model.arch']}")
    title += " (torchvision)" if s["model.source"] == "torchvision" and title != "VGG16" else ""
    if s["model.head"] != "native":
        is_den = (title, s["model.head"]) == ("EfficientNet-B0", "dendritic")
        title = "DEN" if is_den else f"{title} + {s['model.head']} head"
    return title + ", pretrained" * s["model.pretrained"]


def conv_title(row: Row) -> str:
    own = f"{row.manifest.config['conv']['name']} (own)"
    return _LAYERS.get(row.settings["conv.kind"], own)


def differing_keys(rows: Sequence[Row], named: Collection[str] = _NAMED) -> list[str]:
    values: dict[str, set[str]] = {}
    for row in rows:
        for key, value in row.settings.items():
            values.setdefault(key, set()).add(str(value))
    return [key for key in values if len(values[key]) > 1 and key not in named]


def unusual(row: Row) -> dict[str, Any]:
    s = row.settings
    usual = _USUAL | {"conv.layers": "stem" if s["conv.kind"] == "shunt" else "all"}
    keys = [key for key in usual if s.get(key, usual[key]) != usual[key]]
    hub = s["model.pretrained"] and "model.initial_weights"
    return {key: s[key] for key in keys if key != hub} | row.treatment


def controls(row: Row) -> dict[str, Any]:
    return {key: value for key, value in unusual(row).items() if key.startswith(("train", "eval"))}


def typed(value: Any) -> str:
    """As on the command line."""
    if isinstance(value, list):
        return f"[{','.join(map(typed, value))}]"
    return (
        str(value).lower() if isinstance(value, bool) else "null" if value is None else str(value)
    )


class Labeller:
    """Tells the rows of one table apart by whichever keys differ between them."""

    def __init__(self, rows: Sequence[Row]) -> None:
        self._keys = [
            key for key in differing_keys(rows, {*_NAMED, "conv.layers"}) if _USUAL.get(key, True)
        ]
        self._has_settings = any(map(self.settings, rows))
        self.header = ["Model", "Layer", *["Settings"] * self._has_settings]

    def shown(self, row: Row) -> list[str]:
        shown = {key: row.settings[key] for key in self._keys if key in row.settings} | unusual(row)
        if len(shown.get("train.noise", ())) == len(NOISE_NAMES):
            shown["train.noise"] = "all"
        return [f"{key}={typed(value)}" for key, value in shown.items()]

    def settings(self, row: Row) -> str:
        return " ".join(self.shown(row))

    def cells(self, row: Row) -> list[str]:
        return [model_title(row), conv_title(row), *[self.settings(row)] * self._has_settings]

    def layer(self, row: Row) -> str:
        return f"{conv_title(row)} {self.settings(row)}".strip()

    def panels(self, rows: Sequence[Row]) -> dict[str, dict[str, Row]]:
        """A figure's rows by title and label. What a panel's rows share goes in its title."""
        groups: dict[tuple[str, str], list[Row]] = {}
        for row in rows:
            groups.setdefault((model_title(row), str(controls(row))), []).append(row)
        panels = {}
        for (model, _), members in groups.items():
            shown = [self.shown(row) for row in members]
            shared = [w for w in shown[0] if all(w in s for s in shown) and w[:5] != "conv."]
            panels["\n".join([model, *wrap(" ".join(shared), 42)])] = {
                " ".join([conv_title(row), *(w for w in words if w not in shared)]): row
                for row, words in zip(members, shown, strict=True)
            }
        return panels

    def order(self, row: Row) -> tuple[Any, ...]:
        title, known = model_title(row), list(_MODELS.values())
        rank = known.index(title) if title in known else len(known)
        numbers = [row.settings.get(key) for key in ("conv.beta", "conv.alpha", "model.branches")]
        within = (not row.is_baseline, [number or 0 for number in numbers], self.settings(row))
        control = (len(controls(row)), str(controls(row)))
        return rank, title, control, row.settings["train.epochs"], row.protocol, *within
