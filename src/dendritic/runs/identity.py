"""A run is known by the hash of its *recipe*: everything that changes the trained weights."""

import re
from collections.abc import Iterable

from dendritic import own_code
from dendritic.config import Config, ModelConfig, Precision
from dendritic.files import digest
from dendritic.runs.folder import Run
from dendritic.runs.format import Recipe
from dendritic.section import hashed


def make_recipe(
    config: Config, precision: Precision, training_data: str, initial_weights: str | None
) -> Recipe:
    """`training_data` and `initial_weights` are hashes of content."""
    train = hashed(config.train) | {"precision": precision}
    train["noise"] = sorted(set(config.train.noise))
    if not config.train.noise:
        del train["noise_share"]
    if not config.train.epochs:
        train = {"epochs": 0, "precision": "fp32"}
    data = {"content": training_data, "image_size": config.data.image_size}
    if not config.model.pretrained:  # pretrained weights bring their own normalisation
        data |= {"mean": config.data.mean, "std": config.data.std}
    return {
        "model": model_recipe(config.model) | {"initial_weights": initial_weights},
        "conv": config.conv.identity(),
        "data": data,
        "train": train,
        "seed": config.seed,
    }


def model_recipe(model: ModelConfig) -> Recipe:
    idle = model.idle_keys()
    recipe = {key: value for key, value in hashed(model).items() if key not in idle}
    return recipe | own_code.identity(model.target) if model.target else recipe


def known_code(group: str, target: str, runs: Iterable[Run]) -> str:
    """The hash of a user's code: an earlier run's, if only comments have changed since."""
    texts = own_code.sources(target)
    earlier: dict[str, list[Run]] = {}
    for run in runs:
        earlier.setdefault(run.manifest().recipe[group].get("code"), []).append(run)
    if digest(texts) not in earlier:
        for code, holders in earlier.items():
            saved = next(filter(None, (run.saved_code(group) for run in holders)), None)
            if saved and own_code.same_program(saved, texts):
                return code
    return digest(texts)


def run_hash(recipe: Recipe) -> str:
    return digest(recipe)[:12]


def folder_name(config: Config, recipe: Recipe) -> str:
    words = (config.model.name, config.conv.name, config.data.name, f"s{config.seed}")
    readable = "-".join(re.sub(r"\W+", "_", word, flags=re.ASCII)[:32] for word in words)
    return f"{readable}-{run_hash(recipe)}"
