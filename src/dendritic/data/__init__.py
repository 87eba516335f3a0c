"""A reader for each format, all yielding the same `Dataset`."""

from functools import lru_cache

from dendritic.config import DataConfig
from dendritic.data import cifar, coco, digits, folder, retinopathy, table, voc, yolo
from dendritic.data.dataset import Dataset
from dendritic.data.splits import complete_splits

READERS = {
    "cifar10": cifar.read,
    "voc2007": voc.read_2007,
    "retinopathy": retinopathy.read,
    "digits": digits.read_digits,
    "digit_scenes": digits.read_scenes,
    "folder": folder.read,
    "csv": table.read,
    "voc": voc.read,
    "yolo": yolo.read,
    "coco": coco.read,
}


def load_dataset(config: DataConfig, hold_out: bool = True) -> Dataset:
    """Read, check and split. The jobs of one sweep share the result."""
    return _load(config.model_dump_json(), hold_out)


def forget_datasets() -> None:
    _load.cache_clear()
    _read.cache_clear()


@lru_cache(maxsize=3)
def _load(settings: str, hold_out: bool) -> Dataset:
    return complete_splits(_read(settings), DataConfig.model_validate_json(settings), hold_out)


@lru_cache(maxsize=1)
def _read(settings: str) -> Dataset:
    config = DataConfig.model_validate_json(settings)
    return READERS[config.format](config)
