"""Fundus photographs, as class folders or a table of grades, reduced to normal and diseased."""

from pathlib import Path

from dendritic.config import DataConfig
from dendritic.data.archives import open_root
from dendritic.data.collect import collect
from dendritic.data.dataset import Dataset
from dendritic.data.findings import Findings
from dendritic.data.folder import class_folder_entries
from dendritic.data.listing import fold
from dendritic.data.table import table_entries
from dendritic.errors import DendriticError

_DISEASED = ["1", "2", "3", "4", "dr", "diseased", "mild", "moderate", "severe"]
_DISEASED += ["proliferate_dr", "proliferative_dr", "proliferative"]
_CLASS_OF = dict.fromkeys(["0", "no_dr", "nodr", "normal", "healthy"], "normal")
_CLASS_OF |= dict.fromkeys(_DISEASED, "diseased")


def _class_of(label: object) -> str | None:
    return _CLASS_OF.get(fold(str(label)).replace(" ", "_"))


def read(config: DataConfig) -> Dataset:
    if not config.root or not Path(config.root).expanduser().exists():
        raise DendriticError(
            f"no retinopathy photographs at {config.root}. They need a Kaggle account: fetch "
            "https://www.kaggle.com/c/aptos2019-blindness-detection/data, then unpack it there "
            "or give data.root=PATH. Folders DR/ and No_DR/ work too, as does a table of grades "
            "0-4 beside the images"
        )
    root = open_root(config.root)
    findings = Findings(root if root.is_dir() else root.parent)
    wants_table = root.is_file() or config.names_columns
    folders = [] if wants_table else [*root.glob("*/"), *root.glob("*/*/")]
    origins: dict[str, str] = {}
    if any(_class_of(folder.name) for folder in folders):
        entries = class_folder_entries(findings, None)
    else:
        entries, origins = table_entries(root, config, findings)
    entries = [entry._replace(label=_class_of(entry.label) or entry.label) for entry in entries]
    dataset = collect(entries, findings, ["normal", "diseased"])
    dataset.origins |= origins
    return dataset
