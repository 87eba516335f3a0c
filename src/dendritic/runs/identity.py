"""A run is known by the hash of its *recipe*: everything that changes the trained weights."""

import re
from modulefinder import ModuleFinder
from pathlib import Path
from typing import Any

from dendritic.config import Config, ConvConfig, ModelConfig, Precision
from dendritic.errors import DendriticError
from dendritic.files import digest

Recipe = dict[str, Any]


def make_recipe(
    config: Config, precision: Precision, training_data: str, initial_weights: str | None
) -> Recipe:
    """`training_data` and `initial_weights` are hashes of content."""
    train = config.train.model_dump(exclude={"checkpointing", "compile"})
    train |= {"precision": precision, "noise": sorted(set(config.train.noise))}
    if not config.train.noise:
        del train["noise_share"]
    data = {"content": training_data, "image_size": config.data.image_size}
    if not config.model.pretrained:  # pretrained weights bring their own normalisation
        data |= {"mean": config.data.mean, "std": config.data.std}
    return {
        "model": model_recipe(config.model) | {"initial_weights": initial_weights},
        "conv": conv_recipe(config.conv),
        "data": data,
        "train": train,
        "seed": config.seed,
    }


def model_recipe(model: ModelConfig) -> Recipe:
    keys = {"source", "pretrained", "head"}
    if model.source == "custom":
        return model.model_dump(include=keys) | _own_code(model)
    keys |= {"arch"} | ({"features"} if model.head != "native" else set())
    return model.model_dump(include=keys | ({"branches"} if model.head == "dendritic" else set()))


def conv_recipe(conv: ConvConfig) -> Recipe:
    if conv.kind == "conv":
        return {"kind": "conv"}
    chosen = conv.model_dump(include={"kind", "layers", "skip"})
    if conv.kind == "custom":
        return chosen | _own_code(conv)
    gate = {"beta"} if conv.kind == "shunt" else {"alpha", "window_sum"}
    return chosen | conv.model_dump(include=gate)


def split_target(target: str | None) -> tuple[Path, str]:
    """The file and the name in it that `net.py:Net` stands for."""
    file, _, name = (target or "").rpartition(":")
    if not name.isidentifier() or not Path(file).is_file():
        raise DendriticError(f"target {target} must be FILE.py:NAME, and the file must exist")
    return Path(file), name


def own_modules(file: Path) -> dict[str, str]:
    """The source of a user's file, and of the modules beside it that it imports, by name."""
    finder = ModuleFinder([str(file.parent)])
    try:
        finder.run_script(str(file))
    except SyntaxError as error:
        raise DendriticError(f"{error.filename} line {error.lineno}: {error.msg}") from error
    paths = {name: getattr(module, "__file__", None) for name, module in finder.modules.items()}
    # Read as text, so that a Windows checkout of the same file is the same run.
    return {name: Path(path).read_text(encoding="latin-1") for name, path in paths.items() if path}


def _own_code(section: ModelConfig | ConvConfig) -> Recipe:
    file, name = split_target(section.target)
    return {"code": digest(own_modules(file)), "class": name, "args": section.args}


def run_hash(recipe: Recipe) -> str:
    return digest(recipe)[:12]


def folder_name(config: Config, recipe: Recipe) -> str:
    words = (config.model.name, config.conv.name, config.data.name, f"s{config.seed}")
    readable = "-".join(re.sub(r"\W+", "_", word, flags=re.ASCII)[:32] for word in words)
    return f"{readable}-{run_hash(recipe)}"
