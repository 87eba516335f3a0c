"""Where a job's starting weights come from, and what they expect of the data."""

from functools import lru_cache
from hashlib import sha256
from pathlib import Path
from typing import Any, NamedTuple

from dendritic.config import ModelConfig
from dendritic.errors import DendriticError
from dendritic.files import file_digest
from dendritic.runs.folder import Run
from dendritic.runs.lineage import parent_run

Normalisation = tuple[list[float], list[float]]
UNNORMALISED: Normalisation = ([0.0] * 3, [1.0] * 3)


class Origin(NamedTuple):
    digest: str | None = None
    classes: list[str] | None = None  # in the order of the outputs
    outputs: int | None = None
    normalisation: Normalisation | None = None
    image_size: int | None = None
    parent: Run | None = None


def weights_file(model: ModelConfig) -> Path | None:
    """The file that we load ourselves. timm loads its hub's weights, and any local copy of them."""
    if model.pretrained and model.source == "timm":
        return None
    if model.pretrained and not model.weights:
        from dendritic.models.checkpoints import released_yolo

        return released_yolo(str(model.arch))
    return Path(model.weights) if model.weights else None


def origin_of(model: ModelConfig, runs_dir: str) -> Origin:
    if model.weights and not Path(model.weights).is_file():
        hint = ". * works on the command line and in a row" if "*" in model.weights else ""
        raise DendriticError(f"model.weights={model.weights} is not a file{hint}")
    if model.pretrained and model.source == "timm":
        return _of_the_hub(model)
    if (file := weights_file(model)) is None:
        return Origin()
    if parent := parent_run(str(file), runs_dir):
        known = parent.manifest()
        size, classes = known.recipe["data"]["image_size"], known.classes
        return Origin(file_digest(file), classes, len(classes), known.normalisation, size, parent)
    from dendritic.models.checkpoints import read_checkpoint

    found = read_checkpoint(file)
    normalisation = UNNORMALISED if found.arch else None
    return Origin(file_digest(file), found.classes, found.outputs, normalisation, found.image_size)


def _of_the_hub(model: ModelConfig) -> Origin:
    settings = hub_settings(str(model.arch))
    digest = file_digest(Path(model.weights)) if model.weights else _hub_digest(str(model.arch))
    classes = settings.label_names or imagenet_ids(settings.num_classes)
    normalisation = list(settings.mean), list(settings.std)
    return Origin(digest, classes, settings.num_classes, normalisation, settings.input_size[-1])


def hub_settings(arch: str) -> Any:
    from timm.models import get_pretrained_cfg

    return get_pretrained_cfg(arch)


def imagenet_ids(outputs: int) -> list[str] | None:
    """Those of the ImageNet release with this many classes."""
    from timm.data import ImageNetInfo, infer_imagenet_subset

    subset = infer_imagenet_subset({"num_classes": outputs})
    return ImageNetInfo(subset).label_names() if subset else None


@lru_cache
def _hub_digest(arch: str) -> str:
    total = sha256()
    for tensor in create_timm(arch, pretrained=True, num_classes=0).state_dict().values():
        total.update(tensor.numpy().tobytes())
    return total.hexdigest()[:16]


def create_timm(arch: str, **options: Any) -> Any:
    import timm

    try:
        return timm.create_model(arch, **options)
    except Exception as error:  # the hub client's errors share no base class
        if not options["pretrained"]:
            raise
        raise DendriticError(
            f"could not load pretrained weights for {arch}: {str(error).splitlines()[0]}. Without "
            "a network, add model.weights=FILE with a copy of the hub's model.safetensors"
        ) from error
