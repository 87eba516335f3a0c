"""The YAML files that hold settings: ours in conf/, and a user's own."""

from pathlib import Path
from typing import Any

import yaml
from omegaconf import OmegaConf

from dendritic.errors import DendriticError

Settings = dict[str, Any]
_PACKAGE = Path(__file__).resolve().parent
# A checkout keeps conf/ at its top. A wheel carries it inside the package.
CONF = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parents[1] / "conf"


def base_settings() -> Settings:
    """Every key's default, before any group is chosen."""
    base = OmegaConf.load(CONF / "config.yaml")
    keys = [str(key) for key in base if key not in ("defaults", "hydra", "rows", "row")]
    return OmegaConf.to_container(OmegaConf.masked_copy(base, keys), resolve=True)  # type: ignore[arg-type,return-value]


def read_yaml(path: Path) -> tuple[str, Settings]:
    """Its text and its keys."""
    try:
        text = path.read_text(encoding="utf-8-sig")
        node = OmegaConf.to_container(OmegaConf.create(text))
    except (yaml.YAMLError, ValueError) as error:
        raise DendriticError(f"{path} is not valid UTF-8 YAML: {error}") from error
    if not isinstance(node, dict) or not node:
        raise DendriticError(f"{path} must hold keys, such as `target: net.py:Net`")
    return text, {str(key): value for key, value in node.items()}


def read_own_section(group: str, path: Path) -> Settings:
    """A user's file for the `model` or `conv` group."""
    path = path.expanduser()
    return own_section(group, read_yaml(path)[1], path)


def own_section(group: str, section: Settings, file: Path, named: bool = True) -> Settings:
    """It is named after its file, and the paths in it are relative to that file."""
    section = dict(section)
    if named and group != "noise":
        section.setdefault("name", file.stem)
    if section.get("target"):
        section |= {"source": "custom"} if group == "model" else {"kind": "custom"}
    for key in ("target", "kind", "root", "weights"):
        if isinstance(value := section.get(key), str) and not value.startswith("${"):
            place = value.rpartition(":")[0] if key in ("target", "kind") else value
            # A target may be a package, and weights may be a name on a hub.
            if key == "root" or (place and (file.parent / Path(place).expanduser()).exists()):
                section[key] = str(file.parent / Path(value).expanduser())
    return section
