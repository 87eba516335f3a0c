"""Weights as other people save them. No class or function that a file names is ever run."""

import zipfile
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from dendritic.cache import cache_dir, stamp
from dendritic.errors import DendriticError
from dendritic.models.weights import check_crc, load_tensors

Tensors = dict[str, Tensor]
_WRAPPERS = ("state_dict", "model_state_dict", "model", "net", "network", "weights", "module")
_CLASS_LISTS = ("classes", "class_names", "names")
_YOLO_RELEASE = "https://github.com/ultralytics/assets/releases/download/v8.3.0"


class Checkpoint(NamedTuple):
    tensors: Tensors
    classes: list[str] | None = None
    # These two are known for ultralytics' files.
    arch: str | None = None
    image_size: int | None = None

    @property
    def outputs(self) -> int:
        """The width of the last layer, in most networks."""
        layers = [t for key, t in self.tensors.items() if key.endswith("weight") and t.dim() > 1]
        return len(layers[-1]) if layers else 0


class _Inert:
    """Stands in for whatever a pickle names, and only keeps its attributes."""

    def __init__(self, *arguments: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        vars(self).update(state if isinstance(state, dict) else {})


def read_checkpoint(path: Path) -> Checkpoint:
    if not path.is_file():
        raise DendriticError(f"model.weights={path} is not a file")
    return _read(path.absolute(), stamp(path))


@lru_cache(maxsize=2)
def _read(path: Path, version: str) -> Checkpoint:
    with path.open("rb") as file:
        is_safetensors = file.read(9)[8:] == b"{"
    content = _safetensors(path) if is_safetensors else _unpickled(path)
    if isinstance(content, Mapping) and "train_args" in content:
        return _ultralytics(content)
    tensors = _unwrapped(content)
    if not tensors:
        keys = ", ".join(map(str, content)) if isinstance(content, Mapping) else "nothing"
        raise DendriticError(f"{path} has no state_dict under a usual name. It holds {keys}")
    lists = map(content.get, _CLASS_LISTS) if isinstance(content, Mapping) else ()
    return Checkpoint(tensors, next(filter(None, map(_class_names, lists)), None))


def _safetensors(path: Path) -> Tensors:
    from safetensors import SafetensorError
    from safetensors.torch import load

    try:
        return load(path.read_bytes())
    except SafetensorError as error:
        raise DendriticError(f"{path} is damaged: {error}") from error


def _unpickled(path: Path) -> Any:
    named: list[str] = []
    if zipfile.is_zipfile(path):
        check_crc(path)
        with suppress(Exception):  # then loading it says what is wrong
            named = torch.serialization.get_unsafe_globals_in_checkpoint(path)
    stand_ins: Any = [(type("Inert", (_Inert,), {}), name) for name in named]
    with torch.serialization.safe_globals(stand_ins):
        return load_tensors(path)


def _unwrapped(content: Any) -> Tensors:
    if isinstance(content, _Inert):
        return dict(_tensors_of(content))
    if not isinstance(content, Mapping):
        return {}
    for key in _WRAPPERS:
        if found := _unwrapped(content.get(key)):
            return found
    return {key: value for key, value in content.items() if isinstance(value, Tensor)}


def _tensors_of(module: Any, prefix: str = "") -> Iterator[tuple[str, Tensor]]:
    """The `state_dict` of a module that was pickled whole."""
    state = vars(module)
    for name, tensor in {**state.get("_parameters", {}), **state.get("_buffers", {})}.items():
        if tensor is not None and name not in state.get("_non_persistent_buffers_set", ()):
            yield prefix + name, tensor.detach()
    for name, child in state.get("_modules", {}).items():
        yield from _tensors_of(child, f"{prefix}{name}.") if child is not None else ()


def _ultralytics(content: Mapping[str, Any]) -> Checkpoint:
    model = content.get("ema") or content.get("model")  # the one that ultralytics would load
    state = vars(model) if isinstance(model, _Inert) else {}
    size = (content["train_args"] or {}).get("imgsz")
    return Checkpoint(
        _unwrapped(model),
        _class_names(state.get("names")),
        Path(str(state.get("yaml", {}).get("yaml_file") or "a YOLO model")).stem,
        max(size) if isinstance(size, list) else size,
    )


def _class_names(names: Any) -> list[str] | None:
    if isinstance(names, Mapping) and set(names) == set(range(len(names))):
        names = [names[number] for number in range(len(names))]
    if not isinstance(names, list | tuple) or not all(isinstance(name, str) for name in names):
        return None
    return list(names) or None


def released_yolo(arch: str) -> Path:
    """ultralytics' own weights, from COCO or for a classifier ImageNet."""
    name = f"{arch}u.pt" if arch.startswith("yolov5") else f"{arch}.pt"
    path = cache_dir("downloads") / name
    if not path.exists():
        try:
            torch.hub.download_url_to_file(f"{_YOLO_RELEASE}/{name}", str(path))
        except OSError as error:
            raise DendriticError(
                f"could not download {_YOLO_RELEASE}/{name} ({error}). Give a copy with "
                "model.weights=FILE"
            ) from error
    return path
