"""`run=FOLDER`: the run's own training settings, with the scoring and data that were typed."""

from collections.abc import Collection
from pathlib import Path

from dendritic.conf_files import Settings
from dendritic.errors import DendriticError
from dendritic.models.restore import restored_config
from dendritic.runs.folder import Run

_OF_THE_NETWORK = ("image_size", "mean", "std")
_FIXED = ("train.", "model.", "conv.", "seed", "row", *(f"data.{key}" for key in _OF_THE_NETWORK))


def settings_of_a_run(typed: Settings, given: Collection[str]) -> Settings:
    for key in given:
        if key.startswith(_FIXED) or key == "experiment":
            raise DendriticError(f"{key} cannot be changed for a run that is already trained")
    own = {
        group: {key: value for key, value in typed[group].items() if value is not None}
        for group in ("model", "conv")
        if group in given
    }
    trained = restored_config(Run(Path(typed["run"])), own).model_dump()
    if "data" in given:
        data = typed["data"] | {key: trained["data"][key] for key in _OF_THE_NETWORK}
    else:
        keys = [key.split(".")[1] for key in given if key.startswith("data.")]
        data = trained["data"] | {key: typed["data"][key] for key in keys}
    return (
        typed | {key: trained[key] for key in ("model", "conv", "train", "seed")} | {"data": data}
    )
