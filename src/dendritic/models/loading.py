"""Putting a checkpoint into a network. Only the head may differ, and only for fine-tuning."""

import logging
import re
from collections.abc import Callable, Collection
from pathlib import Path

from torch import nn

from dendritic.errors import ONCE, DendriticError, counted
from dendritic.models.checkpoints import Tensors, read_checkpoint

log = logging.getLogger(__name__)
# `torch.compile` and DataParallel add these.
_WRAPPED = re.compile(r"(?:^|(?<=\.))(?:_orig_mod|module)\.")
_MORE_CLASSES = 1000


def load_whole(model: nn.Module, path: Path) -> None:
    advice = "train.epochs=0 keeps the head, so data.classes must list each of its outputs"
    _load(model, _under_own_names(model, path), path, (), advice)


def load_to_fine_tune(
    model: nn.Module, path: Path, rebuilt: Callable[[int], nn.Module], other_classes: bool
) -> None:
    """`rebuilt` gives the network with so many more classes, which shows where its head is."""
    own, tensors, fresh = model.state_dict(), _under_own_names(model, path), set()
    unfit = {key for key in own.keys() & tensors.keys() if own[key].shape != tensors[key].shape}
    if unfit or other_classes:
        wider = rebuilt(_MORE_CLASSES).state_dict()
        growth = {
            key: {b - a for a, b in zip(own[key].shape, wider[key].shape, strict=True)} - {0}
            for key in own
        }
        fresh = {key for key in own if growth[key] == {_MORE_CLASSES}}
        fresh |= {key for key in unfit if growth[key]}
    _load(model, tensors, path, fresh)
    head = f". The other {len(fresh)} are the head's, and start afresh" if fresh else ""
    loaded = counted(len(own) - len(fresh), "tensor")
    log.info("Loaded %s from %s%s.", loaded, path.name, head, extra=ONCE)


def _load(
    model: nn.Module, tensors: Tensors, path: Path, fresh: Collection[str], advice: str = ""
) -> None:
    own = model.state_dict()
    kept = {key: tensor for key, tensor in tensors.items() if key not in fresh}
    needed = [key for key in own if key not in fresh and not key.endswith("num_batches_tracked")]
    faults = {
        "missing": [key for key in needed if key not in kept],
        "unknown to it": [key for key in kept if key not in own],
        "of another shape": [
            f"{key} is {list(kept[key].shape)}, not {list(own[key].shape)}"
            for key in needed
            if key in kept and kept[key].shape != own[key].shape
        ],
    }
    if said := [f"{len(keys)} {what} ({keys[0]})" for what, keys in faults.items() if keys]:
        arch = read_checkpoint(path).arch
        only_shapes = len(said) == 1 and faults["of another shape"]
        hint = f". It holds {arch}" if arch else f". {advice}" if advice and only_shapes else ""
        raise DendriticError(f"{path} does not fit the model. Tensors: {'; '.join(said)}{hint}")
    model.load_state_dict(own | kept)


def _under_own_names(model: nn.Module, path: Path) -> Tensors:
    """Without the prefix that a wrapper, such as a Lightning module, gave every key."""
    own = {_WRAPPED.sub("", key): key for key in model.state_dict()}
    tensors = {_WRAPPED.sub("", key): t for key, t in read_checkpoint(path).tensors.items()}
    first = next(iter(own), "")
    prefixes = [key.removesuffix(first) for key in tensors if f".{key}".endswith(f".{first}")]
    matches = {prefix: sum(prefix + key in tensors for key in own) for prefix in prefixes}
    best = [prefix for prefix in prefixes if matches[prefix] == max(matches.values())]
    if len(best) > 1:
        raise DendriticError(
            f"{path} holds a network under each of {', '.join(map(repr, best))}. Save the one "
            "that you want by itself"
        )
    prefix = best[0] if best else ""
    inside = {key.removeprefix(prefix): t for key, t in tensors.items() if key.startswith(prefix)}
    return {own.get(key, key): tensor for key, tensor in inside.items()}
