"""A trained run's config, for rebuilding its network. Code never comes from the run folder."""

from pathlib import Path
from typing import Any

import yaml
from omegaconf import OmegaConf
from pydantic import ValidationError

from dendritic.config import Config
from dendritic.errors import DendriticError
from dendritic.models import names
from dendritic.runs.folder import Manifest
from dendritic.runs.identity import conv_recipe, model_recipe


def read_own_file(group: str, path: Path) -> dict[str, Any]:
    """A user's YAML file for the `model` or `conv` group. Its `target` is relative to it."""
    path = path.expanduser()
    try:
        node = OmegaConf.to_container(OmegaConf.create(path.read_text(encoding="utf-8-sig")))
    except (yaml.YAMLError, ValueError) as error:
        raise DendriticError(f"{path} is not valid UTF-8 YAML: {error}") from error
    if not isinstance(node, dict) or not node:
        raise DendriticError(f"{path} must hold keys such as `target: net.py:Net`")
    section = {str(key): node[key] for key in node} | {"name": str(node.get("name", path.stem))}
    if isinstance(section.get("target"), str):
        section |= {"target": str(path.parent / section["target"])}
        section |= {"source": "custom"} if group == "model" else {"kind": "custom"}
    return section


def restored_config(manifest: Manifest, own: dict[str, dict[str, Any]]) -> Config:
    """`own` holds the caller's `model` and `conv` sections, which a run with own code needs."""
    if manifest.status != "trained":
        raise DendriticError(f"run {manifest.hash} is not trained: its status is {manifest.status}")
    try:
        saved = Config.model_validate(manifest.config)
        sections = {group: manifest.config[group] | own[group] for group in own}
        config = Config.model_validate(manifest.config | sections)
    except ValidationError as error:
        raise DendriticError(f"the config of run {manifest.hash} is not valid: {error}") from error
    for group, custom in (("model", saved.model.source), ("conv", saved.conv.kind)):
        if custom == "custom" and not own.get(group, {}).get("target"):
            raise DendriticError(
                f"this run used its owner's own {group}, and a run folder is never trusted to name "
                f"code. Give the YAML file as {group}=FILE.yaml"
            )
    model = config.model
    if model.source != "custom" and not names.exists(model.source, str(model.arch)):
        raise DendriticError(f"{model.source} has no network called {model.arch}")
    for group, recipe in (("model", model_recipe(model)), ("conv", conv_recipe(config.conv))):
        if changed := [k for k, v in recipe.items() if manifest.recipe.get(group, {}).get(k) != v]:
            raise DendriticError(f"this {group} is not the run's: its {', '.join(changed)} differs")
    return config
