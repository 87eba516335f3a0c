"""From a config to a network. For one seed, every conv arm starts from the same weights."""

import random
from collections import OrderedDict
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from dendritic import own_code
from dendritic.config import Config, ModelConfig
from dendritic.errors import DendriticError
from dendritic.models import names
from dendritic.models.loading import load_to_fine_tune, load_whole
from dendritic.models.origin import (
    UNNORMALISED,
    Normalisation,
    create_timm,
    hub_settings,
    weights_file,
)
from dendritic.models.small import SmallCnn
from dendritic.models.weights import check_crc
from dendritic.nn import DendriticHead


def build_model(
    config: Config, classes: int, trained_layers: list[str] | None = None, fresh_head: bool = False
) -> tuple[nn.Module, list[str]]:
    """The network and the names of its swapped layers.

    With `trained_layers` it is rebuilt for a run's own weights: those layers are swapped, and no
    initial weights are loaded.
    """
    settings, arm, initialise = config.model, config.conv, trained_layers is None
    with torch.random.fork_rng(devices=[]):
        _seed(config)
        model = _network(config, classes, initialise)
        if initialise and (file := weights_file(settings)) and not config.train.epochs:
            load_whole(model, file)
        elif initialise and file:
            load_to_fine_tune(
                model, file, lambda more: _network(config, classes + more, False), fresh_head
            )
        try:
            layers = arm.select(model) if trained_layers is None else trained_layers
            arm.apply(model, layers)
        except ValueError as error:
            raise DendriticError(f"conv={arm.name} on model={settings.name}: {error}") from error
    return model, layers


def _seed(config: Config) -> None:
    """The user's files are imported first, since they may well seed at import themselves."""
    for target in config.own_code.values():
        own_code.load(target)
        random.seed(config.seed)
        np.random.seed(config.seed)
    torch.default_generator.manual_seed(config.seed)


def _network(config: Config, classes: int, initialise: bool) -> nn.Module:
    settings = config.model
    if settings.source == "timm":
        return _timm_classifier(settings, classes, config.data.image_size, initialise)
    if settings.source == "torchvision":
        return _small_vgg(str(settings.arch), classes)
    if settings.source == "dendritic":
        return SmallCnn(classes)
    if settings.source == "ultralytics":
        from dendritic.models import yolo

        return yolo.build(str(settings.arch), classes)
    return own_code.load(str(settings.target))(num_classes=classes, **settings.args)


def normalisation(config: Config) -> Normalisation:
    if not config.model.pretrained:
        return config.data.mean, config.data.std
    if config.model.source == "ultralytics":
        return UNNORMALISED
    settings = hub_settings(str(config.model.arch))
    return list(settings.mean), list(settings.std)


def _timm_classifier(settings: ModelConfig, classes: int, size: int, initialise: bool) -> nn.Module:
    arch = str(settings.arch)
    options: dict[str, Any] = {"pretrained": settings.pretrained and initialise}
    if options["pretrained"] and settings.weights:
        check_crc(Path(settings.weights))
        options["pretrained_cfg_overlay"] = {"file": settings.weights}
    if getattr(hub_settings(arch.partition(".")[0]), "fixed_input_size", False):
        options["img_size"] = size
    if settings.head == "native":
        return create_timm(arch, num_classes=classes, **options)
    backbone = create_timm(arch, num_classes=0, **options)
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
