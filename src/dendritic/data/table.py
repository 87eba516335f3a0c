"""A label table beside the images. Every cell is text, so id 007 is not id 7."""

import csv
import io
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from dendritic.config import DataConfig
from dendritic.data import archives, listing
from dendritic.data.collect import Entry, Findings, collect, fold
from dendritic.data.dataset import Dataset
from dendritic.errors import DendriticError

_IDS = ["path", "filepath", "file_path", "image_path", "filename", "file_name", "file", "image"]
_IDS += ["image_name", "image_id", "img", "id_code", "id"]
_LABELS = ["label", "class", "diagnosis", "level", "grade", "category", "target"]


def read(config: DataConfig) -> Dataset:
    root = archives.open_root(str(config.root))
    findings = Findings(root if root.is_dir() else root.parent)
    return collect(table_entries(root, config, findings), findings, config.classes)


def table_entries(root: Path, config: DataConfig, findings: Findings) -> list[Entry]:
    images = _ImageIndex(findings.root)
    entries: dict[Path, Entry] = {}
    for table, split in _tables(root).items():
        try:
            rows = list(_rows(table, config, findings, unlabelled_ok=split == "test"))
        except (ValueError, csv.Error) as error:
            findings.problem(table, error)
            continue
        for line, row in rows:
            where = f"{findings.short(table)} line {line}"
            try:
                entry = _entry(row, split, images, where)
            except ValueError as error:
                findings.problem(where, error)
                continue
            first = entries.setdefault(entry.path, entry)
            if (fold(str(first.label)), first.split) != (fold(str(entry.label)), entry.split):
                findings.problem(
                    where, f"gives {row['id']} another label or split than {first.source}"
                )
    labels = {
        name: {e.label for e in entries.values() if e.split == name} for name in ("train", "test")
    }
    tested = sum(entry.split == "test" for entry in entries.values())
    if len(labels["test"]) == 1 < min(len(labels["train"]), tested):
        findings.problem(
            "the test table",
            f"every label is {labels['test'].pop()}, as in a competition's sample submission. Give "
            "only the training table as data.root, and a test split will be held out of it",
        )
    if unlisted := images.count - len(entries):
        findings.note(findings.root, f"{unlisted} image(s) have no row in the table and are unused")
    return list(entries.values())


def _entry(row: dict[str, str], split: str, images: "_ImageIndex", where: str) -> Entry:
    if not row["id"] or not row["label"]:
        raise ValueError(f"has no {'label' if row['id'] else 'image'}")
    if "split" in row:
        split = listing.split_named(row["split"]) or ""
        if not split:
            raise ValueError(f"split {row['split']!r} is not train, val or test")
    # Spreadsheets write the class 1 as 1.0 or 1,00.
    label = re.sub(r"^(-?\d+)[.,]0{1,2}$", r"\1", row["label"])
    return Entry(images.find(row["id"], split), label, split, fold(row.get("group", "")), where)


def _tables(root: Path) -> dict[Path, str]:
    """Each table to read, and the split that its rows belong to."""
    if root.is_file():
        return {root: "train"}
    found = [p for p in sorted(root.iterdir()) if p.suffix.lower() in (".csv", ".tsv")]
    found = [path for path in found if not path.name.startswith((".", "~$"))]
    splits = {
        path: listing.split_named(re.sub(r"(?i)[_-]?labels?", "", path.stem)) for path in found
    }
    if "train" in splits.values():
        return {path: split for path, split in splits.items() if split}
    chosen = [path for path in found if path.stem.lower() == "labels"] or found
    if len(chosen) != 1:
        names = ", ".join(path.name for path in found) or "no .csv file"
        raise DendriticError(f"{root} holds {names}. Give the label table itself as data.root")
    return {chosen[0]: "train"}


def _rows(
    table: Path, config: DataConfig, findings: Findings, unlabelled_ok: bool
) -> Iterator[tuple[int, dict[str, str]]]:
    text = listing.read_text(table, listing.MAX_TABLE_BYTES)
    wanted = {
        "id": [config.id_column] if config.id_column else _IDS,
        "label": [config.label_column] if config.label_column else _LABELS,
        "group": [config.group_column] if config.group_column else [],
        "split": ["split"],
    }
    header_line, delimiter, header = _header(text, wanted["id"])
    columns = {}
    for role, names in wanted.items():
        name = next((name for name in map(_column_name, names) if name in header), None)
        if name is not None:
            if header.count(name) > 1:
                raise ValueError(f"has two columns called {name}")
            columns[role] = header.index(name)
        elif role == "label" and unlabelled_ok:
            findings.note(table, "has no labels, so it is unused")
            return
        elif role != "split" and names:
            raise ValueError(f"has no {role} column. Set data.{role}_column to one of {header}")
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    for cells in reader:
        cells = [cell.strip() for cell in cells]
        if reader.line_num <= header_line or not any(cells):
            continue
        if any(cells[len(header) :]):
            findings.problem(
                f"{findings.short(table)} line {reader.line_num}", "has too many cells"
            )
        elif list(map(_column_name, cells)) != header:
            cells += [""] * len(header)
            yield reader.line_num, {role: cells[index] for role, index in columns.items()}


def _column_name(text: str) -> str:
    return re.sub(r"[ -]", "_", fold(text))


def _header(text: str, id_names: list[str]) -> tuple[int, str, list[str]]:
    """The first line that names an id column (titles may come before it), and its delimiter."""
    lines = re.split(r"\r\n|\r|\n", text, maxsplit=30)[:30]
    for number, line in enumerate(lines, 1):
        readings = [
            (delimiter, [_column_name(cell) for cell in cells])
            for delimiter in ",;\t|"
            for cells in csv.reader([line], delimiter=delimiter, skipinitialspace=True)
        ]
        delimiter, header = max(readings, key=lambda reading: len(reading[1]))
        if set(header) & set(map(_column_name, id_names)):
            return number, delimiter, header
    raise ValueError(
        f"has no header with an image column ({', '.join(id_names)}). Its first line is "
        f"{lines[0][:80]!r}. Name the columns with data.id_column and data.label_column"
    )


class _ImageIndex:
    """Finds an image by any ending of its path, with or without the extension."""

    def __init__(self, root: Path) -> None:
        self.root, self.count = root, 0
        self.by_name: dict[str, list[Path]] = defaultdict(list)
        for path in filter(listing.is_image, listing.walk(root)):
            self.count += 1
            parts = path.relative_to(root).parts
            for start in range(len(parts)):
                for name in (path.name, path.stem):
                    self.by_name[fold("/".join((*parts[start:-1], name)))].append(path)

    def find(self, name: str, split: str) -> Path:
        written = PurePosixPath(name.replace("\\", "/"))
        matches = self.by_name.get(fold(str(written)), [])
        if not matches and listing.is_image(path := self.root / written) and path.is_file():
            return path
        for prefer in (
            lambda path: path == self.root / written,
            lambda path: written.name in (path.name, path.stem),
            lambda path: split in fold(str(path.parent.relative_to(self.root))),
        ):
            if len(matches) > 1:
                matches = list(filter(prefer, matches)) or matches
        if not matches:
            raise ValueError(f"no image is called {name!r}")
        if len(matches) > 1:
            paths = " or ".join(path.relative_to(self.root).as_posix() for path in matches[:3])
            raise ValueError(f"{name!r} could be {paths}")
        return matches[0]
