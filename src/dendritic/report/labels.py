"""Names for rows, and the sentences that say what a table is made of.

A name comes from the recipe, so a changed network never passes under a paper's model name.
"""

from collections.abc import Collection, Sequence
from typing import Any

from dendritic.report.records import DEMO_FORMATS, Board, Row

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
    "conv.layers": "all",
    "conv.window_sum": "channel",
    "conv.skip": [],
    "model.branches": 6,
    "model.features": 128,
    "model.initial_weights": None,
    "train.noise": [],
}
_PAPER_PROTOCOLS = {
    "cifar10": {"epochs": 200, "batch_size": 64, "optimizer": "sgd", "lr": 0.001, "image_size": 32},
    "voc2007": {
        "epochs": 300,
        "batch_size": 16,
        "optimizer": "adam",
        "lr": 0.001,
        "image_size": 640,
    },
    "retinopathy": {
        "epochs": 100,
        "batch_size": 32,
        "optimizer": "adam",
        "lr": 0.001,
        "image_size": 512,
    },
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
    keys = [key for key in _USUAL if s.get(key, _USUAL[key]) != _USUAL[key]]
    implied = [
        s["model.pretrained"] and "model.initial_weights",
        (s["conv.kind"], s.get("conv.layers")) == ("shunt", "stem") and "conv.layers",
    ]
    return {key: s[key] for key in keys if key not in implied} | row.treatment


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
        self._keys = [key for key in differing_keys(rows) if _USUAL.get(key, True)]
        self._has_settings = any(map(self.settings, rows))
        self.header = ["Model", "Layer", *["Settings"] * self._has_settings]

    def settings(self, row: Row) -> str:
        shown = {key: row.settings[key] for key in self._keys if key in row.settings} | unusual(row)
        return " ".join(f"{key}={typed(value)}" for key, value in shown.items())

    def cells(self, row: Row) -> list[str]:
        return [model_title(row), conv_title(row), *[self.settings(row)] * self._has_settings]

    def layer(self, row: Row) -> str:
        return f"{conv_title(row)} {self.settings(row)}".strip()

    def order(self, row: Row) -> tuple[Any, ...]:
        title, known = model_title(row), list(_MODELS.values())
        rank = known.index(title) if title in known else len(known)
        numbers = [row.settings.get(key) for key in ("conv.alpha", "model.branches")]
        training = [(k, v) for k, v in unusual(row).items() if k.startswith(("train", "eval"))]
        within = (not row.is_baseline, [number or 0 for number in numbers], self.settings(row))
        return rank, title, str(training), row.settings["train.epochs"], row.protocol, *within


def describe_data(board: Board) -> str:
    counts = board.data.images
    scored = counts.get(board.split, sum(counts.values()))
    sentence = f"Data: {board.data.name}, scored on {scored:,} images ({board.split} split)."
    if board.data.format in DEMO_FORMATS:
        sentence += " Demo data: these scores say nothing about either paper."
    if board.data.format == "retinopathy":
        sentence += " The DEN paper's own set has not been identified."
    return (
        sentence + " Partial data set: not comparable with published scores." * board.data.partial
    )


def describe_protocol(board: Board, rows: Sequence[Row]) -> str:
    def values(key: str) -> list[Any]:
        return sorted({row.settings[key] for row in rows if key in row.settings})

    def text(key: str) -> str:
        return " or ".join(map(str, values(key)))

    images = " or ".join(sorted({f"{row.manifest.data.images['train']:,}" for row in rows}))
    epochs = f"{text('train.epochs')} epoch{'s' * (values('train.epochs') != [1])}"
    sentence = (
        f"Protocol: {epochs} on {images} "
        f"images, {text('train.optimizer')} at lr {text('train.lr')}, batch "
        f"{text('train.batch_size')}, {text('data.image_size')} px, {text('train.precision')}"
    )
    sentence += f", α = {text('conv.alpha')}." if values("conv.alpha") else "."
    for name, paper in _PAPER_PROTOCOLS.get(board.data.format, {}).items():
        used = values(f"{'data' if name == 'image_size' else 'train'}.{name}")
        if name == "epochs" and used[0] < paper:
            sentence += f" Shorter than the paper's {paper} epochs."
        elif used != [paper]:
            sentence += f" The paper's {name.replace('_', ' ')} is {paper}."
    return sentence


def caption(board: Board, rows: Sequence[Row]) -> list[str]:
    seeds = ", ".join(map(str, sorted({seed for row in rows for seed in row.records})))
    scores = (s for row in rows for by_seed in row.scores.values() for s in by_seed.values())
    rules = [f"Metric: {rule}." for rule in sorted({score.rule for score in scores})]
    spread = "Cells are mean ± sample standard deviation over seeds." if "," in seeds else ""
    lines = [describe_data(board), describe_protocol(board, rows), *rules]
    return [*lines, f"Seed{'s' * (',' in seeds)}: {seeds}. {spread or 'One seed has no ±.'}"]
