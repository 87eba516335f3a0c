"""A label table beside the images. Every cell is text, so id 007 is not id 7."""

import csv
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from dendritic.config import DataConfig
from dendritic.data import archives, columns, listing
from dendritic.data.collect import Entry, collect
from dendritic.data.dataset import Dataset
from dendritic.data.finder import Finder, NotFound, parts_of
from dendritic.data.findings import Findings
from dendritic.data.listing import fold
from dendritic.data.sheets import WORKBOOKS, read_sheet
from dendritic.errors import DendriticError


def read(config: DataConfig) -> Dataset:
    root = archives.open_root(str(config.root))
    findings = Findings(root if root.is_dir() else root.parent)
    entries, origins = table_entries(root, config, findings)
    dataset = collect(entries, findings, config.classes)
    dataset.origins |= origins
    return dataset


def table_entries(
    root: Path, config: DataConfig, findings: Findings
) -> tuple[list[Entry], dict[str, str]]:
    """The labelled images, and where each split is written."""
    finder = Finder(findings.root)
    entries: dict[str, Entry] = {}
    origins: dict[str, str] = {}
    for table, split in _tables(root).items():
        try:
            for entry, origin in _entries(table, split, config, finder, findings):
                first, origins[entry.split] = entries.setdefault(entry.path, entry), origin
                if (fold(str(first.label)), first.split) != (fold(str(entry.label)), entry.split):
                    image = findings.short(entry.path)
                    findings.problem(
                        entry.source, f"gives {image} another label or split than {first.source}"
                    )
        except (ValueError, csv.Error) as error:
            if isinstance(error, columns.NoLabels) and split == "test":
                findings.note(table, "has no labels, so it is unused")
            else:
                findings.problem(table, error)
    _refuse_a_sample_submission(list(entries.values()), findings)
    images = filter(listing.is_image, finder.files)
    if unlisted := sum(findings.prefix + image not in entries for image in images):
        findings.note(findings.root, f"{unlisted} image(s) have no row in the table and are unused")
    return list(entries.values()), origins


def _tables(root: Path) -> dict[Path, str]:
    """Each table to read, and the split that its rows belong to."""
    if root.is_file():
        return {root: "train"}
    files = [path for path in sorted(root.iterdir()) if not listing.is_clutter(path.name)]
    found = [path for path in files if path.suffix.lower() in (".csv", ".tsv")]
    found = found or [path for path in files if path.suffix.lower() in WORKBOOKS]
    splits = {
        path: listing.split_named(re.sub(r"(?i)[_-]?labels?", "", path.stem)) for path in found
    }
    if "train" in splits.values():
        return {path: split for path, split in splits.items() if split}
    # Roboflow puts a table into each split's folder.
    nested = [path for path in sorted(root.glob("*/*.csv")) if not listing.is_clutter(path.name)]
    splits = {path: listing.split_named(path.parent.name) for path in nested}
    if not found and "train" in splits.values():
        return {path: split for path, split in splits.items() if split}
    chosen = [path for path in found if path.stem.lower() == "labels"] or found
    if len(chosen) != 1:
        names = ", ".join(path.name for path in found) or "no .csv file"
        raise DendriticError(f"{root} holds {names}. Give the label table itself as data.root")
    return {chosen[0]: "train"}


def _entries(
    table: Path, split: str, config: DataConfig, finder: Finder, findings: Findings
) -> Iterator[tuple[Entry, str]]:
    id_names = [config.id_column] if config.id_column else columns.IDS
    sheet, name = read_sheet(table, id_names, findings), findings.short(table)
    id_column = str(sheet.first_of(id_names))
    taken = [id_column, columns.label_column(sheet, config)]
    split_column = columns.split_column(sheet, config, taken)
    labels = columns.labels(sheet, config, [*taken, split_column])
    group_column = columns.group_column(sheet, config, taken)
    splits = columns.splits(sheet, split_column) if split_column else [split] * len(labels)
    groups = columns.groups(sheet, group_column) if group_column else [""] * len(labels)
    origin = f"the column {split_column} of {name}" if split_column else name
    if not split_column and (folders := _split_folders(sheet.column(id_column))):
        splits, origin = folders, f"the folders in the paths of {name}"
    if group_column and not config.group_column and config.copies != "identical":
        findings.note(table, f"images with the same {group_column} count as related")

    beside = table.parent.as_posix()
    spellings = defaultdict(set)
    rows = zip(sheet.lines, sheet.column(id_column), labels, splits, groups, strict=True)
    for line, written, found, side, group in rows:
        where = f"{name} line {line}"
        try:
            label = _only_label(found)
            home = columns.split_of_cell(side) or ("train" if config.split == "random" else None)
            if home is None:
                raise ValueError(f"split {side!r} is not train, val or test")
            path = _image(written, home, beside, finder)
        except ValueError as error:
            findings.problem(where, error)
            continue
        spellings[path].add(written)
        if len(spellings[path]) > 1 and _are_different_files(spellings[path]):
            names = " and ".join(sorted(spellings[path]))
            findings.problem(where, f"{names} both lead to {findings.short(path)}")
        yield Entry(path, label, home, group, where), origin


def _split_folders(paths: Sequence[str]) -> list[str] | None:
    """Each path's split, if they all lead through folders such as train/ and test/."""
    found = []
    for path in paths:
        folders = path.replace("\\", "/").split("/")[-2::-1]
        if not (split := next(filter(None, map(listing.split_named, folders)), None)):
            return None
        found.append(split)
    return found if len(set(found)) > 1 and "train" in found else None


def _only_label(labels: list[str]) -> str:
    if not labels:
        raise ValueError("has no label. If its text is a class, list it in data.classes")
    if len(labels) > 1:
        raise ValueError(
            f"has several labels ({', '.join(labels)}), and an image can have only one. If they "
            "are one class, list it in data.classes"
        )
    return labels[0]


def _image(written: str, split: str, beside: str, finder: Finder) -> str:
    if not written:
        raise ValueError("has no image")
    try:
        return finder.find_image(written, beside=beside, split=split)
    except NotFound:
        raise ValueError(f"no image is called {written!r}") from None


def _are_different_files(spellings: set[str]) -> bool:
    """Whether the paths name different folders, rather than more or fewer of the same ones."""
    folders = [list(map(fold, parts_of(written)[-2::-1])) for written in spellings]
    return any(len(set(names)) > 1 for names in zip(*folders, strict=False))


def _refuse_a_sample_submission(entries: list[Entry], findings: Findings) -> None:
    trained = {str(entry.label) for entry in entries if entry.split == "train"}
    tested = [str(entry.label) for entry in entries if entry.split == "test"]
    if len(set(tested)) == 1 and len(tested) > 1 and len(trained) > 1:
        findings.problem(
            "the test table",
            f"every label is {tested[0]}, as in a competition's sample submission. Give "
            "only the training table as data.root, and a test split will be held out of it",
        )
