"""Which columns of a label table hold the label, the split and the patient, and what they say."""

import re
from collections.abc import Collection, Sequence

from dendritic.config import DataConfig
from dendritic.data.listing import fold, split_in, split_named
from dendritic.data.sheets import Sheet

IDS = ["path", "filepath", "file_path", "image_path", "filename", "file_name", "file", "image"]
IDS += ["image_name", "image_id", "img", "id_code", "id"]
_LABELS = ["label", "class", "diagnosis", "level", "grade", "category", "target"]
_GROUPS = ["patient_id", "patientid", "patient", "subject_id", "subject", "lesion_id", "case_id"]
_GROUPS += ["study_id"]
_MISSING = {"", "na", "n/a", "#n/a", "#na", "<na>", "nan", "-nan", "null", "?", "-", "--"}
_MISSING |= {"#value!", "#ref!", "#div/0!", "#name?", "#num!", "#null!"}
_MISSING |= {"#nv", "#n/d", "#n/b", "\\n", "nat", "n.a"}
_FLAGS = dict.fromkeys(["1", "true", "yes"], True) | dict.fromkeys(["0", "false", "no", ""], False)
_FLAG_PREFIX = re.compile(r"^(is|in)_?")
_JOINED = re.compile(r"[|;]|^[\[({].*,")
_SEPARATORS = re.compile(r"(?: and |[|;:,+/&\s])+")


class NoLabels(ValueError):
    pass


def _plain(cell: str) -> str:
    """Spreadsheets write the class 1 as 1.0 or 1,00."""
    return re.sub(r"^(-?\d+)[.,]0{1,2}$", r"\1", cell)


def _flags(sheet: Sheet, name: str) -> list[bool] | None:
    """A column that holds only 0 and 1, true and false, or yes and no."""
    cells = sheet.column(name)
    meanings = {cell: _FLAGS.get(_plain(cell).casefold()) for cell in set(cells)}
    if None in meanings.values() or not any(cells):
        return None
    return [bool(meanings[cell]) for cell in cells]


def _named(sheet: Sheet, role: str, given: str) -> str:
    name = sheet.first_of([given])
    if name is None:
        error = NoLabels if role == "label" else ValueError
        raise error(f"has no column {given}. Set data.{role}_column to one of {sheet.header}")
    return name


def _others(sheet: Sheet, taken: Collection[str | None]) -> list[str]:
    return [n for n in sheet.header if n and n not in taken and sheet.header.count(n) == 1]


def label_column(sheet: Sheet, config: DataConfig) -> str | None:
    if config.label_column:
        return _named(sheet, "label", config.label_column)
    return sheet.first_of(_LABELS)


def labels(sheet: Sheet, config: DataConfig, taken: Collection[str | None]) -> list[list[str]]:
    """Each row's labels: one, unless it is faulty. Without a label column, one-hot ones count."""
    declared = set(map(fold, config.classes or ()))
    if name := label_column(sheet, config):
        cells = sheet.column(name)
        spellings = {cell: _plain(cell) for cell in set(cells)}
        known = set(map(fold, spellings.values()))
        meanings = {
            cell: [label] if fold(label) in declared else _labels_in(label, known)
            for cell, label in spellings.items()
        }
        return [meanings[cell] for cell in cells]

    titles = dict(zip(sheet.header, sheet.titles, strict=True))
    hot = {titles[name]: _flags(sheet, name) for name in _others(sheet, taken)}
    columns = {t: f for t, f in hot.items() if f and (not declared or fold(t) in declared)}
    if len(columns) < 2:
        raise NoLabels(f"has no label column. Set data.label_column to one of {sheet.header}")
    return [
        [title for title, is_set in zip(columns, row, strict=True) if is_set]
        for row in zip(*columns.values(), strict=True)
    ]


def _labels_in(label: str, known: Collection[str]) -> list[str]:
    if fold(label) in _MISSING:
        return []
    # Among grades, None is Python's missing value. Among words it may well be a grade.
    if fold(label) == "none" and all(k.isdigit() or k in _MISSING for k in {*known} - {"none"}):
        return []
    parts = [part for part in _SEPARATORS.split(label) if part]
    are_labels = [fold(part) in known for part in parts]
    listed = [fold(part) for part in label.split(",")]
    other_orders = {separator.join(listed[::-1]) for separator in (",", ", ")} - {fold(label)}
    is_a_list = len(listed) > 1 and any(text in known for text in (*listed, *other_orders))
    joined = _JOINED.search(label) or all(are_labels) or is_a_list
    return parts if joined and len(parts) > 1 else [label]


def split_column(sheet: Sheet, config: DataConfig, taken: Collection[str | None]) -> str | None:
    """A column is a split by its name or by its values."""
    if config.split_column:
        return _named(sheet, "split", config.split_column)
    if "split" in sheet.header and "split" not in taken:
        return "split"
    found = [name for name in _others(sheet, taken) if _holds_splits(sheet, name)]
    if len(found) > 1 and config.split != "random":
        raise ValueError(
            f"{' and '.join(found)} each look like a split. Name one with data.split_column"
        )
    return found[0] if found else None


def split_of_cell(cell: str) -> str | None:
    return split_named(re.sub(r"(?i)[ _-]?(set|data|split)$", "", cell.strip()))


def _flagged(name: str) -> str | None:
    """The split that a column such as is_valid or isTest marks."""
    return (
        split_in(name) if re.match(r"(is|in)_", name) else split_named(_FLAG_PREFIX.sub("", name))
    )


def _holds_splits(sheet: Sheet, name: str) -> bool:
    if _flagged(name) and (flags := _flags(sheet, name)):
        # A one-hot column may be a class called train. Then it is set in a minority of the rows.
        return name != "train" or sum(flags) > len(flags) / 2
    cells = set(map(fold, sheet.column(name)))
    values = cells - {""}
    if "" in cells and list(map(split_named, values)) == ["test"]:
        return True
    alike = all(re.search(r"train|test|val|dev|hold", value) for value in values)
    splits = set(map(split_of_cell, values)) - {None}
    return len(splits) > 1 or (alike and "train" in splits and len(values) > 1)


def splits(sheet: Sheet, name: str) -> Sequence[str]:
    """As written, or as words if the column is one such as is_valid."""
    flagged, flags = _flagged(name) or split_in(name), _flags(sheet, name)
    if flagged is None or flags is None:
        return sheet.column(name)
    other = "test" if flagged == "train" else "train"
    return [flagged if flag else other for flag in flags]


def group_column(sheet: Sheet, config: DataConfig, taken: Collection[str | None]) -> str | None:
    if config.group_column:
        return _named(sheet, "group", config.group_column)
    return sheet.first_of([name for name in _GROUPS if name not in taken])


def groups(sheet: Sheet, name: str) -> list[str]:
    return ["" if group in _MISSING else group for group in map(fold, sheet.column(name))]
