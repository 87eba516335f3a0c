"""From one job's composed settings to a checked `Config`."""

from collections.abc import Collection
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from dendritic import own_code
from dendritic.arms import Arm
from dendritic.conf_files import Settings
from dendritic.config import FORMATS, Config
from dendritic.errors import DendriticError, choices_hint
from dendritic.models import lent, names
from dendritic.models.origin import origin_of
from dendritic.models.restore import names_code, recorded_settings
from dendritic.runs.folder import Run
from dendritic.runs.identity import model_recipe
from dendritic.runs.lineage import parent_run
from dendritic.suites import Suite

_SPLIT_KEYS = ["split", "split_seed", "test_fraction", "val_fraction", "limit", "copies"]
_SPLIT_KEYS += ["group_column", "split_column", "id_column", "label_column"]
_SAYS_NOTHING = ("data", "dataset", "labels", "classes", "obj", "train", "test", "annotations")


def settle(values: Settings, given: Collection[str] = ()) -> tuple[Config, dict[str, str]]:
    """Also returns the keys that were set but have no effect on this job, and why."""
    values = dict(values)
    idle: dict[str, str] = {}
    if isinstance(values.get("conv"), dict):
        values["conv"] = _layer_settings(values)
    for group, base in (("conv", Arm), ("noise", Suite)):
        if isinstance(section := values.get(group), dict):
            kind = str(section.get("kind"))
            fields = own_code.find_kind(base, kind, f"{group}.kind").model_fields  # type: ignore[attr-defined]
            values[group] = {key: section[key] for key in section if key in fields}
            reason = f"{group}={section.get('name', kind)} has no such setting"
            idle |= {f"{group}.{key}": reason for key in section if key not in fields}
    config = validate(values)
    if not config.run:
        config = _as_the_weights_expect(config, given)
    if "data.name" not in given and (not config.run or "data.root" in given):
        config = _named_after_its_folder(config)
    return config, idle | config.idle_keys()


def _as_the_weights_expect(config: Config, given: Collection[str]) -> Config:
    """Untouched weights are scored at their own size and normalisation, and once."""
    if config.train.epochs:
        return config
    origin, values = origin_of(config.model, config.runs_dir), config.model_dump()
    own: Settings = dict(zip(("mean", "std"), origin.normalisation or (), strict=False))
    own |= {"image_size": origin.image_size} if origin.image_size else {}
    own |= _splits_of(origin.parent, config) if origin.parent else {}
    values["data"] |= {key: value for key, value in own.items() if f"data.{key}" not in given}
    values["seed"] = origin.parent.manifest().recipe["seed"] if origin.parent else 0
    return validate(values)


def _splits_of(parent: Run, config: Config) -> Settings:
    """On the data that trained a run, its weights are scored on that run's own splits."""
    theirs, ours = recorded_settings(parent.manifest())["data"], config.data
    roots = {root and Path(root).expanduser().resolve() for root in (theirs["root"], ours.root)}
    is_its_data = theirs["format"] == ours.format and len(roots) == 1
    return {key: theirs[key] for key in _SPLIT_KEYS if is_its_data}


def _named_after_its_folder(config: Config) -> Config:
    data = config.data
    if FORMATS[data.format].source != "own" or (data.name != data.format and not config.run):
        return config
    root = Path(str(data.root)).expanduser().resolve()
    name = root.name.partition(".")[0] if root.is_file() else root.name
    if root.is_file() and name.casefold() in _SAYS_NOTHING:
        name = root.parent.name
    readable = name.encode(errors="replace").decode() or data.name
    return config.model_copy(update={"data": data.model_copy(update={"name": readable})})


def _layer_settings(values: Settings) -> Settings:
    """What was chosen, then the run that the weights are from, then the data's protocol."""
    chosen = {key: value for key, value in values["conv"].items() if value is not None}
    model, data = values.get("model") or {}, values.get("data") or {}
    inherited: Settings = {}
    if parent := parent_run(model.get("weights"), str(values.get("runs_dir"))):
        inherited = recorded_settings(parent.manifest())["conv"]
        if names_code(inherited):
            if "kind" not in chosen:
                raise DendriticError(
                    f"{parent.folder} used its owner's own layer. Name it with conv=FILE.yaml, or "
                    "choose another conv"
                )
            inherited = {}
    kind = chosen.get("kind") or ("custom" if "target" in chosen else inherited.get("kind", "conv"))
    if inherited.get("kind") != kind:
        inherited = {}
    if not model.get("pretrained") and not model.get("weights"):
        fields = own_code.find_kind(Arm, kind, "conv.kind").model_fields
        protocol = {} if own_code.is_own(kind) else data.get("conv_defaults") or {}
        inherited = {key: value for key, value in protocol.items() if key in fields}
    return {"name": kind.rpartition(":")[2], "kind": kind} | inherited | chosen


def validate(values: Settings) -> Config:
    try:
        config = Config.model_validate(values)
    except ValidationError as error:
        raise DendriticError("\n".join(map(_describe, error.errors()))) from error
    model = config.model
    if model.source != "custom" and not names.exists(model.source, str(model.arch)):
        raise DendriticError(f"model.arch={model.arch} is not a network that {model.source} has")
    is_lent = model.target == lent.TARGET
    if not is_lent and names.is_detector(model.source, str(model.arch)) != (
        config.task == "detection"
    ):
        raise DendriticError(
            f"model={model.name} cannot do {config.task}. Detectors are yolo11n, yolov8n, yolov5n "
            "and their other sizes; every other model is a classifier"
        )
    model_recipe(model), config.conv.identity()  # both fail if the user's own file is missing
    return config


def all_keys(section: type[BaseModel] = Config, prefix: str = "") -> list[str]:
    """Those of the schema, and of every built-in layer and suite."""
    keys = []
    for name, field in section.model_fields.items():
        kind: Any = field.annotation
        if not (isinstance(kind, type) and issubclass(kind, BaseModel)):
            keys.append(prefix + name)
            continue
        for variant in own_code.built_in(kind).values() if kind in (Arm, Suite) else [kind]:
            keys += all_keys(variant, f"{prefix}{name}.")
    return list(dict.fromkeys(keys))


def unknown_key(key: str) -> DendriticError:
    parent = key.rpartition(".")[0]
    homes = [known for known in all_keys() if known.endswith(f".{key}")]
    if homes:
        return DendriticError(f"unknown key {key}. Did you mean {' or '.join(homes)}?")
    prefix, depth = f"{parent}." if parent else "", key.count(".") + 1
    siblings = [".".join(k.split(".")[:depth]) for k in all_keys() if k.startswith(prefix)]
    choices = dict.fromkeys(siblings if parent else [*siblings, "experiment", "row"])
    return DendriticError(f"unknown key {key}. {choices_hint(key, choices)}")


def unknown_option(group: str, option: str, options: list[str]) -> DendriticError:
    hint = choices_hint(option, options)
    if group == "model":
        similar = ", ".join(get_close_matches(option, names.timm_names()))
        hint += f", another YOLO size, any timm name{similar and f' (such as {similar})'}"
    return DendriticError(f"{group}={option} does not exist. {hint}, or your own FILE.yaml")


def _describe(problem: Any) -> str:
    key = ".".join(part for part in problem["loc"] if isinstance(part, str))
    if problem["type"] == "value_error":
        return str(problem["ctx"]["error"])
    if problem["type"] == "extra_forbidden":
        return str(unknown_key(key))
    if problem["type"] == "missing":
        return f"{key} is not set"
    if problem["type"] == "string_unicode":
        return f"{key}={problem['input']!r} is not UTF-8. Rename the file or folder"
    return f"{key}={problem['input']!r}: {problem['msg']}"
