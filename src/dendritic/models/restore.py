"""A trained run's settings, for rebuilding its network. Code never comes from the run folder."""

from pydantic import ValidationError

from dendritic import own_code
from dendritic.conf_files import Settings, base_settings
from dendritic.config import Config
from dendritic.errors import DendriticError
from dendritic.models import names
from dendritic.runs.folder import Run
from dendritic.runs.format import Manifest
from dendritic.runs.identity import known_code, model_recipe


def recorded_settings(manifest: Manifest) -> Settings:
    """Today's keys, with the run's value for each one that it has. The recipe has the last word."""
    settings = _overlaid(_overlaid(base_settings(), manifest.config), manifest.recipe)
    recorded = {k: v for k, v in manifest.config.get("conv", {}).items() if k in ("kind", "target")}
    layer = {k: v for k, v in manifest.recipe["conv"].items() if k not in ("code", "class")}
    if "code" in manifest.recipe["conv"]:
        layer |= recorded
    settings["conv"], settings["noise"] = layer, {"kind": "paper"}
    settings["layout"] = "auto"  # it suited the machine that trained the run
    for group, name in manifest.names.items():
        settings[group]["name"] = name
    settings["model"]["task"], settings["data"]["format"] = manifest.task, manifest.data.format
    return settings


def _overlaid(base: Settings, recorded: Settings) -> Settings:
    def value(key: str) -> object:
        if key not in recorded:
            return base[key]
        is_section = isinstance(base[key], dict) and base[key]
        return _overlaid(base[key], recorded[key]) if is_section else recorded[key]

    return {key: value(key) for key in base}


def restored_config(run: Run, own: dict[str, Settings]) -> Config:
    """`own` holds the caller's `model` and `conv` sections, which a run with own code needs."""
    manifest = run.manifest()
    if manifest.status != "trained":
        raise DendriticError(f"run {manifest.hash} is not trained: its status is {manifest.status}")
    settings = recorded_settings(manifest)
    for group in ("model", "conv"):
        given = own.get(group, {})
        if names_code(settings[group]) or "code" in manifest.recipe[group]:
            settings[group].pop("target", None)
            if not names_code(given):
                raise DendriticError(
                    f"this run used its owner's own {group}, and a run folder is never trusted to "
                    f"name code. Give the YAML file as {group}=FILE.yaml"
                )
        settings[group] |= given
    try:
        config = Config.model_validate(settings)
    except ValidationError as error:
        raise DendriticError(f"the config of run {manifest.hash} is not valid: {error}") from error
    _check_it_is_the_runs(config, run)
    return config


def names_code(section: Settings) -> bool:
    return bool(section.get("target")) or own_code.is_own(str(section.get("kind")))


def _check_it_is_the_runs(config: Config, run: Run) -> None:
    model = config.model
    if model.source != "custom" and not names.exists(model.source, str(model.arch)):
        raise DendriticError(f"{model.source} has no network called {model.arch}")
    recipes = {"model": model_recipe(model), "conv": config.conv.identity()}
    for group, target in config.own_code.items():
        recipes[group]["code"] = known_code(group, target, [run])
    for group, recipe in recipes.items():
        recorded = run.manifest().recipe[group]
        if changed := [key for key, value in recipe.items() if recorded.get(key) != value]:
            saved = run.folder / "code" / group
            hint = f". Its text then is in {saved}" if "code" in changed and saved.exists() else ""
            raise DendriticError(
                f"this {group} is not the run's: its {', '.join(changed)} differs{hint}"
            )
