"""Names for rows.

A name comes from the recipe, so a changed network never passes under a paper's model name.
"""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import PurePath
from typing import Any

from dendritic.errors import counted
from dendritic.noise import NOISES
from dendritic.report.boards import Row
from dendritic.report.records import typed
from dendritic.report.study import Study

METRIC_TITLES = {
    "accuracy": "accuracy (%)",
    "balanced_accuracy": "balanced accuracy (%)",
    "precision": "precision (%)",
    "recall": "recall (%)",
    "f1": "F1 (%)",
    "auroc": "AUROC (%)",
    "map50": "mAP@0.5",
    "map50_95": "mAP@0.5:0.95",
}
# Already said by the model's or the layer's name.
_NAMED = {"model.source", "model.arch", "model.head", "model.pretrained", "conv.kind"}
_NAMED |= {"model.class", "conv.class"}
# Shown whenever they have another value, even if every row agrees.
_USUAL = {"model.branches": 6, "model.features": 128, "model.initial_weights": None}
_USUAL |= {"conv.after_training": None}
_WORDS = {
    "train.lr": "learning rate {}",
    "train.precision": "{}",
    "train.optimizer": "{}",
    "data.image_size": "{} px",
    "model.branches": "M = {}",
    "conv.after_training": "added after training",
    "conv.layers": "in {} layers",
    "eval.positive": "positive class {}",
    "eval.adapt_bn": "batch norm adapted",
    "eval.denoise": "{} filter first",
    "noise.seed": "noise drawn with seed {}",
}


def model_title(row: Row, studies: Sequence[Study]) -> str:
    s = row.settings
    if s["model.source"] == "custom":
        return f"{row.manifest.names['model']} (own)"
    title = next(filter(None, (study.model_title(s) for study in studies)), None)
    if title is None:
        title = s["model.arch"] + (" (torchvision)" if s["model.source"] == "torchvision" else "")
        title += f" + {s['model.head']} head" if s["model.head"] != "native" else ""
    return f"{title} (pretrained)" if s["model.pretrained"] else title


def differing_keys(settings: Sequence[dict[str, Any]]) -> list[str]:
    values = defaultdict(set)
    for own in settings:
        for key, value in own.items():
            values[key].add(str(value))
    return [key for key in values if len(values[key]) > 1]


def unusual(row: Row) -> dict[str, Any]:
    s = row.settings
    usual = _USUAL | {f"conv.{key}": value for key, value in row.layer.usual.items()}
    if s["model.pretrained"] or not row.epochs:
        del usual["model.initial_weights"]
    return {key: s[key] for key in usual if s.get(key, usual[key]) != usual[key]} | row.controls


def in_words(row: Row, key: str) -> str:
    value, name = row.settings[key], key.partition(".")[2]
    if key.startswith("conv.") and name in row.layer.symbols:
        return f"{row.layer.symbols[name]} = {value}"
    if key == "train.epochs":
        return counted(value, "epoch") if value else "as given"
    if key == "train.noise":
        return f"trained on {'all six noises' if len(value) == len(NOISES) else ', '.join(value)}"
    if key == "data.content":
        return f"{row.manifest.data.images.get('train', 0):,} training images"
    if key == "model.initial_weights":
        file = PurePath(row.manifest.config["model"].get("weights") or "weights.pt")
        return f"from {'other weights' if file.name == 'weights.pt' else '/'.join(file.parts[-2:])}"
    if name == "code":
        return f"version {value[:4]}"
    phrase = _WORDS.get(key, name.rpartition(".")[2].replace("_", " ") + " {}")
    return phrase.format(typed(value).replace("_", " "))


class Labeller:
    """Tells the rows of one table apart by the keys that differ between a model's rows."""

    def __init__(self, rows: Sequence[Row], hidden: Sequence[str] = ()) -> None:
        by_model, by_layer = defaultdict(list), defaultdict(list)
        for row in rows:
            by_model[row.model].append(row.settings_without("conv.", "train.noise"))
            layer = {key: value for key, value in row.settings.items() if key.startswith("conv.")}
            by_layer[row.layer.title].append(layer)
        self._of_model = {model: differing_keys(own) for model, own in by_model.items()}
        self._of_layer = {title: differing_keys(own) for title, own in by_layer.items()}
        self._shared = ["train.epochs"] if len({row.epochs for row in rows}) > 1 else []
        self._hidden = {*_NAMED, *hidden}
        self._has_settings = any(map(self.keys, rows))
        self.header = ["Model", "Layer"] + (["Settings"] if self._has_settings else [])

    def keys(self, row: Row) -> list[str]:
        usual = {f"conv.{key}" for key in row.layer.usual if key in ("layers", "skip")}
        differing = [*self._of_layer[row.layer.title], *self._shared, *self._of_model[row.model]]
        keys = [key for key in differing if key in row.settings and key not in usual]
        return [key for key in dict.fromkeys([*keys, *unusual(row)]) if key not in self._hidden]

    def settings(self, row: Row) -> str:
        return " ".join(f"{key}={typed(row.settings[key])}" for key in self.keys(row))

    def cells(self, row: Row) -> list[str]:
        return [row.model, row.layer.title, self.settings(row)][: len(self.header)]

    def words(self, row: Row, without: Sequence[str] = ()) -> list[str]:
        return [in_words(row, key) for key in self.keys(row) if key not in without]


def order(row: Row) -> tuple[Any, ...]:
    """By model, with the longest training first, the controls after, and the baseline on top."""
    numbers = [value for value in row.settings.values() if type(value) in (int, float)]
    controls = (len(row.controls), str(row.controls))
    layer = (not row.layer.is_baseline, row.layer.title, len(unusual(row)), numbers)
    return row.model.casefold(), -row.epochs, controls, row.protocol, layer
