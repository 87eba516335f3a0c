"""Composes and checks every job of a sweep before any of them starts."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import hydra
from hydra.errors import HydraException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException
from pydantic import ValidationError

from dendritic.cli import overrides
from dendritic.cli.groups import CONF, GROUPS, resolve_option
from dendritic.config import Config
from dendritic.errors import DendriticError, choices_hint
from dendritic.models import names
from dendritic.runs.identity import conv_recipe, model_recipe

DEFAULT_SEEDS = ["0", "1", "2"]
OmegaConf.register_new_resolver("if", lambda test, yes, no: yes if test else no, replace=True)


class JobSpec(NamedTuple):
    config: Config
    given: dict[str, str]  # the overrides that make this job, as the user would type them
    label: str

    @property
    def overrides(self) -> list[str]:
        return [f"{key}={value}" for key, value in self.given.items()]


@contextmanager
def hydra_session() -> Iterator[None]:
    with hydra.initialize_config_dir(str(CONF), job_name="dendritic", version_base="1.3"):
        yield


def hydra_overrides(given: Mapping[str, str]) -> list[str]:
    """`++` lets an unknown key through to the schema, whose message names the choices."""
    return [
        f"{key}={resolve_option(key, value)}"
        if key in GROUPS
        else f"{'' if key.startswith('hydra') else '++'}{key}={value}"
        for key, value in given.items()
    ]


def compose(given: Mapping[str, str]) -> DictConfig:
    try:
        return hydra.compose("config", hydra_overrides(given), return_hydra_config=True)
    except HydraException as error:
        raise DendriticError(str(error.__cause__ or error).split("\n\n")[0]) from error


def settings(composed: DictConfig) -> Any:
    keys = [str(key) for key in composed if key != "hydra"]
    try:
        return OmegaConf.to_container(OmegaConf.masked_copy(composed, keys), resolve=True)
    except OmegaConfBaseException as error:
        raise DendriticError(str(error)) from error


def expand(axes: overrides.Axes, multirun: bool) -> list[JobSpec]:
    """Every job, after the preset's own sweep and the default seeds are added."""
    if not multirun and (swept := [key for key, values in axes.items() if len(values) > 1]):
        raise DendriticError(f"{swept[0]} has several values. Add -m to run a job for each")
    choices = []
    for experiment in axes.get("experiment", [None]):  # type: ignore[list-item]
        chosen = {"experiment": [experiment]} if experiment else {}
        params = compose({"experiment": experiment}).hydra.sweeper.params if experiment else None
        preset = overrides.parse([f"{key}={value}" for key, value in (params or {}).items()])
        seeds = {"seed": DEFAULT_SEEDS} if multirun or preset else {}
        choices += overrides.combinations(seeds | chosen | preset | axes | chosen)

    varying = {key for given in choices for key in given if given[key] != choices[0].get(key)}
    composed: dict[str, DictConfig] = {}
    jobs = []
    for given in choices:
        # Composing takes a tenth of a second, so seeds share one composition.
        unseeded = {key: value for key, value in given.items() if key != "seed"}
        if str(unseeded) not in composed:
            composed[str(unseeded)] = compose(unseeded)
        if "seed" in given:
            seed = given["seed"]
            composed[str(unseeded)].seed = int(seed) if seed.lstrip("-").isdecimal() else seed
        config = validate(settings(composed[str(unseeded)]))
        words = [given.get("row", config.model.name), config.conv.name, f"seed={config.seed}"]
        named = {"row" if "row" in given else "model", "conv", "seed"}
        words += [f"{key}={given[key]}" for key in given if key in varying - named]
        jobs.append(JobSpec(config, given, " ".join(words)))
    return jobs


def validate(values: Any) -> Config:
    try:
        config = Config.model_validate(values)
    except ValidationError as error:
        raise DendriticError("\n".join(map(_describe, error.errors()))) from error
    model = config.model
    if model.source != "custom" and not names.exists(model.source, str(model.arch)):
        raise DendriticError(f"model.arch={model.arch} is not a network that {model.source} has")
    is_detector = model.source == "ultralytics" and not str(model.arch).endswith("-cls")
    if is_detector != (model.task == "detection"):
        raise DendriticError(
            f"model={model.name} cannot do {model.task}. Detectors are yolo11n, yolov8n, yolov5n "
            "and their other sizes; every other model is a classifier"
        )
    model_recipe(model), conv_recipe(config.conv)  # both fail if the user's own file is missing
    return config


def _describe(problem: Any) -> str:
    *parents, last = problem["loc"] or [""]
    key = ".".join(part for part in problem["loc"] if isinstance(part, str))
    if problem["type"] == "value_error":
        return str(problem["ctx"]["error"])
    if problem["type"] != "extra_forbidden":
        return f"{key}={problem['input']!r}: {problem['msg']}"
    section: Any = Config
    for parent in parents:
        section = section.model_fields[parent].annotation
    known = [".".join([*parents, name]) for name in section.model_fields]
    if not parents:
        homes = [
            f"{name}.{last}"
            for name, field in Config.model_fields.items()
            if last in getattr(field.annotation, "model_fields", ())
        ]
        if homes:
            return f"unknown key {key}. Did you mean {' or '.join(homes)}?"
        known.append("experiment")
    return f"unknown key {key}. {choices_hint(key, known)}"
