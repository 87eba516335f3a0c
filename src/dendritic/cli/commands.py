"""The command that fills a report's missing cells, made from the settings of those cells."""

import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from omegaconf import OmegaConf

from dendritic.cli import options, overrides
from dendritic.cli.compose import Request
from dendritic.cli.session import hydra_session
from dendritic.config import Config
from dendritic.models import names
from dendritic.models.restore import recorded_settings
from dendritic.report.records import typed
from dendritic.report.study import Gap
from dendritic.section import flatten

_COPIED = ("model.", "data.", "train.")
_LEFT_OUT = ("data.conv_defaults",)


def commands_for(gaps: Sequence[Gap], runs_dir: Path) -> list[tuple[str, str]]:
    with hydra_session() as hydra:
        request = Request(hydra, [])
        return [(gap.what, _command(gap, request, runs_dir)) for gap in gaps]


def _command(gap: Gap, request: Request, runs_dir: Path) -> str:
    manifest = gap.like.manifest
    settings = recorded_settings(manifest)
    groups = {"model": _model_option(settings["model"]), "data": manifest.data.format}
    groups |= (
        {"conv": settings["conv"]["kind"]}
        if settings["conv"]["kind"] in options.shipped("conv")
        else {}
    )
    chosen = [f"{group}={option}" for group, option in (groups | gap.groups).items() if option]
    composed: Any = OmegaConf.masked_copy(
        request.compose(chosen), ["model", "data", "train", "eval"]
    )
    defaults = flatten(OmegaConf.to_container(composed))  # type: ignore[arg-type]

    idle = Config.model_validate(settings | {"conv": {"name": "conv", "kind": "conv"}}).idle_keys()
    wanted = {
        key: value
        for key, value in flatten(settings).items()
        if key.startswith(_COPIED) and not key.startswith(_LEFT_OUT) and key not in idle
    }
    if "model" in gap.groups:
        wanted = {key: value for key, value in wanted.items() if not key.startswith("model.")}
    if "conv" not in gap.groups:
        usual = manifest.layer.usual | dict.fromkeys(("name", "kind"), groups.get("conv"))
        layer = {k: v for k, v in settings["conv"].items() if k not in usual or v != usual[k]}
        wanted |= flatten(layer, "conv.")
    wanted |= {"eval.split": gap.board.split} | gap.like.treatment | gap.changes

    given = [
        _override(key, value) for key, value in wanted.items() if defaults.get(key, ...) != value
    ]
    ending = [f"seed={','.join(map(str, gap.seeds))}", _override("runs_dir", str(runs_dir))]
    return shlex.join(["dendritic-train", "-m", *chosen, *given, *ending])


def _model_option(model: dict[str, Any]) -> str | None:
    """Any option will do, since the keys that differ from it are spelt out."""
    for option in (model["name"], model["arch"] or ""):
        is_open = names.YOLO.fullmatch(option) or names.exists("timm", option)
        if model["source"] != "custom" and (option in options.shipped("model") or is_open):
            return option
    return None


def _override(key: str, value: Any) -> str:
    def text(item: Any) -> str:
        if isinstance(item, list):
            return f"[{','.join(map(text, item))}]"
        return (
            overrides.quoted(item)
            if isinstance(item, str) and not item.isidentifier()
            else typed(item)
        )

    if (
        isinstance(value, str)
        and key in overrides.TEXT_KEYS
        and ("," not in value or Path(value).exists())
    ):
        return f"{key}={value}"
    return f"{key}={text(value)}"
