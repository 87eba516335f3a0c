"""Other libraries rebuild or merge convolutions, and would drop the gates without a word."""

import inspect
import sys
from collections.abc import Callable, Iterable
from functools import partial, wraps
from typing import Any

from torch import nn

# timm's `reparameterize_model` and ultralytics' `fuse` call these on each block that has one.
_MERGERS = ("reparameterize", "switch_to_deploy", "fuse", "fuse_convs")


def refuse_merging(model: nn.Module, gated: Iterable[str]) -> None:
    """A gate depends on its own layer's windows, so gated branches have no merged equal."""
    paths = [name.split(".") for name in gated]
    for name in {".".join(path[:depth]) for path in paths for depth in range(len(path))}:
        block = model.get_submodule(name)
        for method in _MERGERS:
            if _merges(type(block), method):
                vars(block)[method] = partial(_refuse, f"{type(block).__name__}.{method}()")


def _merges(block: type, method: str) -> bool:
    function = getattr(block, method, None)
    if not inspect.isfunction(function):
        return False
    if function.__module__.startswith("ultralytics.") and method == "fuse":
        return block.__name__ == "RepVGGDW"  # the others fold batch norm into the layer itself
    # One that needs arguments is part of a forward pass, as in a VAE.
    _, *parameters = inspect.signature(function).parameters.values()
    return all(parameter.default is not parameter.empty for parameter in parameters)


def _refuse(call: str, *args: Any, **kwargs: Any) -> None:
    raise RuntimeError(
        f"{call} would replace gated convolutions with plain ones. Use the model without merging "
        "it, or merge it first, then swap its layers and train that"
    )


def keep_gates_in_ultralytics_trainer(gate_copier: Callable[[nn.Module], Any]) -> None:
    """`YOLO.train` builds a new network, so have its trainer copy the gates onto that one.

    It does nothing unless the caller has imported ultralytics, or to a model with no gates.
    """
    owner: Any = getattr(sys.modules.get("ultralytics.engine.model"), "Model", None)
    if owner is None or hasattr(owner.train, "keeps_gates"):
        return
    original = owner.train

    @wraps(original)
    def train(self: Any, trainer: Any = None, **options: Any) -> Any:
        copy_gates: Any = gate_copier(self.model) if isinstance(self.model, nn.Module) else None
        if copy_gates is None:
            return original(self, trainer, **options)

        class GatedTrainer(trainer or self._smart_load("trainer")):  # type: ignore[misc]
            def get_model(self, *args: Any, **kwargs: Any) -> nn.Module:
                network = super().get_model(*args, **kwargs)
                copy_gates(network)
                return network

        return original(self, GatedTrainer, **options)

    vars(train)["keeps_gates"] = True
    owner.train = train
