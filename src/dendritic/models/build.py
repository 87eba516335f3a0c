"""From a config to a network. For one seed, every conv arm starts from the same weights."""

from collections import OrderedDict
from functools import lru_cache
from hashlib import sha256
from pathlib import Path
from typing import Any

import torch
from torch import nn

from dendritic.config import Config, ModelConfig
from dendritic.errors import DendriticError
from dendritic.files import file_digest
from dendritic.models import custom, names
from dendritic.models.weights import load_weights
from dendritic.nn import DendriticHead, convert, shunt
from dendritic.nn.swap import select_convolutions

Normalisation = tuple[list[float], list[float]]


def build_model(
    config: Config, classes: int, initialise: bool = True
) -> tuple[nn.Module, list[str]]:
    """The network and the names of its swapped layers. `initialise` loads any initial weights."""
    settings, conv = config.model, config.conv
    with torch.random.fork_rng(devices=[]):
        custom.prepare(config)
        torch.default_generator.manual_seed(config.seed)
        if settings.source == "timm":
            model = _timm_classifier(settings, classes, config.data.image_size, initialise)
        elif settings.source == "torchvision":
            model = _small_vgg(str(settings.arch), classes)
        elif settings.source == "ultralytics":
            from dendritic.models import yolo

            model = yolo.build(str(settings.arch), classes)
        else:
            model = custom.build_model(settings, classes)
        if initialise and settings.weights and not settings.pretrained:
            load_weights(model, Path(settings.weights))
        if conv.kind == "conv":
            return model, []
        try:
            layers = select_convolutions(model, conv.layers, conv.skip)
            if conv.kind == "ddc":
                convert(model, conv.alpha, conv.layers, window_sum=conv.window_sum, skip=conv.skip)
            elif conv.kind == "shunt":
                shunt(model, conv.beta, conv.layers, skip=conv.skip)
            else:
                custom.replace_convolutions(model, layers, conv)
        except ValueError as error:
            raise DendriticError(f"conv={conv.name} on model={settings.name}: {error}") from error
    return model, list(layers)


def normalisation(config: Config) -> Normalisation:
    if not config.model.pretrained:
        return config.data.mean, config.data.std
    from timm.models import get_pretrained_cfg

    settings: Any = get_pretrained_cfg(str(config.model.arch))
    return list(settings.mean), list(settings.std)


def initial_weights_digest(settings: ModelConfig) -> str | None:
    if settings.weights:
        if not Path(settings.weights).is_file():
            raise DendriticError(f"model.weights={settings.weights} is not a file")
        return file_digest(Path(settings.weights))
    return _hub_digest(str(settings.arch)) if settings.pretrained else None


@lru_cache
def _hub_digest(arch: str) -> str:
    total = sha256()
    for tensor in _create(arch, pretrained=True, num_classes=0).state_dict().values():
        total.update(tensor.numpy().tobytes())
    return total.hexdigest()[:16]


def _create(arch: str, **options: Any) -> Any:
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


def _timm_classifier(settings: ModelConfig, classes: int, size: int, initialise: bool) -> nn.Module:
    from timm.models import get_pretrained_cfg

    arch = str(settings.arch)
    options: dict[str, Any] = {"pretrained": settings.pretrained and initialise}
    if options["pretrained"] and settings.weights:
        options["pretrained_cfg_overlay"] = {"file": settings.weights}
    if getattr(get_pretrained_cfg(arch.partition(".")[0]), "fixed_input_size", False):
        options["img_size"] = size
    if settings.head == "native":
        return _create(arch, num_classes=classes, **options)
    backbone = _create(arch, num_classes=0, **options)
    mapping = nn.Linear(backbone.head_hidden_size or backbone.num_features, settings.features)
    head: nn.Module = (
        DendriticHead(settings.features, classes, settings.branches)
        if settings.head == "dendritic"
        else nn.Linear(settings.features, classes)
    )
    return nn.Sequential(OrderedDict(backbone=backbone, mapping=mapping, head=head))


def _small_vgg(arch: str, classes: int) -> nn.Module:
    """torchvision's convolutions, with one linear layer for its 120-million-parameter head."""
    from torchvision.models import vgg

    depth, batch_norm = names.VGG.findall(arch)[0]
    layout = vgg.cfgs[{"11": "A", "13": "B", "16": "D", "19": "E"}[depth]]
    features = vgg.make_layers(layout, batch_norm=bool(batch_norm))
    for layer in features:
        if isinstance(layer, nn.Conv2d) and layer.bias is not None:
            nn.init.kaiming_normal_(layer.weight, mode="fan_out", nonlinearity="relu")
            nn.init.zeros_(layer.bias)
    pool = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten())
    return nn.Sequential(OrderedDict(features=features, pool=pool, head=nn.Linear(512, classes)))
