"""Dendritic convolutions and heads for PyTorch, and the experiments that test them."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from dendritic.api import evaluate, read_scores, train
    from dendritic.inference import load_run
    from dendritic.nn import (
        DendriticConv2d,
        DendriticHead,
        DenoisingConv2d,
        ShuntingConv2d,
        add_denoising,
        convert,
        shunt,
    )
    from dendritic.noise import add_noise

__version__ = "0.3.0"
__all__ = [
    "DendriticConv2d",
    "DendriticHead",
    "DenoisingConv2d",
    "ShuntingConv2d",
    "add_denoising",
    "add_noise",
    "convert",
    "evaluate",
    "load_run",
    "read_scores",
    "shunt",
    "train",
]

# Resolved on first use, so that reports and `--help` never pay for importing torch.
_HOMES = {
    "DendriticConv2d": "nn",
    "DendriticHead": "nn",
    "ShuntingConv2d": "nn",
    "DenoisingConv2d": "nn",
    "add_denoising": "nn",
    "convert": "nn",
    "shunt": "nn",
    "add_noise": "noise",
    "load_run": "inference",
    "evaluate": "api",
    "read_scores": "api",
    "train": "api",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'dendritic' has no attribute {name!r}")
    return getattr(import_module(f"dendritic.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
