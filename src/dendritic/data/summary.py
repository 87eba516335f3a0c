"""The few lines that say what was read."""

from collections.abc import Sequence

from dendritic.data.concerns import Concern
from dendritic.data.dataset import Dataset
from dendritic.data.findings import listed
from dendritic.errors import counted

_CLASSES_SHOWN, _NAMES_SHOWN = 20, 5


def class_counts(dataset: Dataset) -> dict[str, list[int]]:
    """For each split, the images or boxes of each class."""
    classes = len(dataset.classes)
    return {name: split.class_counts(classes).tolist() for name, split in dataset.splits.items()}


def describe(dataset: Dataset, concerns: Sequence[Concern]) -> str:
    names = [name for name in ("train", "val", "test") if name in dataset.splits]
    lines = [f"Read {dataset.folder}"]
    for name in names:
        images = counted(len(dataset.splits[name]), "image")
        lines.append(f"  {name}: {images}, {_origin(dataset, name)}")

    counts = class_counts(dataset)
    own = [pair for pair in enumerate(dataset.classes) if pair[1] not in dataset.foreign]
    shown = [
        f"{title} {'/'.join(str(counts[name][label]) for name in names)}"
        for label, title in own[:_CLASSES_SHOWN]
    ]
    if hidden := len(own) - len(shown):
        shown.append(f"and {hidden:,} more classes")
    unit = "boxes" if dataset.splits["test"].has_boxes else "images"
    lines.append(f"  {unit} in {'/'.join(names)}: {', '.join(shown)}")
    for concern in concerns:
        more = ", …" if len(concern.names) > _NAMES_SHOWN else ""
        lines.append(f"  {concern.text}: {', '.join(concern.names[:_NAMES_SHOWN])}{more}")
    if dataset.notes:
        lines.append(listed(dataset.notes))
    return "\n".join(lines)


def _origin(dataset: Dataset, name: str) -> str:
    return dataset.origins[name] if name in dataset.drawn else f"from {dataset.origins[name]}"
