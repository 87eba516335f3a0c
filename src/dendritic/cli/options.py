"""Options with no file in conf/: any timm name, other YOLO sizes, and a user's FILE.yaml."""

import re
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hydra.core.object_type import ObjectType
from hydra.plugins.config_source import ConfigResult, ConfigSource
from omegaconf import OmegaConf

from dendritic.conf_files import CONF, Settings, own_section, read_yaml
from dendritic.models import names

_PATH_KEYS = ("data.root", "noise.root", "model.weights")
GROUPS = ("model", "conv", "data", "noise", "experiment")
# Hydra reads slashes and dots in an option as groups, so a path travels in hexadecimal.
FILE = "file-"


def shipped(group: str) -> list[str]:
    return sorted(path.stem for path in (CONF / group).glob("*.yaml"))


def is_file_option(option: str) -> bool:
    return option.lower().endswith((".yaml", ".yml"))


class OpenOptions(ConfigSource):
    """Asked last, so a config folder's file of the same name wins."""

    @staticmethod
    def scheme() -> str:
        return "dendritic"

    def available(self) -> bool:
        return True

    def is_group(self, config_path: str) -> bool:
        return False

    def list(self, config_path: str, results_filter: ObjectType | None) -> list[str]:
        return []

    def is_config(self, config_path: str) -> bool:
        group, _, option = config_path.partition("/")
        if group in GROUPS and option.startswith(FILE):
            return file_of(option).is_file()
        return group == "model" and _network(option) is not None

    def load_config(self, config_path: str) -> ConfigResult:
        group, _, option = config_path.partition("/")
        if option.startswith(FILE):
            package, node = _own_file(group, file_of(option))
        else:
            package, node = None, _network(option) or {}
        header = {"package": package}
        return ConfigResult(self.provider, self.full_path(), OmegaConf.create(node), header)


def file_option(path: Path) -> str:
    return FILE + bytes(path.absolute()).hex()


def file_of(option: str) -> Path:
    return Path(bytes.fromhex(option.removeprefix(FILE)).decode(errors="surrogateescape"))


def _network(option: str) -> Settings | None:
    if names.YOLO.fullmatch(arch := option.replace("_cls", "-cls")):
        base = "yolo11n_cls" if arch.endswith("-cls") else "yolo11n"
        return {"defaults": [base, "_self_"], "name": option, "arch": arch}
    return {"name": option, "arch": option} if names.exists("timm", option) else None


def _own_file(group: str, path: Path) -> tuple[str | None, Settings]:
    """Its package and its keys. It holds one section's keys, or whole sections as a preset does."""
    text, node = read_yaml(path)
    if group == "data" and "names" in node:  # ultralytics' own data.yaml
        data = {"name": path.parent.name, "root": str(path)}
        return "_global_", {"defaults": ["yolo", "_self_"], "data": data}
    package = ConfigSource._get_header_dict(text)["package"]
    if package != "_global_" and group != "experiment" and not isinstance(node.get(group), dict):
        section: Any = own_section(group, node, path)
        if group == "data" and section.get("format") in shipped("data") and "defaults" not in node:
            return "_global_", {"defaults": [section["format"], "_self_"], "data": section}
        return package, section
    for key in GROUPS:
        if isinstance(node.get(key), dict):
            node[key] = own_section(key, node[key], path, named=key == group)
    _anchor_paths(node, path.parent)
    return "_global_", node


def _anchor_paths(preset: Settings, folder: Path) -> None:
    """Those in its rows, its sweep and its defaults are relative to it too."""

    def is_there(text: str) -> bool:
        return "*" in text or (folder / text).exists()

    def anchored(key: str, value: Any) -> Any:
        if not isinstance(value, str) or key not in (*GROUPS, *_PATH_KEYS):
            return value
        texts = [text.strip() for text in value.split(",")]
        if not all(is_file_option(t) if key in GROUPS else is_there(t) for t in texts):
            return value
        return ",".join(str(folder / Path(text).expanduser()) for text in texts)

    for name, row in (preset.get("rows") or {}).items():
        parts = [word.partition("=") for word in words_of(row)]
        preset["rows"][name] = [key + sign + anchored(key, value) for key, sign, value in parts]
    params = ((preset.get("hydra") or {}).get("sweeper") or {}).get("params") or {}
    params |= {key: anchored(key, value) for key, value in params.items()}
    for entry in preset.get("defaults") or ():
        for key, value in entry.items() if isinstance(entry, dict) else ():
            if isinstance(value, str) and is_file_option(value) and (folder / value).is_file():
                entry[key] = file_option(folder / value)


def words_of(row: Any) -> Sequence[str]:
    """A row is a line of overrides, or a list of them."""
    return shlex.split(row) if isinstance(row, str) else list(map(str, row or ()))


def with_paths(text: str) -> str:
    """A message of Hydra's, with each file's option spelt as its path."""
    return re.sub(rf"{FILE}(?:[0-9a-f]{{2}}){{4,}}", lambda found: str(file_of(found[0])), text)


def true_name(group: str, section: Settings) -> str:
    """A stock model or layer whose network or kind was replaced must not keep its name."""
    name, key = str(section.get("name")), "arch" if group == "model" else "kind"
    stock = (_network(name) if group == "model" else None) or {}
    if name in shipped(group):
        node = read_yaml(CONF / group / f"{name}.yaml")[1]
        stock = node.get(group, node)
    actual = str(section.get("target") or section.get(key))
    return name if stock.get(key, actual) == actual else actual.rpartition(":")[2]
